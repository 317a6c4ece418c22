"""Connects the edge search to a run's history: it reads the evidence there, and writes the inferences back."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping

from orchestrator.model.records import CellsInferred, Inferred
from orchestrator.model.status import FAILED_CELL, FAILURES, NO_VERDICT, REPEATED_HOST_LOSS, Status
from orchestrator.results.cells import Attempt, CellHistory, Closed, Track
from orchestrator.results.history import History
from orchestrator.strategy.base import Step, Write
from orchestrator.strategy.edge.evidence import Decision, Evidence, Inference, Known
from orchestrator.strategy.edge.search import Search

MAX_SOURCES_NAMED = 4


class EdgeSearch:
    def __init__(
        self,
        history: History,
        write: Write,
        may_run: Callable[[CellHistory], bool] = lambda entry: True,
        *,
        coarse_first: bool = False,
    ) -> None:
        self._history, self._write, self._may_run, self._coarse_first = history, write, may_run, coarse_first
        self._searches: dict[tuple[Track, int], Search] = {}  # keyed by the track and its number of cells
        # A decision looks at every cell, so its steps are cached, with the revision and firmware, while they pass.
        self._steps: dict[Track, tuple[tuple[int, str | None], deque[Step]]] = {}

    def next(self, track: Track, firmware: str | None) -> Step | None:
        if self._steps.get(track, (None,))[0] != (track.revision, firmware):
            steps = sorted(self._decide(track, firmware).steps, key=lambda step: step.cell.firmware != firmware)
            self._steps[track] = (track.revision, firmware), deque(steps)
        return next(iter(self._steps[track][1]), None)

    def learn(self, attempt: Attempt) -> None:
        entry = self._history.cells[attempt.cell.id]
        passed = _known(entry, self._history.driver_number) is (Known.TRIED if attempt.short else Known.PASSED)
        steps = self._steps.get(entry.track, (None, deque[Step]()))[1]
        if passed and len(steps) > 1 and steps[0][:2] == (attempt.cell, attempt.short):
            steps.popleft()
            if steps[0].cell.firmware == attempt.cell.firmware:
                return
        for each in (entry, *(() if passed else entry.neighbours)):
            self._steps.pop(each.track, None)
        if not passed:  # record the inferences now, since a recovery may take long or never end
            self._decide(entry.track, None)

    def left(self, track: Track) -> int:
        return len(self._steps.get(track, (None, ()))[1])

    def ahead(self, track: Track) -> list[tuple[Step, float]]:
        return [(step, 1) for step in self._steps.get(track, (None, ()))[1]]

    def settle(self) -> None:
        """Update the journal's inferences to match its attempts, for every device."""
        history = self._history
        if history.created.experiment.search or any(entry.inferred for entry in history.cells.values()):
            for track in history.tracks.all:
                self._decide(track, None)

    def _decide(self, track: Track, firmware: str | None) -> Decision:
        history, decision = self._history, Decision()
        beside: dict[str, CellHistory] = {}
        if history.created.experiment.search and not (track.cells and track.cells[0].cell.round):
            if (key := (track, len(track.cells))) not in self._searches:
                cells = (entry.cell for entry in track.cells if entry.set_apart is not Closed.REPLACED)
                self._searches[key] = Search(history.created.experiment, cells)
            evidence = {e.cell.id: known for e in track.cells if (known := _known(e, history.driver_number))}
            evidence |= {e.cell.id: Known.UNSUPPORTED for e in track.cells if not e.attempts and history.why_unbuilt(e)}
            evidence |= dict.fromkeys(beside := _failed_beside(track), Known.FAILED)
            search, last = self._searches[key], history.devices[track.members[0].id].last_attempt
            at_hand = last.cell.point.get(search.build_axis) if last and search.build_axis != "firmware" else firmware
            decision = search.decide(
                evidence,
                at_hand,
                coarse_first=self._coarse_first,
                may_run=lambda cell: self._may_run(history.cells[cell.id]),
            )
            for entry in map(history.cells.__getitem__, beside):
                if entry.own_status in NO_VERDICT:
                    decision.inferred[entry.cell.id] = Inference(Status.INFERRED_FAIL, (entry.cell,))
            self._look_past_known_failures(track, decision, evidence, beside)
        self._write_inferences(track, decision, beside)
        return decision

    def _look_past_known_failures(
        self, track: Track, decision: Decision, evidence: Evidence, beside: Mapping[str, CellHistory]
    ) -> None:
        """Let harder cells run while every failure is `known`, so that an expected failure hides no new one."""
        history = self._history
        failed = (cell_id for cell_id, known in evidence.items() if known in (Known.FAILED, Known.LOST))
        if not all(history.known_reason(beside.get(cell_id) or history.cells[cell_id]) for cell_id in failed):
            return
        for entry in track.cells:
            inference = decision.inferred.get(entry.cell.id)
            if inference and inference.status is Status.INFERRED_FAIL and not history.is_expected_to_fail(entry):
                del decision.inferred[entry.cell.id]
                decision.steps += [Step(entry.cell)] if self._may_run(entry) else []

    def _write_inferences(self, track: Track, decision: Decision, beside: Mapping[str, CellHistory]) -> None:
        changed: dict[Inferred | None, list[str]] = defaultdict(list)
        worded: dict[int, Inferred] = {}  # keyed by id(), since many cells share one inference
        for entry in track.cells:
            if inference := None if self._history.why_unbuilt(entry) else decision.inferred.get(entry.cell.id):
                worded[id(inference)] = worded.get(id(inference)) or _word(inference, self._history, beside)
            if (inferred := inference and worded[id(inference)]) != entry.inferred:
                changed[inferred].append(entry.cell.id)
        if changed:
            self._write(CellsInferred(tuple((inferred, tuple(ids)) for inferred, ids in changed.items())))


