"""The summary of a run: its answer, and as much of the evidence as fits a screen or a post."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from orchestrator.judge.findings import Findings
from orchestrator.judge.verdicts import INCOMPLETE
from orchestrator.model.errors import ExitCode
from orchestrator.model.finding import Kind
from orchestrator.model.plural import count
from orchestrator.model.words import natural
from orchestrator.report.sections import chance, device_limits, slowness, summary
from orchestrator.report.sections.answer import answer
from orchestrator.report.sections.marks import gravest, tally
from orchestrator.report.sections.overview import overview
from orchestrator.report.sections.section import Remark, Section
from orchestrator.report.sections.shmoo import shmoo_axes
from orchestrator.report.sections.shmoo_text import drawn_shmoos
from orchestrator.report.sections.trials import trial_section

MAX_POINTS = 8
MAX_FAILURES = 5
MAX_ROWS = 24
MAX_SHMOOS = 3
FOLD_ABOVE_DEVICES = 8


class Need(IntEnum):
    """How much a reader in a hurry needs a section. The least needed go first when room runs out."""

    DETAIL = 0
    MAP = 1
    ANSWER = 2


class _Fit(NamedTuple):
    least_need: Need
    points: int = MAX_POINTS  # the most that a section may have
    is_terse: bool = False


_EVER_TIGHTER = (
    _Fit(Need.DETAIL),
    _Fit(Need.MAP),
    _Fit(Need.ANSWER),
    _Fit(Need.ANSWER, is_terse=True),
    _Fit(Need.ANSWER, 3, is_terse=True),
    _Fit(Need.ANSWER, 1, is_terse=True),
    _Fit(Need.ANSWER, 0, is_terse=True),
)


@dataclass(frozen=True)
class Part:
    need: Need
    section: Section
    more: int = 0  # the points that it has beyond those in `section`
    terse: Section | None = None  # the same points in fewer words


@dataclass(frozen=True)
class Brief:
    """A run's summary as plain values, which do not depend on where the run is kept."""

    exit_code: ExitCode
    notice: str
    headline: str
    conditions: Sequence[str]
    tally: str
    parts: Sequence[Part]

    def ever_shorter(self) -> Iterator["Brief"]:
        """Yield ever shorter versions of the brief. A format takes the first that fits its room."""
        for fit in _EVER_TIGHTER:
            conditions = Section("", self.conditions).cut(fit.points + 2).points
            parts = [_cut(each, fit) for each in self.parts if each.need >= fit.least_need]
            yield replace(self, conditions=conditions, parts=parts)

    @property
    def sections(self) -> list[Section]:
        return [each.section for each in self.parts]


def _cut(part: Part, fit: _Fit) -> Part:
    section, limit = (fit.is_terse and part.terse) or part.section, fit.points
    points = section.points
    if part.more or len(points) > limit + 1:
        more = part.more + len(points[limit:])
        points = [*points[:limit], f"... and {more:,} more."]
    return Part(part.need, replace(section.cut(len(section.points), MAX_ROWS), points=points))


def brief(findings: Findings) -> Brief:
    return replace(bare_answer(findings), parts=[each for each in _parts(findings) if each.section])


def bare_answer(findings: Findings) -> Brief:
    said, notice = answer(findings), summary.simulated_notice(findings.run)
    return Brief(findings.exit_code, notice, said.headline, said.conditions, summary.tally(findings), [])


