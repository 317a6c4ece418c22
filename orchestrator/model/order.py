"""The order of an axis's values."""

from collections.abc import Sequence

from orchestrator.model.experiment import Experiment
from orchestrator.model.grid import Grid
from orchestrator.model.quantity import parse_quantity
from orchestrator.model.words import is_commit


def goes_by_size(axis: str, values: Sequence[str]) -> bool:
    return (
        axis not in ("firmware", "workload")
        and not any(map(is_commit, values[:1]))
        and all(map(parse_quantity, values))
    )


def in_order(axis: str, values: Sequence[str]) -> Sequence[str]:
    """Return numbers and amounts (850mV, 64k) sorted by size, and any other values in the matrix's order."""
    sizes = {text: quantity.value for text in values if (quantity := parse_quantity(text))}
    return sorted(values, key=sizes.__getitem__) if goes_by_size(axis, values) else values


def easiest_first(experiment: Experiment, axis: str) -> list[str]:
    return sorted(experiment.axes[axis], key=ranks(experiment, axis).__getitem__)


def ranks(experiment: Experiment, axis: str) -> dict[str, int]:
    """Return each value's rank, from 0 for the easiest. Grids with equally many cores share a rank."""
    values, falling = experiment.axes[axis], experiment.fails_when.get(axis) == "low"
    ordered = {value: place for place, value in enumerate(in_order(axis, values))}
    sizes = {value: Grid.parse(value).cores for value in values} if axis == "grid" else ordered
    rank_of = {size: rank for rank, size in enumerate(sorted(set(sizes.values()), reverse=falling))}
    return {value: rank_of[size] for value, size in sizes.items()}
