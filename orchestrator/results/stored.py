"""A run as its Parquet files have it, for reading many without a replay of each journal."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from orchestrator.model.cell import Digest, Link, point_key
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import Experiment
from orchestrator.model.finding import Finding
from orchestrator.model.proof import Samples
from orchestrator.model.question import Question
from orchestrator.results.cells import Closed
from orchestrator.results.folder import replace_in
from orchestrator.results.history import read_history
from orchestrator.results.journal import last_record_at, require_run
from orchestrator.results.run import Run, open_run
from orchestrator.results.tables import build_tables

FACTS = "run.json"


@dataclass(frozen=True)
class Facts:
    """The fields of `Run` that a verdict needs, and that no table has."""

    run_id: str
    experiment: Experiment
    started_at: datetime
    updated_at: datetime
    busy_s: float
    driving: bool
    file_hashes: dict[str, str]
    selection: str | None
    incidents: tuple[Finding, ...]
    closed: dict[str, Closed]
    reflashed: dict[str, str]
    outdated_programs: tuple[str, ...]
    short_of_load: tuple[str, ...]
    fail_on_suspect: bool
    questions: tuple[Question, ...]
    links: tuple[tuple[str, Link], ...]
    digests: tuple[Digest, ...]  # only where some differ
    samples: tuple[Samples, ...] = ()


@dataclass(frozen=True)
class Stored:
    path: Path
    facts: Facts
    replayed: dict[str, pa.Table] | None = None  # where the files were behind the journal

    def table(self, name: str, without: Collection[str] = ()) -> pa.Table:
        if self.replayed:
            return self.replayed[name].select([n for n in self.replayed[name].column_names if n not in without])
        try:
            with pq.ParquetFile(self.path / f"{name}.parquet") as file:
                return file.read([n for n in file.schema_arrow.names if n not in without], use_threads=False)
        except (OSError, pa.ArrowException):
            return _replay(self.path).table(name, without)


@cache
def _adapter() -> TypeAdapter[Facts]:
    return TypeAdapter(Facts)


def store_facts(run: Run) -> None:
    """After the tables, so that its time vouches for them too."""
    replace_in(run.path, FACTS, _adapter().dump_json(_facts_of(run)))


def open_stored(folders: Sequence[Path]) -> tuple[list[Stored], list[str]]:
    """The oldest first, and a note on each that was given twice."""
    if not folders:
        raise InputError("no run was given. Name one or more runs' folders.")
    runs: dict[tuple[str, datetime], Stored] = {}
    notes = []
    for run in sorted(map(_open, folders), key=lambda run: run.facts.updated_at, reverse=True):
        if (first := runs.setdefault((run.facts.run_id, run.facts.started_at), run)) is not run:
            notes.append(f"{run.path} is the same run as {first.path}, which counts once.")
    return sorted(runs.values(), key=lambda run: run.facts.started_at), notes


def _open(folder: Path) -> Stored:
    require_run(folder)
    with contextlib.suppress(OSError, ValueError):
        facts = _adapter().validate_json((folder / FACTS).read_bytes())
        if abs(facts.updated_at - datetime.fromtimestamp(last_record_at(folder), UTC)).total_seconds() < 1e-5:
            return Stored(folder, facts)
    return _replay(folder)


def _replay(folder: Path) -> Stored:
    history = read_history(folder)
    tables = build_tables(history)
    return Stored(folder, _facts_of(open_run(folder, history, tables)), tables)


def _facts_of(run: Run) -> Facts:
    alike = defaultdict(list)
    for each in run.digests:
        alike[each.cell.board, point_key(each.cell.point), each.cell.repeat].append(each)
    differing = [each for group in alike.values() if len({each.values for each in group}) > 1 for each in group]
    return replace(Facts(*(getattr(run, field.name) for field in fields(Facts))), digests=tuple(differing))
