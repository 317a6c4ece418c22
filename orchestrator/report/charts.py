"""The geometry of the page's charts. The template draws them, as inline SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from orchestrator.analysis.axes import records
from orchestrator.analysis.outliers import FLAGGED, Verdict
from orchestrator.analysis.speeds import counted
from orchestrator.report.findings import Findings
from orchestrator.report.words import natural, number

MAX_METRICS = 4
MAX_CHARTS = 24  # of each kind
MAX_SERIES = 6  # as many as there are marker shapes
MAX_PEER_ROWS = 30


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


@dataclass(frozen=True)
class PeerChart:
    title: str
    spans: list[Span]
    ticks: list[Tick]
    par: float
    limit: float  # where `slow` begins


@dataclass(frozen=True)
class Series:
    name: str
    style: int
    points: list[tuple[float, float, str]]


@dataclass(frozen=True)
class CoreChart:
    board: str
    quantity: str
    series: list[Series]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    safe: float | None


def _scale(low: float, high: float) -> list[float]:
    """Round values that enclose the range."""
    span = high - low or abs(high) or 1
    power = 10 ** math.floor(math.log10(span / 5))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if span / (power * factor) <= 5)
    first = math.floor(low / step)
    return [step * index for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _place(value: float, scale: Sequence[float]) -> float:
    return min(1.0, max(0.0, (value - scale[0]) / (scale[-1] - scale[0])))


def peer_charts(findings: Findings) -> list[PeerChart]:
    outliers = findings.outliers
    whole = outliers if "chip" in findings.axes else outliers[outliers["chip"].isna()]
    judged = whole[whole["ratio"].notna()]
    judged = judged.assign(_rank=judged["verdict"].map({v.value: rank for rank, v in enumerate(Verdict)}))
    tolerance = findings.run.experiment.outliers.slow
    charts = []
    for (metric, better), rows in list(judged.groupby(["metric", "better"], sort=False))[:MAX_METRICS]:
        devices = rows.groupby(["board", "device"]).agg(
            low=("ratio", "min"), middle=("ratio", "median"), high=("ratio", "max"), rank=("_rank", "min")
        )
        found = records(_fold_peers(devices.reset_index()))
        limit = 1 + tolerance if better == "lower" else 1 - tolerance
        low, high = min(row["low"] for row in found), max(row["high"] for row in found)
        scale = _scale(max(0, min(low, limit - 0.05, 0.95)), min(4, max(high, limit + 0.05, 1.05)))
        spans = [
            Span(
                row["device"],
                list(Verdict)[row["rank"]],
                _place(row["low"], scale),
                _place(row["middle"], scale),
                _place(row["high"], scale),
                f"{row['middle']:.0%}",
            )
            for row in sorted(found, key=lambda row: (natural(row["board"]), natural(row["device"])))
        ]
        ticks = [Tick(_place(value, scale), f"{round(100 * value, 1):g}%") for value in scale]
        title = f"{metric}, {better} is better"
        charts.append(PeerChart(title, spans, ticks, _place(1, scale), _place(limit, scale)))
    return charts


def _fold_peers(devices: pd.DataFrame) -> pd.DataFrame:
    """In a large lab, the devices that are fine share a row per board."""
    if len(devices) <= MAX_PEER_ROWS:
        return devices
    flagged = devices["rank"] < len(FLAGGED)
    rest = (
        devices[~flagged]
        .groupby("board", as_index=False)
        .agg({"low": "min", "middle": "median", "high": "max", "rank": "max", "device": "size"})
    )
    return pd.concat([devices[flagged], rest.assign(device=rest["device"].astype(str) + " other " + rest["board"])])


def core_charts(findings: Findings) -> list[CoreChart]:
    """Throughput and power against cores, per board: the median of devices, firmware and further axes."""
    run = findings.run
    speeds = counted(run.metrics)
    quantities = []
    for metric in speeds["metric"].unique()[:MAX_METRICS]:
        rows = speeds[speeds["metric"] == metric]
        whole = rows[rows["chip"].isna()]
        quantities.append((f"{metric} per chip", rows) if whole.empty else (metric, whole))
    samples = run.telemetry.dropna(subset="power_w")
    chips = samples.groupby(["cell_id", "attempt", "chip"], dropna=False)["power_w"].median()
    power = chips.groupby(["cell_id", "attempt"]).sum().rename("value").reset_index()
    passed = run.attempts[(run.attempts["status"] == "passed") & ~run.attempts["void"]]
    passed = passed[["cell_id", "attempt", "board", "workload", "cores"]]
    quantities.append(("power, W", power.merge(passed, on=["cell_id", "attempt"])))

    styles = {workload: index for index, workload in enumerate(list(run.experiment.workloads))}
    charts = []
    for quantity, rows in quantities:
        medians = rows.groupby(["board", "workload", "cores"])["value"].median().dropna().reset_index()
        for board, found in list(medians.groupby("board"))[:MAX_CHARTS]:
            if found["cores"].nunique() > 1:
                limits = [f.safe or 0 for f in findings.grid_frontiers if f.group["board"] == board]
                charts.append(_core_chart(str(board), quantity, found, styles, min(limits, default=0)))
    return charts


def _core_chart(board: str, quantity: str, medians: pd.DataFrame, styles: dict[str, int], safe: float) -> CoreChart:
    cores = sorted(medians["cores"].unique())
    margin = (cores[-1] - cores[0]) / 12
    x_scale = [cores[0] - margin, cores[-1] + margin]
    y_scale = _scale(min(0, medians["value"].min()), medians["value"].max())
    workloads = sorted(medians["workload"].unique(), key=lambda name: styles.get(name, 0))[:MAX_SERIES]
    series = [
        Series(
            workload,
            styles.get(workload, index) if len(styles) <= MAX_SERIES else index,
            [
                (_place(row["cores"], x_scale), _place(row["value"], y_scale), number(row["value"]))
                for row in records(medians[medians["workload"] == workload])
            ],
        )
        for index, workload in enumerate(workloads)
    ]
    x_ticks: list[Tick] = []
    for value in cores:
        if not x_ticks or _place(value, x_scale) - x_ticks[-1].at > 0.09:  # or labels would touch
            x_ticks.append(Tick(_place(value, x_scale), str(value)))
    y_ticks = [Tick(_place(value, y_scale), number(value)) for value in y_scale]
    marked = _place(safe, x_scale) if cores[0] <= safe <= cores[-1] else None
    return CoreChart(board, quantity, series, x_ticks, y_ticks, marked)
