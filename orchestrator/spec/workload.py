"""One entry of `workloads`, checked and turned into the model's `Workload`."""

import os
import re
from dataclasses import replace
from pathlib import Path

from orchestrator.backends import candidates
from orchestrator.model.columns import RESERVED_FOR_METRICS
from orchestrator.model.errors import suggest
from orchestrator.model.experiment import ENDLESS, Command, Experiment, HostPath, MetricRule, Timeouts, Workload
from orchestrator.model.grid import Grid
from orchestrator.model.placeholders import names_in
from orchestrator.model.suite import SILENCE_S
from orchestrator.model.versions import Condition
from orchestrator.model.vocabulary import GRID_PLACEHOLDERS, PREPARED
from orchestrator.spec.document import Document, Location
from orchestrator.spec.results import read_results
from orchestrator.spec.schema import AttemptTimeouts, ExperimentFile, WorkloadSection
from orchestrator.spec.suite import read_suite
from orchestrator.workloads import all_reduce, matmul, memory, units
from orchestrator.workloads import function as functions

BUILTINS = (*matmul.NAMES, *memory.NAMES, all_reduce.NAME)
DEFAULT_ITERATIONS = 1000
PATTERNLESS_TOTAL_S = 3600.0
_SUITES = ("pytest", "gtest")
_KINDS = ("command", *_SUITES, "function", "builtin")
_OF_A_MATMUL = ("dtype", "scaling", "check_every", "pulse")
_ONLY_FOR = {
    "progress": ("command", *_SUITES),
    "axes": _SUITES,
    "runner": ("pytest",),
    "preload": ("function",),
    **dict.fromkeys(("error_exit_codes", "results"), ("command",)),
    **dict.fromkeys(_OF_A_MATMUL, ("builtin",)),
}


def overlay_timeouts(base: Timeouts, section: AttemptTimeouts | None) -> Timeouts:
    given = section.model_fields_set if section else ()
    limits = {f"{name}_s": getattr(section, name) for name in given}
    return replace(base, **limits, closing_s=limits.get("grace_s", base.closing_s))


