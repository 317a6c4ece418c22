"""The geometry of the page's charts. The template draws them, as inline SVG."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import pandas as pd

from orchestrator.analysis.axes import Row, column_of, group_numbers, records, standing, with_axes, with_families
from orchestrator.analysis.fade import EARLY, LATE, OWN_START, SECONDS, VALUES, has_faded
from orchestrator.analysis.outliers import FLAGGED, Verdict
from orchestrator.analysis.speeds import counted
from orchestrator.judge.findings import Findings
from orchestrator.judge.speeds import peer_axes, run_traces
from orchestrator.model.cell import PACE
from orchestrator.model.plural import count
from orchestrator.model.words import listing, natural, number, point

MAX_METRICS = 4  # against cores
MAX_CHARTS = 24  # of each kind
MAX_SERIES = 6  # as many as there are marker shapes
MAX_PEER_ROWS = 30
STEADY_CHARTS = 3  # of speed over time, beside those that show a fade


Chart = TypeVar("Chart")


@dataclass(frozen=True)
class Charts(Generic[Chart]):
    """The charts of one kind, and sentences on those that the page has no room for."""

    drawn: list[Chart]
    left_out: list[str]

    def __iter__(self) -> Iterator[Chart]:
        return iter(self.drawn)


class Tick(NamedTuple):
    at: float  # from 0 to 1, like every position here
    label: str


class Span(NamedTuple):
    """One device's ratios to its reference, over all points of the matrix."""

    name: str
    verdict: str
    low: float
    middle: float
    high: float
    label: str
    about: Row


@dataclass(frozen=True)
class PeerChart:
    title: str
    spans: list[Span]
    ticks: list[Tick]
    par: float
    limit: float  # where `slow` begins


@dataclass(frozen=True)
class Curve:
    name: str
    style: int
    points: list[tuple[float, float, str]]  # x, y and a label. A point with a label gets a marker
    about: Row = field(default_factory=dict)  # for the filters


@dataclass(frozen=True)
class LineChart:
    subject: str
    quantity: str
    across: str
    series: list[Curve]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    safe: float | None = None
    about: Row = field(default_factory=dict)
    note: str = ""


