"""Runs `gridsoak` as a user would, on shell devices, and times it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1]
GRIDSOAK = str(Path(sys.executable).with_name("gridsoak"))


@dataclass(frozen=True)
class Timing:
    began_at: float  # seconds since the epoch
    wall_s: float
    peak_mb: float  # of the largest process that it waited for
    cpu_s: float  # its own, and that of the processes that it waited for


@contextmanager
def workspace() -> Iterator[Path]:
    """A folder with leases of its own, so that no real run is in the way."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GRIDSOAK_STATE_DIR"] = folder
        yield Path(folder)


def timed(argv: Sequence[object], folder: Path, code: int = 0, source: Path = ROOT) -> Timing:
    env = os.environ | {"PYTHONPATH": str(source)}
    with tempfile.TemporaryFile() as output:
        began_at, began_s = time.time(), time.perf_counter()
        with subprocess.Popen(list(map(str, argv)), cwd=folder, env=env, stdout=output, stderr=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - began_s
        if os.waitstatus_to_exitcode(status) != code:
            output.seek(0)
            sys.exit(f"{argv[0]} failed:\n{output.read()[-2000:].decode(errors='replace')}")
    return Timing(began_at, wall_s, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)


def write_experiment(folder: Path, workload: dict[str, object], devices: int, repeats: int, **keys: object) -> Path:
    """JSON is YAML."""
    host = {"backend": "shell", "devices": [{"id": f"d{number}", "board": "bench"} for number in range(devices)]}
    experiment = {"matrix": {"workload": "w"}, "workloads": {"w": workload}, "lab": {"hosts": {"bench": host}}}
    path = folder / "experiment.yaml"
    path.write_text(json.dumps({**experiment, "repeats": repeats, **keys}))
    return path


def sweep(experiment: Path, code: int = 0) -> tuple[Timing, pd.DataFrame]:
    """The timing, and the attempts with `start` and `end` in seconds since the command began."""
    run = tempfile.mkdtemp(dir=experiment.parent)
    timing = timed([GRIDSOAK, "run", experiment, "--out", run], experiment.parent, code)
    attempts = pd.read_parquet(Path(run, "attempts.parquet"))
    began = pd.Timestamp(timing.began_at, unit="s", tz="UTC")
    start, end = ((attempts[name] - began).dt.total_seconds() for name in ("started_at", "ended_at"))
    return timing, attempts.assign(start=start, end=end).sort_values("start")


def busy_share(attempts: pd.DataFrame, cell_s: float) -> float:
    """Of the least busy device. Only the workload's own time counts as busy, not the start of its process."""
    devices = attempts.groupby("device")
    return float((devices.size() * cell_s / (devices.end.max() - devices.start.min())).min())


def report(what: str, figure: str, target: str = "", met: bool = True) -> None:
    print(f"{what:58}{figure:>30}   {target}{'' if met else '   MISSED'}", flush=True)
