"""A job that keeps its messages, in place of a guard."""

from typing import Any

from workloads.job import Job, Stopped


class RecordingJob(Job):
    def __init__(self, iterations: int = 10, stop_at: int | None = None, **params: str) -> None:
        super().__init__(params, iterations, output_fd=-1, stop_fd=-1)
        self._stop_at = stop_at
        self.messages: list[tuple[Any, ...]] = []

    def send(self, *message: Any) -> None:
        self.messages.append(message)

    def progress(self, done: int) -> None:
        self.send("progress", done)
        if self._stop_at is not None and done >= self._stop_at:
            raise Stopped

    def sent(self, kind: str) -> list[tuple[Any, ...]]:
        return [message[1:] for message in self.messages if message[0] == kind]

    @property
    def counters(self) -> list[int]:
        return [done for (done,) in self.sent("progress")]

    @property
    def metrics(self) -> dict[str, float]:
        return {name: value for name, value, *_ in self.sent("metric")}

    @property
    def mismatches(self) -> list[str]:
        return [text for text, *_ in self.sent("mismatch")]
