"""Whether one side fails more often than another, for the work that each did.

At equal rates, a failure falls on side B as often as B's share of the exposure. That is an exact binomial test. Where
a group has several strata, their shares are averaged, which can only understate the evidence.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.analysis.axes import group_numbers

LUCK = 0.05  # an answer that luck would give more often than this is weak
TOTALS = ["failures", "iterations", "tries"]
RATIO_COLUMNS = ["rate_ratio", "rate_ratio_low", "rate_ratio_high"]
Floats = np.ndarray[Any, np.dtype[np.float64]]
_MAX_LOG_RATIO, _HALVINGS = 60.0, 40


def exposures(cells: pd.DataFrame) -> pd.DataFrame:
    """Return each cell's `failures`, `iterations` and `tries`, and the iteration of its first failure."""
    at = cells["failed_at_iteration"].astype(float).fillna(0).where(cells["failures"] > 0)
    judged = (cells["failures"] > 0) | (cells["status"] == "passed")
    totals = (cells["failures"], cells["iterations_done"].fillna(0), cells["attempts"].where(judged, 0))
    return pd.DataFrame(dict(zip(TOTALS, totals, strict=True)), dtype=float).assign(failed_at=at)


def strata_of(
    found: pd.DataFrame, stratum: "pd.Series[int]", is_b: "pd.Series[bool]", crowds: "pd.Series[bool] | None" = None
) -> pd.DataFrame:
    """Sum the result of `exposures` to a row for each stratum, with the `failures` and `exposure` of each side.

    Exposure is iterations. It is attempts where nothing was counted, or where all failures came at one iteration:
    such a fault depends on the number of starts, and not on time. It is also attempts for the cells that `crowds`
    marks, whose failures are known to come at the starts of attempts.
    """
    at = found["failed_at"].groupby(stratum)
    sides = [found[TOTALS].mul(side, axis="index").groupby(stratum).sum() for side in (~is_b, is_b)]
    uncounted = [(side["iterations"] == 0) & (side["tries"] > 0) for side in sides]
    by_attempt = uncounted[0] | uncounted[1] | (at.max() == 0) | ((at.min() == at.max()) & (at.count() > 1))
    by_attempt |= False if crowds is None else crowds.groupby(stratum).any()
    strata = pd.DataFrame({"by_attempt": by_attempt})
    for name, side in zip("ab", sides, strict=True):
        strata[f"failures_{name}"] = side["failures"]
        strata[f"exposure_{name}"] = side["iterations"].mask(by_attempt, side["tries"])
    return strata


def rate_ratios(strata: pd.DataFrame, keys: Sequence[str] | None = None) -> pd.DataFrame:
    """Compare B's failure rate with A's, in each group that has a failure and has exposure on both sides.

    A group's row has the index of its first stratum.
    `luck_higher` and `luck_lower` are how often equal rates would give B as many failures, or as few.
    `rate_ratio` is B's rate over A's, between `rate_ratio_low` and `rate_ratio_high` with 95% confidence.
    """
    failures = strata["failures_a"] + strata["failures_b"]
    strata = strata[(strata["exposure_a"] > 0) & (strata["exposure_b"] > 0) & (failures > 0)]
    group = np.arange(len(strata)) if keys is None else group_numbers(strata, keys).to_numpy()
    first = np.unique(group, return_index=True)[1]
    weight, odds = failures[strata.index].to_numpy(), (strata["exposure_b"] / strata["exposure_a"]).to_numpy()
    total, of_b = np.bincount(group, weight), np.bincount(group, strata["failures_b"])
    of_a = total - of_b
    found = strata.iloc[first].assign(failures_a=of_a, failures_b=of_b)
    if found.empty:  # a clean run does without scipy, which is slow to import
        return found.assign(**dict.fromkeys(["luck_higher", "luck_lower", *RATIO_COLUMNS], np.nan))
    from scipy.special import betainc, betaincinv

    def share_of_b(log_ratio: Floats) -> Floats:
        return np.bincount(group, weight / (1 + 1 / (odds * np.exp(log_ratio[group])))) / total

    def ratio_at(share: Floats) -> Floats:
        low, high = np.full(len(total), -_MAX_LOG_RATIO), np.full(len(total), _MAX_LOG_RATIO)
        for _ in range(_HALVINGS):
            above = share_of_b(middle := (low + high) / 2) > share
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        return np.select([share <= 0, share >= 1], [0.0, np.inf], np.exp(low))

    even, some_a, some_b = share_of_b(np.zeros(len(total))), np.maximum(of_a, 1), np.maximum(of_b, 1)
    found["luck_higher"] = np.where(of_b > 0, betainc(some_b, of_a + 1, even), 1)
    found["luck_lower"] = np.where(of_a > 0, betainc(some_a, of_b + 1, 1 - even), 1)
    least = np.where(of_b > 0, betaincinv(some_b, of_a + 1, LUCK / 2), 0)
    most = np.where(of_a > 0, betaincinv(of_b + 1, some_a, 1 - LUCK / 2), 1)
    for name, share in zip(RATIO_COLUMNS, (of_b / total, least, most), strict=True):
        found[name] = ratio_at(share)
    return found


def beyond_luck(luck: "pd.Series[float]", level: float = LUCK) -> "pd.Series[bool]":
    """Return which of many comparisons are significant, by the Benjamini-Hochberg procedure.

    If nothing really differs, the chance that any is called significant is at most `level`.
    """
    within = luck <= level * luck.rank(method="max") / luck.count()
    return luck <= luck[within].max()
