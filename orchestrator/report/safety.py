"""Safe grids and other frontiers, in words and tables."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from orchestrator.analysis.axes import column_of, records
from orchestrator.analysis.cost import Cost
from orchestrator.analysis.frontier import CORES, Frontier, lab_limit
from orchestrator.model.grid import Grid
from orchestrator.model.plural import count
from orchestrator.report.findings import Findings
from orchestrator.report.section import Section, Table
from orchestrator.report.words import listing, natural, one_in, point, short

_Said = TypeVar("_Said")
MAX_CLAUSES = 6  # beyond that it is a table, not a sentence


def _level(frontier: Frontier, level: float) -> str:
    return count(level, "core") if frontier.axis == CORES else f"{frontier.axis}={level:.10g}"


def _reach(frontier: Frontier, level: float) -> str:
    return f"up to {_level(frontier, level)}" if frontier.upward else f"from {_level(frontier, level)} up"


def _noun(frontier: Frontier) -> str:
    return "grid" if frontier.axis == CORES else frontier.axis


def _merged(frontiers: Sequence[Frontier], say: Callable[[Frontier], _Said]) -> list[tuple[str, _Said]]:
    """Who, and what is said of them. The firmware is named only where it makes a difference."""
    groups: dict[str, dict[_Said, list[str | None]]] = defaultdict(lambda: defaultdict(list))
    for frontier in frontiers:
        who = point(frontier.group, [key for key in frontier.group if key != "firmware"])
        groups[who][say(frontier)].append(frontier.group["firmware"])
    labels = {frontier.group["firmware"] for frontier in frontiers}
    return [
        (who if set(firmware) == labels else f"{who} on {listing(f or 'unknown firmware' for f in firmware)}", text)
        for who, said in groups.items()
        for text, firmware in said.items()
        if text
    ]


def _lost(frontier: Frontier) -> str:
    """n300-07, lost on lm_head 6x8"""
    label = "grid" if frontier.axis == CORES else "value"
    devices = listing((cell["device"] for cell in frontier.exceptions), 3)
    lost = [f"{cell['workload']} {cell[label]}" for cell in frontier.exceptions if cell["device_lost"]]
    return f"{devices}, lost on {listing(lost, 2)}" if lost else f"{devices}, lost and quarantined"


def _clause(frontier: Frontier) -> str:
    text = f"on no {_noun(frontier)}" if frontier.safe is None else _reach(frontier, frontier.safe)
    if frontier.exceptions and (lenient := frontier.safe_excluding_lost) is not None:
        text += f" ({_level(frontier, lenient)} except {_lost(frontier)})"
    return text


def safe_sentence(frontiers: Sequence[Frontier], whole: bool) -> str:
    """The sentence to post. `whole` is false where some of the lab's devices have no cells."""
    first = frontiers[0]
    strict, lenient = lab_limit(frontiers), lab_limit(frontiers, excluding_lost=True)
    lab = "the whole lab" if whole else "the tested part of the lab"
    if strict is None:
        text = f"no {_noun(first)} is shown to be safe for {lab}"
    else:
        text = f"{lab} is safe {_reach(first, strict)}"
        if all(frontier.safe == frontier.harshest == strict for frontier in frontiers):
            text += ", the most that was tried" if first.upward else ""

    clauses = _merged(frontiers, _clause)
    firmware = list(dict.fromkeys(frontier.group["firmware"] for frontier in frontiers))
    # Silence would claim every board for every firmware, also where `exclude` left a pair out.
    uneven = len(frontiers) != len(clauses) * len(firmware)
    if len(clauses) > MAX_CLAUSES:
        if lenient is not None and lenient != strict:
            lost = listing(cell["device"] for frontier in frontiers for cell in frontier.exceptions)
            text += f" ({_level(first, lenient)} except the lost {lost})"
    elif uneven or len({said for _, said in clauses}) > 1 or any(f.exceptions for f in frontiers):
        text += ": " + ", ".join(
            f"{who} {'is safe ' if strict is None and not place else ''}{said}"
            for place, (who, said) in enumerate(clauses)
        )
    text = f"On firmware {listing(firmware)}, {text}" if all(firmware) else text[0].upper() + text[1:]
    return "; ".join([text, *_caveats(frontiers)]) + "."


def _caveats(frontiers: Sequence[Frontier]) -> list[str]:
    caveats = []
    if beyond := _merged(frontiers, lambda frontier: listing(frontier.passed_beyond)):
        caveats.append(listing((f"{labels} also passed on every {who}" for who, labels in beyond), 3))
    if untested := [device for frontier in frontiers for device in frontier.devices_untested]:
        caveats.append(f"{listing(untested)} did not run at the limit")
    if gaps := sum(frontier.without_verdict for frontier in frontiers):
        caveats.append(f"{count(gaps, 'cell')} still {'lacks' if gaps == 1 else 'lack'} a verdict")
    exposures = [frontier.least_iterations or 0 for frontier in frontiers if frontier.safe is not None]
    if min(exposures, default=0):
        caveats.append(f"each cell at the limit ran at least {count(min(exposures), 'iteration')}")
    return caveats


class Card(NamedTuple):
    """A figure at the head of the page."""

    who: str
    figure: str
    remark: str


