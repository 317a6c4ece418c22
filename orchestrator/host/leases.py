"""Host-wide, cross-user locks on cards. The kernel drops one when its last holder dies.

A card has two files. Its lease is inherited by all that may touch the card. Its state is locked by the guard alone, so
whoever gets that lock knows that the owner whom the lease names is dead. The state says whether a reset is owed.

Every user may remove those files, so each lock is doubled by a claim (claims.py), which no tidying can remove.
"""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from orchestrator.files import make_folder, make_state_root, state_root
from orchestrator.host.claims import Claims, unlock
from orchestrator.model.device import file_name
from orchestrator.model.untrusted import plain_text

_OWED, _NOT_OWED = b"1", b"0"
# A lease file begins with its holder in words. Its owner, and any protected tool that it runs, are at these offsets.
OWNER_AT, TOOL_AT = 512, 1024
_ACTIVITY_AT, _ACTIVITY_BYTES = 8, 3072  # the offset and size of the activity note in the state file
_ANY_CARD, _WHOLE_MACHINE = "any card", "whole machine"  # names of claims, beside those of the files
_UNNAMED = "a gridsoak run whose lease file was removed"


class Held(Exception):
    """Raised when someone else has the device. The message names the holder."""

    def __init__(self, holder: str, run_id: str = "") -> None:
        super().__init__(holder)
        self.run_id = run_id


@dataclass(frozen=True)
class Owner:
    run_id: str = ""
    mark: int = 0  # the mark on the processes that its guard starts
    whole_machine: bool = False  # it disturbs every card, also those that its lab file does not list


Clear = Callable[[Owner, int], Sequence[int]]  # given the lease's descriptor, it returns the processes to wait for


def shared_folder() -> Path:
    return state_root() / "gridsoak"


def holder(lock: str, folder: Path | None = None) -> str | None:
    """Return who has this card's lease, or None if nobody has."""
    return _holder(_path(folder or shared_folder(), lock))


def activity(lock: str, folder: Path) -> bytes:
    """Return the note of what the card is doing, as its holder last wrote it."""
    with contextlib.suppress(OSError):
        return _state_path(_path(folder, lock)).read_bytes()[_ACTIVITY_AT:].rstrip(b"\0")
    return b""


