"""Pass rates, and hang rates with their upper bound."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from orchestrator.analysis.axes import group_numbers, standing, with_axes, with_owner
from orchestrator.analysis.crowding import crowding_workloads
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status

CONFIDENCE = 0.95
NO_HANG_BOUND = -math.log(1 - CONFIDENCE)  # the 3 in the rule of three: no hang in N iterations bounds the rate at 3/N


@dataclass(frozen=True)
class Rates:
    counts: dict[str, int]  # by status; one that no cell has is left out
    passed: int
    failed: int
    unsupported: int
    without_verdict: int

    @property
    def inferred_pass(self) -> int:
        return self.counts.get(Status.INFERRED_PASS, 0)

    @property
    def inferred_fail(self) -> int:
        return self.counts.get(Status.INFERRED_FAIL, 0)

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def of_ran(self) -> float | None:
        """The share that passed, among the cells that passed or failed."""
        return self.passed / (self.passed + self.failed) if self.passed + self.failed else None

    @property
    def of_all(self) -> float | None:
        return self.passed / self.total if self.total else None


def pass_rates(cells: pd.DataFrame) -> Rates:
    found = cells["status"].value_counts()
    counts = {status.value: int(found[status.value]) for status in Status if status.value in found}
    return Rates(
        counts,
        passed=counts.get(Status.PASSED, 0),
        failed=sum(counts.get(status, 0) for status in FAILED_CELL),
        unsupported=counts.get(Status.UNSUPPORTED, 0),
        without_verdict=sum(counts.get(status, 0) for status in NO_VERDICT),
    )


def hang_rates(
    attempts: pd.DataFrame, by: Sequence[str] | None = None, crowding: Collection[str] | None = None
) -> pd.DataFrame:
    """Return hangs per iteration and their one-sided 95% upper bound, grouped `by` (default: board and every axis).

    Every attempt that counts adds its iterations, however it ended: to average only the hangs'
    iterations would ignore the runs that survived. Both rates are null where no iteration was counted.

    Workloads count in units of their own, which are never added. Where `by` takes several together, a
    row is that of the one that hangs most, which `workload` names.

    Where a workload's failures crowd at the starts of attempts, those two are null, and `attempt_hang_rate` and
    `attempt_hang_rate_bound` stand for them. `crowding` names such workloads, and is found from `attempts` by default.
    """
    crowding = crowding_workloads(attempts) if crowding is None else crowding
    attempts, keys = with_axes(with_owner(attempts), by)
    if by is None:
        keys = ["board", *keys]
    if "workload" in keys or "workload" not in attempts:
        return _hang_rates(attempts, keys, crowding)
    rates = _hang_rates(attempts, [*keys, "workload"], crowding)
    group = group_numbers(rates, keys)
    worst = rates.sort_values(
        ["attempt_hang_rate", "hang_rate", "hang_rate_bound"], ascending=False, kind="stable"
    ).index
    rates = rates.loc[group[worst].drop_duplicates().sort_values().index].reset_index(drop=True)
    return rates[[*rates.columns.drop("workload"), "workload"]]


def _hang_rates(attempts: pd.DataFrame, keys: list[str], crowding: Collection[str]) -> pd.DataFrame:
    counted = standing(attempts)
    rates = (
        counted.assign(hangs=counted["status"] == Status.HUNG.value)
        .astype({"iterations_done": float})  # sums of counters may pass 2**63
        .groupby(keys, dropna=False, sort=False)
        .agg(attempts=("hangs", "size"), hangs=("hangs", "sum"), iterations=("iterations_done", "sum"))
        .reset_index()
    )
    crowds = rates["workload"].isin(crowding) if "workload" in rates else pd.Series(False, rates.index)
    exposure, starts = rates["iterations"].where((rates["iterations"] > 0) & ~crowds), rates["attempts"].where(crowds)
    events = np.full(len(rates), NO_HANG_BOUND)
    if rates["hangs"].any():
        from scipy.special import gammaincinv  # slow to import, and a clean run does without

        events = gammaincinv(rates["hangs"].to_numpy(float) + 1, CONFIDENCE)  # chi2(0.95; 2r + 2) / 2
    return rates.assign(
        hang_rate=(rates["hangs"] / exposure).clip(upper=1),
        hang_rate_bound=(events / exposure).clip(upper=1),
        attempt_hang_rate=rates["hangs"] / starts,
        attempt_hang_rate_bound=(events / starts).clip(upper=1),
    )
