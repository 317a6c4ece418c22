"""Applies `--set` to the experiment stored in a run, where its file is gone or can't reproduce the run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.model.errors import InputError
from orchestrator.model.experiment import Experiment, Firmware
from orchestrator.spec.axes import read_axes
from orchestrator.spec.document import Document
from orchestrator.spec.schema import ExperimentFile, WorkloadSection, validate
from orchestrator.spec.workload import BUILTINS, overlay_timeouts, read_workload

_KEYS = ("matrix", "repeats", "iterations", "timeouts", "search", "isolate", "budget", "fails_when")


def with_overrides(frozen: Experiment, overrides: Sequence[str]) -> tuple[Experiment, Document]:
    tree = {"matrix": {axis: list(values) for axis, values in frozen.matrix.items()}}
    document = Document("the run's experiment", Path(frozen.source).parent, tree)
    for assignment in overrides:
        document.override(assignment)
    file = validate(ExperimentFile, document)
    if others := file.model_fields_set - set(_KEYS):
        raise InputError(f"--set {min(others)}: that needs the experiment's file. Give it: gridsoak extend RUN FILE.")
    axes = read_axes(document, file.matrix, [*frozen.workloads, *BUILTINS])
    workloads = dict(frozen.workloads)
    for name in (name for name in axes["workload"] if name not in workloads):  # only a built-in can be new here
        like = next(iter(frozen.workloads.values()))
        added = read_workload(replace(document, folder=Path("/")), name, WorkloadSection(), file, local=False)
        workloads[name] = replace(
            added, iterations=added.iterations if like.timed else like.iterations, timeouts=frozen.timeouts
        )
    experiment = replace(
        frozen,
        axes=axes | {axis: () for axis in frozen.open_axes if axis not in axes},
        open_axes=tuple(axis for axis in frozen.open_axes if axis not in axes),
        firmware={label: Firmware(label, label) for label in axes.get("firmware", ())} | frozen.firmware,
        workloads={
            name: replace(
                w, iterations=file.iterations or w.iterations, timeouts=overlay_timeouts(w.timeouts, file.timeouts)
            )
            for name, w in workloads.items()
        },
        repeats=max(file.repeats, frozen.repeats),
        timeouts=overlay_timeouts(frozen.timeouts, file.timeouts),
        search=file.search if "search" in file.model_fields_set else frozen.search,
        isolate=file.isolate if "isolate" in file.model_fields_set else frozen.isolate,
        budget_s=file.budget if "budget" in file.model_fields_set else frozen.budget_s,
        fails_when=frozen.fails_when | file.fails_when,
    )
    return experiment, document
