"""A run, opened for reading. Imports neither Ray nor torch."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from orchestrator.model import columns
from orchestrator.model.cell import IN_RUN, Cell, Digest, Link, Outcome, PatternProblem, point_key
from orchestrator.model.experiment import Experiment
from orchestrator.model.finding import Finding
from orchestrator.model.firmware import running_label
from orchestrator.model.proof import Samples
from orchestrator.model.question import Question
from orchestrator.model.records import FlashStarted
from orchestrator.model.status import Status
from orchestrator.results.cells import Attempt, CellHistory, Closed
from orchestrator.results.history import History, read_history
from orchestrator.results.incidents import incidents
from orchestrator.results.lazy import lazy_fields
from orchestrator.results.missing import MISSING
from orchestrator.results.questions import questions
from orchestrator.results.samples import samples
from orchestrator.results.tables import build_tables, to_frame, to_table
from orchestrator.results.telemetry import read_summary, read_telemetry

BULKY_FACTS = ("digests", "pattern_problems", "artifacts")  # these may have an entry for every attempt


class Ending(StrEnum):
    """How a run's last driver ended."""

    FINISHED = "finished"
    STOPPED = "stopped"  # by a person
    DIED = "died"  # it wrote no last line, or has yet to


@lazy_fields(*BULKY_FACTS)
@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Facts:
    """All that the journal says and no table has. run.json holds it, so each field must come through JSON whole."""

    experiment: Experiment
    started_at: datetime
    updated_at: datetime
    incidents: tuple[Finding, ...]  # these have no severity yet
    questions: tuple[Question, ...] = ()
    samples: tuple[Samples, ...] = ()  # for `prove`
    selection: str | None = None  # the `-k` of `run`
    pattern_problems: tuple[tuple[Cell, PatternProblem], ...] = ()  # those of the attempts that count
    running_labels: dict[str, str | None] = field(default_factory=dict)  # by device, its firmware as last seen
    assumed_firmware: str | None = None  # the label that some device runs on a person's word alone
    driving: bool = False
    ending: Ending = Ending.FINISHED
    unreached: tuple[str, ...] = ()  # hosts that have no cells yet
    links: tuple[tuple[str, Link], ...] = ()  # by device, each state of its links in attempts that are not void
    closed: dict[str, Closed] = field(default_factory=dict)  # by id, the cells that run no more
    reflashed: dict[str, str] = field(default_factory=dict)  # by id, the firmware of the cells that a reflash began
    outdated_programs: tuple[str, ...] = ()  # the hashes of files that some host has since seen changed
    short_of_load: tuple[str, ...] = ()  # the ids of the cells that have passed, but only with a neighbour absent
    fail_on_suspect: bool = False  # as its last driver was told
    digests: tuple[Digest, ...] = ()  # those of the passes that count, at the points where some digests differ
    artifacts: dict[str, list[str]] = field(default_factory=dict)  # by cell id, its attempts' folders
    run_id: str = ""
    busy_s: float = 0.0  # the total time for which drivers were at work
    file_hashes: dict[str, str] = field(default_factory=dict)


@lazy_fields("cells", "attempts", "metrics", "devices", "traces", "results")
@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Run(Facts):
    """The tables of one run as pandas frames, as of the journal's last line."""

    path: Path
    cells: pd.DataFrame
    attempts: pd.DataFrame
    metrics: pd.DataFrame
    devices: pd.DataFrame
    traces: pd.DataFrame = field(default_factory=lambda: _no_rows(columns.TRACES))
    # The results that tools report for their own tests.
    results: pd.DataFrame = field(default_factory=lambda: _no_rows(columns.RESULTS))
    home: Path | None = None  # `path` made absolute, in case the working folder changes
    max_new_parts: int | None = None  # how many parts of telemetry `sensors` may read, beyond those already summarised
    notes: tuple[str, ...] = ()  # remarks on what was taken together, if this stands for several runs
    folders: dict[str, str] = field(default_factory=dict)  # the folders of those runs, by run id

    @cached_property
    def telemetry(self) -> pd.DataFrame:
        """Return every telemetry sample. A week of them is gigabytes, so they are read only when first asked for."""
        frame: pd.DataFrame = read_telemetry(self.home or self.path, self.run_id).to_pandas()
        return frame

    @cached_property
    def sensors(self) -> tuple[pd.DataFrame, int]:
        """Return the telemetry summarised by attempt, and how many of its parts the summary leaves out."""
        return read_summary(self.home or self.path, self.max_new_parts)

    @cached_property
    def found_devices(self) -> pd.DataFrame:
        return self.devices[self.devices["health"] != MISSING]

    @cached_property
    def replaced(self) -> dict[str, str]:
        """Return the id of the new card for each card that has been replaced."""
        if "replaced_by" not in self.devices or not self.devices["replaced_by"].count():
            return {}
        return dict(self.devices[["device", "replaced_by"]].dropna().to_numpy().tolist())

    def locate(self, cell_id: str, folder: str) -> tuple[str, str]:
        """Return the folder and the id by which a command finds a cell. For a single run, the folder is `folder`."""
        own_id, _, run_id = cell_id.partition(IN_RUN)
        return self.folders.get(run_id, folder), own_id

    def log(self, path: str) -> str:
        """Return the text of the file that a `log` column names, or an empty string if the attempt left none."""
        file = self.path / path
        return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.cells['status'].value_counts().to_dict()}>"


