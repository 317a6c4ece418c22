"""Opens several runs as one: it stacks their tables, and prepares them to be judged together."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from orchestrator.model import columns
from orchestrator.model.cell import IN_RUN, Digest
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import Experiment
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.proof import Samples
from orchestrator.model.question import Question
from orchestrator.results.definitions import changed_definitions
from orchestrator.results.lazy import Later
from orchestrator.results.missing import MISSING
from orchestrator.results.run import Facts, Run
from orchestrator.results.stored import Stored, open_stored
from orchestrator.results.tables import to_frame
from orchestrator.results.telemetry import read_summary, read_telemetry

_WITH_CELLS = ("cells", "attempts", "metrics", "traces")


@dataclass(frozen=True, repr=False, eq=False)
class Runs(Run):
    """Several runs.

    Each frame has the rows of all of them, the oldest first, and paths begin with their run's folder.
    """

    parts: tuple[Stored, ...] = ()

    @cached_property
    def telemetry(self) -> pd.DataFrame:
        return to_frame(pa.concat_tables(read_telemetry(run.path, run.facts.run_id) for run in self.parts))

    @cached_property
    def sensors(self) -> tuple[pd.DataFrame, int]:
        """Return the runs' telemetry by attempt, under the cell ids that `as_one` gives."""
        frames = (_named_by_run(read_summary(run.path)[0], run.facts.run_id) for run in self.parts)
        return pd.concat(frames, ignore_index=True), 0

    def as_one(self) -> "Runs":
        """Return the runs in a form that can be judged as one run.

        Each run's cell gets an id of its own, and counts as a repeat. Each device is as it was last found.
        """
        for run in self.parts:
            if odd := (run.facts.experiment.axes.keys() ^ self.experiment.axes.keys()) - {"board"}:
                raise InputError(
                    f"{run.path} has no axis {min(odd)!r}, and another of the runs has, so they have no findings in "
                    "common. Give runs with the same axes."
                )
        frames = {name: getattr(self, name) for name in _WITH_CELLS}
        frames = {name: _named_by_run(f, f[columns.own_name(columns.RUN_ID, f)]) for name, f in frames.items()}
        found_last = self.devices.sort_values("health", key=lambda health: health != MISSING, kind="stable")
        devices = found_last.drop_duplicates("device", keep="last").sort_index().reset_index(drop=True)
        hosts = devices.set_index("device")["host"]
        frames |= {
            name: f.assign(host=f["device"].map(hosts).fillna(f["host"]).astype(f["host"].dtype))
            for name, f in frames.items()
            if "host" in f
        }
        artifacts: dict[str, list[str]] = {}
        for cell_id, folder in frames["attempts"][["cell_id", "artifacts"]].dropna().itertuples(index=False):
            artifacts.setdefault(cell_id, []).append(folder)
        return replace(self, **frames, devices=devices, artifacts=artifacts)


def open_runs(folders: Sequence[Path]) -> Runs:
    parts, notes = open_stored(folders)
    facts = [run.facts for run in parts]
    changes = changed_definitions([(str(run.path), run.facts) for run in parts])
    experiment = _joined([each.experiment for each in facts])
    narrowed = any(each.selection or each.experiment.axes != experiment.axes for each in facts)
    narrowed = narrowed or any(each.experiment.exclude != experiment.exclude for each in facts)
    return Runs(
        path=Path(),
        experiment=experiment,
        started_at=facts[0].started_at,
        updated_at=max(each.updated_at for each in facts),
        busy_s=sum(each.busy_s for each in facts),
        driving=any(each.driving for each in facts),
        incidents=tuple(_incidents(parts)),
        closed={_in_run(cell, each): why for each in facts for cell, why in each.closed.items()},
        reflashed={_in_run(cell, each): version for each in facts for cell, version in each.reflashed.items()},
        outdated_programs=tuple(sha256 for each in facts for sha256 in each.outdated_programs),
        short_of_load=tuple(_in_run(cell, each) for each in facts for cell in each.short_of_load),
        fail_on_suspect=facts[-1].fail_on_suspect,
        selection="" if narrowed else None,
        questions=tuple(_in_its_run(question, each) for each in facts for question in each.questions),
        samples=tuple(_samples_in_run(samples, run) for run in parts for samples in run.facts.samples),
        links=tuple(dict.fromkeys(link for each in facts for link in each.links)),
        digests=Later(partial(_digests_in_runs, facts)),  # type: ignore[arg-type]
        notes=(*notes, *(f"{text} Its speeds are ranked apart." for text, _ in changes)),
        folders={run.facts.run_id: str(run.path) for run in parts},
        parts=tuple(parts),
        **{name: stack(parts, name) for name in (*_WITH_CELLS, "devices")},  # type: ignore[arg-type]
    )


def _in_run(cell_id: str, run: Facts) -> str:
    return f"{cell_id}{IN_RUN}{run.run_id}"


