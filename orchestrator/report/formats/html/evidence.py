"""The drawers of the cells that did not pass, and what a tile needs to know to lead to them."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

from orchestrator.analysis.axes import Row, group_numbers, known_of, records, standing, values_of, with_families
from orchestrator.judge.findings import Findings
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.finding import Severity
from orchestrator.model.secrecy import Secrets
from orchestrator.model.status import BLAMED, FAILED_CELL, FAILURES, Status
from orchestrator.model.words import one_line
from orchestrator.report.formats.html.logs import MAX_LOG_BYTES, Excerpt, excerpt, size_of
from orchestrator.report.formats.html.names import brief
from orchestrator.report.sections import summary
from orchestrator.report.sections.commands import command, driver_flags
from orchestrator.report.sections.marks import LETTERS
from orchestrator.results.run import Run
from orchestrator.workloads import units

MAX_DRAWERS = 1000  # further cells link to their log's file
MAX_ATTEMPTS = 5000  # in all drawers together
MAX_REASON = 300  # characters, of each attempt
ALL_LOGS_BYTES = 5_000_000  # in all drawers together, which leaves each attempt 1000 or more
RUN = "."  # commands are for the run's own folder, so that the page is the same wherever that lies
_WITH_LOG = FAILED_CELL | {Status.ERROR, Status.TIMED_OUT}
_LEAD_COLUMNS = ["cell_id", "status", "log", "repeat", "failed_at_iteration", "device_lost", "_tile"]
_ATTEMPT_COLUMNS = [
    *("cell_id", "attempt", "status", "reason", "device_lost", "void", "void_reason", "other_conditions", "log"),
    *("failed_at_iteration", "iterations_done", "started_at", "ended_at"),
]


class Lead(NamedTuple):
    """A link to one cell. Leads sort with the gravest cell first, and then the one that failed earliest."""

    gravity: int
    iteration: int
    repeat: int
    cell_id: str
    link: str
    has_drawer: bool
    kinds: frozenset[str]  # the kinds of failure in the cell's status, and in its attempts that count


def evidence(findings: Findings) -> tuple[list[Row], dict[str, Lead]]:
    """Return the drawers, and the lead to each cell by its id."""
    run, axes = findings.run, peer_axes(findings.run)
    said = {cell_id: each.text for each in findings if each.severity is Severity.FAIL for cell_id in each.cell_ids}
    cells = findings.cells[findings.cells["status"].isin(_WITH_LOG) | findings.cells["cell_id"].isin(said)]
    cells = cells.assign(reason=cells["reason"].astype(object).fillna(cells["cell_id"].map(said)))
    cells = cells.assign(_open=~cells["status"].isin(FAILED_CELL), _tile=group_numbers(cells, ["device", *axes]))
    cells["_known"] = known_of(cells)
    cells = cells.sort_values(["_open", "cores"], kind="stable")
    # Where there are too many, the devices take turns, so that each one's verdict has its evidence.
    turn = cells.groupby("device", dropna=False).cumcount().rank(method="first")
    cells = cells.assign(_late=turn > MAX_DRAWERS).sort_values("_late", kind="stable")
    rows = records(cells[:MAX_DRAWERS]) + records(cells[MAX_DRAWERS:][_LEAD_COLUMNS])
    abouts = records(with_families(cells[:MAX_DRAWERS])[axes])
    leads = _leads(run, rows)
    tiles = defaultdict(list)
    for row in sorted(rows, key=lambda row: leads[row["cell_id"]]):
        tiles[row["_tile"]].append(row)
    attempts = _attempts(run, [row["cell_id"] for row in rows[:MAX_DRAWERS]])
    most = _fair_share([len(each) for each in attempts.values()], MAX_ATTEMPTS, MAX_ATTEMPTS)
    listed = {cell_id: own[:1] + own[1 + max(0, len(own) - most) :] for cell_id, own in attempts.items()}
    logs = _logs(run, [each for row in rows[:MAX_DRAWERS] for each in listed[row["cell_id"]] if _tells(each, row)])
    drawers = []
    for row, about in zip(rows, abouts, strict=False):
        cell_id, members, (first, *rest) = row["cell_id"], findings.basis.members(row), tiles[row["_tile"]]
        flags = driver_flags(run, {(device, row["firmware"]) for device in members})
        folder, own_id = run.locate(cell_id, RUN)
        is_blamed = cell_id in said and row["status"] not in FAILED_CELL
        drawers.append(
            {key: row[key] for key in ("cell_id", "device", "board", "host", "reason", "log")}
            | {
                "name": brief(summary.cell_name(row, axes)),
                "about": about | {"device": list(members)},
                "status": BLAMED if is_blamed else row["status"],
                "outcome": summary.outcome(row) + (", but showed a fault" if is_blamed else ""),
                "attempts": [_attempt(run, each, logs.get(each["log"])) for each in listed[cell_id]],
                "attempts_left_out": len(attempts[cell_id]) - len(listed[cell_id]),
                # Only the drawer that the tile opens lists them all, or n repeats would take n * n links.
                "others": [_other(each, leads) for each in (rest if row is first else [first])],
                "artifacts": run.artifacts.get(cell_id, []),
                "repeat": command("rerun", folder, "--status", "any", "-k", own_id, *flags),
                "known": row["_known"],
            }
        )
    return drawers, leads


def _tells(attempt: Row, cell: Row) -> bool:
    """Return whether the attempt's log belongs in the page."""
    return attempt["status"] in _WITH_LOG or attempt["log"] == cell["log"]


