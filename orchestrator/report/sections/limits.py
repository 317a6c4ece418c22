"""The answer to "where is the edge?": how far the whole lab is safe along one axis, and under what conditions."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.judge.safe.coverage import Coverage
from orchestrator.judge.safe.frontier import CORES, Bound, Frontier, lab_limit
from orchestrator.model.plural import count
from orchestrator.model.quantity import parse_quantity
from orchestrator.model.words import as_sentence, fitting, listing, point
from orchestrator.report.sections.safety import (
    MAX_CLAUSES,
    axis_noun,
    clause,
    level_value,
    level_words,
    limit_words,
    lost_words,
    merged,
    not_covered,
    passed_workloads,
    shortfall_words,
    value_list,
    value_words,
)

MAX_LIMITS_IN_A_SENTENCE = 3
MAX_PLANES_WORDED = 2
_MODEL_NAME = re.compile(r"^([a-z]{1,2}\d+[a-z]?|cpu)(?= |$)")


class _Limit(NamedTuple):
    text: str  # what follows "is"
    short: str | None = None  # what follows another limit in its sentence. None where it needs a sentence of its own


def answer(frontiers: Sequence[Frontier], lab: str, shown: Coverage | None) -> list[str]:
    """Return the sentences for the headline. `lab` is what to call all that these frontiers cover."""
    first, strict = frontiers[0], lab_limit(frontiers)
    if not first.directed and shown:
        tried = f"All that was tried passed: {value_list(first.label_key, shown.where[first.label_key])}"
        return [fitting(f"{tried}{_held(first, shown)}.", f"{tried}.")]
    limits = _limits(frontiers)
    if not first.directed and any(each.bound is Bound.NO_DIRECTION for each in frontiers):
        return [f"The results show no direction in which {first.axis} gets harder.", *_each_group(limits)[:2]]
    if _is_uniform(frontiers, limits):
        return [_whole_lab(frontiers, lab, shown), *_set_by_few(frontiers)]
    if (rows := row_axis(frontiers)) and (first.axis != CORES or len(limits) > MAX_CLAUSES):
        rows_set = [device for each in frontiers for device in _setters(each)]
        verb = "sets" if len(set(rows_set)) == 1 else "set"
        odd = [f"{listing(rows_set)} {verb} some of these limits, where peers go further."] if rows_set else []
        return [*_shmoo(frontiers, rows), *odd]
    if len(limits) <= MAX_CLAUSES:
        return [*_each_group(limits), *_set_by_few(frontiers)]
    sentences = [_whole_lab(frontiers, lab, shown)]
    if (best := _best(frontiers)) and best.safe is not None and best.safe != strict:
        sentences.append(
            f"At best, {_who(point(best.group, list(best.group)))} is safe {limit_words(best, best.safe)}."
        )
    if (lenient := lab_limit(frontiers, excluding_lost=True)) is not None and lenient != strict:
        lost = listing(cell["device"] for each in frontiers for cell in each.exceptions)
        sentences.append(f"But for the lost {lost}, it is safe {limit_words(first, lenient)}.")
    return sentences


def conditions(frontiers: Sequence[Frontier], lab: str, shown: Coverage | None) -> Iterator[str]:
    """Yield what a reader must know before relying on the answer."""
    first, strict = frontiers[0], lab_limit(frontiers)
    limits = _limits(frontiers)
    if (
        strict is not None
        and len({each.safe for each in frontiers}) > 1
        and len(limits) <= MAX_CLAUSES
        and not row_axis(frontiers)
    ):
        lost = listing(cell["device"] for each in frontiers for cell in each.exceptions)
        whole = _whole_lab(frontiers, lab, shown)
        yield f"Counting {lost}, {whole[0].lower()}{whole[1:]}" if lost else whole
    elif _is_uniform(frontiers, limits) and first.bound is Bound.FAILED and first.bound_level is not None:
        yield f"The next that was tried, {level_words(first, first.bound_level)}, failed."
    if row_axis(frontiers) and any(each.safe is not None for each in frontiers):
        yield "These limits have no guard band."
    yield from not_covered(shown)
    firmware = list(dict.fromkeys(each.group.get("firmware") for each in frontiers))
    where = [f"at {first.group['grid']}"] if "grid" in _constant(frontiers) and first.group["grid"] else []
    where += [f"on firmware {listing(firmware)}"] if all(firmware) else []
    if (workloads := passed_workloads(frontiers)) or where:
        yield " ".join([f"Shown with {workloads}" if workloads else "Tried", *where]) + "."
    yield from _caveats(frontiers)
    if any(each.bound is Bound.NO_DIRECTION for each in frontiers):
        yield f"For a limit on {first.axis}, give `fails_when`."


def row_axis(frontiers: Sequence[Frontier]) -> str | None:
    """Return the numeric axis along which these limits make a curve, such as the clock for limits of voltage."""
    values = {key: {each.group[key] for each in frontiers} for key in frontiers[0].group}
    numeric = (
        key
        for key, own in values.items()
        if key not in ("firmware", "board", "card", "chip")
        and len(own) > 1
        and all(value and parse_quantity(value) for value in own)
    )
    return max(numeric, key=lambda key: len(values[key]), default=None)


def _constant(frontiers: Sequence[Frontier]) -> list[str]:
    return [key for key in frontiers[0].group if len({each.group[key] for each in frontiers}) == 1]


def _who(name: str) -> str:
    """Return the name with its board written as the maker writes it, such as N300."""
    return _MODEL_NAME.sub(lambda match: match[0].upper(), name)


def _limits(frontiers: Sequence[Frontier]) -> list[tuple[str, _Limit]]:
    unnamed = [key for key in _constant(frontiers) if key == "grid"]
    return [(_who(who), limit) for who, limit in merged(frontiers, _limit, unnamed)]


def _limit(frontier: Frontier) -> _Limit:
    if frontier.exceptions and (lenient := frontier.safe_excluding_lost) is not None:
        return _Limit(f"safe {limit_words(frontier, lenient)}, except {lost_words(frontier)}")
    if frontier.safe is None or frontier.inferred or shortfall_words(frontier):
        return _Limit(clause(frontier))
    words = limit_words(frontier, frontier.safe)
    if frontier.safe == frontier.harshest:
        return _Limit(f"safe {words}{_as_far_as_tried(frontier)}")
    is_count = frontier.axis == CORES and frontier.upward
    return _Limit(f"safe {words}", f"up to {level_value(frontier, frontier.safe)}" if is_count else words)


def _as_far_as_tried(frontier: Frontier) -> str:
    return ", the most that was tried" if frontier.upward else ", the least that was tried"


def _is_uniform(frontiers: Sequence[Frontier], limits: Sequence[tuple[str, _Limit]]) -> bool:
    """Return whether one sentence about the lab says it all.

    It must not cover a board on firmware that it never ran.
    """
    labels = {each.group.get("firmware") for each in frontiers}
    is_plain = all(
        each.safe is not None and not (each.exceptions or each.inferred or shortfall_words(each)) for each in frontiers
    )
    return is_plain and len({limit for _, limit in limits}) == 1 and len(frontiers) == len(limits) * len(labels)


def _whole_lab(frontiers: Sequence[Frontier], lab: str, shown: Coverage | None) -> str:
    first, strict = frontiers[0], lab_limit(frontiers)
    if strict is None:
        return f"No {axis_noun(first)} is shown to be safe for {lab}."
    text = f"{lab} is safe {limit_words(first, strict)}"
    ending = _as_far_as_tried(first) if all(each.safe == each.harshest == strict for each in frontiers) else ""
    return as_sentence(fitting(text + _held(first, shown) + ending, text + _held(first, shown), f"{text} as tested"))


def _held(frontier: Frontier, shown: Coverage | None) -> str:
    """Return a phrase with the values of the further axes at which the limit was shown."""
    named = ("device", "firmware", "workload", frontier.label_key)
    where = shown.where if shown else {}
    held = [
        value_list(axis, values)
        for axis, values in where.items()
        if axis not in named and any(values) and (axis != "grid" or len(values) > 1)
    ]
    return f" at {', '.join(held)}" if held else ""


def _each_group(limits: Sequence[tuple[str, _Limit]]) -> list[str]:
    """Return sentences such as "N150 is safe up to 56 cores and T3K up to 48." A longer limit gets its own sentence."""
    alike = defaultdict(list)
    for who, limit in limits:
        alike[limit].append(who)

    def in_full(limit: _Limit) -> str:
        return f"{listing(alike[limit], MAX_CLAUSES)} {'are' if len(alike[limit]) > 1 else 'is'} {limit.text}"

    plain, sentences = [limit for limit in alike if limit.short], []
    for start in range(0, len(plain), MAX_LIMITS_IN_A_SENTENCE):
        first, *others = plain[start : start + MAX_LIMITS_IN_A_SENTENCE]
        joined = listing([in_full(first), *(f"{listing(alike[each], MAX_CLAUSES)} {each.short}" for each in others)])
        is_short = fitting(joined, "") == joined
        sentences += [joined] if is_short else list(map(in_full, (first, *others)))
    return [f"{text}." for text in (*sentences, *(in_full(limit) for limit in alike if not limit.short))]


def _setters(frontier: Frontier) -> list[str]:
    """Return the devices that fail just past the limit, if at least as many of their peers are safe further."""
    if frontier.bound is not Bound.FAILED or frontier.exceptions:
        return []
    at_limit = [device for device, level in frontier.by_device.items() if level == frontier.safe]
    failing = [device for device in at_limit if frontier.device_bounds[device] is Bound.FAILED]
    return failing if 2 * len(at_limit) <= len(frontier.by_device) else []


def _set_by_few(frontiers: Sequence[Frontier]) -> list[str]:
    """Return sentences that name the few cards that set a limit, which would otherwise read as their whole board's."""
    by_devices = defaultdict(list)
    for each in frontiers:
        if devices := _setters(each):
            by_devices[tuple(devices)].append(each)
    sentences = []
    for names, own in list(by_devices.items())[:MAX_LIMITS_IN_A_SENTENCE]:
        first = own[0]
        further = [n for each in own for n in each.by_device.values() if n is not None and n != each.safe]
        if further:
            peers = f"other {_who(str(first.group['board']))} devices are safe"
            words = limit_words(first, (min if first.upward else max)(further))
            sentences.append(f"{listing(names)} {'set' if len(names) > 1 else 'sets'} that limit: {peers} {words}.")
    return sentences


