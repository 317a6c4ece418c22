"""telemetry.parquet, a folder of parts. Samples are many and decide no verdict: they skip the journal."""

from dataclasses import astuple
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.model import columns
from orchestrator.model.device import Device
from orchestrator.model.events import Progress
from orchestrator.results.tables import Row, to_table, write_table

FOLDER = "telemetry.parquet"
PART_ROWS = 50_000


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


def read_telemetry(run_folder: Path) -> pa.Table:
    parts = [pq.read_table(path) for path in sorted((run_folder / FOLDER).glob("part-*.parquet"))]
    return pa.concat_tables([to_table(columns.TELEMETRY, []), *parts], promote_options="default")
