"""Standard output and error whose reader may go away, as `head` does. That must change no exit code."""

import io
import os
import sys
from typing import Any


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return memoryview(data).nbytes


def forgive_closed_streams() -> None:
    for fd, name in ((1, "stdout"), (2, "stderr")):
        stream = getattr(sys, name)
        # It was closed from the start. If its descriptor were left free, a run's journal could get it.
        if stream is None:
            os.dup2(os.open(os.devnull, os.O_WRONLY), fd)
        buffer = io.BufferedWriter(_Forgiving(fd, "w", closefd=False))
        by_line = bool(stream and (stream.line_buffering or stream.write_through))
        setattr(sys, name, io.TextIOWrapper(buffer, stream and stream.encoding, "replace", line_buffering=by_line))
