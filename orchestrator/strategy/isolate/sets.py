"""Sets of three or more that fail only together. There are too many to list, so a failing job is shrunk instead.

Each step is one job in an idle lab. That turns a fault of load, such as a feed that sags, into one of a set.
"""

from collections import Counter
from itertools import combinations
from math import ceil, comb, log
from typing import NamedTuple

import numpy as np

from orchestrator.strategy.isolate import odds
from orchestrator.strategy.isolate.evidence import Evidence, Group, Mask, among, group
from orchestrator.strategy.isolate.proof import SURE

# How many sets of each size a lab is expected to have, before any trial.
SIZES = {3: 0.03, 4: 0.012, 6: 0.006}
LARGE_JOBS = 0.01
MOST_MEMBERS = 10
REPEATS = 3
BEAM = 120


class Step(NamedTuple):
    """What a failing job needs next. With no jobs and no doubt, it is shown to be a smallest cause."""

    jobs: list[Group]
    doubt: str | None = None


def support(seen: Evidence, core: Group, left: Mask) -> float:
    """Return the log odds that failures within `core` share the cause of the larger jobs' failures, against chance."""
    overlap = seen.overlap(core)
    inside, around = overlap == seen.size, overlap == len(core)
    own, larger = int((left & inside).sum()), int((left & around & ~inside).sum())
    rest, passed = int((left & ~inside & ~around).sum()), int((~seen.failed).sum())
    as_fault = odds.by_fault(own + larger, seen.outcomes(around)[1]) - odds.by_fault(larger, 0)
    return float(as_fault - odds.by_chance(rest + own, passed) + odds.by_chance(rest, passed))


def smallest_failing(seen: Evidence, left: Mask, starts: Mask) -> Group | None:
    """Return the smallest failed job in `starts` that later passes have not exposed as chance, or None."""
    trials = sorted(among(starts), key=lambda trial: (seen.size[trial], -trial))
    for core in dict.fromkeys(seen.members_of(trial) for trial in trials[:40]):
        if support(seen, core, left) > log(3):
            return core
    return None


def odds_of_a_set(seen: Evidence, core: Group, left: Mask) -> float:
    """Return rough log odds that this job holds a set that always fails. They only choose the way to search."""
    inner = seen.holds[list(core)]
    overlap = inner.sum(0)
    failed = Counter(inner[:, trial].tobytes() for trial in np.flatnonzero(left & ~seen.fickle & (overlap >= 3)))
    passed = np.array([len(core) - gap.sum() for gap in _gaps(seen, core)], np.intp)
    base = np.log(odds.CHANCE_WEIGHTS) + np.count_nonzero(~seen.failed) * np.log1p(-odds.CHANCE_RATES)
    base += np.count_nonzero(left) * np.log(odds.CHANCE_RATES)
    by_size = [-np.inf]
    for size, expected in SIZES.items():
        if size > len(core):
            break
        steps = np.arange(size)
        within = np.prod(np.maximum(np.arange(len(core) + 1)[:, None] - steps, 0) / (len(core) - steps), axis=1)
        terms = base + log(expected) + np.log((len(core) - steps) / (seen.count - steps)).sum()
        terms += np.log1p(-0.998 * within[passed]).sum() + log(0.002) * seen.outcomes(overlap == len(core))[1]
        for part, times in failed.items():
            share = within[part.count(1)]
            terms += np.logaddexp(log(1 - share + 1e-12), log(share + 1e-300) - times * np.log(odds.CHANCE_RATES))
        by_size.append(float(odds.log_sum(terms)))
    return float(np.logaddexp.reduce(by_size) - odds.log_sum(base))


