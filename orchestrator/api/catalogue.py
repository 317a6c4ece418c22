"""`runs`: how each run of a folder stands."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from orchestrator.api.standing import standing
from orchestrator.model.errors import InputError
from orchestrator.results import catalogue

_KEYS = ("name", "run_id", "simulated", "state", "exit_code", "headline", "cells", "counts", "duration_s")


def runs(folder: str | os.PathLike[str] = catalogue.RUNS) -> list[dict[str, Any]]:
    """Return a dictionary for each run in the folder, the newest first.

    Each has the run's `path`, `name`, `state`, `headline` and more.
    """
    return [
        {"path": str(run), "started_at": datetime.fromtimestamp(catalogue.started_at(run), UTC), **_answer(run)}
        for run in catalogue.newest_first(Path(folder))
    ]


def _answer(run: Path) -> dict[str, Any]:
    try:
        found = standing(run, may_keep=True)
    except InputError as error:  # one damaged run must not hide the others
        found = {"state": "unreadable", "headline": str(error)}
    return {key: found.get(key) for key in _KEYS}
