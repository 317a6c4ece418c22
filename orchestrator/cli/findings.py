"""The verbs that turn results into answers. pandas is imported inside them, to keep `--help` quick."""

import math
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from orchestrator.cli import options as o
from orchestrator.model.errors import InputError
from orchestrator.workloads import units


class Format(StrEnum):
    TEXT = "text"
    MD = "md"
    HTML = "html"
    JSON = "json"
    JUNIT = "junit"
    PROMETHEUS = "prometheus"


class TableFormat(StrEnum):
    TEXT = "text"
    MD = "md"
    CSV = "csv"


class TrendFormat(StrEnum):
    TEXT = "text"
    HTML = "html"
    JSON = "json"


class Rule(StrEnum):
    MEDIAN = "median"
    DCGM = "dcgm"


class FailOnChange(StrEnum):
    FAILURE = "failure"
    SLOW = "slow"


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


_MARKS: dict[DecimalMark | None, Literal[".", ","]] = {DecimalMark.POINT: ".", DecimalMark.COMMA: ","}
Lower = Annotated[list[str] | None, typer.Option(metavar="METRIC", help="Lower is better for this metric, or `all`.")]
Axes = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A table's column that is a setting.")]
Decimal = Annotated[DecimalMark | None, typer.Option(help="A table's decimal mark, where its numbers leave it open.")]
DeviceColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="A table's column of devices.")]
BoardColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="A table's column of device types.")]
ValueColumns = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="A table's column of measurements. May repeat.")
]
Wide = Annotated[bool, typer.Option("--wide", help="The table has a column for each device.")]


def report(
    runs: o.RunFolders,
    format: Annotated[Format, typer.Option(case_sensitive=False, help="md is for an issue.")] = Format.TEXT,
    select: o.Select = None,
) -> None:
    """Print a run's findings: safe grids, failures, slow devices and what is still unknown.

    Example: gridsoak report runs/sweep --format md
    """
    from orchestrator.api.choice import choose
    from orchestrator.judge.assess import assess
    from orchestrator.judge.excerpt import excerpt
    from orchestrator.report import render
    from orchestrator.results.many import open_runs
    from orchestrator.results.stored import read_run

    opened = open_runs(runs).as_one() if len(runs) > 1 else read_run(runs[0])
    findings = assess(opened)
    if select is not None:
        findings = excerpt(findings, choose(opened, select))
        opened = findings.run
    text = render(opened, findings, format)
    sys.stdout.buffer.write(text.encode())  # UTF-8 in any locale: the page says that it is


def table(
    runs: o.RunFolders,
    rows: Annotated[list[str] | None, typer.Option(metavar="AXIS", help="Down the side. Default: device.")] = None,
    cols: Annotated[list[str] | None, typer.Option(metavar="AXIS", help="Across the top. Default: grid.")] = None,
    select: o.Select = None,
    value: Annotated[str | None, typer.Option(metavar="METRIC", help="Show this in place of the status.")] = None,
    format: Annotated[TableFormat, typer.Option(case_sensitive=False)] = TableFormat.TEXT,
    limit: Annotated[str | None, typer.Option(metavar="AXIS", help="Show each device's own limit along this.")] = None,
) -> None:
    """Print a run's cells by any axes, with each failure's iteration.

    Example: gridsoak table runs/shmoo --rows mv --cols mhz -k n300-07 --format md
    """
    from orchestrator.api.table import chosen_cells
    from orchestrator.report.table import render_limits, render_table
    from orchestrator.results.many import Runs, open_runs
    from orchestrator.results.stored import read_run

    if limit and value:
        raise InputError("--limit and --value each say what an entry shows. Give one of them.")
    opened = open_runs(runs) if len(runs) > 1 else read_run(runs[0])
    cells = chosen_cells(opened, select)
    for note in opened.notes if format is TableFormat.CSV else ():
        print(f"warning: {note}", file=sys.stderr)
    if limit:
        from orchestrator.judge.assess import assess

        findings = assess(opened.as_one() if isinstance(opened, Runs) else opened)
        text = render_limits(findings, cells if select else None, _names(rows), _names(cols), limit, format)
    else:
        text = render_table(opened, cells, _names(rows), _names(cols), value, format)
    sys.stdout.buffer.write(text.encode())


def _names(given: list[str] | None) -> list[str]:
    return [name.strip() for names in given or [] for name in names.split(",") if name.strip()]


