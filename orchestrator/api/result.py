"""A run with its findings."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from orchestrator.files import replace_file
from orchestrator.model.errors import ExitCode
from orchestrator.report import Findings, assess, render
from orchestrator.results.history import History
from orchestrator.results.journal import writing
from orchestrator.results.run import Run, open_run
from orchestrator.results.tables import build_tables, write_table
from orchestrator.results.telemetry import count_parts, store_summary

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
        return ExitCode.INTERRUPTED if self.interrupted else self.findings.exit_code()

    def __fspath__(self) -> str:
        return str(self.path)


def publish(folder: Path, history: History, *, interrupted: bool = False) -> Result:
    """Bring the tables and report.html up to the journal. Only the run's one writer may."""
    tables = build_tables(history)
    with writing(folder):
        if count_parts(folder) > SMALL_TELEMETRY_PARTS:
            store_summary(folder)
        result = _with_small_telemetry(Result(**vars(open_run(folder, history, tables)), interrupted=interrupted))
        for name, table in tables.items():
            write_table(table, folder / f"{name}.parquet")
        replace_file(folder / "report.html", render(result, result.findings, "html").encode(), 0o644)
    return result


def load(run: PathLike) -> Result:
    """A run's tables as pandas frames: `cells`, `attempts`, `metrics`, `telemetry` and `devices`.

    It reads the journal's latest, so it works during a run and after a crash.
    """
    return _with_small_telemetry(Result(**vars(open_run(Path(run)))))


def _with_small_telemetry(result: Result) -> Result:
    """Read at once, so that the result is whole should its folder go."""
    if count_parts(result.path) <= SMALL_TELEMETRY_PARTS:
        _ = result.telemetry, result.sensors
    return result
