"""The verb that hands a machine's evidence over."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.model.words import listing, one_line


def export(
    folder: o.RunFolder,
    select: Annotated[str, typer.Option("-k", metavar="EXPR", help="The machine, such as host=h3.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A new zip. Default: HOST.zip.")] = None,
    unchecked: Annotated[
        bool,
        typer.Option("--unchecked", help="Also what may name others: jobs' output, and dumps."),
    ] = False,
) -> None:
    """Write one machine's evidence into a zip for its vendor. It names no other machine.

    Example: gridsoak export runs/delivery -k host=h3 --out h3.zip
    """
    from orchestrator.api import export as api

    found = api.export(folder, out, select=select, unchecked=unchecked)
    print(
        one_line(
            f"Wrote {found.path}, with the evidence of {listing(found.hosts, 20)}. Its README.md lists the faults."
        )
    )
    for sentence in found.left_out:
        print(one_line(f"Left out: {sentence}"))
    if found.still_named:
        names = one_line(listing(found.still_named, 12))
        print(f"warning: these other machines' names read like other words, so logs and sentences keep them: {names}.")
