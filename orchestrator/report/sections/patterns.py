"""What the workloads' patterns failed to read, in words."""

from collections import defaultdict

from orchestrator.analysis.axes import Row
from orchestrator.model.cell import Problem
from orchestrator.model.plural import count
from orchestrator.report.sections.section import Section
from orchestrator.report.words import listing, natural
from orchestrator.results.run import Run

_WORDS = {
    Problem.NEVER_MATCHED: ("never matched", "Hold the pattern against a log."),
    Problem.STOPPED_MATCHING: ("stopped matching while the output went on", "Widen the pattern."),
    Problem.NO_NUMBER: ("captured a text that is no number", "That line is not counted."),
    Problem.CUT_SHORT: ("cuts a number short", "The rest is taken into account. Capture all of it."),
    Problem.UNIT_TURNED: ("stopped matching where the unit turned over", "Those values are inverted."),
    Problem.NO_CHIP_NUMBER: ("captured a chip that is no whole number", "It counts for the device."),
    Problem.TOO_SLOW: ("is too slow on this output, and was given up", "Avoid a repeat inside a repeat."),
    Problem.ENDED_EARLY: ("was not half served when the workload ended by itself", "Give it more to do."),
    Problem.CHIP_STOPPED: ("stopped early for a chip, though the program ended well", "Lower `stall` to catch that."),
    Problem.CHIPS_UNSEEN: ("did not name every chip", "The others are not watched."),
}


def pattern_problems(run: Run) -> list[Row]:
    """One for each workload, pattern and problem, with the first example."""
    found = defaultdict(list)
    for cell, each in run.pattern_problems:
        found[cell.workload, each.key, each.problem].append((cell, each.example))
    return [
        {
            "workload": workload,
            "pattern": key,
            "problem": problem.value,
            "example": cases[0][1] or None,
            "attempts": len(cases),
            "devices": sorted({cell.device.id for cell, _ in cases}, key=natural),
        }
        for (workload, key, problem), cases in found.items()
    ]


def pattern_section(run: Run) -> Section:
    points = []
    for row in pattern_problems(run):
        what, advice = _WORDS[Problem(row["problem"])]
        name = row["pattern"].removeprefix("metrics.")
        example = f": {row['example']!r}" if row["example"] else ""
        where = f"in {count(row['attempts'], 'attempt')} of {row['workload']} on {listing(row['devices'])}"
        points.append(f"{name} {what}, {where}{example}. {advice}")
    return Section("Patterns", points)
