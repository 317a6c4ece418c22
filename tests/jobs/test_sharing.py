"""Two runs whose jobs want the same devices, played through two real schedulers that share the leases."""

import heapq
import itertools
import random
from dataclasses import replace

import pytest

from orchestrator.model import events, orders
from orchestrator.model.cell import Outcome
from orchestrator.model.device import Device, Inventory
from orchestrator.model.status import Status
from orchestrator.planning.plan import Planner
from tests.chance.labs import experiment
from tests.schedule.values import history_of, start_driver

LIMIT_S = 600  # far more than the work takes, and less than the time for which a run waits for a busy device


def both_finish(seed, devices):
    rng, holders, due, serial, now_s = random.Random(seed), {}, [], itertools.count(), 0.0

    def answer(run, order):
        match order:
            case orders.Acquire():
                wanted = order.members or [order.device]
                if any(holders.get(name, (run,))[0] != run for name in wanted):
                    return events.Busy(order.device, "another run")
                holders.update(dict.fromkeys(wanted, (run, order.device)))
                return events.Acquired(order.device, None)
            case orders.Check():
                return events.Checked(order.device, None, None)
            case orders.Launch():
                passed = Outcome(order.cell_id, order.attempt, Status.PASSED)
                return events.Ended(order.device, replace(passed, iterations_done=order.iterations))
        for name in [name for name, holder in holders.items() if holder == (run, order.device)]:
            del holders[name]
        return events.Released(order.device)

    def start(run):
        def take(output):
            if isinstance(output, orders.Order):
                heapq.heappush(due, (now_s + rng.expovariate(5), next(serial), run, output))

        frozen = experiment([devices], workload={"per": "device_pair"}, repeats="3")
        listed = rng.sample(frozen.lab.hosts["h0"].devices, devices)
        inventory = Inventory("h0", tuple(Device(each.id, "h0", each.board, "shell") for each in listed))
        planner = Planner(frozen, None, [inventory])
        plans = [planner.plan(inventory), planner.plan_further_jobs([inventory])]
        scheduler = start_driver(history_of(frozen, plans), take)
        scheduler.add_host(inventory, 0)
        return scheduler

    schedulers = [start(0), start(1)]
    while now_s < LIMIT_S and not all(each.finished for each in schedulers):
        if due and due[0][0] <= now_s + 0.5:
            now_s, _, run, order = heapq.heappop(due)
            schedulers[run].handle(answer(run, order), now_s)
        else:
            now_s += 0.5
        for scheduler in schedulers:
            scheduler.tick(now_s)
    return now_s < LIMIT_S


@pytest.mark.parametrize("devices", [3, 4])
def test_two_runs_of_pairs_never_wait_for_each_other(devices):
    assert [seed for seed in range(60) if not both_finish(seed, devices)] == []
