"""What happens to a host once all its devices are parked: a power cycle, a flash, or the end."""

from orchestrator.model.events import Answer, Busy, Flashed, Lost, Refused
from orchestrator.model.orders import Flash, PowerCycle
from orchestrator.model.records import FlashEnded, FlashStarted, HostLeft
from orchestrator.schedule.core import Core
from orchestrator.schedule.firmware import flash_order, why_flash_is_needed
from orchestrator.schedule.state import HostState, Phase, Slot
from workloads.units import format_duration

BUSY_RETRY_S = 2.0
FLASH_TRIES = 3  # where the answer was lost. A flash that failed is never tried again


class Barrier:
    def __init__(self, core: Core) -> None:
        self._core = core

    def advance(self, host: HostState) -> None:
        core = self._core
        if host.active or host.finished or (host.wake_s is not None and not core.interrupted):
            return
        if host.to_power_cycle:
            self._power_cycle(host)
        elif not self._flash_next(host):
            self._finish(host)

    def answer(self, slot: Slot, event: Answer) -> None:
        """To a flash or a power cycle that `slot` carried."""
        core, host, flashing = self._core, slot.host, slot.phase is Phase.FLASHING
        core.enter(slot, Phase.PARKED)
        if flashing:
            self._after_flash(host, event)
            return
        refusal = event.reason if isinstance(event, Refused) else None
        self._after_power_cycle(host, f"{event.holder} has a card of the host" if isinstance(event, Busy) else refusal)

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
                self._core.quarantine(slot, f"{slot.fault}; no power cycle: {refusal}")
            else:
                slot.power_cycled, slot.needs_reset = True, False
        host.to_power_cycle.clear()
        self._wake(host)

    def _refusal(self, host: HostState) -> str | None:
        if self._core.interrupted:
            return "the run was stopped"
        handed_over = [slot.device.id for slot in host.slots if slot.handed_over]
        return f"it would disturb {handed_over[0]}, which was handed over" if handed_over else host.blocked

    def _flash_next(self, host: HostState) -> bool:
        """Order the next flash, if there is one to make. Cells that no flash will serve are given up."""
        core = self._core
        present = [slot for slot in host.slots if not slot.out]
        labels = flash_order(core.experiment, host.name, {each for s in present for each in s.wanted_labels()})
        restore = core.experiment.lab.hosts[host.name].restore
        if restore and restore not in labels and any(slot.label != restore for slot in present):
            labels.append(restore)
        for label in labels:
            if core.policy.flash and label not in host.given_up and (refusal := self._refusal(host)):
                host.given_up[label] = f"firmware {label} was not flashed: {refusal}"
            if core.policy.flash and label not in host.given_up:
                if host.busy_since_s is None:
                    core.outputs.append(FlashStarted(host.name, label))
                host.flashing = label
                core.enter(present[0], Phase.FLASHING, Flash(present[0].device.id, label))
                return True
            for slot in present:
                core.skip(slot, [label], self._why_not(slot, label))
        return False

    def _why_not(self, slot: Slot, label: str) -> str:
        if label not in slot.host.given_up:
            return why_flash_is_needed(self._core.experiment.firmware, label, slot.firmware)
        read_back = slot.firmware or f"nothing ({slot.firmware_error})"
        return slot.host.given_up[label] or f"firmware {label} was flashed, but the device reads back {read_back}"

    def _after_flash(self, host: HostState, event: Answer) -> None:
        core, label = self._core, host.flashing
        assert label is not None
        host.flashing = None
        if isinstance(event, Busy):
            host.busy_since_s = core.now_s if host.busy_since_s is None else host.busy_since_s
            limit_s = core.experiment.timeouts.busy_s
            if core.now_s - host.busy_since_s < limit_s:
                for slot in host.slots:
                    slot.note = f"the flash of {label} waits for {event.holder}"
                core.wake_in(host, min(BUSY_RETRY_S, limit_s))
                return
            event = Refused(event.device, f"the host was held for {format_duration(limit_s)} by {event.holder}")
        host.busy_since_s = None
        match event:
            case Refused():
                host.given_up[label] = f"firmware {label} was not flashed: {event.reason}"
                core.outputs.append(FlashEnded(host.name, label, refusal=event.reason))
            case Flashed(failure=str(failure)):
                host.blocked = failure
                core.outputs.append(FlashEnded(host.name, label, failure))
                for slot in host.slots:
                    core.take_out(slot, failure)
            case Flashed():
                host.given_up[label], host.flashed = None, True
                core.outputs.append(FlashEnded(host.name, label))
                self._read_back(host)
            case _:  # the host's own notes will say what became of it
                assert isinstance(event, Lost)
                host.flashed = True
                host.flash_tries[label] = host.flash_tries.get(label, 0) + 1
                if host.flash_tries[label] == FLASH_TRIES:
                    host.given_up[label] = f"firmware {label} could not be flashed: {event.reason}"
                self._read_back(host)

    def _read_back(self, host: HostState) -> None:
        for slot in host.slots:
            slot.label = slot.firmware = None
        self._wake(host)

    def _wake(self, host: HostState) -> None:
        for slot in host.slots:
            if not slot.out:
                self._core.acquire(slot)

    def _finish(self, host: HostState) -> None:
        core = self._core
        host.finished, host.wake_s = True, None
        for slot in host.slots:
            slot.note = ""
        running = sorted({name for slot in host.slots if (name := slot.label or slot.firmware)})
        if not core.experiment.firmware or not running or host.blocked:
            return
        restore, why = core.experiment.lab.hosts[host.name].restore, None
        if restore and running != [restore]:
            why = self._refusal(host) or self._why_not(host.slots[0], restore)
        core.outputs.append(HostLeft(host.name, " and ".join(running), why))
