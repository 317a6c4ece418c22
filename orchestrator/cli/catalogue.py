"""The verb that finds a run."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.model.words import one_line, printable


def runs(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="The folder that holds the runs.")] = Path("runs"),
    as_json: o.Json = False,
) -> None:
    """List the runs in a folder, the newest first, each with its state and its answer.

    Example: gridsoak runs /data/nightly --json
    """
    from pydantic_core import to_json

    from orchestrator.api import catalogue

    found = catalogue.runs(folder)
    if as_json:
        print(
            to_json([each | {"path": printable(each["path"])} for each in found], indent=2, ensure_ascii=True).decode()
        )
        return
    if not found:
        print(f"There is no run in {folder}.")
        return
    rows = [["run", "name", "started (UTC)", "state", "exit", "answer"]]
    for each in found:
        started, code = f"{each['started_at']:%Y-%m-%d %H:%M}", "-" if each["exit_code"] is None else each["exit_code"]
        rows.append(
            list(map(one_line, (each["path"], each["name"] or "-", started, each["state"], code, each["headline"])))
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
