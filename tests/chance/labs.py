"""Labs whose failures come by chance, played through the real planner, scheduler and strategies with no process."""

import heapq
import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.analysis.sequential import decide
from orchestrator.judge.assess import assess
from orchestrator.model import events, orders, records
from orchestrator.model.cell import Outcome
from orchestrator.model.device import Device, Inventory
from orchestrator.model.status import Status
from orchestrator.planning.plan import Planner
from orchestrator.results.run import open_run
from orchestrator.results.samples import samples
from orchestrator.schedule.state import Policy
from orchestrator.spec.document import Document
from orchestrator.spec.experiment import Source
from tests.schedule.values import history_of, start_driver

PIECE = 100  # iterations between two reports of progress
COMMITS = [f"c{number}" for number in range(64)]
# The shares of attempts that fail on a good and a bad commit, and the attempts that a sketch of the search took.
ROWS = {(0, 1): 12, (0, 0.3): 64, (0, 0.1): 206, (0.02, 0.3): 102, (0.05, 0.5): 59}


def experiment(hosts=(1,), matrix=None, host_keys=None, **keys):
    """`hosts` has the number of each one's devices."""
    commands = {"reset": ["reset"], "flash": ["flash"]}
    lab = {
        f"h{h}": {"backend": "shell", "commands": commands, **(host_keys or {})}
        | {"devices": [{"id": f"h{h}d{d}", "board": "n1"} for d in range(size)]}
        for h, size in enumerate(hosts)
    }
    command = ["work", "{iterations}", *(f"{{{axis}}}" for axis in matrix or ())]
    workload = {"command": command, "progress": "at (.)", **keys.pop("workload", {})}
    tree = {
        "matrix": {"workload": ["w"], **(matrix or {})},
        "workloads": {"w": workload},
        "lab": {"hosts": lab},
        **keys,
    }
    return Source(Document("e.yaml", Path("/"), tree), None, ()).experiment


