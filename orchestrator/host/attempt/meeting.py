"""Lets the guards of one host agree on when to start. They share a folder and a clock, and need no driver for it."""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

POLL_S = 0.002
LEAD_S = 0.03  # for every member to learn the instant before it comes


class Meeting:
    def __init__(self, folder: Path, device: str, members: int) -> None:
        self.beside: int | None = None
        self._folder, self._name, self._members = (
            folder,
            hashlib.blake2b(device.encode(), digest_size=4).hexdigest(),
            members,
        )

    def attend(self, limit_s: float, wait: Callable[[float], bool]) -> float:
        """Wait for the other members, and return the agreed start time, which is past for a member that comes late.

        `wait` pauses for the given seconds, and returns whether to go on waiting.
        """
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / f"{self._name}.ready").touch()
        ends_s = time.monotonic() + limit_s
        while not os.path.lexists(call := self._folder / "instant"):
            ready = self._marked("ready")
            if len(ready | self._marked("gone")) >= self._members or time.monotonic() >= ends_s:
                with contextlib.suppress(FileExistsError):  # creating a link is atomic, so only one member succeeds
                    call.symlink_to(f"{time.time() + LEAD_S} {' '.join(ready)}")
            elif not wait(POLL_S):
                return time.time()
        instant, *began = os.readlink(call).split()
        self.beside = len(began) - 1 if self._name in began else 0
        return float(instant)

    def leave(self) -> None:
        """Mark this member as gone, so that nobody waits for it. The last member to go removes the folder."""
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / f"{self._name}.gone").touch()
            if len(self._marked("gone")) >= self._members:
                shutil.rmtree(self._folder, ignore_errors=True)

    def _marked(self, state: str) -> set[str]:
        return {path.stem for path in self._folder.glob(f"*.{state}")}
