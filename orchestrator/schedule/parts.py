"""Jobs that several guards run: one for each host, or for each of the devices that are to be loaded together.

Such a job takes whole hosts. A host comes to it once it has nothing else to do, with its devices checked and released.
Every host takes its jobs in the same order, so the earliest that is left can always start.
"""

from collections import defaultdict
from dataclasses import replace

from orchestrator.model.orders import JOB_IS_OVER, Gathering, Stop
from orchestrator.model.status import Status
from orchestrator.results.cells import Track
from orchestrator.schedule.core import Core
from orchestrator.schedule.dispatch import Dispatcher
from orchestrator.schedule.preparing import Preparer
from orchestrator.schedule.state import HostState, Phase, Slot, Work
from orchestrator.strategy.base import Step


class JobsInParts:
    def __init__(self, core: Core, dispatcher: Dispatcher, preparer: Preparer) -> None:
        self.work_of: dict[HostState, Work] = {}
        self.idle: dict[HostState, None] = {}  # hosts waiting for a partner, or for jobs yet to be planned
        self._core, self._dispatcher, self._preparer = core, dispatcher, preparer
        self._to_wake: dict[HostState, None] = {}
        self._seen: object = None  # the state of the run when the idle hosts were last woken
        self._labels = {label: place for place, label in enumerate(core.experiment.axes.get("firmware", ()))}

    def tracks(self, host: HostState) -> list[Track]:
        of_devices = map(self._core.history.tracks.of, (slot.device.id for slot in host.slots))
        return list(dict.fromkeys(track for tracks in of_devices for track in tracks if track.in_parts))

    def first(self, host: HostState) -> Step | None:
        core = self._core
        steps = [(track, step) for track in (() if core.halt else self.tracks(host)) if (step := core.step_on(track))]
        places = {(self._labels.get(step.cell.firmware or "", 0), track.number): step for track, step in steps}
        return places[min(places)] if places else None

    def may_get_more(self) -> bool:
        """Return whether a host that has no job in parts now should stay, because one may yet come."""
        core = self._core
        if core.halt or not core.experiment.spans_hosts:
            return False
        tracks = (track for track in reversed(core.history.tracks.all) if track.in_parts and track.current)
        return core.awaits_hosts or (core.experiment.isolate and any(map(core.step_on, tracks)))

    def offer(self, host: HostState, step: Step) -> None:
        """Note that the host is ready for this step, and start the step if all its hosts are."""
        core, self.idle[host] = self._core, None
        slots = [core.slots.get(device.id) for device in step.cell.members]
        if core.awaits_hosts and core.experiment.spans_hosts:
            return
        for device, slot in zip(step.cell.members, slots, strict=True):
            if slot is None or slot.out or slot.host.finished:
                why = slot.out if slot and slot.out else f"host {device.host} is not at work in this run"
                owed = core.agenda.owed([core.history.cells[step.cell.id].track])
                core.give_up(owed, f"it needs all its devices; {device.id}: {why}")
                return
        members = [slot for slot in slots if slot]
        hosts = list(dict.fromkeys(slot.host for slot in members))
        if off_label := [slot.host for slot in members if step.cell.firmware not in (None, slot.label)]:
            self._to_wake |= {each: None for each in off_label if each in self.idle and self._is_at(each, step)}
            return
        are_idle = all(each in self.idle and not each.active for each in hosts)
        if are_idle and all(self._is_at(each, step) for each in hosts):
            self._begin(step, members, hosts)

    def _is_at(self, host: HostState, step: Step) -> bool:
        first = self.first(host)
        return bool(first and first.cell is step.cell)

    def _begin(self, step: Step, members: list[Slot], hosts: list[HostState]) -> None:
        core, by_lead = self._core, defaultdict[object, list[Slot]](list)
        for slot in members:
            by_lead[slot.host if core.experiment.workloads[step.cell.workload].is_job else slot].append(slot)
        parts = {own[0]: own for own in by_lead.values()}
        work = Work(dict.fromkeys(parts, step), members, members, is_job=True, lead_called=True, parts=parts)
        if self._dispatcher.is_unsupported(work):
            return
        for slot in members:
            slot.held_by = work
        for host in hosts:
            self.work_of[host] = work
            del self.idle[host]
        self._to_wake |= dict.fromkeys(hosts)

    def to_wake(self) -> list[HostState]:
        """Return the hosts to look at again, because something has changed that no event of their own reports."""
        core = self._core
        now = (core.times_given_up, len(core.history.cells), core.awaits_hosts, core.halt, bool(self.work_of))
        if self.idle and now != self._seen:
            self._seen = now
            self._to_wake |= self.idle
        hosts, self._to_wake = list(self._to_wake), {}
        return hosts

    def follow(self, host: HostState) -> None:
        if not (work := self.work_of.get(host)):
            return
        if work.launched:
            self._watch(work)
        elif self._is_wanted(work):
            self._call(work)
        else:
            work.launched = True  # this marks it as over, so that it is freed below
            for lead in (lead for lead in work.launches if lead.phase is Phase.WAITING and not lead.unsure):
                self._core.enter(lead, Phase.PARKED)
        if work.launched and not work.leads_at_work:
            self._free(work)

    def _is_wanted(self, work: Work) -> bool:
        core, cell = self._core, next(iter(work.launches.values())).cell
        track = core.history.cells[cell.id].track
        if (
            core.halt
            or core.agenda.is_unbuilt(core.history.cells[cell.id])
            or any(slot.out or slot.host.recovering for slot in work.needs)
        ):
            return False
        return track.current and core.label_of(track) == cell.firmware  # a lead's check may have found other firmware

    def _call(self, work: Work) -> None:
        """Acquire the leads' devices, and launch the job once all are ready.

        As in `may_be_held`, no lead keeps its devices while an earlier lead is still waiting for its own.
        """
        core, is_behind = self._core, False
        assert work.parts
        for lead, step in work.launches.items():
            if lead.phase is Phase.READY:
                self._preparer.begin(lead, step.cell)
        if all(lead.phase is Phase.READY for lead in work.launches):
            self._launch(work)
            return
        for lead, _ in sorted(work.parts.items(), key=lambda part: min(slot.device.id for slot in part[1])):
            if is_behind and lead.phase is Phase.READY:
                core.release(lead)
            elif not is_behind and lead.phase is Phase.PARKED:
                core.acquire(lead)
            is_behind |= lead.is_kept_out

    def _launch(self, work: Work) -> None:
        core, work.launched, leads = self._core, True, list(work.launches)
        step = work.launches[leads[0]]
        order, is_job = self._dispatcher.order_for(step), core.experiment.workloads[step.cell.workload].is_job
        if is_job:
            hosts, addresses = tuple(lead.host.name for lead in leads), tuple(lead.endpoint[0] for lead in leads)
            gathering = Gathering(hosts, addresses, leads[0].endpoint[1], tuple(map(work.leased_by, leads)))
            order = replace(order, gathering=gathering)
        else:
            meeting = f"{order.cell_id}-{order.attempt}"
            order = replace(order, meeting=meeting, meeting_size=len(leads), is_last_test=True)
        orders = {
            lead: replace(order, device=lead.device.id, members=work.leased_by(lead) if is_job else ())
            for lead in leads
        }
        self._dispatcher.start(step, orders, in_parts=True)

    def _watch(self, work: Work) -> None:
        """Stop all parts if one is in trouble, or if the only started part of a `launch: first` job has ended."""
        core, first = self._core, next(iter(work.launches))
        if not (at_work := [lead for lead in work.leads_at_work if lead not in work.stopped]):
            return
        attempt = at_work[0].history.last_attempt
        workload = core.experiment.workloads[work.launches[first].cell.workload]
        parts = [(core.slots[lead], part.outcome) for lead, part in (attempt.parts or {}).items()] if attempt else []
        # When a part hangs, the others keep running until its triage has captured the hang.
        troubles = [
            each
            for lead, each in parts
            if each.status is not Status.PASSED and not (lead.running and each.status is Status.HUNG)
        ]
        is_over = any(each.status is not Status.INTERRUPTED or not core.halt for each in troubles)
        first_has_ended = first not in work.leads_at_work
        for lead in at_work:
            if is_over or (workload.launch_first and first_has_ended):
                work.stopped.add(lead)
                core.emit(Stop(lead.device.id, now=True, reason=JOB_IS_OVER))
            elif workload.is_job and first_has_ended and lead.wake_s is None and not lead.lingers:
                lead.lingers = True
                core.wake_in(lead, workload.timeouts.start_s)

    def _free(self, work: Work) -> None:
        """Free the job's devices host by host, so that a lost host keeps no other waiting, and have each checked."""
        core = self._core
        for host in [host for host, its in self.work_of.items() if its is work]:
            own = [slot for slot in work.needs if slot.host is host]
            for slot in own:
                slot.lingers = False
                if slot.phase is Phase.READY:
                    core.let_go(slot)
            if any(slot.phase is not Phase.PARKED for slot in own):
                continue
            del self.work_of[host]
            self._to_wake[host] = None
            for slot in own:
                slot.held_by = None
                may_be_touched = not (slot.handed_over or slot.given_up or core.at_once or host.recovering)
                is_seen_to = slot.out and slot in work.launches
                if may_be_touched and (slot.state.unchecked or slot.state.needs_reset) and not is_seen_to:
                    core.acquire(slot)