def safe_cards(frontiers: Sequence[Frontier]) -> list[Card]:
    def say(frontier: Frontier) -> tuple[str, str]:
        figure = f"no safe {_noun(frontier)}" if frontier.safe is None else _level(frontier, frontier.safe)
        remark = f"safe on {listing(frontier.labels)}" if frontier.labels and frontier.axis == CORES else ""
        if frontier.exceptions and (lenient := frontier.safe_excluding_lost) is not None:
            remark = f"{_level(frontier, lenient)} except {_lost(frontier)}"
        return figure + ("" if frontier.upward else " and up"), remark

    cards = [Card(who, *said) for who, said in _merged(frontiers, say)]
    return cards if len(cards) <= MAX_CLAUSES else []


def _remarks(frontier: Frontier) -> str:
    remarks = []
    obstacle = frontier.obstacle
    if frontier.exceptions and (lenient := frontier.safe_excluding_lost) is not None:
        aside = count(len(frontier.exceptions), "cell")
        remarks.append(f"safe {_reach(frontier, lenient)} but for {aside} of {_lost(frontier)}")
    elif obstacle and not obstacle.failed:  # failures show in the tables, and these causes do not
        at = _level(frontier, obstacle.level)
        if obstacle.without_verdict:
            remarks.append(f"no verdict in {count(obstacle.without_verdict, 'cell')} at {at}")
        else:
            remarks.append(f"{listing(obstacle.never_passed)} ran nowhere at {at}")
    elif frontier.safe is None and not obstacle:
        remarks.append("every cell is unsupported")
    if not frontier.monotone:
        remarks.append(f"not monotone: {listing(frontier.passed_beyond)} passed, and a milder one failed")
    if frontier.devices_untested and frontier.safe is not None:
        at = _level(frontier, frontier.safe)
        remarks.append(f"{listing(frontier.devices_untested)} did not run at {at}")
    return "; ".join(remarks)


def _cost(frontier: Frontier, costs: Sequence[Cost]) -> str:
    if not costs:
        return "-" if frontier.safe in (None, frontier.harshest) else "not measured"
    cost = costs[0]
    return f"{round(-100 * cost.share):+}% {cost.metric} vs {cost.against:.10g}"


def _limit(frontier: Frontier) -> str:
    text = "none" if frontier.safe is None else f"{frontier.safe:.10g}"
    text += "" if frontier.upward or frontier.safe is None else " up"
    return text + (f" ({frontier.safe_excluding_lost:.10g}*)" if frontier.exceptions else "")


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
            f"< {one_in(frontier.hang_rate_bound)}" if frontier.iterations else "-",
            _cost(frontier, cost),
        ]
        for frontier, cost in zip(frontiers, costs, strict=True)
    ]
    table = Table([*keys, axis, "grids", "clean", "hang rate", "cost"], rows, ["clean"], keys)
    harshest = "largest grid" if axis == CORES else "harshest value"
    footnotes = {
        "* Setting aside cells that lost their device.": any(f.exceptions for f in frontiers),
        "Clean: iterations passed at the limit, which bound the hang rate with 95% confidence.": any(
            f.iterations for f in frontiers
        ),
        f"Cost: against the {harshest} that has a measurement.": any(costs),
    }
    return Section(
        f"Safe {_noun(frontiers[0])}",
        [f"{who}: {said}." for who, said in _merged(frontiers, _remarks)],
        table.without_empty_columns(),
        " ".join(text for text, needed in footnotes.items() if needed),
    )


def device_section(frontiers: Sequence[Frontier]) -> Section:
    """Devices with the same limit share a row."""
    if all(len(frontier.by_device) == 1 for frontier in frontiers):
        return Section("")
    rows = []
    for frontier in frontiers:
        alike = defaultdict(list)
        for device in sorted(frontier.by_device, key=natural):
            alike[frontier.by_device[device] or 0].append(device)
        group = [value or "-" for value in frontier.group.values()]
        rows += [[*group, str(safe or "none"), listing(alike[safe], 12)] for safe in sorted(alike)]
    table = Table([*frontiers[0].group, CORES, "devices"], rows)
    return Section("Safe grid per device", table=table.without_empty_columns())


def hang_section(findings: Findings) -> Section:
    rates = findings.hang_rates
    if not rates["hangs"].any() and (findings.grid_frontiers or not rates["iterations"].any()):
        return Section("")  # the safe grid's table says it all, or nothing was counted
    keys = ["firmware", "board", *map(column_of, findings.run.experiment.further_axes), "grid"]
    found = records(rates)
    groups = sorted(dict.fromkeys(tuple(row[key] for key in keys[:-1]) for row in found), key=lambda g: g[1])
    order = {group: place for place, group in enumerate(groups)}
    found.sort(key=lambda row: (order[tuple(row[key] for key in keys[:-1])], grid_order(row["grid"])))
    rows = [
        [
            *(row[key] or "-" for key in keys),
            f"{row['hangs']:,} of {row['attempts']:,}",
            short(row["iterations"]),
            one_in(row["hang_rate"]),
            one_in(row["hang_rate_bound"]),
        ]
        for row in found
    ]
    figures = ["hung", "iterations", "hang rate", "95% bound"]
    return Section(
        "Hang rates",
        table=Table([*keys, *figures], rows, figures, keys).without_empty_columns(),
        footnote="Per iteration, over all workloads and devices. Attempts that survived count too.",
    )


def grid_order(text: str | None) -> tuple[int, int]:
    """Fewest cores first, and 8x6 before 6x8."""
    return (grid.cores, -grid.x) if text and (grid := Grid.parse(text)) else (0, 0)
