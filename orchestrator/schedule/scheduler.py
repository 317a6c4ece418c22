"""Takes each device through its cells: lease, check, attempts, and recovery between them."""

from collections import deque
from dataclasses import replace

from orchestrator.model.cell import Outcome
from orchestrator.model.events import Acquired, Answer, Busy, Checked, Ended, Lost, Progress, Refused, Released
from orchestrator.model.orders import Check, Launch, Reset, Stop
from orchestrator.model.records import AttemptEnded, AttemptStarted, CellsSkipped, DeviceChecked
from orchestrator.model.status import FAILURES, Status
from orchestrator.model.versions import first_unmet
from orchestrator.schedule.barrier import Barrier
from orchestrator.schedule.core import Core, Output
from orchestrator.schedule.firmware import running_label
from orchestrator.schedule.state import Backlog, HostState, Phase, Policy, Slot, Task
from workloads.units import format_duration

TRIES_ON_ERROR = 3
RESETS = 3
REST_S = 1.0  # between resets
BUSY_RETRY_S = 1.0
LOST_RETRY_S = (0.5, 10.0)  # at first, and at most
NEVER_REACHED_S = 30.0  # a device whose guard never started is not waited for like a host that reboots
STOPPED = "the run was stopped"


class Scheduler:
    """Every method returns what to do, in order: a record is journalled before any order that follows it."""

    def __init__(self, policy: Policy) -> None:
        self.slots: dict[str, Slot] = {}
        self._core = Core(policy)
        self._barrier = Barrier(self._core)
        self._policy, self._experiment = policy, policy.experiment
        self._unfinished: set[HostState] = set()
        self._failures = 0
        self._halt: str | None = None  # why no further attempt starts
        self._at_once = False

    @property
    def finished(self) -> bool:
        return not self._unfinished

    def add_host(self, name: str, backlogs: list[Backlog], now_s: float) -> list[Output]:
        core, host = self._core, HostState(name)
        core.now_s = now_s
        self._unfinished.add(host)
        restoring = self._policy.flash and self._experiment.lab.hosts[name].restore
        for backlog in backlogs:
            slot = Slot(backlog.device, host, {}, backlog.unheard, backlog.unheard_task, backlog.needs_reset)
            for task in backlog.tasks:
                slot.queues.setdefault(task.cell.firmware, deque()).append(task)
            self.slots[slot.device.id] = slot
            host.slots.append(slot)
            if self._halt:
                core.take_out(slot, self._halt)
            elif backlog.tasks or backlog.unheard or backlog.needs_reset or backlog.quarantined or restoring:
                core.acquire(slot)
        return self._settle(host)

    def handle(self, event: Answer | Progress, now_s: float) -> list[Output]:
        core, slot = self._core, self.slots[event.device]
        core.now_s = now_s
        match event:
            case Progress():
                self._progress(slot, event)
            case _ if slot.phase in (Phase.FLASHING, Phase.POWER_CYCLING):
                self._barrier.answer(slot, event)
            case Ended():
                self._ended(slot, event)
            case Acquired():
                self._acquired(slot, event)
            case Checked():
                self._checked(slot, event)
            case Busy():
                self._wait(slot, f"busy: held by {event.holder}", self._experiment.timeouts.busy_s, BUSY_RETRY_S)
            case Refused():
                core.take_out(slot, event.reason)
                core.enter(slot, Phase.PARKED)
            case Lost() if slot.phase is not Phase.RELEASING:
                self._lost(slot, event.reason)
            case _:
                assert isinstance(event, Released | Lost)
                core.enter(slot, Phase.PARKED)
        return self._settle(slot.host)

    def tick(self, now_s: float) -> list[Output]:
        core, outputs = self._core, []
        core.now_s = now_s
        while sleeper := core.pop_due():
            if isinstance(sleeper, Slot):
                self._wake(sleeper)
            outputs += self._settle(sleeper.host if isinstance(sleeper, Slot) else sleeper)
        return outputs

    def stop(self, now_s: float, *, at_once: bool = False) -> list[Output]:
        """End the run at the next piece, leaving devices recovered; or at once, leaving that to `resume`."""
        self._core.now_s, self._core.interrupted = now_s, True
        self._halt, self._at_once = STOPPED, self._at_once or at_once
        for slot in self.slots.values():
            self._withdraw(slot, STOPPED, self._at_once)
        return self._settle(*self._unfinished)

    def hand_over(self, device: str, now_s: float, *, at_once: bool = False) -> list[Output]:
        """Give one device up at its next piece. The others go on."""
        self._core.now_s, slot = now_s, self.slots[device]
        slot.handed_over = True
        self._withdraw(slot, f"device {device} was handed over by `gridsoak stop`", at_once)
        return self._settle(slot.host)

    def _settle(self, *hosts: HostState) -> list[Output]:
        for host in hosts:
            self._barrier.advance(host)
            if host.finished:
                self._unfinished.discard(host)
        outputs, self._core.outputs = self._core.outputs, []
        return outputs

    def _withdraw(self, slot: Slot, reason: str, at_once: bool) -> None:
        self._core.take_out(slot, reason)
        if slot.phase is Phase.RUNNING:
            self._core.outputs.append(Stop(slot.device.id, at_once))
        elif slot.phase is Phase.WAITING:
            self._core.enter(slot, Phase.PARKED)
        elif slot.phase is Phase.RESTING and at_once:
            self._core.release(slot)

    def _wake(self, slot: Slot) -> None:
        if slot.phase is Phase.RESTING:
            self._core.enter(slot, Phase.RESETTING, Reset(slot.device.id, slot.label))
        elif slot.host.to_power_cycle:
            self._core.enter(slot, Phase.PARKED)
        else:
            self._core.acquire(slot)

    def _wait(self, slot: Slot, why: str, limit_s: float, retry_s: float) -> None:
        core = self._core
        if slot.waiting_since_s is None:
            slot.waiting_since_s = core.now_s
        left_s = slot.waiting_since_s + limit_s - core.now_s
        if self._halt:
            core.take_out(slot, self._halt)
        elif left_s <= 0:
            core.take_out(slot, f"{why}; gave up after {format_duration(limit_s)}")
        slot.note = "" if slot.out else why
        core.enter(slot, Phase.PARKED if slot.out else Phase.WAITING)
        if not slot.out:
            core.wake_in(slot, min(retry_s, left_s))

    def _lost(self, slot: Slot, cause: str) -> None:
        why = f"host {slot.host.name} was lost: {cause}"
        if task := slot.running:
            guess = Outcome(task.cell.id, task.next_attempt - 1, Status.ERROR, why, host_lost=True)
            outcome = slot.failure or replace(guess, iterations_done=slot.done)
            if not slot.failure:
                self._core.outputs.append(AttemptEnded(outcome, provisional=True))
            owed = task.times
            self._account(slot, task, outcome)
            slot.running, slot.unheard = None, outcome
            slot.unheard_task = task if task.times == owed else None
        limit_s = self._experiment.timeouts.lost_s
        waited_s = 0 if slot.waiting_since_s is None else self._core.now_s - slot.waiting_since_s
        retry_s = min(max(LOST_RETRY_S[0], waited_s / 4), LOST_RETRY_S[1])
        self._wait(slot, why, limit_s if slot.acquired_before else min(limit_s, NEVER_REACHED_S), retry_s)

    def _acquired(self, slot: Slot, event: Acquired) -> None:
        slot.acquired_before, slot.note, slot.last_flash = True, "", event.last_flash
        guess, kept = slot.unheard, event.kept
        if guess and kept and (kept.cell_id, kept.attempt) == (guess.cell_id, guess.attempt):
            self._import(slot, guess, kept)
        slot.unheard = slot.unheard_task = None
        self._note_firmware(slot, event.firmware, None)
        if self._at_once or (slot.out and not slot.needs_reset):
            self._core.release(slot)
        else:
            self._core.enter(slot, Phase.CHECKING, Check(slot.device.id, slot.label))

    def _import(self, slot: Slot, guess: Outcome, kept: Outcome) -> None:
        """The host saw how an attempt ended while the driver could not."""
        if kept.status is Status.INTERRUPTED:  # then only the driver knows why
            kept = replace(kept, status=guess.status, reason=guess.reason, host_lost=guess.host_lost)
        self._core.outputs.append(AttemptEnded(kept))
        slot.needs_reset = kept.needs_reset
        if slot.unheard_task and kept.status is not Status.ERROR:
            slot.unheard_task.errors = 0
            self._account(slot, slot.unheard_task, kept)

    def _note_firmware(self, slot: Slot, observed: str | None, error: str | None) -> None:
        flash = slot.last_flash
        trusted = flash.label if flash and flash.run_id == self._policy.run_id else None
        if not slot.host.flashed:
            trusted = self._policy.assumed_firmware or trusted
        slot.firmware, slot.firmware_error = observed, error
        slot.label = None if error else running_label(self._experiment.firmware, observed, trusted)

    def _checked(self, slot: Slot, event: Checked) -> None:
        core, was_reset = self._core, slot.phase is Phase.RESETTING
        core.outputs.append(DeviceChecked(event.device, event.fault, event.firmware, event.versions, event.reset))
        if event.fault is None:
            slot.versions = event.versions | ({"firmware": event.firmware} if event.firmware else {})
            self._note_firmware(slot, event.firmware, event.firmware_error)
            slot.needs_reset &= not was_reset
        if event.fault is None and not slot.needs_reset:
            slot.resets_in_vain, slot.power_cycled, slot.waiting_since_s = 0, False, None
            self._next(slot)
        elif self._at_once:
            core.release(slot)
        elif not (was_reset or slot.power_cycled):
            core.enter(slot, Phase.RESETTING, Reset(event.device, slot.label))
        else:
            self._still_sick(slot, event)

    def _still_sick(self, slot: Slot, event: Checked) -> None:
        core = self._core
        slot.resets_in_vain += 1
        if slot.power_cycled:
            core.quarantine(slot, f"{RESETS} resets and a power cycle in vain: {event.fault}")
        elif slot.resets_in_vain < RESETS:
            core.enter(slot, Phase.RESTING)
            core.wake_in(slot, REST_S)
            return
        else:
            tried = f"{RESETS} resets in vain" if event.reset else "unhealthy, and the lab gives no `reset`"
            slot.fault = f"{tried}: {event.fault}"
            if self._experiment.stack(slot.host.name, slot.label).commands.power_cycle and not slot.out:
                slot.host.to_power_cycle.append(slot)
            else:
                core.quarantine(slot, slot.fault)
        core.release(slot)

    def _progress(self, slot: Slot, event: Progress) -> None:
        slot.done = event.done
        if event.failure and event.failure != slot.failure:
            slot.failure = event.failure
            self._core.outputs.append(AttemptEnded(event.failure, provisional=True))

    def _ended(self, slot: Slot, event: Ended) -> None:
        core, task, outcome = self._core, slot.running, event.outcome
        assert task
        core.outputs.append(AttemptEnded(outcome))
        slot.running = None
        self._account(slot, task, outcome)
        if event.unkillable:
            core.quarantine(slot, event.unkillable)
            core.release(slot)
        elif self._at_once:
            core.release(slot)
        elif event.holder or event.leaving:
            core.acquire(slot)
        elif outcome.needs_reset or outcome.status not in (Status.PASSED, Status.INTERRUPTED):
            core.enter(slot, Phase.CHECKING, Check(slot.device.id, slot.label))
        else:
            self._next(slot)

    def _account(self, slot: Slot, task: Task, outcome: Outcome) -> None:
        """Count an attempt against what its cell is owed."""
        slot.needs_reset = outcome.needs_reset
        workload = self._experiment.workloads[task.cell.workload]
        task.errors = task.errors + 1 if outcome.status in (Status.ERROR, Status.INTERRUPTED) else 0
        if outcome.status is Status.INTERRUPTED and workload.builtin:
            task.iterations = max(1, task.iterations - (outcome.iterations_done or 0))
        if task.errors == TRIES_ON_ERROR:
            task.times = 0
        elif not task.errors:
            task.times, task.iterations = max(0, task.times - 1), workload.iterations
        self._failures += outcome.status in FAILURES
        limit = self._policy.max_failures
        if limit and self._failures >= limit and not self._halt:
            self._halt = f"the run reached --max-failures {limit}"
            for each in self.slots.values():  # what is running finishes, and hosts are restored
                self._core.skip(each, each.queues, self._halt)

    def _next(self, slot: Slot) -> None:
        core, label = self._core, slot.label
        # Where firmware is no axis, cells are queued under None and run on whatever is there.
        queue = slot.queues.get(label if "firmware" in self._experiment.axes else None)
        while queue and not slot.host.to_power_cycle:
            task = queue[0]
            cell = task.cell
            if not task.times:
                queue.popleft()
            elif unmet := first_unmet(self._experiment.workloads[cell.workload].requires, slot.versions):
                core.outputs.append(CellsSkipped((queue.popleft().cell.id,), Status.UNSUPPORTED, unmet))
            else:
                flash = slot.last_flash
                ours = flash and (flash.run_id, flash.label) == (self._policy.run_id, label)
                core.outputs.append(
                    AttemptStarted(cell.id, task.next_attempt, flash.sha256 if flash and ours else None)
                )
                launch = Launch(slot.device.id, cell.id, task.next_attempt, cell.point, cell.repeat, task.iterations)
                core.enter(slot, Phase.RUNNING, launch)
                slot.running, slot.done, slot.failure = task, None, None
                task.next_attempt += 1
                return
        core.release(slot)
