"""Where a search stands: what is proven, what is suspected, and which failures are still unexplained."""

from functools import cached_property

import numpy as np

from orchestrator.strategy.isolate import odds, sets
from orchestrator.strategy.isolate.evidence import Evidence, Group, Mask
from orchestrator.strategy.isolate.explain import Explainer, Field, Suspect
from orchestrator.strategy.isolate.proof import Standing, standing


class Case:
    def __init__(self, seen: Evidence) -> None:
        self.seen = seen
        self.sets = sets.proven(seen)
        in_sets = np.zeros(seen.count, bool)
        in_sets[[member for members, _ in self.sets for member in members]] = True
        # If any six of a rack's eight members fail together, one such set explains the failures of all the others.
        self.excused: Mask = seen.failed & seen.holds[in_sets].any(0)
        self.explainer = Explainer(seen, self.excused, in_sets)
        self.suspects = self.explainer.suspects()
        self.faults = [suspect.members for suspect in self.suspects]
        self.left = self.explainer.left_by(self.faults)
        """The failures that nothing explains."""
        self.chance_rate = odds.chance_rate(int(self.left.sum()), self.explainer.passed)

        held = [seen.holding(fault) for fault in self.faults]
        single = self.explainer.failed & (np.sum(held, axis=0, dtype=np.int16) == 1)
        self.standings = {
            suspect.members: standing(
                seen,
                suspect,
                [other for other in self.suspects if other is not suspect],
                single & trials,
                int(self.left.sum()),
            )
            for suspect, trials in zip(self.suspects, held, strict=True)
        }
        self.outside_sets: Mask = ~in_sets

    def those(self, *standings: Standing) -> list[Suspect]:
        return [suspect for suspect in self.suspects if self.standings[suspect.members] in standings]

    def usable(self, faults: list[Group]) -> Mask:
        """Return the members that can join a job without failing it by one of these faults or a proven set."""
        usable = self.outside_sets.copy()
        usable[[fault[0] for fault in faults if len(fault) == 1]] = False
        return usable

    @cached_property
    def further(self) -> Field:
        """The odds of a bad member or link beyond those suspected."""
        return self.explainer.field(self.faults, loaded=False)

    @cached_property
    def odds_of_large_jobs(self) -> float:
        return sets.odds_of_large_jobs(self.seen, self.left)
