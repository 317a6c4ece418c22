"""The one rule for starting work: it starts when all that it holds is ready, and the earliest in the matrix goes first.

| a cell that runs       | launches                      | holds              |
| ---------------------- | ----------------------------- | ------------------ |
| plainly                | itself                        | its device         |
| with `together: false` | itself                        | its host's devices |
| with `together: true`  | itself and its neighbours     | its host's devices |
| as a job               | itself, on its first member   | its members        |
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.model.cell import Cell
from orchestrator.model.experiment import Company
from orchestrator.model.orders import Launch
from orchestrator.model.preparation import preparation_for
from orchestrator.model.records import AttemptStarted
from orchestrator.model.status import Status
from orchestrator.model.suite import without
from orchestrator.model.versions import first_unmet
from orchestrator.results.cells import CellHistory
from orchestrator.schedule.core import Core
from orchestrator.schedule.life import Life
from orchestrator.schedule.preparing import Preparer
from orchestrator.schedule.state import HostState, Phase, Slot, Work
from orchestrator.strategy.base import Step

_IN_TROUBLE = (Phase.WAITING, Phase.RESETTING, Phase.RESTING)


class Dispatcher:
    def __init__(self, core: Core, life: Life, preparer: Preparer) -> None:
        self._core, self._life, self._preparer = core, life, preparer
        self._places = {axis: {v: n for n, v in enumerate(values)} for axis, values in core.experiment.matrix.items()}

    def advance(self, host: HostState) -> None:
        for work in list(host.shared_work):
            self._follow(work, host)
        awaited: set[Slot] | None = None
        while awaited is None:
            awaited = self._start_what_can(host)
        # A job's members release their leases to the job's one guard, even if later work is waiting for them.
        for slot in [slot for slot in host.ready if slot.job or slot not in awaited]:
            if slot.job and slot.job.parts:
                continue
            if not slot.held_by and self._needs_a_reset_first(slot) and self._has_a_job_in_parts(slot):
                self._reset_first(slot)
                continue
            if slot.job or not slot.held_by or slot.out or self._core.halt or host.recovering:
                self._core.let_go(slot)

    def _start_what_can(self, host: HostState) -> set[Slot] | None:
        """Start the work that can start, and return the devices that must stay for work that is waiting.

        None means that a step is no longer valid, and that the caller should ask again.
        """
        core, claimed, awaited = self._core, set[Slot](), set[Slot]()
        waits_for: dict[Slot, list[Slot]] = {}  # by each device that a waiting job has claimed, all that it waits for
        offers = [(slot, step) for slot in host.ready if not slot.held_by and (step := core.next_step(slot))]
        for slot, step in sorted(offers, key=lambda offer: self._place(offer[1])) if len(offers) > 1 else offers:
            if host.recovering:
                return set()
            if slot in claimed:
                awaited |= {slot}.intersection(may_be_held(waits_for.get(slot, [slot])))
                continue
            work, entry = self._work_for(step, host), core.history.cells[step.cell.id]
            if self.is_unsupported(work) or (entry.pool and not core.agenda.may_run(entry)):
                return None
            if any(self._preparer.begin(slot, each.cell) for each in work.launches.values()):
                continue
            if not (claimed.isdisjoint(work.holds) and self._gather(work, slot)):
                if work.is_job:  # a job that is queued behind another waits for that one's devices too
                    needs = list({each for own in work.needs for each in waits_for.get(own, [own])})
                    waits_for |= dict.fromkeys(work.needs, needs)
                    awaited |= set(work.needs).intersection(may_be_held(needs))
                else:
                    awaited.update(work.needs)
            claimed.update(work.holds)
        return set() if host.recovering else awaited

    def _place(self, step: Step) -> tuple[int, ...]:
        cell = step.cell
        at = (places.get(cell.point[axis], 0) for axis, places in self._places.items() if axis in cell.point)
        track = self._core.history.cells[cell.id].track
        return track.number + 1 if cell.is_job else 0, not step.short, cell.repeat, *at

    def _work_for(self, step: Step, host: HostState) -> Work:
        slots, entry = self._core.slots, self._core.history.cells[step.cell.id]
        members = [slots[device.id] for device in step.cell.members]
        if entry.company in (Company.ANY, Company.HOST):
            return Work({members[0]: step}, members, members, step.cell.is_job)
        launches = {members[0]: step}
        for neighbour in entry.neighbours:
            slot = slots.get(neighbour.cell.owner)
            on_other_firmware = (
                slot and slot.acquired_before and self._core.label_of(neighbour.track) != step.cell.firmware
            )
            if slot and not (slot.out or on_other_firmware or self._core.agenda.is_unbuilt(neighbour)):
                launches[slot] = Step(neighbour.cell, step.short, iterations=step.iterations)
        return Work(launches, list(launches), host.slots)

    def is_unsupported(self, work: Work) -> bool:
        """Give up the cells whose `requires` a device does not meet, and return whether there were any."""
        core = self._core
        for lead, step in work.launches.items():
            entry, requires = core.history.cells[step.cell.id], core.experiment.workloads[step.cell.workload].requires
            for slot in (work.needs if work.is_job else [lead]) if requires else ():
                if (slot.phase is Phase.READY or work.parts) and (unmet := first_unmet(requires, slot.state.versions)):
                    if entry.skipped_by == core.agenda.driver_number:  # a neighbour that has been given up already
                        work.needs.remove(slot)
                        continue
                    alike = (e for e in core.agenda.owed([entry.track]) if _is_alike(e, entry))
                    core.give_up([entry, *alike], unmet, Status.UNSUPPORTED)
                    return True
        return False

    def _gather(self, work: Work, asker: Slot) -> bool:
        """Acquire the devices that the work needs, and start it if all that can come are ready. True if it started."""
        core = self._core
        for slot in may_be_held(work.needs) if work.is_job else work.needs:
            if slot.phase is Phase.PARKED and not (slot.held_by or slot.host.recovering):
                core.acquire(slot)
            elif self._needs_a_reset_first(slot):
                self._reset_first(slot)
        left_s = max(self._wait_s(slot, work) for slot in work.holds)
        if left_s > 0 or asker.phase is not Phase.READY:
            if 0 < left_s < math.inf and asker.phase is Phase.READY:
                core.wake_in(asker, left_s)
            return False
        if work.is_job or len(work.holds) > 1:
            asker.host.shared_work.append(work)
            for slot in work.holds:
                slot.held_by = work
        if not work.is_job:  # a job is launched later, once its members have released their leases to one guard
            self._launch(work)
        return True

    def _needs_a_reset_first(self, slot: Slot) -> bool:
        """Return whether a ready device needs a reset first: once if its back end asks, or always if the file does."""
        lacks_its_first = slot.recovery.resets_first and not slot.recovery.was_reset_first
        return slot.phase is Phase.READY and (lacks_its_first or self._core.lacks_its_reset(slot))

    def _reset_first(self, slot: Slot) -> None:
        core, recovery = self._core, slot.recovery
        is_asked_for = core.experiment.resets_each_attempt
        if is_asked_for and not recovery.can_reset:
            core.take_out(slot, f"each attempt is to follow a reset, and {slot.device.id} could not be given one")
            core.let_go(slot)
            return
        if is_asked_for and slot.state.unchecked:  # the reset would hide what its last attempt has done to it
            core.check(slot)
            return
        recovery.was_reset_first, recovery.precaution = True, self._life.reset_takes_host(slot) and not is_asked_for
        self._life.reset(slot, can_wait=is_asked_for)

    def _has_a_job_in_parts(self, slot: Slot) -> bool:
        core = self._core
        is_owed = any(track.in_parts and core.step_on(track) for track in core.history.tracks.of(slot.device.id))
        return not (slot.out or core.halt or slot.host.recovering) and (is_owed or core.awaits_hosts)

    def _wait_s(self, slot: Slot, work: Work) -> float:
        """Return how much longer the work should wait for this device.

        There is no limit while the device is busy with work, which has limits of its own. A device in trouble is waited
        for once, and not again at each point.
        """
        if slot.held_by or slot.running:
            return math.inf
        resting = slot.phase in (Phase.PARKED, Phase.RELEASING) and slot not in work.needs
        if slot.phase is Phase.READY or slot.out or resting:
            return 0
        is_routine = slot.phase is Phase.RESETTING and self._core.experiment.resets_each_attempt
        if slot.away_since_s is None and slot.phase in _IN_TROUBLE and not is_routine:
            slot.away_since_s = self._core.now_s
        if slot.away_since_s is None or work.is_job:
            return math.inf
        return slot.away_since_s + self._core.experiment.timeouts.together_s - self._core.now_s

    def _follow(self, work: Work, host: HostState) -> None:
        """Move a job's leases to its one guard and launch it, and free the devices of any work that is over."""
        core, lead = self._core, next(iter(work.launches))
        if work.is_job:
            is_wanted = not (work.launched or core.halt or host.recovering or any(slot.out for slot in work.needs))
            track = core.history.cells[work.launches[lead].cell.id].track
            # The lead's check may have found other firmware.
            is_wanted = is_wanted and track.current and core.label_of(track) == work.launches[lead].cell.firmware
            entry = core.history.cells[work.launches[lead].cell.id]
            is_wanted = is_wanted and (not entry.pool or core.agenda.may_run(entry))  # another host may have taken it
            if is_wanted and work.lead_called and lead.phase is Phase.READY:
                self._launch(work)
            if any(slot.phase is not Phase.PARKED for slot in work.holds):
                return
            if is_wanted and not work.lead_called:
                work.lead_called = True
                core.acquire(lead)
                return
        elif any(slot.running for slot in work.launches):
            return
        host.shared_work.remove(work)
        for slot in work.holds:
            slot.held_by = None
            # Each member's own guard checks it, and resets it if the job left it needing that.
            may_be_touched = not (slot.handed_over or slot.given_up or core.at_once or host.recovering)
            if work.is_job and may_be_touched and (not slot.out or (work.launched and slot is not lead)):
                core.acquire(slot)

    def _launch(self, work: Work) -> None:
        work.launched = True
        present = {s: step for s, step in work.launches.items() if s.phase is Phase.READY and s in work.needs}
        meeting = None
        for slot, step in present.items():
            order = self._with_later_tests(self.order_for(step), step)
            meeting = meeting or f"{order.cell_id}-{order.attempt}"
            self.start(step, {slot: replace(order, meeting=meeting, meeting_size=len(present))})

    def start(self, step: Step, orders: Mapping[Slot, Launch], *, in_parts: bool = False) -> None:
        """Start one attempt: record it, and then send the order to each guard that has a part in it."""
        core, (first, order) = self._core, next(iter(orders.items()))
        flash, leads = first.last_flash, tuple(slot.device.id for slot in orders) if in_parts else ()
        is_ours = flash and (flash.run_id, flash.label) == (core.history.created.run_id, first.label)
        bundle = flash.sha256 if flash and is_ours else None
        core.emit(AttemptStarted(order.cell_id, order.attempt, bundle, step.short, False, leads, step.iterations))
        for slot, own in orders.items():
            slot.running, slot.done = own, None
            core.enter(slot, Phase.RUNNING, own)

    def order_for(self, step: Step) -> Launch:
        cell, entry = step.cell, self._core.history.cells[step.cell.id]
        number = entry.attempts[-1].number + 1 if entry.attempts else 1
        members = tuple(device.id for device in cell.members) if cell.is_job else ()
        iterations = step.iterations or self._iterations(entry, step.short)
        order = Launch(cell.members[0].id, cell.id, number, cell.point, cell.repeat, iterations, members=members)
        wanted = preparation_for(self._core.experiment, cell)
        return replace(order, prepared=wanted.key) if wanted else order

    def _with_later_tests(self, order: Launch, step: Step) -> Launch:
        """Return the order with the suite's following tests attached, which the guard may go on to by itself.

        A test whose last attempt met a mishap is launched alone, so that a second loss of its host is surely its own.
        """
        cells, suite = self._core.history.cells, self._core.experiment.workloads[step.cell.workload].suite
        # A job's guard lets go of its members after each attempt, and a reset needs the device closed.
        if suite and (step.cell.is_job or self._core.experiment.resets_each_attempt):
            return replace(order, is_last_test=True)
        if not suite or step.later is None:
            return order
        own, orders = without(order.point, suite.own_axes), [order]
        is_alone = cells[order.cell_id].company is not Company.ANY or cells[order.cell_id].follows_a_mishap
        for cell in step.later:
            if (
                self._is_prepared_apart(cell, order)
                or cell.repeat != order.repeat
                or without(cell.point, suite.own_axes) != own
            ):
                break
            if is_alone or cells[cell.id].follows_a_mishap or len(orders) > suite.most_ahead:
                return replace(order, then=tuple(orders[1:]))
            orders.append(self.order_for(Step(cell)))
        orders[-1] = replace(orders[-1], is_last_test=True)
        return replace(orders[0], then=tuple(orders[1:]))

    def _is_prepared_apart(self, cell: Cell, order: Launch) -> bool:
        wanted = preparation_for(self._core.experiment, cell)
        return wanted is not None and wanted.key != order.prepared

    def _iterations(self, entry: CellHistory, short: bool) -> int:
        agenda, workload = self._core.agenda, self._core.experiment.workloads[entry.cell.workload]
        if short:
            return workload.short_iterations or 1
        # A built-in resumes where it was interrupted. `rerun` wants whole attempts, so it counts only its own pieces.
        since = 0 if agenda.again is None else agenda.driver_number
        return max(1, entry.length - (entry.iterations_served(since) if workload.builtin else 0))


def may_be_held(needs: Sequence[Slot]) -> list[Slot]:
    """Return the devices that a waiting job may hold: in order of id, those up to the first that it can't get.

    Every run goes by the same order, so two that want the same devices never wait for each other. Nothing may be
    held behind a job that is asking for all its leases at once in vain, since any of those may be the one in use.
    """
    if any(lead.is_kept_out for slot in needs if slot.job for lead in slot.job.launches):
        return []
    first = min((slot.device.id for slot in needs if slot.is_kept_out), default=None)
    return [slot for slot in needs if first is None or slot.device.id <= first]


def _is_alike(one: CellHistory, other: CellHistory) -> bool:
    return (one.cell.workload, one.cell.firmware) == (other.cell.workload, other.cell.firmware)
