"""Checks that an experiment suits `prove`, and sets the length of a workload for which the file gives none."""

from dataclasses import replace

from orchestrator.model.experiment import Experiment, Workload
from orchestrator.spec.document import Document

MAX_PIECES = 1024  # a target is cut into at most this many attempts. Only a very large lab needs that many


def check_proof(document: Document, experiment: Experiment) -> None:
    if not (target := experiment.prove):
        return
    workloads = experiment.workloads.values()
    clashes = {
        "`search` finds where a workload fails. Search first, and then prove one point": experiment.search,
        "`isolate` looks for a culprit. Find that first, and then prove the mend": experiment.isolate,
        "`spread` gives a point to one device, and a proof shares it among all. Drop `spread`": any(
            each.spread for each in workloads
        ),
    }
    for text in (text for text, is_set in clashes.items() if is_set):
        raise document.error(("prove",), f"{text}.")
    for name in (each.name for each in workloads if each.command and not each.progress):
        if target.unit == "iterations":
            advice = "Give it a `progress` pattern, or give the rate in attempts, resets or time, as in `1 in 100h`."
            raise document.error(("prove",), f"{name} counts no iterations. {advice}")


def fitted(experiment: Experiment, workload: Workload, *, has_length: bool) -> Workload:
    target = experiment.prove
    if not target or has_length or workload.timed or workload.duration_s or workload.timeouts.total_s:
        return workload
    if not workload.takes_iterations or target.unit not in ("iterations", "seconds") or workload.suite:
        return workload
    least = max(1, int(target.length // MAX_PIECES)) if target.unit == "iterations" else workload.iterations
    return replace(workload, fits_proof=True, iterations=min(least, workload.iterations))