def outliers(
    source: Annotated[
        Path, typer.Argument(metavar="RUN|TABLE", help="A run's folder, a table of devices or pairs, or a matrix.")
    ],
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN|TABLE", help="Also compare with these earlier numbers.")
    ] = None,
    slow: Annotated[
        str | None, typer.Option(metavar="SHARE", help="This much worse is slow: the run's own, or 10%.")
    ] = None,
    suspect: Annotated[
        str | None, typer.Option(metavar="SHARE", help="This much worse is suspect: the run's own, or 5%.")
    ] = None,
    floor: Annotated[
        list[str] | None, typer.Option(metavar="METRIC=VALUE", help="Worse than this is slow, whatever the peers do.")
    ] = None,
    rule: Annotated[
        Rule | None, typer.Option(case_sensitive=False, help="dcgm: slow is --slow below the mean.")
    ] = None,
    lower: Lower = None,
    axis: Axes = None,
    decimal: Decimal = None,
    fail_on: o.FailOn = o.Level.SLOW,
    as_json: o.Json = False,
    device: DeviceColumn = None,
    board: BoardColumn = None,
    value: ValueColumns = None,
    wide: Wide = False,
) -> None:
    """Find the slow devices of a run, or the slow devices and links of another tool's table.

    Example: gridsoak outliers gpu-burn.csv --baseline last-month.csv
    """
    given = {"baseline": baseline and str(o.a_run(Path(baseline))), "rule": rule and rule.value}
    shares = {name: _share(name, text) for name, text in (("slow", slow), ("suspect", suspect)) if text}
    overrides = {name: each for name, each in given.items() if each is not None} | shares
    floors = dict(map(_floor, floor or []))

    from rich.console import Console

    from orchestrator.importers.table_layout import Layout
    from orchestrator.judge.ranking import assess_outliers
    from orchestrator.report.formats.json import dumps
    from orchestrator.report.formats.terminal import print_paragraph
    from orchestrator.report.outliers import print_outliers, ranking_records
    from orchestrator.report.sections.summary import simulated_notice

    layout = Layout(device, board, tuple(value or ()), wide)
    marks, fail_on_suspect = _MARKS.get(decimal), fail_on is o.Level.SUSPECT
    found = assess_outliers(o.a_run(source), overrides, floors, lower or [], axis or [], marks, layout, fail_on_suspect)
    for note in filter(None, [simulated_notice(found.run) if found.run else "", *found.notes]):
        print_paragraph(Console(stderr=as_json), note, "yellow")
    if as_json:
        sys.stdout.write(dumps(ranking_records(found)))
    else:
        print_outliers(found, Console())
    raise typer.Exit(found.exit_code)


def compare(
    run_a: Annotated[Path, typer.Argument(metavar="RUN_A", help="The control: the run from before.")],
    run_b: Annotated[Path, typer.Argument(metavar="RUN_B", help="The run to judge.")],
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="AXIS", help="Match cells across this axis, or `device`.")
    ] = None,
    fail_on: Annotated[
        FailOnChange, typer.Option(help="With failure, a loss of speed is shown, and sets no exit code.")
    ] = FailOnChange.SLOW,
    as_json: o.Json = False,
) -> None:
    """Show what changed between two runs: failures, speeds and versions.

    Example: gridsoak compare runs/old-firmware runs/new-firmware --ignore firmware
    """
    from rich.console import Console

    from orchestrator.judge.comparison import compare_runs
    from orchestrator.report.comparison import comparison_json, print_comparison
    from orchestrator.results.stored import read_run

    ignored, (before, after) = _names(ignore), map(read_run, o.some_runs([run_a, run_b]))
    comparison = compare_runs(before, after, ignored, fail_on_slow=fail_on is FailOnChange.SLOW)
    if as_json:
        sys.stdout.write(comparison_json(comparison))
    else:
        print_comparison(comparison, Console())
    raise typer.Exit(comparison.exit_code)


def trend(
    sources: Annotated[
        list[Path], typer.Argument(metavar="RUN...|TABLE...", help="Runs' folders, or tables with a time, date or day.")
    ],
    format: Annotated[TrendFormat, typer.Option(case_sensitive=False, help="html has plots.")] = TrendFormat.TEXT,
    as_json: o.Json = False,
    lower: Lower = None,
    axis: Axes = None,
    decimal: Decimal = None,
    device: DeviceColumn = None,
    board: BoardColumn = None,
    value: ValueColumns = None,
    wide: Wide = False,
) -> None:
    """Hold each device against its own past: slower, faster or flakier, since when, and what changed then.

    Example: gridsoak trend runs/nightly-* --format html > trend.html
    """
    from rich.console import Console

    from orchestrator.importers.table_layout import Layout
    from orchestrator.judge.past import read_past
    from orchestrator.judge.trends import assess_trends
    from orchestrator.report.formats.json import dumps
    from orchestrator.report.formats.terminal import print_paragraph
    from orchestrator.report.trend import TrendReport, print_trends, trends_html

    format = TrendFormat.JSON if as_json else format
    sources, layout = o.some_runs(sources), Layout(device, board, tuple(value or ()), wide, dated=True)
    found = TrendReport(**vars(assess_trends(read_past(sources, axis or [], _MARKS.get(decimal), layout), lower or [])))
    for note in found.notes:
        print_paragraph(Console(stderr=format is not TrendFormat.TEXT), note, "yellow")
    if format is TrendFormat.TEXT:
        print_trends(found, Console())
    else:
        text = trends_html(found) if format is TrendFormat.HTML else dumps(found.as_records())
        sys.stdout.buffer.write(text.encode())
    raise typer.Exit(found.exit_code)


def _share(option: str, text: str) -> float:
    try:
        return units.parse_share(text)
    except ValueError as error:
        raise InputError(f"--{option}: {error}") from None


def _floor(text: str) -> tuple[str | None, float]:
    metric, _, figure = text.rpartition("=")
    try:
        value = float(figure)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"--floor {text}: {figure!r} is not a number. Write it like --floor tflops=100.5.")
    return metric.strip() or None, value
