"""A search against a run's history: the evidence that it reads there, and the records and tasks that it gives."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from orchestrator.model.cell import Cell
from orchestrator.model.experiment import Company
from orchestrator.model.records import CellsInferred, Inferred
from orchestrator.model.status import FAILED_CELL, FAILURES, NO_VERDICT, REPEATED_HOST_LOSS, Status
from orchestrator.planning.search.evidence import Decision, Inference, Known
from orchestrator.planning.search.strategy import Search
from orchestrator.results.history import CellHistory, History

MAX_SOURCES_NAMED = 4


class RunSearch:
    def __init__(
        self,
        history: History,
        *,
        coarse_first: bool = False,
        may_run: Callable[[CellHistory], bool] = lambda entry: True,
    ) -> None:
        self._history, self._coarse_first, self._may_run = history, coarse_first, may_run
        self._searches: dict[str, Search] = {}
        self._spent: set[str] = set()

    def decide(
        self, device: str, running: str | None = None, spent: Collection[str] = (), out_of_reach: Collection[str] = ()
    ) -> tuple[Decision, list[CellsInferred]]:
        """Also the record, if one is needed, that brings the journal's inferences up to the decision's."""
        history, experiment = self._history, self._history.created.experiment
        entries, decision = history.devices[device].cells, Decision()
        beside: dict[str, CellHistory] = {}
        if experiment.search:
            if device not in self._searches:
                self._searches[device] = Search(experiment, (entry.cell for entry in entries))
            evidence = {entry.cell.id: known for entry in entries if (known := _known(entry, history.driver_number))}
            self._spent.update(spent)  # else a cell that something interrupts every time is asked for without end
            evidence |= {c: Known.STUCK for c in self._spent if history.cells[c].own_status is Status.INTERRUPTED}
            evidence |= dict.fromkeys(beside := self._failed_beside(device), Known.FAILED)
            decision = self._searches[device].decide(
                evidence,
                running,
                coarse_first=self._coarse_first,
                may_run=lambda cell: cell.firmware not in out_of_reach and self._may_run(history.cells[cell.id]),
            )
        changed: dict[Inferred | None, list[str]] = defaultdict(list)
        worded: dict[int, Inferred] = {}  # by identity: many cells share one inference
        for entry in entries:
            if inference := decision.inferred.get(entry.cell.id):
                worded[id(inference)] = worded.get(id(inference)) or _word(inference, history, beside)
            if (inferred := inference and worded[id(inference)]) != entry.inferred:
                changed[inferred].append(entry.cell.id)
        record = CellsInferred(tuple((inferred, tuple(ids)) for inferred, ids in changed.items()))
        return decision, [record] * bool(changed)

    def _failed_beside(self, device: str) -> dict[str, CellHistory]:
        """Devices that run together have one edge, or each would be left to find its own with no load beside it."""
        history, experiment = self._history, self._history.created.experiment
        if not experiment.gathers:
            return {}

        def place(cell: Cell) -> object:
            return cell.repeat, *map(cell.point.get, experiment.axes)

        own = history.devices[device]
        others = (history.devices[each.id] for each in history.inventories[own.device.host].devices)
        failed = {place(e.cell): e for other in others for e in other.cells if e.own_status in FAILED_CELL}
        return {
            entry.cell.id: failed[place(entry.cell)]
            for entry in (own.cells if failed else ())
            if entry.attempts
            and entry.own_status not in FAILED_CELL
            and place(entry.cell) in failed
            and experiment.company(entry.cell.point) is Company.TOGETHER
        }

    def settle(self) -> list[CellsInferred]:
        """The records that all devices need."""
        history = self._history
        if not (history.created.experiment.search or any(entry.inferred for entry in history.cells.values())):
            return []
        return [record for device in history.devices for record in self.decide(device)[1]]


def _known(entry: CellHistory, driver_number: int) -> Known | None:
    if not (counted := entry.counted()):
        return Known.UNSUPPORTED if entry.skipped and entry.skipped.status is Status.UNSUPPORTED else None
    status, (last, _) = entry.own_status, counted[-1]
    if status in FAILED_CELL:
        return Known.LOST if all(a.device_lost for a, o in counted if o.status in FAILURES) else Known.FAILED
    if sum(outcome.host_lost for _, outcome in counted) >= REPEATED_HOST_LOSS:
        return Known.FAILED
    if status not in NO_VERDICT:
        return Known.PASSED
    if status in (Status.ERROR, Status.TIMED_OUT) and last.driver_number == driver_number:
        return Known.STUCK
    if any(not attempt.short and outcome.status is not Status.INTERRUPTED for attempt, outcome in counted):
        return Known.OWED
    tried = any(outcome.status is Status.PASSED and attempt.length >= entry.length for attempt, outcome in counted)
    return Known.TRIED if tried else None


def _word(inference: Inference, history: History, beside: Mapping[str, CellHistory]) -> Inferred:
    if other := beside.get(inference.sources[0].id):
        source = f"{other.cell} on {other.cell.device.id} [{other.cell.id}] ({other.own_status})"
        return Inferred(inference.status, f"follows from {source}, which is no harder and ends its host's search")
    sources = inference.sources[:MAX_SOURCES_NAMED]
    names = " and ".join(f"{cell} [{cell.id}]" for cell in sources)
    status = history.cells[sources[0].id].own_status
    if inference.status is Status.INFERRED_PASS:
        return Inferred(
            inference.status,
            f"follows from {names}, which passed in full and {'are' if sources[1:] else 'is'} no easier",
        )
    what = status if status in FAILED_CELL else "lost its host"
    return Inferred(inference.status, f"follows from {names} ({what}), which is no harder")