def read_workload(
    document: Document, name: str, section: WorkloadSection, file: ExperimentFile, local: bool
) -> Workload:
    """Read and check one workload.

    `local` says that every host is this machine, so that an absolute path can be checked here too.
    """
    here: Location = ("workloads", name)
    kind = _kind(document, here, name, section)
    folder = str(document.folder)
    defaults = (
        Timeouts(stall_s=SILENCE_S) if kind in _SUITES and not (section.progress or section.alive) else Timeouts()
    )
    timeouts = overlay_timeouts(overlay_timeouts(defaults, file.timeouts), section.timeouts)
    suite, argv = read_suite(document, here, section) if kind in _SUITES else (None, section.command)
    timed = kind != "command" and bool(section.duration)
    timed = timed or (kind == "builtin" and "duration" in (*file.matrix, *section.params))
    if _needs_a_limit(section, file):
        timeouts = replace(timeouts, total_s=PATTERNLESS_TOTAL_S)
    if "grid" in section.params and "grid" not in file.matrix:
        try:
            Grid.parse(section.params["grid"])
        except ValueError as error:
            raise document.error((*here, "params", "grid"), f"{error} Or give the param another name.") from None
    for param in section.params.keys() & {"out", "status"}:
        raise document.error((*here, "params", param), f"{{{param}}} is gridsoak's placeholder. Choose another name.")
    cwd = HostPath(section.cwd, folder)
    is_prepared = bool(file.prepare) and section.cwd.startswith(f"{{{PREPARED}}}")
    if (cwd.shipped or local) and not is_prepared and not Path(cwd.on()).is_dir():
        raise document.error((*here, "cwd"), f"there is no folder {cwd.on()}.")
    workload = Workload(
        name=name,
        cwd=cwd,
        iterations=section.iterations or file.iterations or (ENDLESS if timed else DEFAULT_ITERATIONS),
        timeouts=timeouts,
        params=section.params,
        env=section.env,
        progress=section.progress,
        mismatch=section.mismatch,
        metrics=_metrics(document, here, section),
        error_exit_codes=tuple(section.error_exit_codes),
        requires=_requires(document, here, section),
        alive=section.alive,
        hung=section.hung,
        error=section.error,
        success=section.success,
        digest=section.digest,
        together=file.together if section.together is None else section.together,
        per=section.per or "device",
        launch_first=section.launch == "first",
        duration_s=None if kind == "builtin" else _duration_s(document, (*here, "duration"), section, timeouts),
        suite=suite,
        results=read_results(document, (*here, "results"), section.results) if section.results else None,
        spread=file.spread if section.spread is None else section.spread,
    )
    if workload.launch_first and not (workload.spans_hosts and kind != "builtin"):
        raise document.error(
            (*here, "launch"), "this is for a program of your own with `per: host_pair` or `per: lab`."
        )
    if workload.spans_hosts and (suite or section.results):
        problem = "a job across hosts can't have this. Give a `command` with patterns."
        raise document.error((*here, suite.kind if suite else "results"), problem)
    if workload.spans_hosts and workload.duration_s and not workload.launch_first:
        problem = "to end one part of a job across hosts would break the others. Let the program keep the time."
        raise document.error((*here, "duration"), problem)
    if argv:
        # A program that is named by a relative path lies beside the file, or else in `cwd`.
        program, *arguments = argv
        is_relative = "/" in program and HostPath(program, folder).shipped and PREPARED not in names_in([program])
        if is_relative and (is_prepared or not Path(folder, program).exists()):
            program = program if section.cwd == "." else os.path.join(section.cwd, program)
        return replace(workload, command=Command((program, *arguments), folder))
    if kind == "function":
        return _with_function(document, (*here, "function"), workload, section, local)
    builtin = (section.builtin or name).casefold()
    if builtin not in BUILTINS:
        raise document.error((*here, "builtin"), f"{builtin!r} is not built in. {suggest(builtin, BUILTINS)}")
    if builtin == all_reduce.NAME:
        return _all_reduce(document, here, replace(workload, builtin=builtin), section, file)
    if workload.is_job:
        raise document.error((*here, "per"), "a built-in runs on one device. To load them all, use `together: true`.")
    if builtin in memory.NAMES:
        for key in sorted(section.model_fields_set.intersection(_OF_A_MATMUL)):
            raise document.error((*here, key), f"only a matmul reads this, and {name} is the built-in {builtin}.")
        if not (section.iterations or file.iterations or timed):
            workload = replace(workload, iterations=memory.DEFAULT_ITERATIONS[builtin])
    return replace(workload, builtin=builtin, params=section.params | _settings(document, here, section))


def _all_reduce(
    document: Document, here: Location, workload: Workload, section: WorkloadSection, file: ExperimentFile
) -> Workload:
    for key in sorted(section.model_fields_set.intersection(_OF_A_MATMUL)):
        raise document.error((*here, key), f"only a matmul reads this, and {workload.name} is the built-in all_reduce.")
    if section.per == "device":
        raise document.error(
            (*here, "per"), "all_reduce needs several devices. Give host, device_pair, host_pair or lab."
        )
    params = section.params | ({"duration": section.duration} if section.duration else {})
    for key in (key for key in params if key in all_reduce.PARSERS):
        try:
            all_reduce.PARSERS[key][1](params[key])
        except ValueError as error:
            raise document.error((*here, *(["params"] if key in section.params else []), key), str(error)) from None
    has_a_length = section.iterations or file.iterations or workload.timed
    iterations = workload.iterations if has_a_length else all_reduce.DEFAULT_ITERATIONS
    return replace(workload, per=section.per or "host", params=params, iterations=iterations)


