"""One safe grid, or one limit along another axis, in words."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

from orchestrator.judge.safe.coverage import Coverage
from orchestrator.judge.safe.frontier import CORES, Bound, Frontier
from orchestrator.judge.safe.untested import LEFT_OUT, Untested, Why
from orchestrator.model.plural import count
from orchestrator.model.status import Status
from orchestrator.model.words import as_shown, listing, point
from orchestrator.report.untested import UntestedWords

_Said = TypeVar("_Said")
MAX_CLAUSES = 6  # beyond that it is a table, not a sentence
_UNITS = {unit.casefold(): unit for unit in ("mV", "MHz", "GHz", "volts", "watts")}


def level_words(frontier: Frontier, level: float) -> str:
    return count(level, "core") if frontier.axis == CORES else value_words(frontier.axis, level_value(frontier, level))


def value_words(axis: str, value: str) -> str:
    """Return a value in words: "860 mV" if the axis is named for its unit, and otherwise such as "throttle=3"."""
    unit = _UNITS.get(axis.casefold())
    return f"{value} {unit}" if unit and value[-1:].isdigit() else f"{axis}={value}"


def level_value(frontier: Frontier, level: float) -> str:
    return as_shown(frontier.value_at(level)) if frontier.names else f"{level:.10g}"


def limit_words(frontier: Frontier, level: float) -> str:
    return f"up to {level_words(frontier, level)}" if frontier.upward else f"from {level_words(frontier, level)} up"


def axis_noun(frontier: Frontier) -> str:
    return "grid" if frontier.axis == CORES else frontier.axis


def merged(
    frontiers: Sequence[Frontier], say: Callable[[Frontier], _Said], unnamed: Collection[str] = ()
) -> list[tuple[str, _Said]]:
    """Return pairs of a group's name and what `say` gives for it.

    Firmware is named only where it makes a difference.
    """
    groups: dict[str, dict[_Said, list[str | None]]] = defaultdict(lambda: defaultdict(list))
    for frontier in frontiers:
        who = point(frontier.group, [key for key in frontier.group if key not in ("firmware", *unnamed)])
        groups[who][say(frontier)].append(frontier.group.get("firmware"))
    labels = {frontier.group.get("firmware") for frontier in frontiers}
    return [
        (who if set(firmware) == labels else f"{who} on {listing(f or 'unknown firmware' for f in firmware)}", text)
        for who, said in groups.items()
        for text, firmware in said.items()
        if text
    ]


def lost_words(frontier: Frontier) -> str:
    """Return words such as "n300-07, which was lost on lm_head 6x8"."""
    label = "grid" if frontier.axis == CORES else "value"
    devices = listing((cell["device"] for cell in frontier.exceptions), 3)
    lost = [f"{cell['workload']} {cell[label]}" for cell in frontier.exceptions if cell["device_lost"]]
    were = "were" if len({cell["device"] for cell in frontier.exceptions}) > 1 else "was"
    return f"{devices}, which {were} lost " + (f"on {listing(lost, 2)}" if lost else "and quarantined")


def shortfall_words(frontier: Frontier) -> str:
    """Return why the limit goes no further if the cause is not a failure, or else an empty string."""
    if frontier.bound_level is None:
        return ""
    at = level_words(frontier, frontier.bound_level)
    words = {Bound.NO_VERDICT: "no verdict", Bound.LEFT_OUT: "not fully tested", Bound.KNOWN: "known to fail"}
    return f"{words[frontier.bound]} at {at}" if frontier.bound in words else ""


def no_limit_words(bound: Bound, noun: str) -> str:
    """Return why there is no limit. Only a real failure is worded as one."""
    words = {Bound.FAILED: f"no safe {noun}", Bound.UNSUPPORTED: "unsupported", Bound.NO_DIRECTION: "no direction"}
    return (words | {Bound.NO_VERDICT: "no verdict", Bound.KNOWN: "known to fail"}).get(bound, "not tested")


def clause(frontier: Frontier) -> str:
    if frontier.safe is not None:
        text = f"safe {limit_words(frontier, frontier.safe)}{' by inference' if frontier.inferred else ''}"
    elif frontier.bound is Bound.FAILED:
        text = f"safe on no {axis_noun(frontier)}"
    elif frontier.bound is Bound.NO_DIRECTION:
        passed = value_list(frontier.label_key, frontier.passed_beyond)
        text = f"clean at {passed}" if frontier.passed_beyond else f"clean at no {axis_noun(frontier)}"
    elif all(cell.status == Status.UNSUPPORTED for cell in frontier.cells):
        text = "unsupported"
    else:
        ran = any(cell.status not in (*LEFT_OUT, Status.NOT_RUN, Status.UNSUPPORTED) for cell in frontier.cells)
        text = "undecided" if ran else "not tested"
    if frontier.exceptions and (lenient := frontier.safe_excluding_lost) is not None:
        return f"{text} ({level_words(frontier, lenient)} except {lost_words(frontier)})"
    return f"{text} ({shortfall})" if (shortfall := shortfall_words(frontier)) and text != "not tested" else text


def value_list(axis: str, values: Sequence[str | None]) -> str:
    values = ["none" if value is None else as_shown(value) for value in values]  # a test may lack the axis
    return listing(values, 6) if axis == "grid" else f"{axis}={listing(values, 6)}"


def passed_workloads(frontiers: Sequence[Frontier]) -> str:
    """Return a listing of the workloads with which the limits were shown."""
    limited = (each for each in frontiers if each.safe is not None or not each.directed)
    return listing(filter(None, (cell.workload for each in limited for cell in each.cells if cell.passed)), 6)


def all_passed(frontiers: Sequence[Frontier]) -> bool:
    """Return whether the axis has no direction, and all that was tried along it passed."""
    spoiled = any(f.directed or f.without_verdict or any(cell.failed for cell in f.cells) for f in frontiers)
    return not spoiled and any(frontier.passed_beyond or frontier.bound is Bound.NO_DIRECTION for frontier in frontiers)


def left_out(frontier: Frontier) -> list[Untested]:
    """Return the blocks that were left out of a frontier, with the values that its group holds still added."""
    held = {key: (value,) for key, value in frontier.group.items() if key != "board" and value is not None}
    return [Untested(block.why, block.where | held) for block in frontier.untested]


def group_sentence(frontier: Frontier, shown: Coverage | None, words: UntestedWords) -> str:
    who = point(frontier.group, list(frontier.group))
    sentences = [f"{who} is {clause(frontier)}."]
    if workloads := passed_workloads([frontier]):
        sentences.append(f"Shown with {workloads}.")
    if shown and shown.inferred_ids:
        sentences.append(f"{len(shown.inferred_ids):,} of its cells are only inferred to pass.")
    return " ".join([*sentences, *words.sentences(left_out(frontier)), *not_covered(shown)])


def not_covered(shown: Coverage | None) -> list[str]:
    blocks = [block for block in shown.untested if block.why is Why.UNSUPPORTED] if shown else []
    devices = listing((device for block in blocks for device in block.where["device"]), 3)
    points = count(sum(block.size for block in blocks), "unsupported point")
    return [f"That leaves out {points} on {devices}."] if blocks else []


class Card(NamedTuple):
    """A figure at the head of the page."""

    who: str
    figure: str
    remark: str


def safe_cards(frontiers: Sequence[Frontier], words: UntestedWords) -> list[Card]:
    def say(frontier: Frontier) -> tuple[str, str]:
        if frontier.safe is None:
            figure = no_limit_words(frontier.bound, axis_noun(frontier))
        else:
            figure = (
                level_words(frontier, frontier.safe)
                + ("" if frontier.upward else " and up")
                + (" (inferred)" if frontier.inferred else "")
            )
        remark = f"safe on {listing(frontier.labels)}" if frontier.labels and frontier.axis == CORES else ""
        if frontier.exceptions and (lenient := frontier.safe_excluding_lost) is not None:
            figure, remark = level_words(frontier, lenient), f"except {lost_words(frontier)}. Counting that: {figure}"
        return figure, "; ".join(filter(None, [remark, shortfall_words(frontier), *words.some(left_out(frontier), 1)]))

    cards = [Card(who, *said) for who, said in merged(frontiers, say)]
    return cards if len(cards) <= MAX_CLAUSES and frontiers and frontiers[0].directed else []
