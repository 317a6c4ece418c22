"""The sections of a whole report, whatever its format."""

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
from orchestrator.report.sections.gaps import gap_sentences
from orchestrator.report.sections.rates import rate_section, speeds_section
from orchestrator.report.sections.section import Remark, Section, sentence
from orchestrator.report.sections.trials import trial_section
from orchestrator.report.untested import UntestedWords
from orchestrator.results.run import Run

MAX_REASON = 240
LEAST_CELLS_FOR_A_RATE = 10
STILL_UNKNOWN = "Still unknown"
FIRMWARE = (Kind.FLASH_FAILED, Kind.NOT_RESTORED, Kind.FIRMWARE)
HARDWARE = (Kind.FELL_SICK, Kind.NARROW_LINK, Kind.SLOW_LINK, Kind.POWER_LIMIT)


def simulated_notice(run: Run) -> str:
    simulated, total = int(run.devices["simulated"].sum()), len(run.found_devices)
    if not simulated:
        return ""
    if simulated == total:
        return "SIMULATED: these results come from a model, not from hardware."
    return f"SIMULATED: {simulated} of these {total} devices are a model, not hardware."


def tally(findings: Findings) -> str:
    rates = findings.rates
    if rates.total and rates.passed == rates.total:
        return "The one cell passed." if rates.total == 1 else f"All {count(rates.total, 'cell')} passed."
    counts = ", ".join(f"{amount:,} {status}" for status, amount in rates.counts.items())
    text = f"Cells: {counts or 'none'}."
    if faulty := int(
        findings.cells.loc[findings.cells["cell_id"].isin(findings.marks.blamed), "status"].eq(Status.PASSED).sum()
    ):
        text += f" {faulty:,} of those passes showed a fault all the same."
    if trials := sum(bool(each.round) for question in findings.run.questions for each in question.tries):
        text += f" Isolation added {count(trials, 'trial')}."
    # A search seeks failures out, so a share of its cells would mislead. So would one of a run that has barely begun.
    has_begun = rates.passed + rates.failed >= max(LEAST_CELLS_FOR_A_RATE, rates.without_verdict)
    if not (rates.failed and has_begun) or findings.run.experiment.search:
        return text
    if rates.of_ran == rates.of_all:
        return f"{text} Pass rate: {percent(rates.of_all)}."
    return f"{text} Pass rate: {percent(rates.of_ran)} of those that ran, {percent(rates.of_all)} of all."


def cell_name(row: Row, axes: list[str]) -> str:
    return point(row, axes) + (f" #{row['repeat']}" if row["repeat"] > 1 else "")


def outcome(row: Row) -> str:
    """Return an outcome in words, such as "hung at iteration 31,200, device lost"."""
    text = str(row["status"])
    if row["failed_at_iteration"] is not None:
        text += f" at iteration {row['failed_at_iteration']:,}"
    return text + (", device lost" if row["device_lost"] else "")


def failure_section(findings: Findings, limit: int) -> Section:
    failed = findings.new_failures
    points = [each.text for each in failure_remarks(findings, failed, limit)]
    if len(failed) > limit:
        points.append(f"... and {len(failed) - limit:,} more.")
    return Section(failures_title(findings), points)


def failures_title(findings: Findings) -> str:
    return "New failures" if len(findings.new_failures) < findings.rates.failed else "Failures"


def failure_remarks(findings: Findings, failed: pd.DataFrame, limit: int) -> list[Remark]:
    """Return remarks on up to `limit` failures. The kinds take turns, so that many hangs can't bury one mismatch."""
    turn, axes = failed.groupby(["first_failure", "device_lost"]).cumcount(), peer_axes(findings.run)
    return [
        Remark(
            row["device"],
            f"{row['device']} {cell_name(row, axes)}: {outcome(row)}: "
            f"{one_line(row['reason'] or 'no reason given', MAX_REASON)} [{row['cell_id']}]",
        )
        for row in records(failed[failed.index.isin(turn.sort_values(kind="stable").index[:limit])])
    ]


def _remark(finding: Finding) -> Remark:
    about = finding.devices if len(finding.devices) == 1 else finding.hosts
    return Remark(listing(about), sentence(finding))


def fault_remarks(findings: Findings) -> list[Remark]:
    """Return remarks on the faults of machines, other than their speeds and their failed cells."""
    kinds = (Kind.FELL_SICK, Kind.NARROW_LINK, Kind.FULL_LOAD, Kind.ODD_OUTPUT, Kind.UNHEALTHY, Kind.KILLED_HOST)
    return [_remark(each) for kind in kinds for each in findings.of(kind)]


def lone_failures(findings: Findings) -> dict[str, list[Row]]:
    """Return, by device, the cells that it failed and its peers pass. The worst device and clearest cell come first."""
    lone, by_device = findings.lone_failures, defaultdict(list)
    for row in records(lone[~lone["cell_id"].isin(findings.cells_named(Kind.FULL_LOAD)["cell_id"])]):
        by_device[row["device"]].append(row)
    return {
        device: sorted(rows, key=lambda row: (row["cores"] or 0, -row["peers_passed"]))
        for device, rows in sorted(by_device.items(), key=lambda item: (-len(item[1]), natural(item[0])))
    }


