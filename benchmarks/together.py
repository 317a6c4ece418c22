"""How closely a host's devices start and pulse under `together`: python -m benchmarks.together"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.sweeps import report, workspace

DEVICES, PERIOD_S = 4, 0.2
# A card whose matmul is a wait, as a host sees a real one. It logs when each piece began and ended.
PLUG_IN = """
import contextlib, time
import gridsoak

class Clocked(gridsoak.Backend):
    name, engine = "clocked", "clocked"

    def discover(self):
        return [gridsoak.Device(f"card{n}", self.host.name, "card", self.name) for n in range(%d)]

class Waiting(gridsoak.Engine):
    shape, tolerance, pieces = gridsoak.Shape(8, 8, 8), 1, []
    reference_errors = changed_chips = list

    def run(self, iterations):
        began = time.time()
        time.sleep(iterations * 2e-4)
        self.pieces.append((began, time.time()))

@contextlib.contextmanager
def open_engine(settings, options, job):
    time.sleep(int(job.params["device"][4:]) / 3)  # each takes its own time to compile
    yield Waiting()
    open(job.params["device"] + ".pieces", "w").write(str([list(each) for each in Waiting.pieces[1:]]))
"""


def edges(path: Path) -> np.ndarray:
    """Each pulse's rise and fall."""
    pieces = np.array(json.loads(path.read_text()))
    pulses = np.split(pieces, np.flatnonzero(pieces[1:, 0] - pieces[:-1, 1] > PERIOD_S / 4) + 1)
    return np.array([(each[0, 0], each[-1, 1]) for each in pulses])


def main() -> None:
    with workspace() as folder:
        (folder / "clocked.py").write_text(PLUG_IN % DEVICES)
        (info := folder / "clocked-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: clocked\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[gridsoak.backends]\nclocked = clocked:Clocked\n")
        experiment = {
            "lab": {"hosts": {"h": {"backend": "clocked"}}},
            "matrix": {"workload": ["ff1", "command"], "n": {"from": 1, "to": 20}},
            "exclude": {"workload": "ff1", "n": {"from": 2, "to": 20}},
            "together": True,
            "outliers": {"slow": "90%"},
            "workloads": {
                "ff1": {"duration": "10s", "pulse": {"period": PERIOD_S}},
                "command": {"command": ["sh", "-c", "date +%s.%N >> {n}.starts"]},
            },
        }
        (folder / "e.yaml").write_text(json.dumps(experiment))
        command = [sys.executable, "-m", "gridsoak", "run", "e.yaml"]
        subprocess.run(
            command, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)}, check=True, capture_output=True
        )
        pulses = [edges(path)[:49] for path in folder.glob("*.pieces")]
        spreads_ms = 1e3 * np.ptp(pulses, axis=0).ravel()
        starts_ms = [1e3 * np.ptp(np.loadtxt(path)) for path in folder.glob("*.starts")]
    for what, spreads, target_ms in (("pulse edges", spreads_ms, 2), ("commands' starts", starts_ms, 50)):
        figure = f"{np.median(spreads):.2f}, {np.percentile(spreads, 95):.2f}, {max(spreads):.2f} ms"
        report(f"{what}, {DEVICES} devices: median, 95%, worst", figure, f"{target_ms} ms", max(spreads) <= target_ms)


if __name__ == "__main__":
    main()