class Lease:
    """Takes all of the locks, or none. `clear` deals with what a dead owner has left running."""

    def __init__(
        self,
        folder: Path,
        locks: Iterable[str],
        who: str,
        owner: Owner = Owner(),
        clear: Clear = lambda owner, fd: (),
    ) -> None:
        self.fds: list[int] = []
        self._states: dict[str, int] = {}
        self._open = contextlib.ExitStack()
        self._folder, self._owner, self._clear = folder, owner, clear
        make_lease_folder(folder)
        try:
            self._guards_claims, self._claims = (self._open_claims() for _ in range(2))  # only the second is inherited
            self.fds.append(self._claims.fd)
            for lock in sorted(set(locks)):
                self._states[lock] = self._take(_path(folder, lock), who)
            # Each run takes its locks before it checks for a clash, so of two that race, at least one sees the other.
            self._claims.make(_ANY_CARD)
            if owner.whole_machine:
                self._claims.make(_WHOLE_MACHINE)
            self._require_no_clash()
            self.note_activity(None)
        except BaseException:
            self.release()
            raise

    def owes_reset(self, locks: Iterable[str]) -> bool:
        return any(os.pread(self._states[lock], 1, 0) == _OWED for lock in locks)

    def owe_reset(self, locks: Iterable[str], owed: bool, *, sync: bool = False) -> None:
        for lock in locks:
            with contextlib.suppress(OSError):
                if not os.fstat(self._states[lock]).st_nlink:  # someone has removed it, and the next holder needs it
                    make_lease_folder(self._folder)
                    self._states[lock] = self._open_shared(_state_path(_path(self._folder, lock)))
                os.pwrite(self._states[lock], _OWED if owed else _NOT_OWED, 0)
                if sync:
                    os.fdatasync(self._states[lock])

    def note_activity(self, text: str | None) -> None:
        """Record the cell that begins now, for `gridsoak devices` to show. None says that no cell is running."""
        note = json.dumps([text[: _ACTIVITY_BYTES // 16], time.time()]).encode() if text else b""
        with contextlib.suppress(OSError):
            for state in self._states.values():
                os.pwrite(state, note.ljust(_ACTIVITY_BYTES, b"\0"), _ACTIVITY_AT)

    def release(self) -> None:
        """Free the cards, even where a child that inherited the locks lives on."""
        for fd in self.fds:
            with contextlib.suppress(OSError):
                os.ftruncate(fd, OWNER_AT)
            unlock(fd)
        self.leave_to_children()

    def leave_to_children(self) -> None:
        """Let go, and leave the cards locked for as long as a child that inherited the locks lives."""
        self.fds, self._states = [], {}
        self._open.close()

    def _open_claims(self) -> Claims:
        return self._open.enter_context(contextlib.closing(Claims(self._folder.parent, self._owner.run_id)))

    def _take(self, path: Path, who: str) -> int:
        state, fd = self._open_shared(_state_path(path)), self._open_shared(path)
        if not (self._clear_if_dead(path, state, fd) and _try_lock(fd)):
            raise self._held(path, fd)
        self._claims.make(path.name)
        if self._claims.by_anyone(path.name):
            raise self._held(path, fd)
        self._guards_claims.make(_state_path(path).name)
        self.fds.append(fd)
        with contextlib.suppress(OSError):  # on a full disk the lock still holds, without a name
            os.ftruncate(fd, 0)
            os.pwrite(fd, who.encode(errors="replace")[:OWNER_AT], 0)
            os.pwrite(fd, json.dumps(astuple(self._owner)).encode(), OWNER_AT)
        return state

    def _open_shared(self, path: Path) -> int:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        self._open.callback(os.close, fd)
        if os.fstat(fd).st_nlink > 1:
            raise PermissionError(f"{path} is a link to another file")
        with contextlib.suppress(PermissionError):  # another user made it, and has done this
            os.fchmod(fd, 0o666)
        return fd

    def _held(self, path: Path, fd: int) -> Held:
        ours = self._claims.by_anyone(path.name) and not self._claims.by_another_run(path.name)
        return Held(_read_holder(fd), self._owner.run_id if ours else _read_owner(fd).run_id)

    def _clear_if_dead(self, path: Path, state: int, fd: int) -> bool:
        """Return whether the lease has no living guard. Raise Held while a process of a dead guard is still running."""
        if self._guards_claims.by_anyone(_state_path(path).name) or not _try_lock(state):
            return False
        if (owner := _read_owner(fd)).mark and (left := self._clear(owner, fd)):
            raise Held(f"{_read_holder(fd)}, which has left process {left[0]}", owner.run_id)
        return True

    def _require_no_clash(self) -> None:
        """Raise Held if another run has a lease here, and either run disturbs the whole machine.

        The hosts of one run may share a machine, as their cards tell them apart. Nothing is known of another run's
        hosts.
        """
        owner = self._owner
        for path in self._folder.glob("*.lease"):
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as lease:
                other = _read_owner(lease.fileno())
                if other.run_id == owner.run_id or not (owner.whole_machine or other.whole_machine):
                    continue
                if other.mark:
                    with open(_state_path(path), "rb") as state:
                        self._clear_if_dead(path, state.fileno(), lease.fileno())
                if who := _holder(path):
                    raise Held(who, other.run_id)
        if self._claims.by_another_run(_ANY_CARD if owner.whole_machine else _WHOLE_MACHINE):
            raise Held(_UNNAMED)


def make_lease_folder(folder: Path) -> None:
    """Create the folder, open to all users and not sticky: any user may have to clear the note of a failed flash."""
    make_state_root()
    folder.parent.mkdir(parents=True, exist_ok=True)
    make_folder(folder, 0o777)


def _path(folder: Path, lock: str) -> Path:
    return folder / f"{file_name(lock)}.lease"


def _state_path(lease: Path) -> Path:
    return lease.with_suffix(".state")


def _try_lock(fd: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _holder(path: Path) -> str | None:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if not _try_lock(file.fileno(), fcntl.LOCK_SH):
            return _read_holder(file.fileno())
    with contextlib.suppress(OSError), contextlib.closing(Claims(path.parent.parent)) as claims:
        if claims.by_anyone(path.name):
            return _UNNAMED
    return None


def _read_holder(fd: int) -> str:
    return plain_text(os.pread(fd, OWNER_AT, 0).rstrip(b"\0").decode(errors="replace")) or "another gridsoak run"


def _read_owner(fd: int) -> Owner:
    with contextlib.suppress(ValueError, TypeError):
        return Owner(*json.loads(os.pread(fd, TOOL_AT - OWNER_AT, OWNER_AT).rstrip(b"\0"))[:3])
    return Owner()
