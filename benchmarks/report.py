"""Time and memory of `gridsoak report` on a run of 100,000 cells. The target is 10 s and 1 GB.

    python -m benchmarks.report

Each format runs in a process of its own, from its start to its exit, reading the journal included.
"""

import random
import statistics
import sys
from pathlib import Path

from benchmarks.sweeps import GRIDSOAK, report, timed, workspace
from orchestrator.model.cell import Cell
from orchestrator.model.device import Sample
from tests.report.runs import Try, boards, cores, hung, passed, write_run

ROUNDS = 3
FORMATS = ("html", "text", "md", "json", "junit")
AXES = {
    "firmware": ["80.10.2", "80.10.3"],
    "workload": ["ff1", "ff1_gelu", "lm_head", "sdpa", "conv"],
    "grid": ["8x8", "8x7", "7x8", "8x6", "6x8", "8x5", "5x8", "8x4", "4x8", "4x4"],
    "throttle": ["0", "1", "2", "3", "4"],
}
LOG = "".join(f"Iteration = {number}, done\n" for number in range(400))


def write(folder: Path) -> None:
    """200 devices of 500 cells. About one cell in twenty hangs, and one device is slow."""
    chance = random.Random(0)

    def script(cell: Cell) -> Try:
        if cores(cell) == 64 and chance.random() < 0.5:
            return hung(chance.randrange(1, 10**6), log=LOG)
        speed = cores(cell) * chance.gauss(1, 0.005) / (3 if cell.device.id == "n300-3" else 1)
        return passed(speed, samples=[Sample(clock_mhz=1000, power_w=2.0 * cores(cell), temperature_c=60)])

    write_run(folder, [*boards("n150", 80), *boards("n300", 120, chips=2, host="lab-2")], script, AXES)


def main() -> None:
    if sys.argv[1:2] == ["--write"]:
        write(Path(sys.argv[2]))
        return
    with workspace() as folder:
        # In a process of its own: a child's peak memory starts from its parent's.
        timed([sys.executable, "-m", "benchmarks.report", "--write", folder / "run"], folder)
        rounds = [
            [timed([GRIDSOAK, "report", "run", "--format", format], folder) for format in FORMATS]
            for _ in range(ROUNDS)
        ]
    for format, *timings in zip(FORMATS, *rounds, strict=True):
        walls_s, peak_mb = sorted(each.wall_s for each in timings), max(each.peak_mb for each in timings)
        wall_s = statistics.median(walls_s)
        figure = f"{wall_s:.1f} s ({walls_s[0]:.1f} to {walls_s[-1]:.1f}), {peak_mb:.0f} MB"
        report(f"a {format} report on 100,000 cells", figure, "under 10 s and 1 GB", wall_s < 10 and peak_mb < 1000)


if __name__ == "__main__":
    main()
