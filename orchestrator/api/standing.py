"""How a run stands, for `status`, `wait` and `runs`. The answer of an ended run is cached, and needs no pandas."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from orchestrator.model.errors import ExitCode
from orchestrator.results.folder import STANDING
from orchestrator.results.journal import require_run, writer_of
from orchestrator.results.kept import Inputs, keep_as_reader, kept

if TYPE_CHECKING:
    from orchestrator.judge.findings import Findings

_POLL_S = 0.2


def wait_for_end(folder: Path) -> None:
    while writer_of(folder):
        time.sleep(_POLL_S)
    require_run(folder)


def kept_answer(folder: Path) -> dict[str, Any] | None:
    """Return the cached result of `answer_of`, or None if it is out of date or a driver is running."""
    return None if writer_of(folder) else kept(folder, STANDING)


def answer_of(findings: "Findings") -> dict[str, Any]:
    """Return all that is cached of the findings of a run that has ended."""
    from orchestrator.report.kept_summary import summary_as_json

    return {
        "standing": _standing_of(findings, running=False),
        "summary": summary_as_json(findings),
        "marks": asdict(findings.marks),
    }


def standing(folder: Path, *, may_keep: bool = False) -> dict[str, Any]:
    """Return how the run stands. With `may_keep`, an answer that had to be calculated is cached in the folder."""
    if answer := kept_answer(folder):
        return dict(answer["standing"])
    from orchestrator.judge.assess import assess
    from orchestrator.results.stored import read_run

    running = bool(writer_of(folder))  # asked first, so that a run that has ended is read whole
    inputs, run = Inputs.of_tables(folder) if may_keep else None, read_run(folder)
    if running or run.driving:
        # Telemetry can make a suspect device slow, so only a run that has not ended may do without some of it.
        return _standing_of(assess(replace(run, max_new_parts=0)), running=True)
    if inputs is None:
        return _standing_of(assess(run), running=False)
    inputs = inputs.and_those_of_findings(folder, run.experiment.outliers.baseline)
    keep_as_reader(folder, STANDING, answer := answer_of(assess(run)), inputs)
    return dict(answer["standing"])


def _standing_of(findings: "Findings", *, running: bool) -> dict[str, Any]:
    from orchestrator.report.sections import summary
    from orchestrator.report.sections.answer import answer
    from orchestrator.results.live import read_snapshot
    from orchestrator.results.run import Ending

    run = findings.run
    snapshot = read_snapshot(run.path) if running else None
    code = ExitCode.INTERRUPTED if run.ending is Ending.STOPPED else findings.exit_code
    found = {
        "name": run.experiment.name,
        "run_id": run.run_id,
        "simulated": bool(run.devices["simulated"].any()),
        "state": "running" if running else run.ending,
        "running": running,
        "exit_code": None if running else int(code),
        "headline": " ".join(filter(None, (summary.simulated_notice(run), answer(findings).headline))),
        "cells": findings.rates.total,
        "counts": findings.rates.counts,
        "started_at": run.started_at,
        "updated_at": run.updated_at,
        "duration_s": round(run.busy_s, 3),
        "left_s": snapshot and snapshot.left_s,
        "least_left_s": snapshot and snapshot.least_left_s,
        "devices": list(map(asdict, snapshot.devices if snapshot else ())),
    }
    return dict(to_jsonable_python(found))