def _best(frontiers: Sequence[Frontier]) -> Frontier | None:
    limited = (each for each in frontiers if each.safe is not None)
    return max(limited, key=lambda each: (each.safe or 0) * (1 if each.upward else -1), default=None)


def _shmoo(frontiers: Sequence[Frontier], rows: str) -> list[str]:
    """Describe each board's curve by its ends. Many curves are merged, by the strictest limit of each row."""
    keys = [key for key in frontiers[0].group if key != rows and key not in _constant(frontiers)]
    planes = defaultdict(list)
    for each in frontiers:
        planes[_who(point(each.group, keys))].append(each)
    curves = {name: _curve(own, rows) for name, own in planes.items()}
    if len(set(map(tuple, curves.values()))) == 1:
        return next(iter(curves.values()))
    if len(curves) > MAX_PLANES_WORDED:
        text, *rest = _curve(frontiers, rows)
        return [f"To be safe for every {listing(keys)}: {text}", *rest]
    return [f"On {name}: {sentence}" for name, sentences in curves.items() for sentence in sentences]


def _curve(frontiers: Sequence[Frontier], rows: str) -> list[str]:
    """Describe one curve: "700 MHz needs 860 mV, and 1200 MHz needs 950 mV. Nothing above 1200 MHz is safe"."""
    first, by_row = frontiers[0], defaultdict(list)
    for each in frontiers:
        by_row[str(each.group[rows])].append(each)
    order = sorted(by_row, key=lambda row: getattr(parse_quantity(row), "value", 0.0))
    limits = {row: limit for row in order if (limit := lab_limit(by_row[row])) is not None}
    sentences = []
    if limits:
        strictest = (min if first.upward else max)(limits.values())
        ends = {min(limits, key=order.index), max(limits, key=order.index)}
        if strictest not in map(limits.get, ends):  # or the ends would seem to bound the rows between them
            ends.add(next(row for row in limits if limits[row] == strictest))
        *others, last = (f"{value_words(rows, row)} {_need(by_row[row], limits[row])}" for row in order if row in ends)
        sentences.append(", ".join([*others, f"and {last}" if others else last]) + ".")
    failing = [row for row in order if any(each.safe is None and each.bound is Bound.FAILED for each in by_row[row])]
    if failing:
        sentences.append(_nothing_safe(failing, order, rows))
    if unknown := [row for row in order if row not in limits and row not in failing]:
        sentences.append(f"No {axis_noun(first)} is shown to be safe at {_rows(unknown, rows)}.")
    return sentences


