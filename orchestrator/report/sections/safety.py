"""Safe grids and other frontiers, in words."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from orchestrator.judge.safe.coverage import Coverage
from orchestrator.judge.safe.frontier import CORES, Bound, Frontier, lab_limit
from orchestrator.judge.safe.untested import LEFT_OUT, Untested, Why
from orchestrator.model.plural import count
from orchestrator.model.status import NO_VERDICT, Status
from orchestrator.model.words import as_shown, listing, point
from orchestrator.report.untested import UntestedWords

_Said = TypeVar("_Said")
MAX_CLAUSES = 6  # beyond that it is a table, not a sentence


def level_words(frontier: Frontier, level: float) -> str:
    return count(level, "core") if frontier.axis == CORES else f"{frontier.axis}={level_value(frontier, level)}"


def level_value(frontier: Frontier, level: float) -> str:
    return as_shown(frontier.value_at(level)) if frontier.names else f"{level:.10g}"


def limit_words(frontier: Frontier, level: float) -> str:
    return f"up to {level_words(frontier, level)}" if frontier.upward else f"from {level_words(frontier, level)} up"


def axis_noun(frontier: Frontier) -> str:
    return "grid" if frontier.axis == CORES else frontier.axis


def merged(frontiers: Sequence[Frontier], say: Callable[[Frontier], _Said]) -> list[tuple[str, _Said]]:
    """Pairs of a group's name and its text. The firmware is named only where it makes a difference."""
    groups: dict[str, dict[_Said, list[str | None]]] = defaultdict(lambda: defaultdict(list))
    for frontier in frontiers:
        who = point(frontier.group, [key for key in frontier.group if key != "firmware"])
        groups[who][say(frontier)].append(frontier.group.get("firmware"))
    labels = {frontier.group.get("firmware") for frontier in frontiers}
    return [
        (who if set(firmware) == labels else f"{who} on {listing(f or 'unknown firmware' for f in firmware)}", text)
        for who, said in groups.items()
        for text, firmware in said.items()
        if text
    ]


def lost_words(frontier: Frontier) -> str:
    """n300-07, lost on lm_head 6x8"""
    label = "grid" if frontier.axis == CORES else "value"
    devices = listing((cell["device"] for cell in frontier.exceptions), 3)
    lost = [f"{cell['workload']} {cell[label]}" for cell in frontier.exceptions if cell["device_lost"]]
    return f"{devices}, lost on {listing(lost, 2)}" if lost else f"{devices}, lost and quarantined"


def shortfall_words(frontier: Frontier) -> str:
    """Why the limit is no higher, where the cause is no failure."""
    if frontier.bound_level is None:
        return ""
    at = level_words(frontier, frontier.bound_level)
    words = {Bound.NO_VERDICT: "no verdict", Bound.LEFT_OUT: "not fully tested", Bound.KNOWN: "known to fail"}
    return f"{words[frontier.bound]} at {at}" if frontier.bound in words else ""


def no_limit_words(bound: Bound, noun: str) -> str:
    """Why there is no limit. Only a real failure is worded as one."""
    words = {Bound.FAILED: f"no safe {noun}", Bound.UNSUPPORTED: "unsupported", Bound.NO_DIRECTION: "no direction"}
    return (words | {Bound.NO_VERDICT: "no verdict", Bound.KNOWN: "known to fail"}).get(bound, "not tested")


def clause(frontier: Frontier) -> str:
    if frontier.safe is not None:
        text = f"safe {limit_words(frontier, frontier.safe)}{' by inference' if frontier.inferred else ''}"
    elif frontier.bound is Bound.FAILED:
        text = f"safe on no {axis_noun(frontier)}"
    elif frontier.bound is Bound.NO_DIRECTION:
        passed = _values(frontier.label_key, frontier.passed_beyond)
        text = f"clean at {passed}" if frontier.passed_beyond else f"clean at no {axis_noun(frontier)}"
    elif all(cell.status == Status.UNSUPPORTED for cell in frontier.cells):
        text = "unsupported"
    else:
        ran = any(cell.status not in (*LEFT_OUT, Status.NOT_RUN, Status.UNSUPPORTED) for cell in frontier.cells)
        text = "undecided" if ran else "not tested"
    if frontier.exceptions and (lenient := frontier.safe_excluding_lost) is not None:
        return f"{text} ({level_words(frontier, lenient)} except {lost_words(frontier)})"
    return f"{text} ({shortfall})" if (shortfall := shortfall_words(frontier)) and text != "not tested" else text


