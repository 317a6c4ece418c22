"""Which question the next round asks, and when the search is over."""

from math import log
from typing import NamedTuple

import numpy as np

from orchestrator.strategy.isolate import sets
from orchestrator.strategy.isolate.case import Case
from orchestrator.strategy.isolate.evidence import Floats, Group, Mask, among, group
from orchestrator.strategy.isolate.explain import Field, Suspect
from orchestrator.strategy.isolate.proof import LIKELY, SURE, Standing, enough_passes
from orchestrator.strategy.isolate.rounds import Rounds

MOST_ROUNDS = 150
# The search ends once the log odds of a hidden fault fall to this, which takes seven clean runs of the whole lab. If a
# culprit already explains the failures, six are enough.
CLEAN = log(0.0036)
CLEAN_AFTER_A_CULPRIT = log(0.0058)
# Above this rate, failures are no longer called chance.
MOST_CHANCE = 0.2
# How many jobs without the suspects should have passed, to show that chance is rare.
CONTROLS = 16

NOT_YET = "Too few parts of the job have run to tell what is to blame."
EVERYWHERE = "The job fails on every part that was tried, so the job itself may be broken."
ANYWHERE = "The job fails too often, whichever members it has, to tell a bad one from the rest."
ONLY_WHOLE = "The whole failed, but every part of it that can be run passes."
ONLY_LOADED = "Some members fail in a busy lab but pass by themselves, and no smaller job repeats that."
NO_CAUSE = "The failures fit no member, link or set well enough to blame one."


class Move(NamedTuple):
    jobs: list[Group]
    doubt: str | None = NOT_YET


def next_move(case: Case) -> Move:
    seen = case.seen
    if seen.count < seen.smallest or not seen.count:
        return Move([], "There are too few members for a job.")
    if not seen.failed.any() and seen.rounds and (seen.capped or seen.smallest == 1) and _all_tried(case):
        return Move([], None)
    if seen.failed.all() and seen.rounds:
        move = _nothing_passes(case)
    elif seen.capped:
        move = _confirm(case) or _by_count(case)
    else:
        move = _try_a_set(case) or _confirm(case) or _by_odds(case)
    if move.jobs and seen.rounds >= MOST_ROUNDS:
        return Move([], NO_CAUSE)
    if not move.jobs and move.doubt == NOT_YET:
        return Move([], NO_CAUSE)
    return move if seen.side_by_side else move._replace(jobs=move.jobs[:1])


def _all_tried(case: Case) -> bool:
    passes = case.seen.passes
    return bool((passes if case.seen.largest > 1 else passes.diagonal()).all())


def _rounds(case: Case, faults: list[Group]) -> Rounds:
    return Rounds(case.seen, case.usable(faults), [fault for fault in faults if len(fault) == 2], case.chance_rate)


def _nothing_passes(case: Case) -> Move:
    """Looks for a small job that passes, as nothing can be blamed without one."""
    seen = case.seen
    rounds = _rounds(case, [])
    if seen.count == seen.smallest:
        return Move([group(range(seen.count))]) if len(seen.failed) < 3 else Move([], EVERYWHERE)
    small = seen.tally(seen.size == seen.smallest)
    if seen.smallest == 1:
        # Each is tried alone, but a few are enough to suspect the job if there are many.
        untried = [member for member in rounds.shuffled().tolist() if not small[member, member]]
        if not untried or seen.count - len(untried) >= 8:
            return Move([], EVERYWHERE)
        if seen.capped or len(seen.failed) >= 4:
            return Move([(member,) for member in sorted(untried, key=lambda member: -seen.pointed[member])])
        return Move(rounds.most_telling(case.explainer.field([])))
    fresh = np.triu(small == 0, 1)
    if not fresh.any() or (seen.size == seen.smallest).sum() >= max(15, seen.count):
        return Move([], EVERYWHERE)
    if seen.smallest > 2 or not np.any(small):
        return Move(rounds.in_pairs([]))
    return Move(rounds.packed(fresh * rounds.random.random(fresh.shape)))


