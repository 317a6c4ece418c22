"""The job protocol: what a workload is given, and how it speaks to its guard.

Messages are marked lines on standard output, and a request to stop arrives on standard input. Those two
streams are all that passes through every `wrap`, a container's included.
"""

import json
import os
import select
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # it is slow to import, and every attempt behind a wrap imports this
    from pathlib import Path

MARK = "\x1egridsoak "
MAX_TEXT = 1000


class Stopped(BaseException):
    """Raised by `progress` when the attempt is to end. No `except Exception` swallows it."""


class SetupError(Exception):
    """A fault of the lab and not of the device. It gives the attempt the status `error`."""


class Job:
    """The one argument of a workload function."""

    def __init__(
        self, params: dict[str, str], iterations: int, output_fd: int, stop_fd: int, out: str | None = None
    ) -> None:
        self._out = out
        self.meets = False  # whether to start the load together with the host's other devices
        self.params = params
        self.iterations = iterations
        self._output_fd = output_fd
        self._stop_fds = [stop_fd]

    @cached_property
    def out(self) -> "Path":
        """An empty folder. What is written there comes back into the run."""
        from pathlib import Path

        if self._out is None:
            raise SetupError("only a function workload has `job.out`")
        try:
            os.makedirs(self._out, exist_ok=True)
        except OSError as error:
            raise SetupError(f"cannot make `job.out`: {error}") from None
        return Path(self._out)

    def progress(self, done: int) -> None:
        """Say that `done` iterations are finished in all. The attempt may be stopped inside this call."""
        self.send("progress", int(done))
        if done < self.iterations and select.select(self._stop_fds, [], [], 0)[0]:
            if os.read(self._stop_fds[0], 64):
                raise Stopped
            self._stop_fds.clear()  # a wrap has closed standard input: the guard will use a signal

    def metric(self, name: str, value: float, chip: int | None = None, better: str | None = None) -> None:
        """Record a measurement. `better` is "higher", "lower", or "none" for one that is no speed.

        Without it, a name that stands for a time or for errors is better when lower, and any other when higher.
        """
        if better not in ("higher", "lower", "none", None):
            raise SetupError(f"metric {name!r}: better must be 'higher', 'lower' or 'none', not {better!r}")
        self.send("metric", str(name)[:MAX_TEXT], float(value), _optional_int(chip), better)

    def mismatch(self, message: str, chip: int | None = None) -> None:
        """Report wrong output. The attempt goes on, and its status is `mismatch` however it ends."""
        self.send("mismatch", str(message)[:MAX_TEXT], _optional_int(chip))

    def digest(self, output: object) -> None:
        """Record what must be the same on every device: text, a number, or bytes such as an array's."""
        import hashlib

        if isinstance(output, float):
            text = repr(float(output))
        elif isinstance(output, str | int):
            text = str(output)
        else:
            text = hashlib.sha256(_bytes_of(output)).hexdigest()
        too_long = len(text) > MAX_TEXT or not text.isprintable()
        self.send(
            "digest", hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest() if too_long else text, ""
        )

    def note(self, name: str, text: str) -> None:
        """Put a fact about this attempt in its row."""
        self.send("note", str(name)[:MAX_TEXT], str(text)[:MAX_TEXT])

    def meet(self) -> float:
        """Say that the warm-up is done, and wait for the host's other devices.

        Return the seconds since the load's common start. They are negative if that is still to come.
        """
        if not (self.meets and self._stop_fds):
            return 0.0
        self.send("ready")
        said = os.read(self._stop_fds[0], 64).split()
        if b"stop" in said:
            raise Stopped
        return time.time() - float(said[0]) if said else 0.0  # a wrap may have closed standard input

    def send(self, *message: Any) -> None:
        # One write, so that no other thread's output lands inside the line.
        os.write(self._output_fd, f"{MARK}{json.dumps(message)}\n".encode())


def _bytes_of(output: Any) -> bytes:
    """Return the bytes of a buffer, such as an array.

    Its `str` would round it and leave most of it out. An array of objects is refused, since it holds only addresses.
    """
    try:
        if "O" not in (view := memoryview(output)).format:
            return view.tobytes()
    except (TypeError, ValueError):
        pass
    raise SetupError(f"job.digest takes text, a number, bytes or a numpy array of numbers, not this {type(output)}")


def _optional_int(value: int | None) -> int | None:
    return None if value is None else int(value)