def _values(axis: str, values: Sequence[str | None]) -> str:
    values = ["none" if value is None else as_shown(value) for value in values]  # a test may lack the axis
    return listing(values, 6) if axis == "grid" else f"{axis}={listing(values, 6)}"


def _conditions(frontier: Frontier, shown: Coverage | None) -> str:
    """The values of the other axes under which it was shown."""
    named = ("device", "firmware", "workload", frontier.label_key)
    held = [
        _values(axis, values)
        for axis, values in (shown.where if shown else {}).items()
        if axis not in named and any(values)
    ]
    return f" at {', '.join(held)}" if held else ""


def _workloads(frontiers: Sequence[Frontier]) -> list[str]:
    passed = (
        cell.workload for f in frontiers if f.safe is not None or not f.directed for cell in f.cells if cell.passed
    )
    return [f"shown with {names}"] if (names := listing(filter(None, passed), 6)) else []


def all_passed(frontiers: Sequence[Frontier]) -> bool:
    """Along an axis with no direction."""
    spoiled = any(f.directed or f.without_verdict or any(cell.failed for cell in f.cells) for f in frontiers)
    return not spoiled and any(frontier.passed_beyond or frontier.bound is Bound.NO_DIRECTION for frontier in frontiers)


def left_out(frontier: Frontier) -> list[Untested]:
    """With the values that the group holds still."""
    held = {key: (value,) for key, value in frontier.group.items() if key != "board" and value is not None}
    return [Untested(block.why, block.where | held) for block in frontier.untested]


def group_sentence(frontier: Frontier, shown: Coverage | None, words: UntestedWords) -> str:
    who = point(frontier.group, list(frontier.group))
    caveats = [*_workloads([frontier]), *words.some(left_out(frontier)), *_not_covered(shown)]
    return "; ".join([f"{who} is {clause(frontier)}", *caveats]) + "."


def safe_sentence(
    frontiers: Sequence[Frontier],
    whole: bool,
    shown: Coverage | None = None,
    untested: Sequence[str] = (),
    is_excerpt: bool = False,
) -> str:
    """The sentence to post. `whole` is false where some of the lab's devices were tried less than the others."""
    first = frontiers[0]
    strict, lenient = lab_limit(frontiers), lab_limit(frontiers, excluding_lost=True)
    lab = "the whole lab" if whole else "the tested part of the lab"
    if is_excerpt:
        lab = "this part of the lab" if whole else "what was tested of this part of the lab"
    clauses, advice = merged(frontiers, clause), []
    if strict is not None:
        text = f"{lab} is safe {limit_words(first, strict)}{_conditions(first, shown)}"
        if all(frontier.safe == frontier.harshest == strict for frontier in frontiers):
            text += ", the most that was tried" if first.upward else ", the least that was tried"
    elif shown:
        tried = _values(first.label_key, shown.where[first.label_key])
        text, clauses = f"all that was tried passed: {tried}{_conditions(first, shown)}", []
    elif not first.directed and any(frontier.bound is Bound.NO_DIRECTION for frontier in frontiers):
        text = f"the results show no direction in which {first.axis} gets harder"
    else:
        text = f"no {axis_noun(first)} is shown to be safe for {lab}"
    if any(frontier.bound is Bound.NO_DIRECTION for frontier in frontiers):
        advice = [f"for a limit on {first.axis}, give `fails_when`"]

    firmware = list(dict.fromkeys(frontier.group.get("firmware") for frontier in frontiers))
    # Without the clauses, the sentence would cover pairs of board and firmware that never ran.
    uneven = len(frontiers) != len(clauses) * len(firmware)
    remarkable = any(f.exceptions or f.bound not in (Bound.FAILED, Bound.HARDEST_TRIED) for f in frontiers)
    if len(clauses) > MAX_CLAUSES:
        text += _span(frontiers) if strict is None else ""
        if lenient is not None and lenient != strict:
            lost = listing(cell["device"] for frontier in frontiers for cell in frontier.exceptions)
            text += f" ({level_words(first, lenient)} except the lost {lost})"
    elif clauses and (uneven or remarkable or len({said for _, said in clauses}) > 1):
        told = (
            f"{who} is {said}" if strict is None else f"{who} {said.removeprefix('safe ')}" for who, said in clauses
        )
        text += ": " + ", ".join(told)
    text = f"On firmware {listing(firmware)}, {text}" if all(firmware) else text[0].upper() + text[1:]
    return (
        "; ".join([text, *untested, *_not_covered(shown), *_workloads(frontiers), *_caveats(frontiers), *advice]) + "."
    )


