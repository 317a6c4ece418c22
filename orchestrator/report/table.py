"""`table`: any pivot of a run's cells, as text, Markdown or CSV."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from orchestrator.analysis.axes import values_of
from orchestrator.judge.findings import Findings
from orchestrator.judge.safe.devices import device_limits
from orchestrator.model import columns as known
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.plural import count
from orchestrator.model.words import listing
from orchestrator.report.formats.csv import to_csv
from orchestrator.report.formats.markdown import section_to_markdown
from orchestrator.report.formats.terminal import section_to_text
from orchestrator.report.sections.device_limits import limit_section, limit_table, plain
from orchestrator.report.sections.pivot import Entry, pivot
from orchestrator.report.sections.shmoo import shmoo_axes
from orchestrator.report.sections.summary import simulated_notice
from orchestrator.results.run import Run

MAX_ENTRIES = 2_000_000


def render_table(
    run: Run, cells: pd.DataFrame, rows: Sequence[str], columns: Sequence[str], value: str | None, format: str
) -> str:
    """Return a pivot table as text, Markdown or CSV. `cells` are those of the run that are to be shown."""
    experiment, run_id = run.experiment, known.own_name(known.RUN_ID, cells)
    of_runs = {run_id: tuple(run.folders)}  # in order of time
    if "run" not in cells:
        of_runs["run"] = tuple(run.folders.values())
        cells = cells.copy()
        cells.insert(0, "run", cells[run_id].map(run.folders or {run.run_id: str(run.path)}))
    keys = list(
        dict.fromkeys(
            ["host", "device", "board", "firmware", "workload", "grid", *experiment.axes, "cores", "repeat", *of_runs]
        )
    )
    rows, columns = _placed(rows, columns, keys)
    usual = [*(shmoo_axes(experiment) or ()), "device", "grid" if cells["grid"].notna().any() else "workload", "board"]
    rows = rows or [next(key for key in usual if key not in columns)]
    columns = columns or [next((key for key in usual if key not in rows), "repeat")]
    is_gone = cells["device"].isin(list(run.replaced))
    gone = [] if "device" in (*rows, *columns) or is_gone.all() else list(cells["device"][is_gone].unique())
    if gone:  # an entry that takes devices together is about the lab as it is now, as the summary is
        cells = cells[~is_gone]
    if value is not None:
        metrics = list(cells.columns[cells.columns.get_loc("log") + 1 :])  # type: ignore[operator]
        value = _one_of("--value", value, [*metrics, *(name for name, kind in known.CELLS.items() if kind == "int")])
    experiment = replace(experiment, axes=experiment.axes | of_runs)
    found = pivot(cells, experiment, rows, columns, value)
    if len(found.rows) * len(found.columns) > MAX_ENTRIES:
        raise InputError(f"the table would have over {MAX_ENTRIES:,} entries. Choose cells with -k, or fewer axes.")
    if format == "csv":
        table = found.table(_value if value else lambda entry: entry.text("{:.0f}".format))
        return to_csv([table.header, *table.rows])
    title = f"{value or 'Cells'} by {', '.join(rows)} (down) and {', '.join(columns)} (across)"
    section = found.section(title, "{:,.0f}".format, values=bool(value))
    apart = [
        key
        for key in ("device", *experiment.axes, "repeat", next(reversed(of_runs)))
        if key not in (*rows, *columns, "board")
    ]
    entries = cells.groupby([*rows, *columns], dropna=False, sort=False)
    varying = [key for key in apart if len(cells) and entries[key].nunique().max() > 1]
    notes = _notes(run, gone)
    if varying:
        together = listing((f"{count(cells[key].nunique(), 'value')} of {key}" for key in varying), 8)
        notes.append(f"An entry takes {together} together{', as a median' if value else ''}. -k chooses among them.")
    section = section.with_points(notes)
    return section_to_markdown(section) if format == "md" else section_to_text(section)


def render_limits(
    findings: Findings, cells: pd.DataFrame | None, rows: Sequence[str], columns: Sequence[str], axis: str, format: str
) -> str:
    """Return a table of each device's limit along an axis.

    `cells` choose the entries. Each limit still rests on all its cells, so that none ignores a failure.
    """
    run, along = findings.run, {each[0].label_key: each for each in findings.frontiers}
    name = next((name for name in along if axis.casefold() in (name.casefold(), along[name][0].axis)), None)
    if name is None:
        others = f"It has limits along {listing(along, 8)}. " if along else ""
        raise InputError(f"--limit {axis}: the run has no limit along that. {others}`fails_when` gives an axis one.")
    limits, keys = list(device_limits(along[name])), ["host", "device", *along[name][0].group]
    if cells is not None:
        chosen = set(zip(*(values_of(cells[key]) for key in keys[1:]), strict=True))
        limits = [each for each in limits if tuple(each.place[key] for key in keys[1:]) in chosen]
    if not limits:
        raise InputError(f"--limit {axis}: none of these cells has a value of it. Choose others with -k.")
    if name.casefold() in map(str.casefold, (*rows, *columns)):
        raise InputError(f"--limit {axis}: the entries are its values. Take it out of --rows and --cols.")
    rows, columns = _placed(rows, columns, keys)
    if format == "csv":
        table = limit_table(limits, run.experiment, rows, columns, plain)
        return to_csv([table.header, *table.rows])
    section = limit_section(limits, run.experiment, rows, columns)
    section = section.with_points(_notes(run, list(run.replaced)))
    return section_to_markdown(section) if format == "md" else section_to_text(section)


def _notes(run: Run, replaced: Sequence[str]) -> list[str]:
    left_out = f"It leaves out the replaced {listing(replaced)}." if replaced else None
    return list(filter(None, [simulated_notice(run), *run.notes, left_out]))


def _placed(rows: Sequence[str], columns: Sequence[str], keys: Sequence[str]) -> tuple[list[str], list[str]]:
    """Check the names of the rows and columns, and return them as the run spells them."""
    rows, columns = (
        [_one_of(flag, name, keys) for name in names] for flag, names in (("--rows", rows), ("--cols", columns))
    )
    if twice := [key for key in keys if [*rows, *columns].count(key) > 1]:
        raise InputError(f"{twice[0]} is named twice in --rows and --cols. Give it once.")
    return rows, columns


def _value(entry: Entry) -> str:
    return "" if entry.median is None else repr(entry.median)


def _one_of(flag: str, name: str, choices: Sequence[str]) -> str:
    matching = [each for each in choices if each == name] or [
        each for each in choices if each.casefold() == name.casefold()
    ]
    if not matching:
        raise InputError(
            f"{flag} {name}: the run has no such {'metric' if flag == '--value' else 'axis'}. {suggest(name, choices)}"
        )
    return matching[0]