def _parts(findings: Findings) -> Iterator[Part]:
    experiment = findings.run.experiment
    if shmoo_axes(experiment):
        for place, section in zip(range(MAX_SHMOOS), drawn_shmoos(findings), strict=False):
            yield Part(Need.DETAIL if place else Need.ANSWER, section)
    elif experiment.only_bisects:
        yield Part(Need.MAP, chance.builds_section(findings))
    elif not (findings.culprits or (experiment.is_acceptance and findings.exit_code is ExitCode.FINDING)):
        # Otherwise the map would mislead: it marks a failed job's sound members too, and can't mark a slow card.
        yield Part(Need.MAP, overview(findings, FOLD_ABOVE_DEVICES, gravest if experiment.search else tally))
        yield from (Part(Need.DETAIL, each) for each in summary.safe_sections(findings))
    yield Part(Need.DETAIL, trial_section(findings))
    yield from (Part(Need.DETAIL, each) for each in device_limits.limit_sections(findings))
    yield Part(Need.ANSWER, chance.proof_section(findings))
    yield from (Part(Need.DETAIL, each) for each in summary.difference_sections(findings))
    yield from _machines_and_failures(findings)
    yield Part(Need.ANSWER, Section("Speed", slowness.speed_notes(findings.outliers)))
    # What is open on a host that fails anyway can wait for the report.
    can_wait = experiment.is_acceptance and all(each.verdict != INCOMPLETE for each in findings.hosts)
    for section in (*summary.note_sections(findings), *summary.closing_sections(findings)):
        need = Need.DETAIL if can_wait and section.title == summary.STILL_UNKNOWN else Need.ANSWER
        yield Part(need, replace(section, points=section.points[:MAX_POINTS]), len(section.points[MAX_POINTS:]))


def _machines_and_failures(findings: Findings) -> Iterator[Part]:
    """Yield the section with an entry for each odd machine and one of its failures, and then the other failures.

    A suite's failed tests are all listed with the other failures.
    """
    experiment, failed = findings.run.experiment, findings.new_failures
    faults, slow = summary.fault_remarks(findings), slowness.slow_remarks(findings.outliers, findings.axes)
    lone = summary.lone_failures(findings)
    odd = [*lone, *(each.about for each in (*faults, *slow))]
    # If the run looks for the edge, failures are expected. Only one that the device's peers do not share is news.
    is_news = not experiment.seeks_an_edge or bool(experiment.suites)
    telling = failed["cell_id"].isin([rows[0]["cell_id"] for rows in lone.values()])
    if is_news:
        telling |= failed["device"].isin(odd) & ~failed["device"].isin(list(lone)) & ~failed["device"].duplicated()
    telling &= not experiment.suites
    failures = summary.failure_remarks(findings, failed[telling], int(telling.sum()))
    counts = [
        Remark(name, f"{name} failed {count(len(rows), 'cell')} that its peers pass.") for name, rows in lone.items()
    ]
    remarks = _by_machine([faults, failures, counts, slow], summary.note_remarks(findings))
    remarks = [own for own in remarks if own[0].about not in findings.basis.replaced]  # "Out of service" has those
    shown, title = remarks[:MAX_POINTS], "Devices to look at"
    if experiment.is_acceptance:
        shown.sort(key=lambda own: natural(own[0].about))
    section, terse = Section(title, list(map(_entry, shown))), Section(title, [own[0].text for own in shown])
    yield Part(Need.ANSWER, section, len(remarks) - len(shown), terse)

    others = failed[~failed["device"].isin([each.about for each in failures])]
    is_explained = others["cell_id"].isin(findings.cells_named(Kind.FULL_LOAD, Kind.CULPRIT)["cell_id"]).all()
    points = [each.text for each in summary.failure_remarks(findings, others, MAX_FAILURES)]
    title = "Other failures" if len(others) < len(failed) else summary.failures_title(findings)
    need = Need.ANSWER if is_news and not is_explained else Need.DETAIL
    yield Part(need, Section(title, points), len(others) - len(points))


def _by_machine(kinds: Sequence[Sequence[Remark]], notes: Sequence[Remark]) -> list[list[Remark]]:
    """Group the remarks by machine, with only the first of each kind. Machines that have only notes come last."""
    remarks: dict[str, list[Remark]] = defaultdict(list)
    for own in kinds:
        firsts: dict[str, Remark] = {}
        for each in own:
            if firsts.setdefault(each.about, each) is each:
                remarks[each.about].append(each)
    for each in notes:
        remarks[each.about].append(each)
    return list(remarks.values())


def _entry(remarks: Sequence[Remark]) -> str:
    """Join the remarks on one machine into one entry, which names the machine only once."""
    name = re.escape(remarks[0].about)
    as_subject = re.compile(
        rf"^(Host )?{name}( \([^)]*\)| on \S+)? (?=(is|has|gives|failed|fails|fell|slows|logged|was) )"
    )
    texts = (re.sub(rf"^{name} ", "On ", as_subject.sub("It ", each.text)) for each in remarks[1:])
    return " ".join(f"{text.removesuffix('.')}." for text in (remarks[0].text, *texts))
