"""The digests that an attempt gives, in order and within a bound."""

import hashlib

from orchestrator.model.cell import DIGESTS_KEPT, UP_TO

MAX_CHARS = 128


class Digests:
    """Keeps the first digests, and then a running hash at every further 1%, so that attempts of any length compare."""

    def __init__(self) -> None:
        self.scope = ""
        self.times_given = 0
        self._kept: list[str] = []
        self._last: str | None = None
        self._count = self._kept_at = 0
        self._rest = b""

    def add(self, text: str) -> None:
        self.times_given += 1
        if text == self._last:  # a loop prints the same one as often as its time allows
            return
        self._last, self._count = text, self._count + 1
        if self._count <= DIGESTS_KEPT:
            self._kept.append(text if len(text) <= MAX_CHARS else hashlib.sha256(text.encode()).hexdigest())
        else:
            self._rest = hashlib.sha256(self._rest + text.encode()).digest()
            if self._count - self._kept_at < self._count // DIGESTS_KEPT:
                return
            self._kept.append(self._running_hash())
        self._kept_at = self._count

    def values(self) -> tuple[str, ...]:
        return tuple(self._kept) if self._kept_at == self._count else (*self._kept, self._running_hash())

    def _running_hash(self) -> str:
        return f"{self._rest.hex()[:12]}{UP_TO}{self._count}"
