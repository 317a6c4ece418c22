"""What a report on a run says, whatever its format."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from orchestrator.analysis.axes import Row, records
from orchestrator.analysis.speeds import POWER_LIMIT
from orchestrator.judge.findings import Findings
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.columns import FAMILY
from orchestrator.model.finding import Finding, Kind, Severity
from orchestrator.model.plural import count
from orchestrator.model.status import Status
from orchestrator.model.suite import TEST
from orchestrator.model.words import listing, natural, one_line, percent, point
from orchestrator.report.sections import chance, claims, device_limits, known, machines, safety_tables, slowness
from orchestrator.report.sections.rates import rate_section, speeds_section
from orchestrator.report.sections.section import Section
from orchestrator.report.untested import UntestedWords
from orchestrator.results.run import Run

MAX_REASON = 240
MAX_CULPRITS = 8  # in the conclusion. Each is among its machines' reasons too
FIRMWARE = (Kind.FLASH_FAILED, Kind.NOT_RESTORED, Kind.FIRMWARE)
HARDWARE = (Kind.FELL_SICK, Kind.NARROW_LINK, Kind.SLOW_LINK, Kind.POWER_LIMIT)
# What the headline says of the machines that have each kind of finding: of one, and of several.
_OF_MACHINES = {
    Kind.SLOW: ("is slow", "are slow"),
    Kind.SUSPECT: ("is suspect", "are suspect"),
    Kind.NO_SPEED: ("gave no speed", "gave no speed"),
    Kind.FELL_SICK: ("fell sick", "fell sick"),
    Kind.NARROW_LINK: ("has a narrow PCIe link", "have narrow PCIe links"),
    Kind.ODD_OUTPUT: ("gives an odd output", "give odd outputs"),
    Kind.FULL_LOAD: ("suffers under full load", "suffer under full load"),
    Kind.UNHEALTHY: ("is in quarantine", "are in quarantine"),
    Kind.UNCHECKED: ("is not shown to be sound", "are not shown to be sound"),
    Kind.UNSUPPORTED: ("missed a workload", "missed a workload"),
    Kind.NOTHING_TESTED: ("was not tested", "were not tested"),
}
_OF_THE_RUN = {
    Kind.CULPRIT: "a culprit is named",
    Kind.NOT_ISOLATED: "some members are neither blamed nor cleared",
    Kind.REFUTED: "the rate is refuted",
    Kind.UNDECIDED: "the question is undecided",
    Kind.NOT_BUILT: "some values did not build",
    Kind.NEVER_BEGAN: "a workload never began",
    Kind.PARTIAL_LOAD: "full load was not reached",
    Kind.OUTPUT_UNJUDGED: "some outputs could not be judged",
    Kind.KILLED_HOST: "a host died again and again",
    Kind.MISSING: "part of the lab is missing",
    Kind.LIMIT_UNCHECKED: "a speed limit was not checked",
    Kind.FLASH_FAILED: "a flash has blocked its host",
    Kind.NOT_RESTORED: "firmware was not restored",
}


def headline(findings: Findings) -> str:
    rates = findings.rates
    cells = count(rates.total, "cell")
    if not rates.total:
        return "Nothing ran: no cell was planned."
    if rates.failed:
        parts = [f"{rates.failed:,} of {cells} failed{_how_many_new(findings)}"]
    elif rates.passed == rates.total:
        parts = ["The one cell passed" if rates.total == 1 else f"All {cells} passed"]
    elif rates.inferred_pass:
        parts = [f"{rates.passed:,} of {cells} passed", f"{rates.inferred_pass:,} more by inference", "none failed"]
    elif rates.unsupported == rates.total:
        parts = ["Nothing ran: every cell is unsupported"]
    elif not rates.passed:
        parts = ["The one cell has no verdict" if rates.total == 1 else f"None of {cells} passed or failed"]
    else:
        parts = [f"{rates.passed:,} of {cells} passed", "none failed"]
    if rates.without_verdict and (rates.passed or rates.failed):
        parts.append(f"{rates.without_verdict:,} {'has' if rates.without_verdict == 1 else 'have'} no verdict")
    troubles, ending = list(_troubles(findings)), "".join(f" {sentence(e)}" for e in findings.of(Kind.DRIVER_DIED)[:1])
    if unjudged := machines.unjudged_speed(findings):
        ending += f" {unjudged[0].upper()}{unjudged[1:]}."
    if rates.passed == rates.total and troubles:
        return f"{parts[0]}, but {listing(troubles)}.{ending}"
    return f"{listing([*parts, *troubles], limit=9)}.{ending}"


def _troubles(findings: Findings) -> Iterator[str]:
    unmeasured, named = slowness.unmeasured_metrics(findings.outliers), set[str]()
    for kind, (one, many) in _OF_MACHINES.items():
        found = [each for each in findings.of(kind) if not each.known and each.figures.get("metric") not in unmeasured]
        of_hosts = [each for each in found if not each.devices or each.figures.get("whole_host")]
        hosts = {host for each in of_hosts for host in each.hosts}
        devices = {device for each in found for device in each.devices} - {d for each in of_hosts for d in each.devices}
        if kind in (Kind.SLOW, Kind.SUSPECT, Kind.NO_SPEED):  # each is counted once, under the worst of these
            hosts, devices, named = hosts - named, devices - named, named | hosts | devices
        for noun, names in (("host", hosts), ("device", devices)):
            if names:
                yield f"{count(len(names), noun)} {one if len(names) == 1 else many}"
    if unmeasured:
        yield f"{listing(unmeasured)} {'have' if unmeasured[1:] else 'has'} no value"
    yield from (text for kind, text in _OF_THE_RUN.items() if any(not each.known for each in findings.of(kind)))


def _how_many_new(findings: Findings) -> str:
    new = len(findings.new_failures)
    if by_chance := len(findings.of(Kind.BY_CHANCE)):
        return f" ({by_chance:,} by chance)"
    known = findings.rates.failed - new
    return "" if not known else f" ({new:,} new, {known:,} known)" if new else " (known, and nothing new)"


def sentence(finding: Finding) -> str:
    return one_line(finding.text if finding.text.endswith((".", "?")) else f"{finding.text}.")


def gaps(findings: Findings) -> list[str]:
    """What leaves the run incomplete, beside cells without a verdict and speeds without a value."""
    apart = (Kind.NO_VERDICT, Kind.NO_SPEED, Kind.SHARED_FAULT, Kind.AWAITS_PEERS, Kind.FAILED_UNDECIDED)
    found = (each for each in findings if each.severity is Severity.INCOMPLETE and each.kind not in apart)
    return [each.text if each.kind is Kind.MISSING else sentence(each) for each in found]


def conclusions(findings: Findings) -> list[str]:
    return [
        *map(sentence, findings.of(Kind.CULPRIT)[:MAX_CULPRITS]),
        *(claim.text for claim in claims.conclusions(findings)),
    ]


def simulated_notice(run: Run) -> str:
    simulated, total = int(run.devices["simulated"].sum()), len(run.found_devices)
    if not simulated:
        return ""
    if simulated == total:
        return "SIMULATED: these results come from a model, not from hardware."
    return f"SIMULATED: {simulated} of these {total} devices are a model, not hardware."


def tally(findings: Findings) -> str:
    rates = findings.rates
    counts = ", ".join(f"{amount:,} {status}" for status, amount in rates.counts.items())
    text = f"Cells: {counts or 'none'}."
    # A search seeks failures out, so a share of its cells would mislead.
    if rates.of_ran is None or rates.passed == rates.total or findings.run.experiment.search:
        return text
    if rates.of_ran == rates.of_all:
        return f"{text} Pass rate: {percent(rates.of_all)}."
    return f"{text} Pass rate: {percent(rates.of_ran)} of those that ran, {percent(rates.of_all)} of all."


def cell_name(row: Row, axes: list[str]) -> str:
    return point(row, axes) + (f" #{row['repeat']}" if row["repeat"] > 1 else "")


def outcome(row: Row) -> str:
    """hung at iteration 31,200, device lost"""
    text = str(row["status"])
    if row["failed_at_iteration"] is not None:
        text += f" at iteration {row['failed_at_iteration']:,}"
    return text + (", device lost" if row["device_lost"] else "")


def failure_section(findings: Findings, limit: int) -> Section:
    """Each kind of failure gets a turn, so that one mismatch is not buried under a hundred hangs."""
    failed, axes = findings.new_failures, peer_axes(findings.run)
    turn = failed.groupby(["first_failure", "device_lost"]).cumcount()
    points = [
        f"{row['device']} {cell_name(row, axes)}: {outcome(row)}: "
        f"{one_line(row['reason'] or 'no reason given', MAX_REASON)} [{row['cell_id']}]"
        for row in records(failed[failed.index.isin(turn.sort_values(kind="stable").index[:limit])])
    ]
    if len(failed) > limit:
        points.append(f"... and {len(failed) - limit:,} more.")
    return Section("New failures" if len(failed) < findings.rates.failed else "Failures", points)


def odd_device_section(findings: Findings) -> Section:
    kinds = (Kind.FELL_SICK, Kind.NARROW_LINK, Kind.FULL_LOAD, Kind.ODD_OUTPUT, Kind.UNHEALTHY, Kind.KILLED_HOST)
    points = [sentence(each) for kind in kinds for each in findings.of(kind)]
    lone = findings.lone_failures
    lone = lone[~lone["cell_id"].isin(findings.cells_named(Kind.FULL_LOAD)["cell_id"])]
    by_device = defaultdict(list)
    for row in records(lone):
        by_device[row["device"]].append(row)
    for device, rows in sorted(by_device.items(), key=lambda item: (-len(item[1]), natural(item[0]))):
        first = min(rows, key=lambda row: (row["cores"] or 0, -row["peers_passed"]))
        points.append(
            f"{device} failed {count(len(rows), 'cell')} that its peers pass"
            f"{', such as' if rows[1:] else ':'} {point(first, [axis for axis in findings.axes if axis in first])} "
            f"({first['peers_passed']} of {count(first['peers'], 'peer')} passed)."
        )
    for (device, failures), named in findings.chips_at_fault.groupby(["device", "failures"]):
        which = listing((f"chip {row['chip']} ({row['named']:,})" for row in records(named)), 8)
        points.append(f"{device}: of its failed attempts ({failures:,}), the fault is on {which}.")
    # Where power limits differ, the section on speed names them.
    power = () if findings.outliers.get(POWER_LIMIT, pd.Series()).nunique() > 1 else (Kind.POWER_LIMIT,)
    points += map(sentence, findings.of(Kind.SLOW_LINK, *power, Kind.SENSOR_ALARM, Kind.RECOVERED, Kind.HOST_LOST))
    return Section("Devices to look at", points)


def second_try_section(findings: Findings) -> Section:
    failed, axes = findings.new_failures, peer_axes(findings.run)
    rows = records(failed[failed["cell_id"].isin(findings.second_tries)])
    points = [
        f"{cell_name(row, axes)} failed on {row['device']}. {findings.second_tries[row['cell_id']]}." for row in rows
    ]
    return Section("On a second device", points)


def open_section(findings: Findings) -> Section:
    owed = findings.cells_named(Kind.NO_VERDICT, severity=Severity.INCOMPLETE)
    return Section("Still unknown", [*map(one_line, gaps(findings)), *_by_reason(owed)])


def _by_reason(cells: pd.DataFrame) -> list[str]:
    groups = defaultdict(list)
    for row in records(cells[["status", "reason", "device", *([TEST] if FAMILY in cells else [])]]):
        groups[row["status"], row["reason"]].append(row)
    points = []
    for (status, reason), rows in sorted(groups.items(), key=lambda item: -len(item[1])):
        where = f"on {listing((row['device'] for row in rows), 3)}"
        if tests := [row[TEST] for row in rows if row.get(TEST)]:
            where += f" ({listing(tests, 2)})"
        points.append(
            f"{count(len(rows), 'cell')} {status} {where}: {one_line(reason or 'no reason given', 2 * MAX_REASON)}"
        )
    return points


def opening_sections(findings: Findings) -> list[Section]:
    """Before any map of the cells."""
    return [] if findings.run.experiment.seeks_an_edge else [machines.verdict_section(findings)]


def leading_sections(findings: Findings) -> list[Section]:
    words, speeds = UntestedWords(findings.run), findings.speed_differences or []
    return [
        *map(safety_tables.safe_section, findings.frontiers[findings.told], findings.costs[findings.told]),
        chance.proof_section(findings),
        Section("Not tested", [f"{words.one(block, 24)}." for block in findings.untested]),
        rate_section(findings.rate_differences if findings.rate_differences[claims.RATE_CLAIMS :] else []),
        speeds_section(speeds if speeds[claims.RATE_CLAIMS :] else []),
        slowness.speed_section(findings.outliers, findings.axes),
        Section("Patterns", [each.text for each in findings.of(Kind.PATTERN)]),
        odd_device_section(findings),
        Section(
            "Slow pairs", [sentence(each) for each in findings.of(Kind.SLOW, Kind.SUSPECT) if "pairs" in each.figures]
        ),
        Section("By chance", list(map(sentence, findings.of(Kind.BY_CHANCE)))),
        second_try_section(findings),
        open_section(findings),
        known.known_section(findings),
        Section(
            "Out of service",
            [
                sentence(each)
                for each in findings.of(Kind.REPLACED, Kind.LEFT_OUT)
                if each.kind is Kind.REPLACED or "cordon" in each.figures
            ],
        ),
        Section("Builds", list(map(sentence, findings.of(Kind.PASSED_OVER, Kind.BUILDS_KEPT)))),
        Section("Set aside", list(map(sentence, findings.of(Kind.VOID, Kind.SUPERSEDED)))),
        Section("After the attempts", list(map(sentence, findings.of(Kind.AFTER_FAILED)))),
    ]


def closing_sections(findings: Findings) -> list[Section]:
    return [
        Section("Unsupported", _by_reason(findings.cells[findings.cells["status"] == Status.UNSUPPORTED.value])),
        Section("Firmware", [each.text for each in findings.of(*FIRMWARE)]),
    ]


def detail_sections(findings: Findings) -> list[Section]:
    return [
        safety_tables.device_section([] if findings.told.start else findings.grid_frontiers),
        *device_limits.limit_sections(findings),
        safety_tables.hang_section(findings),
    ]
