"""Time and memory of `gridsoak report` on a run of 100,000 cells. The target is 10 s and 1 GB.

    python -m benchmarks.report

Each format runs in a process of its own, from its start to its exit, reading the journal included.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from orchestrator.model.cell import Cell
from orchestrator.model.device import Sample
from tests.report.runs import Try, boards, cores, hung, passed, write_run

TARGET_S = 10
TARGET_MB = 1000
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


def measure(folder: Path, format: str) -> tuple[float, float, float, float]:
    """Wall and CPU seconds, peak memory in MB, and the size of the output in MB."""
    command = [str(Path(sys.executable).with_name("gridsoak")), "report", str(folder), "--format", format]
    with tempfile.TemporaryFile() as output:
        began_s = time.perf_counter()
        with subprocess.Popen(command, stdout=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - began_s
        if status:
            raise SystemExit(f"{' '.join(command)} failed")
        size = os.fstat(output.fileno()).st_size
    return wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, size / 1e6


def main() -> int:
    if sys.argv[1:2] == ["--write"]:
        write(Path(sys.argv[2]))
        return 0
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        # In a process of its own: a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "-m", "benchmarks.report", "--write", str(folder)], check=True)
        print("format   wall s   CPU s   peak MB   output MB")
        for format in ("html", "text", "md", "json", "junit"):
            wall_s, cpu_s, peak_mb, size_mb = measure(folder, format)
            miss = wall_s >= TARGET_S or peak_mb >= TARGET_MB
            missed |= miss
            print(f"{format:6} {wall_s:8.1f} {cpu_s:7.1f} {peak_mb:9.0f} {size_mb:11.2f}{'   MISSED' * miss}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
