"""Files that only save time. Each says what it was worked out from, and is passed over once any of that has changed.

This imports no pandas, so that a list of runs is quick.
"""

import contextlib
import json
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.results.folder import JOURNAL, TELEMETRY, replace_in

# A clock may give two quick writes the same time, and reading so little costs next to nothing.
_ALWAYS_READ_BYTES = 1024**2
_CHUNK_BYTES = 256 * 1024


class Stamp(NamedTuple):
    """What a file held. It holds the same in a copy of its folder."""

    size: int
    checksum: int
    last_touched: list[int]  # its inode and times: while those stay, a large file need not be read to be sure


def checksum_of(path: Path) -> int:
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def stamp_of(path: Path) -> Stamp | None:
    """None where it is missing or can't be read."""
    try:
        found = path.stat()
        return Stamp(found.st_size, checksum_of(path), _last_touched(found)) if path.is_file() else None
    except OSError:
        return None


def is_unchanged(path: Path, stamp: Stamp | None) -> bool:
    if stamp is None:
        return stamp_of(path) is None
    size, checksum, last_touched = stamp
    try:
        if (found := path.stat()).st_size != size or not os.access(path, os.R_OK):
            return False
        return (size > _ALWAYS_READ_BYTES and _last_touched(found) == last_touched) or checksum_of(path) == checksum
    except OSError:
        return False


def _last_touched(found: os.stat_result) -> list[int]:
    return [found.st_ino, found.st_mtime_ns, found.st_ctime_ns]


def _source_checksum() -> int:
    """A version number would not do: every commit between two releases has the same one."""
    checksum = 0
    for folder, folders, names in os.walk(Path(__file__).parents[1]):
        folders[:] = sorted(name for name in folders if name not in ("__pycache__", "experiments"))
        for name in sorted(name for name in names if name.endswith(".py")):
            with contextlib.suppress(OSError), open(os.path.join(folder, name), "rb", buffering=0) as file:
                checksum = zlib.crc32(file.read(), checksum)
    return checksum


# Taken at once, so that a driver that outlives an upgrade does not sign its work with the new release's name.
SOURCE = _source_checksum()


class Inputs(NamedTuple):
    """What something was worked out from. Take it before reading them: a change meanwhile must not go unseen."""

    journal: Stamp | None
    telemetry: list[str] | None = None  # None where it played no part
    baseline: str | None = None
    baseline_stamp: Stamp | None = None

    @classmethod
    def of_tables(cls, run: Path) -> "Inputs":
        return cls(stamp_of(run / JOURNAL))

    def and_those_of_findings(self, run: Path, baseline: str | None) -> "Inputs":
        """A baseline is the one thing outside a run's folder on which its findings depend."""
        return Inputs(self.journal, _telemetry(run), baseline, stamp_of(_file_of(baseline)) if baseline else None)

    def are_unchanged(self, run: Path) -> bool:
        return (
            self.journal is not None
            and is_unchanged(run / JOURNAL, self.journal)
            and (self.telemetry is None or self.telemetry == _telemetry(run))
            and (self.baseline is None or is_unchanged(_file_of(self.baseline), self.baseline_stamp))
        )


def _telemetry(run: Path) -> list[str]:
    """A part is only ever added to, so its size tells what it holds. A week of them is too much to read."""
    return sorted(f"{path.name} {path.stat().st_size}" for path in (run / TELEMETRY).glob("part-*.parquet"))


def _file_of(baseline: str) -> Path:
    path = Path(baseline).expanduser()
    return path / JOURNAL if os.path.isdir(path) else path


def keep(run: Path, name: str, content: dict[str, Any], inputs: Inputs) -> None:
    """`content` is made of what JSON has."""
    whole = {"source": SOURCE, "inputs": inputs, "content": content}
    replace_in(run, name, json.dumps({"checksum": _checksum_of_json(whole), **whole}).encode())


def kept(run: Path, name: str) -> dict[str, Any] | None:
    """None where the file is missing, damaged or another release's, or where its inputs have changed."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        whole = json.loads((run / name).read_bytes())
        is_ours = whole.pop("checksum") == _checksum_of_json(whole) and whole["source"] == SOURCE
        if is_ours and Inputs(*whole["inputs"]).are_unchanged(run):
            return dict(whole["content"])
    return None


def _checksum_of_json(value: object) -> int:
    return zlib.crc32(json.dumps(value).encode())


def keep_as_reader(run: Path, name: str, content: dict[str, Any], inputs: Inputs) -> None:
    """Only in one's own run: a file of another user's might be one that the run's driver can't replace."""
    with contextlib.suppress(OSError):  # it only saves time
        if (run / JOURNAL).stat().st_uid == os.geteuid():
            keep(run, name, content, inputs)
