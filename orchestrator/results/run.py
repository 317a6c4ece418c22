"""A run, opened for reading. Imports neither Ray nor torch."""

import sys
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from orchestrator.model import columns
from orchestrator.model.cell import IN_RUN, Cell, Digest, Link, Outcome, PatternProblem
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
from orchestrator.results.missing import MISSING
from orchestrator.results.questions import questions
from orchestrator.results.samples import samples
from orchestrator.results.tables import build_tables, to_frame, to_table
from orchestrator.results.telemetry import read_summary, read_telemetry


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """The tables of one run as pandas frames, as of the journal's last line."""

    path: Path
    experiment: Experiment
    started_at: datetime
    updated_at: datetime
    cells: pd.DataFrame
    attempts: pd.DataFrame
    metrics: pd.DataFrame
    devices: pd.DataFrame
    incidents: tuple[Finding, ...]  # what the journal shows and no table does, not yet weighed
    _: KW_ONLY
    traces: pd.DataFrame = field(default_factory=lambda: to_table(columns.TRACES, []).to_pandas())
    results: pd.DataFrame = field(default_factory=lambda: to_table(columns.RESULTS, []).to_pandas())  # tools' own
    questions: tuple[Question, ...] = ()
    samples: tuple[Samples, ...] = ()  # for `prove`
    selection: str | None = None  # the `-k` of `run`
    pattern_problems: tuple[tuple[Cell, PatternProblem], ...] = ()  # of the attempts that are not void
    running_labels: dict[str, str | None] = field(default_factory=dict)  # by device, its firmware as last seen
    assumed_firmware: str | None = None  # the label that some device runs on a person's word alone
    driving: bool = False
    unreached: tuple[str, ...] = ()  # hosts that have no cells yet
    home: Path | None = None  # `path`, whatever becomes of the working folder
    max_new_parts: int | None = None  # of telemetry that `sensors` may read, beyond what is summarised
    links: tuple[tuple[str, Link], ...] = ()  # by device, each state of its links in attempts that are not void
    closed: dict[str, Closed] = field(default_factory=dict)  # by id, the cells that run no more
    reflashed: dict[str, str] = field(default_factory=dict)  # by id, the firmware of the cells that a reflash began
    outdated_programs: tuple[str, ...] = ()  # the hashes of files that some host has since seen changed
    short_of_load: tuple[str, ...] = ()  # the ids of the cells that have passed, but only with a neighbour absent
    fail_on_suspect: bool = False  # as its last driver was told
    digests: tuple[Digest, ...] = ()  # of the passes that count
    artifacts: dict[str, list[str]] = field(default_factory=dict)  # by cell id, its attempts' folders
    run_id: str = ""
    busy_s: float = 0.0  # that drivers were at work
    file_hashes: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # on what was taken together, where it stands for several runs
    folders: dict[str, str] = field(default_factory=dict)  # of those runs, by id

    @cached_property
    def telemetry(self) -> pd.DataFrame:
        """Every sample. A week of them is gigabytes, so it is read when it is first asked for."""
        frame: pd.DataFrame = read_telemetry(self.home or self.path, self.run_id).to_pandas()
        return frame

    @cached_property
    def sensors(self) -> tuple[pd.DataFrame, int]:
        """Telemetry by attempt, and how many of its parts that leaves out."""
        return read_summary(self.home or self.path, self.max_new_parts)

    @cached_property
    def found_devices(self) -> pd.DataFrame:
        return self.devices[self.devices["health"] != MISSING]

    def locate(self, cell_id: str, folder: str) -> tuple[str, str]:
        """The folder and the id by which a command finds a cell. `folder` is for a single run."""
        own_id, _, run_id = cell_id.partition(IN_RUN)
        return self.folders.get(run_id, folder), own_id

    def log(self, path: str) -> str:
        """The text of a `log` column's file; empty where the attempt left none."""
        file = self.path / path
        return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.cells['status'].value_counts().to_dict()}>"


def open_run(folder: Path, history: History | None = None, tables: dict[str, pa.Table] | None = None) -> Run:
    history = history or read_history(folder)
    frames: dict[str, Any] = {name: to_frame(table) for name, table in (tables or build_tables(history)).items()}
    labels = _running_labels(history, history.assumed_firmware)
    entries = history.listed_cells()
    counted = [pair for entry in entries if entry.attempts and not entry.cell.round for pair in entry.counted()]
    digested = {attempt.cell.workload for attempt, outcome in counted if outcome.digests}
    return Run(
        path=folder,
        run_id=history.created.run_id,
        busy_s=history.busy_s,
        file_hashes=history.created.file_hashes,
        experiment=history.created.experiment,
        started_at=datetime.fromtimestamp(history.created_at, UTC),
        updated_at=datetime.fromtimestamp(history.updated_at or history.created_at, UTC),
        home=folder.absolute(),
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
        digests=tuple(
            _digest(history, a, o) for a, o in counted if a.cell.workload in digested and o.status is Status.PASSED
        ),
        artifacts=_artifacts(history),
        running_labels=labels,
        assumed_firmware=history.assumed_firmware if labels != _running_labels(history, None) else None,
        driving=history.driving,
        unreached=tuple(host for host in history.created.experiment.lab.hosts if host not in history.inventories),
        **frames,
    )


def _is_short_of_load(entry: CellHistory) -> bool:
    passes = (a for a in entry.attempts if a.outcome and a.outcome.status is Status.PASSED and a.void_reason is None)
    return entry.status is Status.NOT_RUN and any(map(entry.absent_neighbours, passes))


def _digest(history: History, attempt: Attempt, outcome: Outcome) -> Digest:
    workload, ran = history.created.experiment.workloads[attempt.cell.workload], attempt.conditions
    # A built-in's is of its first output, which neither firmware nor length should change.
    length, firmware = (None, None) if workload.builtin else ((ran.length, attempt.short), ran.firmware)
    conditions = str((history.created.run_id, outcome.digest_scope, length, len(attempt.cell.members)))
    # A remote host may still run a program that has been edited since, and so give the output of before.
    outdated = sorted(history.tracks.outdated_programs.intersection(ran.program.values()))
    versions = str((sorted(attempt.checked.versions.items()) if attempt.checked else (), firmware, *outdated))
    timed, constant = bool(workload.duration_s), not outcome.digest_once
    return Digest(attempt.cell, outcome.digests, sys.intern(conditions), sys.intern(versions), timed, constant)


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
