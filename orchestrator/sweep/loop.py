"""The driver's loop: an event goes to the scheduler, its records to the journal, and then its orders go out."""

import contextlib
import os
import signal
import time
import traceback
from dataclasses import replace

from orchestrator.cluster.client import Cluster
from orchestrator.cluster.contact import Contact
from orchestrator.cluster.slurm import job_has_ended
from orchestrator.model import events, records
from orchestrator.model.cell import Outcome
from orchestrator.model.device import Inventory, file_name
from orchestrator.model.errors import ClusterError, GridsoakError, InputError, ResultsError, own_fault
from orchestrator.model.orders import Launch, Order, Release
from orchestrator.model.release import VERSION
from orchestrator.model.secrecy import Secrets
from orchestrator.model.status import Status
from orchestrator.planning.plan import Planner
from orchestrator.results import live
from orchestrator.results.cells import Attempt
from orchestrator.results.incidents import never_began_text
from orchestrator.results.journal import Journal, writing
from orchestrator.results.recorder import FAULT_LOG, Recorder
from orchestrator.results.run import Run
from orchestrator.results.starts import TRIES
from orchestrator.results.tables import FINDINGS, write_table
from orchestrator.schedule.scheduler import STOPPED, Scheduler
from orchestrator.schedule.state import Policy
from orchestrator.strategy import settle_inferences, strategies_for
from orchestrator.strategy.agenda import Agenda
from orchestrator.strategy.base import Step
from orchestrator.sweep.budget import Budget
from orchestrator.sweep.hooks import Hooks
from orchestrator.sweep.observer import Contained, Pace, changed_program, describe
from orchestrator.sweep.options import DriverOptions
from orchestrator.sweep.signals import counted_interrupts
from orchestrator.workloads import units

# Each period is a tenth of the time since the last event other than progress, within these bounds. So long cells cost
# little.
TICK_S = (0.1, 1.0)
SNAPSHOT_PERIOD_S = (0.5, 5.0)
RECONNECT_S = 15.0
LAST_ANSWERS_S = 6.0  # after a stop at once. A reset or a flash is left to finish by itself


def _draw(run: Run) -> str:
    from orchestrator.judge.assess import assess  # slow to import, and the first cell should not wait for it
    from orchestrator.report import render

    findings = assess(run)
    with contextlib.suppress(OSError):  # the journal's own writes will say so
        write_table(findings.table(), run.path, FINDINGS)
    return render(run, findings, "html")


