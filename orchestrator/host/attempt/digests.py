"""The digests that an attempt gives, in order and within a bound."""

import hashlib

MAX_KEPT, MAX_CHARS = 100, 128


class Digests:
    def __init__(self) -> None:
        self.scope = ""
        self._kept: list[str] = []
        self._last: str | None = None
        self._rest = b""  # one hash of all that came after those

    def add(self, text: str) -> None:
        if text == self._last:  # a loop prints the same one as often as its time allows
            return
        self._last = text
        if len(self._kept) < MAX_KEPT:
            self._kept.append(text if len(text) <= MAX_CHARS else hashlib.sha256(text.encode()).hexdigest())
        else:
            self._rest = hashlib.sha256(self._rest + text.encode()).digest()

    def values(self) -> tuple[str, ...]:
        return (*self._kept, self._rest.hex()) if self._rest else tuple(self._kept)
