"""The bad members and links that best explain the failures, each weighed against everything that could replace it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from orchestrator.strategy.isolate import odds
from orchestrator.strategy.isolate.evidence import Counts, Evidence, Floats, Group, Mask, among, group

# How many bad members and bad links a lab is expected to have, before any trial.
MEMBERS = 0.3
LINKS = 0.15
# The share of bad links that a larger job routes around, so that they show only in a job of their own pair.
HIDDEN = 0.05
# The share of bad members that fail only while the lab is busy.
LOADED = 0.03
# A member in this many failed pairs can't be explained away by a single link or by another member.
PLAIN = 12
NEVER = -1e9  # the log odds of what is impossible


def _alike(count: int) -> float:
    """Return how much likelier a further bad member is, given `count` bad ones: faults come in batches."""
    return 1 + 3 * count


@dataclass(frozen=True)
class Field:
    """The log odds of one more fault: of each member on the diagonal, and of each link above it."""

    scores: Floats
    failures: Counts
    passes: Counts

    @cached_property
    def best(self) -> Group:
        return group(divmod(int(self.scores.argmax()), len(self.scores)))

    @cached_property
    def _relative(self) -> Floats:
        return np.asarray(np.exp(np.maximum(self.scores - self.scores.max(), -60)))

    @cached_property
    def total(self) -> float:
        """The log odds that there is any such fault."""
        return float(self.scores.max() + np.log(self._relative.sum()))

    @cached_property
    def shares(self) -> Floats:
        """The probability of each fault. The remainder up to 1 is the probability that there is none."""
        return np.asarray(self._relative * np.exp(self.scores.max() - np.logaddexp(0, self.total)))

    def rates(self) -> Floats:
        """Return the estimated share of its jobs that each fault would fail."""
        table = odds.fault_rate(np.arange(self.failures.max() + 1)[:, None], np.arange(self.passes.max() + 1))
        return table[self.failures, self.passes]


@dataclass(frozen=True)
class Suspect:
    members: Group
    confidence: float
    rivals: Field | None


class Explainer:
    """Explains the failures that are not `excused`, by faults that involve none of the members that are `out`."""

    def __init__(self, seen: Evidence, excused: Mask, out: Mask) -> None:
        self.seen = seen
        self.failed = seen.failed & ~excused
        self.passed = int(np.count_nonzero(~seen.failed))
        count = seen.count
        links = LINKS / max(count * (count - 1) / 2, 3) * np.minimum(np.outer(seen.pointed, seen.pointed), count**2 / 4)
        self.prior = np.log(links)
        self.prior[np.tri(count, dtype=bool) | (seen.largest < 2)] = NEVER
        np.fill_diagonal(self.prior, np.log(MEMBERS / count * seen.pointed))
        self.prior[out] = self.prior[:, out] = NEVER

    def left_by(self, faults: list[Group]) -> Mask:
        """Return the failures that none of these faults explains."""
        left = self.failed.copy()
        for fault in faults:
            left &= ~self.seen.holding(fault)
        return left

    def field(
        self, faults: list[Group], *, alike: bool = False, loaded: bool = True, chance: float | None = None
    ) -> Field:
        """Return the odds of one more fault besides these. With `alike`, each bad member makes another likelier."""
        seen, left = self.seen, self.left_by(faults)
        failures, total = seen.tally(left), int(np.count_nonzero(left))
        taken = np.arange(failures.max() + 1)
        if chance is None:
            relief = odds.by_chance(total - taken, self.passed) - odds.by_chance(total, self.passed)
        else:
            relief = -taken * np.log(chance)
        table = odds.by_fault(taken[:, None], np.arange(seen.passes.max() + 1)) + relief[:, None]
        scores = table[failures, seen.passes]
        if (pairs := left & (seen.size == 2)).any():
            alone = seen.tally(pairs)
            np.fill_diagonal(alone, 0)
            at = np.nonzero(alone)
            scores[at] = np.logaddexp(scores[at], np.log(HIDDEN) + table[alone[at], seen.pair_passes[at]])
        if loaded and (busy := np.flatnonzero(self._fails_when_busy(left) & (seen.passes.diagonal() > 0))).size:
            shown = seen.holds[busy][:, left & ~seen.alone].sum(1)
            fit = (
                np.log(LOADED)
                + odds.by_load(shown, np.array([seen.passes_under_load(member) for member in busy.tolist()]))
                + relief[shown]
            )
            scores[busy, busy] = np.logaddexp(scores[busy, busy], fit)
        scores += self.prior
        singles = [fault[0] for fault in faults if len(fault) == 1]
        if alike:
            scores[np.diag_indices(seen.count)] += np.log(_alike(len(singles)))
        scores[singles] = scores[:, singles] = NEVER
        for fault in faults:
            scores[fault[0], fault[-1]] = NEVER
        return Field(scores, failures, seen.passes)

    def _fails_when_busy(self, left: Mask) -> Mask:
        seen = self.seen
        return np.asarray(seen.holds[:, left & ~seen.quiet & (seen.size == seen.smallest)].sum(1) >= 2)

    def totals(self, faults: list[Group]) -> list[float]:
        """Return the log odds, against chance alone, of none of these faults, the first, the first two, and so on."""
        seen, left = self.seen, self.failed.copy()
        start = odds.by_chance(int(left.sum()), self.passed)
        totals, gained, singles = [0.0], 0.0, 0
        for fault in faults:
            at, held = (fault[0], fault[-1]), seen.holding(fault)
            fit = odds.by_fault(int(np.count_nonzero(left & held)), int(seen.passes[at]))
            if len(fault) == 1:
                if seen.passes[at] and self._fails_when_busy(left & held)[fault[0]]:
                    shown = int(np.count_nonzero(left & held & ~seen.alone))
                    loaded = np.log(LOADED) + odds.by_load(shown, seen.passes_under_load(fault[0]))
                    fit = np.logaddexp(fit, loaded + self._rest_by_chance(left, held, shown))
                fit = fit + np.log(_alike(singles))
                singles += 1
            elif shown := int(np.count_nonzero(left & held & (seen.size == 2))):
                hidden = np.log(HIDDEN) + odds.by_fault(shown, seen.pair_passes[at])
                fit = np.logaddexp(fit, hidden + self._rest_by_chance(left, held, shown))
            gained += float(fit + self.prior[at])
            left &= ~held
            totals.append(gained + float(odds.by_chance(int(np.count_nonzero(left)), self.passed) - start))
        return totals

    def _rest_by_chance(self, left: Mask, held: Mask, shown: int) -> float:
        """Return the log-odds penalty for a fault that explains only `shown` of the failures that it was in."""
        more, fewer = int(np.count_nonzero(left)) - shown, int(np.count_nonzero(left & ~held))
        return float(odds.by_chance(more, self.passed) - odds.by_chance(fewer, self.passed))

    def suspects(self) -> list[Suspect]:
        faults = self._gather([])
        lead, instead = np.inf, faults
        if links := self._own_links(faults):
            instead = self._gather(links)
            lead = self.totals(faults)[-1] - self.totals(instead)[-1]
            if lead < 0:
                faults = instead
        for _ in range(4):
            suspects = self._weigh(faults)
            better = self._amend(suspects)
            if better is None:
                break
            faults = better
        return [
            each
            if each.members in instead
            else replace(each, confidence=min(each.confidence, odds.probability(abs(lead))))
            for each in suspects
        ]

    def _own_links(self, faults: list[Group]) -> list[Group]:
        """Return links that may be the real cause where a member fails only sometimes. No single swap finds them."""
        seen = self.seen
        patchy = [fault[0] for fault in faults if len(fault) == 1 and seen.passes[fault[0], fault[0]]]
        if not patchy:
            return []
        failures = seen.tally(self.failed & (seen.size == 2))
        likely = (failures >= 2) | ((failures > 0) & (seen.passes == 0) & (seen.tally(self.failed) > 1))
        links = sorted({group((end, other)) for end in patchy for other in among(likely[end]) if other != end})
        return links if len(links) <= 6 else []

    def _gather(self, faults: list[Group]) -> list[Group]:
        """Add the likeliest fault again and again, and return as many of them as give the best odds.

        It assumes a low rate of chance failures. With an estimated rate, each of several bad members would hide behind
        the failures of the others.
        """
        seen, faults = self.seen, list(faults)
        if not self.failed.any() or not self.passed:
            return []
        failures = np.count_nonzero(seen.holds[:, self.failed & (seen.size <= 2)], axis=1)
        chance = max(0.02, float(np.sort(failures / (failures + seen.passes.diagonal() + 20))[seen.count // 4]))
        while len(faults) < seen.count and (left := self.left_by(faults)).any():
            field = self.field(faults, alike=True, chance=chance)
            if field.scores.max() < -1:
                break
            faults.append(field.best)
            if len(field.best) == 1 and np.count_nonzero(left) > PLAIN**2:
                # Adding all members that almost never pass in one step keeps a lab with dozens of dead ones quick.
                dead = (seen.passes.diagonal() <= field.failures.diagonal() // PLAIN) & (field.scores.diagonal() > 30)
                faults += [(member,) for member in among(dead) if (member,) != field.best]
        return faults[: int(np.argmax(self.totals(faults)))]

    def _weigh(self, faults: list[Group]) -> list[Suspect]:
        seen = self.seen
        # Many faults can prop each other up, where the truth is a job that fails anywhere.
        together = odds.probability(self.totals(faults)[-1])
        held = [seen.holding(fault) for fault in faults]
        own_pairs = self.failed & (seen.size == 2) & (np.sum(held, axis=0, dtype=np.int16) == 1)
        suspects = []
        for fault, trials in zip(faults, held, strict=True):
            if len(faults) > PLAIN and len(fault) == 1 and np.count_nonzero(own_pairs & trials) >= PLAIN:
                suspects.append(Suspect(fault, together, None))
                continue
            rivals = self.field([other for other in faults if other != fault], alike=True)
            if np.count_nonzero(own_pairs & trials) >= 2:
                # A fault that explains none of these pairs is a further fault, and not a rival.
                near = seen.holds[:, own_pairs & trials].any(1)
                rivals = replace(rivals, scores=np.where(np.outer(near, near), rivals.scores, NEVER))
            suspects.append(Suspect(fault, together * float(rivals.shares[fault[0], fault[-1]]), rivals))
        return suspects

    def _amend(self, suspects: list[Suspect]) -> list[Group] | None:
        """Return the faults with one dropped or replaced, if that fits better given the others. Else return None."""
        faults = [suspect.members for suspect in suspects]
        for suspect in suspects:
            if rivals := suspect.rivals:
                others = [fault for fault in faults if fault != suspect.members]
                if rivals.scores.max() < 0:
                    return others
                if rivals.scores.max() > rivals.scores[suspect.members[0], suspect.members[-1]] + 0.1:
                    return [*others, rivals.best]
        return None
