"""What `gridsoak trend` catches, its false alarms, and its time and memory on a year of runs.

    python -m benchmarks.trend

All but the V100s' days are simulated.
"""

import random
import sys
from pathlib import Path

import numpy as np

from benchmarks.sweeps import GRIDSOAK, report, timed, workspace
from orchestrator.api.result import store
from orchestrator.model.cell import Cell
from orchestrator.results.history import read_history
from tests.history import labs
from tests.report.runs import Try, boards, cores, hung, passed, write_run

SEEDS = 200
AXES = {"workload": ["ff1", "ff1_gelu", "lm_head", "sdpa", "conv"], "grid": [f"8x{y}" for y in range(1, 11)]}


def write_year(folder: Path) -> None:
    """20 devices of 50 cells. The largest grid often hangs, the lab gains 5%, and one device later loses 4%."""
    chance = random.Random(0)
    for night in range(365):

        def script(cell: Cell, night: int = night) -> Try:
            if cores(cell) == 80 and chance.random() < 0.3:
                return hung(chance.randrange(1, 10**6))
            level = (1.05 if night > 200 else 1) * (0.96 if night > 361 and cell.device.id == "n300-3" else 1)
            return passed(level * cores(cell) * chance.gauss(1, 0.005))

        run = write_run(folder / f"night-{night:03}", boards("n300", 20), script, AXES, night=night)
        store(run.path, read_history(run.path))


def real_gpus() -> None:
    days = labs.longhorn()
    found = labs.verdicts(days)
    flagged = {device for device, trend in found.items() if trend.move or trend.earlier}
    report("V100s that moved, found", f"{len(flagged & labs.MOVED)} of 2", "both", flagged >= labs.MOVED)
    false, others = len(flagged - labs.MOVED), len(found) - 2
    report("alarms on the others", f"{false} of {others}", "at most 1%", false <= others / 100)
    caught = labs.planted_steps(days)
    report("3% steps caught on their first day", f"{sum(caught)} of {len(caught)}", "95%", np.mean(caught) >= 0.95)


def simulated() -> None:
    for devices, before in ((20, 10), (1, 10), (20, 0), (1, 0)):
        share = np.mean([labs.drift_is_flagged(seed, devices, before) for seed in range(SEEDS)])
        what = f"1% a night flagged on its fifth, among {devices}, after {before} steady nights"
        report(what, f"{share:.1%}", "95%", share >= 0.95)
    for points in (1, 10):
        nights = [any(night) for seed in range(20) for night in labs.alarms_by_night(seed, 30, points)]
        what = f"nights with a false alarm, 20 devices of {points} cells"
        report(what, f"{sum(nights)} of {len(nights)}", "at most 5%", np.mean(nights) <= 0.05)


def main() -> None:
    if sys.argv[1:2] == ["--write"]:
        write_year(Path(sys.argv[2]))
        return
    with workspace() as folder:
        timed([sys.executable, "-m", "benchmarks.trend", "--write", folder], folder)
        timings = [timed([GRIDSOAK, "trend", *sorted(folder.glob("night-*"))], folder, 1) for _ in range(3)]
    wall_s, peak_mb = sorted(each.wall_s for each in timings)[1], max(each.peak_mb for each in timings)
    figure = f"{wall_s:.1f} s, {peak_mb:.0f} MB"
    report("trend over 365 runs of 1,000 cells", figure, "under 10 s and 1 GB", wall_s < 10 and peak_mb < 1000)
    if labs.LONGHORN.exists():
        real_gpus()
    simulated()


if __name__ == "__main__":
    main()
