"""Writes and reads telemetry.parquet, a folder of parts. Samples are too many to go through the journal."""

import contextlib
from collections.abc import Iterator
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from orchestrator.model import columns
from orchestrator.model.device import Device, Sample
from orchestrator.model.events import Progress
from orchestrator.results.folder import TELEMETRY
from orchestrator.results.tables import Values, to_table, with_run_id, write_table

FOLDER = TELEMETRY
PART_ROWS = 50_000
SUMMARY = "_summary.parquet"  # Parquet readers skip a file whose name begins with an underscore
_KEYS = ["host", "device", "cell_id", "attempt", "chip", "idle"]
# How each reading is summarised. A `list` then becomes its median, and `distinct` texts are joined.
_HOW = {"clock_mhz": "list", "power_w": "list", "temperature_c": "max", "ecc_errors": "sum"}
_HOW |= {"throttle_reasons": "distinct", "xids": "distinct", "power_limit_w": "min"}
_HOW |= dict.fromkeys(("ecc_corrected", "ecc_uncorrected", "pcie_replays", "nvlink_errors"), "sum")
_SUMMARY_COLUMNS: columns.Columns = {**{name: columns.TELEMETRY[name] for name in (*_KEYS, *_HOW)}, "part": "text"}
_READINGS = attrgetter(*(field.name for field in fields(Sample) if field.name != "member"))
_NO_SAMPLES = to_table(columns.TELEMETRY, [])


class TelemetryWriter:
    """Collects samples and writes them. The driver's loop calls `add`, and a background thread calls `flush`."""

    def __init__(self, run_folder: Path, run_id: str) -> None:
        self._folder, self._run_id = run_folder / FOLDER, run_id
        self._part = max((int(path.stem[5:]) + 1 for path in self._folder.glob("part-*.parquet")), default=0)
        self._rows: list[Values] = []
        # The rows of this part so far. None makes a new run write an empty part, which gives readers the schema.
        self._written = None if self._part == 0 else _NO_SAMPLES

    def add(self, device: Device, progress: Progress) -> None:
        for at, sample in progress.samples:
            own = (device.host, sample.member or device.id, progress.cell_id, progress.attempt, device.simulated)
            values = (",".join(map(str, v)) if type(v) is tuple else v for v in _READINGS(sample))
            self._rows.append((at, *own, *values))

    def flush(self) -> None:
        rows = list(self._rows)
        if not rows and self._written is not None:
            return
        table = pa.concat_tables([self._written or _NO_SAMPLES, to_table(columns.TELEMETRY, rows)]).combine_chunks()
        write_table(with_run_id(table, self._run_id), self._folder.parent, f"{FOLDER}/part-{self._part:05}.parquet")
        del self._rows[: len(rows)]
        self._written = table
        if len(table) >= PART_ROWS:
            self._part, self._written = self._part + 1, _NO_SAMPLES
            store_summary(self._folder.parent)


def read_telemetry(run_folder: Path, run_id: str) -> pa.Table:
    """Return all samples of a run. The `run_id` column is added here, since release 0.1.0 did not store it."""
    parts = [pq.read_table(path) for path in sorted((run_folder / FOLDER).glob("part-*.parquet"))]
    samples = pa.concat_tables([_NO_SAMPLES, *parts], promote_options="default")
    return with_run_id(samples.select(list(columns.TELEMETRY)), run_id)


def count_parts(run_folder: Path) -> int:
    return len(list((run_folder / FOLDER).glob("part-*.parquet")))


def read_summary(run_folder: Path, max_new_parts: int | None = None) -> tuple[pd.DataFrame, int]:
    """Return the telemetry with one row for each part, attempt and chip, which is all that findings need.

    Parts that the stored summary lacks are read one at a time, the newest first. It also returns how many were not
    read.
    """
    summary, unread = _summary(run_folder / FOLDER, max_new_parts)
    return summary.to_pandas(), unread


def store_summary(run_folder: Path) -> None:
    """Bring the stored summary up to date. Only the run's writer may call this."""
    write_table(_summary(run_folder / FOLDER, None)[0], run_folder, f"{FOLDER}/{SUMMARY}")


def _summary(folder: Path, max_new_parts: int | None) -> tuple[pa.Table, int]:
    parts = {f"{path.name} {path.stat().st_size}": path for path in folder.glob("part-*.parquet")}
    stored = to_table(_SUMMARY_COLUMNS, [])
    with contextlib.suppress(OSError, ValueError, pa.ArrowException):
        found = pq.ParquetFile(folder / SUMMARY).read().cast(stored.schema)
        stored = found.filter(pc.is_in(found["part"], pa.array(list(parts), pa.string())))
    new = sorted(parts.keys() - set(stored["part"].unique().to_pylist()), reverse=True)
    read = new[:max_new_parts]
    rows = [(*row, part) for part in reversed(read) for row in _summarise(parts[part])]
    return pa.concat_tables([stored, to_table(_SUMMARY_COLUMNS, rows)]), len(new) - len(read)


def _summarise(path: Path) -> Iterator[Values]:
    samples = pq.ParquetFile(path, read_dictionary=_KEYS[:3]).read([*_KEYS, *_HOW], use_threads=False)
    for name in {*_KEYS, *_HOW} - set(samples.column_names):  # an earlier release wrote it
        samples = samples.append_column(name, pa.nulls(len(samples), _NO_SAMPLES[name].type))
    groups = samples.unify_dictionaries().group_by(_KEYS, use_threads=False).aggregate(list(_HOW.items()))
    values = [groups[name].to_pylist() for name in _KEYS]
    for name, how in _HOW.items():
        column = groups[f"{name}_{how}"]
        if how == "list":
            values.append(list(map(_median, column.to_numpy())))
        else:
            values.append([",".join(filter(None, v)) if how == "distinct" else v for v in column.to_pylist()])
    return zip(*values, strict=True)


def _median(readings: "np.ndarray[Any, Any]") -> float | None:
    known = np.sort(readings[~np.isnan(readings)])
    return float(known[(len(known) - 1) // 2] + known[len(known) // 2]) / 2 if len(known) else None
