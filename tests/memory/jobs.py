"""A job that keeps what it is told."""

from workloads.job import Job


class Recorded(Job):
    def __init__(self, iterations, **params):
        super().__init__(params, iterations, -1, -1)
        self._stop_fds, self.messages = [], []

    def send(self, *message):
        self.messages.append(message)

    @property
    def mismatches(self):
        return [message[1] for message in self.messages if message[0] == "mismatch"]