def _logs(run: Run, attempts: Sequence[Row]) -> dict[str, Excerpt]:
    """Return an excerpt of each attempt's log, by the log's path."""
    files = {each["log"]: run.path / each["log"] for each in attempts if each["log"]}
    room_bytes = _fair_share([size_of(file) for file in files.values()], ALL_LOGS_BYTES, MAX_LOG_BYTES)
    secrets = Secrets(run.experiment, {})  # the logs of earlier releases may hold secrets
    return {
        path: found._replace(head=secrets.hide(found.head), tail=secrets.hide(found.tail))
        for path, file in files.items()
        if (found := excerpt(file, room_bytes))
    }


def file_link(run: Run, path: str | None) -> str:
    """Return the link to a file of the run, or an empty string if the file is missing or empty."""
    return quote(path) if path and size_of(os.path.join(run.path, path)) else ""


def _leads(run: Run, rows: Sequence[Row]) -> dict[str, Lead]:
    failures = standing(run.attempts.loc[run.attempts["status"].isin(FAILURES), _ATTEMPT_COLUMNS])
    found = defaultdict(set)
    for cell_id, status in zip(values_of(failures["cell_id"]), values_of(failures["status"]), strict=True):
        found[cell_id].add(status)
    leads = {}
    for number, row in enumerate(rows):
        cell_id, has_drawer = row["cell_id"], number < MAX_DRAWERS
        kinds = frozenset({row["status"], *found[cell_id]} & FAILED_CELL)
        gravity = next((rank for rank, kind in enumerate(LETTERS) if kind in kinds), len(LETTERS))
        link = f"#cell-{cell_id}" if has_drawer else file_link(run, row["log"])
        leads[cell_id] = Lead(gravity, row["failed_at_iteration"] or 0, row["repeat"], cell_id, link, has_drawer, kinds)
    return leads


def _other(row: Row, leads: Mapping[str, Lead]) -> Row:
    return {"repeat": row["repeat"], "outcome": summary.outcome(row), "link": leads[row["cell_id"]].link}


def _attempts(run: Run, cell_ids: Sequence[str]) -> dict[str, list[Row]]:
    found: dict[str, list[Row]] = {cell_id: [] for cell_id in cell_ids}
    attempts = run.attempts.loc[run.attempts["cell_id"].isin(cell_ids), _ATTEMPT_COLUMNS]
    for row in records(attempts.sort_values("attempt", kind="stable")):
        found[row["cell_id"]].append(row)
    return found


def _fair_share(amounts: Sequence[int], total: int, limit: int) -> int:
    """Return the largest cap, up to `limit`, under which the capped amounts stay within the total."""
    return bisect_right(range(1, limit + 1), total, key=lambda most: sum(min(amount, most) for amount in amounts))


def _attempt(run: Run, row: Row, log: Excerpt | None) -> Row:
    outcome, started, ended = summary.outcome(row), row["started_at"], row["ended_at"]
    if row["failed_at_iteration"] is None and row["iterations_done"] is not None:
        outcome += f", {row['iterations_done']:,} done"
    time = f"{started:%Y-%m-%d %H:%M:%S} UTC" if started else ""
    if started and ended:
        time += f", for {units.format_duration(max(0, (ended - started).total_seconds()))}"
    return {
        "number": row["attempt"],
        "outcome": outcome,
        "time": time,
        "reason": one_line(row["reason"] or "", MAX_REASON),
        "void": one_line(row["void_reason"] or "no reason given", MAX_REASON)
        if row["void"]
        else row["other_conditions"] or "",
        "log": row["log"],
        "link": file_link(run, row["log"]),
        "excerpt": log,
    }
