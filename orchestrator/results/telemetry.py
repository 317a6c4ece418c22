"""telemetry.parquet, a folder of parts. Samples are many and decide no verdict: they skip the journal."""

import contextlib
from dataclasses import astuple
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.model import columns
from orchestrator.model.device import Device
from orchestrator.model.events import Progress
from orchestrator.results.tables import Row, to_table, write_table

FOLDER = "telemetry.parquet"
PART_ROWS = 50_000
SUMMARY = "_summary.parquet"  # readers of the folder pass over a name that begins so
_SUMMARY_COLUMNS: columns.Columns = {**columns.TELEMETRY, "part": "text"}
_KEYS = ["cell_id", "attempt", "chip"]
_LISTS = ["throttle_reasons", "xids"]
_HOW = {"temperature_c": "max", "ecc_errors": "sum", "time": "min"}  # else a reading's median


class TelemetryWriter:
    """`add` belongs to the driver's loop, and `flush` to the thread that writes tables."""

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / FOLDER
        self._part = max((int(path.stem[5:]) + 1 for path in self._folder.glob("part-*.parquet")), default=0)
        self._rows: list[Row] = []
        self._flushed = -1 if self._part == 0 else 0  # a new run gets a part at once, for its schema

    def add(self, device: Device, progress: Progress) -> None:
        own = (device.host, device.id, progress.cell_id, progress.attempt, device.simulated)
        for at, sample in progress.samples:
            values = (",".join(map(str, v)) if isinstance(v, tuple) else v for v in astuple(sample))
            self._rows.append((at, *own, *values))

    def flush(self) -> None:
        rows = list(self._rows)
        if len(rows) == self._flushed:
            return
        self._folder.mkdir(exist_ok=True)
        write_table(to_table(columns.TELEMETRY, rows), self._folder / f"part-{self._part:05}.parquet")
        self._flushed = len(rows)
        if len(rows) >= PART_ROWS:
            del self._rows[: len(rows)]
            self._part, self._flushed = self._part + 1, 0
            store_summary(self._folder.parent)


def read_telemetry(run_folder: Path) -> pa.Table:
    parts = [pq.read_table(path) for path in sorted((run_folder / FOLDER).glob("part-*.parquet"))]
    return pa.concat_tables([to_table(columns.TELEMETRY, []), *parts], promote_options="default")


def count_parts(run_folder: Path) -> int:
    return len(list((run_folder / FOLDER).glob("part-*.parquet")))


def read_summary(run_folder: Path, max_new_parts: int | None = None) -> tuple[pd.DataFrame, int]:
    """Telemetry with one row for each part, attempt and chip, which is all that findings need of a week's samples.

    Parts that the stored summary lacks are read one at a time, the newest first. Also returns how many were not read.
    """
    folder = run_folder / FOLDER
    parts = {f"{path.name} {path.stat().st_size}": path for path in sorted(folder.glob("part-*.parquet"))}
    stored = to_table(_SUMMARY_COLUMNS, []).to_pandas()
    with contextlib.suppress(OSError, pa.ArrowException):
        stored = pd.concat([stored, pq.ParquetFile(folder / SUMMARY).read().to_pandas()])
    stored = stored[stored["part"].isin(parts)]
    new = sorted(parts.keys() - set(stored["part"].unique()), reverse=True)
    found = [_summarise(parts[part]).assign(part=part) for part in new[:max_new_parts]]
    summary = pd.concat([stored, *found]).astype(stored.dtypes.to_dict())
    return summary.sort_values("part", kind="stable", ignore_index=True), len(new) - len(found)


def store_summary(run_folder: Path) -> None:
    """For the run's one writer."""
    summary, _ = read_summary(run_folder)
    write_table(pa.Table.from_pandas(summary, preserve_index=False), run_folder / FOLDER / SUMMARY)


def _summarise(path: Path) -> pd.DataFrame:
    texts = [name for name, kind in columns.TELEMETRY.items() if kind == "text"]
    samples: pd.DataFrame = pq.ParquetFile(path, read_dictionary=texts).read(use_threads=False).to_pandas()
    group = samples.groupby(_KEYS, dropna=False, sort=False, observed=True).ngroup()
    readings = [
        name for name, kind in columns.TELEMETRY.items() if (kind == "float" or name in _HOW) and name in samples
    ]
    summary = samples[~group.duplicated()].astype(dict.fromkeys(texts, object)).set_index(group.drop_duplicates())
    summary[readings] = samples.groupby(group).agg({name: _HOW.get(name, "median") for name in readings})
    for name in _LISTS:
        said = samples[[name]].assign(group=group).dropna().drop_duplicates()
        joined: dict[int, list[str]] = {}
        for text, number in zip(said[name], said["group"], strict=True):
            joined.setdefault(number, []).append(text)
        summary[name] = [",".join(filter(None, joined.get(number, ()))) for number in summary.index]
    return summary
