"""Which links of one class of path are slower than their place among the others explains.

Healthy links come in tiers, so a slow one is not odd for being slow. But what a designer builds has a shape: groups
that are fast within, or the same number of fast links for every member. So the links are split at each gap between
two tiers, and the slow ones that break the shape are doubted.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from orchestrator.analysis.outliers import gross_gap
from orchestrator.model.experiment import Better, OutlierRules

Link = tuple[str, str]
NEVER = math.inf  # a threshold that no loss reaches: a healthy machine could be built so, and the link is only suspect
CLEAR_OF_SCATTER = 5  # standard deviations. Of thousands of links, some are four from their median by luck
MANY = 3  # this many links that agree are no accident
WHOLE_MESH = 8  # members in a whole mesh. Clouds rent out parts of a DGX-1, which are uneven by design
_LEAST_GAP = 0.01  # the smallest gap between tiers, however strict the rules are
_ROUNDING = 1e-9


class Doubt(NamedTuple):
    """A link that falls short of a reference."""

    value: float
    reference: float
    reference_kind: str
    loss: float
    is_slow: bool  # False means only suspect


def loss(value: float, reference: float, better: Better) -> float:
    """Return the share by which `value` is worse. It is rounded down a hair, so 90 against 100 is not over 10%."""
    gap = value - reference if better == "lower" else reference - value
    return gap / reference - _ROUNDING if reference else 0.0


def doubts_of_class(
    values: Mapping[Link, float], path: str | None, better: Better, rules: OutlierRules
) -> Iterator[tuple[Link, Doubt]]:
    """Yield the doubted links of one class of path. A link comes once for each tier that it should have reached."""
    least = min(rules.suspect, rules.slow)
    tiers = _tiers(values, better, max(least, _LEAST_GAP))
    odd = [
        _Split([*chain(*tiers[:place])], [*chain(*tiers[place:])], values, path, better, rules).odd_links()
        for place in range(1, len(tiers))
    ]
    doubted = set(chain(*odd))
    sound: list[float] = []
    for tier, found in zip(tiers, odd, strict=False):
        sound = [values[link] for link in tier if link not in doubted] or sound  # a tier of faults is no reference
        reference, scatter = statistics.median(sound), min(CLEAR_OF_SCATTER * _scatter(sound), gross_gap(rules))
        for link, needs in found.items():
            if (lost := loss(values[link], reference, better)) > least:
                yield link, Doubt(values[link], reference, "tier", lost, lost > max(needs, scatter))
    for tier in tiers:
        yield from _stragglers({link: values[link] for link in tier}, better, rules)


def _tiers(values: Mapping[Link, float], better: Better, gap: float) -> list[list[Link]]:
    """Split the links into tiers, fastest first, wherever the next link is slower by more than `gap`."""
    links = sorted(values, key=values.__getitem__, reverse=better != "lower")
    tiers = [links[:1]]
    for faster, link in pairwise(links):
        if loss(values[link], values[faster], better) > gap:
            tiers.append([])
        tiers[-1].append(link)
    return tiers


def _scatter(values: Sequence[float]) -> float:
    """Return the relative standard deviation, estimated from the median absolute deviation."""
    centre = statistics.median(values)
    return 1.4826 * statistics.median(abs(value - centre) for value in values) / centre if centre else 0.0


def _stragglers(values: Mapping[Link, float], better: Better, rules: OutlierRules) -> Iterator[tuple[Link, Doubt]]:
    """Yield the slow links within one tier. Many noisy links leave no gaps, so a tier may hide a slow one."""
    centre = statistics.median(values.values())
    of_member = defaultdict(list)
    for link, value in values.items():
        for member in link:
            of_member[member].append(value)
    scatter = CLEAR_OF_SCATTER * _scatter(list(values.values()))
    slow_members = {
        member
        for member, own in of_member.items()
        if len(own) >= MANY
        and loss(statistics.median(own), centre, better) > max(rules.slow, scatter / math.sqrt(len(own)))
    }
    for link, value in values.items():
        lost = loss(value, centre, better)
        if lost > max(rules.slow, scatter) or (lost > 0 and not slow_members.isdisjoint(link)):
            yield link, Doubt(value, centre, "tier", lost, lost > rules.slow)


def degrees(links: Iterable[Link]) -> Counter[str]:
    return Counter(chain.from_iterable(links))


def _groups(links: Iterable[Link]) -> dict[str, str]:
    """Return each member's connected group, named by the first member in it."""
    neighbours = defaultdict(list)
    for a, b in links:
        neighbours[a].append(b)
        neighbours[b].append(a)
    group: dict[str, str] = {}
    for first in neighbours:
        reached = [first]
        while reached:
            if (member := reached.pop()) not in group:
                group[member] = first
                reached += neighbours[member]
    return group


