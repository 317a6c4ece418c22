"""Whether an attempt that ended well did the work that it was asked for. One that did far less has no verdict."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.host.attempt.counter import Counter
from orchestrator.host.attempt.output_parser import OutputParser
from orchestrator.host.attempt.watchdog import Chip, Watchdog
from orchestrator.model.cell import Problem
from orchestrator.model.experiment import Workload
from orchestrator.workloads import units

# These shares are our own choice. A program with a timer may end a little early, and few print their last step.
LEAST_OF_DURATION, LEAST_OF_COUNT = 0.8, 0.9


class Asked(NamedTuple):
    iterations: int
    chips: int


def shortfalls(
    workload: Workload, asked: Asked, parser: OutputParser, watchdog: Watchdog, ended_s: float | None
) -> Iterator[str]:
    """Yield each way in which the attempt fell short, as words that can follow "it ended well, but".

    `ended_s` is when the program ended by itself, or None if the guard ended it.
    """
    yield from _unmatched(workload, parser, watchdog)
    for name, chip in watchdog.by_chip.items():
        counter = "the counter" if name is None else f"the counter of chip {name}"
        is_one_step = chip.total == 1 or (asked.iterations == 1 and parser.succeeded)  # numbered from 0
        if chip.counter and not (chip.counter.left_zero or is_one_step):
            yield f"{counter} never left 0: no work was done"
        elif chip.counter and not (workload.builtin or is_one_step):
            if _never_moved(workload, asked, chip):
                yield f"{counter} never moved from {chip.counter.value:,.10g}"
            elif ended_s is not None:
                # A function reports its progress in the iterations that it was given.
                is_given = workload.function and workload.takes_iterations and not workload.duration_s
                yield from _short_of(counter, chip.counter, chip.total or (asked.iterations if is_given else None))
    yield from _chips_left_behind(asked, watchdog)
    is_short_try = asked.iterations == workload.short_iterations
    if ended_s is not None and workload.duration_s and not is_short_try:
        if (share := watchdog.share_served(ended_s)) < LEAST_OF_DURATION:
            ran, duration = (units.format_duration(workload.duration_s * each) for each in (max(0.0, share), 1))
            yield f"it ended after {ran} of its duration of {duration}. For a mere limit, give `timeouts.total`"
    elif workload.duration_s and not workload.shows_life and ended_s is None:
        yield from _silence(workload, parser, watchdog)


def _unmatched(workload: Workload, parser: OutputParser, watchdog: Watchdog) -> Iterator[str]:
    is_plain = not workload.suite  # a test's runner vouches for it, and not every test of a suite prints a counter
    if is_plain and workload.progress and watchdog.done is None:
        if (text := parser.example("progress", Problem.NO_NUMBER)) is not None:
            yield f"the progress pattern captured {text[:60]!r}, which is no number"
        yield f"no line matched the progress pattern {workload.progress}"
    if workload.success and not parser.succeeded:
        yield f"no line matched the success pattern {workload.success}"
    if workload.digest and not parser.digests.values():
        yield f"no line matched the digest pattern {workload.digest}"
    if is_plain and workload.command and workload.alive and watchdog.advanced_at_s is None and not parser.succeeded:
        yield f"no line matched the alive pattern {workload.alive}"


def _never_moved(workload: Workload, asked: Asked, chip: Chip) -> bool:
    """Return whether the counter was stuck at one value.

    A count that is printed only once may be a closing summary. It counts as stuck only if it is the first step of many.
    """
    assert chip.counter
    if chip.counter.has_moved or chip.finished or chip.counter.value == asked.iterations:
        return False
    return chip.times_printed > 1 or (chip.counter.value == 1 and workload.takes_iterations and asked.iterations > 2)


def _short_of(name: str, counter: Counter, total: float | None) -> Iterator[str]:
    if counter.counts_down:
        total, left, goal = counter.highest, counter.value, "on its way down from"
    else:
        left, goal = (total or 0) - counter.value, "of"
    if total and left > max((1 - LEAST_OF_COUNT) * total, counter.longest_step):
        yield f"{name} stopped at {counter.value:,.10g} {goal} {total:,.10g}"


def _chips_left_behind(asked: Asked, watchdog: Watchdog) -> Iterator[str]:
    chips = {name: watchdog.by_chip[name] for name in watchdog.chips}
    furthest = max((chip.done for chip in chips.values()), default=0)
    for name, chip in chips.items():
        if not chip.counter or chip.finished or chip.done + chip.counter.longest_step >= LEAST_OF_COUNT * furthest:
            continue
        # A chip that is merely slower keeps reporting until the end. That is a matter of speed, and no shortfall.
        stood_still = watchdog.signs - chip.last_sign > 2 * chip.longest_wait
        had_last_turn = all(each.advanced_s[-1] < chip.first_s for each in chips.values() if each is not chip)
        if stood_still or had_last_turn:
            yield f"chip {name} stopped at {chip.done:,}, while another went on to {furthest:,}"
    if 0 < len(chips) < asked.chips:
        yield (
            f"its output named {len(chips)} of its {asked.chips} chips. "
            "Where it is not meant to use them all, take the group `chip` out of its pattern"
        )


def _silence(workload: Workload, parser: OutputParser, watchdog: Watchdog) -> Iterator[str]:
    """Yield a shortfall if a program with no pattern printed nothing, or fell silent long before its end.

    Output is its only sign of life, since a program that hangs may well keep its processor busy.
    """
    assert workload.duration_s
    advice = "Make it print as it works, and give a `progress` or `alive` pattern"
    if parser.printed_at_s is None:
        yield f"it printed nothing, so nothing shows that it worked. {advice}"
        return
    silent_s = (1 - watchdog.share_served(parser.printed_at_s)) * workload.duration_s
    if silent_s > max(2 * parser.longest_silence_s, min(workload.timeouts.stall_s, workload.duration_s / 2)):
        yield f"it printed nothing in its last {units.format_duration(silent_s)}, so it may have hung. {advice}"
