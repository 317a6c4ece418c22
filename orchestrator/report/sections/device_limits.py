"""Each device's own limit as a table: a row for each device, and a column for each value of another axis."""

from collections.abc import Callable, Sequence

from orchestrator.judge.findings import Findings
from orchestrator.judge.safe.devices import DeviceLimit, device_limits
from orchestrator.judge.safe.frontier import CORES, Bound
from orchestrator.model.experiment import Experiment
from orchestrator.report.sections.pivot import Key, in_axis_order
from orchestrator.report.sections.safety import axis_noun, level_value, no_limit_words
from orchestrator.report.sections.section import Section, TextTable


def limit_sections(findings: Findings) -> list[Section]:
    """Return a table of limits for each axis but the grid, which has its own. A lab of one device gets none."""
    experiment = findings.run.experiment
    found = (list(device_limits(each)) for each in findings.frontiers[findings.told] if each[0].axis != CORES)
    return [limit_section(limits, experiment) for limits in found if len({each.device for each in limits}) > 1]


def limit_section(
    limits: Sequence[DeviceLimit], experiment: Experiment, rows: Sequence[str] = (), columns: Sequence[str] = ()
) -> Section:
    first, (rows, columns) = limits[0].frontier, _keys(limits, rows, columns)
    quantity = "core count" if first.axis == CORES else first.axis
    title = f"Each device's {'highest' if first.upward else 'lowest'} safe {quantity}"
    valued = [each for each in limits if each.level is not None]
    notes = {
        f"none: no {axis_noun(first)} is safe.": any(e.level is None and e.bound is Bound.FAILED for e in limits),
        "*: nothing harder was tried.": any(each.bound is Bound.HARDEST_TRIED for each in valued),
        "?: it is not known to end there.": any(e.bound not in (Bound.FAILED, Bound.HARDEST_TRIED) for e in valued),
        "In brackets: inferred, not run in full.": any(each.inferred for each in valued),
        "Each holds only for what was tested on that device.": any(each.frontier.untested for each in limits),
    }
    return Section(
        f"{title}, by {', '.join(columns)}" if columns else title,
        table=limit_table(limits, experiment, rows, columns, _marked),
        footnote=" ".join(text for text, needed in notes.items() if needed),
    )


def limit_table(
    limits: Sequence[DeviceLimit],
    experiment: Experiment,
    rows: Sequence[str],
    columns: Sequence[str],
    say: Callable[[DeviceLimit], str],
) -> TextTable:
    rows, columns = _keys(limits, rows, columns)

    def key(limit: DeviceLimit, names: Sequence[str]) -> Key:
        return tuple(limit.place[name] or "-" for name in names)

    entries = {(key(each, rows), key(each, columns)): say(each) for each in limits}
    down = in_axis_order({row for row, _ in entries}, rows, experiment)
    across = in_axis_order({column for _, column in entries}, columns, experiment)
    header = [*rows, *(" ".join(column) or limits[0].frontier.axis for column in across)]
    return TextTable(header, [[*row, *(entries.get((row, each), "") for each in across)] for row in down], keys=rows)


def _keys(limits: Sequence[DeviceLimit], rows: Sequence[str], columns: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the keys of the rows and columns.

    Limits are never merged, so every axis that tells them apart is placed.
    """
    devices = {each.device for each in limits}
    varying = [
        name for name in limits[0].place if len({(each.device, each.place[name]) for each in limits}) > len(devices)
    ]
    unplaced = [name for name in ("device", *varying) if name not in (*rows, *columns)]
    if not columns and unplaced and (rows or len(unplaced) > 1):
        columns = [unplaced.pop()]
    return [*rows, *unplaced], list(columns)


def plain(limit: DeviceLimit) -> str:
    return "" if limit.level is None else level_value(limit.frontier, limit.level)


def _marked(limit: DeviceLimit) -> str:
    if limit.level is None:
        return "none" if limit.bound is Bound.FAILED else no_limit_words(limit.bound, "")
    marks = {Bound.FAILED: "", Bound.HARDEST_TRIED: "*"}
    return (f"({plain(limit)})" if limit.inferred else plain(limit)) + marks.get(limit.bound, "?")
