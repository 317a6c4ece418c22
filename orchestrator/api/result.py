"""A run with its findings."""

import contextlib
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from orchestrator.analysis.axes import by_member, without_trials
from orchestrator.api.catalogue import listed
from orchestrator.api.choice import as_cells
from orchestrator.api.standing import standing_of
from orchestrator.judge.assess import assess
from orchestrator.judge.findings import Findings
from orchestrator.model.errors import ExitCode, InputError
from orchestrator.report import render
from orchestrator.results.catalogue import journal_stamp, keep_standing, named_run
from orchestrator.results.folder import replace_in
from orchestrator.results.history import History
from orchestrator.results.journal import writing
from orchestrator.results.many import Runs, open_runs
from orchestrator.results.page import PAGE
from orchestrator.results.run import Run, open_run
from orchestrator.results.stored import store_facts
from orchestrator.results.tables import FINDINGS, build_tables, write_table
from orchestrator.results.telemetry import count_parts, store_summary
from orchestrator.spec.selection import Selection

SMALL_TELEMETRY_PARTS = 4
PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False, eq=False)
class Result(Run):
    interrupted: bool = False

    @cached_property
    def findings(self) -> Findings:
        return assess(self)

    @property
    def exit_code(self) -> ExitCode:
        """As the command line would give it."""
        return ExitCode.INTERRUPTED if self.interrupted else self.findings.exit_code

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True, repr=False, eq=False)
class Results(Runs, Result):
    """Of several runs."""

    @cached_property
    def findings(self) -> Findings:
        return assess(self.as_one())


def store(folder: Path, history: History) -> Run:
    """Bring the tables up to the journal. Only the run's one writer may."""
    tables = build_tables(history)
    with writing(folder):
        if count_parts(folder) > SMALL_TELEMETRY_PARTS:
            store_summary(folder)
        for name, table in tables.items():
            write_table(table, folder, f"{name}.parquet")
        store_facts(run := open_run(folder, history, tables))
    return run


def publish(folder: Path, history: History, *, interrupted: bool = False) -> Result:
    """Likewise, and its findings and report.html."""
    run = store(folder, history)
    with writing(folder):
        result = _with_small_telemetry(Result(**vars(run), interrupted=interrupted))
        write_table(result.findings.table(), folder, FINDINGS)
        replace_in(folder, PAGE, render(result, result.findings, "html").encode())
        standing = listed(standing_of(history, result.findings, running=False))
        keep_standing(folder, standing, journal_stamp(folder), run.experiment.outliers.baseline)
    return result


def load(run: PathLike | Iterable[PathLike]) -> Result:
    """A run's tables as pandas frames: `cells`, `attempts`, `metrics`, `telemetry` and `devices`.

    It reads the journal's latest, so it works during a run and after a crash. Of several runs, it stacks the tables.
    """
    if isinstance(run, str | os.PathLike):
        return _with_small_telemetry(Result(**vars(open_run(named_run(run)))))
    results = Results(**vars(open_runs(list(map(named_run, run)))))
    for note in results.notes:
        warnings.warn(note, stacklevel=2)
    return results


def chosen_cells(run: Run, select: str | None) -> pd.DataFrame:
    """Those that `-k` selects, with a row for each member, and marked as in every map."""
    rows = by_member(without_trials(run.cells), run.devices)
    with contextlib.suppress(InputError):  # runs with other axes have no findings in common
        judged = run.as_one() if isinstance(run, Runs) else run
        rows = rows.assign(status=assess(judged).marked(by_member(without_trials(judged.cells)))["status"])
    if select is None:
        return rows
    selection, cells = Selection.of(select, run.experiment), as_cells(run, rows)
    if not any(chosen := list(map(selection.matches, cells))):
        raise selection.nothing_selected(cells)
    return rows[chosen]


def _with_small_telemetry(result: Result) -> Result:
    """Read at once, so that the result is whole should its folder go."""
    if count_parts(result.path) <= SMALL_TELEMETRY_PARTS:
        _ = result.telemetry, result.sensors
    return result