def _span(frontiers: Sequence[Frontier]) -> str:
    """Of many limits, such as a shmoo's rows, the two extremes."""
    limited = sorted((each for each in frontiers if each.safe is not None), key=lambda each: each.safe or 0)
    keys = [key for key in frontiers[0].group if len({each.group[key] for each in frontiers}) > 1]
    ends = dict.fromkeys(
        f"{limit_words(each, each.safe or 0)} at {point(each.group, keys)}" for each in (*limited[:1], *limited[-1:])
    )
    rest = f"has no safe {axis_noun(frontiers[0])} shown at {len(frontiers) - len(limited)} of the {len(frontiers)}"
    return f" at every {listing(keys)}: it is safe {', '.join(ends)}, and {rest}" if limited else ""


def _not_covered(shown: Coverage | None) -> list[str]:
    if shown is None:
        return []
    blocks, found = [block for block in shown.untested if block.why is Why.UNSUPPORTED], []
    devices = listing((device for block in blocks for device in block.where["device"]), 3)
    if blocks:
        found.append(f"that leaves out {count(sum(block.size for block in blocks), 'unsupported point')} on {devices}")
    if inferred := len(shown.inferred_ids):
        verb = f"{'is' if inferred == 1 else 'are'} only inferred to pass"
        found.append(f"within that, {count(len(shown.cell_ids), 'cell')} ran in full, and {inferred:,} more {verb}")
    return found


def _caveats(frontiers: Sequence[Frontier]) -> list[str]:
    caveats = []
    if frontiers[0].directed and (beyond := merged(frontiers, lambda frontier: listing(frontier.passed_beyond))):
        caveats.append(listing((f"{labels} also passed on every {who} that ran it" for who, labels in beyond), 3))
    if untested := [device for frontier in frontiers for device in frontier.devices_untested]:
        caveats.append(
            f"{listing(untested)} did not run at the limit for {'their' if len(set(untested)) > 1 else 'its'} board"
        )
    if gaps := len({cell.cell_id for each in frontiers for cell in each.cells if cell.status in NO_VERDICT}):
        caveats.append(f"{count(gaps, 'cell')} still {'lacks' if gaps == 1 else 'lack'} a verdict")
    limited = [frontier for frontier in frontiers if frontier.safe is not None]
    if guessed := sum(frontier.inferred for frontier in limited):
        caveats.append(
            f"{guessed:,} of its {count(len(limited), 'limit')} rest{'s' if guessed == 1 else ''} on inferred cells"
        )
    exposures = [frontier.least_iterations or 0 for frontier in limited]
    if min(exposures, default=0):
        whose = "a device's own" if any(cell.inferred for f in frontiers for cell in f.cells) else "the"
        caveats.append(f"each cell at {whose} limit ran at least {count(min(exposures), 'iteration')}")
    return caveats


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
            remark = f"{level_words(frontier, lenient)} except {lost_words(frontier)}"
        return figure, "; ".join(filter(None, [remark, shortfall_words(frontier), *words.some(left_out(frontier), 1)]))

    cards = [Card(who, *said) for who, said in merged(frontiers, say)]
    return cards if len(cards) <= MAX_CLAUSES and frontiers and frontiers[0].directed else []
