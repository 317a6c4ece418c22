"""Which columns of a frame are axes, and the small frame operations that every finding needs."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.model import columns
from orchestrator.model.columns import NAMED_AXES
from orchestrator.model.suite import TEST

# Columns that findings add. An experiment may well call an axis `ratio`: here it becomes `axis_ratio`.
_TAKEN = frozenset(
    {"verdict", "reference", "reference_kind", "ratio", "peers", "samples", "hangs", "iterations"}
    | {"hang_rate", "hang_rate_bound", "change", "by_chance", "devices"}
    | {"rate_ratio", "rate_ratio_low", "rate_ratio_high"}
)
_OWN = frozenset(columns.CELL | columns.CELLS | columns.ATTEMPTS | columns.METRICS)

_FEW_ROWS = 1000

Row = dict[str, Any]


def axes_of(frame: pd.DataFrame) -> list[str]:
    """Return the names of the axes of a cells, attempts or metrics frame."""
    placed = _by_position([str(name) for name in frame.columns])
    named = [axis for axis in frame.attrs.get(columns.FURTHER_AXES, ()) if axis in frame]
    further = placed if set(placed) >= set(named) else named
    return [axis for axis in (*NAMED_AXES, *further) if axis in frame]


def _by_position(names: list[str]) -> list[str]:
    """Return the further axes by their position: they are the columns that follow `simulated`.

    This also works for a frame that has lost its `attrs`, or in which a user has renamed or added an axis.
    """
    further: list[str] = []
    for name in names[names.index("simulated") + 1 :] if "simulated" in names else []:
        if name in _OWN and name != "chip":
            break
        if not (name.endswith("_num") and name.removesuffix("_num") in [*further, "chip"]):
            further.append(name)
    if "chip_num" in names and "chip" not in further:  # metrics.parquet keeps that axis in its own column
        further.append("chip")
    return further


def known_of(cells: pd.DataFrame) -> "pd.Series[Any]":
    """Return each cell's reason from `known`, or null.

    Only a frame with `run_id` has gridsoak's `known` column. In any other, a column of that name is the user's.
    """
    name = columns.own_name(columns.KNOWN, cells)
    ours = name in cells and columns.own_name(columns.RUN_ID, cells) in cells
    return cells[name] if ours else pd.Series(None, index=cells.index, dtype="string")


def with_owner(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with each job's name in its `device` column. A job of a whole host takes the host's name."""
    if "members" not in frame or not frame["device"].hasnans:
        return frame
    named = frame["device"].fillna(frame["job_name"]) if "job_name" in frame else frame["device"]
    return frame.assign(device=named.fillna(frame["host"]))


def without_trials(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame without the trials that `isolate` has run."""
    return frame[frame["trial_round"].isna()] if "trial_round" in frame and frame["trial_round"].count() else frame


def by_member(frame: pd.DataFrame, devices: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return the frame with each job's row repeated for each of its members.

    If `devices` is given, each of those rows gets its member's own host and board.
    """
    if "members" not in frame or not frame["device"].hasnans:
        return frame
    members = frame["members"].str.split(",").where(frame["device"].isna(), frame["device"])
    rows = frame.assign(device=members).explode("device", ignore_index=True)
    rows = rows.astype({"device": frame["members"].dtype})
    if devices is not None and "job_name" in rows and (is_named := rows["job_name"].notna()).any():
        for name in rows.columns.intersection(["host", "board"]):
            own = rows["device"].map(devices.set_index("device")[name]).astype(rows[name].dtype)
            rows[name] = rows[name].mask(is_named, own)
    rows.attrs = frame.attrs
    return rows


def with_families(frame: pd.DataFrame, cells: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return the frame with each test replaced by its family, to group tests that differ only in their axes."""
    if columns.FAMILY not in (frame if cells is None else cells):
        return frame
    families = (
        frame[columns.FAMILY] if cells is None else frame["cell_id"].map(cells.set_index("cell_id")[columns.FAMILY])
    )
    return frame.assign(**{TEST: families.astype(frame[TEST].dtype).fillna(frame[TEST])})


def standing(attempts: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of attempts or metrics that are not void, and ran under the conditions their cell asks for."""
    kept = ~attempts["void"] if "void" in attempts else pd.Series(True, index=attempts.index)
    kept = kept & attempts["other_conditions"].isna() if "other_conditions" in attempts else kept
    return attempts if kept.all() else attempts[kept]


def column_of(axis: str) -> str:
    return f"axis_{axis}" if axis in _TAKEN else axis


def with_axes(frame: pd.DataFrame, axes: Sequence[str] | None) -> tuple[pd.DataFrame, list[str]]:
    """Return the frame and its axes, with any axis renamed that would clash with a column that findings add.

    The axes are inferred from the frame where they are not given.
    """
    axes = axes_of(frame) if axes is None else axes
    clashes = {axis: column_of(axis) for axis in axes if axis in _TAKEN}
    if clashes:
        frame = frame.rename(columns=clashes)
        frame.attrs = {columns.FURTHER_AXES: [column_of(axis) for axis in axes if axis not in NAMED_AXES]}
    return frame, [column_of(axis) for axis in axes]


def group_numbers(frame: pd.DataFrame, keys: Sequence[str]) -> "pd.Series[int]":
    """Return a number for each row, shared by rows with equal `keys`. A null counts as a value, so no row is lost."""
    if not keys:
        return pd.Series(0, index=frame.index)
    return frame.groupby(list(keys), dropna=False, sort=False).ngroup()


def is_in(texts: "pd.Series[str]", wanted: Collection[str]) -> "pd.Series[bool]":
    """As `isin` for many texts, of each of which pandas would make an Arrow scalar in Python."""
    wanted = wanted if isinstance(wanted, pd.Series) else list(wanted)
    found = pc.is_in(pa.array(texts, pa.large_string()), pa.array(wanted, pa.large_string()), skip_nulls=True)
    return pd.Series(np.array(found, dtype=bool), texts.index)


def values_of(column: "pd.Series[Any]") -> list[Any]:
    """Return the column as plain Python values, with None for every kind of null."""
    values = column.array
    if isinstance(column.dtype, pd.StringDtype) and len(values) > _FEW_ROWS:  # convert each distinct text once
        codes, texts = column.factorize()
        return list(np.array([*texts.tolist(), None], dtype=object)[codes].tolist())
    plain = values.to_numpy(dtype=object, copy=True)
    plain[values.isna()] = None
    return list(plain.tolist())


def records(frame: pd.DataFrame) -> list[Row]:
    if frame.empty:
        return []
    names = [str(name) for name in frame.columns.tolist()]
    rows = zip(*(values_of(column) for _, column in frame.items()), strict=True)
    return list(map(dict, map(zip, itertools.repeat(names), rows)))


def with_members(frame: pd.DataFrame, devices: Collection[str]) -> "pd.Series[bool]":
    """Return which rows have any of these devices among their members."""
    members = frame["members"]
    return members.isin([names for names in members.unique() if any(each in devices for each in names.split(","))])
