"""Reads a file as figures of either devices or pairs. The file is read only once, since it may be a pipe."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.importers.matrix import is_of_pairs, read_matrices
from orchestrator.importers.matrix_text import TOOL_MARK, find_matrices
from orchestrator.importers.numbers import Decimal
from orchestrator.importers.pair_set import PairFile
from orchestrator.importers.pair_table import PairLayout, PairReader, end_columns
from orchestrator.importers.table import PARQUET, Table, decoded, parse_table, read_bytes, read_parquet
from orchestrator.importers.table_layout import Layout
from orchestrator.importers.table_text import NoHeaderError, of_frame, split
from orchestrator.model.errors import InputError


def read_source(
    path: Path, axes: Sequence[str] = (), decimal: Decimal | None = None, layout: Layout = Layout()
) -> Table | PairFile:
    """Read the file as a table of devices unless it is plainly a tool's matrix. If that fails, read it as pairs."""
    data = read_bytes(path)
    text = "" if data.startswith(PARQUET) else decoded(path, data)
    if TOOL_MARK.search(text) and (matrices := [each for each in find_matrices(path, text) if each.is_tools]):
        _refuse_columns(path, axes, layout)
        return read_matrices(path, text, matrices, decimal)
    try:
        return parse_table(path, data, axes, decimal, layout)
    except InputError:
        if layout.device or not (found := _pairs(path, data, text, axes, decimal, layout)):
            raise
    return found


def _pairs(
    path: Path, data: bytes, text: str, axes: Sequence[str], decimal: Decimal | None, layout: Layout
) -> PairFile | None:
    if matrices := [each for each in find_matrices(path, text) if is_of_pairs(path, each, decimal)]:
        _refuse_columns(path, axes, layout)
        return read_matrices(path, text, matrices, decimal)
    if data.startswith(PARQUET):
        frame = read_parquet(path, data)
        unit, table = "row", of_frame(frame, range(1, len(frame) + 1))
    elif '"nvbandwidth"' in text[:100]:
        raise InputError(f"{path} is nvbandwidth's JSON. Give its text, which it prints without --json.")
    else:
        try:
            unit, table = "line", split(path, text, PairLayout())
        except NoHeaderError:
            return None
    if not end_columns(table.header):
        return None
    if layout.board:
        raise InputError(f"{path} is a table of pairs, which have no board. Drop --board, or give --axis.")
    return PairReader(path, unit, table, decimal).read(layout.values, axes)


def _refuse_columns(path: Path, axes: Sequence[str], layout: Layout) -> None:
    if axes or layout.device or layout.board or layout.values:
        raise InputError(f"{path} is a matrix, and has no columns to name. Drop --device, --board, --value and --axis.")
