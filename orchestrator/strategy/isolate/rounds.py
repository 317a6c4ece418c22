"""The jobs of the next round, for each thing that the search may want to learn."""

from collections.abc import Sequence

import numpy as np

from orchestrator.strategy.isolate.evidence import Counts, Evidence, Floats, Group, Mask, among, group
from orchestrator.strategy.isolate.explain import Field

# The shares of the lab that the jobs of a random round get. Halves tell most about a link that might be anywhere.
SPLITS = [(0.5, 0.5)] * 4 + [(0.7, 0.3)] * 2 + [(1 / 3,) * 3] * 2
# The number of jobs in each candidate round that is built around the likely links.
CLUSTERS = (2, 2, 2, 3, 3, 4, 6, 12)


class Rounds:
    """Makes rounds of the `usable` members, in which no job holds both ends of one of the bad `links`."""

    def __init__(self, seen: Evidence, usable: Mask, links: list[Group], chance: float) -> None:
        self.seen, self.usable, self.links, self.chance = seen, usable, links, chance
        # Seeded by the history, so that a resumed run asks for the same jobs.
        self.random = np.random.default_rng([seen.count, seen.rounds, len(seen.failed)])

    def shuffled(self) -> Counts:
        return self.random.permutation(np.flatnonzero(self.usable))

    def with_partners(self, suspects: list[Group], doubts: Floats) -> list[Group]:
        """Return the smallest job for each suspect. A member gets a trusted partner, a new one where possible."""
        seen = self.seen
        free = self.usable.copy()
        jobs = []
        waiting = np.zeros(seen.count, bool)
        waiting[[member for suspect in suspects for member in suspect]] = True
        taken: set[int] = set()
        for suspect in suspects:
            if taken & set(suspect):
                continue
            job = list(suspect)
            met = seen.holds[:, seen.holding(suspect) & (seen.size <= seen.smallest)].sum(1)
            cost = met + 4 * doubts + 2 * waiting + 0.01 * self.random.random(seen.count)
            for partner in np.argsort(cost).tolist():
                if len(job) >= seen.smallest:
                    break
                if free[partner] and partner not in job and group([*job, partner]) not in self.links:
                    job.append(partner)
            if len(job) >= seen.smallest:
                jobs.append(group(job))
                free[job] = False
                taken.update(job)
        return jobs

    def and_the_rest(self, jobs: list[Group], worth: Floats) -> list[Group]:
        """Return these jobs plus one of all other members. Of a bad link, only the end with more `worth` is kept."""
        if jobs and not self.seen.side_by_side:
            return jobs[:1]
        rest = self.usable.copy()
        rest[[member for job in jobs for member in job]] = False
        while inside := [link for link in self.links if rest[list(link)].all()]:
            rest[min(inside[0], key=lambda end: worth[end, rest].sum() + worth[rest, end].sum())] = False
        members = np.array(among(rest), np.intp)
        return jobs + self._allowed([group(members)])

    def packed(self, worth: Floats) -> list[Group]:
        """Return disjoint jobs of the single members and pairs with the most worth."""
        flat = np.flatnonzero(worth)
        order = flat[np.argsort(-worth.flat[flat], kind="stable")]
        jobs: list[Group] = []
        taken: set[int] = set()
        for first, second in zip(*(ends.tolist() for ends in np.divmod(order, len(worth))), strict=True):
            if first not in taken and second not in taken:
                jobs.append(group((first, second)))
                taken.update((first, second))
        return jobs

    def in_pairs(self, jobs: list[Group]) -> list[Group]:
        """Return these jobs, plus all other members dealt at random into jobs of the smallest size."""
        taken = {member for job in jobs for member in job}
        rest = [member for member in self.shuffled().tolist() if member not in taken]
        size = self.seen.smallest
        return jobs + self._allowed([group(rest[at : at + size]) for at in range(0, len(rest), size)])

    def leading(self, field: Field, first: Sequence[Group] = ()) -> list[Group]:
        """Return the smallest jobs for the suspects in `first`, and then for the likeliest faults of the field."""
        shares = field.shares
        likely = np.where(shares >= max(shares.max() / 8, 0.3 / self.seen.count), shares, 0)
        doubts = np.minimum(shares.diagonal() * self.seen.count / 4, 1)
        return self.with_partners([*first, *self.packed(likely)], doubts)

    def with_controls(self, jobs: list[Group], wanted: int, field: Field) -> list[Group]:
        """Return these jobs, `wanted` or more small control jobs, and the rest grouped in the most informative way."""
        pairs = self.in_pairs(jobs)
        options = [self.and_the_rest(pairs[: len(jobs) + max(wanted, 0)], field.shares), pairs]
        return options[int(np.argmax(_information(options, field.shares, field.rates(), self.chance)))]

    def most_telling(self, field: Field) -> list[Group]:
        """Return the round, of a few dozen candidates, that should tell most about which fault there is, if any."""
        shares, rates = field.shares, field.rates()
        leading = self.leading(field)
        options = [
            self.and_the_rest([], shares),
            self.and_the_rest(leading, shares),
            self.in_pairs(leading),
            self.in_pairs([]),
            self.and_the_rest(leading[:1], shares),
        ]
        involved = shares.sum(0) + shares.sum(1)
        for turn, split in enumerate(SPLITS):
            order = self.shuffled()
            # Every other split deals out the likelier members separately, so that those are spread evenly too.
            hot = (involved[order] > involved.max() / 10) & bool(turn % 2)
            cuts = np.cumsum(split)[:-1]
            deals = [np.split(part, np.rint(cuts * len(part)).astype(int)) for part in (order[hot], order[~hot])]
            parts = [tuple(np.sort(np.concatenate(part)).tolist()) for part in zip(*deals, strict=True)]
            options.append(self._allowed(parts))
        options += [self._clustered(shares * rates, count) for count in CLUSTERS]
        options = [option if self.seen.side_by_side else option[:1] for option in options if option]
        if not options:
            return []
        return options[int(np.argmax(_information(options, shares, rates, self.chance)))]

    def _clustered(self, showing: Floats, count: int) -> list[Group]:
        """Return `count` jobs of about equal suspicion, which hold as many of the likely links as they can."""
        members = self.shuffled()
        labels = np.arange(len(self.usable)) % count
        labels[members] = np.arange(len(members)) % count
        ties = (showing / showing.max()).astype(np.float32)
        ties += ties.T.copy()
        np.fill_diagonal(ties, 0)
        pull = ties.sum(1)
        pull /= np.sqrt(pull.sum()) + 1e-15
        # A few move at a time, or the ends of a link would keep swapping places.
        for movers in np.array_split(members, 5) * 2:
            placed = np.eye(count, dtype=np.float32)[labels]
            crowding = pull @ placed - pull[movers, None] * placed[movers]
            labels[movers] = (ties[movers] @ placed - pull[movers, None] * crowding).argmax(1)
        return self._allowed([among(self.usable & (labels == label)) for label in range(count)])

    def _allowed(self, jobs: list[Group]) -> list[Group]:
        seen, kept = self.seen, []
        for job in jobs:
            members = job
            for link in self.links:
                if link[0] in members and link[1] in members:
                    end = link[int(self.random.integers(2))]
                    members = tuple(member for member in members if member != end)
            if len(members) > seen.largest:
                mixed = self.random.permutation(members)
                kept += [group(mixed[at : at + seen.largest]) for at in range(0, len(mixed), seen.largest)]
            else:
                kept.append(members)
        kept = [job for job in kept if len(job) >= seen.smallest]
        return kept if seen.side_by_side else kept[:1]