def workload_warning(workload: Workload, section: WorkloadSection, file: ExperimentFile) -> str | None:
    """Return a warning about the workload that the user should see before the run, or None."""
    name = workload.name
    if workload.duration_s and not workload.alive and "progress" not in (function_source(workload) or "progress"):
        return f"{name} never calls `job.progress`, so nothing shows that it is alive, and its `duration` can't end it."
    if _needs_a_limit(section, file):
        return (
            f"{name} has no `progress` or `alive` pattern, so it counts as hung unless it ends within "
            f"{units.format_duration(PATTERNLESS_TOTAL_S)}. "
            "If it takes longer, give one, `duration` or `timeouts.total`."
        )
    if section.command and section.duration and not (section.progress or section.alive):
        return f"{name} has no `progress` or `alive` pattern, so it passes only if it keeps printing to its end."
    return None


def _needs_a_limit(section: WorkloadSection, file: ExperimentFile) -> bool:
    total_given = any(each and "total" in each.model_fields_set for each in (section.timeouts, file.timeouts))
    return bool(section.command) and not (section.progress or section.alive or section.duration or total_given)


def _duration_s(document: Document, location: Location, section: WorkloadSection, timeouts: Timeouts) -> float | None:
    if section.duration is None:
        return None
    try:
        duration_s = units.parse_duration_s(section.duration)
    except ValueError as error:
        raise document.error(location, str(error)) from None
    if timeouts.total_s is not None and timeouts.total_s <= duration_s:
        total = units.format_duration(timeouts.total_s)
        raise document.error(location, f"`timeouts.total` ends it first, after {total}, so it can't pass. Raise that.")
    return duration_s


def function_source(workload: Workload) -> str | None:
    """Return the text of the function's file. None if there is no such file here, as when only a host has it."""
    try:
        return Path(workload.file.on()).read_text(encoding="utf-8", errors="replace") if workload.file else None
    except OSError:
        return None


def with_takes_iterations(experiment: Experiment, workload: Workload) -> Workload:
    texts = [*(workload.command.argv if workload.command else ()), *(experiment.env | workload.env).values()]
    in_source = re.search(r"[.'\"]iterations\b", function_source(workload) or "")
    return replace(workload, takes_iterations=bool(workload.builtin or in_source or "iterations" in names_in(texts)))


def package_files(workload: Workload) -> list[str]:
    """Return the Python files of a function's package, if the function imports from that package."""
    if not (workload.file and workload.file.shipped):
        return []
    package = functions.package_of(path := workload.file.on()) or os.path.join(os.path.dirname(path), "workloads")
    imports = rf"^\s*(from \.|(from|import) {os.path.basename(package)}\b(?!\.job\b))"
    found = re.search(imports, function_source(workload) or "", re.MULTILINE)
    return list(map(str, Path(package).rglob("*.py"))) if found else []


def preload_warning(experiment: Experiment, workload: Workload) -> str | None:
    """Return a warning if `env` varies from cell to cell, which defeats preloading.

    Modules read the environment as they load, so they must be imported again for each new value.
    """
    kinds = (kind for host in experiment.lab.hosts.values() for kind in candidates(host.backend))
    modules = (
        [name for kind in kinds if kind.preload for name in kind.packages] if workload.builtin else workload.preload
    )
    varying = {axis for axis, values in experiment.axes.items() if len(values) > 1} - {"firmware", "board", "workload"}
    varying |= {
        "cell_id",
        "attempt",
        "out",
        PREPARED,
        *(["repeat"] if experiment.repeats > 1 else []),
        *(GRID_PLACEHOLDERS if "grid" in varying else ()),
    }
    names = [name for name, text in (experiment.env | workload.env).items() if varying.intersection(names_in([text]))]
    if not (modules and names):
        return None
    way_out = (
        "Put that axis first in the matrix" if workload.builtin else "To keep the preload, read it from `job.params`"
    )
    return (
        f"{workload.name} cannot keep {modules[0]} preloaded: `env` gives {names[0]} a value for each cell. Modules "
        f"may read it as they load, so they are imported again whenever it changes. {way_out}."
    )


