"""`{name}` in an argument. `{{name}}` gives `{name}`; `${name}` and all other braces stay as typed."""

import re
from collections.abc import Iterable, Mapping

_PLACEHOLDER = re.compile(r"\{(\{[^\W\d]\w*\})\}|(?<!\$)\{([^\W\d]\w*)\}")


def names_in(texts: Iterable[str]) -> list[str]:
    return [match[2] for text in texts for match in _PLACEHOLDER.finditer(text) if match[2]]


def fill(text: str, values: Mapping[str, str]) -> str:
    """Return the text with its placeholders filled in. An unknown name raises KeyError.

    It takes a single pass, so that a value is never read as a placeholder itself.
    """
    return _PLACEHOLDER.sub(lambda match: match[1] or values[match[2]], text)