def _need(frontiers: Sequence[Frontier], limit: float) -> str:
    """Return the words for one row's limit. They say "needs" only if the next level below it has failed."""
    first, at_limit = frontiers[0], [each for each in frontiers if each.safe == limit]
    inference = " by inference" if any(each.inferred for each in at_limit) else ""
    if not first.upward and any(each.obstacle and each.obstacle.failed for each in at_limit):
        return f"needs {level_words(first, limit)}{inference}"
    return f"is safe {limit_words(first, limit)}{inference}"


def _nothing_safe(failing: Sequence[str], order: Sequence[str], rows: str) -> str:
    others = [row for row in order if row not in failing]
    if not others:
        return "Nothing that was tried is safe."
    if order[: len(others)] == others:
        return f"Nothing above {value_words(rows, others[-1])} is safe."
    if order[len(failing) :] == others:
        return f"Nothing below {value_words(rows, others[0])} is safe."
    return f"Nothing is safe at {_rows(failing, rows)}."


def _rows(values: Sequence[str], rows: str) -> str:
    return listing(value_words(rows, value) for value in values)


def _passed_beyond(frontier: Frontier) -> str:
    if frontier.axis == CORES:
        return listing(frontier.passed_beyond)
    return listing(value_words(frontier.axis, value) for value in frontier.passed_beyond)


def _caveats(frontiers: Sequence[Frontier]) -> Iterator[str]:
    if frontiers[0].directed:
        # Where a lost device is named as an exception, the answer has said what passed on the others.
        for who, labels in merged(frontiers, lambda each: "" if each.exceptions else _passed_beyond(each))[:2]:
            yield f"Beyond the limit, {labels} also passed wherever {_who(who)} ran it."
    if untested := [device for frontier in frontiers for device in frontier.devices_untested]:
        yield f"{listing(untested)} did not run at the limit for {'their' if len(set(untested)) > 1 else 'its'} board."
    limited = [frontier for frontier in frontiers if frontier.safe is not None]
    if guessed := sum(frontier.inferred for frontier in limited):
        rest = "rests" if guessed == 1 else "rest"
        yield f"{guessed:,} of {count(len(limited), 'limit')} {rest} on inferred cells."
    if iterations := min((frontier.least_iterations or 0 for frontier in limited), default=0):
        whose = "a device's own" if any(cell.inferred for f in frontiers for cell in f.cells) else "the"
        yield f"Each cell at {whose} limit ran at least {count(iterations, 'iteration')}."
