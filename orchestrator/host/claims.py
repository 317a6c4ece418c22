"""Locks that need no file, so that removing a lease's files does not free its card.

A claim is a shared lock on one byte of the folder above the leases, which is /var/tmp by default. The byte's place is
worked out from a name and a run. Like an `flock`, it is inherited with its descriptor and ends with the last holder.
"""

import contextlib
import fcntl
import hashlib
import os
import struct
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")  # Linux's `struct flock`: type, whence, start, length and pid
_NAME_BITS, _RUN_BITS = 38, 24  # together they fit a file offset


class Claims:
    """One run's view of the claims on a folder. An object never reports the claims that it has made itself."""

    def __init__(self, folder: Path, run_id: str = "") -> None:
        self.fd = os.open(folder, os.O_RDONLY)
        self._run = _hash(run_id, _RUN_BITS)

    def close(self) -> None:
        os.close(self.fd)

    def make(self, name: str) -> None:
        """Claim a name.

        This never fails, so look for a rival afterwards: of two that race, at least one sees the other.
        """
        _lock(self.fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _first_byte(name) + self._run, 1)

    def by_anyone(self, name: str) -> bool:
        return self._is_locked(_first_byte(name), 1 << _RUN_BITS)

    def by_another_run(self, name: str) -> bool:
        first = _first_byte(name)
        after = first + self._run + 1
        return self._is_locked(first, self._run) or self._is_locked(after, first + (1 << _RUN_BITS) - after)

    def _is_locked(self, start: int, length: int) -> bool:
        return length > 0 and _lock(self.fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, length) != fcntl.F_UNLCK


def unlock(fd: int) -> None:
    """End a descriptor's `flock` or claims, also for the children that have inherited it."""
    fcntl.flock(fd, fcntl.LOCK_UN)
    _lock(fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, 0, 0)


def _lock(fd: int, command: int, kind: int, start: int, length: int) -> int:
    with contextlib.suppress(OSError):  # on a file system without such locks, the lease's files have to do
        return int(_FLOCK.unpack(fcntl.fcntl(fd, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0)))[0])
    return fcntl.F_UNLCK


def _first_byte(name: str) -> int:
    return _hash(name, _NAME_BITS) << _RUN_BITS


def _hash(text: str, bits: int) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> (64 - bits)