def _digests_in_runs(runs: Sequence[Facts]) -> tuple[Digest, ...]:
    return tuple(replace(d, cell=replace(d.cell, id=_in_run(d.cell.id, run))) for run in runs for d in run.digests)


def _in_its_run(question: Question, run: Facts) -> Question:
    tries = tuple(replace(each, cell_id=_in_run(each.cell_id, run)) for each in question.tries)
    return replace(question, tries=tries, cell_ids=tuple(_in_run(cell_id, run) for cell_id in question.cell_ids))


def _samples_in_run(samples: Samples, run: Stored) -> Samples:
    shares = {
        name: replace(share, cell_ids=tuple(_in_run(cell_id, run.facts) for cell_id in share.cell_ids))
        for name, share in samples.shares.items()
    }
    return replace(samples, shares=shares, folder=str(run.path))


def _incidents(runs: Sequence[Stored]) -> list[Finding]:
    """Return the incidents of all the runs. That a device was unchecked is dropped if a later run found the device."""
    found: list[Finding] = []
    for run in runs:
        if any(each.kind is Kind.UNCHECKED for each in found):
            devices = to_frame(run.table("devices"))
            had = set(devices.loc[devices["health"] != MISSING, "device"])
            found = [each for each in found if not (each.kind is Kind.UNCHECKED and had.issuperset(each.devices))]
        for each in run.facts.incidents:
            cell_ids = tuple(_in_run(cell_id, run.facts) for cell_id in each.cell_ids)
            found.append(replace(each, text=f"in {run.path}, {each.text}", cell_ids=cell_ids))
    return found


def stack(runs: Sequence[Stored], name: str, without: Iterable[str] = (), place: str | None = None) -> pd.DataFrame:
    """Return one table of all the runs. A column that some runs lack is null in their rows.

    If `place` is given, a column of that name holds the position of each row's run in `runs`.
    """
    tables = [run.table(name, set(without)) for run in runs]
    names = dict.fromkeys(column for table in tables for column in table.column_names)
    try:
        frame = to_frame(pa.concat_tables([_spelt_as(names, table) for table in tables], promote_options="default"))
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise InputError(f"one name is an axis in some of the runs and a metric in others: {error}") from None
    places = np.repeat(np.arange(len(runs)), list(map(len, tables)))
    if place:
        frame[place] = places.astype(float)
    axes = list(dict.fromkeys(axis for run in runs for axis in run.facts.experiment.further_axes))
    for column in frame.columns.intersection(["log", "artifacts"] if name == "attempts" else ["log"]):
        folders = pd.Series([f"{run.path}/" for run in runs]).take(places).set_axis(frame.index)
        frame[column] = frame[column].mask(frame[column].notna(), folders + frame[column])
    if "repeat" not in frame:
        return frame
    own = [
        column for axis in axes for column in (axis, f"{axis}_num") if column in frame and column not in columns.METRICS
    ]
    frame = frame[list(dict.fromkeys([*filter(frame.__contains__, columns.CELL), *own, *frame.columns]))]
    frame.attrs = {columns.FURTHER_AXES: [axis for axis in axes if axis in frame]}
    return frame


def _spelt_as(names: Container[str], table: pa.Table) -> pa.Table:
    """Rename gridsoak's own columns where any of the runs has an axis or a metric of that name, such as `time`."""
    ours = (columns.RUN_ID, columns.TIME, columns.KNOWN)
    taken = {name for name in ours if columns.own_name(name, names) != columns.own_name(name, table.column_names)}
    renamed = [columns.PREFIX + name if name in taken else name for name in table.column_names]
    return table.rename_columns(renamed).replace_schema_metadata(table.schema.metadata) if taken else table


def _named_by_run(frame: pd.DataFrame, run_id: "str | pd.Series[str]") -> pd.DataFrame:
    return frame.assign(cell_id=frame["cell_id"] + IN_RUN + run_id) if len(frame) else frame


def _joined(experiments: Sequence[Experiment]) -> Experiment:
    """Return the newest experiment, with the axis values, workloads and hosts of all of them."""

    def merged(part: Callable[[Experiment], dict[str, Any]]) -> dict[str, Any]:
        return {key: value for each in experiments for key, value in part(each).items()}

    names = [axis for axis in merged(lambda e: e.axes) if axis != "board" or all(axis in e.axes for e in experiments)]
    axes = {axis: tuple(dict.fromkeys(v for e in experiments for v in e.axes.get(axis, ()))) for axis in names}
    newest = experiments[-1]
    return replace(
        newest,
        axes={
            axis: newest.axes[axis] if set(values) == set(newest.axes.get(axis, ())) else values
            for axis, values in axes.items()
        },
        collected=tuple(found for each in experiments for found in each.collected),
        commits=merged(lambda each: each.commits),
        workloads=merged(lambda each: each.workloads),
        firmware=merged(lambda each: each.firmware),
        lab=replace(newest.lab, hosts=merged(lambda each: each.lab.hosts)),
    )
