"""An experiment file, and commands, with which someone who lacks the run can repeat its cells."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from orchestrator.analysis.axes import Row
from orchestrator.model.device import file_name
from orchestrator.model.experiment import Company, Experiment, Flaws, Host, Lab, ListedDevice, ResultsRule, Workload
from orchestrator.model.secrecy import MASK, Secrets, is_secret
from orchestrator.spec.axes import names_read

HEADING = "# One workload as it ran, for the machine itself. Put the programs that it names beside this file.\n"
_PATTERNS = ("progress", "alive", "mismatch", "hung", "error", "success", "digest")
# The flaws of a simulated device that name other machines.
_NAMING_OTHERS = ("link_hang_rate", "link_speed", "hangs_with")


def file_of(workload: str) -> str:
    """Return the path of a workload's file. Each has its own, so that it runs without the others' programs."""
    return f"repeat/{file_name(workload)}.yaml"


def of_one_workload(experiment: Experiment, name: str, host: str) -> Experiment:
    """Return the experiment cut down to one workload, one host and the axes that the workload reads.

    Firmware is dropped too, so it runs on whatever the devices have.
    """
    workload, lab = experiment.workloads[name], Lab({host: experiment.lab.hosts[host]})
    alone = replace(experiment, workloads={name: workload}, lab=lab, firmware={})
    kept = {
        "workload",
        "grid",
        *names_read(alone),
        *workload.aliases.values(),
        *(alone.further_axes if workload.function else ()),
    }
    axes = {axis: values for axis, values in alone.axes.items() if axis in kept - {"firmware", "board"}}
    return replace(alone, axes=axes | {"workload": (name,)})


def experiment_tree(alone: Experiment, secrets: Secrets, *, with_lab: bool) -> dict[str, Any]:
    (host,) = alone.lab.hosts.values()
    return _given(
        name=alone.name,
        matrix={axis: list(values) for axis, values in alone.matrix.items()},
        env=_variables(alone.env),
        secrets=list(alone.secrets_for(host.name)),
        prove=alone.prove and str(alone.prove),
        reset_before="attempt" if alone.resets_each_attempt else None,
        prepare=alone.prepare and secrets.hide_in_words(alone.prepare.argv),
        before=alone.before and secrets.hide_in_words(alone.before.argv),
        after=alone.after and secrets.hide_in_words(alone.after.argv),
        workloads={name: _workload(workload, secrets) for name, workload in alone.workloads.items()},
        lab=with_lab and {"hosts": {host.name: _host(host, secrets)}},
    )


def _host(host: Host, secrets: Secrets) -> dict[str, Any]:
    """Return the host's settings for running work. How the lab reaches, checks and resets it stays private."""
    stack = host.stack
    return _given(
        backend=host.backend,
        options=_variables(host.options),
        python=stack.python and stack.python.argv[0],
        wrap=stack.wrap and secrets.hide_in_words(stack.wrap.argv),
        env=_variables(stack.env),
        devices=list(map(_device, host.devices)),
    )


def _device(device: ListedDevice) -> dict[str, Any]:
    usual, grid = asdict(Flaws()), device.max_grid and str(device.max_grid)
    flaws = {
        key: each for key, each in asdict(device.flaws).items() if each != usual[key] and key not in _NAMING_OTHERS
    }
    own = {"id": device.id, "board": device.board, "chips": device.chips, "versions": device.versions}
    return _given(**own, max_grid=grid, env=_variables(device.env), flaws=flaws)


def _workload(workload: Workload, secrets: Secrets) -> dict[str, Any]:
    limits = {name: getattr(workload.timeouts, f"{name}_s") for name in ("start", "stall", "total")}
    limits["grace"] = workload.timeouts.closing_s
    metrics = {
        name: _given(pattern=rule.pattern, reduce=rule.reduce, better=None if rule.is_inferred else rule.better)
        for name, rule in workload.metrics.items()
        if not (workload.results and name in workload.results.metrics and not rule.pattern)
    }
    params = _variables(workload.params)
    duration = (
        _seconds(workload.duration_s) if workload.duration_s else workload.builtin and params.pop("duration", None)
    )
    return _given(
        **_program(workload, secrets),
        **{name: getattr(workload, name) for name in _PATTERNS},
        metrics=metrics,
        results=workload.results and _results(workload.results),
        error_exit_codes=list(workload.error_exit_codes),
        iterations=None if workload.timed or workload.fits_proof else workload.iterations,
        cwd=workload.works_in_prepared and workload.cwd.text,
        duration=duration,
        params=params,
        env=_variables(workload.env),
        per=workload.per if workload.is_job else None,
        launch="first" if workload.launch_first else None,
        together=workload.together,
        timeouts={name: _seconds(limit_s) for name, limit_s in limits.items() if limit_s},
    )


def _seconds(duration_s: float) -> str:
    """Format a duration in seconds to the microsecond, since `format_duration` would round it."""
    return f"{duration_s:f}".rstrip("0").rstrip(".") + "s"


def _program(workload: Workload, secrets: Secrets) -> dict[str, Any]:
    if not workload.command:
        file = workload.file and os.path.basename(workload.file.text)
        return {"builtin": workload.builtin, "function": file and f"{file}:{workload.function}"}
    words, suite = secrets.hide_in_words(workload.command.argv), workload.suite
    for name, axis in workload.aliases.items():  # an earlier release let an axis have that name
        words = [word.replace(f"{{{name}}}", f"{{{axis}}}") for word in words]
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
    """Return the command that repeats a cell. If the cell ran with other devices, it runs on all that it finds."""
    alone = of_one_workload(experiment, cell["workload"], cell["host"])
    point = {axis: cell[axis] for axis in alone.axes if cell[axis]}
    terms = [f"{axis}={_quoted(value)}" for axis, value in point.items()]
    if experiment.company(point) in (Company.ANY, Company.ALONE):
        terms.append(f"device={_quoted(cell['device'])}")
    elif experiment.workloads[cell["workload"]].per == "device_pair" or (cell["job_name"] and cell["trial_round"]):
        terms.append(f"({' or '.join(f'device={_quoted(member)}' for member in cell['members'].split(','))})")
    return shlex.join(["gridsoak", "run", file_of(cell["workload"]), "-k", " and ".join(terms)])


def _quoted(value: str) -> str:
    if re.fullmatch(r"""[^\s()=!"']+""", value):
        return value
    return f"'{value}'" if '"' in value else f'"{value}"'
