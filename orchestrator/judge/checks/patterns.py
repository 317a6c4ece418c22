"""What the workloads' patterns failed to read."""

from collections import defaultdict
from collections.abc import Iterator

from orchestrator.analysis.axes import Row
from orchestrator.judge.basis import Basis
from orchestrator.model.cell import Problem
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.plural import count
from orchestrator.model.words import listing, natural
from orchestrator.results.run import Run

_WORDS = {
    Problem.NEVER_MATCHED: ("never matched", "Hold the pattern against a log."),
    Problem.STOPPED_MATCHING: ("stopped matching while the output went on", "Widen the pattern."),
    Problem.NO_NUMBER: ("captured a text that is no number", "That line is not counted."),
    Problem.CUT_SHORT: ("cuts a number short", "The rest is taken into account. Capture all of it."),
    Problem.UNIT_TURNED: ("stopped matching where the unit turned over", "Those values are inverted."),
    Problem.NO_CHIP_NUMBER: ("captured a chip that is no whole number", "It counts for the device."),
    Problem.TOO_SLOW: ("is too slow on this output, and was given up", "Avoid a repeat inside a repeat."),
}


def problems(basis: Basis) -> Iterator[Finding]:
    return pattern_findings(basis.run)


def pattern_findings(run: Run) -> Iterator[Finding]:
    """Yield a finding for each workload, pattern and problem, with its first example. None stands against a machine."""
    found = defaultdict(list)
    for cell, each in run.pattern_problems:
        found[cell.workload, each.key, each.problem].append((cell, each.example))
    for (workload, key, problem), cases in found.items():
        (what, advice), example = _WORDS[problem], cases[0][1] or None
        devices = sorted({cell.owner for cell, _ in cases}, key=natural)
        where = f"in {count(len(cases), 'attempt')} of {workload} on {listing(devices)}"
        text = f"{key.removeprefix('metrics.')} {what}, {where}"
        figures: Row = {"workload": workload, "pattern": key, "problem": problem.value, "example": example}
        figures |= {"attempts": len(cases), "devices": devices}
        yield Finding(
            Kind.PATTERN, f"{text}: {example!r}. {advice}" if example else f"{text}. {advice}", figures=figures
        )
