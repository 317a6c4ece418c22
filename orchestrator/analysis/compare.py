"""What changed between two runs, on the cells that they share."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import StrEnum

import numpy as np
import pandas as pd

from orchestrator.analysis.axes import axes_of, group_numbers, known_of, records, standing, with_axes, with_owner
from orchestrator.analysis.rate_ratio import LUCK, RATIO_COLUMNS, beyond_luck, exposures, rate_ratios, strata_of
from orchestrator.analysis.speeds import device_speeds
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status

ATTEMPTS = "cell.attempts"  # no axis has a dot in its name, so this column clashes with none
FAR_BEYOND = 10  # A's pass shows nothing if B took this many times A's whole exposure to fail once
_FAILS, _PASSES = [*FAILED_CELL, Status.INFERRED_FAIL], [Status.PASSED, Status.INFERRED_PASS]


class Change(StrEnum):
    NEW_FAILURE = "new_failure"
    FIXED = "fixed"
    FAILS_IN_BOTH = "fails_in_both"
    PASSES_IN_BOTH = "passes_in_both"
    UNDECIDED = "undecided"  # a run has no verdict, or ran too little to show a difference
    INFERRED = "inferred"  # a search infers a failure, and neither run saw one
    UNSUPPORTED = "unsupported"
    ONLY_IN_A = "only_in_a"
    ONLY_IN_B = "only_in_b"


def _default_keys(a: pd.DataFrame, b: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(["device", "board", *axes_of(a), *axes_of(b)]))


def _keyed(frame: pd.DataFrame, keys: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """Return the frame and its keys, ready to merge. A key that it lacks is null, so it matches no value."""
    frame = with_owner(frame).assign(**{key: None for key in keys if key not in frame})
    return with_axes(frame.astype(dict.fromkeys(keys, "string")), keys)


def compare_cells(
    a: pd.DataFrame, b: pd.DataFrame, keys: Sequence[str] | None = None, crowding: Collection[str] = ()
) -> pd.DataFrame:
    """Return a row, with its `change`, per combination of `keys`: by default the device and every axis.

    Repeats are taken together, and one failure among them is a failure. `rate_ratio` is B's failure rate over A's.
    `by_chance` is how often equal rates would look as different; it is given where a failure came or went, and
    where the rate rose or fell. A device counts as fixed also where only its board's devices together show the fall.
    The workloads of `crowding` are compared by attempt, and not by iteration.
    """
    keys = keys or _default_keys(a, b)
    (a, _), (b, keys) = _keyed(a, keys), _keyed(b, keys)
    both = _verdicts(a, keys).merge(_verdicts(b, keys), on=keys, how="outer", suffixes=("_a", "_b"))
    strata = _strata(a, b, both[keys], crowding)
    rates = rate_ratios(strata).reindex(both.index)
    point = group_numbers(both, _pooled(keys))
    pooled = rate_ratios(strata.join(both[keys]), _pooled(keys))
    fell_on_all = point.isin(point[pooled.index[beyond_luck(pooled["luck_lower"])]])
    rose, fell = (beyond_luck(rates[f"luck_{way}"]) for way in ("higher", "lower"))
    first, second = both["status_a"], both["status_b"]
    failed_a, failed_b = first.isin(_FAILS), second.isin(_FAILS)
    passed_a, passed_b = first.isin(_PASSES), second.isin(_PASSES)
    decided = (failed_a | passed_a) & (failed_b | passed_b)
    too_short = both["iterations_b"] < both["failed_at_iteration_a"]
    beyond_a = (both["failed_at_iteration_b"] > both["iterations_a"] + 1) & first.isin([Status.PASSED])
    beyond_a |= rates["exposure_b"] > FAR_BEYOND * rates["exposure_a"] * rates["failures_b"]
    changes = {
        Change.ONLY_IN_A: second.isna(),
        Change.ONLY_IN_B: first.isna(),
        Change.INFERRED: decided & (failed_a | failed_b) & ~(first.isin(FAILED_CELL) | second.isin(FAILED_CELL)),
        Change.NEW_FAILURE: (passed_a & failed_b & ~beyond_a) | (failed_a & rose) | _fails_anew(a, b, both),
        Change.FIXED: failed_a & second.isin([Status.PASSED]) & ~too_short & (fell | fell_on_all),
        Change.FAILS_IN_BOTH: failed_a & failed_b,
        Change.PASSES_IN_BOTH: passed_a & passed_b,
        Change.UNSUPPORTED: second.isin([Status.UNSUPPORTED]) & ~failed_a | first.isin([Status.UNSUPPORTED]) & passed_b,
    }
    change = np.select(list(changes.values()), [c.value for c in changes], Change.UNDECIDED.value)
    luck = rates["luck_higher"].where(rose | passed_a, rates["luck_lower"].where(fell | passed_b))
    return both.assign(change=change, by_chance=luck, **{name: rates[name] for name in RATIO_COLUMNS})


def _fails_anew(a: pd.DataFrame, b: pd.DataFrame, both: pd.DataFrame) -> "pd.Series[bool]":
    """Return where a failure that was `known` in A has been replaced in B by another kind that is not known."""
    was = a[known_of(a).notna()].set_index("cell_id")["first_failure"].dropna().to_dict()
    now = b[known_of(b).isna()].set_index("cell_id")["first_failure"].dropna().to_dict()
    before, after = both["cell_id_a"].map(was).astype(object), both["cell_id_b"].map(now).astype(object)
    return before.notna() & after.notna() & (before != after)


def pooled_changes(
    a: pd.DataFrame, b: pd.DataFrame, keys: Sequence[str], crowding: Collection[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return B's failure rate against A's in two frames: one overall, and one by board and point.

    Each device is compared with itself, and only where at least one of the runs had a failure.
    """
    (a, _), (b, keys) = _keyed(a, keys), _keyed(b, keys)
    keyed = pd.concat([a[keys], b[keys]]).drop_duplicates().reset_index(drop=True)
    strata, found = _strata(a, b, keyed, crowding).join(keyed), []
    for by in ([], _pooled(keys)):
        rates = rate_ratios(strata, by)
        rose, fell = (beyond_luck(rates[f"luck_{way}"], LUCK / 2) for way in ("higher", "lower"))
        change = np.select([rose, fell], ["more_often", "rarer"], "not_shown")
        found.append(rates[[*by, "failures_a", "failures_b", *RATIO_COLUMNS]].assign(change=change))
    return found[0], found[1]


