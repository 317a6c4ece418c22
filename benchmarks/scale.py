"""How the driver grows: python -m benchmarks.scale [cells|plan|scheduler|actors|long_cells]..."""

import contextlib
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.sweeps import GRIDSOAK, busy_share, report, sweep, timed, workspace, write_experiment
from orchestrator.model import events, orders
from orchestrator.model.cell import Outcome
from orchestrator.model.status import Status
from tests.schedule import values

SETTLE_S = 110  # a young attempt is asked more often
GROWTH_ALLOWED = 1.1  # two runs of one size differ by about as much


def cells() -> None:
    """Each size less a tiny run, which takes the start-up and the libraries out."""
    sizes, timings = (100, 10_000, 100_000), []
    for size in sizes:
        with workspace() as folder:
            experiment = write_experiment(folder, {"command": ["true"]}, 2, size // 2)
            timings.append(timed([GRIDSOAK, "run", experiment], folder))
    for name, unit, field in (("time", "ms", "wall_s"), ("the driver's peak memory", "kB", "peak_mb")):
        base, *rest = (getattr(timing, field) for timing in timings)
        small, large = (1000 * (total - base) / (size - sizes[0]) for total, size in zip(rest, sizes[1:], strict=True))
        figure = f"{small:.2f} and {large:.2f} {unit}"
        report(f"{name} a cell, at 10,000 and 100,000", figure, "no growth", large <= GROWTH_ALLOWED * small)


def plan() -> None:
    with workspace() as folder:
        matrix = {"workload": "w", "a": list(range(100)), "b": list(range(100))}
        experiment = write_experiment(folder, {"command": ["echo", "{a}", "{b}"]}, 100, 1, matrix=matrix)
        for options in ([], ["--json"]):
            timing = timed([GRIDSOAK, "plan", experiment, *options], folder)
            figure = f"{timing.wall_s:.1f} s, {timing.peak_mb:.0f} MB"
            report(f"`{' '.join(['plan', *options])}` of 1,000,000 cells", figure, "under 10 s", timing.wall_s < 10)


def scheduler() -> None:
    """10,000 devices on 1,250 hosts, ten cells each, every order answered at once."""
    hosts = [f"host-{number}" for number in range(1250)]
    plans = [values.planned(host, {f"{host}-{n}": 10 for n in range(8)}) for host in hosts]
    outputs = deque()
    subject = values.start_driver(values.history_of(values.experiment(hosts, labels={}), plans), outputs.append)
    began_s, count = time.process_time(), 0
    for each in plans:
        subject.add_host(each.inventory, 0)
    while outputs:
        match order := outputs.popleft():
            case orders.Launch():
                event = events.Ended(order.device, Outcome(order.cell_id, order.attempt, Status.PASSED))
            case orders.Acquire():
                event = events.Acquired(order.device)
            case orders.Check():
                event = events.Checked(order.device)
            case orders.Release():
                event = events.Released(order.device)
            case _:
                continue
        subject.handle(event, 0)
        count += 1
    rate = count / (time.process_time() - began_s)
    assert subject.finished
    report("the scheduler and its history, 10,000 devices", f"{rate:,.0f} events/s", "20,000 at least", rate >= 20_000)


def actors() -> None:
    """64 devices on cells of a second. Once all are at work, the run is watched for a while and then stopped."""
    count = 64
    with workspace() as folder:
        experiment = write_experiment(folder, {"command": ["sh", "-c", "touch {device}.up; exec sleep 1"]}, count, 2000)
        with _watched(folder, experiment, count) as (running, measure):
            loads = measure(20)
            memory_mb = sum(each.memory_full_info().pss for each in _actors_and_guards(folder)) / 1e6 / count
        _, attempts = running.result()
    all_up_s = attempts.groupby("device").start.min().max()
    share = busy_share(attempts[(attempts.start > all_up_s) & (attempts.status == "passed")], 1)
    report(f"{count} real actors: all at work after", f"{all_up_s:.0f} s")
    report("  least busy device, on 1 s cells", f"{share:.2%}", "97% at least", share >= 0.97)
    report("  memory of an actor with its guard", f"{memory_mb:.0f} MB")
    report("  share of a core: the driver, and its hub", " and ".join(f"{load:.1%}" for load in loads))


def long_cells(*counts: int) -> None:
    """Simulated devices, so that each sends four samples a second, on a cell that lasts as long as the benchmark."""
    shares = {}
    for count in counts or (16, 128):
        lab = {
            "hosts": {
                "h": {
                    "backend": "simulated",
                    "options": {"cell_time": "1h"},
                    "devices": [{"id": f"d{n}", "board": "n150"} for n in range(count)],
                }
            }
        }
        keys = {"lab": lab, "matrix": {"workload": "w", "grid": "4x4"}, "before": ["touch", "{device}.up"]}
        with (
            workspace() as folder,
            _watched(folder, write_experiment(folder, {"builtin": "ff1"}, count, 1, **keys), count) as (_, loads),
        ):
            time.sleep(SETTLE_S)
            driver, hub = loads(60)
        shares[count] = driver + hub
        figure = f"{shares[count] / count:.3%} of a core each (driver {driver:.2%}, hub {hub:.2%})"
        report(f"{count} real actors on long cells", figure, "0.08% at most", shares[count] / count <= 0.0008)
    if len(shares) > 1:
        (few, least), (many, most) = shares.items()
        each = (most - least) / (many - few)
        report("  each further device", f"{each:.3%}, so half a core serves {many + (0.5 - most) / each:,.0f}")


@contextlib.contextmanager
def _watched(folder: Path, experiment: Path, count: int) -> Iterator[tuple[Future, Callable[[float], list[float]]]]:
    """Once all devices are at work: the run, and a measure of its driver's and its hub's shares of a core."""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sweep, experiment, 130)
        while len(list(folder.glob("*.up"))) < count and not running.done():
            time.sleep(0.5)
        (driver,) = psutil.Process().children()
        both = (driver, *driver.children())

        def loads(watch_s: float) -> list[float]:
            began_s = [sum(each.cpu_times()[:2]) for each in both]
            time.sleep(watch_s)
            return [(sum(each.cpu_times()[:2]) - then) / watch_s for each, then in zip(both, began_s, strict=True)]

        try:
            yield running, loads
        finally:
            driver.send_signal(signal.SIGINT)


def _actors_and_guards(folder: Path) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            line = " ".join(process.cmdline())
            if "ray::Device" in line or ("host.guard" in line and str(folder) in process.environ().values()):
                found.append(process)
    return found


def main(*sections: str) -> None:
    known = {section.__name__: section for section in (cells, plan, scheduler, actors, long_cells)}
    for name in sections or known:
        known[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
