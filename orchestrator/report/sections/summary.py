"""What a report on a run says, whatever its format."""

from collections import defaultdict

import pandas as pd

from orchestrator.analysis.axes import Row, records
from orchestrator.analysis.outliers import Verdict
from orchestrator.analysis.speeds import POWER_LIMIT
from orchestrator.model.plural import count
from orchestrator.model.status import NO_VERDICT, REPEATED_HOST_LOSS, Status
from orchestrator.report.findings import Findings
from orchestrator.report.hardware import alarm_sentence
from orchestrator.report.outputs import odd_sentence
from orchestrator.report.sections import claims, known, machines, safety_tables, slowness
from orchestrator.report.sections.patterns import pattern_section
from orchestrator.report.sections.rates import rate_section
from orchestrator.report.sections.section import Section
from orchestrator.report.speeds import peer_axes
from orchestrator.report.words import listing, natural, one_line, percent, point
from orchestrator.results.run import Run

MAX_REASON = 240


def headline(findings: Findings) -> str:
    rates, (hosts, devices) = findings.rates, slowness.culprits(findings.outliers)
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
    troubles = [
        f"{count(len(found[verdict]), noun)} {one if len(found[verdict]) == 1 else many}"
        for verdict, one, many in (
            (Verdict.SLOW, "is slow", "are slow"),
            (Verdict.SUSPECT, "is suspect", "are suspect"),
            (Verdict.NO_DATA, "gave no speed", "gave no speed"),
        )
        for noun, found in (("host", hosts), ("device", devices))
        if found[verdict]
    ]
    if unmeasured := slowness.unmeasured_metrics(findings.outliers):
        troubles.append(f"{listing(unmeasured)} {'have' if unmeasured[1:] else 'has'} no value")
    for kind, one, many in (
        ("fell_sick", "fell sick", "fell sick"),
        ("narrow_link", "has a narrow PCIe link", "have narrow PCIe links"),
    ):
        if amount := len({remark.device for remark in findings.hardware if remark.kind == kind}):
            troubles.append(f"{count(amount, 'device')} {one if amount == 1 else many}")
    if odd := len({each.cell.device.id for each in findings.odd_outputs}):
        troubles.append(
            f"{count(odd, 'machine' if findings.run.experiment.host_jobs else 'device')}"
            f" {'gives an odd output' if odd == 1 else 'give odd outputs'}"
        )
    if loaded := len({each.host for each in findings.full_load}):
        troubles.append(f"{count(loaded, 'host')} {'suffers' if loaded == 1 else 'suffer'} under full load")
    if quarantined := int((findings.run.devices["health"] == "quarantined").sum()):
        troubles.append(f"{count(quarantined, 'device')} {'is' if quarantined == 1 else 'are'} in quarantine")
    troubles += ["full load was not reached"] * bool(findings.partial_loads)
    troubles += ["some outputs could not be judged"] * bool(findings.disputes)
    troubles += ["a host died again and again"] * bool(len(_host_killers(findings.run)))
    troubles += ["part of the lab is missing"] * bool(findings.run.gaps)
    troubles += ["a speed limit was not checked"] * bool(findings.unchecked)
    if rates.passed == rates.total and troubles:
        return f"{parts[0]}, but {listing(troubles)}."
    return listing([*parts, *troubles], limit=9) + "."


def _how_many_new(findings: Findings) -> str:
    new, known = findings.news.failed, findings.rates.failed - findings.news.failed
    return "" if not known else f" ({new:,} new, {known:,} known)" if new else " (known, and nothing new)"


def _host_killers(run: Run) -> pd.DataFrame:
    return run.cells[run.cells["host_losses"] >= REPEATED_HOST_LOSS]