def _information(options: list[list[Group]], shares: Floats, rates: Floats, chance: float) -> list[float]:
    """Return, for each candidate round, the mutual information between the fault and which of its jobs fails."""
    # Most candidates are all but ruled out, and leaving them out makes this several times as quick.
    first, second = np.nonzero(shares > shares.max() * 1e-3 / len(shares))
    weight, rate = shares[first, second], rates[first, second]
    showing = weight * rate
    luck = weight * -(rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
    gains = []
    for jobs in options:
        label = -1 - np.arange(len(shares), dtype=np.int16)
        label[[member for job in jobs for member in job]] = np.repeat(np.arange(len(jobs)), [len(job) for job in jobs])
        job_of = label[first]
        tried = np.flatnonzero((job_of == label[second]) & (job_of >= 0))
        fails = np.bincount(job_of[tried], showing[tried], len(jobs))
        outcomes = np.append(fails, max(1 - fails.sum(), 0)) + 1e-30
        # A job that is less likely to fail from the fault than by chance tells little when it does.
        blur = outcomes[:-1] * np.log1p(chance / outcomes[:-1]) + chance * np.log1p(fails / chance)
        gains.append(float(-(outcomes * np.log(outcomes)).sum() - luck[tried].sum() - blur.sum()))
    return gains
