"""Cache files. Each records what it was calculated from, and is ignored once any of that has changed.

This imports no pandas, so that a list of runs is quick.
"""

import contextlib
import json
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.results.folder import JOURNAL, TELEMETRY, replace_in

# A file up to this size is always read: two quick writes may get the same time, and reading it costs little.
_ALWAYS_READ_BYTES = 1024**2
_CHUNK_BYTES = 256 * 1024


class Stamp(NamedTuple):
    """A fingerprint of a file's content. It still matches in a copy of the file's folder."""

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
    """Return the file's stamp, or None if the file is missing or can't be read."""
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
    """Return a checksum of gridsoak's source. A version number would not do, since many commits share one."""
    checksum = 0
    for folder, folders, names in os.walk(Path(__file__).parents[1]):
        folders[:] = sorted(name for name in folders if name not in ("__pycache__", "experiments"))
        for name in sorted(name for name in names if name.endswith(".py")):
            with contextlib.suppress(OSError), open(os.path.join(folder, name), "rb", buffering=0) as file:
                checksum = zlib.crc32(file.read(), checksum)
    return checksum


# This is taken at import, so that a driver that outlives an upgrade does not mark its files as the new release's.
SOURCE = _source_checksum()


class Inputs(NamedTuple):
    """What a cache file was calculated from.

    Take this before reading the inputs, so that a change meanwhile is seen.
    """

    journal: Stamp | None
    telemetry: list[str] | None = None  # None where it played no part
    baseline: str | None = None
    baseline_stamp: Stamp | None = None

    @classmethod
    def of_tables(cls, run: Path) -> "Inputs":
        return cls(stamp_of(run / JOURNAL))

    def and_those_of_findings(self, run: Path, baseline: str | None) -> "Inputs":
        """Return these inputs with the further ones that findings depend on: the telemetry, and the baseline if any."""
        return Inputs(self.journal, _telemetry(run), baseline, stamp_of(_file_of(baseline)) if baseline else None)

    def are_unchanged(self, run: Path) -> bool:
        return (
            self.journal is not None
            and is_unchanged(run / JOURNAL, self.journal)
            and (self.telemetry is None or self.telemetry == _telemetry(run))
            and (self.baseline is None or is_unchanged(_file_of(self.baseline), self.baseline_stamp))
        )


def _telemetry(run: Path) -> list[str]:
    """Return the name and size of each part of the telemetry.

    A part only ever grows, so its size tells what it holds. A week of parts is too much to read.
    """
    return sorted(f"{path.name} {path.stat().st_size}" for path in (run / TELEMETRY).glob("part-*.parquet"))


def _file_of(baseline: str) -> Path:
    path = Path(baseline).expanduser()
    return path / JOURNAL if os.path.isdir(path) else path


def keep(run: Path, name: str, content: dict[str, Any], inputs: Inputs) -> None:
    """Write a cache file. `content` must hold only JSON types."""
    whole = {"source": SOURCE, "inputs": inputs, "content": content}
    replace_in(run, name, json.dumps({"checksum": _checksum_of_json(whole), **whole}).encode())


def kept(run: Path, name: str) -> dict[str, Any] | None:
    """Return a cache file's content, or None if it is missing, damaged, out of date or from another release."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        whole = json.loads((run / name).read_bytes())
        is_ours = whole.pop("checksum") == _checksum_of_json(whole) and whole["source"] == SOURCE
        if is_ours and Inputs(*whole["inputs"]).are_unchanged(run):
            return dict(whole["content"])
    return None


def _checksum_of_json(value: object) -> int:
    return zlib.crc32(json.dumps(value).encode())


def keep_as_reader(run: Path, name: str, content: dict[str, Any], inputs: Inputs) -> None:
    """Write a cache file, but only in this user's own run. A driver might be unable to replace another user's file."""
    with contextlib.suppress(OSError):  # it only saves time
        if (run / JOURNAL).stat().st_uid == os.geteuid():
            keep(run, name, content, inputs)
