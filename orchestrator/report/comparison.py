"""`compare`: two runs side by side."""

import itertools
from collections.abc import Iterator

import pandas as pd
from rich.console import Console

from orchestrator.analysis.axes import Row, records, with_owner
from orchestrator.analysis.compare import ATTEMPTS, Change
from orchestrator.analysis.rate_ratio import RATIO_COLUMNS
from orchestrator.judge.comparison import UNSHARED, Comparison
from orchestrator.model.finding import Kind
from orchestrator.model.plural import count
from orchestrator.model.status import FAILED_CELL
from orchestrator.model.words import listing, number, one_line, point
from orchestrator.report.formats import terminal
from orchestrator.report.formats.json import dumps
from orchestrator.report.sections.rates import ratio_words, times
from orchestrator.report.sections.section import Section, TextTable, cut_all
from orchestrator.report.sections.summary import MAX_REASON, simulated_notice
from orchestrator.results.definitions import changed_definitions
from orchestrator.results.run import Run

POINTS = 20


def _all_notes(comparison: Comparison) -> list[str]:
    a, b = comparison.a, comparison.b
    changed = (text for text, _ in changed_definitions([("A", a), ("B", b)]))
    return [*_notes(a, b, comparison.axes, comparison.cells), *_pooling(a, b, comparison.ignored), *changed]


def _pooling(a: Run, b: Run, ignore: list[str]) -> Iterator[str]:
    for axis, (name, run) in itertools.product(ignore, (("A", a), ("B", b))):
        cells = with_owner(run.cells[run.cells["attempts"] > 0])
        within = cells.groupby("board" if axis in ("device", "host") else "device")
        if axis in cells and axis not in ("host", "repeat") and (most := within[axis].nunique().max()) > 1:
            values = listing(cells[axis].dropna().unique())
            yield (
                f"--ignore {axis} pools {most:,} values of {axis} in run {name} ({values}): "
                "a failure on any of them fails the cell, and its rate is of them all."
            )


def _notes(a: Run, b: Run, keys: list[str], cells: pd.DataFrame) -> list[str]:
    notes = [f"Run {name} is {notice}" for name, run in (("A", a), ("B", b)) if (notice := simulated_notice(run))]
    shared = cells[~cells["change"].isin(UNSHARED)]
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
    for change, name in zip(UNSHARED, "AB", strict=True):
        alone = cells[cells["change"] == change.value]
        if failed := int(alone[f"status_{name.lower()}"].isin(FAILED_CELL).sum()):
            notes.append(f"Only in run {name}, so not compared: {count(len(alone), 'cell')}, {failed:,} failed.")
        elif len(alone):
            notes.append(f"Only in run {name}, so not compared: {count(len(alone), 'cell')}.")
    return notes


def _values(run: Run, key: str) -> set[str | None]:
    return {row[key] for row in records(run.cells[[key]].drop_duplicates())} if key in run.cells else {None}


def _headline(comparison: Comparison) -> list[str]:
    if not comparison.shared:
        return ["The runs share no cells, so nothing was compared."]
    return [_plain_answer(comparison), _counts(comparison)]


def _plain_answer(comparison: Comparison) -> str:
    overall, changed = comparison.rate_change, [row for row in comparison.rate_changes if row["change"] != "not_shown"]
    if overall is None:
        has_failed = comparison.cells[["status_a", "status_b"]].isin(FAILED_CELL).any(axis=None)
        return "No change shown in the failure rate." if has_failed else "No change shown: neither run failed."
    if changed and {row["change"] for row in changed} != {overall["change"]}:  # it depends on the point
        each_way = {row["change"]: row for row in reversed(changed)}.values()
        return " ".join(f"On {_place(row)}, B's failures are {_change_words(row)}." for row in each_way)
    if overall["change"] == "not_shown":
        return f"No change shown in the failure rate: {_failure_counts(overall)}."
    return f"B's failures are {_change_words(overall)} (95%): {_failure_counts(overall)}."


