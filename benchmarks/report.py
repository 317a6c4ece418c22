"""How long it takes to read a finished run of 100,000 cells, beside pandas and beside an earlier release.

    python -m benchmarks.report [RELEASE]

RELEASE is a git ref or a checkout's folder, by default 55b8d50. It writes its own copy of the run, and reports on that.
`status`, `table`, `wait` and `load` are to take at most twice what pandas takes to be imported and read cells.parquet,
and `report` half of what that release takes.

Each command is a process of its own, from its start to its exit. The figures are CPU time, which other work on the
machine disturbs least: the median of the rounds, in each of which every command runs once.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.sweeps import GRIDSOAK, ROOT, Timing, report, timed, workspace
from orchestrator.model.cell import Cell
from orchestrator.model.device import Sample

READER_ROUNDS, REPORT_ROUNDS = 9, 3  # a stray tenth of a second is a large share of a reader's time
RELEASE = "55b8d50"
FORMATS = ("text", "md", "html", "json", "junit", "prometheus")
MOST_OF_PANDAS, MOST_OF_RELEASE, MOST_MB = 2.0, 0.5, 1000
PANDAS = [sys.executable, "-c", "import pandas; pandas.read_parquet('run/cells.parquet')"]
READERS = {  # each with its exit code
    "status": ([GRIDSOAK, "status", "run"], 0),
    "table": ([GRIDSOAK, "table", "run"], 0),
    "wait": ([GRIDSOAK, "wait", "run"], 1),
    "load": ([sys.executable, "-c", "import gridsoak; gridsoak.load('run').cells"], 0),
}
AXES = {
    "firmware": ["80.10.2", "80.10.3"],
    "workload": ["ff1", "ff1_gelu", "lm_head", "sdpa", "conv"],
    "grid": ["8x8", "8x7", "7x8", "8x6", "6x8", "8x5", "5x8", "8x4", "4x8", "4x4"],
    "throttle": ["0", "1", "2", "3", "4"],
}
LOG = "".join(f"Iteration = {number}, done\n" for number in range(400))


def write(folder: Path) -> None:
    """200 devices of 500 cells. About one cell in twenty hangs, and one device is slow."""
    from orchestrator.api.result import publish
    from orchestrator.results.history import read_history
    from tests.report.runs import Try, boards, cores, hung, passed, write_run

    chance = random.Random(0)

    def script(cell: Cell) -> Try:
        if cores(cell) == 64 and chance.random() < 0.5:
            return hung(chance.randrange(1, 10**6), log=LOG)
        speed = cores(cell) * chance.gauss(1, 0.005) / (3 if cell.device.id == "n300-3" else 1)
        return passed(speed, samples=[Sample(clock_mhz=1000, power_w=2.0 * cores(cell), temperature_c=60)])

    write_run(folder, [*boards("n150", 80), *boards("n300", 120, chips=2, host="lab-2")], script, AXES)
    publish(folder, read_history(folder))  # as a driver does when it ends


def checkout(release: str, folder: Path) -> Path:
    if os.path.isdir(release):
        return Path(release).absolute()
    if subprocess.run(["git", "archive", "--output", folder / "release.tar", release], cwd=ROOT).returncode:
        sys.exit(f"{release} is no folder, and no ref of this repository. Give a checkout of the earlier release.")
    shutil.unpack_archive(folder / "release.tar", folder / "release", filter="data")
    return folder / "release"


def time_readers(folder: Path) -> dict[str, Timing]:
    return {"pandas": timed(PANDAS, folder)} | {
        name: timed(argv, folder, code) for name, (argv, code) in READERS.items()
    }


def time_reports(release: Path, folder: Path) -> dict[str, Timing]:
    timings = {}
    for format in FORMATS:
        timings[format] = timed([GRIDSOAK, "report", "run", "--format", format], folder)
        timings[f"{format} before"] = timed([GRIDSOAK, "report", "before", "--format", format], folder, source=release)
    return timings


def main() -> None:
    if sys.argv[1:2] == ["--write"]:
        write(Path(sys.argv[2]))
        return
    with workspace() as folder:
        # An installed package has its bytecode, so both sides get theirs, and no checkout is written to.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        release = checkout(name := sys.argv[1] if sys.argv[1:] else RELEASE, folder)
        for source, run in ((ROOT, "run"), (release, "before")):
            # In a process of its own: a child's peak memory starts from its parent's.
            timed([sys.executable, "-m", "benchmarks.report", "--write", run], folder, source=source)
        # The first round of each compiles the code, and does not count.
        rounds = [time_readers(folder) for _ in range(1 + READER_ROUNDS)][1:]
        rounds += [time_reports(release, folder) for _ in range(1 + REPORT_ROUNDS)][1:]

    def compare(what: str, own: str, other: str, most: float, target: str) -> None:
        own_s, other_s = (statistics.median(each[key].cpu_s for each in rounds if key in each) for key in (own, other))
        peak_mb = max(each[own].peak_mb for each in rounds if own in each)
        figure = f"{own_s:.2f} s / {other_s:.2f} s = {own_s / other_s:.2f}, {peak_mb:.0f} MB"
        report(f"{what} on 100,000 cells", figure, target, own_s <= most * other_s and peak_mb < MOST_MB)

    for reader in READERS:
        compare(reader, reader, "pandas", MOST_OF_PANDAS, f"{MOST_OF_PANDAS:g} x pandas")
    for format in FORMATS:
        compare(f"report --format {format}", format, f"{format} before", MOST_OF_RELEASE, f"half of {name}")


if __name__ == "__main__":
    main()
