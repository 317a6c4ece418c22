"""Safe grids and other frontiers, and hang rates, as tables."""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.analysis.axes import Row, column_of, records
from orchestrator.judge.findings import Findings
from orchestrator.judge.safe.cost import Cost
from orchestrator.judge.safe.frontier import CORES, Bound, Frontier
from orchestrator.model.grid import Grid
from orchestrator.model.plural import count
from orchestrator.model.words import listing, natural, one_in, short
from orchestrator.report.sections.safety import (
    axis_noun,
    clause,
    level_value,
    level_words,
    limit_words,
    lost_words,
    merged,
    no_limit_words,
    shortfall_words,
)
from orchestrator.report.sections.section import Section, TextTable


def _remarks(frontier: Frontier) -> str:
    remarks = []
    obstacle = frontier.obstacle
    if frontier.exceptions and (lenient := frontier.safe_excluding_lost) is not None:
        aside = count(len(frontier.exceptions), "cell")
        remarks.append(f"safe {limit_words(frontier, lenient)} but for {aside} of {lost_words(frontier)}")
    elif shortfall := shortfall_words(frontier):  # failures show in the tables, and these causes do not
        remarks.append(shortfall)
    elif obstacle and obstacle.never_passed and not (obstacle.failed or obstacle.without_verdict):
        remarks.append(f"{listing(obstacle.never_passed)} ran nowhere at {level_words(frontier, obstacle.level)}")
    elif frontier.bound is Bound.UNSUPPORTED and frontier.bound_level is None:
        remarks.append("every cell is unsupported")
    elif frontier.bound is Bound.NO_DIRECTION:
        remarks.append(clause(frontier))
    if not frontier.monotone:
        remarks.append(f"not monotone: {listing(frontier.passed_beyond)} passed, and a milder one failed")
    if frontier.devices_untested and frontier.safe is not None:
        at = level_words(frontier, frontier.safe)
        remarks.append(f"{listing(frontier.devices_untested)} did not run at {at}")
    return "; ".join(remarks)


def _cost(frontier: Frontier, costs: Sequence[Cost]) -> str:
    if not costs:
        return "-" if frontier.safe in (None, frontier.harshest) else "not measured"
    cost = costs[0]
    if not round(100 * cost.share):
        return "-"
    return f"{round(-100 * cost.share):+}% {cost.metric} vs {cost.against:.10g}"


def _limit(frontier: Frontier) -> str:
    text, lenient = _entry(frontier, frontier.safe, frontier.bound), frontier.safe_excluding_lost
    text += " (inferred)" if frontier.inferred else ""
    return text + (f" ({level_value(frontier, lenient)}*)" if frontier.exceptions and lenient is not None else "")


def _entry(frontier: Frontier, level: float | None, bound: Bound) -> str:
    if level is None:
        return "none" if bound is Bound.FAILED else no_limit_words(bound, "")
    return level_value(frontier, level) + ("" if frontier.upward else " up")


def safe_section(frontiers: Sequence[Frontier], costs: Sequence[Sequence[Cost]]) -> Section:
    if not frontiers:
        return Section("")
    axis, keys = frontiers[0].axis, list(frontiers[0].group)
    rows = [
        [
            *(value or "-" for value in frontier.group.values()),
            _limit(frontier),
            " ".join(frontier.labels) if axis == CORES else "",
            short(frontier.iterations) if frontier.iterations else "-",
            f"< {one_in(frontier.hang_rate_bound)}" if frontier.hang_rate_bound else "-",
            _cost(frontier, cost),
        ]
        for frontier, cost in zip(frontiers, costs, strict=True)
    ]
    table = TextTable([*keys, axis, "grids", "clean", "hang rate", "cost"], rows, ["clean"], keys)
    harshest = "largest grid" if axis == CORES else "harshest value"
    footnotes = {
        "* Setting aside cells that lost their device.": any(f.exceptions for f in frontiers),
        "Clean: the iterations of one workload at the limit, over all devices. They bound the hang rate (95%).": any(
            f.hang_rate_bound for f in frontiers
        ),
        f"Cost: against the {harshest} that has a measurement.": any(row[-1] != "-" for row in rows),
    }
    return Section(
        f"Safe {axis_noun(frontiers[0])}",
        [f"{who}: {said}." for who, said in merged(frontiers, _remarks)],
        table.without_empty_columns(),
        " ".join(text for text, needed in footnotes.items() if needed),
    )


def device_section(frontiers: Sequence[Frontier]) -> Section:
    """Return the table of each device's safe grid. Devices with the same limit share a row."""
    if all(len(frontier.by_device) == 1 for frontier in frontiers):
        return Section("")
    rows = []
    for frontier in frontiers:
        alike = defaultdict(list)
        for device in sorted(frontier.by_device, key=natural):
            alike[_entry(frontier, frontier.by_device[device], frontier.device_bounds[device])].append(device)
        group = [value or "-" for value in frontier.group.values()]
        rows += [
            [*group, safe, listing(alike[safe], 12)]
            for safe in sorted(alike, key=lambda e: (e[0].isdigit(), natural(e)))
        ]
    table = TextTable([*frontiers[0].group, CORES, "devices"], rows)
    footnote = "Each holds only for what was tested on that device." if any(f.untested for f in frontiers) else ""
    return Section("Safe grid per device", table=table.without_empty_columns(), footnote=footnote)


def hang_section(findings: Findings) -> Section:
    rates = findings.hang_rates
    of_tests = rates["workload"].isin(findings.run.experiment.suites)
    rates = rates[~of_tests | (rates["iterations"] > 0)]  # a test that counts nothing has no rate
    if not (rates["hangs"].any() or findings.basis.crowding) and (
        findings.grid_frontiers or not rates["iterations"].any()
    ):
        return Section("")  # the safe grid's table says it all, or nothing was counted
    keys = ["firmware", "board", *map(column_of, findings.run.experiment.further_axes), "workload", "grid"]
    found = records(rates)
    groups = sorted(dict.fromkeys(tuple(row[key] for key in keys[:-1]) for row in found), key=lambda g: g[1])
    order = {group: place for place, group in enumerate(groups)}
    found.sort(key=lambda row: (order[tuple(row[key] for key in keys[:-1])], grid_order(row["grid"])))
    rows = [
        [
            *(row[key] or "-" for key in keys),
            f"{row['hangs']:,} of {row['attempts']:,}",
            short(row["iterations"]),
            *(_rate(row, name) for name in ("hang_rate", "hang_rate_bound")),
        ]
        for row in found
    ]
    figures = ["hung", "iterations", "hang rate", "95% bound"]
    return Section(
        "Hang rates",
        table=TextTable([*keys, *figures], rows, figures, keys).without_empty_columns(),
        footnote="Per iteration, unless it says attempts. All devices count, and so do attempts that survived.",
    )


def _rate(row: Row, name: str) -> str:
    by_attempt = row[f"attempt_{name}"]
    return f"{one_in(by_attempt)} attempts" if by_attempt else one_in(row[name])


def grid_order(text: str | None) -> tuple[int, int]:
    """Return a sort key that puts the fewest cores first, and 8x6 before 6x8."""
    return (grid.cores, -grid.x) if text and (grid := Grid.parse(text)) else (0, 0)
