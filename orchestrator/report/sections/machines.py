"""Each machine's verdict, in words."""

from collections import defaultdict
from dataclasses import replace

from orchestrator.analysis.axes import Row
from orchestrator.judge.findings import Findings
from orchestrator.judge.verdicts import FAIL, INCOMPLETE, PASS, WORST_FIRST, Machine
from orchestrator.model.finding import Finding, Kind, Severity
from orchestrator.model.words import listing, natural, one_line
from orchestrator.report.sections.section import Section, TextTable

MAX_REASONS, MAX_REASON_CHARS = 8, 300
_SAID_ELSEWHERE = (Kind.FIRMWARE, Kind.SENSOR_ALARM, Kind.SLOW_LINK, Kind.POWER_LIMIT)


def reasons(machine: Machine) -> list[str]:
    """Return the reasons for a machine's verdict, the worst first.

    A machine that passes may have remarks. A host gets its own reasons, and the first of each of its devices.
    """
    found = [each for each in machine.findings if each.kind not in _SAID_ELSEWHERE]
    if machine.device:
        texts = [each.text.removeprefix(f"{machine.device}: ") for each in found]
    else:
        first: dict[object, Finding] = {}
        for each in (each for each in found if _concerns_its_host(each)):
            first.setdefault(each.devices if len(each.devices) == 1 else each.text, each)
        texts = [each.text.removeprefix(f"{machine.host}: ") for each in first.values()]
    texts = list(dict.fromkeys(texts))
    more = [f"and {len(texts) - MAX_REASONS:,} more"] if len(texts) > MAX_REASONS else []
    return [*(one_line(text, MAX_REASON_CHARS) for text in texts[:MAX_REASONS]), *more]


def _concerns_its_host(finding: Finding) -> bool:
    is_remark = finding.severity is Severity.NOTE and finding.kind is not Kind.LEFT_OUT
    return finding.kind is not Kind.SHARED_FAULT and not (is_remark and finding.devices)


def machine_record(machine: Machine) -> Row:
    own: Row = {"device": machine.device} if machine.device else {}
    own |= {"replaced_by": machine.replaced_by} if machine.replaced_by else {}
    return own | {"host": machine.host, "verdict": machine.verdict, "reasons": reasons(machine)}


def unjudged_speed(findings: Findings) -> str:
    wholly = (each for each in findings.of(Kind.SPEED_UNJUDGED) if not each.figures["in_part"])
    names = [name for each in wholly for name in each.devices or each.hosts]
    if not names:
        return ""
    return "speed was not judged" + (
        "" if len(names) == findings.outliers["device"].nunique() else f" on {listing(names)}"
    )


def verdict_sentence(findings: Findings) -> str:
    names = {verdict: [each.host for each in findings.hosts if each.verdict == verdict] for verdict in WORST_FIRST}
    parts = [
        f"{listing(found, 6)} {many if len(found) > 1 else one}"
        for verdict, one, many in ((FAIL, "fails", "fail"), (INCOMPLETE, "is incomplete", "are incomplete"))
        if (found := names[verdict])
    ]
    if found := names[PASS]:
        parts.append(f"{len(found):,} hosts pass" if len(found) > 1 else f"{found[0]} passes")
    failed = (str(each.device) for each in findings.devices if each.verdict == FAIL and not each.replaced_by)
    # Where a build is to blame, the cards that showed it are not.
    blames_a_build = {device for each in findings.first_bad_builds for device in each.devices}
    failing = listing((device for device in failed if device not in blames_a_build), 6)
    unjudged = f", but {words}" if (words := unjudged_speed(findings)) else ""
    return f"Verdict: {'; '.join(parts)}{unjudged}." + (f" At fault: {failing}." if failing else "")


def _deciding(host: Machine) -> Machine:
    """Cut a failing host's findings to one failure of each card and one of the host. Other sections have the rest."""
    if host.verdict != FAIL:
        return host
    first: dict[tuple[str, ...], Finding] = {}
    for each in sorted(host.findings, key=lambda each: each.kind is not Kind.FULL_LOAD):
        if each.severity is Severity.FAIL:
            first.setdefault(each.devices if len(each.devices) == 1 else (), each)
    return replace(host, findings=list(first.values()))


def verdict_section(findings: Findings) -> Section:
    hosts = sorted(findings.hosts, key=lambda each: (WORST_FIRST.index(each.verdict), natural(each.host)))
    verdicts: dict[str, list[str]] = defaultdict(list)
    for device in (each for each in findings.devices if not each.replaced_by):
        verdicts[device.host].append(device.verdict)
    rows = [[h.host, h.verdict, f"{verdicts[h.host].count(PASS)} of {len(verdicts[h.host])}"] for h in hosts]
    points = [f"{host.host}: {reason}" for host in hosts for reason in reasons(_deciding(host))]
    return Section("Machines", points, TextTable(["host", "verdict", "devices that pass"], rows))
