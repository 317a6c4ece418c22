"""The state machine of machine.py: on a list of cells, and on a search that is stopped, resumed and extended."""

from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from orchestrator.model import orders, records
from orchestrator.model.device import Device, Inventory
from orchestrator.model.grid import Grid
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status
from orchestrator.planning.extension import extended, extension
from orchestrator.planning.plan import Planner
from orchestrator.strategy import settle_inferences
from tests.schedule import machine
from tests.schedule.values import LABELS, history_of

GROWTH = st.sampled_from([None, "grid", "firmware", "repeats", "iterations", "device"])


def inventories(without=()):
    return [
        Inventory(host, tuple(Device(each, host, "n300", "shell") for each in devices if each not in without))
        for host, devices in machine.HOSTS.items()
    ]


class SearchedLab(machine.PlayedLab):
    MOST_FLASHES = 4  # a contradiction can send a search back to a build

    @initialize(lab=machine.LABS, bisects=st.booleans(), short_tries=st.booleans(), coarse_first=st.booleans())
    def begin(self, lab, bisects, short_tries, coarse_first):
        self.set_up(**lab)
        workload = replace(self.frozen.workloads["ff1"], builtin=None, takes_iterations=short_tries)
        frozen = replace(
            self.frozen,
            axes={"workload": ("ff1",), "firmware": ("old", "new"), "grid": ("2x8", "4x8", "8x4", "8x8")},
            workloads={"ff1": workload},
            fails_when={"firmware": "high"} if bisects else {},
            search=True,
        )
        self.plan(frozen, coarse_first)

    def plan(self, frozen, coarse_first):
        self.coarse_first, self.found, self.drivers = coarse_first, inventories(without={"a3"}), 1
        self.history = history_of(frozen, map(Planner(frozen, None).plan, self.found))
        self.start_driver(self.found, short_of_time=coarse_first)

    def take(self, output):
        if isinstance(output, records.AttemptStarted):
            entry = self.history.cells[output.cell_id]
            is_repeated = entry.neighbours or self.history.created.experiment.build_axis  # by a bisection
            assert entry.own_status in NO_VERDICT or is_repeated, "a cell with a verdict runs again"
        super().take(output)
        if isinstance(output, records.CellsInferred):
            self.accounted.update(cell_id for inferred, ids in output.changes if inferred for cell_id in ids)

    def settle(self):
        settle_inferences(self.history, lambda record: (self.history.apply(record, 0), self.take(record)))

    @rule(which=st.integers(0, 3), times=st.integers(1, 12))
    def all_goes_well(self, which, times):
        if self.pending:
            self.answer(which, None, Status.PASSED, times)

    @precondition(lambda self: self.started and self.drivers < 4)
    @rule(growth=GROWTH)
    def next_driver(self, growth):
        self.finish()
        history = self.history
        verdicts = {cell_id: entry.own_status for cell_id, entry in history.cells.items()}
        if growth:
            grown = extended(history.created.experiment, self.grown(growth))
            self.found = inventories() if growth == "device" else self.found
            history.apply(extension(history, Planner(grown, None), self.found, {}), self.now_s)
        for cell_id, status in verdicts.items():
            entry = history.cells[cell_id]
            asks_more = growth == "iterations" or (growth == "device" and entry.neighbours and entry.cell.host == "a")
            if not asks_more:
                assert entry.own_status is status
            elif growth == "iterations" and status is Status.PASSED:
                assert entry.own_status in NO_VERDICT
            else:  # a failure stays one, though a pass beside it counts no more
                assert (entry.own_status in FAILED_CELL) == (status in FAILED_CELL)
        self.drivers += 1
        self.start_driver(self.found, short_of_time=self.coarse_first)

    def grown(self, growth):
        old = self.history.created.experiment
        longer = {name: replace(each, iterations=2 * each.iterations) for name, each in old.workloads.items()}
        changes = {
            "grid": {"axes": old.axes | {"grid": ("2x8", "4x8", "6x8", "8x4", "8x8")}},
            "firmware": {"axes": old.axes | {"firmware": tuple(LABELS)}},
            "repeats": {"repeats": 2},
            "iterations": {"workloads": longer},
        }
        return replace(old, **changes.get(growth, {}))

    def finish(self):
        super().finish()
        self.settle()
        for track in self.history.tracks.all:
            for entry in track.cells:
                self.check_inference(entry, track.cells)

    def check_inference(self, entry, entries):
        def place(each):
            return list(LABELS).index(each.cell.firmware), Grid.parse(each.cell.point["grid"]).cores

        (build, cores), bisects = place(entry), "firmware" in self.history.created.experiment.fails_when
        alike = [
            e for e in entries if all(e.cell.point.get(a) == entry.cell.point.get(a) for a in ("workload", "together"))
        ]
        related = [(each, *place(each)) for each in alike if bisects or each.cell.firmware == entry.cell.firmware]
        if entry.status is Status.INFERRED_PASS:
            assert any(e.own_status is Status.PASSED and b >= build and c >= cores for e, b, c in related)
            assert not any(e.own_status in FAILED_CELL and b == build and c <= cores for e, b, c in related)
        if entry.status is Status.INFERRED_FAIL and "host's search" not in entry.inferred.reason:
            assert any(
                e.counted() and e.own_status is not Status.PASSED and b <= build and c <= cores for e, b, c in related
            )
        assert entry.own_status in NO_VERDICT or entry.status is entry.own_status


