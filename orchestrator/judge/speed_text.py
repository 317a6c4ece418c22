"""The text of a finding about speed, from its row of `outliers`."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from orchestrator.analysis.axes import Row, records
from orchestrator.analysis.fade import EARLY, LATE, OWN_START, PEERS_END
from orchestrator.analysis.outliers import FLAGGED, WHOLE_HOST, Verdict
from orchestrator.analysis.speeds import LEAST, RATED
from orchestrator.model.words import natural, number, point

_REFERENCES = {
    "median": "the median of {peers}",
    "mean": "the mean of {peers}",
    "better_half": "the better half of {peers}",
    "best": "the best of {peers}",
    "baseline": "its baseline",
    "baseline_board": "its board's baseline",
    "floor": "the floor",
    "rating": "its rating",
    PEERS_END: "where its peers ended",
}


def reference_words(row: Row) -> str:
    if row["reference_kind"] == "floor" and row["better"] == "lower":
        return "the ceiling"
    if _of_a_pair(row):
        return "its one peer"
    return _REFERENCES[row["reference_kind"]].format(peers=row["peers"])


def _of_a_pair(row: Row) -> bool:
    return bool(row["reference_kind"] == "better_half" and row["peers"] == 2)


def of_whole_hosts(outliers: pd.DataFrame) -> "pd.Series[bool]":
    return outliers[WHOLE_HOST] if WHOLE_HOST in outliers else pd.Series(False, index=outliers.index)


def flagged_sentence(row: Row, axes: Sequence[str]) -> str:
    """Return a sentence such as "tflops 21.3 against 64.1, the median of 12 (ratio 0.33), at 80.10.3 ff1 8x6"."""
    ratio = "" if row["ratio"] is None else f" (ratio {row['ratio']:.2f})"
    where = f", at {place}" if (place := point(row, axes)) else ""
    lower = ", where lower is better" if row["better"] == "lower" else ""
    against = f"{number(row['value'])} against {number(row['reference'])}"
    if row["reference_kind"] == OWN_START:
        return f"{row['metric']} {_fade(row)}{where}{lower}"
    text = f"{row['metric']} {against}, {reference_words(row)}{ratio}{where}{lower}"
    if row.get(EARLY) is not None and number(row[EARLY]) != number(row[LATE]):
        text += f". It {_fade(row)}"
    if _of_a_pair(row) and row["ratio"] is not None and row["verdict"] == Verdict.SUSPECT:
        text += f". The gap is {abs(1 - row['ratio']):.0%}, and two devices are thin evidence"
    if row["reference_kind"] == "rating":
        least = f"a healthy device gives over {row[LEAST] / row[RATED]:.0%}"
        text += (
            f". That is {row['ratio']:.0%} of it, and {least if row['value'] < row[LEAST] else 'it logged a slowdown'}"
        )
    return text


def _fade(row: Row) -> str:
    low, high = sorted([row[EARLY], row[LATE]])
    factor = f"slowed {high / low:.3g}x" if low > 0 else "slowed"
    return f"{factor} within an attempt, fading from {number(row[EARLY])} to {number(row[LATE])}"


def slow_hosts(outliers: pd.DataFrame) -> list[Row]:
    """Return a row for each host and metric on which all the host's devices are flagged alike, with the worst case."""
    if WHOLE_HOST not in outliers:
        return []
    worst: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    for row in sorted(records(outliers[of_whole_hosts(outliers)]), key=gravity):
        worst[row["host"], row["metric"]].setdefault(row["device"], row)
    return [
        {
            "host": host,
            "metric": metric,
            "verdict": next(iter(rows.values()))["verdict"],
            "devices": sorted(rows, key=natural),
            "ratio": statistics.median([row["ratio"] for row in rows.values() if row["ratio"] is not None] or [0.0]),
            "worst": next(iter(rows.values())),
        }
        for (host, metric), rows in worst.items()
    ]


def host_sentence(found: Row, axes: Sequence[str]) -> str:
    worst, every = found["worst"], f"all {len(found['devices'])}" if len(found["devices"]) > 2 else "both"
    return (
        f"Host {found['host']} is {found['verdict']}: {every} of its devices are, with "
        f"{found['metric']} at {found['ratio'] - 1:+.0%} in the median, so look at what they share. "
        f"Worst is {worst['device']}: {flagged_sentence(worst, axes)}."
    )


def gravity(row: Row) -> tuple[int, float]:
    return FLAGGED.index(row["verdict"]), speed_share(row) or 0.0


def speed_share(row: Row) -> float | None:
    """Return the speed as a share of its reference. It is under 1 for a slow device, even where lower is better."""
    ratio: float | None = row["ratio"]
    return 1 / ratio if row["better"] == "lower" and ratio else ratio