def _confirm(case: Case) -> Move | None:
    """Runs likely culprits in the smallest jobs that hold them."""
    seen = case.seen
    if case.chance_rate > MOST_CHANCE and seen.rounds > 40:
        return None
    waiting = [
        suspect
        for suspect in case.those(Standing.OPEN, Standing.PRESUMED)
        if suspect.confidence > 0.5 or (_smallest_trials(case, suspect) & case.explainer.failed).sum() >= 2
    ]
    if not waiting:
        return None
    waiting.sort(key=lambda suspect: _progress(case, suspect))
    faults = [suspect.members for suspect in waiting]
    known = faults + [suspect.members for suspect in case.those(Standing.PROVEN, Standing.SOUND_ALONE)]
    rounds = _rounds(case, known)
    field = case.further if len(known) == len(case.faults) else case.explainer.field(known)
    jobs = rounds.leading(field, faults)
    own = [job for job in jobs if any(set(fault) <= set(job) for fault in faults)]
    if not own:
        return Move([], NO_CAUSE)

    for suspect in waiting:
        if suspect.rivals and _could_be_an_end(case, suspect, suspect.rivals):
            if seen.capped:
                return Move(rounds.with_partners([(end,) for end in suspect.members], field.shares.diagonal()))
            return Move(_rounds(case, _others(case, [suspect])).most_telling(suspect.rivals))

    # Confidence comes quickest with all of them at once, and sound jobs beside them. Only the last proof needs quiet.
    is_early = not enough_passes(seen, int(case.left.sum())) or _may_have_company(case, waiting, field)
    if is_early or any(_is_weak(case, suspect) for suspect in waiting):
        held = np.sum([seen.holding(fault) for fault in faults], axis=0)
        wanted = max(CONTROLS, 4 * int(held.sum()) // len(faults)) - seen.outcomes(held == 0)[1]
        if seen.capped:
            busy = rounds.in_pairs(own)[: len(own) + max(wanted, 0)]
        else:
            busy = rounds.with_controls(jobs, wanted, field)
        # A small lab has no room for both at once, so they take turns.
        cramped = not seen.side_by_side or len(busy) == len(own)
        if cramped and wanted > 0 and seen.rounds % 2 and (controls := rounds.in_pairs([])):
            return Move(controls)
        if seen.side_by_side and len(busy) > 1:
            return Move(busy)
    return Move(own[: 1 + seen.spare // max(2, seen.smallest)])


def _smallest_trials(case: Case, suspect: Suspect) -> Mask:
    """Return a mask of the suspect's trials in the smallest jobs."""
    return case.seen.holding(suspect.members) & (case.seen.size <= max(2, case.seen.smallest))


def _progress(case: Case, suspect: Suspect) -> tuple[bool, int, int]:
    """Return a sort key that puts the least advanced suspect first, so that one hard case holds up no other."""
    bare = _smallest_trials(case, suspect)
    return suspect.confidence >= LIKELY, case.seen.outcomes(bare & case.seen.quiet)[0], int(bare.sum())


def _may_have_company(case: Case, waiting: list[Suspect], field: Field) -> bool:
    """Return whether to look for more intermittent members first. They are slow to prove, so are proved together."""
    seen = case.seen
    of_a_member = field.total + log(max(float(field.shares.trace()), 1e-30))
    if seen.capped or not seen.spare or seen.rounds > MOST_ROUNDS // 3 or of_a_member < CLEAN_AFTER_A_CULPRIT:
        return False
    return all(len(each.members) == 1 for each in waiting) and any(
        seen.outcomes(_smallest_trials(case, each))[1] for each in waiting
    )


def _is_weak(case: Case, suspect: Suspect) -> bool:
    """Whether trials in an idle lab are unlikely to bring the confidence that is lacking."""
    return suspect.confidence < (SURE if (_smallest_trials(case, suspect) & case.seen.quiet).sum() >= 2 else LIKELY)


def _could_be_an_end(case: Case, suspect: Suspect, rivals: Field) -> bool:
    """Return whether a suspect link may really be a bad end or another rival. Running it again can't show which."""
    if len(suspect.members) != 2 or suspect.confidence >= SURE:
        return False
    others = rivals.shares.sum() - rivals.shares[suspect.members[0], suspect.members[1]]
    return bool(
        (_smallest_trials(case, suspect) & case.explainer.failed).any() and others > (1 - suspect.confidence) / 2
    )


def _by_count(case: Case) -> Move:
    """Choose the next round by counting passes, where jobs are only pairs or single members.

    Ruling out a rare fault everywhere would take many times the length of the run. So each job must pass once, or
    twice if it is one member, and four more times for each failure that it has had.
    """
    seen = case.seen
    known = _others(case, case.those(Standing.OPEN))
    rounds, left = _rounds(case, known), case.explainer.left_by(known)
    small = seen.size <= seen.largest
    whole = bool((left & ~small).any())
    owed = 4 * seen.tally(left & small) + whole + (2 if seen.largest == 1 else 1) - seen.tally(small & ~seen.failed)
    allowed = np.outer(rounds.usable, rounds.usable)
    allowed &= np.eye(seen.count, dtype=bool) if seen.largest == 1 else ~np.tri(seen.count, dtype=bool)
    for link in rounds.links:
        allowed[link] = False
    if case.chance_rate > MOST_CHANCE and small.sum() >= 4 * seen.count:
        return Move([], ANYWHERE)
    if jobs := rounds.packed(np.maximum(owed, 0) * allowed * np.outer(seen.pointed, seen.pointed)):
        return Move(jobs)
    if whole or case.faults != known:
        return Move([], ONLY_WHOLE if whole else NO_CAUSE)
    return Move([], ONLY_LOADED if case.those(Standing.SOUND_ALONE) else None)


def _by_odds(case: Case) -> Move:
    seen = case.seen
    if case.chance_rate > MOST_CHANCE / 2 and (move := _thin_out(case)):
        return move
    if move := _shrink(case):
        return move
    if unsure := case.those(Standing.OPEN):
        known = _others(case, unsure)
        return Move(_rounds(case, known).most_telling(case.explainer.field(known)))

    rounds = _rounds(case, case.faults)
    further = case.further
    # One failure of a large job that has also passed is most likely chance, and repeats settle that soonest.
    large = np.flatnonzero(case.left & (seen.size > seen.count // 3))
    lone = len(large) == 1 and bool(
        case.faults or case.sets or seen.outcomes(seen.holding(seen.members_of(large[0])))[1]
    )
    if further.total > log(0.5) and not (lone and further.shares.max() < 0.1):
        return Move(rounds.most_telling(further))
    # A larger job may route around a bad link, so a pair that failed is run again by itself.
    failures = seen.tally(case.left & (seen.size == 2))
    again = (failures > seen.pair_passes) | ((failures > 0) & (further.shares > 0.002))
    if seen.count <= 4 and seen.smallest == 2:
        # With this few members, every pair can be tried.
        again |= seen.pair_passes == 0
    allowed = np.triu(np.outer(rounds.usable, rounds.usable))
    for link in rounds.links:
        allowed[link] = False
    pairs = rounds.packed(np.triu(again & allowed, 1).astype(np.float64))
    untried = allowed & (seen.passes == 0)
    if seen.smallest > 1:
        np.fill_diagonal(untried, False)
    hidden = np.logaddexp(further.total, case.odds_of_large_jobs)
    if pairs or untried.any() or hidden > (CLEAN_AFTER_A_CULPRIT if case.faults or case.sets else CLEAN):
        worth: Floats = further.shares + untried
        if jobs := rounds.and_the_rest(pairs, worth):
            return Move(jobs)
    if case.chance_rate > MOST_CHANCE:
        return Move([], ANYWHERE)
    return Move([], ONLY_LOADED if case.those(Standing.SOUND_ALONE) else None)


def _thin_out(case: Case) -> Move | None:
    """Run more small jobs where they fail all over the lab, to show whether some members fail more than others."""
    seen = case.seen
    small = seen.size == seen.smallest
    if (small & case.left).sum() < 3:
        return None
    if small.sum() < min(max(160, 4 * seen.count), 20 * seen.count):
        return Move(_rounds(case, [each.members for each in case.those(Standing.PROVEN)]).in_pairs([]))
    return Move([], ANYWHERE) if case.chance_rate > MOST_CHANCE else None


def _others(case: Case, suspects: list[Suspect]) -> list[Group]:
    return [fault for fault in case.faults if all(fault != suspect.members for suspect in suspects)]


def _odds_of_members_and_links(case: Case, settled: list[Group]) -> float:
    unsettled = [fault for fault in case.faults if fault not in settled]
    totals = case.explainer.totals(settled + unsettled)
    one = (case.explainer.field(settled) if unsettled else case.further).total
    return max(one, totals[-1] - totals[len(settled)], 0)


def _try_a_set(case: Case) -> Move | None:
    """Goes straight to a set of three or four, where the jobs that looked for a link have all but named one."""
    seen = case.seen
    settled = [suspect.members for suspect in case.those(Standing.PROVEN)]
    left, usable = case.explainer.left_by(settled), case.usable(settled)
    if (left & (seen.size > 2)).sum() < 4:
        return None
    guesses = seen.outcomes(seen.quiet & (seen.size >= 3) & (seen.size <= 4) & (seen.overlap(among(~usable)) == 0))
    if not guesses[0] and guesses[1] >= 8 and not (left & seen.fickle).any():
        return None
    best, its_odds, all_odds = sets.likeliest(seen, left, usable)
    if (
        its_odds < all_odds + log(0.15)
        or len(best) <= seen.smallest
        or any(set(fault) <= set(best) for fault in settled)
    ):
        return None
    if its_odds < _odds_of_members_and_links(case, settled):
        return None
    step = sets.confirm(seen, best, usable)
    return Move(step.jobs, step.doubt or NOT_YET)


def _shrink(case: Case) -> Move | None:
    """Shrinks a failing job, if a set is likelier than any member or link."""
    seen, explainer = case.seen, case.explainer
    settled = [suspect.members for suspect in case.those(Standing.PROVEN)]
    left, usable = explainer.left_by(settled), case.usable(settled)
    victims = group(member for suspect in case.those(Standing.SOUND_ALONE) for member in suspect.members)
    starts = left & seen.quiet & (seen.size <= seen.largest)
    if victims:
        starts &= seen.overlap(victims) > 0
        core = sets.smallest_failing(seen, left & seen.quiet, starts)
        if core is None:
            whole = _rounds(case, settled).and_the_rest([], case.further.shares)
            return Move(whole) if whole and seen.outcomes(seen.holding(whole[0]))[1] < 4 else None
    else:
        large = left & (seen.size > 2) & (seen.size <= seen.largest)
        steady = (large & seen.fickle).sum() < 2 + large.sum() // 8
        core = sets.smallest_failing(seen, left, large & ~seen.fickle if steady else large)
        if core is None:
            return None
        failures, passes = seen.outcomes(seen.holding(core))
        if not steady and failures < 6 + 2 * passes:
            return None
        # The core may have failed by chance, so the largest failed job is weighed too.
        widest = seen.members_of(int(np.argmax(seen.size * left)))
        larger = max(sets.odds_of_a_set(seen, job, left) for job in {core, widest})
        larger = max(larger, sets.likeliest(seen, left, usable)[2] if failures >= 2 else larger)
        larger = max(larger, sets.odds_of_large_jobs(seen, left) - 3)
        likelier = larger > _odds_of_members_and_links(case, settled) + 0.5
        # Many steady failures that fit nothing may come from a rule such as "any six of these eight".
        if not likelier and not (steady and large.sum() >= (12 if seen.count > 16 else 6)):
            return None
        # Shrinking trusts every pass. A few repeats show whether it may, and cost less than shrinking in vain.
        repeats, lapses = seen.outcomes(seen.holding(widest))
        if not lapses and repeats < (5 if likelier else 8) and len(widest) <= seen.largest:
            return Move([widest])
        if lapses and not likelier:
            return None
    step = sets.shrink(seen, core, left, usable, victims)
    return Move(step.jobs, step.doubt or NOT_YET)


def cleared(case: Case, move: Move) -> Group:
    """Return the members shown to be healthy. Before the search ends, each needs enough passes of its own."""
    seen = case.seen
    sound: Mask = case.outside_sets & (seen.passes.diagonal() > 0)
    sound[[member for fault in case.faults for member in fault]] = False
    if not move.jobs and move.doubt is None:
        return among(sound)
    if case.chance_rate > MOST_CHANCE or any(each.confidence < SURE for each in case.suspects if not seen.capped):
        return ()
    # A failure that is not yet put down to a culprit may be the doing of any member of its job.
    culprits = [suspect.members for suspect in case.those(Standing.PROVEN, Standing.PRESUMED)]
    sound &= ~seen.holds[:, case.explainer.left_by(culprits)].any(1)
    usable = case.usable(case.faults)
    needed = (2 if seen.largest == 1 else 1) if seen.capped else 6
    passes = seen.passes.diagonal() if seen.largest == 1 else seen.passes[:, usable].min(1, initial=needed)
    return among(sound & (passes >= needed))
