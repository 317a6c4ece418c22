"""The one way from a run to its findings."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from orchestrator.judge.basis import Basis
from orchestrator.judge.checks import CHECKS
from orchestrator.judge.checks.chance import reweighed
from orchestrator.judge.checks.culprits import reassigned
from orchestrator.judge.findings import Findings
from orchestrator.judge.policy import weighed
from orchestrator.judge.verdicts import PASS, exit_code
from orchestrator.model.finding import Finding, Kind, Severity
from orchestrator.results.run import Run


def assess(run: Run) -> Findings:
    basis = Basis.of(run)
    seen = (each for check in CHECKS for each in check(basis))
    found = _weighed(run, _with_hosts(basis, _past_replacements(basis, reweighed(basis, reassigned(basis, seen)))))
    found += _weighed(run, _untested(Findings(basis, found)))
    return Findings(basis, sorted(found, key=lambda each: list(Severity).index(each.severity)))


def _with_hosts(basis: Basis, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Give each finding the hosts of its devices, since the members of a job may lie on several hosts."""
    for each in findings:
        if basis.run.experiment.spans_hosts and each.devices and basis.host_of.keys() >= set(each.devices):
            yield replace(each, hosts=tuple(dict.fromkeys(basis.host_of[device] for device in each.devices)))
        else:
            yield each


def _past_replacements(basis: Basis, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Mark the findings against a replaced card as known, so that they stay on record but no longer fail its host."""
    for each in findings:
        gone = [device for device in each.devices if device in basis.replaced]
        # A finding about a link or a set no longer applies once any one of its cards has gone.
        is_theirs = len(gone) == len(each.devices) or each.kind in (Kind.CULPRIT, Kind.SLOW, Kind.SUSPECT)
        if gone and is_theirs and not each.known and each.kind is not Kind.REPLACED:
            yield replace(each, known=f"{gone[0]} was replaced by {basis.replaced[gone[0]]}")
        else:
            yield each


def _weighed(run: Run, findings: Iterable[Finding]) -> list[Finding]:
    distinct = {(each.kind, each.text, each.hosts, each.devices, each.cell_ids): each for each in findings}
    return [weighed(each, fail_on_suspect=run.fail_on_suspect) for each in distinct.values()]


def _untested(so_far: Findings) -> Iterator[Finding]:
    """Yield a finding for each machine that does not pass and has none that says why, whatever the checks missed."""
    hosts_with_devices = {device.host for device in so_far.devices}
    for machine in (*so_far.devices, *(host for host in so_far.hosts if host.host not in hosts_with_devices)):
        has_cause = exit_code(machine.findings) or any(each.kind is Kind.LEFT_OUT for each in machine.findings)
        if machine.verdict != PASS and not (has_cause or machine.replaced_by):
            text = f"{machine.device or machine.host}: nothing was tested on it"
            yield Finding(Kind.NOTHING_TESTED, text, (machine.host,), (machine.device,) if machine.device else ())
    if not (so_far.rates.passed or so_far.rates.failed or so_far.exit_code):
        yield Finding(Kind.NOTHING_TESTED, "No cell has run")
