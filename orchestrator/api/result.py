"""A run with its findings."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.api.standing import answer_of
from orchestrator.model.errors import ExitCode
from orchestrator.results.catalogue import named_run
from orchestrator.results.folder import STANDING, replace_in
from orchestrator.results.history import History
from orchestrator.results.journal import writing
from orchestrator.results.kept import Inputs, keep
from orchestrator.results.many import Runs, open_runs
from orchestrator.results.page import PAGE
from orchestrator.results.run import Run, facts_of, with_tables
from orchestrator.results.stored import is_settled, read_run, store_facts
from orchestrator.results.tables import FINDINGS, build_tables, write_table
from orchestrator.results.telemetry import count_parts, store_summary

if TYPE_CHECKING:  # whoever loads a run for its tables need not wait for the judge and the reports to be imported
    from orchestrator.judge.findings import Findings

SMALL_TELEMETRY_PARTS = 4
PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False, eq=False)
class Result(Run):
    interrupted: bool = False

    @cached_property
    def findings(self) -> "Findings":
        from orchestrator.judge.assess import assess

        return assess(self)

    @property
    def exit_code(self) -> ExitCode:
        """Return the exit code that the command line would give."""
        return ExitCode.INTERRUPTED if self.interrupted else self.findings.exit_code

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True, repr=False, eq=False)
class Results(Runs, Result):
    """Several runs, with the findings of all of them together."""

    @cached_property
    def findings(self) -> "Findings":
        from orchestrator.judge.assess import assess

        return assess(self.as_one())


def store(folder: Path, history: History) -> Run:
    """Bring the tables up to date with the journal. Only the run's writer may call this."""
    tables = build_tables(history)
    with writing(folder):
        if count_parts(folder) > SMALL_TELEMETRY_PARTS:
            store_summary(folder)
        for name, table in tables.items():
            write_table(table, folder, f"{name}.parquet")
        store_facts(run := with_tables(folder, facts_of(history), tables), tables, Inputs.of_tables(folder))
    return run


def publish(folder: Path, history: History, *, interrupted: bool = False) -> Result:
    """Bring the tables, the findings and report.html up to date. Only the run's writer may call this."""
    from orchestrator.report import render

    run = store(folder, history)
    with writing(folder):
        inputs = Inputs.of_tables(folder).and_those_of_findings(folder, run.experiment.outliers.baseline)
        result = _with_small_telemetry(Result(**vars(run), interrupted=interrupted))
        write_table(result.findings.table(), folder, FINDINGS)
        replace_in(folder, PAGE, render(result, result.findings, "html").encode())
        if is_settled(run):
            keep(folder, STANDING, answer_of(result.findings), inputs)
    return result


def load(run: PathLike | Iterable[PathLike]) -> Result:
    """Return a run's tables as pandas frames: `cells`, `attempts`, `metrics`, `telemetry` and `devices`.

    It reads up to the journal's last line, so it works during a run and after a crash. Given several runs, it stacks
    their tables.
    """
    if isinstance(run, str | os.PathLike):
        return _with_small_telemetry(Result(**vars(read_run(named_run(run)))))
    results = Results(**vars(open_runs(list(map(named_run, run)))))
    for note in results.notes:
        warnings.warn(note, stacklevel=2)
    return results


def _with_small_telemetry(result: Result) -> Result:
    """Read the telemetry now if it is small, so that the result stays whole if its folder is removed."""
    if (parts := count_parts(result.path)) <= SMALL_TELEMETRY_PARTS:
        _ = result.sensors  # all that its findings need
    if parts <= 1:
        _ = result.telemetry
    return result