def likeliest(seen: Evidence, left: Mask, usable: Mask) -> tuple[Group, float, float]:
    """Return the set of three or four that fits best, its log odds, and the total log odds of all sets examined.

    The sets are grown a member at a time from the links that were in most failures.
    """
    counted = (left | ~seen.failed) & (seen.size > 2)
    holds, failed = seen.holds[:, counted] & usable[:, None], seen.failed[counted]
    in_failed, in_passed = (holds[:, side].astype(np.float32) for side in (failed, ~failed))
    total, passed = int(left.sum()), int((~seen.failed).sum())
    taken = np.arange(failed.sum() + 1)
    relief = odds.by_chance(total - taken, passed) - odds.by_chance(total, passed)
    table = odds.by_fault(taken[:, None], np.arange((~failed).sum() + 1)) + relief[:, None]
    beam: list[Group] = [(member,) for member in among(usable)]
    found: dict[Group, float] = {}
    for size in range(2, min(4, int(usable.sum()), seen.largest) + 1):
        failures, passes = ((side[np.array(beam)].prod(1) @ side.T).astype(np.intp) for side in (in_failed, in_passed))
        # A further member may yet account for the passes of a link, so those count for little.
        scores = table[failures, passes] if size > 2 else failures - 0.02 * passes
        scores[np.arange(len(beam))[:, None], beam] = scores[:, ~usable] = -np.inf
        top = np.argpartition(-scores, min(BEAM, scores.size - 1), axis=None)[:BEAM]
        grown = {
            group((*beam[row], member)): scores[row, member]
            for row, member in zip(*np.divmod(top, seen.count), strict=True)
            if scores[row, member] > -np.inf
        }
        beam = list(grown)
        if size > 2:
            prior = log(SIZES[size] / comb(seen.count, size))
            found |= {members: prior + score for members, score in grown.items()}
    if not found:
        return (), -np.inf, -np.inf
    best = max(found, key=found.__getitem__)
    return best, found[best], float(odds.log_sum(np.array(list(found.values()))))


def odds_of_large_jobs(seen: Evidence, left: Mask) -> float:
    """Return the log odds that all jobs from some size up fail, for a reason that is no member's or link's."""
    sizes = np.unique(seen.size[left & (seen.size > seen.smallest)])
    if not sizes.size:
        return -np.inf
    large = seen.size >= sizes[:, None]
    failures, total, passed = (large & left).sum(1), int(left.sum()), int((~seen.failed).sum())
    fit = odds.by_fault(failures, (large & ~seen.failed).sum(1)) + odds.by_chance(total - failures, passed)
    return float(odds.log_sum(fit) - odds.by_chance(total, passed) + log(LARGE_JOBS / len(sizes)))


def _gaps(seen: Evidence, core: Group) -> list[Mask]:
    """Return the members of `core` that each passing job lacked, fewest first, without supersets of earlier ones."""
    inner = seen.holds[list(core)]
    overlap = inner.sum(0)
    gaps = ~inner[:, ~seen.failed & (overlap >= (1 if len(core) <= 16 else 3)) & (overlap < len(core))].T
    gaps = gaps[np.argsort(gaps.sum(1), kind="stable")]
    least = []
    while len(gaps):
        least.append(gaps[0])
        gaps = gaps[~gaps[:, gaps[0]].all(1)]
    return least