def _lone_sentences(findings: Findings) -> Iterator[str]:
    for device, (first, *others) in lone_failures(findings).items():
        where = point(first, [axis for axis in findings.axes if axis in first])
        yield (
            f"{device} failed {count(1 + len(others), 'cell')} that its peers pass{', such as' if others else ':'} "
            f"{where} ({first['peers_passed']} of {count(first['peers'], 'peer')} passed)."
        )


def note_remarks(findings: Findings) -> list[Remark]:
    """Return remarks on what else is worth knowing of a machine, but does not fail it by itself."""
    remarks = []
    for (device, failures), named in findings.chips_at_fault.groupby(["device", "failures"]):
        which = listing((f"chip {row['chip']} ({row['named']:,})" for row in records(named)), 8)
        remarks.append(
            Remark(str(device), f"{device}: of its failed attempts ({failures:,}), the fault is on {which}.")
        )
    # Where power limits differ, the section on speed names them.
    power = () if findings.outliers.get(POWER_LIMIT, pd.Series()).nunique() > 1 else (Kind.POWER_LIMIT,)
    notes = findings.of(Kind.SLOW_LINK, *power, Kind.SENSOR_ALARM, Kind.RECOVERED, Kind.HOST_LOST)
    return [*remarks, *map(_remark, notes)]


def second_try_section(findings: Findings) -> Section:
    failed, axes = findings.new_failures, peer_axes(findings.run)
    rows = records(failed[failed["cell_id"].isin(findings.second_tries)])
    points = [
        f"{cell_name(row, axes)} failed on {row['device']}. {findings.second_tries[row['cell_id']]}." for row in rows
    ]
    return Section("On a second device", points)


def open_section(findings: Findings) -> Section:
    owed = findings.cells_named(Kind.NO_VERDICT, severity=Severity.INCOMPLETE)
    return Section(STILL_UNKNOWN, [*map(one_line, gap_sentences(findings)), *_by_reason(owed)])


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
    """Return the sections that come before any map of the cells."""
    return (
        [chance.builds_section(findings)]
        if findings.run.experiment.seeks_an_edge
        else [machines.verdict_section(findings), trial_section(findings)]
    )


def leading_sections(findings: Findings) -> list[Section]:
    words, gone = UntestedWords(findings.run), findings.basis.replaced
    faults, notes = (
        [each.text for each in own(findings) if each.about not in gone] for own in (fault_remarks, note_remarks)
    )
    return [
        *safe_sections(findings),
        chance.proof_section(findings),
        Section("Not tested", [f"{words.one(block, 24)}." for block in findings.untested]),
        *difference_sections(findings),
        slowness.speed_section(findings.outliers, findings.axes),
        Section("Devices to look at", [*faults, *_lone_sentences(findings), *notes]),
        *note_sections(findings),
    ]


def safe_sections(findings: Findings) -> list[Section]:
    return list(map(safety_tables.safe_section, findings.frontiers[findings.told], findings.costs[findings.told]))


def difference_sections(findings: Findings) -> list[Section]:
    """Return the sections on rates and speeds that differ. Each is empty if the conditions already list them all."""
    rates, speeds = findings.rate_differences, findings.speed_differences or []
    return [
        rate_section(rates if len(rates) > claims.RATE_CLAIMS else []),
        speeds_section(speeds if len(speeds) > claims.RATE_CLAIMS else []),
    ]


def note_sections(findings: Findings) -> list[Section]:
    pairs = (each for each in findings.of(Kind.SLOW, Kind.SUSPECT) if "pairs" in each.figures)
    of_cordons = (each for each in findings.of(Kind.LEFT_OUT) if each.figures.keys() & {"cordon", "lacks_load_of"})
    gone = [*findings.of(Kind.REPLACED), *of_cordons]
    return [
        Section("Patterns", [each.text for each in findings.of(Kind.PATTERN)]),
        Section("Slow pairs", list(map(sentence, pairs))),
        Section("By chance", list(map(sentence, findings.of(Kind.BY_CHANCE)))),
        second_try_section(findings),
        open_section(findings),
        known.known_section(findings),
        Section("Out of service", list(map(sentence, gone))),
        Section("Builds", list(map(sentence, findings.of(Kind.PASSED_OVER, Kind.BUILDS_KEPT)))),
        Section("Set aside", list(map(sentence, findings.of(Kind.VOID, Kind.SUPERSEDED)))),
        Section("After the attempts", list(map(sentence, findings.of(Kind.AFTER_FAILED)))),
    ]


def closing_sections(findings: Findings) -> list[Section]:
    return [
        Section("Unsupported", _by_reason(findings.cells[findings.cells["status"] == Status.UNSUPPORTED.value])),
        Section("Firmware", _firmware_points(findings)),
    ]


def _firmware_points(findings: Findings) -> list[str]:
    """Return the points on firmware. Hosts of which the same is said share a point."""
    hosts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for each in findings.of(*FIRMWARE):
        host, verb, rest = each.text.partition(" is ")
        hosts[("", rest) if verb and (host,) == each.hosts else (each.text, "")].append(host)
    return [
        text or f"{listing(names, 8)} {'are' if len(names) > 1 else 'is'} {rest}"
        for (text, rest), names in hosts.items()
    ]


def detail_sections(findings: Findings) -> list[Section]:
    return [
        safety_tables.device_section([] if findings.told.start else findings.grid_frontiers),
        *device_limits.limit_sections(findings),
        safety_tables.hang_section(findings),
    ]
