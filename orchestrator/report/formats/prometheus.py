"""A textfile for Prometheus's node exporter. Its samples may carry no timestamp, so the time is a value."""

from collections.abc import Iterator
from functools import cache

from orchestrator.analysis.axes import values_of
from orchestrator.analysis.outliers import Verdict
from orchestrator.judge.findings import Findings
from orchestrator.judge.verdicts import WORST_FIRST
from orchestrator.model.finding import Severity
from orchestrator.model.status import Status
from orchestrator.model.words import one_line, point
from orchestrator.results.run import Run

_HELP = {
    "exit_code": "0 clean, 1 a finding, 3 incomplete. Absent while it runs.",
    "running": "1 while a driver is at work.",
    "last_result_timestamp_seconds": "When the run last recorded anything.",
    "duration_seconds": "How long drivers were at work.",
    "cells": "Cells by status.",
    "new_failures": "Failed cells that the experiment does not list as known.",
    "findings": "Findings by severity.",
    "host_verdict": "1 for the verdict that the host has.",
    "device_verdict": "1 for the verdict that the device has.",
    "safe_cores": "The safe grid's cores. Absent where none is safe.",
    "speed": "A device's median, in the metric's own unit.",
    "speed_ratio": "That speed over its reference.",
    "slow": "1 where that speed is slow.",
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"'})
_Sample = tuple[str, str, float | None]


def to_prometheus(run: Run, findings: Findings) -> str:
    own = _labels(experiment=run.experiment.name, simulated=str(bool(run.devices["simulated"].any())).lower())
    series: dict[str, dict[str, float]] = {name: {} for name in _HELP}
    for name, labels, value in _samples(run, findings):
        if value is not None:
            series[name][(own + labels).removeprefix(",")] = float(value)
    lines = []
    for name, samples in ((name, samples) for name, samples in series.items() if samples):
        lines += [f"# HELP gridsoak_{name} {_HELP[name]}", f"# TYPE gridsoak_{name} gauge"]
        lines += [f"gridsoak_{name}{{{labels}}} {value:.15g}" for labels, value in samples.items()]
    return "\n".join([*lines, ""])


def _samples(run: Run, findings: Findings) -> Iterator[_Sample]:
    yield "exit_code", "", None if run.driving else findings.exit_code
    yield "running", "", run.driving
    yield "last_result_timestamp_seconds", "", round(run.updated_at.timestamp(), 3)
    yield "duration_seconds", "", round(run.busy_s, 3)
    yield from (("cells", _labels(status=status), findings.rates.counts.get(status, 0)) for status in Status)
    yield "new_failures", "", len(findings.new_failures)
    yield from (("findings", _labels(severity=each), sum(f.severity is each for f in findings)) for each in Severity)
    for verdict in WORST_FIRST:
        for each in findings.hosts:
            yield "host_verdict", _labels(host=each.host, verdict=verdict), each.verdict == verdict
        for each in findings.devices:
            yield "device_verdict", _device(each.host, each.device) + _labels(verdict=verdict), each.verdict == verdict
    for frontier in findings.grid_frontiers:
        group = frontier.group
        yield (
            "safe_cores",
            _labels(board=group["board"], point=point(group, [k for k in group if k != "board"])),
            frontier.safe,
        )
    yield from _speeds(findings)


def _speeds(findings: Findings) -> Iterator[_Sample]:
    """Yield the samples of speed. They are many, but share few devices and points, so those labels are cached."""
    outliers, axes = findings.outliers, list(dict.fromkeys([*findings.axes, "chip"]))
    device = cache(_device)

    @cache
    def measured(metric: str, *values: object) -> str:
        return _labels(metric=metric, point=point(dict(zip(axes, values, strict=True)), axes))

    devices, points, figures = (
        zip(*(values_of(outliers[name]) for name in names), strict=True)
        for names in (["host", "device"], ["metric", *axes], ["value", "ratio", "verdict"])
    )
    for whose, what, (value, ratio, verdict) in zip(devices, points, figures, strict=True):
        labels = device(*whose) + measured(*what)
        yield "speed", labels, value
        yield "speed_ratio", labels, ratio
        yield "slow", labels, verdict == Verdict.SLOW


def _device(host: str, device: str | None) -> str:
    """Return a device's labels. A GPU also gets `UUID`, so that dcgm-exporter's readings can be joined with these."""
    return _labels(host=host, device=device, UUID=device if str(device).startswith("GPU-") else None)


def _labels(**texts: object) -> str:
    """Return the labels, each with a comma before it. An empty one is left out."""
    return "".join(f',{key}="{one_line(text).translate(_ESCAPES)}"' for key, text in texts.items() if text)
