"""What a driver tells whoever watches it, and the picture of its devices that goes with that."""

import math
import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from orchestrator.model import records
from orchestrator.model.cell import Cell, Outcome
from orchestrator.model.experiment import Experiment
from orchestrator.model.plural import count
from orchestrator.model.status import Status
from orchestrator.model.untrusted import plain_text
from orchestrator.results.history import History
from orchestrator.results.live import DeviceNow, Snapshot
from orchestrator.schedule.scheduler import Scheduler
from orchestrator.schedule.state import Phase, Slot

_ACTIVITIES = {
    Phase.ACQUIRING: "starting",
    Phase.CHECKING: "health check",
    Phase.READY: "waiting for its host's others",
    Phase.DISCARDING: "removing builds",
    Phase.RESETTING: "resetting",
    Phase.RESETTING_HOST: "resetting its host",
    Phase.RESTING: "resetting",
    Phase.POWER_CYCLING: "power cycle",
}


class Observer:
    """Does nothing. Called from the driver's loop, so a subclass must be quick. One that raises is dropped."""

    def started(self, folder: Path) -> None:
        """The input was good, and the run's folder is this driver's."""

    def notice(self, text: str) -> None:
        pass

    def attempt_ended(self, cell: Cell, outcome: Outcome) -> None:
        pass

    def refresh(self, snapshot: Snapshot) -> None:
        pass


class Contained(Observer):
    """A user's observer. One that raises is reported and dropped: it must not cost the run."""

    def __init__(self, observer: Observer) -> None:
        self.log: Callable[[str], None] = lambda text: None  # until there is a run's folder
        self._observer = observer

    def started(self, folder: Path) -> None:
        self._tell("started", folder)

    def notice(self, text: str) -> None:
        self._tell("notice", plain_text(text))

    def attempt_ended(self, cell: Cell, outcome: Outcome) -> None:
        self._tell("attempt_ended", cell, outcome)

    def refresh(self, snapshot: Snapshot) -> None:
        self._tell("refresh", snapshot)

    def _tell(self, method: str, *arguments: object) -> None:
        try:
            getattr(self._observer, method)(*arguments)
        except Exception as error:
            said = f"the observer raised {error!r} in {method}, and is dropped. The run goes on."
            self._observer = Observer()
            print(f"gridsoak: {said}", file=sys.stderr)
            self.log(f"{said}\n{traceback.format_exc()}")


def describe(record: records.Record, history: History) -> str | None:
    """The line to print for a record, if any."""
    match record:
        case records.DeviceChecked(fault=str(fault)):
            return f"{record.device} is not healthy{' after a reset' if record.reset else ''}: {fault}"
        case records.CheckNotMade():
            return f"{record.device} gets no more work until its host's set-up is mended: {record.reason}"
        case records.DeviceQuarantined():
            return f"{record.device} is in quarantine: {record.reason}"
        case records.DeviceCordoned():
            return f"{record.device} is {record.cordon or 'back in service'}"
        case records.CellsSkipped(status=Status.NOT_RUN):
            devices = {history.cells[each].cell.owner for each in record.cell_ids}
            where = min(devices) if len(devices) == 1 else count(len(devices), "device")
            return f"{count(len(record.cell_ids), 'cell')} not run on {where}: {record.reason}"
        case records.HostUnreachable():
            return f"host {record.host} is not reached: {record.reason}"
        case records.PrepareStarted():
            return f"{record.host}: preparing {record.name}"
        case records.PrepareEnded():
            return record.failure
        case records.FlashStarted():
            return f"{record.host}: flashing {record.label}"
        case records.FlashEnded(failure=None, refusal=None):
            return f"{record.host}: flashed {record.label}"
        case records.FlashEnded():
            return f"{record.host}: {record.label} is not flashed: {record.failure or record.refusal}"
    return None


def changed_program(path: str, workload: str) -> str:
    return f"{path} has changed since it last ran, so the cells of {workload} are owed anew"


class Pace:
    """Counts attempts, and guesses the time left from each device's own so far."""

    def __init__(self, experiment: Experiment, now_s: float) -> None:
        self._name, self._workloads, self._began_s = experiment.name, experiment.workloads, now_s
        self._counts: Counter[str] = Counter()
        self._launched_s: dict[str, float] = {}
        self._spent_s: dict[str, float] = defaultdict(float)
        self._attempts: Counter[str] = Counter()

    def launched(self, device: str, now_s: float) -> None:
        self._launched_s[device] = now_s

    def ended(self, device: str, status: Status, now_s: float) -> None:
        self._counts[status] += 1
        if device in self._launched_s:
            self._spent_s[device] += now_s - self._launched_s.pop(device)
            self._attempts[device] += 1

    def snapshot(self, scheduler: Scheduler, awaited: Iterable[str], now_s: float) -> Snapshot:
        slots = scheduler.slots
        devices = [
            replace(_device_now(slot, scheduler.steps_left(name)), share=self._share(slot, now_s))
            for name, slot in slots.items()
        ]
        guesses = [self._left_s(device, now_s) for device in devices if device.cells_left]
        left_s = max((guess for guess in guesses if guess is not None), default=None)
        simulated = any(slot.device.simulated for slot in slots.values())
        return Snapshot(
            self._name, simulated, now_s - self._began_s, left_s, dict(self._counts), devices, sorted(awaited)
        )

    def _share(self, slot: Slot, now_s: float) -> float:
        if not (task := slot.running):
            return 0
        workload = self._workloads[task.point["workload"]]
        by_time_alone = workload.timed or (workload.duration_s and not workload.takes_iterations)
        counted = 0 if by_time_alone else (slot.done or 0) / task.iterations
        duration_s = workload.duration_at(task.point) or math.inf
        return min(1, max(counted, (now_s - self._launched_s.get(slot.device.id, now_s)) / duration_s))

    def _left_s(self, now: DeviceNow, now_s: float) -> float | None:
        share = now.share
        if attempts := self._attempts[now.device]:
            return (now.cells_left - share) * self._spent_s[now.device] / attempts
        if share > 0:
            return (now.cells_left - share) * (now_s - self._launched_s.get(now.device, now_s)) / share
        return None


def _device_now(slot: Slot, left: int) -> DeviceNow:
    device, host = slot.device, slot.host
    if slot.running and (attempt := slot.history.last_attempt):
        activity = f"{attempt.cell} (short try)" if attempt.short else str(attempt.cell)
        return DeviceNow(
            device.host, device.id, device.board, activity, False, slot.done, slot.running.iterations, max(1, left)
        )
    out = slot.out is not None and slot.phase is Phase.PARKED
    if slot.out and out:
        activity = slot.out
    elif slot.preparing:
        activity = f"preparing {slot.preparing}"
    elif slot.job and slot.job.launched:
        activity = "in a job of its host"
    elif host.flashing and not slot.note:
        activity = f"flashing {host.flashing}"
        if host.flash_pid:
            activity += f" (process {host.flash_pid}, which fell silent)"
    else:
        activity = slot.note or _ACTIVITIES.get(slot.phase) or ("waits for its host" if left else "done")
    return DeviceNow(device.host, device.id, device.board, activity, out, cells_left=left)