def shrink(seen: Evidence, core: Group, left: Mask, usable: Mask, victims: Group) -> Step:
    """Return the next job of a bisection that finds which members of `core` the failure needs."""
    members = np.array(core)
    overlap = seen.overlap(core)
    exact = (overlap == len(core)) & (seen.size == len(core)) & seen.quiet
    repeats = seen.outcomes(exact)[0]
    if len(core) <= max(2, seen.smallest):
        # A link or a single member is weighed in `explain`, which only needs more trials of it.
        return Step([core]) if repeats < 6 else Step([], "A small job fails, but its members can't be told apart.")
    # Many passes in a row suggest that the core failed by chance, so it is run again.
    last = int(np.flatnonzero(left & (overlap == seen.size))[-1])
    since = int((~seen.failed & (overlap == seen.size) & seen.quiet)[last:].sum())
    if since >= 3 * repeats + 1 + 2 * bool(repeats):
        return Step([core])

    gaps = _gaps(seen, core)
    needed = np.isin(members, victims) & (len(victims) == 1)
    for gap in gaps:
        needed |= gap & (gap.sum() == 1)
    if needed.sum() > MOST_MEMBERS and len(core) > 16:
        return Step([], f"Only jobs of more than {MOST_MEMBERS} members fail, and no smaller cause was found.")
    if not needed.all():
        unmet = [gap for gap in gaps if not (gap & needed).any()]
        known = group(members[needed])
        if not unmet and len(known) >= max(2, seen.smallest) and not seen.outcomes(seen.holding(known))[1]:
            return Step([known])
        unknown = np.flatnonzero(unmet[0] if unmet else ~needed)
        dropped = unknown[len(unknown) // 2 :][: len(core) - seen.smallest]
        return Step([group(np.delete(members, dropped))])
    return confirm(seen, core, usable, victims)


def confirm(seen: Evidence, core: Group, usable: Mask, victims: Group = ()) -> Step:
    """Return the next job in proving a set: it must fail again, pass without any one member, and beat controls."""
    overlap = seen.overlap(core)
    around = overlap == len(core)
    if seen.outcomes(around & (seen.size == len(core)) & seen.quiet)[0] < REPEATS or _confidence(seen, core) < SURE:
        return Step([core])
    if job := _without_one(seen, core):
        return Step([job])

    enough = max(2, ceil(log(0.003) / log(1 - odds.fault_rate(*seen.outcomes(around)))))
    others = [member for member in among(usable) if member not in core] or [
        member for member in range(seen.count) if member not in core
    ]
    controls = (seen.size == len(core)) & ~around
    outcomes = [seen.outcomes(controls & ~seen.holds[member]) for member in core]
    if not others or any(passes >= enough + 2 * failures for failures, passes in outcomes):
        return Step([])
    if min(failures for failures, _ in outcomes) >= 3 or controls.sum() >= 24:
        return Step([], f"Jobs of {len(core)} members fail whichever are chosen, so no member is to blame.")
    turn = int(controls.sum())
    pool = [*np.roll(others, -turn * len(core)), *np.roll(core, -turn)]
    return Step([group(sorted(pool, key=lambda member: member in victims)[: len(core)])])


def _confidence(seen: Evidence, core: Group) -> float:
    """Return the probability that the core's failures are not chance, from the outcomes of the jobs that held it."""
    failures, passes = seen.outcomes(seen.holding(core))
    passed = int((~seen.failed).sum())
    prior = log(SIZES[3]) - log(comb(seen.count, min(len(core), 3)))
    chance = odds.by_chance(failures, passed) - odds.by_chance(0, passed)
    return odds.probability(prior + float(odds.by_fault(failures, passes) - chance))


def _without_one(seen: Evidence, core: Group) -> Group | None:
    """Return the core without one member, as long as an intermittent part of it could be the cause. Else None."""
    around = seen.holding(core)
    inside = seen.overlap(core) == seen.size
    whole = odds.by_fault(*seen.outcomes(around))
    nearly = list(combinations(core, len(core) - 1))
    for part in nearly:
        if not seen.outcomes(seen.holding(part) & (seen.size == len(part)))[1]:
            return part
    for part in [*nearly, *combinations(core, 2), *combinations(core, 1)]:
        failures, passes = seen.outcomes(seen.holding(part) & (seen.quiet | around))
        # A failure within the core speaks for the part. One elsewhere says less, as other sets may share its members.
        inner = seen.outcomes(seen.holding(part) & inside & ~around)[0]
        relief = (failures - seen.outcomes(around)[0]) * log(4) + inner * log(10)
        # There are far more sets than links, so some set will always fit a run of luck.
        rarer = log(comb(seen.count, len(core)) / comb(seen.count, len(part)))
        if odds.by_fault(failures, passes) + relief - whole > min(
            log(5e-5 if len(part) <= 2 else 3e-4), log(0.002) - rarer
        ):
            return min((job for job in nearly if set(part) <= set(job)), key=lambda job: seen.holding(job).sum())
    return None


def proven(seen: Evidence) -> list[tuple[Group, float]]:
    """Return the sets that have been shown to be smallest causes, each with its confidence."""
    failed = among(seen.failed & seen.quiet & (seen.size > max(2, seen.smallest)) & (seen.size <= 16))
    jobs = Counter(seen.members_of(trial) for trial in failed)
    found: list[tuple[Group, float]] = []
    everyone = np.ones(seen.count, bool)
    for core in sorted((job for job, times in jobs.items() if times >= REPEATS), key=len):
        # Where any six of eight fail, one such set is the answer.
        again = any(2 * len(set(other) & set(core)) > len(other) for other, _ in found)
        if not again and confirm(seen, core, everyone) == Step([]):
            found.append((core, _confidence(seen, core)))
    return found
