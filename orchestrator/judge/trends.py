"""`trend`: each device against its own past."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from orchestrator.analysis.axes import Row, records
from orchestrator.analysis.flakier import Rise, rises
from orchestrator.analysis.outliers import Verdict, find_outliers
from orchestrator.analysis.steps import NEWS_FOR
from orchestrator.analysis.trend import FAILURES, ORDER, WORK, Course, Move, Trend, speed_trends
from orchestrator.judge.past import Past
from orchestrator.judge.speed_text import gravity
from orchestrator.judge.speeds import with_lower
from orchestrator.model.errors import ExitCode
from orchestrator.model.experiment import OutlierRules
from orchestrator.model.words import natural

REGULAR_SHARE = 0.8


@dataclass(frozen=True)
class Trends:
    past: Past
    trends: list[Trend]  # the worst first
    rises: dict[str, Rise]

    @property
    def exit_code(self) -> ExitCode:
        worse = any(trend.verdict in (Course.SLOWER, Course.FLAKIER) for trend in self.trends)
        lacking = all(trend.absent for trend in self.trends) or any(trend.vanished for trend in self.trends)
        return ExitCode.FINDING if worse else ExitCode.INCOMPLETE if lacking else ExitCode.CLEAN


def assess_trends(past: Past, lower: Sequence[str] = ()) -> Trends:
    speeds, notes = with_lower(past.speeds, lower)
    past = replace(past, notes=[*past.notes, *notes])
    trends = speed_trends(speeds, past.axes, len(past.runs) - 1 if past.runs else None)
    found: dict[str, Rise] = {}
    if (cells := past.cells) is not None and len(cells):
        found = rises(cells, cells[ORDER], [WORK, *(axis for axis in past.axes if axis in cells)])
        trends += _failure_trends(past, cells, found, {trend.device for trend in trends})
    behind, vanished = _behind(past, speeds), _vanished_from_runs(past) if past.runs else _vanished_from_table(speeds)
    for trend in trends:
        trend.behind = None if trend.absent else behind.get((trend.device, trend.metric))
        trend.vanished = trend.device in vanished
        if trend.vanished and trend.verdict is Course.STEADY:
            trend.verdict, trend.absent = Course.UNASSESSED, True
    trends.sort(key=lambda trend: (list(Course).index(trend.verdict), natural(trend.device), trend.metric))
    return Trends(past, trends, found)


def _behind(past: Past, speeds: pd.DataFrame) -> dict[tuple[str, str], Row]:
    """Return the newest speeds that are slow, by device and metric.

    A device that has been slow from its first day shows no change, but is not well either.
    """
    newest = speeds[
        speeds[ORDER] == (len(past.runs) - 1 if past.runs else speeds.groupby("device")[ORDER].transform("max"))
    ]
    if newest.empty:
        return {}
    rules = past.runs[-1].facts.experiment.outliers if past.runs else OutlierRules()
    is_axis = not past.runs or "chip" in past.runs[-1].facts.experiment.axes  # else a floor would condemn each chip
    outliers = find_outliers(newest, rules, axes=[axis for axis in past.axes if axis != "chip" or is_axis])
    slow = sorted(records(outliers[outliers["verdict"] == Verdict.SLOW.value]), key=gravity, reverse=True)
    return {(row["device"], row["metric"]): row for row in slow}


def _vanished_from_runs(past: Past) -> set[str]:
    """Return the devices that a recent run found, and the newest did not."""
    newest, order = past.runs[-1].facts, len(past.runs) - 1
    if past.devices is None:
        return set()
    last = past.devices.drop_duplicates("device", keep="last")
    gone = last[(last[ORDER] < order) & (last[ORDER] >= order - NEWS_FOR)]
    # A Slurm job may get other nodes, and a running run's hosts may be yet to join.
    if newest.experiment.lab.slurm or newest.driving:
        gone = gone[gone["host"].isin(last.loc[last[ORDER] == order, "host"])]
    return set(gone["device"])


def _vanished_from_table(speeds: pd.DataFrame) -> set[str]:
    """Return the devices that have lately stopped giving values.

    A missing row counts only if the table has nearly every device nearly every time.
    """
    # The device's newest rows have no value.
    unread = speeds.groupby(["device", ORDER])["value"].count().groupby("device").last() == 0
    seen = speeds.drop_duplicates(["device", ORDER]).groupby("device")[ORDER].agg(["min", "max", "size"])
    newest, spans = speeds[ORDER].max(), seen["max"] - seen["min"] + 1
    is_regular = seen["size"] >= REGULAR_SHARE * spans
    is_regular &= ((seen["size"] > 1) & is_regular).mean() >= 0.5
    return set(seen.index[(unread | (is_regular & (seen["max"] < newest))) & (seen["max"] >= newest - NEWS_FOR)])


def _failure_trends(past: Past, cells: pd.DataFrame, found: dict[str, Rise], timed: set[str]) -> Iterator[Trend]:
    """Yield the trend of the failure rate for each device that has ever failed, or that has no speed."""
    totals = cells.groupby(["device", ORDER])[["failures", "attempts"]].sum()
    boards = cells.drop_duplicates("device", keep="last").set_index("device")["board"]
    for name, own in totals.groupby("device"):
        if (device := str(name)) in timed and not own["failures"].any():
            continue
        orders = own.index.get_level_values(ORDER).to_numpy()
        trend = Trend(
            device, boards[device], FAILURES, orders=orders, shares=(own["failures"] / own["attempts"]).to_numpy(float)
        )
        trend.absent = orders[-1] < len(past.runs) - 1
        if not trend.absent and len(orders) > 1:
            trend.verdict = Course.STEADY
            if rise := found.get(device):
                where = {axis: value for axis, value in rise.point.items() if axis != WORK and value is not None}
                trend.verdict, trend.ratio = Course.FLAKIER, rise.rates["rate_ratio"]
                before = orders[orders < rise.since][-1]
                trend.move = Move(trend.verdict, before, rise.since, orders[-1], trend.ratio, where, None, None)
        yield trend
