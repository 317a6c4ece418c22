"""Within one run: whether a board is slower on one firmware label than on another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from orchestrator.analysis.axes import Row, group_numbers, records
from orchestrator.analysis.axis_rates import label_pairs
from orchestrator.analysis.speeds import counted
from orchestrator.model.experiment import OutlierRules

CLEAR_OF_SCATTER = 3  # standard errors


@dataclass(frozen=True)
class SpeedDifference:
    better: str
    worse: str
    board: str
    workload: str
    metric: str
    ratio: float  # the worse label's value over the better one's, as the median of the points that differ
    devices: int
    points: int  # how many points were compared
    points_differing: int
    where: Row  # the point that differs most


def speed_differences(
    metrics: pd.DataFrame, labels: Sequence[str], axes: Sequence[str], rules: OutlierRules
) -> list[SpeedDifference] | None:
    """Return the differences in speed between firmware labels, largest first.

    Each device is compared with itself. The result is None if no device has a speed on two labels.
    """
    rows = counted(metrics)
    rows = rows[(rows["value"] > 0) & rows["firmware"].isin(labels)]
    if rows.empty:
        return None
    keys = list(dict.fromkeys(["board", "workload", "metric", "better", *(a for a in axes if a != "firmware")]))
    rows = rows.assign(**{"speed.point": group_numbers(rows, keys), "speed.log": np.log(rows["value"])})
    attempts = rows.groupby(["firmware", "speed.point", "device", "cell_id", "attempt"])["speed.log"].median()
    speeds = attempts.groupby(["firmware", "speed.point", "device"]).agg(["median", "var", "size"])
    heads, measured = rows.drop_duplicates("speed.point").set_index("speed.point")[keys], set(rows["firmware"])
    pairs = [pair for pair in label_pairs(labels) if measured.issuperset(pair)]
    shifts = {pair: own for pair in pairs if len(own := _shifts(speeds, pair, rules))}
    found = [each for pair, own in shifts.items() for each in _differences(pair, own, heads)]
    return sorted(found, key=lambda each: -abs(np.log(each.ratio))) if shifts else None


def _shifts(speeds: pd.DataFrame, pair: tuple[str, str], rules: OutlierRules) -> pd.DataFrame:
    """Return, for each point that both labels have, the shift in log speed and whether it exceeds the scatter."""
    sides = [speeds.xs(label).add_suffix(suffix) for label, suffix in zip(pair, ("_a", "_b"), strict=True)]
    both = pd.concat(sides, axis=1, join="inner")
    shifts = (both["median_b"] - both["median_a"]).groupby("speed.point")
    of_repeats = (both["var_a"] / both["size_a"] + both["var_b"] / both["size_b"]).groupby("speed.point").mean()
    # If only a few devices move, the firmware is not the cause. Their variance then keeps the shift from counting.
    error = (pd.concat([shifts.var(), of_repeats], axis=1).max(axis=1) / shifts.size()) ** 0.5
    size = shifts.median().abs()
    # With one figure on each side, nothing is known of the scatter.
    least = (CLEAR_OF_SCATTER * error).clip(lower=np.log1p(rules.suspect)).fillna(np.log1p(rules.slow))
    is_unanimous = (shifts.min() > np.log1p(rules.slow)) | (shifts.max() < -np.log1p(rules.slow))
    stands = (size > least) | (is_unanimous & (shifts.size() > 1))
    return pd.DataFrame({"speed.shift": shifts.median(), "speed.devices": shifts.size(), "speed.stands": stands})


def _differences(pair: tuple[str, str], shifts: pd.DataFrame, heads: pd.DataFrame) -> Iterator[SpeedDifference]:
    points = heads.join(shifts, how="inner")
    for _, own in points.groupby(["board", "workload", "metric", "better"], sort=False):
        differing = own[own["speed.stands"]]
        for rose, alike in differing.groupby(differing["speed.shift"] > 0):
            most = records(alike.loc[[alike["speed.shift"].abs().idxmax()]])[0]
            first_is_better = bool(rose) == (most["better"] == "lower")
            ratio = float(np.exp(alike["speed.shift"].median() * (1 if first_is_better else -1)))
            better, worse = pair if first_is_better else pair[::-1]
            where = {axis: most[axis] for axis in heads.columns[4:]}
            about = (most["board"], most["workload"], most["metric"])
            yield SpeedDifference(better, worse, *about, ratio, most["speed.devices"], len(own), len(alike), where)
