"""Reads a run from its Parquet files and run.json, which is far quicker than a replay of its journal.

The files are used only if they are known to give what the replay would. Otherwise the journal is replayed.
"""

import base64
import contextlib
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from orchestrator.model.errors import InputError
from orchestrator.results.folder import FACTS
from orchestrator.results.history import read_history
from orchestrator.results.journal import require_run
from orchestrator.results.kept import Inputs, checksum_of, keep, keep_as_reader, kept
from orchestrator.results.lazy import Later
from orchestrator.results.run import BULKY_FACTS, Ending, Facts, Run, facts_of, open_run
from orchestrator.results.tables import build_tables, to_frame

_TYPES: dict[str, Any] = {field.name: field.type for field in fields(Facts)}


@dataclass(frozen=True)
class Stored:
    path: Path
    facts: Facts
    checksums: Mapping[str, int]  # the checksum of each table's file
    replayed: dict[str, pa.Table] | None = None  # the tables from a replay, if the files could not be used

    def table(self, name: str, without: Collection[str] = ()) -> pa.Table:
        if self.replayed:
            return self.replayed[name].select([n for n in self.replayed[name].column_names if n not in without])
        content = self.content(name)
        return self._replayed_late.table(name, without) if content is None else _table_in(content, without)

    def content(self, name: str) -> bytes | None:
        """Return the bytes of a table's file, or None if it is no longer the file that was stored with the facts."""
        with contextlib.suppress(OSError, KeyError):
            content = (self.path / f"{name}.parquet").read_bytes()
            return content if zlib.crc32(content) == self.checksums[name] else None
        return None

    @cached_property
    def _replayed_late(self) -> "Stored":
        return _replay(self.path)


def _table_in(content: bytes, without: Collection[str] = ()) -> pa.Table:
    file = pq.ParquetFile(pa.BufferReader(content))
    return file.read([n for n in file.schema_arrow.names if n not in without], use_threads=False)


def _frame_in(content: bytes) -> pd.DataFrame:
    return to_frame(_table_in(content))


def _packed(field: str, value: Any) -> str:
    return base64.b64encode(zlib.compress(_adapter(_TYPES[field]).dump_json(value), level=1)).decode()


def _unpacked(field: str, text: str) -> Any:
    return _adapter(_TYPES[field]).validate_json(zlib.decompress(base64.b64decode(text)))


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def store_facts(run: Run, tables: Collection[str], inputs: Inputs) -> None:
    """Write run.json, if the run is settled. Only the run's writer calls this, once it has written these tables."""
    if is_settled(run):
        checksums = {name: checksum_of(run.path / f"{name}.parquet") for name in tables}
        keep(run.path, FACTS, _content(run, checksums), inputs)


def is_settled(facts: Facts) -> bool:
    """Return whether the journal alone says how the run stands.

    It does not while an attempt may be open, since what that means depends on whether its driver is alive.
    """
    return facts.ending is not Ending.DIED and not facts.driving


def _content(facts: Facts, checksums: Mapping[str, int]) -> dict[str, Any]:
    own = Facts(**{name: getattr(facts, name) for name in _TYPES if name not in BULKY_FACTS})
    return {
        "tables": checksums,
        "facts": _adapter(Facts).dump_python(own, mode="json", exclude=set(BULKY_FACTS)),
        "packed": {name: _packed(name, value) for name in BULKY_FACTS if (value := getattr(facts, name))},
    }


def _from_files(folder: Path) -> Stored | None:
    require_run(folder)
    if not (content := kept(folder, FACTS)):
        return None
    try:
        facts = _adapter(Facts).validate_python(content["facts"])
    except ValueError:
        return None
    packed = {name: Later(partial(_unpacked, name, text)) for name, text in content["packed"].items()}
    return Stored(folder, Facts(**vars(facts) | packed), content["tables"])


def read_run(folder: Path) -> Run:
    """Return the run as of the journal's last line, from the stored files if they are up to date. It writes nothing."""
    return stored_run(folder) or open_run(folder)


def stored_run(folder: Path) -> Run | None:
    """Return the run from its stored files, or None if the journal must be replayed.

    The files are read at once, and each is decoded when its frame is first used.
    """
    if not (stored := _from_files(folder)):
        return None
    frames: dict[str, Any] = {}
    for name in stored.checksums:
        if (content := stored.content(name)) is None:
            return None
        frames[name] = Later(partial(_frame_in, content))
    return Run(path=folder, home=folder.absolute(), **vars(stored.facts), **frames)


def open_stored(folders: Sequence[Path]) -> tuple[list[Stored], list[str]]:
    """Return the runs, the oldest first, and a note on each run that was given twice."""
    if not folders:
        raise InputError("no run was given. Name one or more runs' folders.")
    runs: dict[tuple[str, datetime], Stored] = {}
    notes = []
    found = (_from_files(folder) or _replay(folder) for folder in folders)
    for run in sorted(found, key=lambda run: run.facts.updated_at, reverse=True):
        if (first := runs.setdefault((run.facts.run_id, run.facts.started_at), run)) is not run:
            notes.append(f"{run.path} is the same run as {first.path}, which counts once.")
    return sorted(runs.values(), key=lambda run: run.facts.started_at), notes


def _replay(folder: Path) -> Stored:
    """Replay the journal. If the stored tables prove to match, write run.json anew so that they are used next time.

    Without that, an upgrade would leave all older runs slow to open for good.
    """
    inputs, history = Inputs.of_tables(folder), read_history(folder)
    facts, tables = facts_of(history), build_tables(history)
    with contextlib.suppress(OSError, pa.ArrowException):
        files = Stored(folder, facts, {name: checksum_of(folder / f"{name}.parquet") for name in tables})
        if is_settled(facts) and all(_is_same(files.content(name), table) for name, table in tables.items()):
            keep_as_reader(folder, FACTS, _content(facts, files.checksums), inputs)
    return Stored(folder, facts, {}, tables)


def _is_same(content: bytes | None, table: pa.Table) -> bool:
    found = None if content is None else _table_in(content)
    return found is not None and found.equals(table) and found.schema.metadata == table.schema.metadata
