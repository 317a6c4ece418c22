"""The scheduler's interface to the driver: hosts join, events and time come in, and records and orders go out."""

from collections.abc import Collection, Iterator, Sequence

from orchestrator.model.device import Inventory
from orchestrator.model.events import Answer, Progress, WentOn
from orchestrator.model.orders import NoteQuarantine, Stop
from orchestrator.results.cells import Track
from orchestrator.schedule.barrier import Barrier
from orchestrator.schedule.core import Core, Emit
from orchestrator.schedule.dispatch import Dispatcher
from orchestrator.schedule.life import Life
from orchestrator.schedule.parts import JobsInParts
from orchestrator.schedule.preparing import Preparer
from orchestrator.schedule.state import HOST_WIDE, HostState, Phase, Policy, Slot
from orchestrator.strategy.agenda import Agenda
from orchestrator.strategy.base import Step, Strategy

STOPPED = "the run was stopped"


class Scheduler:
    """Schedules a run, with no clock and no I/O. Each record is emitted before any order that follows from it."""

    def __init__(self, policy: Policy, agenda: Agenda, strategies: Sequence[Strategy], emit: Emit) -> None:
        self._core = core = Core(policy, agenda, strategies, emit)
        self._life = Life(core)
        self._preparer = Preparer(core)
        self._dispatcher = Dispatcher(core, self._life, self._preparer)
        self._in_parts = JobsInParts(core, self._dispatcher, self._preparer)
        self._barrier = Barrier(core, self._in_parts, self._preparer)
        self.slots = core.slots
        self._hosts: dict[str, HostState] = {}
        self._unfinished: dict[HostState, None] = {}

    @property
    def finished(self) -> bool:
        return not self._unfinished

    def is_free(self, device: str) -> bool | None:
        """Return whether a handed-over device is free: None while it is being freed, and False if that failed."""
        slot = self.slots[device]
        if self._is_in_use(slot) or slot in (*slot.host.to_reset, *slot.host.to_power_cycle):
            return None
        return None if self._life.is_confirming(slot) else not slot.unsure

    def is_disturbed(self, host: str) -> bool:
        return host in self._hosts and self._hosts[host].disturbed

    def unsure_devices(self) -> list[str]:
        """Return the devices on which a process of this run may still be running."""
        return [device for device, slot in self.slots.items() if slot.unsure or self._is_in_use(slot)]

    def steps_left(self, device: str) -> int:
        return sum(strategy.left(track) for strategy in self._core.strategies for track in self._tracks_led(device))

    def steps_ahead(self, device: str) -> Iterator[tuple[Step, float]]:
        """The steps that `steps_left` counts, each with how often the device is likely to take it."""
        tracks = self._tracks_led(device)
        return (each for strategy in self._core.strategies for track in tracks for each in strategy.ahead(track))

    def _tracks_led(self, device: str) -> list[Track]:
        """A job counts for its first member alone."""
        tracks = () if self.slots[device].out else self._core.history.tracks.of(device)
        return [track for track in tracks if track.members[0].id == device]

    def add_host(self, found: Inventory, now_s: float, spared: Collection[str] = ()) -> None:
        """Add a host, using only the devices that the run was planned with. `spared` ones were already handed over."""
        core, host = self._core, self._hosts.setdefault(found.host, HostState(found.host))
        core.now_s, history, present = now_s, core.history, {device.id for device in found.devices}
        planned = history.inventories[found.host]
        host.spared, host.handing_over = set(spared), bool(spared)
        for name in (device.id for device in planned.devices):
            entry = history.devices[name]
            if name not in present:
                core.give_up_device(name, f"device {name} is missing from host {found.host}")
            if planned.missing:
                jobs = (track for track in history.tracks.of(name) if track.is_job)
                core.give_up(core.agenda.owed(jobs), f"it needs all devices of {found.host}; {planned.missing[0]}")
            awaits_outcome = entry.last_attempt and entry.last_attempt.provisional
            if (history.tracks.of(name) or core.experiment.spans_hosts) and (name in present or awaits_outcome):
                self.slots[name] = slot = Slot(entry, host, unsure=name in history.unsure, handed_over=name in spared)
                slot.out = None if name in present else f"device {name} is missing from host {found.host}"
                host.slots.append(slot)
                host.spared.discard(name)
        for slot in host.slots:
            if core.halt or slot.handed_over:
                core.take_out(slot, core.halt or _handed_over(slot))
        restoring = core.policy.flash and core.experiment.lab.hosts[found.host].restore
        for slot in host.slots:
            if not (core.halt or slot.handed_over) and (restoring or core.agenda.has_business_with(slot.device.id)):
                core.acquire(slot)
        self._settle(host)

    def await_hosts(self, is_awaiting: bool) -> None:
        """Say whether more hosts may join. Jobs across hosts wait until none can, as only then is their order known."""
        self._core.awaits_hosts = is_awaiting
        self._settle(*self._barrier.waiting)

    def give_up_host(self, host: str, reason: str) -> None:
        core = self._core
        devices = core.history.inventories[host].devices if host in core.history.inventories else ()
        tracks = dict.fromkeys(track for device in devices for track in core.history.tracks.of(device.id))
        core.give_up(core.agenda.owed(tracks), f"host {host} was not reached: {reason}")
        self._settle()

    def handle(self, event: Answer | Progress | WentOn, now_s: float) -> None:
        self._core.now_s, slot = now_s, self.slots[event.device]
        if isinstance(event, Progress | WentOn):
            self._life.answer(slot, event)
        elif slot.phase in HOST_WIDE:
            self._barrier.answer(slot, event)
        elif slot.phase is Phase.NOTING:
            self._core.enter(slot, Phase.PARKED)
        elif slot.phase is Phase.DISCARDING:
            self._preparer.discarded(slot, event)
        else:
            if slot.phase is Phase.PREPARING:
                self._preparer.answer(slot, event)
            self._life.answer(slot, event)
        self._settle(slot.host)
        if self._barrier.waiting and not isinstance(event, Progress):
            self._settle(*self._barrier.waiting)

    def tick(self, now_s: float) -> None:
        self._core.now_s = now_s
        while sleeper := self._core.pop_due():
            if isinstance(sleeper, Slot):
                self._life.wake(sleeper)
            self._settle(sleeper.host if isinstance(sleeper, Slot) else sleeper, *self._barrier.waiting)

    def stop(self, now_s: float, *, at_once: bool = False, reason: str = STOPPED) -> None:
        """End the run at the next piece, leaving devices recovered; or at once, leaving that to `resume`."""
        core = self._core
        core.now_s, core.interrupted, core.halt, core.at_once = now_s, reason, reason, core.at_once or at_once
        for slot in self.slots.values():
            self._withdraw(slot, reason, core.at_once)
        self._settle(*self._unfinished)

    def hand_over(self, device: str, now_s: float, *, at_once: bool = False) -> None:
        """Give one device up at its next piece. The others go on."""
        self._core.now_s, slot = now_s, self.slots[device]
        slot.handed_over = slot.host.handing_over = True
        self._withdraw(slot, _handed_over(slot), at_once)
        for lead in (lead for lead in (slot.job.launches if slot.job else ()) if lead is not slot):
            if lead.phase is Phase.RUNNING:
                self._core.emit(Stop(lead.device.id, at_once, _handed_over(slot)))
            elif lead.phase is Phase.WAITING and not lead.unsure:
                self._core.enter(lead, Phase.PARKED)
        self._settle(slot.host)

    def spare(self, host: str, device: str) -> None:
        """Hand over a device that has no work, so that nothing is done to its whole host."""
        if host in self._hosts:
            self._hosts[host].spared.add(device)

    def _is_in_use(self, slot: Slot) -> bool:
        return slot.phase is not Phase.PARKED or slot.job is not None or slot.host.disturbed

    def _settle(self, *hosts: HostState) -> None:
        for host in hosts:
            self._settle_one(host)
        while woken := self._in_parts.to_wake():
            for host in woken:
                self._settle_one(host)

    def _settle_one(self, host: HostState) -> None:
        self._in_parts.follow(host)
        self._dispatcher.advance(host)
        for slot in host.slots if host.handing_over else ():
            if self._life.is_confirming(slot) and not self._is_in_use(slot):
                self._core.acquire(slot)
        self._note_quarantines(host)
        self._barrier.advance(host)
        self._note_quarantines(host)
        if host.finished and not (host.active or host.recovering):
            self._unfinished.pop(host, None)
        else:
            self._unfinished[host] = None

    def _note_quarantines(self, host: HostState) -> None:
        for slot in [slot for slot in host.unnoted if slot.phase is Phase.PARKED and not slot.held_by]:
            if not (host.disturbed or host.down or slot.handed_over or self._core.at_once):
                self._core.enter(slot, Phase.NOTING, NoteQuarantine(slot.device.id, host.unnoted.pop(slot)))

    def _withdraw(self, slot: Slot, reason: str, at_once: bool) -> None:
        self._core.take_out(slot, reason)
        if slot.phase in (Phase.RUNNING, Phase.PREPARING):
            self._core.emit(Stop(slot.device.id, at_once, None if slot.handed_over or reason == STOPPED else reason))
        elif slot.phase is Phase.WAITING and not self._life.is_confirming(slot):
            self._core.enter(slot, Phase.PARKED)
        elif slot.phase is Phase.RESTING and at_once:
            self._core.release(slot)


def _handed_over(slot: Slot) -> str:
    return f"device {slot.device.id} was handed over by `gridsoak stop`"
