"""How a run stands, for a script: `status --json` and `wait`."""

import time
from dataclasses import asdict, replace
from pathlib import Path

from orchestrator.analysis.axes import Row
from orchestrator.judge.assess import assess
from orchestrator.judge.findings import Findings
from orchestrator.model.errors import ExitCode
from orchestrator.report.sections import summary
from orchestrator.report.sections.answer import answer
from orchestrator.results.history import History, read_history
from orchestrator.results.journal import require_run, writer_of
from orchestrator.results.live import read_snapshot
from orchestrator.results.run import open_run

_POLL_S = 0.2


def wait_for_end(folder: Path) -> None:
    while writer_of(folder):
        time.sleep(_POLL_S)
    require_run(folder)


def standing(folder: Path) -> Row:
    return read_standing(folder)[0]


def read_standing(folder: Path) -> tuple[Row, str | None]:
    """With the baseline by which it was judged, if it has one."""
    running = bool(writer_of(folder))  # asked first, so that a run that has ended is read whole
    history = read_history(folder)
    running = running or history.driving
    run = open_run(folder, history)
    # Telemetry can make a suspect device slow, so the answer of a run that has ended takes all of it.
    findings = assess(replace(run, max_new_parts=0) if running else run)
    return standing_of(history, findings, running=running), run.experiment.outliers.baseline


def standing_of(history: History, findings: Findings, *, running: bool) -> Row:
    run = findings.run
    snapshot = read_snapshot(run.path) if running else None
    code, headline, state = findings.exit_code, answer(findings).headline, "finished"
    if running:
        state = "running"
    elif history.interrupted:
        code, state = ExitCode.INTERRUPTED, "stopped"
    elif not history.ended_well:
        state = "died"
    return {
        "name": run.experiment.name,
        "run_id": run.run_id,
        "simulated": bool(run.devices["simulated"].any()),
        "state": state,
        "running": running,
        "exit_code": None if running else int(code),
        "headline": " ".join(filter(None, (summary.simulated_notice(run), headline))),
        "cells": findings.rates.total,
        "counts": findings.rates.counts,
        "started_at": run.started_at,
        "updated_at": run.updated_at,
        "duration_s": round(run.busy_s, 3),
        "left_s": snapshot and snapshot.left_s,
        "least_left_s": snapshot and snapshot.least_left_s,
        "devices": list(map(asdict, snapshot.devices if snapshot else ())),
    }