def _pooled(keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key != "device"]


def _strata(a: pd.DataFrame, b: pd.DataFrame, keyed: pd.DataFrame, crowding: Collection[str]) -> pd.DataFrame:
    """Return both runs' failures and exposures for each row of `keyed`, under that row's index."""
    keys = list(keyed.columns)
    number = group_numbers(pd.concat([keyed, a[keys], b[keys]], ignore_index=True), keys)
    place = pd.Series(keyed.index, index=number[: len(keyed)])
    found = pd.concat([exposures(a), exposures(b)], ignore_index=True)
    stratum = number[len(keyed) :].map(place).reset_index(drop=True)
    crowds = pd.concat([a["workload"], b["workload"]], ignore_index=True).isin(crowding) if crowding else None
    return strata_of(found, stratum, pd.Series(found.index >= len(a)), crowds)


def _verdicts(cells: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    # Sorted so that the first of each group is the one that decides: a failure, else an open cell.
    precedence = dict.fromkeys(FAILED_CELL, 0) | {Status.INFERRED_FAIL: 0.5} | dict.fromkeys(NO_VERDICT, 1)
    precedence |= {Status.PASSED: 2, Status.INFERRED_PASS: 2.5}
    rank = cells["status"].astype(object).map(precedence).fillna(3).astype(float)
    ranked = cells.assign(_rank=rank + 0.1 * known_of(cells).notna())
    ranked = ranked.astype(dict.fromkeys(["iterations_done", "failed_at_iteration", "failures"], float))
    ranked = ranked.sort_values(["_rank", "failed_at_iteration"], kind="stable")
    grouped = ranked.groupby(keys, dropna=False, sort=False)
    totals = ranked.assign(
        iterations=grouped["iterations_done"].transform("sum", min_count=1),
        failures=grouped["failures"].transform("sum"),
    )
    totals[ATTEMPTS] = grouped["attempts"].transform("sum")
    kept = ["cell_id", "status", "reason", "failures", "failed_at_iteration", "iterations", ATTEMPTS]
    return totals.drop_duplicates(keys)[[*keys, *kept]]


def compare_speeds(a: pd.DataFrame, b: pd.DataFrame, keys: Sequence[str] | None = None) -> pd.DataFrame:
    """Compare two metrics frames. Returns `value_a`, `value_b`, their `ratio`, and `change` (negative if worse)."""
    keys = keys or _default_keys(a, b)
    sides = []
    for metrics in (a, b):
        # `chip` is the measurement's own here, so it is never filled in like an absent axis.
        keyed, columns = _keyed(metrics, [key for key in keys if key != "chip"])
        axes = [name for name in columns if name not in ("device", "board")] + (["chip"] if "chip" in keys else [])
        speeds = device_speeds(keyed, axes).dropna(subset="value")
        speeds = speeds if "chip" in keys else speeds[speeds["chip"].isna()]
        on = [*columns, *(["chip"] if "chip" in keys else []), "metric", "better"]
        speeds = speeds.astype(dict.fromkeys(on, "string"))
        sides.append(speeds.groupby(on, dropna=False, sort=False)["value"].median().reset_index())
    both = sides[0].merge(sides[1], on=on, suffixes=("_a", "_b"))
    before = both["value_a"].where(both["value_a"] != 0)
    sign = np.where(both["better"] == "lower", -1, 1)
    return both.assign(ratio=both["value_b"] / before, change=sign * (both["value_b"] - before) / before.abs())


def version_changes(a: pd.DataFrame, b: pd.DataFrame) -> pd.DataFrame:
    """Return the versions that differ between two attempts frames, and on which devices.

    Runs that share no device are compared board by board.
    """
    a, b = with_owner(a), with_owner(b)
    owner = "device" if set(a["device"].unique()) & set(b["device"].unique()) else "board"
    before, after = _versions(a, owner), _versions(b, owner)
    changes = defaultdict(list)
    for device in sorted(before.keys() & after.keys()):
        for name in sorted(before[device].keys() | after[device].keys()):
            old, new = (", ".join(sorted(side[device].get(name, ()))) or None for side in (before, after))
            if old != new:
                changes[name, old, new].append(device)
    rows = [(*change, devices) for change, devices in changes.items()]
    return pd.DataFrame(rows, columns=["name", "a", "b", "devices"])


def _versions(attempts: pd.DataFrame, owner: str) -> dict[str, dict[str, set[str]]]:
    named = {"firmware_observed": "firmware", "driver_observed": "driver", "bundle_sha256": "bundle"}
    found: dict[str, dict[str, set[str]]] = {}
    for row in records(standing(attempts)[[owner, "versions", *named]].drop_duplicates()):
        versions = json.loads(row["versions"] or "{}") | {n: row[c] for c, n in named.items() if row[c]}
        known = found.setdefault(row[owner], {})
        for name, version in versions.items():
            known.setdefault(name, set()).add(version)
    return found
