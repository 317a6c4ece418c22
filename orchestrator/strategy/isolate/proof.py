"""Good odds are not enough for blame: a suspect must fail in the smallest job that holds it, while the lab is idle."""

from enum import Enum, auto

import numpy as np

from orchestrator.strategy.isolate import odds
from orchestrator.strategy.isolate.evidence import Evidence, Mask
from orchestrator.strategy.isolate.explain import Suspect

SURE = 0.99
LIKELY = 0.9
PARTNERS = 3


class Standing(Enum):
    PROVEN = auto()
    PRESUMED = auto()
    """The user's own jobs show it, and it has yet to run in an idle lab."""
    OPEN = auto()
    SOUND_ALONE = auto()
    """Failures follow it, but it passes by itself: it is part of a larger cause, or the victim of one."""


def enough_passes(seen: Evidence, left: int) -> bool:
    """Whether enough has passed to show that the job itself is sound, given the failures that are left to chance."""
    return bool(np.count_nonzero(~seen.failed) >= 6 + 3 * left)


def standing(seen: Evidence, suspect: Suspect, others: list[Suspect], own: Mask, left: int) -> Standing:
    """Decide how far a suspect's guilt is shown.

    `own` marks the failures that only this suspect explains, and `left` counts those that nothing explains.
    """
    members = suspect.members
    trials = seen.holding(members) & (own | ~seen.failed)
    bare = trials & (seen.size <= max(len(members), seen.smallest))
    alone_failures, alone_passes = seen.outcomes(bare & seen.quiet)
    passed = int(np.count_nonzero(~seen.failed))
    busy_failures, busy_passes = seen.outcomes(trials & seen.full & ~(bare & seen.quiet))
    as_fault = odds.by_fault(busy_failures + alone_failures, busy_passes + alone_passes)
    as_fault -= odds.by_fault(busy_failures, busy_passes)
    as_chance = odds.by_chance(left + alone_failures, passed) - odds.by_chance(left, passed)
    support = float(as_fault - as_chance)

    if len(members) == 1 and seen.smallest > 1:
        # Failures with only one or two partners may be the fault of those links.
        partners = int(seen.holds[:, bare & own].any(1).sum()) - 1
        available = seen.count - 1 - sum(len(other.members) == 1 and other.confidence > LIKELY for other in others)
        varied = partners >= max(2, min(PARTNERS, available))
    else:
        varied = bool((bare & own).any())
    if suspect.confidence >= SURE and varied:
        # One failure in an idle lab may be chance. One for each of several members is not.
        peers = [other.members[0] for other in others if len(other.members) == 1 and other.confidence > LIKELY]
        all_fail = len(members) == 1 and peers and seen.holds[peers][:, seen.failed & seen.alone].any(1).all()
        # Load seldom singles out a link, so a failure in a busy lab may count as its second failure.
        again = len(members) == 2 and seen.outcomes(bare)[0] >= 2 and support >= np.log(10)
        # Part of a bad set also fails in the larger jobs that hold the set, so the smallest jobs alone must prove it.
        bare_failures, bare_passes = seen.outcomes(bare)
        by_itself = odds.by_fault(bare_failures, bare_passes) - odds.by_chance(left + bare_failures, passed)
        by_itself += odds.by_chance(left, passed)
        # In a large, noisy lab some healthy member fails three times in a row, so the short cut needs more there.
        calm = odds.chance_rate(left, passed) < 0.025
        short_cut = all_fail and support >= np.log(2) and (calm or by_itself >= np.log(seen.count**2 / 4))
        in_quiet = again or short_cut or (alone_failures >= 2 and support >= np.log(30))
        if alone_failures and in_quiet and by_itself >= np.log(300) and enough_passes(seen, left):
            return Standing.PROVEN
        if not alone_passes and seen.outcomes(bare & seen.planned)[0] >= 2:
            return Standing.PRESUMED
    # A fault that comes and goes in larger jobs may just not have shown yet, so it takes more passes to rule out.
    enough = 5 if suspect.confidence > LIKELY and (own & seen.fickle & seen.quiet).sum() < 2 else 12
    if alone_passes >= enough and (support < np.log(0.03) or (not varied and alone_passes >= 16)):
        return Standing.SOUND_ALONE
    return Standing.OPEN
