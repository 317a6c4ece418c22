"""All that a report concludes, each claim with the cells that show it. Every format takes its sentences from here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from orchestrator.analysis.axes import Row, records, standing, with_owner
from orchestrator.analysis.outliers import FLAGGED
from orchestrator.judge.excerpt import Excerpt
from orchestrator.judge.findings import Findings
from orchestrator.judge.safe.coverage import Coverage, coverage
from orchestrator.judge.safe.frontier import CORES, Bound, Frontier, lab_limit
from orchestrator.judge.safe.untested import Untested
from orchestrator.judge.speeds import peer_axes
from orchestrator.model import finding
from orchestrator.model.plural import count
from orchestrator.model.status import FAILED_CELL, INFERRED, NO_VERDICT, Status
from orchestrator.model.words import listing, point
from orchestrator.report.sections import chance, known, limits, machines, rates, safety, slowness
from orchestrator.report.untested import UntestedWords

MAX_NOTES = 12
MAX_BUILDS_LEADING = 2
RATE_CLAIMS = 2  # how many of the largest differences become claims. A section lists them all


class Kind(StrEnum):
    VERDICT = "verdict"
    SAFE = "safe"
    PASSED = "passed"  # all that was tried, along an axis that has no direction
    FAILED = "failed"  # nothing is safe: the easiest level failed
    UNKNOWN = "unknown"  # nothing is shown to be safe, and nothing says that it is not
    FIRST_BAD_BUILD = "first_bad_build"
    NO_REGRESSION = "no_regression"
    PROOF = "proof"
    CROWDING = "crowding"
    INFERRED = "inferred"
    UNTESTED = "untested"
    CONFOUNDED = "confounded"
    SPEED = "speed"
    KNOWN_PASSES = "known_passes"
    RATE = "rate"
    NO_DIFFERENCE = "no_difference"
    POOLED = "pooled"
    EXCERPT = "excerpt"


@dataclass(frozen=True)
class Claim:
    kind: Kind
    sentences: Sequence[str]
    cell_ids: Sequence[str] = ()
    where: dict[str, tuple[str | None, ...]] = field(default_factory=dict)  # what a `safe` or `passed` claim covers
    untested: Sequence[Untested] = ()  # the blocks that it does not cover
    axis: str | None = None
    group: dict[str, str | None] | None = None  # None: it is about the lab
    limit: float | str | None = None
    direction: str | None = None
    leading: int = 0  # how many of its sentences answer the run's question. The others are conditions

    def as_dict(self) -> Row:
        own = {name: value for name, value in vars(self).items() if name not in ("kind", "sentences", "leading")}
        untested = [block.as_dict() for block in self.untested]
        return {"kind": self.kind, "text": " ".join(self.sentences), **own, "untested": untested}


def conclusions(findings: Findings) -> list[Claim]:
    """Return the claims that the headline and its conditions are made of."""
    experiment = findings.run.experiment
    claims = [*_of_chance(findings), *limit_claims(findings)]
    if findings.untested and not _worded_limits(findings):
        words, blocks = UntestedWords(findings.run), findings.untested
        if experiment.is_acceptance:  # to run a test only alone, or only at full load, is no gap worth a line
            ran = set(findings.cells["workload"])
            blocks = tuple(b for b in blocks if words.singles_out(b) or not ran.issuperset(b.where["workload"]))
        claims += [Claim(Kind.UNTESTED, words.sentences(blocks), untested=findings.untested)] if blocks else []
    claims += [*_coarse(findings), *_inferred(findings), *_confounded(findings)]
    for each in findings.rate_differences[:RATE_CLAIMS]:
        text = rates.difference_sentence(each)
        claims.append(Claim(Kind.RATE, [text], each.cell_ids, axis=each.axis, group=each.where))
    claims += _of_firmware(findings)
    if passing := [each for each in known.by_reason(findings) if each.passed]:
        cell_ids = [cell_id for each in passing for cell_id in each.passed]
        claims.append(Claim(Kind.KNOWN_PASSES, [known.passing_sentence(passing)], cell_ids))
    if folders := findings.run.folders:
        pooled = f"This takes {count(len(folders), 'run')} together, and counts each one's cells as repeats."
        claims += [Claim(Kind.POOLED, [text]) for text in (pooled, *findings.run.notes[-MAX_NOTES:])]
    if text := slowness.speed_sentence(
        findings.outliers[~findings.outliers["device"].isin(list(findings.basis.replaced))]
    ):
        claims.append(Claim(Kind.SPEED, [text], sorted(set[str]().union(*map(findings.flagged_cells, FLAGGED)))))
    if isinstance(findings, Excerpt):
        claims.append(
            Claim(Kind.EXCERPT, ["This is a part of the run. Its verdicts and peers are those of the whole."])
        )
    if not experiment.seeks_an_edge:
        claims.insert(0, Claim(Kind.VERDICT, [machines.verdict_sentence(findings)]))
    return claims


def _worded_limits(findings: Findings) -> list[list[Frontier]]:
    """Return the frontiers that are put into sentences.

    A shmoo has a limit along each of its two axes, and both say the same. Only one is kept, by preference a lower
    limit, since people ask what voltage a clock needs.
    """
    worded: list[list[Frontier]] = []
    for frontiers in sorted(
        findings.frontiers[findings.told], key=lambda each: (each[0].axis != CORES, each[0].upward)
    ):
        if not any(limits.row_axis(each) == frontiers[0].axis for each in worded if each[0].axis != CORES):
            worded.append(frontiers)
    if len(worded) > 1 and "grid" not in findings.run.experiment.searched_axes:
        return [each for each in worded if each[0].axis != CORES]
    return worded


def _of_firmware(findings: Findings) -> Iterator[Claim]:
    """Yield claims on how the firmware labels differ in speed, and on what they have shown no difference in."""
    speeds, cells = findings.speed_differences, findings.cells
    for each in (speeds or [])[:RATE_CLAIMS]:
        yield Claim(Kind.SPEED, [rates.speed_sentence(each)], axis="firmware", group={"board": each.board})
    if len(findings.run.experiment.axes.get("firmware", ())) < 2:
        return
    tried = cells[cells["status"].isin([Status.PASSED, *FAILED_CELL])]
    compared = tried[tried.groupby("device")["firmware"].transform("nunique") > 1]
    rates_differ = findings.first_bad_builds or any(each.axis == "firmware" for each in findings.rate_differences)
    alike = [name for name, is_alike in (("failure rate", not rates_differ), ("speed", speeds == [])) if is_alike]
    if alike and len(compared):
        text = (
            f"Firmware {listing(compared['firmware'].unique())}: no difference shown in {listing(alike, joint='or')}."
        )
        yield Claim(Kind.NO_DIFFERENCE, [text], axis="firmware")


def limit_claims(findings: Findings) -> list[Claim]:
    """Return a claim for each axis on how far the lab is safe along it."""
    return [_lab_claims(findings, each)[0] for each in _worded_limits(findings)]


def further_claims(findings: Findings) -> Iterator[Claim]:
    """Yield a claim for each row of the tables of limits.

    What is only inferred gets a second claim, in the same words.
    """
    words = UntestedWords(findings.run)
    worded = _worded_limits(findings)
    for frontiers in findings.frontiers[findings.told]:
        own = _lab_claims(findings, frontiers)
        yield from own[1:] if any(frontiers is each for each in worded) else own
    for frontier in (each for frontiers in findings.frontiers for each in frontiers):
        shown = _shown(findings, [frontier], frontier.safe)
        text = safety.group_sentence(frontier, shown, words)
        yield from _claims([frontier], frontier.safe, [text], shown, safety.left_out(frontier), frontier.group)


def _lab_claims(findings: Findings, frontiers: Sequence[Frontier]) -> list[Claim]:
    run, limit, words = findings.run, lab_limit(frontiers), UntestedWords(findings.run)
    shown = _shown(findings, frontiers, limit)
    planned = findings.matrix.loc[findings.matrix["cell_id"].notna(), "device"]
    is_whole = not findings.of(finding.Kind.MISSING) and planned.nunique() == len(run.devices)
    is_whole = is_whole and not any(map(words.singles_out, findings.untested))
    lab = "the whole lab" if is_whole else "the tested part of the lab"
    if isinstance(findings, Excerpt):
        lab = "this part of the lab" if is_whole else "what was tested of this part of the lab"
    answer = limits.answer(frontiers, lab, shown)
    if findings.untested and lab not in answer[0].lower() and any(each.safe is not None for each in frontiers):
        answer.append("That holds only for what was tested.")
    sentences = list(dict.fromkeys([*answer, *words.sentences(findings.untested)]))
    sentences += [each for each in limits.conditions(frontiers, lab, shown) if each not in answer]
    leading = len(answer) if run.experiment.seeks_an_edge else 0
    return [
        replace(each, leading=leading) for each in _claims(frontiers, limit, sentences, shown, findings.untested, None)
    ]


def _shown(findings: Findings, frontiers: Sequence[Frontier], limit: float | None) -> Coverage | None:
    if limit is None and not safety.all_passed(frontiers):
        return None
    return coverage(frontiers, limit, findings.run.experiment.axes)


def _claims(
    frontiers: Sequence[Frontier],
    limit: float | None,
    sentences: Sequence[str],
    shown: Coverage | None,
    left_out: Sequence[Untested],
    group: dict[str, str | None] | None,
) -> list[Claim]:
    first = frontiers[0]
    about = (first.axis, group, first.value_at(limit), first.direction)
    if shown:
        kind = Kind.PASSED if limit is None else Kind.SAFE
        ran = Claim(kind, sentences, shown.cell_ids, shown.where, [*left_out, *shown.untested], *about)
        inferred = Claim(Kind.INFERRED, sentences, shown.inferred_ids, shown.inferred, left_out, *about)
        return [claim for claim in (ran, inferred) if claim.cell_ids] or [ran]
    stopped = [each for each in frontiers if each.safe is None and each.bound is Bound.FAILED]
    failed = [cell.cell_id for each in stopped for cell in each.cells if cell.failed]
    return [Claim(Kind.FAILED if stopped else Kind.UNKNOWN, sentences, failed, {}, left_out, *about)]


def _of_chance(findings: Findings) -> Iterator[Claim]:
    for proof in chance.worded_proofs(findings):
        cell_ids = [cell_id for share in proof.samples.shares.values() for cell_id in share.cell_ids]
        leading = 1 if len(findings.proofs) == 1 else 0  # several are summed up in the headline
        sentences = chance.proof_sentences(proof, is_alone=bool(leading))
        yield Claim(Kind.PROOF, sentences, cell_ids, group=dict(proof.samples.where), leading=leading)
    for place, found in enumerate(findings.first_bad_builds):
        sentences = chance.first_bad_sentences(found, findings.first_bad_builds, findings.basis.bisected)
        claim = Claim(Kind.FIRST_BAD_BUILD, sentences, found.cell_ids, axis=found.axis, limit=found.first_bad)
        leading = len(sentences) - 1 if place < MAX_BUILDS_LEADING else 0  # the last gives the counts
        yield replace(claim, group={"board": found.board}, leading=leading)
    experiment = findings.run.experiment
    if experiment.only_bisects and (axis := experiment.build_axis):
        for sentences, lines in chance.no_regression_sentences(findings.basis.bisected, axis):
            cell_ids = sorted(set[str]().union(*(line.cell_ids for line in lines)))
            yield Claim(Kind.NO_REGRESSION, sentences, cell_ids, axis=axis, leading=len(sentences) - 1)
    if findings.basis.crowding:
        yield Claim(Kind.CROWDING, [chance.crowding_sentence(sorted(findings.basis.crowding))])


def _inferred(findings: Findings) -> Iterator[Claim]:
    counts, cells = findings.rates, findings.run.cells
    if inferred := counts.inferred_pass + counts.inferred_fail:
        text = (
            f"{inferred:,} of {count(counts.total, 'cell')} did not run in full: the search infers that "
            f"{counts.inferred_pass:,} pass and {counts.inferred_fail:,} fail."
        )
        yield Claim(Kind.INFERRED, [text], list(cells.loc[cells["status"].isin(INFERRED), "cell_id"]))


def _coarse(findings: Findings) -> Iterator[Claim]:
    """Yield a claim on how far the short tries of an unfinished search got.

    It climbs, so the last pass is a hard one.
    """
    run = findings.run
    if not run.experiment.search:
        return
    open_ids = run.cells.loc[run.cells["status"].isin(NO_VERDICT), "cell_id"]
    attempts = with_owner(standing(run.attempts[run.attempts["short_try"]]))
    tried = attempts[attempts["cell_id"].isin(open_ids) & (attempts["status"] == Status.PASSED)]
    if len(tried):
        last = records(tried.drop_duplicates(["device", "workload"], keep="last"))
        reached = listing((f"{row['device']} {point(row, peer_axes(run))}" for row in last), 3)
        text = f"Not yet confirmed by a full run: short tries have passed as far as {reached}."
        yield Claim(Kind.UNKNOWN, [text], list(tried["cell_id"].unique()))


def _confounded(findings: Findings) -> Iterator[Claim]:
    """Yield a claim for each board whose firmware versions differ in their failures, but never ran on the same host."""
    cells = findings.run.cells
    tried = cells[cells["attempts"] > 0]
    tried = tried.assign(firmware=tried["firmware"].fillna("unknown"), failures=tried["status"].isin(FAILED_CELL))
    for board, rows in tried[["board", "host", "firmware", "failures", "cell_id"]].groupby("board"):
        shares = rows.groupby("firmware", sort=False)["failures"].mean()
        if shares.nunique() > 1 and rows.groupby("host")["firmware"].nunique().max() == 1:
            text = (
                f"Host and firmware are confounded on {board!s}, so a failure may come from either. "
                f"No host ran more than one of its versions ({listing(shares.index)})."
            )
            yield Claim(Kind.CONFOUNDED, [text], list(rows.loc[rows["failures"], "cell_id"]))
