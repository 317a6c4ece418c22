"""The evidence for a culprit: which members ran together, and how that ended."""

from collections import Counter, defaultdict

from orchestrator.judge.findings import Findings
from orchestrator.model.words import listing, natural
from orchestrator.report.sections.section import Section, TextTable

MAX_MEMBERS_NAMED = 8


def trial_section(findings: Findings) -> Section:
    """Return a row for each set of members that isolation ran. The smallest sets that failed come first."""
    if not findings.run.experiment.isolate:
        return Section("")
    outcomes: dict[tuple[str, ...], Counter[bool]] = defaultdict(Counter)
    for question in (each for each in findings.run.questions if any(one.fault for one in each.tries)):
        for each in question.tries:
            outcomes[tuple(sorted(each.members, key=natural))][bool(each.fault)] += 1
    ranked = sorted(outcomes.items(), key=lambda item: (not item[1][True], len(item[0]), natural(item[0])))
    rows = [[listing(members, MAX_MEMBERS_NAMED), f"{own[True]:,} of {own.total():,}"] for members, own in ranked]
    return Section("What ran together", table=TextTable(["members", "jobs that failed"], rows))
