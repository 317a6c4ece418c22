"""What a driver tells its observer, and the snapshot of its devices that goes with that."""

import math
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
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
from orchestrator.strategy.base import Step
from orchestrator.sweep.time_left import Guess, Running, TimeLeft

MOST_SHARE_FOR_GUESSING = 0.005  # how much of the driver's time may go into guessing the time left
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
    """Hears of a run as it goes. This base class does nothing.

    The methods are called from the driver's loop, so a subclass must be quick. An observer that raises is dropped.
    """

    def started(self, folder: Path) -> None:
        """Called once the input has been accepted, and this driver holds the run's folder."""

    def notice(self, text: str) -> None:
        pass

    def attempt_ended(self, cell: Cell, outcome: Outcome) -> None:
        pass

    def refresh(self, snapshot: Snapshot) -> None:
        pass


class Contained(Observer):
    """Wraps a user's observer. If that raises, it is reported and dropped, so that it can't end the run."""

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
    """Return the line to print for a record, if any."""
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
    """Counts and times the attempts, and builds the snapshots of a run."""

    def __init__(self, experiment: Experiment, now_s: float) -> None:
        self._name, self._workloads, self._began_s = experiment.name, experiment.workloads, now_s
        self._counts: Counter[str] = Counter()
        self._launched: dict[str, tuple[Step, float]] = {}  # each device's running step, and when it was launched
        self._time_left, self._is_open_ended = TimeLeft(experiment), experiment.search or experiment.isolate
        self._guess, self._guessed_s, self._guess_again_s = Guess(0, False), now_s, now_s

    def launched(self, step: Step, now_s: float) -> None:
        self._launched[step.cell.members[0].id] = step, now_s

    def ended(self, device: str, status: Status, now_s: float) -> None:
        self._counts[status] += 1
        if device in self._launched:
            step, launched_s = self._launched.pop(device)
            self._time_left.learn(step, now_s - launched_s, passed=status is Status.PASSED)

    def snapshot(self, scheduler: Scheduler, awaited: Iterable[str], now_s: float) -> Snapshot:
        slots, hosts = scheduler.slots, sorted(awaited)
        devices = [
            replace(_device_now(slot, scheduler.steps_left(name)), share=self._share(slot, now_s))
            for name, slot in slots.items()
        ]
        if now_s >= self._guess_again_s:
            self._guess_anew(scheduler, devices, now_s)
        left_s = max(0, self._guess.seconds - (now_s - self._guessed_s)) if any(d.cells_left for d in devices) else None
        simulated = any(slot.device.simulated for slot in slots.values())
        picture = Snapshot(self._name, simulated, now_s - self._began_s, None, dict(self._counts), devices, hosts)
        is_whole = self._guess.is_whole and not (self._is_open_ended or hosts)
        return replace(picture, left_s=left_s) if is_whole else replace(picture, least_left_s=left_s)

    def _guess_anew(self, scheduler: Scheduler, devices: Sequence[DeviceNow], now_s: float) -> None:
        """Guess the time left again. That looks at every cell that is owed, so a large run does it less often."""
        began_s, slots = time.process_time(), scheduler.slots
        running = {
            each.device: Running(launch[0], now_s - launch[1], each.share)
            for each in devices
            if slots[each.device].running and (launch := self._launched.get(each.device))
        }
        of_host = {slot.host.name: [each.device.id for each in slot.host.slots] for slot in slots.values()}
        neighbours = {name: of_host[slot.host.name] for name, slot in slots.items()}
        self._guess = self._time_left.guess({name: scheduler.steps_ahead(name) for name in slots}, running, neighbours)
        self._guessed_s, self._guess_again_s = now_s, now_s + (time.process_time() - began_s) / MOST_SHARE_FOR_GUESSING

    def _share(self, slot: Slot, now_s: float) -> float:
        if not (task := slot.running):
            return 0
        workload = self._workloads[task.point["workload"]]
        by_time_alone = workload.timed or (workload.duration_s and not workload.takes_iterations)
        counted = 0 if by_time_alone else (slot.done or 0) / task.iterations
        duration_s = workload.duration_at(task.point) or math.inf
        _, launched_s = self._launched.get(slot.device.id, (None, now_s))
        return min(1, max(counted, (now_s - launched_s) / duration_s))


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