class LoadedLab(SearchedLab):
    """Devices take points together or alone, and a job has the whole host."""

    @initialize(lab=machine.LABS, search=st.booleans())
    def begin(self, lab, search):
        self.set_up(**lab)
        workload = replace(self.frozen.workloads["ff1"], builtin=None)
        axes = {
            "workload": ("job", "ff1"),
            "firmware": ("old", "new"),
            "together": ("no", "yes"),
            "grid": ("2x8", "8x8"),
        }
        workloads = {"ff1": workload, "job": replace(workload, name="job", per="host")}
        self.whole = set()
        self.plan(replace(self.frozen, axes=axes, workloads=workloads, search=search), False)

    def grown(self, growth):
        return self.history.created.experiment if growth in ("grid", "firmware") else super().grown(growth)

    def check_order(self, order):
        super().check_order(order)
        others = set(machine.HOSTS[machine.HOST_OF[order.device]]) - {order.device}
        running = [each for d in others if isinstance(each := self.pending.get(d), orders.Launch)]
        if isinstance(order, orders.Acquire):
            (self.whole.add if order.members else self.whole.discard)(order.device)
            assert not others & set(order.members) & {*self.leased, *self.pending}
            assert not any(order.device in each.members for each in running)
        if isinstance(order, orders.Launch):
            assert (order.point["workload"] == "job") == (order.device in self.whole)
            assert all(each.meeting == order.meeting and each.point == order.point for each in running)
            assert order.point["together"] == "yes" or not running
            if order.device in self.whole:
                assert not set(order.members) & {*self.free, *self.quarantined}


def play_to_the_end(lab, ending, **begin):
    plain = {"flash": False, "running": "old", "restore": None, "max_failures": None, "reset_scope": "device"}
    lab.begin(plain | {"has_reset": True, "wedges": ending is Status.ERROR}, **begin)
    for _ in range(500):
        lab.answer(0, None, ending, 1) if lab.pending else lab.wait(600)
    assert lab.scheduler.finished


def test_a_card_that_will_not_open_after_a_power_cycle_goes_into_quarantine():
    play_to_the_end(lab := machine.PlayedLab(), Status.ERROR)
    assert lab.quarantined == set(machine.HOST_OF)


def test_a_search_gives_up_a_cell_that_is_interrupted_every_time():
    play_to_the_end(lab := SearchedLab(), Status.INTERRUPTED, bisects=False, short_tries=True, coarse_first=False)
    assert max(attempt for _, attempt in lab.started) == 3


TestPlayedLab = machine.PlayedLab.TestCase
TestPlayedLab.settings = settings(max_examples=150, stateful_step_count=60)
TestSearchedLab = SearchedLab.TestCase
TestSearchedLab.settings = settings(max_examples=60, stateful_step_count=40)
TestLoadedLab = LoadedLab.TestCase
TestLoadedLab.settings = TestSearchedLab.settings
