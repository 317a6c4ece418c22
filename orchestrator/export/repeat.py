"""An experiment file, and commands, with which someone who lacks the run can repeat its cells."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from orchestrator.analysis.axes import Row
from orchestrator.model.experiment import Company, Experiment, ResultsRule, Workload
from orchestrator.model.secrecy import MASK, Secrets, is_secret

FILE = "repeat.yaml"
HEADING = "# The workloads as they ran, with no lab. Put the programs that they name beside this file.\n"
_PATTERNS = ("progress", "alive", "mismatch", "hung", "error", "success", "digest")


def experiment_tree(experiment: Experiment, cells: pd.DataFrame, secrets: Secrets) -> dict[str, Any]:
    """Its matrix has the values of these cells. Firmware is no axis: it runs on whatever the devices have."""
    axes = (axis for axis in experiment.matrix if axis not in ("firmware", "board"))
    matrix = {axis: list(cells[axis].dropna().unique()) or list(experiment.axes[axis]) for axis in axes}
    hooks = {name: getattr(experiment, name) for name in ("before", "after")}
    return _given(
        name=experiment.name,
        matrix=matrix,
        env=_variables(experiment.env),
        secrets=list(experiment.secrets),
        **{name: command and secrets.hide_in_words(command.argv) for name, command in hooks.items()},
        workloads={name: _workload(experiment.workloads[name], secrets) for name in matrix["workload"]},
    )


def _workload(workload: Workload, secrets: Secrets) -> dict[str, Any]:
    limits = {name: getattr(workload.timeouts, f"{name}_s") for name in ("start", "stall", "total")}
    limits["grace"] = workload.timeouts.closing_s
    metrics = {
        name: _given(pattern=rule.pattern, reduce=rule.reduce, better=None if rule.is_inferred else rule.better)
        for name, rule in workload.metrics.items()
        if not (workload.results and name in workload.results.metrics and not rule.pattern)
    }
    params = _variables(workload.params)
    duration = f"{workload.duration_s:f}s" if workload.duration_s else workload.builtin and params.pop("duration", None)
    return _given(
        **_program(workload, secrets),
        **{name: getattr(workload, name) for name in _PATTERNS},
        metrics=metrics,
        results=workload.results and _results(workload.results),
        error_exit_codes=list(workload.error_exit_codes),
        iterations=None if workload.timed else workload.iterations,
        duration=duration,
        params=params,
        env=_variables(workload.env),
        per=workload.per if workload.is_job else None,
        launch="first" if workload.launch_first else None,
        together=workload.together,
        timeouts={name: f"{limit_s:f}".rstrip("0").rstrip(".") + "s" for name, limit_s in limits.items() if limit_s},
    )


def _program(workload: Workload, secrets: Secrets) -> dict[str, Any]:
    if not workload.command:
        file = workload.file and os.path.basename(workload.file.text)
        return {"builtin": workload.builtin, "function": file and f"{file}:{workload.function}"}
    words, suite = secrets.hide_in_words(workload.command.argv), workload.suite
    if not suite:
        return {"command": words}
    if suite.kind == "gtest":
        return {"gtest": words, "axes": suite.axes}
    return {
        "runner": words[: suite.runner_words],
        "pytest": words[max(1, suite.runner_words) :] or ["."],
        "axes": suite.axes,
    }


def _results(rule: ResultsRule) -> dict[str, Any]:
    keys = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(rule).items()}
    return _given(**keys | {"file": rule.file and f"{{out}}/{rule.file}"})


def _variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: MASK if is_secret(name, value) else value for name, value in variables.items()}


def _given(**keys: Any) -> dict[str, Any]:
    return {name: value for name, value in keys.items() if value}


def command(experiment: Experiment, cell: Row) -> str:
    """Where the cell had company, it runs on all the devices that it finds."""
    point = {axis: cell[axis] for axis in experiment.axes if axis not in ("firmware", "board") and cell[axis]}
    terms = [f"{axis}={_quoted(value)}" for axis, value in point.items()]
    if experiment.company(point) in (Company.ANY, Company.ALONE):
        terms.append(f"device={_quoted(cell['device'])}")
    elif experiment.workloads[cell["workload"]].per == "device_pair" or (cell["job_name"] and cell["trial_round"]):
        terms.append(f"({' or '.join(f'device={_quoted(member)}' for member in cell['members'].split(','))})")
    return shlex.join(["gridsoak", "run", FILE, "-k", " and ".join(terms)])


def _quoted(value: str) -> str:
    if re.fullmatch(r"""[^\s()=!"']+""", value):
        return value
    return f"'{value}'" if '"' in value else f'"{value}"'
