"""`runs`: how each run of a folder stands."""

import contextlib
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from orchestrator.model.errors import InputError
from orchestrator.results import catalogue
from orchestrator.results.folder import JOURNAL
from orchestrator.results.journal import writer_of

_KEYS = ("name", "run_id", "simulated", "state", "exit_code", "headline", "cells", "counts", "duration_s")


def runs(folder: str | os.PathLike[str] = catalogue.RUNS) -> list[dict[str, Any]]:
    """A dictionary for each run in the folder, the newest first: its `path`, `name`, `state`, `headline` and more."""
    return [
        {"path": str(run), "started_at": datetime.fromtimestamp(catalogue.started_at(run), UTC), **_answer(run)}
        for run in catalogue.newest_first(Path(folder))
    ]


def listed(standing: dict[str, Any]) -> dict[str, Any]:
    """What a list of runs shows of one."""
    return {key: standing.get(key) for key in _KEYS}


def _answer(run: Path) -> dict[str, Any]:
    if not writer_of(run) and (kept := catalogue.kept_standing(run)):
        return listed(kept)
    from orchestrator.api.standing import read_standing  # only now, since pandas takes longer than a year of runs

    stamp = catalogue.journal_stamp(run)
    try:
        standing, baseline = read_standing(run)
    except InputError as error:  # one damaged run must not hide the others
        return listed({"state": "unreadable", "headline": str(error)})
    with contextlib.suppress(OSError):  # it only saves time
        # A file of another user's might be one that the run's own driver can't replace.
        if not standing["running"] and (run / JOURNAL).stat().st_uid == os.geteuid():
            catalogue.keep_standing(run, listed(standing), stamp, baseline)
    return listed(standing)