def _failed_beside(track: Track) -> dict[str, CellHistory]:
    """Return, for each cell that did not fail itself, a neighbour's cell that did: they ran with one shared edge."""
    found = {}
    for entry in (entry for entry in track.cells if entry.peers and entry.own_status not in FAILED_CELL):
        if other := next((e for e in entry.neighbours if e.attempts and e.own_status in FAILED_CELL), None):
            found[entry.cell.id] = other
    return found


def _known(entry: CellHistory, driver_number: int) -> Known | None:
    if not entry.attempts:
        return Known.UNSUPPORTED if entry.is_unsupported else None
    status, counted = entry.own_status, entry.counted()
    if status is Status.UNSUPPORTED:
        return Known.UNSUPPORTED
    if status in FAILED_CELL:
        return Known.LOST if all(a.device_lost for a, o in counted if o.status in FAILURES) else Known.FAILED
    if sum(outcome.host_lost for _, outcome in counted) >= REPEATED_HOST_LOSS:
        return Known.FAILED
    if status not in NO_VERDICT:
        return Known.PASSED
    if not entry.tries_left(driver_number):
        return Known.STUCK
    standing = [
        (a, a.outcome) for a in entry.attempts if a.outcome and a.void_reason is None and not entry.superseded(a)
    ]
    if any(not attempt.short and outcome.status is not Status.INTERRUPTED for attempt, outcome in standing):
        return Known.OWED
    if any(outcome.status is Status.PASSED for _, outcome in counted):
        return Known.TRIED
    # A short try that passed but does not count must not be asked for again, or this driver might never end.
    passes = (a for a in entry.attempts if a.outcome and a.outcome.status is Status.PASSED and a.void_reason is None)
    return Known.OWED if any(attempt.driver_number == driver_number for attempt in passes) else None


def _word(inference: Inference, history: History, beside: Mapping[str, CellHistory]) -> Inferred:
    if other := beside.get(inference.sources[0].id):
        source = f"{other.cell} on {other.cell.owner} [{other.cell.id}] ({other.own_status})"
        return Inferred(inference.status, f"follows from {source}, which is no harder and ends its host's search")
    sources = inference.sources[:MAX_SOURCES_NAMED]
    names = " and ".join(f"{cell} [{cell.id}]" for cell in sources)
    status = history.cells[sources[0].id].own_status
    if inference.status is Status.INFERRED_PASS:
        verb = "are" if len(sources) > 1 else "is"
        return Inferred(inference.status, f"follows from {names}, which passed in full and {verb} no easier")
    what = status if status in FAILED_CELL else "lost its host"
    return Inferred(inference.status, f"follows from {names} ({what}), which is no harder")