def _kind(document: Document, here: Location, name: str, section: WorkloadSection) -> str:
    given = [kind for kind in _KINDS if getattr(section, kind) not in (None, "")]
    kinds = given or (["builtin"] if name in BUILTINS else [])
    if len(kinds) != 1:
        raise document.error(here, "give exactly one of `command`, `pytest`, `gtest`, `function` and `builtin`.")
    for key, readers in _ONLY_FOR.items():
        if kinds[0] not in readers and key in section.model_fields_set:
            raise document.error((*here, key), f"only a {readers[0]} workload reads this, and {name} is a {kinds[0]}.")
    return kinds[0]


def _metrics(document: Document, here: Location, section: WorkloadSection) -> dict[str, MetricRule]:
    for name, metric in section.metrics.items():
        if name in RESERVED_FOR_METRICS:
            raise document.error((*here, "metrics", name), f"{name!r} is a result column. Choose another name.")
        if section.command and not metric.pattern:
            raise document.error((*here, "metrics", name), "a command's metric needs a `pattern`.")
    return {
        name: MetricRule(metric.pattern, metric.reduce, metric.better or "higher", is_inferred=not metric.better)
        for name, metric in section.metrics.items()
    }


def _requires(document: Document, here: Location, section: WorkloadSection) -> tuple[Condition, ...]:
    conditions = []
    for subject, text in section.requires.items():
        hint = suggest(subject, ("driver", "firmware"))
        if subject.casefold() not in ("driver", "firmware") and hint.startswith("Did") and len(subject) > 4:
            raise document.error((*here, "requires", subject), f"{subject!r} has no version. {hint}")
        try:
            conditions += Condition.parse_all(subject.casefold(), text)
        except ValueError as error:
            raise document.error((*here, "requires", subject), str(error)) from None
    return tuple(conditions)


def _settings(document: Document, here: Location, section: WorkloadSection) -> dict[str, str]:
    given = {key: text for key in matmul.PARSERS if (text := getattr(section, key, None) or section.params.get(key))}
    if section.pulse:
        given |= {"pulse_period": section.pulse.period, "pulse_duty": section.pulse.duty}
    for key, text in given.items():
        try:
            matmul.PARSERS[key][1](text)
        except ValueError as error:
            raise document.error((*here, *(key.split("_") if key.startswith("pulse") else [key])), str(error)) from None
    return given


def _with_function(
    document: Document, location: Location, workload: Workload, section: WorkloadSection, local: bool
) -> Workload:
    path, _, function = (section.function or "").strip().rpartition(":")
    if not path.endswith(".py") or not function.isidentifier():
        raise document.error(location, f"{section.function!r} is not FILE.py:NAME, such as my_test.py:soak.")
    file = HostPath(path, str(document.folder))
    workload = replace(workload, function=function, file=file)
    source = function_source(workload)
    if source is None and (file.shipped or local):
        raise document.error(location, f"cannot read {file.on()}. Paths are relative to {document.name}.")
    # Only search the text: the file may be for another Python, and importing it may open a device.
    if source is not None and not re.search(rf"\b{function}\b|import \*", source):
        hint = suggest(function, re.findall(r"^def (\w+)", source, re.MULTILINE))
        raise document.error(location, f"{path} has no function {function!r}. {hint}")
    uses_torch = re.search(r"^(import|from) torch\b", source or "", re.MULTILINE)
    # A file that sets variables for torch must get to do so before torch loads.
    automatic = ["torch"] if uses_torch and "environ" not in (source or "")[: uses_torch.start()] else []
    return replace(workload, preload=tuple(automatic if section.preload is None else section.preload))
