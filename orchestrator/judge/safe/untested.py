"""What a run did not try, as a few blocks of the matrix."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import pandas as pd

from orchestrator.analysis.axes import Row, group_numbers, values_of
from orchestrator.model.columns import FAMILY
from orchestrator.model.experiment import Experiment, is_listed
from orchestrator.model.grid import Grid
from orchestrator.model.suite import TEST

Combination = tuple[str | None, ...]


class Why(StrEnum):
    EXCLUDED = "excluded"
    NOT_SELECTED = "not_selected"  # by the `-k` of `run`
    CORDONED = "cordoned"
    UNSUPPORTED = "unsupported"
    NOT_PLANNED = "not_planned"  # such as another device's largest grid, where the matrix names none
    INFERRED = "inferred"  # a search infers that it passes
    SET_ASIDE = "set_aside"  # it lost its device, or waited in the quarantine that followed


LEFT_OUT = frozenset({Why.EXCLUDED.value, Why.NOT_SELECTED.value, Why.CORDONED.value})


@dataclass(frozen=True)
class Untested:
    why: Why
    where: dict[str, Combination]  # every combination of these values

    @property
    def size(self) -> int:
        return math.prod(map(len, self.where.values()))

    def as_dict(self) -> Row:
        return {"reason": self.why.value, "where": {k: list(v) for k, v in self.where.items()}, "points": self.size}


def in_blocks(keys: Sequence[str], found: Iterable[tuple[Combination, str]]) -> tuple[Untested, ...]:
    """Merge these combinations, each with its reason, into blocks that cover exactly them."""
    blocks: dict[tuple[Combination, ...], None] = {((why,), *zip(values)): None for values, why in found}
    for place in range(len(keys), 0, -1):
        joined: dict[tuple[Combination, ...], list[str | None]] = defaultdict(list)
        for block in blocks:
            joined[block[:place] + block[place + 1 :]] += block[place]
        blocks = {(*rest[:place], tuple(values), *rest[place:]): None for rest, values in joined.items()}
    untested = [Untested(Why(str(why)), dict(zip(keys, values, strict=True))) for (why,), *values in blocks]
    return tuple(sorted(untested, key=lambda block: -block.size))


def matrix_keys(experiment: Experiment) -> list[str]:
    return ["device", *(axis for axis in experiment.axes if axis != "board")]


def left_out_blocks(matrix: pd.DataFrame, keys: Sequence[str]) -> tuple[Untested, ...]:
    rows = matrix[matrix["status"].isin(LEFT_OUT)]
    combinations = zip(*(values_of(rows[key]) for key in keys), strict=True)
    return in_blocks(keys, zip(combinations, values_of(rows["status"]), strict=True))


def is_among(rows: pd.DataFrame, others: pd.DataFrame, keys: list[str]) -> "pd.Series[bool]":
    numbers = group_numbers(pd.concat([rows[keys], others[keys]], ignore_index=True), keys)  # so that nulls are alike
    return pd.Series(numbers[: len(rows)].isin(numbers[len(rows) :]).to_numpy(), rows.index)


def _all_points(devices: pd.DataFrame, experiment: Experiment, axes: list[str]) -> pd.DataFrame:
    """Return a row for each device and each point that it would have, had nothing been left out."""
    # Devices, by the positions of their tests in `collected`.
    alike: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for device in devices["device"]:
        alike[tuple(n for n, each in enumerate(experiment.collected) if device in each.devices)].append(device)
    frames = []
    for places, names in alike.items() or [((), [])]:
        points = pd.DataFrame(experiment.points([experiment.collected[place] for place in places]), columns=axes)
        frames.append(devices[devices["device"].isin(names)].merge(points.drop_duplicates(), how="cross"))
    return pd.concat(frames, ignore_index=True)


def with_left_out(cells: pd.DataFrame, devices: pd.DataFrame, experiment: Experiment, selected: bool) -> pd.DataFrame:
    """Return `cells`, and a row for each point of the matrix that a device has no cell for. Its status says why."""
    if not (experiment.exclude or selected):
        return cells
    keys, boards = matrix_keys(experiment), experiment.axes.get("board")
    own = devices.loc[
        devices["board"].isin(boards) if boards else slice(None), ["host", "device", "board", "simulated"]
    ]
    rows = _all_points(own, experiment, keys[1:]).astype(cells.dtypes[keys].to_dict())
    had = cells if "grid" not in experiment.open_axes else cells.assign(grid=cells["grid"].where(cells[FAMILY].notna()))
    is_spread = rows["workload"].isin([name for name, workload in experiment.workloads.items() if workload.spread])
    rows = rows[~(is_among(rows, had, keys) | (is_spread & is_among(rows, had, ["board", *keys[1:]])))]
    if rows.empty:
        return cells

    excluded = pd.Series(not selected, index=rows.index)
    for exclusion in (each for each in experiment.exclude if selected and "repeat" not in each):
        matches = [
            rows[key].isin([value for value in rows[key].dropna().unique() if is_listed(key, value, listed)])
            for key, listed in exclusion.items()
        ]
        excluded |= pd.concat(matches, axis="columns").all(axis="columns")
    more: Row = {f"{key}_num": rows[key].astype(float) for key in keys if f"{key}_num" in cells}
    if "grid" in keys:
        more["cores"] = rows["grid"].map({text: Grid.parse(text).cores for text in experiment.axes["grid"]})
    if suites := experiment.suites:
        tests = zip(values_of(rows["workload"]), values_of(rows[TEST]), strict=True)
        more[FAMILY] = [suites[name].family(test) if name in suites else None for name, test in tests]
    if "firmware" not in keys:
        seen = pd.concat([cells[["device", "firmware"]], devices[["device", "firmware"]]]).drop_duplicates("device")
        more["firmware"] = rows["device"].map(seen.set_index("device")["firmware"])
    status = excluded.map({True: Why.EXCLUDED.value, False: Why.NOT_SELECTED.value})
    rows = rows.assign(
        **more, members=rows["device"], status=status, device_lost=False, quarantined=False, host_losses=0
    )
    rows = rows.reindex(columns=cells.columns).astype(cells.dtypes.to_dict())
    rows.attrs = cells.attrs
    return pd.concat([cells, rows], ignore_index=True)
