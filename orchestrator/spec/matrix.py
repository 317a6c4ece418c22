"""The matrix, expanded over devices into cells."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from orchestrator.model.cell import Cell, cell_id, point_key
from orchestrator.model.device import Device
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import Experiment, matches
from orchestrator.model.grid import Grid
from orchestrator.model.suite import TEST, Collected

MAX_CELLS = 1_000_000
MAX_SEARCHED_CELLS = 100_000  # the limit for one device, since each decision of a search looks at them all
DEFAULT_GRID = Grid(8, 8)  # for a built-in, where neither the matrix nor the device gives a grid
Unsupported = Callable[[Device, Mapping[str, str]], str | None]


def devices_in_matrix(experiment: Experiment, devices: Sequence[Device]) -> list[Device]:
    boards = experiment.axes.get("board")
    return [device for device in devices if boards is None or device.board in boards]


def check_size(experiment: Experiment, device_count: int | None, collected: Sequence[Collected] = ()) -> None:
    """Raise InputError if the matrix has too many cells. The size is multiplied out, without expanding it.

    While `device_count` is unknown, each board counts as one device.
    """
    sizes = {axis: len(values) for axis, values in experiment.matrix.items() if axis != "board" or device_count is None}
    if tests := max((len(each.tests) for each in collected), default=0):
        sizes["tests"] = -(-tests // sizes["workload"])  # the other workloads add few cells, so cancel their factor
    sizes |= {"repeats": experiment.repeats, "devices": device_count or 1}
    if (count := math.prod(sizes.values())) > MAX_CELLS:
        factors = " x ".join(f"{size:,} {name}" for name, size in sizes.items() if size > 1)
        each = " on each device" if device_count is None and "board" not in sizes else ""
        raise InputError(
            f"{experiment.source}: the matrix has {count:,} cells{each} ({factors}), and the limit is "
            f"{MAX_CELLS:,}. Shorten an axis, or split the experiment."
        )
    if experiment.search and (count := count // sizes.get("board", 1) // sizes["devices"]) > MAX_SEARCHED_CELLS:
        raise InputError(
            f"{experiment.source}: a search takes up to {MAX_SEARCHED_CELLS:,} cells on each device, and the matrix "
            f"has {count:,}. Take larger steps, or split the experiment."
        )


class Matrix:
    def __init__(self, experiment: Experiment, collected: Sequence[Collected] = ()) -> None:
        """Expand the matrix for the devices on which these tests were collected."""
        self._experiment = experiment
        self._points = list(experiment.points(collected))
        self._skipped = {(each.workload, test): why for each in collected for test, why in each.skipped.items()}
        self._keys = [point_key(point) for point in self._points]
        self._by_grid: dict[Grid, list[dict[str, str]]] = {}

    def cells(self, device: Device, unsupported: Unsupported, *, jobs: bool = False) -> Iterator[Cell]:
        """Yield a device's cells, one whole repeat after another, so that a run cut short has covered the matrix.

        With `jobs`, it gives this device's part in its host's jobs instead, each as a cell with that one member.
        """
        own, members = {"host": device.host, "device": device.id, "board": device.board}, (device,)
        names = self._experiment.jobs
        points = [
            (point, key, self._skipped.get((point["workload"], point.get(TEST, ""))) or unsupported(device, point))
            for point, key in zip(self._points_for(device), self._keys, strict=True)
            if (point["workload"] in names) == jobs
        ]
        for repeat in range(1, self._experiment.repeats + 1):
            exclusions = self._exclusions(own | {"repeat": str(repeat)})
            for point, key, reason in points:
                if not (exclusions and any(matches(each, point) for each in exclusions)):
                    yield Cell(cell_id(device.id, key, repeat), members, point, repeat, reason, jobs)

    def _exclusions(self, own: Mapping[str, str]) -> list[dict[str, tuple[str, ...]]]:
        """Return the exclusions that apply to this device and repeat, each with only the axes still to be matched."""
        return [
            {axis: values for axis, values in exclusion.items() if axis not in own}
            for exclusion in self._experiment.exclude
            if matches({axis: values for axis, values in exclusion.items() if axis in own}, own)
        ]

    def _points_for(self, device: Device) -> list[dict[str, str]]:
        if "grid" in self._experiment.matrix:
            return self._points
        grid, workloads = device.max_grid or DEFAULT_GRID, self._experiment.workloads
        if grid not in self._by_grid:
            self._by_grid[grid] = [
                point | {"grid": str(grid)} if workloads[point["workload"]].takes_grid else point
                for point in self._points
            ]
        return self._by_grid[grid]


def joined(parts: Sequence[Cell], name: str | None = None) -> Cell:
    """Return the job made of these one-member cells, one for each of its devices."""
    first, members = parts[0], tuple(part.members[0] for part in parts)
    id_ = cell_id(",".join(device.id for device in members), point_key(first.point), first.repeat)
    unsupported = next(filter(None, (part.unsupported for part in parts)), None)
    return Cell(id_, members, first.point, first.repeat, unsupported, True, name)