class Sweep:
    _cluster: Cluster

    def __init__(
        self,
        journal: Journal,
        agenda: Agenda,
        planner: Planner,
        options: DriverOptions,
        observer: Contained,
        budget: Budget,
    ) -> None:
        history, created = agenda.history, agenda.history.created
        self._recorder, self._history = Recorder(journal, history, _draw), history
        self.hooks = Hooks(history, self._recorder.folder, observer.notice)
        self._secrets = Secrets(created.experiment, os.environ)
        self._planner, self._options, self._observer, self._budget = planner, options, observer, budget
        strategies = strategies_for(agenda, self._emit, short_of_time=budget.limit_s is not None)
        policy = Policy(options.flash, options.assume_firmware, options.max_failures)
        self._scheduler = Scheduler(policy, agenda, strategies, self._emit)
        self._pace = Pace(created.experiment, time.monotonic())
        self._awaited: set[str] = set()  # hosts that have neither connected nor failed yet
        self._reconnect_s: dict[str, float] = {}
        self._handed_over: set[str] = set()
        self._last_faults: dict[str, str] = {}
        self._unbegun: dict[str, list[Attempt]] = {}  # the attempts that never began their work, by workload
        self.refusals: list[events.Unreachable] = []  # from hosts that answered, but are not set up as the files say
        self._interrupted = self._is_beginning = False
        self._leave_at_s = float("inf")
        self._snapshot_s, self._news_s = 0.0, time.monotonic()

    def run(self, verb: str, contact: Contact) -> bool:
        """Run the sweep, and return whether a person stopped it. Each remote host joins when it is up."""
        self._cluster, self._observer.log = contact.cluster, self._recorder.fault_log
        try:
            self._run(verb, contact)
        except ResultsError:
            self._recorder.check()  # a folder that has moved is the better explanation
            raise
        except GridsoakError:
            raise
        except Exception as error:
            self._recorder.fault_log(traceback.format_exc())
            where = self._recorder.folder / FAULT_LOG
            raise ClusterError(
                f"{own_fault(error)}. See {where}. What was recorded is safe: `gridsoak resume` goes on."
            ) from error
        return self._interrupted

    def _run(self, verb: str, contact: Contact) -> None:
        folder, options = self._recorder.folder, self._options
        with counted_interrupts() as interrupts, self._recorder:
            with writing(folder):
                live.clear(folder)
                (folder / FINDINGS).unlink(missing_ok=True)  # an earlier driver's verdict no longer holds
            self._recorder.record(
                records.DriverStarted(verb, VERSION, options.assume_firmware, options.fail_on_suspect)
            )
            self._observer.started(folder)
            self.hooks.run_those_due()
            self._awaited = set(contact.remote)
            for host in contact.remote:
                self._connect(host)
            experiment = self._history.created.experiment
            self._scheduler.await_hosts(experiment.spans_hosts or bool(experiment.isolate and experiment.jobs))
            self._is_beginning = True
            for each in contact.found:
                self._handle(each)
            self._is_beginning = False
            self._plan_across_hosts()
            self._loop(interrupts)
            settle_inferences(self._history, self._emit)
            if not self._interrupted and self._scheduler.finished:
                self._cluster.tidy()
            unsure = {*self._scheduler.unsure_devices(), *(self._history.unsure - self._scheduler.slots.keys())}
            self._recorder.record(records.DriverEnded(self._interrupted, tuple(sorted(unsure))))
            self._observer.refresh(self._snapshot())
            with writing(folder):
                live.clear(folder)

    def _connect(self, host: str) -> None:
        self._cluster.connect(host, collects=self._history.has_tests_to_list(host))

    def _loop(self, interrupts: list[int]) -> None:
        tick_s, heeded = 0.0, 0
        in_a_job = self._history.created.experiment.lab.slurm  # a job's end kills all that is left after some seconds
        while (self._awaited or not self._scheduler.finished) and time.monotonic() < self._leave_at_s:
            arrived = self._cluster.receive(max(0.0, tick_s + self._period_s(TICK_S) - time.monotonic()))
            while heeded < len(interrupts):
                heeded += 1
                self._stop(live.StopRequest(now=heeded > 1 or (in_a_job and interrupts[0] == signal.SIGTERM)))
            lost = any(isinstance(event, events.Lost | events.Unreachable) for event in arrived)
            if in_a_job and lost and self._leave_at_s == float("inf") and job_has_ended():
                self._stop(live.StopRequest(now=True))
            for event in arrived:
                self._handle(event)
            if time.monotonic() >= tick_s + self._period_s(TICK_S):
                tick_s = time.monotonic()
                self._tick()

    def _period_s(self, bounds: tuple[float, float]) -> float:
        return min(bounds[1], max(bounds[0], (time.monotonic() - self._news_s) / 10))

    def _handle(self, event: events.Event) -> None:
        if not isinstance(event, events.Progress):
            self._news_s = time.monotonic()
        if isinstance(event, events.Unreachable | events.RayEnded | events.Revived | events.Lost):
            event = self._secrets.hide_in(event)  # other events come from a guard, which has hidden the secrets
        match event:
            case events.InventoryTaken():
                self._host_found(event.inventory)
                self._plan_across_hosts()
            case events.Unreachable():
                self._host_not_found(event)
                self._plan_across_hosts()
            case events.RayEnded():
                self._recorder.fault_log(f"Ray ended, and is started again: {event.reason}\n{event.log}")
            case events.Revived():
                self._recorder.fault_log(event.text)
                self._observer.notice(event.text)
            case events.FlashSilent():
                self._flash_is_silent(event)
            case events.Warned():
                self._warn(event.device, event.text)
            case _:
                assert not isinstance(event, events.CycleNow)
                self._keep_evidence(event)
                if isinstance(event, events.Prepared) and event.changed_script:
                    self._build_script_changed(event.changed_script)
                self._scheduler.handle(event, time.monotonic())
                if isinstance(event, events.Acquired) and event.artifacts:  # their test may have been unknown until now
                    self._keep_artifacts(event.device, event.artifacts)

    def _build_script_changed(self, path: str) -> None:
        reason = f"{os.path.basename(path)} was edited during the run"
        self._observer.notice(f"{reason}, so it stops. `gridsoak resume` builds anew, unless you undo the edit first.")
        self._end_work(False, reason)

    def _flash_is_silent(self, event: events.FlashSilent) -> None:
        slot, silence = self._scheduler.slots[event.device], units.format_duration(event.silent_s)
        slot.host.flash_pid = event.pid
        text = (
            f"{slot.host.name}: the flash of {event.label} has printed nothing for {silence}. Its tool is process "
            f"{event.pid} there. gridsoak waits, and never ends it: a flash that is cut short can ruin a card."
        )
        self._warn(event.device, text)

    def _warn(self, device: str, text: str) -> None:
        self._recorder.device_log(device, f"{text}\n")
        self._observer.notice(f"warning: {text}")

    def _keep_evidence(self, event: events.Answer | events.Progress | events.WentOn) -> None:
        match event:
            case events.Progress():
                self._recorder.progress(event)
            case events.WentOn():
                self._keep_log(event.device, event.outcome, event.log)
            case events.Ended() | events.Acquired():
                for outcome, log in event.kept_before if isinstance(event, events.Acquired) else ():
                    self._keep_log(event.device, outcome, log)
                self._keep_log(
                    event.device, event.outcome if isinstance(event, events.Ended) else event.kept, event.log
                )
                if event.artifacts:
                    self._keep_artifacts(event.device, event.artifacts)
            case events.Prepared() if event.log and (slot := self._scheduler.slots[event.device]).preparing:
                self._recorder.prepare_log(slot.preparing.log(slot.host.name), event.log)
            case events.Checked() | events.Flashed() | events.PowerCycled() if event.log:
                self._recorder.device_log(event.device, event.log)
            case events.Refused(own_fault=True) if event.log:
                self._recorder.fault_log(f"{event.device}: {event.reason}\n{event.log}")
            case events.Refused() if event.log:
                self._recorder.device_log(event.device, f"{event.log}{event.reason}\n")
            case events.Busy() | events.Lost() if not self._scheduler.slots[event.device].note:
                if isinstance(event, events.Lost) and not event.host_lost:
                    self._recorder.fault_log(f"{event.device}: {event.reason}\n{event.log}")
                busy = isinstance(event, events.Busy)
                what = f"busy, held by {event.holder}" if isinstance(event, events.Busy) else f"lost: {event.reason}"
                if not self._interrupted:  # the end of a Slurm job takes every worker, and nothing is tried again
                    self._observer.notice(f"{event.device} is {what}. {'Waiting for it' if busy else 'Trying again'}.")

    def _keep_log(self, device: str, outcome: Outcome | None, log: str) -> None:
        """Store an attempt's log, unless the history has its final outcome and so has the log already."""
        if not (outcome and log and (entry := self._history.cells.get(outcome.cell_id))):
            return
        known = next((each.part(device) for each in entry.attempts if each.number == outcome.attempt), None)
        if not known or known.provisional:
            self._recorder.attempt_log(device, outcome.cell_id, outcome.attempt, log)

    def _keep_artifacts(self, device: str, found: events.Artifacts) -> None:
        entry = self._history.cells.get(found.cell_id)
        attempt = next((each for each in (entry.attempts if entry else ()) if each.number == found.attempt), None)
        if attempt and attempt.leads:  # each part gets a folder of its own
            files, modes = (
                {f"{file_name(device)}/{name}": each[name] for name in each} for each in (found.files, found.modes)
            )
            found = replace(found, files=files, modes=modes)  # type: ignore[arg-type]
        if attempt and (attempt.leads or not attempt.has_artifacts):
            self._recorder.artifacts(found)
            if found.left_out:
                where = self._recorder.folder / attempt.artifacts / events.LEFT_OUT
                text = f"warning: some files of {attempt.cell} did not come back: see {where}"
                self._observer.notice(". ".join(filter(None, (text, found.whereabouts))))

    def _emit(self, output: Order | records.Record) -> None:
        if isinstance(output, Order):
            if isinstance(output, Launch):
                self._last_faults.pop(output.device, None)
            elif isinstance(output, Release):
                self._recorder.sync()  # the host forgets the outcome that it kept
            self._cluster.send(output)
        elif isinstance(output, records.AttemptEnded):
            self._attempt_ended(output)
        else:
            tracks = len(self._history.tracks.all)
            if isinstance(output, records.AttemptStarted):
                self._pace.launched(Step(self._history.cells[output.cell_id].cell, output.short), time.monotonic())
            self._recorder.record(output)
            if (notice := describe(output, self._history)) and not self._repeats(output, notice):
                self._observer.notice(notice)
            if isinstance(output, records.DeviceChecked) and len(self._history.tracks.all) > tracks:
                self._observer.notice(f"{output.device} now runs firmware {output.firmware}, so its cells begin anew")

    def _repeats(self, record: records.Record, notice: str) -> bool:
        """Return whether this notice repeats the device's last fault, so that a run of equal failures is told once."""
        if not isinstance(record, records.DeviceChecked):
            return False
        before, self._last_faults[record.device] = self._last_faults.get(record.device), notice
        return before == notice

    def _attempt_ended(self, record: records.AttemptEnded) -> None:
        outcome, entry = record.outcome, self._history.cells[record.outcome.cell_id]
        changed = [path for path, sha256 in outcome.program.items() if entry.recipe.program.get(path, sha256) != sha256]
        if not entry.cell.round:  # trials are meant to provoke failures, so theirs run no hook
            self.hooks.attempt_will_end(outcome)
        self._recorder.record(record)
        if not (attempt := self._history.attempt(outcome.cell_id, outcome.attempt)).outcome:
            return  # other parts of it are still at work
        outcome = attempt.outcome if attempt.leads else outcome
        self.hooks.attempt_ended(attempt)
        for path in changed:
            self._observer.notice(f"warning: on {entry.cell.host}, {changed_program(path, entry.cell.workload)}")
        if attempt.undone and attempt.never_began and not attempt.provisional:
            self._never_began(attempt)
        if not attempt.provisional:
            self._pace.ended(entry.cell.members[0].id, outcome.status, time.monotonic())
            tried = attempt.short and outcome.status is Status.PASSED
            self._observer.attempt_ended(entry.cell, replace(outcome, reason="a short try") if tried else outcome)

    def _never_began(self, attempt: Attempt) -> None:
        """Warn once of a workload that never starts, when a few attempts agree and no running one shows life."""
        found = self._unbegun.setdefault(workload := attempt.cell.workload, [])
        found.append(attempt)
        at_work = (slot.running for slot in self._scheduler.slots.values() if slot.done is not None)
        if len(found) == TRIES and not any(each and each.point["workload"] == workload for each in at_work):
            self._observer.notice(f"warning: {never_began_text(found)}. No device gets more than {TRIES} such tries.")

    def _host_found(self, found: Inventory) -> None:
        self._awaited.discard(found.host)
        if found.host not in self._history.inventories:
            try:
                self._planner.admit([found])
            except InputError as error:  # too late to refuse the run: other hosts are at work
                self._host_not_found(events.Unreachable(found.host, str(error), bad_input=True))
                return
            self._recorder.record(self._planner.plan(found))
        elif unlisted := self._history.unlisted(found.host):
            self._plan_tests_of(unlisted, found)
        self._plan_further_jobs([self._history.inventories[found.host]], across_hosts=False)
        cordons = (f"{each.id} is {each.cordon}" for each in found.devices if each.cordon)
        for notice in (*found.missing, *cordons, *self._changes(found)):
            self._observer.notice(notice)
        self._cluster.enroll(self._history.inventories[found.host])
        spared = self._handed_over.intersection(device.id for device in found.devices)
        self._scheduler.add_host(found, time.monotonic(), spared)

    def _plan_tests_of(self, devices: set[str], found: Inventory) -> None:
        """Plan the tests of these devices, if they are back in service and so have had them listed at last."""
        own = (replace(each, devices=tuple(sorted(devices.intersection(each.devices)))) for each in found.collected)
        if collected := [each for each in own if each.devices]:
            frozen = self._history.inventories[found.host]
            had = {entry.cell.key for entry in self._history.cells.values()}
            self._recorder.record(self._planner.plan(replace(frozen, collected=(*frozen.collected, *collected)), had))

    def _plan_across_hosts(self) -> None:
        if self._awaited or self._is_beginning:
            return
        if self._history.created.experiment.spans_hosts:
            self._plan_further_jobs(list(self._history.inventories.values()), across_hosts=True)
        self._scheduler.await_hosts(False)

    def _plan_further_jobs(self, inventories: list[Inventory], *, across_hosts: bool) -> None:
        if all(workload.per in ("device", "host") for workload in self._history.created.experiment.workloads.values()):
            return
        had = {entry.cell.key for track in self._history.tracks.all if track.is_job for entry in track.cells}
        if (record := self._planner.plan_further_jobs(inventories, had, across_hosts=across_hosts)).jobs:
            self._recorder.record(record)

    def _changes(self, found: Inventory) -> list[str]:
        changes = []
        for device in found.devices:
            frozen = self._history.devices.get(device.id)
            if frozen is None:
                changes.append(f"{device.id} is new on {found.host}, and no part of this run")
                continue
            changes += [f"{device.id}: {warning}" for warning in device.warnings if not warning.startswith("busy")]
            then, now = frozen.device.versions.get("driver"), device.versions.get("driver")
            if then and now and then != now:
                changes.append(f"the driver of {device.id} has changed from {then} to {now} since the run began")
        return changes

    def _host_not_found(self, event: events.Unreachable) -> None:
        if event.host not in self._reconnect_s:  # say it once
            self.refusals += [event] if event.bad_input else []
            if event.log:
                self._recorder.fault_log(f"{event.host}: {event.reason}\n{event.log}")
            self._emit(records.HostUnreachable(event.host, event.reason))
            self._scheduler.give_up_host(event.host, event.reason)
        again = event.host in (*self._awaited, *self._reconnect_s) and not event.bad_input
        self._reconnect_s[event.host] = time.monotonic() + (RECONNECT_S if again else float("inf"))
        self._awaited.discard(event.host)

    def _stop(self, request: live.StopRequest) -> None:
        self._news_s = time.monotonic()
        if request.device is not None:
            self._hand_over(request.device, request.now)
            return
        self._interrupted = True
        self._observer.notice(
            "stopping at once" if request.now else "stopping at the next piece; Ctrl-C again stops at once"
        )
        self._end_work(request.now, STOPPED)

    def _end_work(self, at_once: bool, reason: str) -> None:
        now_s = time.monotonic()
        self._awaited.clear()
        if at_once:
            self._leave_at_s = min(self._leave_at_s, now_s + LAST_ANSWERS_S)
        self._scheduler.stop(now_s, at_once=at_once, reason=reason)

    def _hand_over(self, device: str, at_once: bool) -> None:
        if device not in self._handed_over:
            self._handed_over.add(device)
            self._cluster.spare(device)
        if device in self._scheduler.slots:
            self._scheduler.hand_over(device, time.monotonic(), at_once=at_once)
        elif known := self._history.devices.get(device):
            self._scheduler.spare(known.device.host, device)

    def _is_free(self, device: str) -> bool | None:
        """Return whether a device that was handed over is free, or None while that is not known."""
        if device in self._scheduler.slots:
            return self._scheduler.is_free(device)
        known = self._history.devices.get(device)
        hosts = {known.device.host} if known else self._history.created.experiment.lab.hosts.keys()
        if self._cluster.connecting & hosts or any(map(self._scheduler.is_disturbed, hosts)):
            return None
        return device not in self._history.unsure

    def _tick(self) -> None:
        now_s, folder = time.monotonic(), self._recorder.folder
        self._recorder.check()
        self.hooks.poll()
        if (at_once := self._budget.due(now_s)) is not None and not self._interrupted:
            self._observer.notice(f"{self._budget.reason}: stopping {'at once' if at_once else 'at the next piece'}")
            self._end_work(at_once, self._budget.reason)
        self._scheduler.tick(now_s)
        for host, due_s in self._reconnect_s.items():
            if due_s <= now_s:
                self._reconnect_s[host] = float("inf")
                self._connect(host)
        with writing(folder):
            requests = live.take_stop_requests(folder)
        for request in requests:
            self._stop(request)
        if now_s >= self._snapshot_s + self._period_s(SNAPSHOT_PERIOD_S):
            self._snapshot_s = now_s
            snapshot = self._snapshot()
            with writing(folder):
                live.write_snapshot(folder, snapshot)
            self._observer.refresh(snapshot)

    def _snapshot(self) -> live.Snapshot:
        snapshot = self._pace.snapshot(self._scheduler, self._awaited, time.monotonic())
        known = {device: free for device in self._handed_over if (free := self._is_free(device)) is not None}
        return replace(snapshot, handed_over=known)