def _change_words(row: Row) -> str:
    ratio, low, high = (row[name] for name in RATIO_COLUMNS)
    if row["change"] == "not_shown":
        return "no change shown"
    if row["change"] == "rarer":
        least = f"at least {times(1 / high)} times"
        return f"about {times(1 / ratio)} times rarer, and {least}" if ratio else f"{least} rarer"
    least = f"at least {times(low)} times"
    return f"about {times(ratio)} times more frequent, and {least}" if row["failures_a"] else f"{least} more frequent"


def _failure_counts(row: Row) -> str:
    return f"A failed {count(row['failures_a'], 'time')}, and B {count(row['failures_b'], 'time')}"


def _place(row: Row) -> str:
    return point(row, list(itertools.takewhile(lambda key: key != "failures_a", row))) or "all cells"


def _counts(comparison: Comparison) -> str:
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
    if comparison.new_findings:
        is_of_a_proof = any(each.kind in (Kind.REFUTED, Kind.UNDECIDED) for each in comparison.new_findings)
        parts.append(count(len(comparison.new_findings), "other finding" if is_of_a_proof else "other new finding"))
    return f"{count(comparison.shared, 'shared cell')}: {listing(parts, 9)}."


def comparison_json(comparison: Comparison) -> str:
    counts = comparison.cells["change"].value_counts()
    return dumps(
        {
            "conclusion": " ".join(_headline(comparison)),
            "notes": _all_notes(comparison),
            "rate_change": comparison.rate_change,
            "rate_changes": comparison.rate_changes,
            "shared": comparison.shared,
            "counts": {change.value: int(counts.get(change, 0)) for change in Change},
            "new_failures": comparison.having(Change.NEW_FAILURE),
            "new_findings": [each.as_row() for each in comparison.new_findings],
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
        return text + (f", {failures:,.0f} of {attempts:,.0f} attempts" if attempts > 1 else "")
    return f"passed {count(done, 'iteration')}" if status == "passed" and done else str(status)


def print_comparison(comparison: Comparison, console: Console) -> None:
    def name(row: Row) -> str:
        axes = [key for key in comparison.keys if key not in ("device", "board")]
        return f"{row.get('device') or row.get('board') or ''} {point(row, axes)}"

    def line(row: Row) -> str:
        text = f"{name(row)}: A {_side(row, 'a')}; B {_side(row, 'b')}"
        sizes = [row.get(column) for column in RATIO_COLUMNS]
        if row["failures_a"] and row["failures_b"] and all(isinstance(size, float) for size in sizes):
            text += f"; B fails {ratio_words(*sizes)}"  # type: ignore[arg-type]
            text += ", which is beyond luck" if row["by_chance"] is not None else ""
        if row["change"] == Change.NEW_FAILURE:
            text += f": {one_line(row['reason_b'], MAX_REASON)} [{row['cell_id_b']}]"
        elif row["change"] == Change.UNDECIDED and row["by_chance"] is not None:
            text += f" (luck alone: {row['by_chance']:.0%})"
        return text + (f" (known: {one_line(row['cell.known'], MAX_REASON)})" if row["cell.known"] else "")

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
    style = terminal.HEADLINE_STYLES[comparison.exit_code]
    for sentence in _headline(comparison):
        terminal.print_paragraph(console, sentence, style)
    for note in _all_notes(comparison):
        terminal.print_paragraph(console, note)
    undecided = (
        "A run has no verdict, or ran too little for what the other saw. Luck alone is how often equal failure rates "
        "would look like this; the more cells failed, the lower it must be. Run the side that passed for longer."
    )
    by_point = [
        f"{_place(row)}: {_change_words(row)}; {_failure_counts(row)}"
        for row in sorted(comparison.rate_changes, key=lambda row: row["change"] == "not_shown")
    ]
    sections = [
        Section("Failure rates, with devices pooled", by_point if len(by_point) > 1 else []),
        section("New failures", Change.NEW_FAILURE),
        Section("Other findings of B", [f"{each.severity}: {each.text}" for each in comparison.new_findings]),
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