class _Split:
    """The links on either side of one gap, fastest first."""

    def __init__(
        self,
        fast: list[Link],
        slow: list[Link],
        values: Mapping[Link, float],
        path: str | None,
        better: Better,
        rules: OutlierRules,
    ) -> None:
        self._fast, self._slow, self._values, self._path, self._better = fast, slow, values, path, better
        self._gross = gross_gap(rules)
        self._step = loss(values[slow[0]], values[fast[-1]], better)
        self._is_wide = self._step > rules.slow  # one tier may have narrow gaps in it
        self._is_gross = self._step > self._gross
        self._firm = rules.slow if len(fast) > 1 else self._gross  # one link is a weak reference
        self._members = degrees([*fast, *slow]).keys()
        self._group = _groups(fast)
        self._cut_off = self._members - self._group.keys()  # the members that have no fast link
        self._is_complete = len(fast) + len(slow) == math.comb(len(self._members), 2)

    def odd_links(self) -> dict[Link, float]:
        """Return the slow links that no design explains, each with the loss beyond which it counts as slow."""
        if missing := self._missing_link():
            return missing
        joined = [link for link in self._slow if self._cut_off.isdisjoint(link)]
        between = [(a, b) for a, b in joined if self._group[a] != self._group[b]]
        odd = dict.fromkeys(between, NEVER if len(between) > 1 else self._firm) if len(between) < MANY else {}
        within, fast_within = defaultdict(list), defaultdict(list)
        for a, b in joined:
            if self._group[a] == self._group[b]:
                within[self._group[a]].append((a, b))
        for link in self._fast:
            fast_within[self._group[link[0]]].append(link)
        for group, links in within.items():
            odd |= self._odd_within(fast_within[group], links)
        if (self._path or "").upper().startswith("NV"):  # NV18 counts its lanes, so it has no tiers of its own
            odd = dict.fromkeys(joined, self._gross) | {link: min(needs, self._gross) for link, needs in odd.items()}
        if own := self._group_of_two():
            return odd | own
        if (needs := self._threshold_for_cut_off(has_slow_tier=len(odd) < len(joined))) is not None:
            odd |= {link: needs for link in self._slow if not self._cut_off.isdisjoint(link)}
        return odd

    def _missing_link(self) -> dict[Link, float]:
        """Return the one link that breaks a regular pattern, if any: only its two ends are short of a fast link."""
        own = degrees(self._fast)
        most = max(own.values())
        short = [member for member in self._members if own[member] < most]
        if not self._is_complete or len(short) != 2 or any(own[member] < most - 1 for member in short):
            return {}
        if len(self._members) < (4 if most == 1 else WHOLE_MESH):
            return {}
        if len(self._fast) >= MANY:
            needs = self._firm
        elif self._is_gross and self._path is None:  # a bridge or two may be all that was fitted
            needs = NEVER
        else:
            return {}
        return {link: needs for link in self._slow if set(link) == set(short)}

    def _group_of_two(self) -> dict[Link, float] | None:
        """Return the odd links if two members with no fast link look like a pair that has lost its own fast link.

        The result is None if there are no such two, or if both members are simply slow.
        """
        if len(self._cut_off) != 2 or self._path is not None or not self._is_complete or len(self._members) <= 4:
            return None
        own = next(link for link in self._slow if set(link) == self._cut_off)
        others = {end: [link for link in self._slow if end in link and link != own] for end in own}
        usual = {end: statistics.median(self._values[link] for link in links) for end, links in others.items()}
        # Two slow members are no faster with each other than with the rest.
        slower = [end for end in own if loss(usual[end], self._values[own], self._better) > self._firm]
        if len(slower) == 1:
            return dict.fromkeys([own, *others[slower[0]]], NEVER)
        has_fallen = all(loss(self._values[own], usual[end], self._better) > 2 * self._firm for end in own)
        return {own: self._firm} if slower or (has_fallen and not self._is_gross) else None

    def _odd_within(self, fast: Collection[Link], slow: Collection[Link]) -> dict[Link, float]:
        """Return the odd slow links inside one group, whose members all reach each other by fast links."""
        of_fast, of_slow = degrees(fast), degrees(slow)
        hubs = {member for member, links in of_slow.items() if links >= MANY and links > of_fast[member]}
        if 4 * len(hubs) > len(of_fast) or (not self._is_wide and any(map(hubs.isdisjoint, slow))):
            hubs = set()
        odd = {link: self._firm for link in slow if not hubs.isdisjoint(link)}
        rest = [link for link in slow if link not in odd]
        spared = len(of_fast) - len(degrees(rest))
        if len(of_fast) == 3 and len(self._members) == 4 and self._path is None:
            return dict.fromkeys(rest, NEVER)  # with one of four cut off, too little of a shape is left to go by
        if len(rest) == 1 or 2 * spared >= len(of_fast):
            return odd | dict.fromkeys(rest, self._firm)
        if len(rest) in degrees(rest).values():  # they all have one end in common
            return odd | dict.fromkeys(rest, self._gross) if self._is_wide else odd
        # Where each member has a slow link, as to its neighbour on a shared uplink, they are a tier.
        if 3 * len(rest) <= len(fast) and spared > len(self._cut_off) + 2 * len(hubs):
            return odd | dict.fromkeys(rest, NEVER if self._path is None else self._gross)
        return odd

    def _threshold_for_cut_off(self, has_slow_tier: bool) -> float | None:
        """Return the loss beyond which a member with no fast link is slow, or None if such members are normal here."""
        cut_off, members = len(self._cut_off), len(self._members)
        if has_slow_tier:  # it may just sit alone, on a switch of its own or without a bridge
            return NEVER if cut_off == 1 or 4 * cut_off <= members else None
        are_alike = self._path is not None
        if 2 * cut_off < members:
            if are_alike or not self._is_complete:
                return self._firm
            # A card on the other socket loses a tenth or more, and three and one is a common build. On sound
            # NVSwitch hosts, p2pBandwidthLatencyTest may give several GPUs a fifth less than the rest.
            bar = self._gross if members <= 4 or cut_off > 1 else min(2 * self._firm, self._gross)
            return bar if self._step > bar else NEVER  # even its best link must be past the bar
        if 2 * cut_off == members and self._is_wide and (are_alike or not self._is_complete):
            return self._firm
        if self._is_gross and 9 * len(self._fast) > len(self._slow):  # else the few fast ones are the odd ones
            return self._gross if are_alike else NEVER
        return None
