"""`outliers`: the slow devices of one run or table, under rules given on the spot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from orchestrator.analysis.axes import records
from orchestrator.analysis.numbers import Decimal
from orchestrator.analysis.table import read_table
from orchestrator.analysis.table_layout import Layout
from orchestrator.model.errors import ExitCode, InputError, suggest
from orchestrator.model.experiment import OutlierRules
from orchestrator.report import speeds
from orchestrator.report.findings import speed_exit_code
from orchestrator.report.formats import terminal
from orchestrator.report.sections import slowness
from orchestrator.report.sections.patterns import pattern_section
from orchestrator.report.sections.section import Section, TextTable, cut_all
from orchestrator.report.sections.summary import simulated_notice
from orchestrator.report.words import listing, natural, number
from orchestrator.results.run import open_run

POINTS = 100


@dataclass(frozen=True, eq=False)
class OutlierReport:
    outliers: pd.DataFrame
    axes: list[str]
    notes: list[str]
    complete: bool

    def exit_code(self, fail_on_suspect: bool) -> ExitCode:
        code = speed_exit_code(self.outliers, fail_on_suspect)
        return code if code or self.complete else ExitCode.INCOMPLETE


def assess_outliers(
    source: Path,
    overrides: Mapping[str, Any],
    floors: Mapping[str | None, float],
    lower: Sequence[str] = (),
    axes: Sequence[str] = (),
    decimal: Decimal | None = None,
    layout: Layout = Layout(),
) -> OutlierReport:
    """`overrides` replace fields of the run's own rules. A floor under None is for the only metric."""
    run = open_run(source) if source.is_dir() else None
    if run and axes:
        raise InputError(f"--axis is for tables. {source} is a run, and knows its own axes.")
    if run and layout != Layout():
        raise InputError(f"--device, --board, --value and --wide are for tables, and {source} is a run.")
    measured = speeds.run_speeds(run) if run else speeds.table_speeds(read_table(source, axes, decimal, layout))
    values, directions = speeds.with_lower(measured.values, lower)
    measured = replace(measured, values=values)
    metrics = list(measured.values["metric"].unique())
    if None in floors and len(metrics) != 1:
        raise InputError(f"--floor needs a metric, as in --floor NAME=100. {suggest('', metrics)}")

    # A typed limit that matches nothing is bad input. One from the run's own file is only a warning.
    typed = OutlierRules(floor={name or metrics[0]: floor for name, floor in floors.items()}, **overrides)
    baseline = _baseline(typed.baseline, axes, decimal, layout) if typed.baseline else None
    if problems := speeds.unusable_limits(measured, typed, baseline):
        raise InputError(" ".join(problems))
    own = run.experiment.outliers if run else OutlierRules()
    inherited, unchecked = speeds.usable_baseline(measured, replace(own, baseline=None) if baseline else own)
    baseline = baseline or inherited
    named = {metric.casefold() for metric in typed.floor}  # a typed floor holds for every board
    by_board = {
        a: {b: v for b, v in f.items() if not named & {a.casefold(), b.casefold()}}
        for a, f in own.floor_by_board.items()
    }
    rules = replace(own, floor=own.floor | typed.floor, floor_by_board=by_board, **overrides)

    notes = [*measured.notes, *(baseline.notes if baseline else []), *unchecked]
    if run:
        notes += filter(None, [simulated_notice(run), *run.gaps, *pattern_section(run).points])
        if unmeasured := sorted(set(run.cells["device"]) - set(measured.values["device"]), key=natural):
            notes.append(f"No speed was measured on {listing(unmeasured, 8)}.")
    notes += directions
    outliers = speeds.judge(measured, rules, baseline, run)
    return OutlierReport(
        outliers, measured.axes, notes, complete=measured.complete and not (unchecked or outliers.empty)
    )


def _baseline(path: str, axes: Sequence[str], decimal: Decimal | None, layout: Layout) -> speeds.Speeds:
    """It may be laid out as the table is, or plainly."""
    try:
        return speeds.read_baseline(path, tuple(axes), decimal, layout)
    except InputError as error:
        try:
            return speeds.read_baseline(path, tuple(axes), decimal)
        except InputError:
            raise error from None


def print_outliers(found: OutlierReport, console: Console, fail_on_suspect: bool) -> None:
    outliers = found.outliers
    sentence = slowness.speed_sentence(outliers) or "No speeds were measured, so there is nothing to judge."
    terminal.print_paragraph(console, sentence, terminal.HEADLINE_STYLES[found.exit_code(fail_on_suspect)])
    section = slowness.speed_section(outliers, found.axes)
    sections = [Section("Findings", section.points), *_metric_sections(outliers)]
    terminal.print_sections(console, cut_all(sections, POINTS))


def _metric_sections(outliers: pd.DataFrame) -> list[Section]:
    """A row per device: its worst point, where it has several."""
    ranked = outliers.assign(
        _name=slowness.device_names(outliers),
        _rank=outliers["verdict"].map({verdict.value: rank for rank, verdict in enumerate(slowness.WORST_FIRST)}),
        _merit=outliers["ratio"].where(outliers["better"] == "higher", -outliers["ratio"]),
    )
    figures = ["value", "reference", "ratio", "peers"]
    sections = []
    for (metric, better), found in ranked.groupby(["metric", "better"], sort=False):
        worst = records(found.sort_values(["_rank", "_merit"], kind="stable").drop_duplicates("_name"))
        rows = [
            [
                row["_name"],
                row["board"] or "-",
                row["verdict"],
                number(row["value"]),
                number(row["reference"]),
                "-" if row["ratio"] is None else f"{row['ratio']:.3f}",
                str(row["peers"]),
                row["reference_kind"] or "-",
            ]
            for row in sorted(worst, key=lambda row: (row["_rank"], natural(row["_name"])))
        ]
        table = TextTable(["device", "board", "verdict", *figures, "against"], rows, figures)
        footnote = "Each device at its worst point. --json gives them all." if len(found) > len(rows) else ""
        sections.append(Section(f"{metric}, {better} is better", [], table.without_empty_columns(), footnote))
    return sections
