"""Connects `isolate` to a run's history: when a round of trials is over, it plans the next as ordinary cells."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from orchestrator.model.cell import Cell, cell_id, point_key, unused_id
from orchestrator.model.question import Question
from orchestrator.model.records import JobsPlanned
from orchestrator.model.status import Status
from orchestrator.results.cells import Attempt, CellHistory, Track
from orchestrator.results.history import History
from orchestrator.results.questions import pieces_of, questions
from orchestrator.strategy.base import Step, Write
from orchestrator.strategy.isolate import Conclusion, Limits, Trial, conclude

PROBING_ROUNDS = 2  # arbitrary
MAX_NAMED = 4  # the most members that a trial's name lists
_LIMITS = {"neighbours": Limits(1, None, False), "pieces": Limits(1, 1, False)}


def answer(question: Question) -> Conclusion:
    """Return what the question's tries show so far. If a member is quarantined early, go on among the others."""
    whole = _conclude(question, list(question.devices), range(len(question.tries)))
    if not (question.out and whole.next_round):
        return whole
    others = [member for member in question.devices if member not in question.out]
    places = [n for n, each in enumerate(question.tries) if question.out.keys().isdisjoint(each.members)]
    rest = _conclude(question, others, places)
    proven = tuple(each for each in whole.culprits if not question.out.keys().isdisjoint(each.members))
    return rest._replace(culprits=(*proven, *rest.culprits))


def _conclude(question: Question, members: Sequence[str], places: Sequence[int]) -> Conclusion:
    """Return the conclusion from the tries at these indices, which also refers to the tries by them."""
    limits = _LIMITS.get(question.among) or Limits(2, 2 if question.is_of_pairs else None)
    tries = (question.tries[place] for place in places)
    trials = [Trial(frozenset(t.members), bool(t.fault), t.round, frozenset(t.named)) for t in tries]
    found = conclude(members, trials, limits)
    culprits = tuple(each._replace(trials=tuple(places[n] for n in each.trials)) for each in found.culprits)
    return found._replace(culprits=culprits, by_chance=tuple(places[n] for n in found.by_chance))


class Isolation:
    def __init__(self, history: History, write: Write, owes: Callable[[CellHistory], bool] | None = None) -> None:
        """`owes` says which cells the driver owes a verdict. It is None when no driver is running."""
        self._history, self._write, self._owes = history, write, owes

    def next(self, track: Track, firmware: str | None) -> Step | None:
        """Return a trial that is owed, if any. The matrix's own cells are left to the other strategies."""
        if not (track.cells and track.cells[0].cell.round and self._owes):
            return None
        return next((Step(entry.cell) for entry in track.cells if self._owes(entry)), None)

    def learn(self, attempt: Attempt) -> None:
        entry = self._history.cells[attempt.cell.id]
        others = (each for device in self._history.devices.values() if (each := device.last_attempt))
        is_alike = (each.cell.point == attempt.cell.point and each.cell.job_name for each in others if not each.outcome)
        # A pass of a plain cell raises no question, and a round across hosts ends with its last job.
        may_ask = entry.cell.is_job or entry.peers or entry.own_status is not Status.PASSED
        if may_ask and not (len(attempt.cell.hosts) > 1 and any(is_alike)):
            self.settle()

    def left(self, track: Track) -> int:
        return 0  # nobody knows how many rounds it will take

    def ahead(self, track: Track) -> list[tuple[Step, float]]:
        return []

    def settle(self) -> None:
        """Plans the next round of each question that is ready for one."""
        for question in questions(self._history) if self._history.created.experiment.isolate else ():
            # A dead member and a typo both keep a whole job from beginning. The first trials tell the two apart.
            is_probing = not question.tries and question.rounds < PROBING_ROUNDS
            asked = replace(question, tries=question.false_starts) if is_probing else question
            if self._is_ready(asked) and (sets := answer(asked).next_round):
                self._write(JobsPlanned.of(self._trial(question, members) for members in sets))

    def _is_ready(self, question: Question) -> bool:
        """Return whether to plan another round: not while a cell is still to run, nor if the last showed nothing."""
        cells, lost = self._history.cells, set(question.devices_of(question.out))
        owed = [cells[each] for each in question.owed]
        owed = [entry for entry in owed if lost.isdisjoint(device.id for device in entry.cell.members)]
        if any(entry.is_running or entry.tries_left(self._history.driver_number) or not self._owes for entry in owed):
            return False
        if any(entry.is_running for entry in map(cells.__getitem__, question.cell_ids)):
            return False
        has_news = any(each.round == question.rounds for each in question.tries) or not owed
        return bool(question.tries) and has_news and len(question.devices) - len(question.out) > 1

    def _trial(self, question: Question, members: tuple[str, ...]) -> Cell:
        ids = question.devices_of(members)
        devices, number = tuple(self._history.devices[each].device for each in ids), question.rounds + 1
        point = question.point | (pieces_of(devices[0])[members[0]] if question.among == "pieces" else {})
        id_ = cell_id(f"{','.join(ids)} in round {number} of {question.cell_ids[0]}", point_key(point), 1)
        id_ = unused_id(id_, self._history.cells)  # rounds are counted anew once a reflash has closed the earlier ones
        name = "+".join(members) if len(members) <= MAX_NAMED else f"{members[0]}+{len(members) - 1}-more-{id_[:4]}"
        return Cell(id_, devices, point, 1, None, True, name, number)
