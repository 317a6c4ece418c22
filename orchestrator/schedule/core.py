"""What the parts of the scheduler share: change a phase, set a timer, ask the strategies, give cells up."""

import heapq
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from orchestrator.model.events import Checked
from orchestrator.model.orders import Acquire, Check, Order, Release
from orchestrator.model.records import CellsSkipped, DeviceChecked, DeviceCordoned, DeviceQuarantined, Record
from orchestrator.model.status import Status
from orchestrator.results.cells import CellHistory, Track
from orchestrator.schedule.state import HostState, Phase, Policy, Slot
from orchestrator.strategy.agenda import Agenda
from orchestrator.strategy.base import Step, Strategy, first_on

Emit = Callable[[Order | Record], None]  # once it returns, a record is in the history, and an order is on its way
REST_S = 1.0  # between resets


class Core:
    def __init__(self, policy: Policy, agenda: Agenda, strategies: Sequence[Strategy], emit: Emit) -> None:
        self.policy, self.agenda, self.strategies, self.emit = policy, agenda, strategies, emit
        self.history, self.experiment = agenda.history, agenda.history.created.experiment
        self.slots: dict[str, Slot] = {}
        self.now_s = 0.0
        self.halt: str | None = None  # why no further attempt starts
        # Set if a person or the budget stopped the run: no more flashes or power cycles.
        self.interrupted: str | None = None
        self.at_once = False  # the stop is immediate, so there are no more resets either
        self.times_given_up = 0
        self.awaits_hosts = False  # more hosts may yet join, and bring jobs for those that have
        self._timers: list[tuple[float, int, Slot | HostState]] = []
        self._serial = itertools.count()

    def enter(self, slot: Slot, phase: Phase, order: Order | None = None) -> None:
        slot.phase, slot.wake_s = phase, None
        (slot.host.active.discard if phase is Phase.PARKED else slot.host.active.add)(slot)
        slot.host.ready.pop(slot, None)
        if phase is Phase.READY:
            slot.host.ready[slot] = slot.away_since_s = None
        if order:
            self.emit(order)

    def acquire(self, slot: Slot) -> None:
        self.enter(slot, Phase.ACQUIRING, Acquire(slot.device.id, slot.job.leased_by(slot) if slot.job else ()))

    def check(self, slot: Slot) -> None:
        self.enter(slot, Phase.CHECKING, Check(slot.device.id, slot.label))

    def release(self, slot: Slot) -> None:
        self.enter(slot, Phase.RELEASING, Release(slot.device.id))

    def let_go(self, slot: Slot) -> None:
        """Release the device, but check it first if it has run since its last check."""
        if slot.state.unchecked and not (slot.host.recovering or self.at_once):
            self.check(slot)
        else:
            self.release(slot)

    def wake_in(self, sleeper: Slot | HostState, delay_s: float) -> None:
        sleeper.wake_s = self.now_s + delay_s
        heapq.heappush(self._timers, (sleeper.wake_s, next(self._serial), sleeper))

    def pop_due(self) -> Slot | HostState | None:
        while self._timers and self._timers[0][0] <= self.now_s:
            wake_s, _, sleeper = heapq.heappop(self._timers)
            if sleeper.wake_s == wake_s:  # otherwise this timer is stale
                sleeper.wake_s = None
                return sleeper
        return None

    def tracks(self, slot: Slot) -> list[Track]:
        """Return the device's tracks whose work one guard starts. `JobsInParts` handles the others."""
        return [track for track in self.history.tracks.of(slot.device.id) if not track.in_parts]

    def label_of(self, track: Track) -> str | None:
        """Return the label that all the track's members run. None if they differ, or if firmware is not an axis."""
        if "firmware" not in self.experiment.axes:
            return None
        labels = {slot.label if (slot := self.slots.get(device.id)) else None for device in track.members}
        return labels.pop() if len(labels) == 1 else None

    def step_on(self, track: Track) -> Step | None:
        label = self.label_of(track)
        return first_on((strategy.next(track, label) for strategy in self.strategies), label)

    def next_step(self, slot: Slot) -> Step | None:
        """Return the step that the device can take part in now, without a flash."""
        for track in () if slot.out or self.halt else self.tracks(slot):
            if (step := self.step_on(track)) and step.cell.firmware == self.label_of(track):
                return step
        return None

    def lacks_its_reset(self, slot: Slot) -> bool:
        """Return whether the experiment wants a reset before each attempt, and this device has yet to get its own."""
        is_fresh = slot.history.was_just_reset and slot.recovery.was_reset_first
        return self.experiment.resets_each_attempt and not (slot.out or is_fresh)

    def give_up(self, entries: Iterable[CellHistory], reason: str, status: Status = Status.NOT_RUN) -> None:
        """Record that this driver will not run these cells."""
        if cell_ids := tuple(dict.fromkeys(entry.cell.id for entry in entries)):
            self.emit(CellsSkipped(cell_ids, status, reason))
            self.times_given_up += 1

    def give_up_device(self, device: str, reason: str) -> None:
        for track in self.history.tracks.of(device):
            lacks_it = track.is_job and len(track.members) > 1 and reason != self.halt
            self.give_up(
                self.agenda.owed([track]), f"it needs all its devices; {device}: {reason}" if lacks_it else reason
            )

    def take_out(self, slot: Slot, reason: str) -> None:
        slot.out = slot.out or reason
        self.give_up_device(slot.device.id, reason)

    def note_cordons(self, host: HostState, cordons: Mapping[str, str]) -> None:
        """Take cordoned devices out of the run. Their cells are closed and not given up, since a person chose that."""
        for slot in (slot for slot in host.slots if slot.device.id in cordons) if cordons else ():
            if slot.history.cordon != (cordon := cordons[slot.device.id]):
                self.emit(DeviceCordoned(slot.device.id, cordon))
                self.times_given_up += 1
            slot.out = slot.out or f"device {slot.device.id} is {cordon}"
            if slot.phase is Phase.WAITING and not slot.unsure:
                self.enter(slot, Phase.PARKED)

    def note_check(self, slot: Slot, event: Checked, *, after_reset: bool) -> None:
        recovery, owed = slot.recovery, slot.state.needs_reset
        if event.fault is None:
            # A power cycle stands in for an owed reset, unless an attempt has run since.
            just_cycled = recovery.power_cycled and not slot.state.unchecked
            owed = not after_reset and (event.owes_reset or (owed and not just_cycled))
        if after_reset:
            recovery.failed_resets += not event.reset_blocked
            recovery.was_reset_first, recovery.can_reset = True, event.reset
        else:
            recovery.resets_first, recovery.can_reset_harder = event.resets_first, event.can_reset_harder
        self.emit(DeviceChecked(event.device, event.fault, event.firmware, event.versions, event.reset, owed))

    def give_up_resets(self, slot: Slot, event: Checked) -> None:
        recovery = slot.recovery
        tried = (
            f"{recovery.resets_name} did not help" if recovery.can_reset else "unhealthy, and the lab gives no `reset`"
        )
        recovery.fault = f"{tried}: {event.fault or recovery.unopened or 'none was seen to end'}"
        can_cycle = self.experiment.stack(slot.host.name, slot.label).commands.power_cycle
        if can_cycle and not (slot.out or recovery.power_cycled):
            slot.host.to_power_cycle.append(slot)
        else:
            self.quarantine(slot, recovery.fault)

    def quarantine(self, slot: Slot, why: str, *, sick: bool = False) -> None:
        """Put the device in quarantine. That counts against it only if it was found `sick`, now or before."""
        self.emit(DeviceQuarantined(slot.device.id, why, sick or bool(slot.seems_sick)))
        slot.out, slot.host.unnoted[slot] = None, why
        self.take_out(slot, f"device {slot.device.id} is in quarantine: {why}")
        for strategy in self.strategies:
            strategy.settle()  # a round of trials may have waited for this device alone
