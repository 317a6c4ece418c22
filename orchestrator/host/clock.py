"""A guard's clock. It stands still while the guard does, so that no pause of ours is held against a workload."""

import time

# A guard at work reads the clock at least four times a second. Unlike SIGCONT, a gap also shows a frozen container
# or virtual machine.
MAX_GAP_S = 0.6


class _Clock:
    def __init__(self) -> None:
        self.paused_s = 0.0
        self._read_s = time.monotonic()

    def now_s(self) -> float:
        read_s = time.monotonic()
        self.paused_s += max(0.0, read_s - self._read_s - MAX_GAP_S)
        self._read_s = read_s
        return read_s - self.paused_s


CLOCK = _Clock()
