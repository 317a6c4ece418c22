"""All that a report concludes, each claim with the cells that show it. Every format takes its sentences from here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from orchestrator.analysis.axes import Row, records, standing, with_owner
from orchestrator.analysis.outliers import FLAGGED
from orchestrator.judge.excerpt import Excerpt
from orchestrator.judge.findings import Findings
from orchestrator.judge.safe.coverage import Coverage, coverage
from orchestrator.judge.safe.frontier import Bound, Frontier, lab_limit
from orchestrator.judge.safe.untested import Untested
from orchestrator.judge.speeds import peer_axes
from orchestrator.model import finding
from orchestrator.model.plural import count
from orchestrator.model.status import FAILED_CELL, INFERRED, NO_VERDICT, Status
from orchestrator.model.words import listing, point
from orchestrator.report.sections import chance, known, machines, rates, safety, slowness
from orchestrator.report.untested import UntestedWords

MAX_NOTES = 12
RATE_CLAIMS = 2  # the largest. A section has them all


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
    text: str
    cell_ids: Sequence[str] = ()
    where: dict[str, tuple[str | None, ...]] = field(default_factory=dict)  # what `safe` and `passed` cover,
    untested: Sequence[Untested] = ()  # less these
    axis: str | None = None
    group: dict[str, str | None] | None = None  # None: it is about the lab
    limit: float | str | None = None
    direction: str | None = None

    def as_dict(self) -> Row:
        return vars(self) | {"untested": [block.as_dict() for block in self.untested]}


def conclusions(findings: Findings) -> list[Claim]:
    """The sentences under the headline."""
    claims = [*_of_chance(findings), *limit_claims(findings)]
    if findings.untested and not claims:
        text = f"Not tested: {'; '.join(UntestedWords(findings.run).some(findings.untested))}."
        claims.append(Claim(Kind.UNTESTED, text, untested=findings.untested))
    claims += [*_coarse(findings), *_inferred(findings), *_confounded(findings)]
    for each in findings.rate_differences[:RATE_CLAIMS]:
        claims.append(
            Claim(Kind.RATE, rates.difference_sentence(each), each.cell_ids, axis=each.axis, group=each.where)
        )
    claims += _of_firmware(findings)
    if passing := [each for each in known.by_reason(findings) if each.passed]:
        cell_ids = [cell_id for each in passing for cell_id in each.passed]
        claims.append(Claim(Kind.KNOWN_PASSES, known.passing_sentence(passing), cell_ids))
    if folders := findings.run.folders:
        pooled = f"This takes {count(len(folders), 'run')} together, and counts each one's cells as repeats."
        claims += [Claim(Kind.POOLED, text) for text in (pooled, *findings.run.notes[-MAX_NOTES:])]
    if text := slowness.speed_sentence(findings.outliers):
        claims.append(Claim(Kind.SPEED, text, sorted(set[str]().union(*map(findings.flagged_cells, FLAGGED)))))
    if isinstance(findings, Excerpt):
        claims.append(Claim(Kind.EXCERPT, "This is a part of the run. Its verdicts and peers are those of the whole."))
    if not findings.run.experiment.seeks_an_edge:
        claims.insert(0, Claim(Kind.VERDICT, machines.verdict_sentence(findings)))
    return claims


def _of_firmware(findings: Findings) -> Iterator[Claim]:
    """How the labels differ in speed, and in what they have shown no difference."""
    speeds, cells = findings.speed_differences, findings.cells
    for each in (speeds or [])[:RATE_CLAIMS]:
        yield Claim(Kind.SPEED, rates.speed_sentence(each), axis="firmware", group={"board": each.board})
    if not findings.run.experiment.axes.get("firmware", ())[1:]:
        return
    tried = cells[cells["status"].isin([Status.PASSED, *FAILED_CELL])]
    compared = tried[tried.groupby("device")["firmware"].transform("nunique") > 1]
    rates_differ = findings.first_bad_builds or any(each.axis == "firmware" for each in findings.rate_differences)
    alike = [name for name, is_alike in (("failure rate", not rates_differ), ("speed", speeds == [])) if is_alike]
    if alike and len(compared):
        text = (
            f"Firmware {listing(compared['firmware'].unique())}: no difference shown in {listing(alike, joint='or')}."
        )
        yield Claim(Kind.NO_DIFFERENCE, text, axis="firmware")


def limit_claims(findings: Findings) -> list[Claim]:
    """How far the lab is safe along each axis."""
    return [_lab_claims(findings, each)[0] for each in findings.frontiers[findings.told]]


def further_claims(findings: Findings) -> Iterator[Claim]:
    """One for each row of a table of limits. What a limit only infers is a claim of its own, in the same words."""
    words = UntestedWords(findings.run)
    for frontiers in findings.frontiers[findings.told]:
        yield from _lab_claims(findings, frontiers)[1:]
    for frontier in (each for frontiers in findings.frontiers for each in frontiers):
        shown = _shown(findings, [frontier], frontier.safe)
        text = safety.group_sentence(frontier, shown, words)
        yield from _claims([frontier], frontier.safe, text, shown, safety.left_out(frontier), frontier.group)


def _lab_claims(findings: Findings, frontiers: Sequence[Frontier]) -> list[Claim]:
    run, limit, words = findings.run, lab_limit(frontiers), UntestedWords(findings.run)
    shown = _shown(findings, frontiers, limit)
    planned = findings.matrix.loc[findings.matrix["cell_id"].notna(), "device"]
    whole = not findings.of(finding.Kind.MISSING) and planned.nunique() == len(run.devices)
    whole = whole and not any(map(words.singles_out, findings.untested))
    # A slow card or a narrow link spoils no point of the matrix. A reader must not take "safe" for "sound".
    failures = (each for each in findings if each.severity is finding.Severity.FAIL)
    failures = (each for each in failures if each.kind is finding.Kind.SLOW or not each.cell_ids)
    faulty = listing(name for each in failures for name in each.devices or each.hosts)
    caveats = [*words.some(findings.untested), *([f"that is no pass for {faulty}"] if shown and faulty else [])]
    text = safety.safe_sentence(frontiers, whole, shown, caveats, isinstance(findings, Excerpt))
    return _claims(frontiers, limit, text, shown, findings.untested, None)


def _shown(findings: Findings, frontiers: Sequence[Frontier], limit: float | None) -> Coverage | None:
    if limit is None and not safety.all_passed(frontiers):
        return None
    return coverage(frontiers, limit, findings.run.experiment.axes)


def _claims(
    frontiers: Sequence[Frontier],
    limit: float | None,
    text: str,
    shown: Coverage | None,
    left_out: Sequence[Untested],
    group: dict[str, str | None] | None,
) -> list[Claim]:
    first = frontiers[0]
    about = (first.axis, group, first.value_at(limit), first.direction)
    if shown:
        kind = Kind.PASSED if limit is None else Kind.SAFE
        ran = Claim(kind, text, shown.cell_ids, shown.where, [*left_out, *shown.untested], *about)
        inferred = Claim(Kind.INFERRED, text, shown.inferred_ids, shown.inferred, left_out, *about)
        return [claim for claim in (ran, inferred) if claim.cell_ids] or [ran]
    stopped = [each for each in frontiers if each.safe is None and each.bound is Bound.FAILED]
    failed = [cell.cell_id for each in stopped for cell in each.cells if cell.failed]
    return [Claim(Kind.FAILED if stopped else Kind.UNKNOWN, text, failed, {}, left_out, *about)]


def _of_chance(findings: Findings) -> Iterator[Claim]:
    for proof in chance.worded_proofs(findings):
        cell_ids = [cell_id for share in proof.samples.shares.values() for cell_id in share.cell_ids]
        yield Claim(Kind.PROOF, chance.proof_sentence(proof), cell_ids, group=dict(proof.samples.where))
    for found in findings.first_bad_builds:
        text, group = chance.first_bad_sentence(found, findings.first_bad_builds), {"board": found.board}
        yield Claim(Kind.FIRST_BAD_BUILD, text, found.cell_ids, axis=found.axis, group={**group}, limit=found.first_bad)
    experiment = findings.run.experiment
    if experiment.only_bisects and (axis := experiment.build_axis):
        for text, lines in chance.no_regression_sentences(findings.basis.bisected, axis):
            yield Claim(
                Kind.NO_REGRESSION, text, sorted(set[str]().union(*(line.cell_ids for line in lines))), axis=axis
            )
    if findings.basis.crowding:
        yield Claim(Kind.CROWDING, chance.crowding_sentence(sorted(findings.basis.crowding)))


def _inferred(findings: Findings) -> Iterator[Claim]:
    counts, cells = findings.rates, findings.run.cells
    if inferred := counts.inferred_pass + counts.inferred_fail:
        text = (
            f"{inferred:,} of {count(counts.total, 'cell')} did not run in full: the search infers that "
            f"{counts.inferred_pass:,} pass and {counts.inferred_fail:,} fail."
        )
        yield Claim(Kind.INFERRED, text, list(cells.loc[cells["status"].isin(INFERRED), "cell_id"]))


def _coarse(findings: Findings) -> Iterator[Claim]:
    """Of a search that was cut short. It climbs, so its last short try that passed is a hard one."""
    run = findings.run
    if not run.experiment.search:
        return
    open_ids = run.cells.loc[run.cells["status"].isin(NO_VERDICT), "cell_id"]
    attempts = with_owner(standing(run.attempts[run.attempts["short_try"]]))
    tried = attempts[attempts["cell_id"].isin(open_ids) & (attempts["status"] == Status.PASSED)]
    if len(tried):
        last = records(tried.drop_duplicates(["device", "workload"], keep="last"))
        reached = listing((f"{row['device']} {point(row, peer_axes(run))}" for row in last), 6)
        text = f"Not yet confirmed by a full run: short tries have passed as far as {reached}."
        yield Claim(Kind.UNKNOWN, text, list(tried["cell_id"].unique()))


def _confounded(findings: Findings) -> Iterator[Claim]:
    """A board whose firmware versions differ in their failures, and share no host."""
    cells = findings.run.cells
    tried = cells[cells["attempts"] > 0]
    tried = tried.assign(firmware=tried["firmware"].fillna("unknown"), failures=tried["status"].isin(FAILED_CELL))
    for board, rows in tried[["board", "host", "firmware", "failures", "cell_id"]].groupby("board"):
        shares = rows.groupby("firmware", sort=False)["failures"].mean()
        if shares.nunique() > 1 and rows.groupby("host")["firmware"].nunique().max() == 1:
            text = (
                f"Host and firmware are confounded on {board!s}: no host ran more than one of its versions "
                f"({listing(shares.index)}), so a failure may come from either."
            )
            yield Claim(Kind.CONFOUNDED, text, list(rows.loc[rows["failures"], "cell_id"]))
