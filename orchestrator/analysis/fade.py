"""Devices that lose speed in the course of an attempt, which a median hides."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from orchestrator.analysis.axes import Row, group_numbers, records
from orchestrator.analysis.outliers import FLAGGED, Verdict, peer_keys
from orchestrator.analysis.speeds import IDENTITY
from orchestrator.model.cell import PACE
from orchestrator.model.experiment import OutlierRules

# No axis can have a dot in its name, so these columns clash with none.
TRACE_COLUMNS = {name: f"fade.{name}" for name in ("early", "late", "dropped", "values", "seconds")}
EARLY, LATE, DROPPED, VALUES, SECONDS = TRACE_COLUMNS.values()
OWN_START, PEERS_END = "own_start", "peers_end"


def has_faded(traces: pd.DataFrame, rules: OutlierRules) -> "pd.Series[bool]":
    return traces[DROPPED] & ((traces[EARLY] - traces[LATE]).abs() > rules.slow * traces[EARLY].abs())


def with_fades(outliers: pd.DataFrame, traces: pd.DataFrame, axes: Sequence[str], rules: OutlierRules) -> pd.DataFrame:
    """`traces` are of the attempts that count, with their cells' columns. A fade replaces a milder verdict."""
    traces = traces.assign(**{"fade.found": has_faded(traces, rules), "fade.of_chip": traces["chip"].notna()})
    if not traces["fade.found"].any():
        return outliers
    traces, point = peer_keys(traces, axes)
    group = group_numbers(traces, [*point, "chip" if "chip" in axes else "fade.of_chip"])
    fading = traces[group.isin(group[traces["fade.found"]])]
    found = [row for _, rows in fading.groupby(group) for row in _judge(records(rows), rules)]
    if not found:
        return outliers
    fades = pd.DataFrame(found).reindex(columns=[*outliers.columns, EARLY, LATE]).astype(outliers.dtypes.to_dict())
    both = pd.concat([outliers, fades], ignore_index=True)
    place = group_numbers(both, list(dict.fromkeys([*IDENTITY, *axes, "metric", "chip"])))
    both[[EARLY, LATE]] = both[[EARLY, LATE]].groupby(place).transform("last")
    rank = both["verdict"].map({verdict: rank for rank, verdict in enumerate(FLAGGED)}).fillna(len(FLAGGED))
    return both.loc[rank.groupby(place).idxmin()].reset_index(drop=True)


def _judge(traces: list[Row], rules: OutlierRules) -> Iterator[Row]:
    """The traces of peers, at one point of the matrix."""
    by_part: dict[tuple[str, object], list[Row]] = defaultdict(list)
    for trace in traces:
        by_part[trace["device"], trace["chip"]].append(trace)
    steady = [own for own in by_part.values() if not any(trace["fade.found"] for trace in own)]
    if traces[0]["metric"] == PACE and len(by_part) > 1 and not steady:
        return  # a program that slows on every device alike has phases
    sign = -1 if traces[0]["better"] == "lower" else 1
    for own in by_part.values():
        if not (faded := [trace for trace in own if trace["fade.found"]]):
            continue
        worst = min(faded, key=lambda trace: sign * trace[LATE])
        # Where all fade, one that ends far below the others is slow all the same.
        peers, margin = (
            (steady, rules.suspect) if steady else ([p for p in by_part.values() if p is not own], rules.slow)
        )
        usual = statistics.median([trace[LATE] for peer in peers for trace in peer] or [worst[LATE]])
        slow = (
            sign * (usual - worst[LATE]) > margin * abs(usual)
            and 2 * len(faded) >= len(own)
            and bool(steady or peers[1:])
        )
        reference = usual if slow else worst[EARLY]
        yield worst | {
            "value": worst[LATE],
            "samples": len(own),
            "reference": reference,
            "reference_kind": PEERS_END if slow else OWN_START,
            "ratio": worst[LATE] / reference if reference else None,
            "peers": len(peers) if slow else len(by_part),
            "verdict": (Verdict.SLOW if slow else Verdict.SUSPECT).value,
        }
