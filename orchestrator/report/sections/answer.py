"""The headline, which answers the question that a run asks, and the conditions beneath it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.judge.basis import CLOSED, KNOWN
from orchestrator.judge.excerpt import Excerpt
from orchestrator.judge.findings import Findings
from orchestrator.judge.safe.frontier import Bound
from orchestrator.judge.verdicts import FAIL, INCOMPLETE, PASS
from orchestrator.model.errors import ExitCode
from orchestrator.model.finding import Finding, Kind, Severity
from orchestrator.model.plural import count
from orchestrator.model.words import as_sentence, fitting, listing, natural
from orchestrator.report.sections import chance, claims, machines
from orchestrator.report.sections.faults import Fault, common_failures, common_sentences, worst_faults
from orchestrator.report.sections.gaps import cordon_phrases, gap_phrases
from orchestrator.report.sections.section import sentence
from orchestrator.results.cells import Closed

MAX_CULPRITS = 8  # each culprit is also listed among its machines' reasons
MAX_FAULTS_WORDED = 3
MAX_HOSTS_NAMED = 6
# These claims are left out of a bisection. Its own counts say the same, and a pass at one of its steps is no claim
# about that build.
_BESIDE_THE_POINT_OF_A_BISECTION = (claims.Kind.INFERRED, claims.Kind.RATE, claims.Kind.NO_DIFFERENCE)


@dataclass(frozen=True)
class Answer:
    headline: str
    conditions: list[str]
    claims: list[claims.Claim]


def answer(findings: Findings) -> Answer:
    found, experiment = claims.conclusions(findings), findings.run.experiment
    unsaid = (claims.Kind.VERDICT, *(_BESIDE_THE_POINT_OF_A_BISECTION if experiment.only_bisects else ()))
    conditions = _grounds(findings.of(Kind.CULPRIT)[:MAX_CULPRITS], is_named=not experiment.is_acceptance)
    conditions += chance.left_on_bad_firmware(findings)
    for each in found:
        # The limit already says that a harder grid fails more often.
        is_plain = each.kind is claims.Kind.RATE and each.axis in experiment.searched_axes and each.axis != "firmware"
        said = 1 if each.kind is claims.Kind.PROOF else each.leading  # the headline sums several proofs up
        conditions += () if each.kind in unsaid or is_plain else each.sentences[said:]
    leading = chance.proofs_answer(findings.proofs) if len(findings.proofs) > 1 else []
    leading += [text for each in found for text in each.sentences[: each.leading]]
    sentences = dict.fromkeys(_headline(findings, leading))
    return Answer(
        " ".join(sentences) or _tally_alone(findings),
        [each for each in dict.fromkeys(conditions) if each not in sentences],
        found,
    )


def _tally_alone(findings: Findings) -> str:
    """Return the headline for a part of a run that says nothing about any machine."""
    return f"{findings.rates.passed:,} of {count(findings.rates.total, 'cell')} passed."


def _grounds(culprits: Sequence[Finding], *, is_named: bool) -> list[str]:
    """Return a sentence on each culprit. A lone culprit that the headline names is not named again."""
    if is_named and len(culprits) == 1 and not culprits[0].known:
        return [sentence(culprits[0]).replace(f"{culprits[0].figures['subject']} at fault", "Shown", 1)]
    return list(map(sentence, culprits))


def _headline(findings: Findings, leading: Sequence[str]) -> Iterator[str]:
    """Yield the sentences of the headline: the answer, and then whatever else decides the exit code."""
    rates, is_acceptance = findings.rates, findings.run.experiment.is_acceptance
    if findings.cells.empty or 0 < rates.unsupported == rates.total:
        why = cordon_phrases(findings) or ["no cell was planned"]
        yield f"Nothing ran: {'every cell is unsupported' if rates.total else why[0]}."
        return
    if findings.exit_code is ExitCode.CLEAN:  # then a nightly job's reader needs nothing else
        yield from _known(findings)
    if is_acceptance:  # nobody reads on after the word "accept"
        yield from _suspects(findings)
    yield from leading
    failures = _not_answered(findings) if leading else [each for each in findings if each.severity is Severity.FAIL]
    if not is_acceptance and (named := [each for each in failures if "subject" in each.figures]):
        yield from _culprits(named)
        explained = {cell_id for each in named for cell_id in each.cell_ids}
        failures = [each for each in failures if "subject" not in each.figures and explained.isdisjoint(each.cell_ids)]
    common = common_failures(findings, _of_no_known_cause(failures))
    is_common = set(common["cell_id"]).__contains__
    faults = worst_faults(
        findings, [e for e in failures if e.kind is not Kind.FAILED_CELL or not is_common(e.cell_ids[0])]
    )
    gaps = [each for each in findings if each.severity is Severity.INCOMPLETE]
    yield from common_sentences(findings, common)
    if leading:
        yield from _each_fault(faults)
        yield from (f"{each}." for each in cordon_phrases(findings))  # the answer may not hold for those devices
    elif not (findings.devices and all(each.replaced_by for each in findings.devices)):
        yield from _machines(findings, faults, has_common=not common.empty)
        yield from _failing_elsewhere(findings, [each for each in findings if each.severity is Severity.FAIL])
        if len(common) == rates.failed > 0 and rates.passed and not (faults or gaps or rates.inferred_fail):
            yield "Everything else passed."
    yield from _replacements(findings)
    yield from _suspects(findings)
    if by_chance := len(findings.of(Kind.BY_CHANCE)):
        yield f"{count(by_chance, 'job')} failed by chance."
    yield from _known(findings)
    yield from _incomplete(findings, gaps, by_host=not leading)
    if unjudged := machines.unjudged_speed(findings):
        yield as_sentence(unjudged)


def _not_answered(findings: Findings) -> list[Finding]:
    """Return the failures that a limit, a proof or a bisection does not account for."""
    frontiers = (each for own in findings.frontiers[findings.told] for each in own if each.bound is Bound.FAILED)
    placed = {cell.cell_id for each in frontiers for cell in each.cells if cell.failed}
    lines = findings.basis.bisected if findings.run.experiment.only_bisects else ()
    placed.update(*(line.cell_ids for line in lines if line.first_bad or line.unchanged))
    placed.update(*(share.cell_ids for proof in findings.proofs for share in proof.samples.shares.values()))
    return [
        each
        for each in findings
        if each.severity is Severity.FAIL
        and each.kind is not Kind.REFUTED
        and not (each.kind is Kind.FAILED_CELL and each.cell_ids[0] in placed)
    ]


def _of_no_known_cause(failures: Sequence[Finding]) -> set[str]:
    """Return the ids of the failed cells that no finding about a machine explains."""
    explained = {
        cell_id for each in failures if each.kind in (Kind.FULL_LOAD, Kind.CULPRIT) for cell_id in each.cell_ids
    }
    return {each.cell_ids[0] for each in failures if each.kind is Kind.FAILED_CELL} - explained


def _culprits(named: Sequence[Finding]) -> list[str]:
    said = (f"{each.figures['subject']} {'at fault' if each.kind is Kind.CULPRIT else 'slow'}." for each in named)
    sentences = list(dict.fromkeys(said))
    if (more := len(sentences) - MAX_FAULTS_WORDED) > 1:
        return [*sentences[:MAX_FAULTS_WORDED], f"So are {more:,} more."]
    return sentences


def _each_fault(faults: Sequence[Fault]) -> list[str]:
    if len(faults) <= MAX_FAULTS_WORDED:
        return [each.sentence for each in faults]
    return [f"{listing(each.device or each.host or 'a job' for each in faults)} have faults of their own."]


def _machines(findings: Findings, faults: Sequence[Fault], *, has_common: bool) -> Iterator[str]:
    """Yield the hosts' verdicts, such as "Accept h1 and h2. Send back h3 (SN32: 10% slow)."

    Only an acceptance is worded so, since only the built-in tests can tell that a machine must go back.
    """
    by_host = defaultdict(list)
    for each in faults:
        by_host[each.host].append(each)
    yield from (each.sentence for each in by_host.pop(None, ()))
    passing, failing = _hosts(findings, PASS), {str(host): own for host, own in by_host.items()}
    if not findings.run.experiment.is_acceptance:
        if len(failing) == 1:
            ((host, own),) = failing.items()
            yield fitting(*(f"{host} fails ({_labels(own, most)})." for most in (2, 1, 0)))
        elif failing:
            yield fitting(*(f"{names} fail." for names in _with_faults(failing)))
        if passing:
            yield f"{_some_hosts(passing, findings)} {'pass' if len(passing) > 1 else 'passes'}."
        return
    if passing:
        yield f"Accept {_some_hosts(passing, findings, 'all')}."
    if failing:
        yield fitting(*(f"Send back {names}." for names in _with_faults(failing)))
    if has_common and (others := [host for host in _hosts(findings, FAIL) if host not in failing]):
        yield f"Do not accept {listing(others, MAX_HOSTS_NAMED)} until that is explained."


def _failing_elsewhere(findings: Findings, failures: Sequence[Finding]) -> Iterator[str]:
    """Yield a sentence on the hosts that fail only in cells that this part of the run does not show."""
    named = {host for each in failures for host in each.hosts}
    if isinstance(findings, Excerpt) and (hosts := [host for host in _hosts(findings, FAIL) if host not in named]):
        if findings.rates.passed == findings.rates.total:
            yield "All that is shown here passed."
        yield f"{listing(hosts, MAX_HOSTS_NAMED)} {'fail' if len(hosts) > 1 else 'fails'} in another part of the run."


def _replacements(findings: Findings) -> Iterator[str]:
    gone = [each for each in findings.devices if each.replaced_by]
    if len(gone) > 1:
        yield f"{listing(each.device for each in gone)} were replaced."
    elif gone:
        what = "failed, and was" if gone[0].verdict == FAIL else "was"
        yield f"{gone[0].device} {what} replaced by {gone[0].replaced_by}."


def _hosts(findings: Findings, verdict: str) -> list[str]:
    return sorted((each.host for each in findings.hosts if each.verdict == verdict), key=natural)


def _some_hosts(hosts: Sequence[str], findings: Findings, every: str = "All") -> str:
    if len(hosts) <= MAX_HOSTS_NAMED:
        return listing(hosts, MAX_HOSTS_NAMED)
    return f"{every} {len(hosts):,} hosts" if len(hosts) == len(findings.hosts) else f"{len(hosts):,} hosts"


def _with_faults(failing: dict[str, list[Fault]]) -> Iterator[str]:
    """Yield ever shorter ways to list the hosts with their faults."""
    if len(failing) <= MAX_HOSTS_NAMED:
        for most in (2, 1):
            yield listing((f"{host} ({_labels(own, most)})" for host, own in failing.items()), MAX_HOSTS_NAMED)
    yield listing(failing, 2 * MAX_HOSTS_NAMED)


def _labels(faults: Sequence[Fault], most: int) -> str:
    if len(faults) <= most:
        return "; ".join(each.label for each in faults)
    return count(len(faults), "faulty card" if all(each.device for each in faults) else "fault")


def _suspects(findings: Findings) -> list[str]:
    """Return a sentence on the suspect machines. They set no exit code, but nobody should accept one unawares."""
    slow = {name for each in findings.of(Kind.SLOW) for name in each.devices}
    found = (each for each in findings.of(Kind.SUSPECT) if each.severity is Severity.NOTE and not each.known)
    faults = worst_faults(findings, [each for each in found if slow.isdisjoint(each.devices)])
    whole_hosts = {each.host for each in faults if not each.device}
    faults = [each for each in faults if not (each.device and each.host in whole_hosts)]
    if len(faults) > 1:
        return [f"{listing(each.device or each.host or 'a job' for each in faults)} may be slow: measure them again."]
    return [f"{each.sentence.removesuffix('.')}: measure it again." for each in faults]


def _known(findings: Findings) -> Iterator[str]:
    """Yield a sentence on the known failures. A replaced card's are left out, since nobody knew of them beforehand."""
    excused = findings.failed_cells[
        findings.failed_cells[KNOWN].notna() & (findings.failed_cells[CLOSED] != Closed.REPLACED)
    ]
    if len(excused):
        new, cells = len(findings.new_failures), count(len(excused), "cell")
        if findings.exit_code is ExitCode.FINDING or new:
            yield f"{cells} also failed as known."
        else:
            yield f"No failure is new: {cells} failed as known."


def _incomplete(findings: Findings, gaps: Sequence[Finding], *, by_host: bool) -> Iterator[str]:
    """Yield sentences on what is still open. An acceptance leaves out what is open on a host that goes back anyway."""
    hosts = _hosts(findings, INCOMPLETE) if by_host else []
    if findings.run.experiment.is_acceptance and not findings.run.driving:
        failing = set(_hosts(findings, FAIL))
        gaps = [
            each for each in gaps if not (each.hosts and failing.issuperset(each.hosts) and not findings.run.driving)
        ]
    why = gap_phrases(findings, gaps) or gap_phrases(findings, findings.of(Kind.LEFT_OUT) if hosts else ())
    if findings.run.driving:
        opening = "The run is not finished"
    elif hosts and all(set(hosts).issuperset(each.hosts) for each in gaps if each.kind is Kind.NO_VERDICT):
        opening = f"{_some_hosts(hosts, findings)} {'are' if len(hosts) > 1 else 'is'} incomplete"
    elif why or hosts:
        opening = "The run is incomplete"
    else:
        return
    yield fitting(*(f"{opening}: {listing(why, most)}." for most in (4, 3, 2))) if why else f"{opening}."
    yield from map(sentence, findings.of(Kind.DRIVER_DIED)[:1])
