"""What happens to a host once all its devices are parked: a reset, a power cycle, a flash, or the end."""

from orchestrator.model.events import Answer, Busy, Checked, Flashed, Lost, Refused
from orchestrator.model.firmware import flash_order, why_flash_is_needed
from orchestrator.model.orders import Flash, PowerCycle
from orchestrator.model.records import FlashEnded, FlashStarted, HostLeft
from orchestrator.schedule.core import REST_S, Core
from orchestrator.schedule.parts import JobsInParts
from orchestrator.schedule.preparing import Preparer
from orchestrator.schedule.state import HostState, Phase, Slot
from orchestrator.workloads import units

BUSY_RETRY_S = 2.0
FLASH_TRIES = 3  # only a flash whose answer was lost is tried again, never one that failed


class Barrier:
    def __init__(self, core: Core, in_parts: JobsInParts, preparer: Preparer) -> None:
        self._core, self._in_parts, self._preparer = core, in_parts, preparer
        self.waiting: dict[HostState, None] = {}  # hosts that wait for another host's spread cell or job to end

    def advance(self, host: HostState) -> None:
        core = self._core
        self.waiting.pop(host, None)
        self._in_parts.idle.pop(host, None)
        if host.active or (host.wake_s is not None and not core.interrupted):
            return
        if host.to_reset:
            self._reset(host)
        elif host.to_power_cycle:
            self._power_cycle(host)
        elif not (host.finished or host in self._in_parts.work_of):
            ways_on = (
                self._call_back,
                self._join_a_job,
                self._waits_for_others,
                self._flash_next,
                self._waits_for_peers,
                self._preparer.discard,
            )
            if not any(goes_on(host) for goes_on in ways_on):
                self._finish(host)

    def answer(self, slot: Slot, event: Answer) -> None:
        """Handle the answer to a flash, reset or power cycle that `slot` carried out for its whole host."""
        core, host, phase = self._core, slot.host, slot.phase
        label, host.flashing, host.flash_pid = host.flashing, None, None
        core.enter(slot, Phase.PARKED)
        if isinstance(event, Busy) and phase is Phase.RESETTING_HOST and slot.recovery.precaution:
            event = Refused(event.device, event.holder)  # a first reset is optional, so the host does not wait
        if isinstance(event, Busy):
            what = f"flash of {label}" if label else "reset" if phase is Phase.RESETTING_HOST else "power cycle"
            if not (refusal := self._wait(host, event, what)):
                return
            event = refusal
        host.busy_since_s = None
        for each in host.slots if not isinstance(event, Refused) else ():
            each.unsure = isinstance(event, Lost)
        if label is not None:
            self._after_flash(host, label, event)
        elif phase is Phase.RESETTING_HOST:
            self._after_reset(slot, event)
        else:
            self._after_power_cycle(host, event.reason if isinstance(event, Refused) else None)

    def _wait(self, host: HostState, event: Busy, what: str) -> Refused | None:
        core = self._core
        host.busy_since_s = core.now_s if host.busy_since_s is None else host.busy_since_s
        limit_s = core.experiment.timeouts.busy_s
        if core.interrupted and host.recovering:
            return Refused(event.device, f"{core.interrupted} while {event.holder} had the host")
        if core.now_s - host.busy_since_s >= limit_s:
            return Refused(event.device, f"the host was held for {units.format_duration(limit_s)} by {event.holder}")
        for slot in host.slots:
            slot.note = f"the {what} waits for {event.holder}"
        core.wake_in(host, min(BUSY_RETRY_S, limit_s))
        return None

    def _reset(self, host: HostState) -> None:
        core, slot = self._core, host.to_reset[0]
        if core.at_once:  # the host remembers that a reset is owed
            host.to_reset.clear()
        elif refusal := self._handed_over(host, but=slot) or host.blocked:
            self._after_reset(slot, Refused(slot.device.id, refusal))
        else:
            core.enter(slot, Phase.RESETTING_HOST, slot.next_reset(whole_host=True))
        self.advance(host)

    def _after_reset(self, slot: Slot, event: Answer) -> None:
        core, host = self._core, slot.host
        precaution, slot.recovery.precaution = slot.recovery.precaution, False
        for each in host.slots:  # if this one was refused, the other devices' first resets would be too
            each.recovery.was_reset_first = True
        if isinstance(event, Refused) and not precaution:
            core.quarantine(slot, f"it needs a reset, which takes its whole host: {event.reason}")
        elif isinstance(event, Lost):
            slot.recovery.failed_resets += 1
        elif isinstance(event, Checked):
            core.note_check(slot, event, after_reset=True)
            for each in host.slots:
                each.recovery.can_reset = slot.recovery.can_reset
            if event.fault and not slot.recovery.resets_spent:
                core.wake_in(host, REST_S)
                return
            if event.fault:
                core.give_up_resets(slot, event)
        host.to_reset.remove(slot)
        if not host.recovering:
            self._wake(host)

    def _power_cycle(self, host: HostState) -> None:
        if refusal := self._refusal(host):
            self._after_power_cycle(host, refusal)
            self.advance(host)
        else:
            slot = host.to_power_cycle[0]
            self._core.enter(slot, Phase.POWER_CYCLING, PowerCycle(slot.device.id, slot.label))

    def _after_power_cycle(self, host: HostState, refusal: str | None) -> None:
        # A lost answer counts as done: cutting a host's power ends the guard that did it.
        for slot in host.to_power_cycle:
            if refusal:
                self._core.quarantine(slot, f"{slot.recovery.fault}; no power cycle: {refusal}")
            else:
                slot.recovery.power_cycled = host.down = True
        host.to_power_cycle.clear()
        self._wake(host)

    def _refusal(self, host: HostState) -> str | None:
        return self._core.interrupted or self._handed_over(host) or host.blocked

    def _handed_over(self, host: HostState, but: Slot | None = None) -> str | None:
        found = [slot.device.id for slot in host.slots if slot.handed_over and slot is not but]
        found += sorted(host.spared)
        return f"it would disturb {found[0]}, which was handed over" if found else None

    def _call_back(self, host: HostState) -> bool:
        """Reacquire the parked devices that their neighbours' results have given more work. True if any is active."""
        core = self._core
        for slot in host.slots:
            if core.next_step(slot) or (not slot.acquired_before and self._wanted_labels([slot])):
                core.acquire(slot)
        return bool(host.active)

    def _join_a_job(self, host: HostState) -> bool:
        """Bring the host to its next job in parts, flashing it first if need be. Return whether it is kept busy."""
        core, in_parts = self._core, self._in_parts
        while step := in_parts.first(host):
            label, members = step.cell.firmware, {device.id for device in step.cell.members}
            own = [slot for slot in host.slots if slot.device.id in members and not slot.out]
            if unseen := [slot for slot in own if not slot.acquired_before or core.lacks_its_reset(slot)]:
                for slot in unseen:
                    core.acquire(slot)
                return True
            if not (label and (off_label := [slot for slot in own if slot.label != label])):
                in_parts.offer(host, step)
                return True
            if self._flash(host, label):
                return True
            entries = (
                entry for track in in_parts.tracks(host) for entry in track.cells if entry.cell.firmware == label
            )
            core.give_up(filter(core.agenda.may_run, entries), f"{host.name}: {self._why_not(off_label[0], label)}")
        if in_parts.may_get_more():
            in_parts.idle[host] = None
        return host in in_parts.idle

    def _waits_for_others(self, host: HostState) -> bool:
        """Return whether the host must wait, on its firmware, to retry a spread point that may fail on another host."""
        core = self._core
        if core.halt or not any(workload.spread for workload in core.experiment.workloads.values()):
            return False
        own = {slot.device.id for slot in host.slots if not slot.out}
        pools = (core.history.cells[slot.running.cell_id].pool for slot in core.slots.values() if slot.running)
        entries = [entry for pool in pools if pool for entry in pool.entries if entry.cell.members[0].id in own]
        on_its_label = any(core.label_of(entry.track) == entry.cell.firmware for entry in entries)
        if on_its_label or (entries and not self._wanted_labels(host.slots)):
            self.waiting[host] = None
        return host in self.waiting

    def _waits_for_peers(self, host: HostState) -> bool:
        """Return whether the host must wait for other hosts' jobs, which may show it to be slow and bring it trials."""
        core = self._core
        if core.halt or not (core.experiment.isolate and core.experiment.jobs):
            return False
        others = (slot for slot in core.slots.values() if slot.host is not host and not slot.host.finished)
        # A host that waits too has run all that it can, though it may owe a job that a search does not ask for.
        at_work = (slot for slot in others if slot.host not in self.waiting)
        tracks = (track for slot in at_work for track in core.tracks(slot) if track.is_job)
        jobs = (entry for track in tracks for entry in track.cells if not entry.cell.round)
        if core.awaits_hosts or any(entry.is_running or core.agenda.owes_verdict(entry) for entry in jobs):
            self.waiting[host] = None
        return host in self.waiting

    def _wanted_labels(self, slots: list[Slot]) -> set[str | None]:
        core = self._core
        tracks = (track for slot in slots if not (slot.out or core.halt) for track in core.tracks(slot))
        return {step.cell.firmware for track in tracks if (step := core.step_on(track))}

    def _flash_next(self, host: HostState) -> bool:
        """Order the next flash, if there is one to make. Cells that no flash will serve are given up."""
        core = self._core
        while labels := flash_order(core.experiment, host.name, self._wanted_labels(host.slots)):
            # A device that still wants the label that it was just given has not taken it.
            label = host.last_flashed if host.last_flashed in labels else labels[0]
            if self._flash(host, label):
                return True
            for track in dict.fromkeys(track for slot in host.slots for track in core.tracks(slot)):
                members = [core.slots[device.id] for device in track.members if device.id in core.slots]
                slot = next((each for each in members if each.label != label), members[0])
                cells = (e for e in track.cells if e.cell.firmware == label and core.agenda.may_run(e))
                core.give_up(cells, self._why_not(slot, label))
            if self._call_back(host):  # a search may make do with another build
                return True
        restore = core.experiment.lab.hosts[host.name].restore
        is_due = restore and any(slot.label != restore for slot in _reachable(host))
        return bool(restore and is_due and self._flash(host, restore))

    def _flash(self, host: HostState, label: str) -> bool:
        core = self._core
        if not core.policy.flash or label in host.refused or label == host.last_flashed:
            return False
        if refusal := self._refusal(host):
            host.refused[label] = f"firmware {label} was not flashed: {refusal}"
            return False
        if host.busy_since_s is None:
            core.emit(FlashStarted(host.name, label))
        slot, host.flashing = _reachable(host)[0], label
        core.enter(slot, Phase.FLASHING, Flash(slot.device.id, label))
        return True

    def _why_not(self, slot: Slot, label: str) -> str:
        if label == slot.host.last_flashed:
            read_back = slot.firmware or f"nothing ({slot.firmware_error})"
            return f"firmware {label} was flashed, but the device reads back {read_back}"
        return slot.host.refused.get(label) or why_flash_is_needed(self._core.experiment.firmware, label, slot.firmware)

    def _after_flash(self, host: HostState, label: str, event: Answer) -> None:
        core = self._core
        match event:
            case Refused():
                host.refused[label] = f"firmware {label} was not flashed: {event.reason}"
                core.emit(FlashEnded(host.name, label, refusal=event.reason))
            case Flashed(failure=str(failure)):
                host.blocked = failure
                core.emit(FlashEnded(host.name, label, failure))
                for slot in host.slots:
                    core.take_out(slot, failure)
            case Flashed():
                host.last_flashed, host.flashed = label, True
                core.emit(FlashEnded(host.name, label))
                self._read_back(host)
            case _:  # the flash was lost, and the host's own notes will say what became of it
                assert isinstance(event, Lost)
                host.last_flashed, host.flashed = None, True
                host.flash_tries[label] = host.flash_tries.get(label, 0) + 1
                if host.flash_tries[label] == FLASH_TRIES:
                    host.refused[label] = f"firmware {label} could not be flashed: {event.reason}"
                self._read_back(host)

    def _read_back(self, host: HostState) -> None:
        for slot in host.slots:
            slot.label = slot.firmware = None
        self._wake(host)

    def _wake(self, host: HostState) -> None:
        host.busy_since_s = host.wake_s = None
        for slot in _reachable(host):
            self._core.acquire(slot)

    def _finish(self, host: HostState) -> None:
        core = self._core
        host.finished, host.wake_s = True, None
        for slot in host.slots:
            slot.note = ""
            left = "the search stopped at cells without a verdict" if core.experiment.search else "it was left over"
            reason = slot.out or core.halt or left
            core.give_up(core.agenda.owed(core.history.tracks.of(slot.device.id)), reason)
        running = sorted({name for slot in host.slots if (name := slot.label or slot.firmware)})
        if not core.experiment.firmware or not running or host.blocked:
            return
        restore, why = core.experiment.lab.hosts[host.name].restore, None
        if restore and running != [restore]:
            why = self._refusal(host) or self._why_not(host.slots[0], restore)
        core.emit(HostLeft(host.name, " and ".join(running), why))


def _reachable(host: HostState) -> list[Slot]:
    """Return the devices through which the host can be flashed.

    That includes one that the current label's software can't check, so that the host can still be restored.
    """
    return [slot for slot in host.slots if not slot.out or (slot.lacks_tools and not slot.handed_over)]
