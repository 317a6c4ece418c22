"""Finds the runs in a folder. It imports no pandas, so that it is quick."""

import json
import os
from pathlib import Path

from orchestrator.model.errors import InputError
from orchestrator.results.folder import JOURNAL
from orchestrator.results.journal import holds_run

RUNS = Path("runs")
LATEST = "latest"


def newest_first(folder: Path) -> list[Path]:
    """Return the runs that lie directly in a folder, the latest start first. A link to one is not counted again."""
    if holds_run(folder):
        return [folder]
    try:
        paths = sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path.name))
    except OSError as error:
        raise InputError(
            f"cannot look for runs in {folder}: {error.strerror}. Give the folder that holds them."
        ) from None
    found: dict[str, Path] = {}
    for path in filter(_may_be_a_run, paths):
        found.setdefault(os.path.realpath(path), path)
    return sorted(found.values(), key=started_at, reverse=True)


def _may_be_a_run(path: Path) -> bool:
    """Return whether the path holds a run, or a journal that this user can't read.

    If unreadable runs were skipped, `latest` would quietly stand for an older one.
    """
    return holds_run(path) or (os.path.isfile(path / JOURNAL) and not os.access(path / JOURNAL, os.R_OK))


def started_at(run: Path) -> float:
    """Return when the run began, in seconds since the epoch.

    If the journal's first line can't be read, this is the time when the journal last changed.
    """
    try:
        with (run / JOURNAL).open("rb") as file:
            return float(json.loads(file.readline())["at"])
    except (OSError, ValueError, KeyError, TypeError):
        return (run / JOURNAL).stat().st_mtime


def named_run(name: str | os.PathLike[str]) -> Path:
    """Return the given path, or the newest run if the path is `latest` and no file has that name."""
    if (path := Path(name)) != Path(LATEST) or os.path.lexists(path):
        return path
    if found := newest_first(RUNS) if os.path.isdir(RUNS) else []:
        return found[0]
    raise InputError(f"`{LATEST}` is the newest run in {RUNS.absolute()}, and there is none. Give a run's folder.")
