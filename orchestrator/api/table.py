"""`table`: the cells that it shows."""

import contextlib
from datetime import datetime

import pandas as pd

from orchestrator.analysis.axes import by_member, without_trials
from orchestrator.api.standing import kept_answer
from orchestrator.judge.marks import Marks
from orchestrator.model.errors import InputError
from orchestrator.results.many import Runs
from orchestrator.results.run import Run


def chosen_cells(run: Run, select: str | None) -> pd.DataFrame:
    """Return the cells that `-k` selects, with a row for each member, and marked as in every map."""
    rows = by_member(without_trials(run.cells), run.devices)
    with contextlib.suppress(InputError):  # runs with other axes have no findings in common
        judged = run.as_one() if isinstance(run, Runs) else run
        rows = rows.assign(status=_marks(judged).applied_to(by_member(without_trials(judged.cells)))["status"])
    if select is None:
        return rows
    from orchestrator.api.choice import selected_rows

    return selected_rows(run, rows, select)


def _marks(run: Run) -> Marks:
    answer = None if isinstance(run, Runs) else kept_answer(run.path)
    # A driver may have ended since the run was read, and left the answer of a later time.
    if answer and datetime.fromisoformat(answer["standing"]["updated_at"]) == run.updated_at:
        return Marks(**answer["marks"])
    from orchestrator.judge.assess import assess

    return assess(run).marks
