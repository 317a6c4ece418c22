"""Finds the member, link or set that makes a job fail. A pure function of the trials so far.

`explain` weighs members and links, `proof` says when one may be blamed, and `sets` deals with larger causes. `search`
decides what to ask next, and `rounds` makes the jobs that ask it.
"""

from collections.abc import Sequence

import numpy as np

from orchestrator.strategy.isolate.case import Case
from orchestrator.strategy.isolate.evidence import Evidence, Group, Mask
from orchestrator.strategy.isolate.proof import Standing
from orchestrator.strategy.isolate.records import Conclusion, Culprit, Limits, Trial
from orchestrator.strategy.isolate.search import cleared, next_move

__all__ = ["Conclusion", "Culprit", "Limits", "Trial", "conclude"]

ANY_JOB = Limits()


def conclude(members: Sequence[str], trials: Sequence[Trial], limits: Limits = ANY_JOB) -> Conclusion:
    """Return what these trials show, and which jobs should run next."""
    if not members:
        return Conclusion((), frozenset(), (), 0.0, None, ())
    seen = Evidence(members, trials, limits)
    case = Case(seen)
    move = next_move(case)

    def names(places: Group) -> tuple[str, ...]:
        return tuple(members[place] for place in places)

    def indices(chosen: Mask) -> tuple[int, ...]:
        return tuple(seen.index[trial] for trial in np.flatnonzero(chosen & seen.failed))

    culprits = [
        Culprit(names(suspect.members), suspect.confidence, indices(seen.holding(suspect.members)))
        for suspect in case.those(Standing.PROVEN, Standing.PRESUMED)
    ]
    culprits += [Culprit(names(core), confidence, indices(seen.overlap(core) > 0)) for core, confidence in case.sets]
    return Conclusion(
        culprits=tuple(sorted(culprits, key=lambda culprit: [members.index(member) for member in culprit.members])),
        cleared=frozenset(names(cleared(case, move))),
        by_chance=indices(case.left) if move.doubt is None else (),
        chance_rate=case.chance_rate,
        doubt=move.doubt,
        next_round=tuple(names(job) for job in move.jobs),
    )
