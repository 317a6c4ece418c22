"""Answers a run's questions of blame: it names the culprits, and the members that are cleared."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from orchestrator.analysis.axes import Row
from orchestrator.model.question import Question
from orchestrator.model.words import natural
from orchestrator.strategy.isolate import Conclusion, Culprit
from orchestrator.strategy.isolate.strategy import answer


@dataclass(frozen=True)
class Blamed:
    kind: str  # device, host, link or set
    members: tuple[str, ...]
    confidence: float | None  # None for one that a ranking of pairs has named
    cell_ids: tuple[str, ...]  # the jobs that it explains, the smallest first
    hosts: tuple[str, ...]
    devices: tuple[str, ...]  # none, where its members are hosts
    known: str | None
    jobs: tuple[str, ...]  # the experiment's own cells that raised the question

    @classmethod
    def of(
        cls, question: Question, members: tuple[str, ...], confidence: float | None, cell_ids: tuple[str, ...]
    ) -> "Blamed":
        of_hosts, members = question.among == "hosts", tuple(sorted(members, key=natural))
        is_linked = len(members) == 2 and question.among in ("hosts", "devices")
        kind = "link" if is_linked else "set" if len(members) > 1 else "host" if of_hosts else "device"
        hosts, devices = question.hosts_of(members), () if of_hosts else question.devices_of(members)
        known = next(filter(None, map(question.known.get, members)), None)
        return cls(kind, members, confidence, cell_ids, hosts, devices, known, question.cell_ids)

    def as_dict(self) -> Row:
        return {name: getattr(self, name) for name in ("kind", "members", "confidence", "cell_ids")}


@dataclass(frozen=True)
class Inquiry:
    question: Question
    conclusion: Conclusion

    @classmethod
    def into(cls, question: Question) -> "Inquiry":
        return cls(question, answer(question))

    @cached_property
    def culprits(self) -> list[Blamed]:
        return [*map(self._blamed, self.conclusion.culprits), *self.witnessed]

    @cached_property
    def witnessed(self) -> list[Blamed]:
        """Return the members that a failed job named or left sick. They are blamed even if they never fail again."""
        question, places = self.question, defaultdict(list)
        explained = {place for each in self.conclusion.culprits for place in each.trials}
        for place, each in enumerate(question.tries):
            if not each.fault or place in explained:
                continue
            sick = [member for member in each.members if question.out.get(member) and question.among != "pieces"]
            for member in each.named if place in self._by_chance else sick:
                places[member].append(place)
        return [self._blamed(Culprit((member,), 1.0, tuple(own))) for member, own in places.items()]

    def _blamed(self, culprit: Culprit) -> Blamed:
        tries = sorted((self.question.tries[place] for place in culprit.trials), key=lambda each: len(each.members))
        cell_ids = tuple(dict.fromkeys(each.cell_id for each in tries))
        return Blamed.of(self.question, culprit.members, culprit.confidence, cell_ids)

    @cached_property
    def cleared_devices(self) -> set[str]:
        """Return the devices that are cleared. A device is cleared only if all of its pieces are."""
        question = self.question
        cleared = self.conclusion.cleared.difference(*(each.members for each in self.culprits))
        return set(question.devices_of(cleared)).difference(question.devices_of(question.devices.keys() - cleared))

    @cached_property
    def explained_cells(self) -> set[str]:
        return {cell_id for each in self.culprits for cell_id in each.cell_ids}

    @cached_property
    def _by_chance(self) -> set[int]:
        """Return the positions of the tries that failed by chance. There are none until the search is over."""
        return set() if self.conclusion.next_round else set(self.conclusion.by_chance)

    @cached_property
    def failed_by_chance(self) -> set[str]:
        """Return the cells whose failures are all put down to chance. Wrong output is never put down to chance."""
        failures = [(place, one) for place, one in enumerate(self.question.tries) if one.fault]
        standing = {one.cell_id for place, one in failures if place not in self._by_chance or one.fault == "mismatch"}
        return {one.cell_id for _, one in failures} - standing
