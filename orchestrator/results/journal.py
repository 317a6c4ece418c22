"""journal.jsonl: appended by one writer, synced in batches, and readable with a torn last line."""

import contextlib
import fcntl
import os
import socket
import time
import typing
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from orchestrator.files import open_at_most
from orchestrator.model.errors import InputError, ResultsError
from orchestrator.model.records import Record, RunCreated, RunExtended
from orchestrator.model.release import FORMAT
from orchestrator.results.folder import JOURNAL, WRITER, mode_for, narrow
from orchestrator.results.migrate import FromFormat1

_KINDS: dict[str, type[Record]] = {kind.__name__: kind for kind in typing.get_args(Record)}
_LOCK_TRIES = 10  # a reader holds the lock for an instant, to see whether a writer does


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[kind])


def journal_time(at: float) -> float:
    """Round a time as the journal stores it, so that the writer's own history gives the same tables as a replay."""
    return round(at, 6)


def holds_run(folder: Path) -> bool:
    """Return whether the folder has a journal with a whole first line. Without one, the run never began."""
    try:
        with (folder / JOURNAL).open("rb") as file:
            return file.readline().endswith(b"\n")
    except OSError:
        return False


def require_run(folder: Path) -> None:
    if not holds_run(folder):
        what = f"has no readable {JOURNAL}" if os.path.isdir(folder) else "is no folder"
        raise InputError(f"{folder} is not a run: it {what}. Give the folder that `gridsoak run` printed.")


def read_records(folder: Path) -> Iterator[tuple[float, Record]]:
    """Yield each record with its time. Damage anywhere but in an unfinished last line is an error."""
    require_run(folder)
    path, migration = folder / JOURNAL, None
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            try:
                fields = from_json(line)
                kind = fields["record"]
                if (kind == RunCreated.__name__ and fields["format"] > FORMAT) or _is_of_a_later_release(fields):
                    raise InputError(f"{folder} was written by a newer gridsoak (line {number}). Upgrade to open it.")
                if kind == RunCreated.__name__ and fields["format"] == 1:
                    migration = FromFormat1()
                for each in migration.lines(fields) if migration else [fields]:
                    yield each["at"], _adapter(each["record"]).validate_python(each)
            except (ValueError, KeyError, TypeError):
                raise InputError(
                    f"{path}, line {number} is damaged: {line[:80]!r}. Restore the file from a copy, or "
                    "delete that line to do without the one record."
                ) from None


def _is_of_a_later_release(fields: dict[str, Any]) -> bool:
    return fields["record"] not in _KINDS and isinstance(fields["record"], str)


def writer_of(folder: Path) -> str | None:
    """Return who is writing this run now, or None if nobody is."""
    try:
        with (folder / WRITER).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read() or "a driver that is starting"
    except OSError:
        pass
    return None


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a failed write in a run's folder into the error that ends the driver."""
    try:
        yield
    except OSError as error:
        advice = (
            "What was recorded is safe. Once that is fixed, `gridsoak resume` goes on from there."
            if holds_run(folder)
            else "Nothing has run. Once that is fixed, give the same command again."
        )
        raise ResultsError(f"cannot write results to {folder}: {error.strerror or error}. {advice}") from None


class Journal:
    """The one writer of a run. A record survives the driver once appended, and the machine once synced."""

    def __init__(self, folder: Path, mode: int = 0o666) -> None:
        """Open and lock the journal.

        A new run's files are made with `mode`, so that nobody else can open them before the first record narrows their
        permissions.
        """
        self.folder = folder
        self._unsynced = False
        with writing(folder), contextlib.ExitStack() as stack:
            folder.mkdir(parents=True, exist_ok=True)
            self._take_lock(stack.enter_context(open_at_most(folder / WRITER, "ab", mode, buffering=0)))
            self._file = stack.enter_context(open_at_most(folder / JOURNAL, "a+b", mode, buffering=0))
            self._path, self._stat = str(folder / JOURNAL), os.fstat(self._file.fileno())
            self._drop_torn_line()
            self._files = stack.pop_all()

    def _take_lock(self, lock: typing.BinaryIO) -> None:
        for _ in range(_LOCK_TRIES):
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock.truncate(0)
                lock.write(f"pid {os.getpid()} on {socket.gethostname()}".encode())
                return
            time.sleep(0.02)
        raise InputError(
            f"{self.folder} is being written by {writer_of(self.folder)}. Wait for it, or end it with `gridsoak stop`."
        )

    def require_in_place(self) -> None:
        """Raise an error if the run's folder has been moved or removed.

        The open journal would follow a moved folder, while all other files would go to the old path.
        """
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(self._path), self._stat):
                return
        now = Path(os.readlink(f"/proc/self/fd/{self._file.fileno()}"))
        where = f"moved to {now.parent}, where `gridsoak resume` goes on" if now.exists() else "removed"
        raise ResultsError(f"cannot write results to {self.folder}: it has been {where}.")

    def _drop_torn_line(self) -> None:
        with (self.folder / JOURNAL).open("rb") as file:
            self._file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))

    def append(self, record: Record, at: float) -> None:
        fields = {name: getattr(record, name) for name in record.__dataclass_fields__}
        line = to_json({"record": type(record).__name__, "at": journal_time(at), **fields}, inf_nan_mode="null") + b"\n"
        with writing(self.folder):
            if isinstance(record, RunCreated | RunExtended):
                narrow(self.folder, mode_for(record, self.folder))
            while line:  # a disk that is filling up may take only part of the line
                line = line[self._file.write(line) :]
        self._unsynced = True

    def sync(self) -> None:
        if self._unsynced:
            self._unsynced = False
            with writing(self.folder):
                os.fdatasync(self._file.fileno())

    def close(self) -> None:
        with self._files:
            self.sync()
