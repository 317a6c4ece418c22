"""What the page calls things: in its anchors, and where a value is too long for a map."""

import re
from functools import lru_cache

from orchestrator.model.cell import short_hash

_GIT_HASH = re.compile(r"\b([0-9a-f]{10})[0-9a-f]{30}\b")


@lru_cache(maxsize=4096)
def anchor(kind: str, name: str) -> str:
    """Return an id that holds no text of a user's, and stays the same as a live page grows."""
    return f"{kind}-{short_hash(name.encode(errors='replace').decode())}"


def brief(text: str) -> str:
    """Return the text with each git hash cut to its first 10 characters."""
    return _GIT_HASH.sub(r"\1", text) if len(text) >= 40 else text
