"""What a list of findings comes to: an exit code, and a verdict for each machine."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.model.errors import ExitCode
from orchestrator.model.finding import Finding, Kind, Severity

FAIL, INCOMPLETE, PASS = WORST_FIRST = ("fail", "incomplete", "pass")


def exit_code(findings: Iterable[Finding]) -> ExitCode:
    severities = {each.severity for each in findings}
    if Severity.FAIL in severities:
        return ExitCode.FINDING
    return ExitCode.INCOMPLETE if Severity.INCOMPLETE in severities else ExitCode.CLEAN


@dataclass
class Machine:
    """A host, or one of its devices. It is incomplete until it is shown to pass."""

    host: str
    device: str | None = None
    is_shown: bool = False  # it was tested, and was left out of nothing
    findings: list[Finding] = field(default_factory=list)
    replaced_by: str | None = None

    @property
    def verdict(self) -> str:
        if self.replaced_by:  # a replaced card's failures are excused for its host, but still fail the card
            return FAIL if any(each.unexcused is Severity.FAIL for each in self.findings) else INCOMPLETE
        code = exit_code(self.findings)
        return FAIL if code is ExitCode.FINDING else PASS if self.is_shown and not code else INCOMPLETE


def machines(
    hosts: Iterable[str],
    devices: Iterable[tuple[str, str]],
    tested: Collection[str],
    findings: Sequence[Finding],
    replaced: Mapping[str, str],
) -> tuple[list[Machine], list[Machine]]:
    """Return the machines of the hosts, and those of the devices.

    `devices` are pairs of a host and a device. `tested` has the devices on which a cell ran.
    """
    left_out = {device for each in findings if each.kind is Kind.LEFT_OUT for device in each.devices}
    of_device = {
        name: Machine(host, name, name in tested and name not in left_out, [], replaced.get(name))
        for host, name in devices
    }
    present = [each for each in of_device.values() if not each.replaced_by]
    shown = {each.host for each in present} - {each.host for each in present if not each.is_shown}
    of_host = {name: Machine(name, None, name in shown) for name in hosts}
    for finding in findings:
        for name in finding.devices:
            of_device[name].findings.append(finding)
        # Across several runs, a device may have moved to another host. Its finding then goes with it.
        for name in dict.fromkeys([of_device[each].host for each in finding.devices] or finding.hosts):
            of_host[name].findings.append(finding)
    return list(of_host.values()), list(of_device.values())
