"""Host-wide, cross-user locks on cards. The kernel drops one when its last holder dies."""

import contextlib
import fcntl
import os
from collections.abc import Iterable
from pathlib import Path

from orchestrator.model.device import file_name


class Held(Exception):
    """The message names the holder."""


def state_root() -> Path:
    """On local disk, and kept across a reboot: a note of an unfinished flash must outlive one."""
    return Path(os.environ.get("GRIDSOAK_STATE_DIR") or "/var/tmp")


def shared_folder() -> Path:
    return state_root() / "gridsoak"


def holder(lock: str, folder: Path | None = None) -> str | None:
    """Who has this card's lease, if anyone has."""
    with contextlib.suppress(OSError), open(_path(folder or shared_folder(), lock), "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return _read_holder(file.fileno())
    return None


class Lease:
    """All of the locks, or none."""

    def __init__(self, folder: Path, locks: Iterable[str], who: str) -> None:
        self.fds: list[int] = []
        # Open to all users, and not sticky: any of them may have to clear the note of a failed flash.
        folder.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o777)
        try:
            for lock in sorted(set(locks)):
                self._take(_path(folder, lock), who)
        except BaseException:
            self.release()
            raise

    def _take(self, path: Path, who: str) -> None:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        self.fds.append(fd)
        if os.fstat(fd).st_nlink > 1:
            raise PermissionError(f"{path} is a link to another file")
        with contextlib.suppress(PermissionError):  # another user made it, and has done this
            os.fchmod(fd, 0o666)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Held(_read_holder(fd)) from None
        with contextlib.suppress(OSError):  # on a full disk the lock still holds, without a name
            os.ftruncate(fd, 0)
            os.pwrite(fd, who.encode(), 0)

    def release(self) -> None:
        """Free the cards, even where a child that inherited the locks lives on."""
        for fd in self.fds:
            fcntl.flock(fd, fcntl.LOCK_UN)
        self.leave_to_children()

    def leave_to_children(self) -> None:
        """Let go, and leave the cards locked for as long as a child that inherited the locks lives."""
        while self.fds:
            os.close(self.fds.pop())


def _path(folder: Path, lock: str) -> Path:
    return folder / f"{file_name(lock)}.lease"


def _read_holder(fd: int) -> str:
    return os.pread(fd, 500, 0).decode(errors="replace") or "another gridsoak run"
