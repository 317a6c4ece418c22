"""What leaves a run incomplete, in words."""

from collections.abc import Sequence

from orchestrator.analysis.sequential import Verdict
from orchestrator.judge.findings import Findings
from orchestrator.model.finding import Finding, Kind, Severity
from orchestrator.model.plural import count
from orchestrator.model.words import listing, natural
from orchestrator.report.sections import slowness
from orchestrator.report.sections.section import sentence

_CORDONED, _LACKS_LOAD = "cordon", "lacks_load_of"  # the figures of findings whose way of being left out has own words
# What a headline says of the machines that have each kind of finding: of one, and of several.
_OF_MACHINES: dict[str, tuple[str, str]] = {
    Kind.NO_SPEED: ("gave no speed", "gave no speed"),
    Kind.UNCHECKED: ("is not shown to be sound", "are not shown to be sound"),
    Kind.UNSUPPORTED: ("missed a workload", "missed a workload"),
    Kind.NOTHING_TESTED: ("was not tested", "were not tested"),
    Kind.LEFT_OUT: ("was left out of tests", "were left out of tests"),
    _CORDONED: ("was cordoned", "were cordoned"),
    _LACKS_LOAD: ("did not run under full load", "did not run under full load"),
}
_OF_THE_RUN = {
    Kind.FLASH_FAILED: "a flash has blocked its host",
    Kind.NOT_RESTORED: "firmware was not restored",
    Kind.MISSING: "part of the lab is missing",
    Kind.NEVER_BEGAN: "a workload never began",
    Kind.NOT_ISOLATED: "some members are neither blamed nor cleared",
    Kind.UNDECIDED: "the question is undecided",
    Kind.NOT_BUILT: "some values did not build",
    Kind.PARTIAL_LOAD: "full load was not reached",
    Kind.OUTPUT_UNJUDGED: "some outputs could not be judged",
    Kind.LIMIT_UNCHECKED: "a speed limit was not checked",
}
# These follow from a failure or from another gap, and are named only where there is nothing else to say.
_CONSEQUENCES = {
    Kind.SHARED_FAULT: "a shared load failed",
    Kind.AWAITS_PEERS: "too few peers have run",
}


def gap_phrases(findings: Findings, found: Sequence[Finding]) -> list[str]:
    """Return phrases such as "3 cells have no verdict" and "part of the lab is missing"."""
    kinds, phrases = {each.kind for each in found}, []
    if owed := len({cell_id for each in found if each.kind is Kind.NO_VERDICT for cell_id in each.cell_ids}):
        phrases.append(f"{count(owed, 'cell')} {'has' if owed == 1 else 'have'} no verdict")
    if (
        Kind.UNDECIDED in kinds
        and all(each.verdict is not Verdict.UNDECIDED for each in findings.proofs)
        and (findings.proofs or all(line.is_decided for line in findings.basis.bisected))
    ):
        kinds.remove(Kind.UNDECIDED)  # the board has its answer, and only some of its devices lack their own
        names = sorted({name for each in found if each.kind is Kind.UNDECIDED for name in each.devices}, key=natural)
        phrases.append(f"{listing(names, 3)} {'are' if len(names) > 1 else 'is'} neither blamed nor cleared")
    phrases += [text for kind, text in _OF_THE_RUN.items() if kind in kinds]
    unmeasured = slowness.unmeasured_metrics(findings.outliers) if Kind.NO_SPEED in kinds else []
    if unmeasured:
        phrases.append(f"{listing(unmeasured)} {'have' if len(unmeasured) > 1 else 'has'} no value")
    cordoned = {name for each in found if _cause(each) == _CORDONED for name in each.devices}
    for cause, (one, many) in _OF_MACHINES.items():
        own = (each for each in found if _cause(each) == cause and each.figures.get("metric") not in unmeasured)
        named = {name for each in own for name in each.devices or each.hosts}
        if names := sorted(named if cause == _CORDONED else named - cordoned, key=natural):
            phrases.append(f"{listing(names, 3)} {many if len(names) > 1 else one}")
    if not (phrases or findings.rates.failed):
        return [text for kind, text in _CONSEQUENCES.items() if kind in kinds]
    return phrases


def _cause(finding: Finding) -> str:
    return next((name for name in (_CORDONED, _LACKS_LOAD) if name in finding.figures), finding.kind)


def cordon_phrases(findings: Findings) -> list[str]:
    return gap_phrases(findings, [each for each in findings if _cause(each) in (_CORDONED, _LACKS_LOAD)])


def gap_sentences(findings: Findings) -> list[str]:
    """Return a sentence on each thing that leaves the run incomplete, except for missing verdicts and speeds."""
    apart = (Kind.NO_VERDICT, Kind.NO_SPEED, Kind.SHARED_FAULT, Kind.AWAITS_PEERS, Kind.FAILED_UNDECIDED)
    found = (each for each in findings if each.severity is Severity.INCOMPLETE and each.kind not in apart)
    return [each.text if each.kind is Kind.MISSING else sentence(each) for each in found]
