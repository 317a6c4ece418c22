"""One device's life between attempts: its lease, checks and recovery. Each sequence ends at READY or PARKED."""

from dataclasses import replace
from itertools import dropwhile

from orchestrator.model.cell import Outcome
from orchestrator.model.events import (
    Acquired,
    Answer,
    Busy,
    Checked,
    Cordoned,
    Ended,
    Lost,
    Prepared,
    Progress,
    Refused,
    Released,
    WentOn,
)
from orchestrator.model.firmware import running_label
from orchestrator.model.orders import LINGERED, Stop
from orchestrator.model.records import AttemptEnded, AttemptStarted, CheckNotMade, DeviceCordoned, HostLost
from orchestrator.model.status import FAILURES, Status
from orchestrator.schedule.core import REST_S, Core
from orchestrator.schedule.state import Phase, Slot
from orchestrator.workloads import units

BUSY_RETRY_S = 1.0
LOST_RETRY_S = (0.5, 10.0)  # at first, and at most
NEVER_REACHED_S = 30.0  # a device whose guard never started is not waited for like a host that reboots
FINISH_FIRST_S = 30.0  # how long an attempt that can't resume may go on before a reset of its host stops it


class Life:
    def __init__(self, core: Core) -> None:
        self._core, self._experiment = core, core.experiment
        self._failures: set[tuple[str, int]] = set()  # the attempts that count towards --max-failures

    def answer(self, slot: Slot, event: Answer | Progress | WentOn) -> None:
        match event:
            case WentOn():
                self._went_on(slot, event.outcome)
            case Progress():
                slot.done, attempt = event.done, slot.history.last_attempt
                known = attempt and attempt.part(slot.device.id)
                if event.failure and attempt and event.failure != (known and known.outcome):
                    self._record(slot, event.failure, provisional=True)
            case Ended():
                self._ended(slot, event)
            case Acquired():
                self._acquired(slot, event)
            case Checked():
                self._checked(slot, event)
            case Prepared(was_stopped=True) if not (slot.out or self._core.halt):
                self._core.acquire(slot)  # the answer will show why it was stopped
            case Prepared():
                self._core.enter(slot, Phase.READY)
            case Cordoned():
                self._core.enter(slot, Phase.PARKED)
                self._core.note_cordons(slot.host, event.cordons)
            case Busy():
                slot.unsure &= event.ours
                slot.recovery.was_reset_first &= event.ours
                self._wait(slot, f"busy: held by {event.holder}", self._experiment.timeouts.busy_s, BUSY_RETRY_S)
            case Refused():
                slot.unsure = False
                self._refused(slot, event.reason)
            case Lost() if slot.phase is not Phase.RELEASING:
                self._lost(slot, event)
            case _:
                assert isinstance(event, Released | Lost)
                self._core.enter(slot, Phase.PARKED)

    def wake(self, slot: Slot) -> None:
        core = self._core
        if slot.phase is Phase.RESTING:
            core.enter(slot, Phase.RESETTING, slot.next_reset())
        elif slot.phase is Phase.RUNNING and slot.lingers and not slot.host.recovering:
            core.emit(Stop(slot.device.id, now=True, reason=LINGERED))
        elif slot.phase is Phase.RUNNING:
            slot.giving_way = True
            core.emit(Stop(slot.device.id, reason="it gave way to a reset of its host"))
        elif slot.phase is Phase.WAITING and slot.host.recovering:
            core.enter(slot, Phase.PARKED)
        elif slot.phase is Phase.WAITING:
            core.acquire(slot)

    def is_confirming(self, slot: Slot) -> bool:
        """Return whether a handed-over device may still be in use by a lost guard. Only a new lease rules that out."""
        return slot.handed_over and slot.unsure and not (slot.given_up or self._core.interrupted)

    def reset(self, slot: Slot, *, whole_host: bool = False, can_wait: bool = False) -> None:
        """Reset the device. If that takes the whole host, other attempts are stopped for it, unless it `can_wait`."""
        core = self._core
        if not (whole_host or self.reset_takes_host(slot)):
            core.enter(slot, Phase.RESETTING, slot.next_reset())
            return
        core.release(slot)
        slot.host.to_reset.append(slot)
        for each in () if can_wait else slot.host.slots:
            if each.running and each.wake_s is None and not each.giving_way:
                resumes = self._experiment.workloads[each.running.point["workload"]].builtin
                core.wake_in(each, 0 if resumes else FINISH_FIRST_S)

    def reset_takes_host(self, slot: Slot) -> bool:
        return self._experiment.lab.hosts[slot.host.name].reset_scope == "host"

    def _wait(self, slot: Slot, why: str, limit_s: float, retry_s: float) -> None:
        core = self._core
        if slot.waiting_since_s is None:
            slot.waiting_since_s = core.now_s
        left_s = slot.waiting_since_s + limit_s - core.now_s
        if core.halt:
            core.take_out(slot, core.halt)
        elif left_s <= 0:
            core.take_out(slot, f"{why}; gave up after {units.format_duration(limit_s)}")
        slot.given_up = left_s <= 0
        waits = not slot.out or self.is_confirming(slot)
        slot.note = why if waits else ""
        core.enter(slot, Phase.WAITING if waits else Phase.PARKED)
        if waits:
            core.wake_in(slot, min(retry_s, left_s))

    def _refused(self, slot: Slot, reason: str) -> None:
        """Take the device out after a refusal. Only a person can mend the cause, so no reset or power cycle follows."""
        core = self._core
        if slot.phase is Phase.RESETTING and slot.seems_sick:
            core.quarantine(slot, f"{slot.seems_sick}; it could not be reset: {reason}")
        elif slot.phase in (Phase.CHECKING, Phase.RESETTING):
            reason = f"it could not be {'checked' if slot.phase is Phase.CHECKING else 'reset'}: {reason}"
            core.emit(CheckNotMade(slot.device.id, reason))
            slot.lacks_tools = slot.phase is Phase.CHECKING and not (slot.out or slot.state.needs_reset)
        core.take_out(slot, reason)
        core.enter(slot, Phase.PARKED)

    def _lost(self, slot: Slot, event: Lost) -> None:
        core, host = self._core, slot.host
        what = f"host {host.name} was lost" if event.host_lost else "a process of gridsoak's own was lost"
        why, slot.unsure = f"{what}: {event.reason}", slot.unsure or slot.phase is not Phase.ACQUIRING
        self._share_doubt(slot)
        if event.host_lost and slot.acquired_before and not (host.down or any(s.running for s in host.active)):
            core.emit(HostLost(host.name, event.reason))
        host.down |= event.host_lost
        host.prepared.clear()  # a reboot may have removed the folders
        if (launch := slot.running) and core.history.attempt(launch.cell_id, launch.attempt).part(
            slot.device.id
        ) is None:
            guess = Outcome(launch.cell_id, launch.attempt, Status.ERROR, why, host_lost=event.host_lost)
            if core.at_once and not event.host_lost:  # as when a Slurm job's end signals every process
                guess = replace(guess, status=Status.INTERRUPTED, reason=core.interrupted)
            self._record(slot, replace(guess, iterations_done=slot.done), provisional=True)
        slot.running, slot.giving_way = None, False
        limit_s = self._experiment.timeouts.lost_s
        waited_s = 0 if slot.waiting_since_s is None else core.now_s - slot.waiting_since_s
        retry_s = min(max(LOST_RETRY_S[0], waited_s / 4), LOST_RETRY_S[1])
        self._wait(slot, why, limit_s if slot.acquired_before else min(limit_s, NEVER_REACHED_S), retry_s)

    def _share_doubt(self, slot: Slot) -> None:
        for name in slot.job.leased_by(slot) if slot.job else ():
            self._core.slots[name].unsure = slot.unsure

    def _acquired(self, slot: Slot, event: Acquired) -> None:
        core = self._core
        slot.unsure = slot.host.down = False
        self._share_doubt(slot)
        slot.acquired_before, slot.note, slot.last_flash = True, "", event.last_flash
        if slot.history.cordon and not slot.out:
            core.emit(DeviceCordoned(slot.device.id, None))
        core.note_cordons(slot.host, event.cordons)
        slot.endpoint = event.address, event.port
        self._take_in_kept(slot, [*(outcome for outcome, _ in event.kept_before), *filter(None, [event.kept])])
        self._note_firmware(slot, event.firmware, None)
        if core.at_once or (slot.out and not (slot.state.needs_reset or slot.state.unchecked)):
            core.release(slot)
        else:
            core.check(slot)

    def _take_in_kept(self, slot: Slot, outcomes: list[Outcome]) -> None:
        """Record the outcomes that the host kept: that of the last attempt, and of the tests that followed it."""
        core, last = self._core, slot.history.last_attempt
        if not last:
            return
        own = list(dropwhile(lambda each: (each.cell_id, each.attempt) != (last.cell.id, last.number), outcomes))
        if (part := last.part(slot.device.id)) and part.provisional:
            guess = part.outcome
            kept = own[0] if own else guess  # where the host knows no more, the guess is final
            if kept.status is Status.INTERRUPTED:  # only the driver knows why it was interrupted
                kept = replace(kept, status=guess.status, reason=guess.reason)
            self._record(slot, replace(kept, host_lost=guess.host_lost and kept.status is guess.status))
            if guess.host_lost and kept.status is not guess.status:
                core.emit(HostLost(slot.host.name, guess.reason or ""))
        for outcome in own[1:]:
            core.emit(AttemptStarted(outcome.cell_id, outcome.attempt, follows=True))
            self._record(slot, outcome)

    def _went_on(self, slot: Slot, outcome: Outcome) -> None:
        assert slot.running
        (following, *later), slot.done = slot.running.then, None
        self._record(slot, outcome)
        self._core.emit(AttemptStarted(following.cell_id, following.attempt, follows=True))
        slot.running = replace(following, then=tuple(later))

    def _note_firmware(self, slot: Slot, observed: str | None, error: str | None) -> None:
        flash = slot.last_flash
        trusted = flash.label if flash and flash.run_id == self._core.history.created.run_id else None
        if not slot.host.flashed:
            trusted = self._core.policy.assumed_firmware or trusted
        slot.firmware, slot.firmware_error = observed, error
        slot.label = None if error else running_label(self._experiment.firmware, observed, trusted)

    def _checked(self, slot: Slot, event: Checked) -> None:
        core, recovery, was_reset = self._core, slot.recovery, slot.phase is Phase.RESETTING
        core.note_check(slot, event, after_reset=was_reset)
        if event.fault is None:
            self._note_firmware(slot, event.firmware, event.firmware_error)
        fault = event.fault or recovery.unopened
        if event.fault is None and not slot.state.needs_reset:
            if not recovery.unopened:  # a check can't see that a device won't open, so only an attempt clears that
                recovery.start_afresh()
            slot.waiting_since_s = None
            core.enter(slot, Phase.READY)
        elif core.at_once:
            core.release(slot)
        elif fault and recovery.power_cycled:
            tried = f"{recovery.resets_name} and a power cycle" if recovery.can_reset else "a power cycle"
            core.quarantine(slot, f"{tried} did not help: {fault}")
            core.release(slot)
        elif recovery.resets_spent and (fault or self.reset_takes_host(slot)):
            core.give_up_resets(slot, event)
            core.release(slot)
        elif event.reset_blocked:  # its neighbours' guards may be the ones that have it open
            self.reset(slot, whole_host=True)
        elif was_reset:
            core.enter(slot, Phase.RESTING)
            core.wake_in(slot, REST_S)
        else:
            self.reset(slot)

    def _ended(self, slot: Slot, event: Ended) -> None:
        core, outcome = self._core, event.outcome
        self._record(slot, outcome)
        slot.running, slot.giving_way = None, False
        core.note_cordons(slot.host, event.cordons)
        if event.unkillable:
            core.quarantine(slot, event.unkillable, sick=True)
            core.release(slot)
        elif core.at_once:
            core.release(slot)
        elif event.holder or event.leaving:
            core.acquire(slot)
        elif outcome.needs_reset or not (event.suite_goes_on or outcome.status in (Status.PASSED, Status.INTERRUPTED)):
            core.check(slot)
        else:
            core.enter(slot, Phase.READY)

    def _record(self, slot: Slot, outcome: Outcome, *, provisional: bool = False) -> None:
        core, recovery = self._core, slot.recovery
        gave_way = slot.giving_way and outcome.status is Status.INTERRUPTED
        attempt = core.history.attempt(outcome.cell_id, outcome.attempt)
        core.emit(AttemptEnded(outcome, provisional, gave_way, True, slot.device.id if attempt.leads else None))
        if recovery.unopened and not outcome.unopened:
            recovery.start_afresh()
        recovery.unopened = outcome.reason if outcome.unopened else None
        if not attempt.outcome:  # other parts of the job are still running
            return
        for strategy in core.strategies:
            strategy.learn(attempt)
        if (limit := core.policy.max_failures) and attempt.outcome.status in FAILURES and not attempt.cell.round:
            is_known = core.history.known_reason(core.history.cells[outcome.cell_id])
            if attempt.driver_number == core.agenda.driver_number and not is_known:
                self._failures.add((outcome.cell_id, outcome.attempt))
            if len(self._failures) >= limit and not core.halt:
                core.halt = f"the run reached --max-failures {limit}"
                for device in core.slots:  # what is running finishes, and hosts are restored
                    core.give_up_device(device, core.halt)
                for order in (each.running for each in core.slots.values() if each.running and each.running.then):
                    suite = self._experiment.workloads[order.point["workload"]].suite
                    if suite and not suite.waits:  # otherwise its process would run all the remaining tests
                        core.emit(Stop(order.device, reason=core.halt))
