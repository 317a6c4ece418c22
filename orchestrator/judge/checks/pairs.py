"""Jobs of pairs that are slow: each slow member or link is one finding, however many pairs it slows."""

from collections.abc import Iterator

from orchestrator.analysis.links import SLOW, SUSPECT, UNDECIDED, SlowPart, rank_pairs
from orchestrator.judge.basis import Basis, shared_fault
from orchestrator.judge.blame import Blamed
from orchestrator.judge.checks.culprits import subject
from orchestrator.judge.link_text import slow_part_sentence
from orchestrator.judge.matrices import Matrix
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.words import listing

_KINDS = {SLOW: Kind.SLOW, SUSPECT: Kind.SUSPECT}


def slow_parts(basis: Basis) -> Iterator[Finding]:
    rules = basis.run.experiment.outliers
    for matrix in (matrix for matrix in basis.matrices if matrix.pairs):
        for part in rank_pairs(matrix.pairs, matrix.better, rules, rules.floor_of(matrix.board, matrix.metric)):
            yield from _findings(matrix, part)


def _findings(matrix: Matrix, part: SlowPart) -> Iterator[Finding]:
    question = matrix.question
    cell_ids = tuple(cell_id for pair in part.pairs for cell_id in matrix.cell_ids[frozenset(pair)])
    culprit = Blamed.of(question, part.members, None, cell_ids)
    devices = question.devices_of(part.members)
    text = f"{slow_part_sentence(part, matrix.metric).rstrip('.')}, in {matrix.title}"
    figures = {"name": f"{matrix.metric} {matrix.title}", "pairs": part.pairs, "matrix": matrix, "can_go_on": False}
    if part.verdict == UNDECIDED and len(part.members) > 1:  # the pair is slow, whichever part of it is to blame
        hosts = () if question.among == "hosts" else culprit.hosts
        figures["subject"] = f"The pair of {listing(part.members)} is"
        yield from shared_fault(Finding(Kind.SLOW, text, hosts, figures=figures), devices)
        return
    if part.verdict == UNDECIDED:
        yield Finding(Kind.NOT_ISOLATED, text, culprit.hosts, devices, figures=figures)
        return
    figures["subject"] = subject(culprit, question.among)
    figures |= {"culprit": culprit} if part.verdict == SLOW else {}
    yield Finding(_KINDS[part.verdict], text, culprit.hosts, culprit.devices, figures=figures)
    if part.verdict == SLOW and not culprit.devices:
        yield Finding(
            Kind.SHARED_FAULT,
            "its host is slow in jobs with others, so it is not shown to be sound",
            culprit.hosts,
            devices,
        )
