"""Finding runs in a folder, and the answer that each keeps for a list of them. Imports no pandas, to be quick."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from orchestrator.model.errors import InputError
from orchestrator.model.release import VERSION
from orchestrator.results.folder import JOURNAL, STANDING, replace_in
from orchestrator.results.journal import holds_run, last_record_at

RUNS = Path("runs")
LATEST = "latest"
Stamp = list[object]


def newest_first(folder: Path) -> list[Path]:
    """The runs that lie directly in a folder, by their start. A link to one of them is no further run."""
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
    """One that this user can't read counts, or `latest` would quietly be an older one."""
    return holds_run(path) or (os.path.isfile(path / JOURNAL) and not os.access(path / JOURNAL, os.R_OK))


def started_at(run: Path) -> float:
    """In seconds since the epoch. Where the first line can't be read, the journal's last change has to do."""
    try:
        with (run / JOURNAL).open("rb") as file:
            return float(json.loads(file.readline())["at"])
    except (OSError, ValueError, KeyError, TypeError):
        return (run / JOURNAL).stat().st_mtime


def named_run(name: str | os.PathLike[str]) -> Path:
    """The path that was given, unless that is `latest` and nothing here has that name."""
    if (path := Path(name)) != Path(LATEST) or os.path.lexists(path):
        return path
    if found := newest_first(RUNS) if os.path.isdir(RUNS) else []:
        return found[0]
    raise InputError(f"`{LATEST}` is the newest run in {RUNS.absolute()}, and there is none. Give a run's folder.")


def journal_stamp(run: Path) -> Stamp | None:
    """It differs once anything is added to the journal, and is the same for a copy. None where its end is damaged."""
    try:
        return [VERSION, (run / JOURNAL).stat().st_size, last_record_at(run)]
    except (OSError, ValueError, AttributeError, TypeError):
        return None


def baseline_stamp(baseline: str | None) -> Stamp | None:
    """A baseline is the one thing outside a run's folder on which its answer depends."""
    if baseline:
        path = Path(baseline).expanduser()
        with contextlib.suppress(OSError):
            found = (path / JOURNAL if path.is_dir() else path).stat()
            return [found.st_size, found.st_mtime_ns]
    return None


def keep_standing(run: Path, standing: dict[str, Any], stamp: Stamp | None, baseline: str | None) -> None:
    """`stamp` is the journal's, from before it was read."""
    kept = {"journal": stamp, "baseline": baseline, "baseline_stamp": baseline_stamp(baseline), "standing": standing}
    replace_in(run, STANDING, json.dumps(kept).encode())


def kept_standing(run: Path) -> dict[str, Any] | None:
    """None where there is none, or where anything that it rests on has changed."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        kept = json.loads((run / STANDING).read_bytes())
        if kept["journal"] and kept["journal"] == journal_stamp(run):
            return dict(kept["standing"]) if kept["baseline_stamp"] == baseline_stamp(kept["baseline"]) else None
    return None
