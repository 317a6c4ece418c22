"""What a report on a run says, whatever its format."""

import shlex
from collections import defaultdict

import pandas as pd

from orchestrator.analysis.axes import Record, records
from orchestrator.analysis.frontier import REPEATED_HOST_LOSS
from orchestrator.analysis.outliers import Verdict
from orchestrator.model.plural import count
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status
from orchestrator.report import safety, slowness
from orchestrator.report.findings import Findings
from orchestrator.report.section import Section
from orchestrator.report.speeds import peer_axes
from orchestrator.report.words import listing, natural, one_line, percent, point
from orchestrator.results.run import Run

MAX_REASON = 240


def headline(findings: Findings) -> str:
    rates, found = findings.rates, slowness.devices_by_verdict(findings.outliers)
    cells = count(rates.total, "cell")
    if not rates.total:
        return "Nothing ran: no cell was planned."
    if rates.failed:
        parts = [f"{rates.failed:,} of {cells} failed"]
    elif rates.passed == rates.total:
        parts = ["The one cell passed" if rates.total == 1 else f"All {cells} passed"]
    elif rates.unsupported == rates.total:
        parts = ["Nothing ran: every cell is unsupported"]
    elif not rates.passed:
        parts = ["The one cell has no verdict" if rates.total == 1 else f"None of {cells} passed or failed"]
    else:
        parts = [f"{rates.passed:,} of {cells} passed", "none failed"]
    if rates.without_verdict and (rates.passed or rates.failed):
        parts.append(f"{rates.without_verdict:,} {'has' if rates.without_verdict == 1 else 'have'} no verdict")
    troubles = [
        f"{count(len(found[verdict]), 'device')} {one if len(found[verdict]) == 1 else many}"
        for verdict, one, many in (
            (Verdict.SLOW, "is slow", "are slow"),
            (Verdict.SUSPECT, "is suspect", "are suspect"),
            (Verdict.NO_DATA, "gave no speed", "gave no speed"),
        )
        if found[verdict]
    ]
    troubles += ["a host died again and again"] * bool(len(_host_killers(findings.run)))
    troubles += ["part of the lab is missing"] * bool(findings.run.gaps)
    troubles += ["a speed limit was not checked"] * bool(findings.unchecked)
    if rates.passed == rates.total and troubles:
        return f"{parts[0]}, but {listing(troubles)}."
    return listing([*parts, *troubles], limit=9) + "."


def _host_killers(run: Run) -> pd.DataFrame:
    return run.cells[run.cells["host_losses"] >= REPEATED_HOST_LOSS]


def conclusions(findings: Findings) -> list[str]:
    run = findings.run
    whole = not run.gaps and run.cells["device"].nunique() == len(run.devices)
    sentences = [safety.safe_sentence(f, whole) for f in (findings.grid_frontiers, findings.axis_frontiers) if f]
    return list(filter(None, [*sentences, slowness.speed_sentence(findings.outliers)]))


def simulated_notice(run: Run) -> str:
    simulated, total = int(run.devices["simulated"].sum()), len(run.devices)
    if not simulated:
        return ""
    if simulated == total:
        return "SIMULATED: these results come from a model, not from hardware."
    return f"SIMULATED: {simulated} of these {total} devices are a model, not hardware."


def tally(findings: Findings) -> str:
    rates = findings.rates
    counts = ", ".join(f"{amount:,} {status}" for status, amount in rates.counts.items())
    text = f"Cells: {counts or 'none'}."
    if rates.of_ran is None or rates.passed == rates.total:
        return text
    if rates.of_ran == rates.of_all:
        return f"{text} Pass rate: {percent(rates.of_all)}."
    return f"{text} Pass rate: {percent(rates.of_ran)} of those that ran, {percent(rates.of_all)} of all."


def failed_cells(run: Run) -> pd.DataFrame:
    """The smallest grids first: a failure there is the surprise."""
    failed = run.cells[run.cells["status"].isin(FAILED_CELL)]
    return failed.sort_values("cores", kind="stable")


def cell_name(row: Record, axes: list[str]) -> str:
    return point(row, axes) + (f" #{row['repeat']}" if row["repeat"] > 1 else "")


def outcome(row: Record) -> str:
    """hung at iteration 31,200, device lost"""
    text = str(row["status"])
    if row["failed_at_iteration"] is not None:
        text += f" at iteration {row['failed_at_iteration']:,}"
    return text + (", device lost" if row["device_lost"] else "")


def failure_section(run: Run, limit: int) -> Section:
    """Each kind of failure gets a turn, so that one mismatch is not buried under a hundred hangs."""
    failed, axes = failed_cells(run), peer_axes(run)
    turn = failed.groupby(["first_failure", "device_lost"]).cumcount()
    points = [
        f"{row['device']} {cell_name(row, axes)}: {outcome(row)}: "
        f"{one_line(row['reason'] or 'no reason given', MAX_REASON)} [{row['cell_id']}]"
        for row in records(failed[failed.index.isin(turn.sort_values(kind="stable").index[:limit])])
    ]
    if len(failed) > limit:
        points.append(f"... and {len(failed) - limit:,} more.")
    return Section("Failures", points)


