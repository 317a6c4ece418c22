"""Slow members and slow links, from measurements of pairs. A slow member is one finding for all its links."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrator.analysis.link_tiers import MANY, Doubt, Link, degrees, doubts_of_class, loss
from orchestrator.analysis.outliers import gross_gap
from orchestrator.model.experiment import Better, OutlierRules
from orchestrator.model.words import natural

SLOW, UNDECIDED, SUSPECT = WORST_FIRST = ("slow", "undecided", "suspect")
_NEAREST_FIRST = ("NV", "PIX", "PXB", "PHB", "NODE", "SYS")  # as `nvidia-smi topo -m` names them


class Pair(NamedTuple):
    """One measurement from `a` to `b`. A pair may have several, and in both directions."""

    a: str
    b: str
    value: float
    path: str | None = None  # its class of path, where the hardware says so


class SlowPart(NamedTuple):
    members: tuple[str, ...]  # one member, or the two ends of a link
    verdict: str  # "slow", "suspect", or "undecided": slow, but the figures can't say which end or link
    value: float
    reference: float
    reference_kind: str  # "tier", "path" (its class), "farther_path", "floor" or "baseline"
    pairs: tuple[tuple[str, str], ...]  # the slow pairs that this part explains


def rank_pairs(
    pairs: Sequence[Pair],
    better: Better,
    rules: OutlierRules,
    floor: float | None = None,
    baseline: Sequence[Pair] = (),
) -> list[SlowPart]:
    """Return the slow members and links, worst first.

    A link's value is that of its worse direction, and a direction's is the median of its measurements.
    Of `rules`, only `suspect` and `slow` apply. `floor` is a ceiling where lower is better.
    """
    if better == "none":
        return []
    values = link_values(pairs, better)
    paths = link_paths(pairs)
    classes: dict[str | None, dict[Link, float]] = defaultdict(dict)
    for link, value in values.items():
        classes[paths.get(link)][link] = value

    doubts: dict[Link, list[Doubt]] = defaultdict(list)
    for path, own in classes.items():
        for link, doubt in doubts_of_class(own, path, better, rules):
            doubts[link].append(doubt._replace(reference_kind="path") if path else doubt)
    for link, doubt in _past_limits(pairs, better, rules, floor, baseline):
        doubts[link].append(doubt)
    parts = _Blame(classes, doubts, better, rules).parts()
    parts += _slower_than_farther(classes, {link for part in parts for link in part.pairs}, better, rules)
    return sorted(parts, key=lambda part: (WORST_FIRST.index(part.verdict), [*map(natural, part.members)]))


def link_of(a: str, b: str) -> Link:
    return (a, b) if (natural(a), a) <= (natural(b), b) else (b, a)


def directed_values(pairs: Iterable[Pair], better: Better = "higher") -> dict[Link, float]:
    """Return the median from each member to each other. A time of 0 means "not measured", but a speed of 0 counts."""
    found = defaultdict(list)
    for a, b, value, _ in pairs:
        if a != b and math.isfinite(value) and (value > 0 if better == "lower" else value >= 0):
            found[a, b].append(float(value))
    return {ends: statistics.median(values) for ends, values in found.items()}


def link_values(pairs: Iterable[Pair], better: Better) -> dict[Link, float]:
    worse = max if better == "lower" else min
    values: dict[Link, float] = {}
    for ends, value in directed_values(pairs, better).items():
        link = link_of(*ends)
        values[link] = worse(value, values.get(link, value))
    return values


def link_paths(pairs: Iterable[Pair]) -> dict[Link, str]:
    return {link_of(pair.a, pair.b): pair.path for pair in pairs if pair.path}


def _past_limits(
    pairs: Sequence[Pair], better: Better, rules: OutlierRules, floor: float | None, baseline: Sequence[Pair]
) -> Iterator[tuple[Link, Doubt]]:
    before = directed_values(baseline, better)
    for (a, b), value in directed_values(pairs, better).items():
        if floor is not None and (value > floor if better == "lower" else value < floor):
            yield link_of(a, b), Doubt(value, floor, "floor", loss(value, floor, better), True)
        earlier = before.get((a, b), before.get((b, a)))
        if earlier and (lost := loss(value, earlier, better)) > rules.slow:
            yield link_of(a, b), Doubt(value, earlier, "baseline", lost, True)


def _slower_than_farther(
    classes: Mapping[str | None, Mapping[Link, float]], named: set[Link], better: Better, rules: OutlierRules
) -> Iterator[SlowPart]:
    """Yield the links of a class that is far slower than a more distant class, which its own links can't show.

    They are only suspect, since cards that share an uplink may be so by design.
    """
    distance = {
        path: place for path in classes for place, name in enumerate(_NEAREST_FIRST) if (path or "").startswith(name)
    }
    medians = {path: statistics.median(classes[path].values()) for path in distance}
    for path in distance:
        if farther := [medians[other] for other in distance if distance[other] > distance[path]]:
            reference = min(farther) if better == "lower" else max(farther)
            for link, value in classes[path].items():
                least = min(loss(value, reference, better), loss(medians[path], reference, better))
                if link not in named and least > gross_gap(rules):
                    yield SlowPart(link, SUSPECT, value, reference, "farther_path", (link,))


class _Blame:
    """Explains the doubted links by as few members and links as it can."""

    def __init__(
        self,
        classes: Mapping[str | None, Mapping[Link, float]],
        doubts: Mapping[Link, list[Doubt]],
        better: Better,
        rules: OutlierRules,
    ) -> None:
        self._classes, self._doubts, self._better, self._rules = classes, doubts, better, rules
        self._links = [link for own in classes.values() for link in own]
        # A link that is alone in its class was compared with nothing, so it does not clear its ends.
        compared = (link for own in classes.values() if len(own) > 1 for link in own)
        self._cleared = degrees(link for link in compared if not any(each.is_slow for each in doubts.get(link, ())))

    def parts(self) -> list[SlowPart]:
        if not self._doubts:
            return []
        scopes = [self._links, *(list(own) for own in self._classes.values() if len(self._classes) > 1)]
        members = sorted({member for links in scopes for member in self._slow_members(links)}, key=natural)
        parts = [self._member(member) for member in members]
        explained = {link for part in parts for link in part.pairs}
        return parts + [self._link(link) for link in self._doubts if link not in explained]

    def _slow_members(self, links: Sequence[Link]) -> Iterator[str]:
        """Yield the members that are slow with all or most of their partners, where those do well with others."""
        doubted = [link for link in links if link in self._doubts]
        every, bad = degrees(links), degrees(doubted)
        partners = defaultdict(list)
        for a, b in doubted:
            partners[a].append(b)
            partners[b].append(a)
        for member, others in partners.items():
            witnesses = [other for other in others if bad[other] < every[other]]
            if bad[member] == every[member]:
                if len(witnesses) >= 2:
                    yield member
            elif 2 * bad[member] > every[member]:
                content = [other for other in witnesses if 3 * (bad[other] - 1) <= every[other] - 1]
                if len(content) >= MANY:
                    yield member

    def _member(self, member: str) -> SlowPart:
        # Compare with the nearest tier: a member's links between groups were never meant to reach the fastest.
        own = {
            link: min(doubts, key=lambda each: (not each.is_slow, each.loss))
            for link, doubts in self._doubts.items()
            if member in link
        }
        slow = [doubt for doubt in own.values() if doubt.is_slow]
        is_slow = len(slow) >= max(2, len(own) / 4)
        shown = slow if is_slow else [doubt for doubt in own.values() if not doubt.is_slow]
        typical = sorted(shown, key=lambda each: each.loss)[len(shown) // 2]
        verdict = SLOW if is_slow else SUSPECT
        if is_slow and typical.reference_kind == "tier" and len(self._links) == len(degrees(self._links)) == 3:
            verdict = UNDECIDED  # three cards, two of them bridged, look just the same
        if not is_slow:  # a suspect member must not hide a link that is far worse
            own = {link: doubt for link, doubt in own.items() if not self._stands_out(doubt, typical)}
        links = tuple(sorted(own, key=lambda link: [*map(natural, link)]))
        return SlowPart((member,), verdict, typical.value, typical.reference, typical.reference_kind, links)

    def _stands_out(self, doubt: Doubt, typical: Doubt) -> bool:
        is_limit = doubt.reference_kind in ("floor", "baseline")
        return doubt.is_slow and (is_limit or loss(doubt.value, typical.value, self._better) > 2 * self._rules.slow)

    def _link(self, link: Link) -> SlowPart:
        doubt = max(self._doubts[link], key=lambda each: (each.is_slow, each.loss))
        is_decided = all(end in self._cleared for end in link)
        verdict = SUSPECT if not doubt.is_slow else SLOW if is_decided else UNDECIDED
        return SlowPart(link, verdict, doubt.value, doubt.reference, doubt.reference_kind, (link,))
