"""`compare`: two runs side by side."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from rich.console import Console

from orchestrator import analysis
from orchestrator.analysis.axes import Row, column_of, known_of, records
from orchestrator.analysis.compare import ATTEMPTS, Change
from orchestrator.analysis.rate_ratio import RATIO_COLUMNS
from orchestrator.model.errors import ExitCode, InputError, suggest
from orchestrator.model.plural import count
from orchestrator.model.status import FAILED_CELL
from orchestrator.report.formats import terminal
from orchestrator.report.formats.json import dumps
from orchestrator.report.sections.rates import ratio_words
from orchestrator.report.sections.section import Section, TextTable, cut_all
from orchestrator.report.sections.summary import MAX_REASON, simulated_notice
from orchestrator.report.speeds import as_measured, peer_axes
from orchestrator.report.words import listing, number, one_line, point
from orchestrator.results.definitions import changed_definitions
from orchestrator.results.run import Run

POINTS = 20
_UNSHARED = (Change.ONLY_IN_A, Change.ONLY_IN_B)


@dataclass(frozen=True, eq=False)
class Comparison:
    keys: list[str]
    cells: pd.DataFrame  # from `compare_cells`
    speeds: pd.DataFrame  # those that moved by more than the `suspect` share, worst first
    versions: pd.DataFrame
    notes: list[str]
    slow: float
    known: dict[str, str]  # by the id of one of B's cells, the reason

    def having(self, change: Change) -> list[Row]:
        rows = records(self.cells[self.cells["change"] == change.value])
        return [row | {"cell.known": self.known.get(row["cell_id_b"])} for row in rows]

    @property
    def news(self) -> "pd.Series[str]":
        """The changes of the cells that B does not list as known."""
        return self.cells.loc[~self.cells["cell_id_b"].isin(self.known), "change"]

    @property
    def shared(self) -> int:
        return int((~self.cells["change"].isin(_UNSHARED)).sum())

    def exit_code(self, fail_on_slow: bool = False) -> ExitCode:
        changes = set(self.news)
        if Change.NEW_FAILURE in changes or (fail_on_slow and (self.speeds["change"] < -self.slow).any()):
            return ExitCode.FINDING
        compared = set(self.cells["change"]) - {*_UNSHARED, Change.UNSUPPORTED}
        return ExitCode.INCOMPLETE if Change.UNDECIDED in changes or not compared else ExitCode.CLEAN


def compare_runs(a: Run, b: Run, ignore: Sequence[str] = ()) -> Comparison:
    axes = list(dict.fromkeys(["device", "board", *peer_axes(a), *peer_axes(b)]))
    for axis in ignore:
        if axis not in (*axes, "firmware", "host", "repeat"):  # the last three may be no key anyway
            raise InputError(f"--ignore {axis}: neither run has that axis. {suggest(axis, axes)}")
    keys = [key for key in axes if key not in ignore]
    if not keys:
        raise InputError("--ignore leaves nothing to match cells by. Keep the workload, at least.")
    cells = analysis.compare_cells(_tried(a, keys), _tried(b, keys), keys)
    speeds = analysis.compare_speeds(as_measured(a, a.metrics), as_measured(b, b.metrics), keys)
    rules = b.experiment.outliers
    from_zero = speeds["change"].isna() & (speeds["value_a"] != speeds["value_b"])
    moved = speeds[(speeds["change"].abs() > rules.suspect) | from_zero].sort_values("change", kind="stable")
    versions = analysis.version_changes(a.attempts, b.attempts)
    notes = [
        *_notes(a, b, keys, cells),
        *_pooling(a, b, ignore),
    ]
    notes += (text for text, _ in changed_definitions([("A", a), ("B", b)]))
    known = known_of(b.cells).set_axis(b.cells["cell_id"]).dropna().to_dict()
    return Comparison(list(map(column_of, keys)), cells, moved, versions, notes, rules.slow, known)  # type: ignore[arg-type]


def _pooling(a: Run, b: Run, ignore: Sequence[str]) -> Iterator[str]:
    for axis, (name, run) in itertools.product(ignore, (("A", a), ("B", b))):
        cells = run.cells[run.cells["attempts"] > 0]
        within = cells.groupby("board" if axis in ("device", "host") else "device")
        if axis in cells and axis not in ("host", "repeat") and (most := within[axis].nunique().max()) > 1:
            values = listing(cells[axis].dropna().unique())
            yield (
                f"--ignore {axis} pools {most:,} values of {axis} in run {name} ({values}): "
                "a failure on any of them fails the cell, and its rate is of them all."
            )


def _tried(run: Run, keys: list[str]) -> pd.DataFrame:
    """Across firmware, a label that a run never flashed must not leave all its other cells undecided."""
    cells = run.cells
    if "firmware" in keys:
        return cells
    tried = (cells["attempts"] > 0).groupby([cells["device"], cells["firmware"]], dropna=False).transform("any")
    return cells[tried | ~tried.groupby(cells["device"]).transform("any")]


def _notes(a: Run, b: Run, keys: list[str], cells: pd.DataFrame) -> list[str]:
    notes = [f"Run {name} is {notice}" for name, run in (("A", a), ("B", b)) if (notice := simulated_notice(run))]
    shared = cells[~cells["change"].isin(_UNSHARED)]
    if shared.empty:
        apart = [key for key in keys if not _values(a, key) & _values(b, key)]
        advice = " ".join(f"--ignore {key}" for key in apart)
        if apart:
            notes.append(f"They have no {listing(apart)} in common. To compare across that, give {advice}.")
        return notes
    if not shared["status_a"].isin(FAILED_CELL).any():
        notes.append("The control, run A, never failed on these cells, so this cannot show that B fixed anything.")
    if "device" not in keys and _values(a, "device") != _values(b, "device"):
        notes.append("The runs used different devices: a change may come from the silicon alone.")
    for change, name in zip(_UNSHARED, "AB", strict=True):
        alone = cells[cells["change"] == change.value]
        if failed := int(alone[f"status_{name.lower()}"].isin(FAILED_CELL).sum()):
            notes.append(f"Only in run {name}, so not compared: {count(len(alone), 'cell')}, {failed:,} failed.")
        elif len(alone):
            notes.append(f"Only in run {name}, so not compared: {count(len(alone), 'cell')}.")
    return notes


def _values(run: Run, key: str) -> set[str | None]:
    return {row[key] for row in records(run.cells[[key]].drop_duplicates())} if key in run.cells else {None}


def _headline(comparison: Comparison) -> str:
    if not comparison.shared:
        return "The runs share no cells, so nothing was compared."
    counts = comparison.cells["change"].value_counts()
    parts = [
        count(counts.get(Change.NEW_FAILURE, 0), "new failure"),
        f"{counts.get(Change.FIXED, 0):,} fixed",
        f"{counts.get(Change.FAILS_IN_BOTH, 0):,} failing in both",
    ]
    if excused := counts.get(Change.NEW_FAILURE, 0) - int((comparison.news == Change.NEW_FAILURE).sum()):
        parts[0] += f" ({excused:,} of them known)"
    if undecided := counts.get(Change.UNDECIDED, 0):
        parts.append(f"{undecided:,} undecided")
    if inferred := counts.get(Change.INFERRED, 0):
        parts.append(f"{inferred:,} only inferred to fail")
    if slower := int((comparison.speeds["change"] < 0).sum()):
        parts.append(f"{count(slower, 'speed')} worse")
    return f"{count(comparison.shared, 'shared cell')}: {listing(parts, 9)}."


def comparison_json(comparison: Comparison) -> str:
    counts = comparison.cells["change"].value_counts()
    return dumps(
        {
            "conclusion": _headline(comparison),
            "notes": comparison.notes,
            "shared": comparison.shared,
            "counts": {change.value: int(counts.get(change, 0)) for change in Change},
            "new_failures": comparison.having(Change.NEW_FAILURE),
            "fixed": comparison.having(Change.FIXED),
            "fail_in_both": comparison.having(Change.FAILS_IN_BOTH),
            "undecided": comparison.having(Change.UNDECIDED),
            "speed_changes": records(comparison.speeds),
            "versions": records(comparison.versions),
        }
    )


def _side(row: Row, side: str) -> str:
    status, at, done = (row[f"{name}_{side}"] for name in ("status", "failed_at_iteration", "iterations"))
    if status in FAILED_CELL:
        text = str(status) if at is None else f"{status} at iteration {at:,.0f}"
        failures, attempts = row[f"failures_{side}"], row[f"{ATTEMPTS}_{side}"]
        return text + f", {failures:,.0f} of {attempts:,.0f} attempts" * bool(attempts > 1)
    return f"passed {count(done, 'iteration')}" if status == "passed" and done else str(status)


def print_comparison(comparison: Comparison, console: Console, fail_on_slow: bool = False) -> None:
    def name(row: Row) -> str:
        axes = [key for key in comparison.keys if key not in ("device", "board")]
        return f"{row.get('device') or row.get('board') or ''} {point(row, axes)}"

    def line(row: Row) -> str:
        text = f"{name(row)}: A {_side(row, 'a')}; B {_side(row, 'b')}"
        sizes = [row.get(column) for column in RATIO_COLUMNS]
        if row["failures_a"] and row["failures_b"] and all(isinstance(size, float) for size in sizes):
            text += f"; B fails {ratio_words(*sizes)}"  # type: ignore[arg-type]
            text += ", which is beyond luck" * (row["by_chance"] is not None)
        if row["change"] == Change.NEW_FAILURE:
            text += f": {one_line(row['reason_b'], MAX_REASON)} [{row['cell_id_b']}]"
        elif row["change"] == Change.UNDECIDED and row["by_chance"] is not None:
            text += f" (luck alone: {row['by_chance']:.0%})"
        return text + f" (known: {one_line(row['cell.known'], MAX_REASON)})" * bool(row["cell.known"])

    def section(title: str, change: Change, footnote: str = "") -> Section:
        return Section(title, list(map(line, comparison.having(change))), footnote=footnote)

    speeds = [
        [name(row), row["metric"], number(row["value_a"]), number(row["value_b"]), _movement(row)]
        for row in records(comparison.speeds)
    ]
    versions = [
        f"{row['name']}: {row['a'] or 'unknown'} -> {row['b'] or 'unknown'} on {listing(row['devices'])}"
        for row in records(comparison.versions)
    ]
    style = terminal.HEADLINE_STYLES[comparison.exit_code(fail_on_slow)]
    terminal.print_paragraph(console, _headline(comparison), style)
    for note in comparison.notes:
        terminal.print_paragraph(console, note)
    undecided = (
        "A run has no verdict, or ran too little for what the other saw. Luck alone is how often equal failure rates "
        "would look like this; the more cells failed, the lower it must be. Run the side that passed for longer."
    )
    sections = [
        section("New failures", Change.NEW_FAILURE),
        section("Fixed", Change.FIXED),
        section("Failing in both", Change.FAILS_IN_BOTH),
        section("Undecided", Change.UNDECIDED, undecided),
        Section("Speed changes", table=TextTable(["cell", "metric", "A", "B", "change"], speeds, ["A", "B"])),
        Section("Versions that differ", versions),
    ]
    terminal.print_sections(console, cut_all(sections, POINTS))


def _movement(row: Row) -> str:
    if row["ratio"] is None:
        return "from zero"
    return f"{row['ratio'] - 1:+.1%} {'worse' if row['change'] < 0 else 'better'}"
