"""SIGINT, SIGTERM and SIGHUP, counted for the driver's loop instead of raised into it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def counted_interrupts() -> Iterator[list[int]]:
    """Yield a list to which each signal is added as it comes. An ignored SIGHUP or SIGTERM stays ignored."""
    received: list[int] = []
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # A shell ignores SIGINT for a job in the background, where `kill -INT` should still work.
            if number is signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN:
                before[number] = signal.signal(number, lambda got, frame: received.append(got))
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
