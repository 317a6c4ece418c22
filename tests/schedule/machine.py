"""A state machine plays a lab that may answer anything, in any order, and checks what the scheduler asks of it."""

from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from orchestrator.model import events, orders, records
from orchestrator.model.cell import Outcome
from orchestrator.model.status import Status
from orchestrator.schedule.state import Policy
from tests.schedule.values import LABELS, RUN_ID, experiment, history_of, planned, start_driver

HOSTS = {"a": ("a1", "a2", "a3"), "b": ("b1",)}
HOST_OF = {device: host for host, devices in HOSTS.items() for device in devices}
ENDINGS = [Status.PASSED, Status.HUNG, Status.CRASHED, Status.ERROR, Status.TIMED_OUT, Status.INTERRUPTED]
MISHAPS = st.sampled_from([None] * 6 + ["lost", "busy", "refused", "fault", "no effect"])
LABS = st.fixed_dictionaries(
    {
        "flash": st.booleans(),
        "running": st.sampled_from(list(LABELS)),
        "restore": st.sampled_from([None, "old"]),
        "max_failures": st.sampled_from([None, None, 2]),
        "reset_scope": st.sampled_from(["device", "host"]),
        "has_reset": st.booleans(),
        "wedges": st.booleans(),
    }
)


def is_host_wide(order):
    return isinstance(order, orders.Flash | orders.PowerCycle) or (isinstance(order, orders.Reset) and order.whole_host)


