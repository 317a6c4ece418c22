"""`{from: 1800, to: 1400, step: 10}` among an axis's values."""

import re
from decimal import Decimal

from orchestrator.model.errors import suggest

MAX_VALUES = 100_000
_KEYS = ("from", "to", "step")
_AMOUNT = re.compile(r"\s*([-+]?(?:\d[\d_]{0,20}(?:\.\d{0,12})?|\.\d{1,12})(?:[eE][-+]?\d{1,2})?)( ?[^\W\d_]*%?)\s*")
_EXAMPLE = "Write it like {from: 1800, to: 1400, step: 10}."


def with_ranges(value: object) -> object:
    """Return an axis's values as a list, with each range expanded. A single value becomes a list of one."""
    items = [value] if isinstance(value, str | dict) else value
    if not isinstance(items, list):
        return items
    return [each for item in items for each in (expand(item) if isinstance(item, dict) else [item])]


def expand(given: dict[str, object]) -> list[str]:
    """Return a range's values. Both ends are included, even if the steps do not land on the second.

    Decimal arithmetic keeps a step of 0.1 exact.
    """
    texts = {"step": "1"} | {key.casefold(): text for key, text in given.items()}
    for key in texts.keys() - set(_KEYS):
        raise ValueError(f"a range has no key {key!r}. {suggest(key, _KEYS)}")
    amounts = []
    for key in _KEYS:
        if not (match := _AMOUNT.fullmatch(text) if isinstance(text := texts.get(key), str) else None):
            raise ValueError(
                f"the range's `{key}` is {'missing' if text is None else f'{text!r}, no number'}. {_EXAMPLE}"
            )
        amounts.append((Decimal(match[1].replace("_", "")), match[2]))
    (first, unit), (last, last_unit), (step, step_unit) = amounts
    if last_unit.strip() != unit.strip() or step_unit.strip() not in ("", unit.strip()):
        raise ValueError("the range's numbers have different units. Use one.")
    if not step:
        raise ValueError(f"the range's `step` is 0. {_EXAMPLE}")
    if abs(last - first) / abs(step) >= MAX_VALUES:
        raise ValueError(f"the range has over {MAX_VALUES:,} values. Take a larger `step`.")
    step = abs(step) if last >= first else -abs(step)
    values = [first + step * count for count in range(int((last - first) / step) + 1)]
    # Drop trailing zeros, so that a finer step spells the old values as before and `extend` recognises them.
    return [f"{value.normalize() + 0:f}{unit}" for value in dict.fromkeys([*values, last])]
