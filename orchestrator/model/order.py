"""The order of an axis's values."""

from collections.abc import Sequence

from orchestrator.model.quantity import parse_quantity


def goes_by_size(axis: str, values: Sequence[str]) -> bool:
    return axis not in ("firmware", "workload") and all(map(parse_quantity, values))


def in_order(axis: str, values: Sequence[str]) -> Sequence[str]:
    """Numbers, and amounts such as 850mV or 64k, go by size. All else stays as the matrix has it."""
    sizes = {text: quantity.value for text in values if (quantity := parse_quantity(text))}
    return sorted(values, key=sizes.__getitem__) if goes_by_size(axis, values) else values