class PlayedLab(RuleBasedStateMachine):
    MOST_FLASHES = 1  # of a label on a host, by one driver

    @initialize(lab=LABS)
    def begin(self, lab):
        self.set_up(**lab)
        plans = [planned(host, dict.fromkeys(devices, 2), LABELS) for host, devices in HOSTS.items()]
        self.history = history_of(self.frozen, plans)
        self.start_driver([plan.inventory for plan in plans])

    def start_driver(self, inventories, **keys):
        self.free, self.quarantined, self.flashes = set(), set(), Counter()
        self.scheduler = start_driver(
            self.history, self.take, Policy(self.flash_allowed, None, self.max_failures), **keys
        )
        for inventory in inventories:
            self.scheduler.add_host(inventory, self.now_s)

    def set_up(self, flash, running, restore, max_failures, reset_scope, has_reset, wedges):
        self.wedges = wedges and has_reset  # as a Tenstorrent card does, in ways that no check sees
        self.was_reset = set()
        self.flash_allowed, self.now_s = flash, 0.0
        self.reset_scope, self.has_reset, self.free, self.provisional = reset_scope, has_reset, set(), set()
        self.frozen, self.max_failures = experiment(HOSTS, restore, reset_scope=reset_scope), max_failures
        self.running = dict.fromkeys(HOSTS, running)  # the truth, which the scheduler only reads back
        self.last_flash = dict.fromkeys(HOSTS)
        self.pending, self.leased, self.stuck, self.quarantined, self.blocked = {}, set(), set(), set(), set()
        self.checked = set()
        self.started, self.accounted, self.flashes, self.kept = set(), set(), Counter(), {}

    def take(self, output):
        match output:
            case orders.Stop():
                assert isinstance(self.pending[output.device], orders.Launch)
            case _ if isinstance(output, orders.Order):
                self.check_order(output)
                self.pending[output.device] = output
            case records.AttemptStarted():
                assert (output.cell_id, output.attempt) not in self.started
                self.started.add((output.cell_id, output.attempt))
            case records.AttemptEnded():
                assert (output.outcome.cell_id, output.outcome.attempt) in self.started
                self.accounted.add(output.outcome.cell_id)
            case records.CellsSkipped():
                self.accounted.update(output.cell_ids)
            case records.DeviceQuarantined():
                self.quarantined.add(output.device)

    @invariant()
    def what_is_called_free_is_free(self):
        self.free |= {d for d, slot in self.scheduler.slots.items() if slot.handed_over and self.scheduler.is_free(d)}
        assert not self.free & {*self.leased, *self.pending, *self.provisional}
        assert not any(is_host_wide(order) and self.free & set(HOSTS[HOST_OF[d]]) for d, order in self.pending.items())

    def check_order(self, order):
        device, host = order.device, HOST_OF[order.device]
        neighbours = [self.pending[each] for each in HOSTS[host] if each in self.pending]
        assert device not in self.pending, "a device has two jobs"
        assert not any(map(is_host_wide, neighbours)), "work on a host being flashed"
        if isinstance(order, orders.Reset):
            assert order.whole_host == (self.reset_scope == "host")
            assert not order.harder or (self.wedges and device in self.was_reset), "the stronger reset comes first"
            self.was_reset.add(device)
        if is_host_wide(order):
            assert not neighbours
            assert not self.leased.intersection(HOSTS[host])
        if isinstance(order, orders.Flash):
            assert self.flash_allowed
            assert self.flashes[host, order.label] < self.MOST_FLASHES, "a label is flashed again"
        if isinstance(order, orders.Launch | orders.Check | orders.Reset) and not is_host_wide(order):
            assert device in self.leased
        if isinstance(order, orders.Launch | orders.Reset) or is_host_wide(order):
            assert host not in self.blocked
        if isinstance(order, orders.Launch):
            assert order.point["firmware"] == self.running[host], "a cell runs on the wrong firmware"
            assert (order.cell_id, order.attempt) in self.started, "launched before it is journalled"
            assert device in self.checked
            assert device in self.was_reset or not self.wedges or self.reset_scope == "host", "no first reset"
            assert device not in self.stuck | self.quarantined

    def reply(self, order, mishap, ending):
        device, host = order.device, HOST_OF[order.device]
        if isinstance(order, orders.NoteQuarantine):
            return events.Released(device)
        reports = LABELS[self.running[host]]
        may_be_held = isinstance(order, orders.Acquire | orders.Reset) or is_host_wide(order)
        may_be_refused = not isinstance(
            order, orders.Launch | orders.Release
        )  # a check too, after a fault of the guard's
        if isinstance(order, orders.Launch):
            unopened = self.wedges and ending is Status.ERROR
            hung = ending is Status.HUNG or unopened
            self.kept[device] = Outcome(
                order.cell_id, order.attempt, ending, "why", needs_reset=hung, unopened=unopened
            )
            self.stuck |= {device} if hung else set()
        if mishap == "lost" or (mishap == "busy" and may_be_held) or (mishap == "refused" and may_be_refused):
            self.leased.discard(device)
            if mishap == "lost" and not isinstance(order, orders.Acquire | orders.Release):  # that may still go on
                self.provisional |= set(HOSTS[host]) if is_host_wide(order) else {device}
            elif isinstance(order, orders.Acquire) and mishap != "lost":  # someone else has the lease, or had
                self.provisional.discard(device)
            if isinstance(order, orders.PowerCycle) and mishap == "lost":
                self.stuck -= set(HOSTS[host])
            return {"lost": events.Lost, "busy": events.Busy, "refused": events.Refused}[mishap](device, "why")
        self.provisional -= set(HOSTS[host]) if is_host_wide(order) else {device}
        was_reset = self.has_reset and isinstance(order, orders.Reset)
        ways = {"reset": was_reset, "resets_first": self.wedges, "can_reset_harder": self.wedges}
        match order:
            case orders.Acquire() if host in self.blocked:
                return events.Refused(device, "a flash failed")
            case orders.Acquire():
                self.leased.add(device)
                self.checked.discard(device)
                return events.Acquired(device, reports, self.last_flash[host], self.kept.get(device))
            case orders.Check() | orders.Reset() if mishap == "fault":
                self.checked.discard(device)
                return events.Checked(device, "gone", **ways)
            case orders.Check() | orders.Reset():
                self.checked.add(device)
                self.stuck -= {device} if isinstance(order, orders.Reset) else set()
                return events.Checked(device, None, reports, owes_reset=mishap == "no effect", **ways)
            case orders.Launch():
                return events.Ended(device, self.kept[device], unkillable="stuck" if mishap == "fault" else None)
            case orders.Flash() if mishap == "fault":
                self.blocked.add(host)
                return events.Flashed(device, order.label, "it failed")
            case orders.Flash():
                self.flashes[host, order.label] += 1
                # A flash that silently does nothing can be seen only where the version should have changed.
                if mishap != "no effect" or LABELS[order.label] == reports:
                    self.running[host] = order.label
                self.last_flash[host] = events.LastFlash(RUN_ID, order.label, None)
                return events.Flashed(device, order.label)
            case orders.PowerCycle():
                self.stuck -= set(HOSTS[host])
                return events.PowerCycled(device)
        self.leased.discard(device)
        return events.Released(device)

    @precondition(lambda self: self.pending)
    @rule(which=st.integers(0, 3), mishap=MISHAPS, ending=st.sampled_from(ENDINGS), times=st.integers(1, 8))
    def answer(self, which, mishap, ending, times):
        device = sorted(self.pending)[which % len(self.pending)]
        for _ in range(times):
            if device not in self.pending:
                self.wait(1)
            if device in self.pending:
                self.scheduler.handle(self.reply(self.pending.pop(device), mishap, ending), self.now_s)

    @rule(seconds=st.sampled_from([1, 10, 4000]))
    def wait(self, seconds):
        self.now_s += seconds
        self.scheduler.tick(self.now_s)

    @precondition(lambda self: len(self.started) > 4)
    @rule(device=st.sampled_from([None, *HOST_OF]), at_once=st.booleans())
    def stop(self, device, at_once):
        if device in self.scheduler.slots:
            self.scheduler.hand_over(device, self.now_s, at_once=at_once)
        else:
            self.scheduler.stop(self.now_s, at_once=at_once)

    def teardown(self):
        """Every run ends, also where one mishap goes on for ever."""
        if hasattr(self, "scheduler"):
            self.finish()

    def finish(self):
        mishap = [None, None, "lost", "busy", "fault", "no effect"][len(self.started) % 6]
        for _ in range(2000):
            if self.scheduler.finished:
                break
            self.answer(0, mishap, ENDINGS[len(self.accounted) % 6], 1) if self.pending else self.wait(600)
        assert self.scheduler.finished, (mishap, self.pending)
        assert not self.pending
        assert not self.leased
        assert self.accounted >= {each.cell.id for each in self.history.listed_cells()}, (
            "a cell has neither an attempt nor a reason"
        )