def conclusions(findings: Findings) -> list[str]:
    return [claim.text for claim in claims.conclusions(findings)]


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
    run, points = findings.run, [f"{remark.text}." for remark in findings.hardware]
    points += [f"{each.text}." for each in findings.full_load]
    points += [f"{odd_sentence(each)}." for each in findings.odd_outputs]
    axes = peer_axes(run)
    for row in records(run.devices[run.devices["health"].isin(["quarantined", "faulty"])]):
        points.append(f"{row['device']} on {row['host']} is {row['health']}: {one_line(row['reason'], MAX_REASON)}")
    for row in records(_host_killers(run)):
        points.append(
            f"Host {row['host']} was lost {row['host_losses']} times under {cell_name(row, axes)} on "
            f"{row['device']}, so that cell is not safe."
        )
    lone = findings.lone_failures
    lone = lone[~lone["cell_id"].isin({cell_id for each in findings.full_load for cell_id in each.cell_ids})]
    by_device = defaultdict(list)
    for row in records(lone):
        by_device[row["device"]].append(row)
    for device, rows in sorted(by_device.items(), key=lambda item: (-len(item[1]), natural(item[0]))):
        first = min(rows, key=lambda row: (row["cores"] or 0, -row["peers_passed"]))
        points.append(
            f"{device} failed {count(len(rows), 'cell')} that its peers pass"
            f"{', such as' if rows[1:] else ':'} {point(first, findings.axes)} "
            f"({first['peers_passed']} of {count(first['peers'], 'peer')} passed)."
        )
    for (device, failures), named in findings.chips_at_fault.groupby(["device", "failures"]):
        which = listing((f"chip {row['chip']} ({row['named']:,})" for row in records(named)), 8)
        points.append(f"{device}: of its failed attempts ({failures:,}), the fault is on {which}.")
    ranked = (
        findings.outliers.get(POWER_LIMIT, pd.Series()).nunique() > 1
    )  # the speed section then names the power limits
    said = {"power_limit"} if ranked else set()
    points += [f"{remark.text}." for remark in findings.remarks if not (remark.is_finding or remark.kind in said)]
    points += map(alarm_sentence, records(findings.sensor_alarms))
    return Section("Devices to look at", points)


def open_section(findings: Findings) -> Section:
    run = findings.run
    points = list(map(one_line, findings.gaps))
    return Section(
        "Still unknown", [*points, *_by_reason(run.cells[run.cells["status"].isin(NO_VERDICT) & ~findings.known])]
    )


def _by_reason(cells: pd.DataFrame) -> list[str]:
    groups = defaultdict(list)
    for row in records(cells[["status", "reason", "device"]]):
        groups[row["status"], row["reason"]].append(row["device"])
    return [
        f"{count(len(devices), 'cell')} {status} on {listing(devices, 3)}: "
        + one_line(reason or "no reason given", 2 * MAX_REASON)
        for (status, reason), devices in sorted(groups.items(), key=lambda item: -len(item[1]))
    ]


def opening_sections(findings: Findings) -> list[Section]:
    """Before any map of the cells."""
    return [] if findings.run.experiment.seeks_an_edge else [machines.verdict_section(findings)]


def leading_sections(findings: Findings) -> list[Section]:
    return [
        *map(safety_tables.safe_section, findings.frontiers[findings.told], findings.costs[findings.told]),
        Section("Not tested", [f"{findings.untested_words.one(block, 24)}." for block in findings.untested]),
        rate_section(findings.rate_differences if findings.rate_differences[claims.RATE_CLAIMS :] else []),
        slowness.speed_section(findings.outliers, findings.axes),
        pattern_section(findings.run),
        odd_device_section(findings),
        open_section(findings),
        known.known_section(findings),
    ]


def closing_sections(run: Run) -> list[Section]:
    return [
        Section("Unsupported", _by_reason(run.cells[run.cells["status"] == Status.UNSUPPORTED.value])),
        Section("Firmware", run.firmware_notes),
    ]


def detail_sections(findings: Findings) -> list[Section]:
    return [
        safety_tables.device_section([] if findings.told.start else findings.grid_frontiers),
        safety_tables.hang_section(findings),
    ]