def _no_rows(kinds: columns.Columns) -> pd.DataFrame:
    return to_frame(to_table(kinds, []))


def open_run(folder: Path, history: History | None = None) -> Run:
    """Open a run by replaying its journal. For a run that may have ended, `stored.read_run` is quicker."""
    history = history or read_history(folder)
    tables = build_tables(history)
    return with_tables(folder, facts_of(history), tables)


def with_tables(folder: Path, facts: Facts, tables: Mapping[str, pa.Table]) -> Run:
    frames: dict[str, Any] = {name: to_frame(table) for name, table in tables.items()}
    return Run(path=folder, home=folder.absolute(), **vars(facts), **frames)


def facts_of(history: History) -> Facts:
    labels = _running_labels(history, history.assumed_firmware)
    entries = history.listed_cells()
    counted = [pair for entry in entries if entry.attempts and not entry.cell.round for pair in entry.counted()]
    digested = {attempt.cell.workload for attempt, outcome in counted if outcome.digests}
    ending = Ending.STOPPED if history.interrupted else Ending.FINISHED if history.ended_well else Ending.DIED
    return Facts(
        run_id=history.created.run_id,
        busy_s=history.busy_s,
        file_hashes=history.created.file_hashes,
        experiment=history.created.experiment,
        started_at=datetime.fromtimestamp(history.created_at, UTC),
        updated_at=datetime.fromtimestamp(history.updated_at or history.created_at, UTC),
        incidents=incidents(history),
        questions=tuple(questions(history)),
        samples=tuple(samples(history)),
        closed={entry.cell.id: closed for entry in entries if (closed := entry.closed)},
        reflashed={e.cell.id: e.track.firmware_name or "" for e in entries if e.track.follows_reflash},
        outdated_programs=tuple(sorted(history.tracks.outdated_programs)),
        short_of_load=tuple(entry.cell.id for entry in entries if entry.peers and _is_short_of_load(entry)),
        fail_on_suspect=history.fail_on_suspect,
        selection=history.created.selection,
        pattern_problems=tuple((a.cell, problem) for a, outcome in counted for problem in outcome.pattern_problems),
        links=tuple(dict.fromkeys((a.cell.members[0].id, link) for a, outcome in counted for link in outcome.links)),
        digests=_where_some_differ(
            _digest(history, a, o) for a, o in counted if a.cell.workload in digested and o.status is Status.PASSED
        ),
        artifacts=_artifacts(history),
        running_labels=labels,
        assumed_firmware=history.assumed_firmware if labels != _running_labels(history, None) else None,
        driving=history.driving,
        ending=ending,
        unreached=tuple(host for host in history.created.experiment.lab.hosts if host not in history.inventories),
    )


def _is_short_of_load(entry: CellHistory) -> bool:
    passes = (a for a in entry.attempts if a.outcome and a.outcome.status is Status.PASSED and a.void_reason is None)
    return entry.status is Status.NOT_RUN and any(map(entry.absent_neighbours, passes))


def _digest(history: History, attempt: Attempt, outcome: Outcome) -> Digest:
    workload, ran = history.created.experiment.workloads[attempt.cell.workload], attempt.conditions
    # A built-in's digest is of its first output, which neither firmware nor length should change.
    length, firmware = (None, None) if workload.builtin else ((ran.length, attempt.short), ran.firmware)
    conditions = str((history.created.run_id, outcome.digest_scope, length, len(attempt.cell.members)))
    # A remote host may still run the old version of an edited program, and so give the old output.
    outdated = sorted(history.tracks.outdated_programs.intersection(ran.program.values()))
    versions = str((sorted(attempt.checked.versions.items()) if attempt.checked else (), firmware, *outdated))
    timed, constant = bool(workload.duration_s), not outcome.digest_once
    return Digest(attempt.cell, outcome.digests, sys.intern(conditions), sys.intern(versions), timed, constant)


def _where_some_differ(digests: Iterable[Digest]) -> tuple[Digest, ...]:
    alike = defaultdict(list)
    for each in digests:
        alike[each.cell.board, point_key(each.cell.point), each.cell.repeat].append(each)
    return tuple(each for group in alike.values() if len({each.values for each in group}) > 1 for each in group)


def _artifacts(history: History) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for attempt in (attempt for attempt in history.attempts if attempt.has_artifacts):
        found.setdefault(attempt.cell.id, []).append(attempt.artifacts)
    return found


def _running_labels(history: History, assumed: str | None) -> dict[str, str | None]:
    firmware, labels = history.created.experiment.firmware, {}
    for name, entry in history.devices.items():
        flashing = history.flashes.get(entry.device.host)
        trusted = (flashing and flashing.label) or assumed
        unsettled = flashing and isinstance(flashing.latest, FlashStarted) and not flashing.checked_since
        labels[name] = None if unsettled else running_label(firmware, entry.firmware, trusted)
    return labels