def scale(low: float, high: float) -> list[float]:
    """Return evenly spaced round values that enclose the range."""
    span = high - low or abs(high) or 1
    power = 10 ** math.floor(math.log10(span / 5))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if span / (power * factor) <= 5)
    first = math.floor(low / step)
    return [step * index for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def place(value: float, steps: Sequence[float]) -> float:
    return min(1.0, max(0.0, (value - steps[0]) / (steps[-1] - steps[0])))


def peer_charts(findings: Findings) -> Charts[PeerChart]:
    """Return a chart of each metric against the peers. The metrics by which a device is flagged come first."""
    outliers = findings.outliers
    whole = outliers if "chip" in findings.axes else outliers[outliers["chip"].isna()]
    judged = whole[whole["ratio"].notna() & (whole["reference_kind"] != OWN_START) & (whole["metric"] != PACE)]
    judged = judged.assign(_rank=judged["verdict"].map({v.value: rank for rank, v in enumerate(Verdict)}))
    tolerance = findings.run.experiment.outliers.slow
    charts = []
    by_metric = sorted(judged.groupby(["metric", "better"], sort=False), key=lambda each: each[1]["_rank"].min())
    for (metric, better), rows in by_metric[:MAX_CHARTS]:
        devices = rows.groupby(["board", "device"]).agg(
            low=("ratio", "min"), middle=("ratio", "median"), high=("ratio", "max"), rank=("_rank", "min")
        )
        found = records(_fold_peers(devices.reset_index().assign(names=lambda frame: frame["device"])))
        limit = 1 + tolerance if better == "lower" else 1 - tolerance
        low, high = min(row["low"] for row in found), max(row["high"] for row in found)
        steps = scale(max(0, min(low, limit - 0.05, 0.95)), min(4, max(high, limit + 0.05, 1.05)))
        spans = [
            Span(
                row["device"],
                list(Verdict)[row["rank"]],
                place(row["low"], steps),
                place(row["middle"], steps),
                place(row["high"], steps),
                f"{row['middle']:.0%}",
                {"device": row["names"]},
            )
            for row in sorted(found, key=lambda row: (natural(row["board"]), natural(row["device"])))
        ]
        ticks = [Tick(place(value, steps), f"{round(100 * value, 1):g}%") for value in steps]
        title = f"{metric}, {better} is better"
        charts.append(PeerChart(title, spans, ticks, place(1, steps), place(limit, steps)))
    no_room = [metric for (metric, _), _ in by_metric[MAX_CHARTS:]]
    accounted_for = {PACE, *judged["metric"].unique()}
    no_reference = [name for name in outliers["metric"].unique() if name not in accounted_for]
    left_out = [f"There is no room for the charts of {listing(no_room)}."] if no_room else []
    if no_reference:
        left_out.append(f"No chart is drawn of {listing(no_reference)}: no whole device has a reference for it.")
    return Charts(charts, left_out)


def _fold_peers(devices: pd.DataFrame) -> pd.DataFrame:
    """In a large lab, merge the devices that are fine into one row for each board."""
    if len(devices) <= MAX_PEER_ROWS:
        return devices
    flagged = devices["rank"] < len(FLAGGED)
    rest = (
        devices[~flagged]
        .groupby("board", as_index=False)
        .agg({"low": "min", "middle": "median", "high": "max", "rank": "max", "device": "size", "names": list})
    )
    return pd.concat([devices[flagged], rest.assign(device=rest["device"].astype(str) + " other " + rest["board"])])


def core_charts(findings: Findings) -> Charts[LineChart]:
    """Return charts of throughput and power against cores, by board, with a line for each point of the other axes."""
    run = findings.run
    if run.cells["cores"].nunique() < 2:
        return Charts([], [])
    axes = [axis for axis in peer_axes(run) if axis == "workload" or len(run.experiment.axes.get(axis, ())) > 1]
    axes = [axis for axis in axes if axis != "grid"]
    needed = list(dict.fromkeys(["cell_id", "attempt", "board", "cores", "void", "other_conditions", *peer_axes(run)]))
    own = standing(with_families(run.attempts.loc[run.attempts["status"] == "passed", needed], run.cells))
    own, axes = with_axes(own[["cell_id", "attempt", "board", "cores", *axes]], axes)
    speeds = counted(run.metrics)[["cell_id", "attempt", "metric", "chip", "value"]]
    quantities, metrics = [], speeds["metric"].unique().tolist()
    for metric in metrics[:MAX_METRICS]:
        rows = speeds[speeds["metric"] == metric]
        whole = rows if "chip" in run.experiment.axes else rows[rows["chip"].isna()]
        quantities.append((f"{metric} per chip", rows) if whole.empty else (metric, whole))
    samples = run.sensors[0].dropna(subset="power_w")
    chips = samples.groupby(["cell_id", "attempt", "chip"], dropna=False)["power_w"].median()
    quantities.append(("power, W", chips.groupby(["cell_id", "attempt"]).sum().rename("value").reset_index()))

    charts: list[LineChart] = []
    left_out = (
        [f"There is no room for the charts of {listing(metrics[MAX_METRICS:])}."] if len(metrics) > MAX_METRICS else []
    )
    for quantity, rows in quantities:
        rows = own.merge(rows[["cell_id", "attempt", "value"]])  # noqa: PLW2901
        medians = rows.groupby(["board", *axes, "cores"], sort=False, dropna=False)["value"].median().reset_index()
        found = list(_lines_by_chart(medians.dropna(subset=["cores", "value"]), axes))
        charts += (_core_chart(findings, quantity, lines, axes) for lines in found[:MAX_CHARTS])
        if more := found[MAX_CHARTS:]:
            left_out.append(f"There is no room for {count(len(more), 'more chart')} of {quantity}.")
    return Charts(charts, left_out)


def _lines_by_chart(medians: pd.DataFrame, axes: list[str]) -> Iterator[list[list[Row]]]:
    for _, of_board in medians.groupby("board"):
        if of_board["cores"].nunique() < 2:
            continue
        by_point: dict[tuple[str, ...], list[Row]] = {}
        for row in records(of_board):
            by_point.setdefault(tuple(row[axis] for axis in axes), []).append(row)
        lines = [sorted(line, key=lambda row: row["cores"]) for line in by_point.values()]
        yield from (lines[first : first + MAX_SERIES] for first in range(0, len(lines), MAX_SERIES))


def _core_chart(findings: Findings, quantity: str, lines: list[list[Row]], axes: list[str]) -> LineChart:
    limits = [
        frontier.safe or 0
        for frontier in findings.grid_frontiers
        if any(all(line[0].get(column_of(k), v) == v for k, v in frontier.group.items()) for line in lines)
    ]
    points = {point(line[0], axes): [(row["cores"], row["value"]) for row in line] for line in lines}
    abouts = {point(line[0], axes): {axis: line[0][axis] for axis in axes} for line in lines}
    cores = sorted({x for line in points.values() for x, _ in line})
    margin = (cores[-1] - cores[0]) / 12 or 1
    x_scale = [cores[0] - margin, cores[-1] + margin]
    x_ticks: list[Tick] = []
    for value in cores:
        if not x_ticks or place(value, x_scale) - x_ticks[-1].at > 0.09:  # or labels would touch
            x_ticks.append(Tick(place(value, x_scale), str(value)))
    safe, board = min(limits, default=0), lines[0][0]["board"]
    marked = place(safe, x_scale) if cores[0] <= safe <= cores[-1] else None
    series, y_ticks = _series(points, abouts, x_scale, marks=slice(None))
    return LineChart(board, quantity, "cores", series, x_ticks, y_ticks, marked, {"board": board})


def time_charts(findings: Findings) -> Charts[LineChart]:
    """Return a chart for each board, point and metric on which a device faded, and for a few of the others."""
    traces = run_traces(findings.run)
    loss = (1 - traces[LATE] / traces[EARLY]) * traces["better"].map({"higher": 1, "lower": -1}).astype(float)
    ranks = {"fade.found": has_faded(traces, findings.run.experiment.outliers), "fade.loss": loss}
    traces = traces.assign(**ranks).sort_values(list(ranks), ascending=False, kind="stable")
    group = group_numbers(traces, ["board", "metric", *findings.axes])
    faded = group[traces["fade.found"]].nunique()
    shown = min(MAX_CHARTS, faded + STEADY_CHARTS)
    charts = []
    for _, found in traces[group < shown].groupby(group):
        rows = records(found.drop_duplicates(["device", "chip"]))
        note = (
            f"{MAX_SERIES} of {len(rows):,} lines: those that lost the most, and the steadiest."
            if len(rows) > MAX_SERIES
            else ""
        )
        rows[MAX_SERIES - 1 : -1] = []  # the steadiest stays, to compare with
        timed = all(len(row[SECONDS]) for row in rows)
        points = {
            _trace_name(row, findings.axes): list(
                zip(row[SECONDS] if timed else itertools.count(1), row[VALUES], strict=False)
            )
            for row in rows
        }
        x_scale = scale(0, max(line[-1][0] for line in points.values()))
        x_ticks = [Tick(place(value, x_scale), number(value)) for value in x_scale]
        abouts = {_trace_name(row, findings.axes): {"device": row["device"]} for row in rows}
        series, y_ticks = _series(points, abouts, x_scale, marks=slice(-1, None))
        subject, across = point(rows[0], ["board", *findings.axes]), "seconds" if timed else "measurements, in order"
        about = {axis: rows[0][axis] for axis in findings.axes}
        charts.append(LineChart(subject, rows[0]["metric"], across, series, x_ticks, y_ticks, None, about, note))
    if not (more := group.nunique() - len(charts)):
        return Charts(charts, [])
    fading = f"{faded - shown:,} of them" if faded > shown else "none of them"
    return Charts(charts, [f"This leaves out {count(more, 'more chart')}. A device faded in {fading}."])


def _trace_name(row: Row, axes: Sequence[str]) -> str:
    chip = "" if row["chip"] is None or "chip" in axes else f" chip {row['chip']}"
    return f"{row['device']}{chip}{' (faded)' if row['fade.found'] else ''}"


def _series(
    lines: dict[str, list[tuple[float, float]]], abouts: dict[str, Row], x_scale: Sequence[float], marks: slice
) -> tuple[list[Curve], list[Tick]]:
    """Return the curves, and the ticks of their y scale. `marks` picks the points that get a marker."""
    values = [y for line in lines.values() for _, y in line]
    y_scale = scale(min(0, *values), max(values))
    series = []
    for style, (name, line) in enumerate(lines.items()):
        points = [(place(x, x_scale), place(y, y_scale), number(y) if (x, y) in line[marks] else "") for x, y in line]
        series.append(Curve(name, style, points, abouts[name]))
    return series, [Tick(place(value, y_scale), number(value)) for value in y_scale]