@dataclass
class Played:
    """`fails_at(order)` is the iteration at which that attempt would hang."""

    frozen: object
    fails_at: object
    broken: frozenset = frozenset()  # values that do not build
    firmware: dict = field(default_factory=dict)  # by host
    counts: bool = True  # its workload shows a counter
    slowness: dict = field(default_factory=dict)  # by device, how many times as long its attempts take
    cordoned_after: dict = field(default_factory=dict)  # by device, the attempts that it makes before its cordon
    orders: list = field(default_factory=list)

    def __post_init__(self):
        planner = Planner(self.frozen, None)
        self.inventories = [
            Inventory(name, tuple(Device(each.id, name, each.board, "shell") for each in host.devices))
            for name, host in self.frozen.lab.hosts.items()
        ]
        planner.admit(self.inventories)
        plans = [*map(planner.plan, self.inventories), planner.plan_further_jobs(self.inventories)]
        self.history, self.now_s = history_of(self.frozen, plans), 0.0
        self.drive()

    def drive(self):
        due, serial = [], itertools.count()

        def take(output):
            if isinstance(output, orders.Order) and not isinstance(output, orders.Stop):
                self.orders.append(output)
                delay_s, answer = self._answer(output)
                heapq.heappush(due, (self.now_s + delay_s, next(serial), answer))

        scheduler = start_driver(self.history, take, Policy(flash=True))
        scheduler.await_hosts(self.frozen.spans_hosts)
        for inventory in self.inventories:
            scheduler.add_host(inventory, self.now_s)
        scheduler.await_hosts(False)
        while due:
            assert len(self.orders) < 200_000, "the run does not end"
            self.now_s, _, answer = heapq.heappop(due)
            scheduler.handle(answer, self.now_s)
        assert scheduler.finished, "the run stands still"
        self.history.apply(records.DriverEnded(), 0)

    def _answer(self, order):
        host = order.device[:2]
        firmware = self.firmware.get(host, "none")
        match order:
            case orders.Launch():
                done = min(order.iterations, self.fails_at(order))
                hung, ended_s = done < order.iterations, self.now_s + done / 1000
                done = int(done // PIECE * PIECE) if hung and order.iterations > 10 * PIECE else int(done)
                own = Outcome(
                    order.cell_id,
                    order.attempt,
                    Status.HUNG if hung else Status.PASSED,
                    "stall" if hung else None,
                    self.now_s + 1,
                    ended_s + 1,
                    done,
                    done if hung else None,
                    needs_reset=hung,
                    signs_of_life=done // PIECE if order.iterations > 10 * PIECE else done,
                    worked_s=done / 1000,
                    began=True,
                )
                own = own if self.counts else replace(own, iterations_done=None)
                took_s = (ended_s - self.now_s + 0.1) * self.slowness.get(order.device, 1)
                return took_s, events.Ended(order.device, own, cordons=self._cordons(order.device))
            case orders.Prepare():
                return 1, events.Prepared(
                    order.device, "exit code 2" if self.broken & set(order.values.values()) else None
                )
            case orders.Discard():
                return 0, events.Prepared(order.device)
            case orders.Flash():
                self.firmware[host] = order.label
                return 1, events.Flashed(order.device, order.label)
            case orders.Acquire() if self._cordons(order.device):
                return 0, events.Cordoned(order.device, self._cordons(order.device))
            case orders.Acquire():
                return 0, events.Acquired(order.device, firmware)
            case orders.Check() | orders.Reset():
                return 0, events.Checked(order.device, None, firmware, reset=isinstance(order, orders.Reset))
        return 0, events.Released(order.device)

    def _cordons(self, device):
        is_due = device in self.cordoned_after and self.attempts_of(device) >= self.cordoned_after[device]
        return {device: "cordoned by a test"} if is_due else {}

    def attempts_of(self, device):
        return sum(order.device == device for order in self.of(orders.Launch))

    def verdict_of(self, device):
        return next(each.verdict for each in self.findings.devices if each.device == device)

    def of(self, kind):
        return [order for order in self.orders if isinstance(order, kind)]

    @property
    def builds(self):
        """On the host that made most."""
        return max(Counter(host for host, _ in {(o.device[:2], o.key) for o in self.of(orders.Prepare)}).values())

    @property
    def findings(self):
        return assess(open_run(Path("run"), self.history))

    @property
    def proof(self):
        """The verdict, and the exposure in lengths of the target, without the cost of a report."""
        (found,) = samples(self.history)
        tallies = {name: share.tally for name, share in found.shares.items()}
        return decide(found.target, tallies).verdict, sum(
            each.exposure for each in tallies.values()
        ) / found.target.length


def steady(rate, seed, **rates_of_devices):
    """Each iteration has that chance to hang."""
    rng = random.Random(seed)
    return lambda order: rng.expovariate(own) if (own := rates_of_devices.get(order.device, rate)) else math.inf


def by_attempt(chance_of, seed):
    rng = random.Random(seed)
    return lambda order: rng.randrange(order.iterations) if rng.random() < chance_of(order) else math.inf


def regression(first_bad, good, bad, seed, axis="commit"):
    return by_attempt(lambda order: bad if COMMITS.index(order.point[axis]) >= first_bad else good, seed)


def bisecting(hosts=(1,), **keys):
    keys = {"prepare": ["build", "{commit}", "{prepared}"], "fails_when": {"commit": "high"}, "search": "true", **keys}
    return experiment(hosts, {"commit": COMMITS, **keys.pop("matrix", {})}, **keys)


def flashing(builds=16, hosts=(1,)):
    return experiment(hosts, {"firmware": COMMITS[:builds]}, fails_when={"firmware": "high"}, search="true")


def with_fixed_retries(retries, first_bad, good, bad, seed):
    """The usual way, for comparison: a commit is bad if any of so many attempts fails."""
    rng, low, high = random.Random(seed), 0, len(COMMITS) - 1
    while high - low > 1:
        middle = (low + high) // 2
        fails = any(rng.random() < (bad if middle >= first_bad else good) for _ in range(retries))
        low, high = (low, middle) if fails else (middle, high)
    return high
