"""The files of a run's folder, and who may read them.

The journal holds the values of the experiment and lab files, so it is no more readable than they are. Every other file
takes its permissions from the journal. The umask applies on top.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from orchestrator.files import open_at_most, replacing
from orchestrator.model.records import RunCreated, RunExtended
from orchestrator.model.secrecy import secrets_among

JOURNAL = "journal.jsonl"
WRITER = "writer.lock"
DRIVER_LOG = "driver.log"  # it is only ever added to, so a user may send the driver's output there
STANDING = "standing.json"
FACTS = "run.json"
TELEMETRY = "telemetry.parquet"
TYPED_EXPERIMENT = "experiment.yaml"  # of a run that was begun with no file
# All the other names that gridsoak writes in a run's folder.
OWN_NAMES = (
    *(f"{table}.parquet" for table in ("cells", "attempts", "metrics", "traces", "devices", "telemetry", "findings")),
    *(
        "results.parquet",
        FACTS,
        STANDING,
        "report.html",
        "live.json",
        DRIVER_LOG,
        "logs",
        "artifacts",
        "stop-requests",
        "hooks-due",
    ),
)
_OWNER, _GROUP, _OTHERS = 0o600, 0o060, 0o006


def mode_for(record: RunCreated | RunExtended, folder: Path) -> int:
    """Return the widest permissions that a file in `folder` may have, if it holds this record's values."""
    typed = record.experiment.commands() if not os.path.exists(record.experiment.source) else []
    if any(secrets_among(record.overrides or ())) or any(any(secrets_among(command.argv)) for command in typed):
        return _OWNER  # a secret was typed on the command line, so no file's permissions say who may know it
    mode, group = 0o666, _group_of_new_files(folder)
    for source in filter(None, (record.experiment.source, record.experiment.lab.source)):
        with contextlib.suppress(OSError):
            mode &= _OWNER | _open_to(os.stat(source), group, 0o004)
    return mode


def _group_of_new_files(folder: Path) -> int:
    nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if os.path.exists(each)).stat()
    return nearest.st_gid if nearest.st_mode & 0o2000 else os.getegid()


def mode_for_copy(file: Path, folder: Path, destination: Path) -> int:
    """Return the widest permissions for a copy of `file` in `destination`. The file lies in the run's `folder`."""
    mode, group = 0o666, _group_of_new_files(destination)
    above = (each for each in file.parents if each.is_relative_to(folder))
    for found, needed in ((file.stat(), 0o004), *((each.stat(), 0o001) for each in above)):
        mode &= _OWNER | _open_to(found, group, needed)
    return mode


def _open_to(found: os.stat_result, group: int, needed: int) -> int:
    """Return the permissions that a new file of `group` may give to those who have the `needed` one on `found`."""
    group_has_it = found.st_mode & (needed << 3 if found.st_gid == group else needed)
    return (_OTHERS if found.st_mode & needed else 0) | (_GROUP if group_has_it else 0)


def with_entry(mode: int) -> int:
    """Return the mode for a folder or a program: whoever may read it may also enter or run it."""
    return mode | (mode & 0o444) >> 2


def narrow(folder: Path, mode: int) -> None:
    """Remove from each of the run's files the permissions that `mode` lacks."""
    if not _mode_of(folder) & ~mode:
        return
    # The journal comes last, since its mode tells a second try whether the first one finished.
    for name in (WRITER, *OWN_NAMES, JOURNAL):
        for path in (folder / name, *(folder / name).rglob("*")):
            if os.path.exists(path) and not path.is_symlink():
                path.chmod(path.stat().st_mode & (with_entry(mode) | 0o7000))


def _mode_of(folder: Path) -> int:
    return os.stat(f"{folder}/{JOURNAL}").st_mode & 0o666 | _OWNER


def open_in(folder: Path, name: str, how: str, at_most: int = 0o666) -> BinaryIO:
    """Open a file of the run for writing, and make the folders above it."""
    mode = _make_parents(folder, name)
    return open_at_most(f"{folder}/{name}", how, with_entry(mode) & at_most | _OWNER)


@contextlib.contextmanager
def replacing_in(folder: Path, name: str, *, sync: bool = False) -> Iterator[BinaryIO]:
    """Open a file of the run that is replaced in one step, since others may be reading it."""
    with replacing(folder / name, sync=sync, at_most=_make_parents(folder, name)) as file:
        yield file


def replace_in(folder: Path, name: str, content: bytes) -> None:
    with replacing_in(folder, name) as file:
        file.write(content)


def _make_parents(folder: Path, name: str) -> int:
    """Make the folders above a file of the run, and return the mode for the file itself."""
    mode = _mode_of(folder)
    if not os.path.isdir(os.path.dirname(f"{folder}/{name}")):
        for parent in reversed(Path(name).parents[:-1]):
            (folder / parent).mkdir(with_entry(mode), exist_ok=True)
    return mode


def names_in_the_way(folder: Path) -> list[str]:
    """Return the names that a new run would write over.

    The empty or torn journal of a run that never began is not one.
    """
    found = [name for name in OWN_NAMES if os.path.lexists(folder / name) and name != DRIVER_LOG]
    for name, start in ((JOURNAL, b'{"record":"RunCreated"'), (WRITER, b"pid ")):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if (folder / name).is_symlink() or (folder / name).is_dir():
                found.append(name)
                continue
            with open(folder / name, "rb") as file:
                found += [] if start.startswith(file.read(len(start))) else [name]
    return found