def odd_device_section(findings: Findings) -> Section:
    run, points = findings.run, []
    axes = peer_axes(run)
    for row in records(run.devices[run.devices["health"].isin(["quarantined", "faulty"])]):
        points.append(f"{row['device']} on {row['host']} is {row['health']}: {one_line(row['reason'], MAX_REASON)}")
    for row in records(_host_killers(run)):
        points.append(
            f"Host {row['host']} was lost {row['host_losses']} times under {cell_name(row, axes)} on "
            f"{row['device']}, so that cell is not safe."
        )
    lone = findings.lone_failures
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
    many_chips = run.devices.loc[run.devices["chips"] > 1, "device"]
    chips = findings.faulty_chips
    for (device, failures), named in chips[chips["device"].isin(many_chips)].groupby(["device", "failures"]):
        which = listing((f"chip {row['chip']} ({row['named']:,})" for row in records(named)), 8)
        points.append(f"{device}: of its failed attempts ({failures:,}), the fault is on {which}.")
    for row in records(findings.sensor_alarms):
        events = [*row["slowdowns"], *(f"Xid {xid}" for xid in row["xids"])]
        events += [count(row["ecc_errors"], "new ECC error")] * bool(row["ecc_errors"])
        points.append(f"{row['device']} on {row['host']} logged {listing(events, 8)}.")
    return Section("Devices to look at", points)


def open_section(findings: Findings) -> Section:
    run = findings.run
    points = [*(one_line(gap) for gap in run.gaps), *findings.unchecked]
    return Section("Still unknown", [*points, *_by_reason(run.cells[run.cells["status"].isin(NO_VERDICT)])])


def _by_reason(cells: pd.DataFrame) -> list[str]:
    groups = defaultdict(list)
    for row in records(cells[["status", "reason", "device"]]):
        groups[row["status"], row["reason"]].append(row["device"])
    return [
        f"{count(len(devices), 'cell')} {status} on {listing(devices, 3)}: "
        + one_line(reason or "no reason given", 2 * MAX_REASON)
        for (status, reason), devices in sorted(groups.items(), key=lambda item: -len(item[1]))
    ]


def leading_sections(findings: Findings) -> list[Section]:
    return [
        safety.safe_section(findings.grid_frontiers, findings.grid_costs),
        safety.safe_section(findings.axis_frontiers, findings.axis_costs),
        slowness.speed_section(findings.outliers, findings.axes),
        odd_device_section(findings),
        open_section(findings),
    ]


def closing_sections(run: Run) -> list[Section]:
    return [
        Section("Unsupported", _by_reason(run.cells[run.cells["status"] == Status.UNSUPPORTED.value])),
        Section("Firmware", run.firmware_notes),
    ]


def detail_sections(findings: Findings) -> list[Section]:
    return [safety.device_section(findings.grid_frontiers), safety.hang_section(findings)]


def command(verb: str, folder: str, *options: str) -> str:
    folder = f"./{folder}" if folder.startswith("-") else folder
    return shlex.join(["gridsoak", verb, folder, *options])


def next_steps(findings: Findings, folder: str) -> list[tuple[str, str]]:
    """Commands, each with what it is for."""
    run, steps = findings.run, []
    status = run.cells["status"]
    failed, stuck = failed_cells(run), run.cells[status.isin([Status.ERROR, Status.TIMED_OUT])]
    if not (telling := failed if len(failed) else stuck).empty:
        cell_id = telling["cell_id"].iloc[0]
        steps.append((command("logs", folder, "-k", cell_id), "read a log"))
    if (run.cells["reason"] == "running").any():  # its driver is at work, and would refuse a second one
        return [*steps, (command("status", folder, "--watch"), "follow the run")]
    if not telling.empty:
        steps.append((command("rerun", folder, "--status", "any", "-k", cell_id), "repeat that cell"))
        steps.append((command("rerun", folder), "repeat all that did not pass"))
    waiting = run.cells[status.isin([Status.NOT_RUN, Status.INTERRUPTED])]
    if len(waiting) or run.gaps:
        flash = ["--flash"] * bool(waiting["reason"].str.contains("--flash", regex=False).any())
        steps.append((command("resume", folder, *flash), "run what has no verdict"))
    for verdict in (Verdict.SLOW, Verdict.SUSPECT):
        if (findings.outliers["verdict"] == verdict.value).any():
            steps.append((command("rerun", folder, "--status", verdict), f"measure {verdict} devices again"))
    return steps
