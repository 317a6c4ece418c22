"""Devices that lose speed in the course of an attempt, which a median hides."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import pandas as pd

from orchestrator.analysis.axes import Row, group_numbers, records
from orchestrator.analysis.outliers import FLAGGED, SHARED_BOARD, Verdict, gross_gap, limits, peer_keys
from orchestrator.analysis.speeds import IDENTITY, LEAST, RATED, RATED_SHARE
from orchestrator.model.cell import PACE
from orchestrator.model.experiment import OutlierRules

# No axis can have a dot in its name, so these columns clash with none.
TRACE_COLUMNS = {name: f"fade.{name}" for name in ("early", "late", "dropped", "values", "seconds")}
EARLY, LATE, DROPPED, VALUES, SECONDS = TRACE_COLUMNS.values()
OWN_START, PEERS_END = "own_start", "peers_end"
SWEEP_STEPS, SWEEP_FACTOR = 4, 1.25  # a time that ends with 4 such rises in a row is taken for a sweep over sizes
_FOUND = "fade.found"


def has_faded(traces: pd.DataFrame, rules: OutlierRules) -> "pd.Series[bool]":
    return traces[DROPPED] & ((traces[EARLY] - traces[LATE]).abs() > rules.slow * traces[EARLY].abs())


def with_fades(
    outliers: pd.DataFrame, traces: pd.DataFrame, axes: Sequence[str], rules: OutlierRules, even: Collection[str] = ()
) -> pd.DataFrame:
    """Return `outliers` with rows added for the devices that fade. A fade replaces a milder verdict.

    `traces` are those of the attempts that count, with their cells' columns.
    `even` are the workloads that are known to do the same work from start to end.
    """
    keys = list(dict.fromkeys([*IDENTITY, *axes, "metric", "chip"]))
    traces = traces.assign(**{_FOUND: has_faded(traces, rules), "fade.of_chip": traces["chip"].notna()})
    if LEAST in outliers:
        on = [key for key in keys if key != "chip" or "chip" in axes]
        ratings = outliers[[*on, RATED, LEAST]].dropna(subset=LEAST).drop_duplicates(on)
        traces = traces.merge(ratings.astype(traces.dtypes[on].to_dict()), how="left", on=on)
    traces, point = peer_keys(traces, axes)
    group = group_numbers(traces, [*point, "chip" if "chip" in axes else "fade.of_chip"])
    fading = traces[group.isin(group[traces[_FOUND]])]
    found = list(_under_a_limit(traces[traces[DROPPED]], rules, "chip" in axes))
    found += (row for _, rows in fading.groupby(group) for row in _judge(records(rows), rules, even))
    if not found:
        return outliers
    fades = pd.DataFrame(found).reindex(columns=[*outliers.columns, EARLY, LATE]).astype(outliers.dtypes.to_dict())
    both = pd.concat([outliers, fades], ignore_index=True)
    place = group_numbers(both, keys)
    both[[EARLY, LATE]] = both[[EARLY, LATE]].groupby(place).transform("last")
    if RATED in both:
        both[RATED_SHARE] = both["value"] / both[RATED]
    rank = both["verdict"].map({verdict: rank for rank, verdict in enumerate(FLAGGED)}).fillna(len(FLAGGED))
    return both.loc[rank.groupby(place).idxmin()].reset_index(drop=True)


def _under_a_limit(dropped: pd.DataFrame, rules: OutlierRules, chip_is_axis: bool) -> Iterator[Row]:
    sign = dropped["better"].map({"higher": 1, "lower": -1}).astype(float)
    for kind, reference, tolerance in limits(dropped, rules, chip_is_axis):
        under = sign * (reference - dropped[LATE]) > tolerance * reference.abs()
        for trace, limit in zip(records(dropped[under]), reference[under], strict=True):
            yield _row(trace, Verdict.SLOW, kind, limit, samples=1, peers=1)


def _judge(traces: list[Row], rules: OutlierRules, even: Collection[str]) -> Iterator[Row]:
    """Yield a row for each device or chip that fades, from the traces of peers at one point of the matrix."""
    by_part: dict[tuple[str, object], list[Row]] = defaultdict(list)
    for trace in traces:
        by_part[trace["device"], trace["chip"]].append(trace)
    steady = [own for own in by_part.values() if not any(trace[_FOUND] for trace in own)]
    sign = -1 if traces[0]["better"] == "lower" else 1
    is_own = traces[0]["board"] != SHARED_BOARD
    for own in by_part.values():
        if not (faded := [trace for trace in own if trace[_FOUND]]):
            continue
        worst, is_usual = min(faded, key=lambda trace: sign * trace[LATE]), 2 * len(faded) >= len(own)
        peers = steady or [other for other in by_part.values() if other is not own]
        peers_end = statistics.median([trace[LATE] for peer in peers for trace in peer] or [worst[LATE]])
        # Where all fade, one that ends far below the others is slow all the same.
        margin = rules.suspect if steady else rules.slow if len(peers) > 1 else gross_gap(rules)
        if is_usual and _loss(peers_end, worst[LATE], sign) > margin and (is_own or steady or len(peers) > 1):
            yield _row(worst, Verdict.SLOW, PEERS_END, peers_end, samples=len(own), peers=len(peers))
            continue
        if peers and not steady and worst["workload"] not in even and not _fades_more(worst, peers, rules):
            continue  # a curve that all peers share is the program's own
        is_gross = _loss(worst[EARLY], worst[LATE], sign) > gross_gap(rules) and not _is_a_programs_curve(worst)
        verdict = Verdict.SLOW if is_gross and is_usual and is_own and not steady else Verdict.SUSPECT
        yield _row(worst, verdict, OWN_START, worst[EARLY], samples=len(own), peers=len(by_part))


def _loss(reference: float, value: float, sign: int) -> float:
    return sign * (reference - value) / abs(reference) if reference else 0.0


def _fades_more(own: Row, peers: list[list[Row]], rules: OutlierRules) -> bool:
    kept = [trace[LATE] / trace[EARLY] for peer in peers for trace in peer if trace[EARLY]]
    sign = -1 if own["better"] == "lower" else 1
    return bool(kept and own[EARLY]) and _loss(statistics.median(kept), own[LATE] / own[EARLY], sign) > rules.slow


def _is_a_programs_curve(trace: Row) -> bool:
    """Return whether the trace's shape is the program's own: a sweep over ever larger sizes, or a running total."""
    values = list(trace[VALUES])
    if min(values) <= 0:
        return False
    costs = values if trace["better"] == "lower" else [1 / value for value in values]
    steps = [later / earlier for earlier, later in itertools.pairwise(costs)]
    is_sweep = len(steps) > SWEEP_STEPS and min(steps[-SWEEP_STEPS:]) >= SWEEP_FACTOR
    adds_up = trace["better"] == "lower" and min(steps) > 1 and costs[0] <= 1.5 * (costs[-1] - costs[0]) / len(steps)
    return adds_up or (is_sweep and (trace["better"] == "lower" or trace["metric"] == PACE))


def _row(trace: Row, verdict: Verdict, kind: str, reference: float, **counts: int) -> Row:
    ratio = trace[LATE] / reference if reference else None
    judged = {"reference": reference, "reference_kind": kind, "ratio": ratio, "verdict": verdict.value}
    return trace | {"value": trace[LATE]} | judged | counts
