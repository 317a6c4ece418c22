"""The cost of a cell that does nothing, beside other tools: python -m benchmarks.overhead [WORD...]

A figure is the slope of a whole command's wall time between a small and a large sweep, on two slots. So it holds all
that grows with the cells, tables and report included, and no start-up. Tools take turns, and the median round counts.
With words, only the rows that hold one of them are run.
"""

import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.sweeps import ROOT, report, sweep, timed, workspace, write_experiment

SLOTS = 2
ROUNDS = 3
TRUE = shutil.which("true")
PEERS = ROOT / "benchmarks/peers"
PYTHON_NO_OP = [sys.executable, "-c", "pass"]


@dataclass(frozen=True)
class Row:
    name: str
    seconds_for: Callable[[Path, int], float]
    cells: tuple[int, int]
    limit_ms: float | None = None
    rival: str | None = None  # the row that it is measured against,
    limit_ratio: float = 1.0  # and the most of that row's time that it may take


def ours(workload: dict[str, object], folder: Path, cells: int) -> float:
    (folder / "bare.py").write_text("def cell(job):\n    pass\n")
    (folder / "loaded.py").write_text("import torch\n\ndef cell(job):\n    pass\n")
    timing, attempts = sweep(write_experiment(folder, workload, SLOTS, cells // SLOTS))
    assert list(attempts.status) == ["passed"] * cells, attempts[attempts.status != "passed"].reason.tolist()
    return timing.wall_s


def parallel(command: list[str], folder: Path, cells: int) -> float:
    # With its job log, as its nearest thing to a journal.
    options = ["--will-cite", f"--jobs={SLOTS}", "--max-args=0", "--quote", "--joblog", folder / "joblog"]
    return timed(["parallel", *options, *command, ":::", *range(cells)], folder).wall_s


def on_ray(mode: str, folder: Path, cells: int) -> float:
    return timed([sys.executable, PEERS / "on_ray.py", mode, cells, SLOTS], folder).wall_s


def xdist(folder: Path, cells: int) -> float:
    source = f"import pytest\n\n@pytest.mark.parametrize('n', range({cells}))\ndef test_cell(n):\n    pass\n"
    (folder / "test_cells.py").write_text(source)
    return timed([sys.executable, "-m", "pytest", "-q", "-n", SLOTS, "test_cells.py"], folder).wall_s


def hydra(folder: Path, cells: int) -> float:
    options = ["--multirun", "hydra/launcher=joblib", f"hydra.launcher.n_jobs={SLOTS}", f"+n=range({cells})"]
    return timed([sys.executable, PEERS / "on_hydra.py", *options], folder).wall_s


def reframe(folder: Path, cells: int) -> float:
    program = Path(sys.executable).with_name("reframe")
    files = ["-C", PEERS / "reframe_site.py", "-c", PEERS / "on_reframe.py", "--report-file", "report.json"]
    return timed(["env", f"SLOTS={SLOTS}", f"HOME={folder}", program, *files, "--repeat", cells, "-r"], folder).wall_s


ROWS = [
    Row(
        "gridsoak, `true`",
        partial(ours, {"command": [TRUE]}),
        (200, 4200),
        rival="GNU parallel, `true`",
        limit_ratio=0.75,
    ),
    Row("GNU parallel, `true`", partial(parallel, [TRUE]), (200, 4200)),
    Row(
        "gridsoak, `python -c pass`",
        partial(ours, {"command": PYTHON_NO_OP}),
        (100, 1100),
        rival="GNU parallel, `python -c pass`",
    ),
    Row("GNU parallel, `python -c pass`", partial(parallel, PYTHON_NO_OP), (100, 1100)),
    Row("gridsoak, a function", partial(ours, {"function": "bare.py:cell"}), (200, 3200), limit_ms=5),
    Row("gridsoak, a function, torch loaded", partial(ours, {"function": "loaded.py:cell"}), (100, 1100), limit_ms=25),
    Row("bare Ray actor calls", partial(on_ray, "actors"), (200, 10200)),
    Row("pytest-xdist", xdist, (200, 5200)),
    Row("Ray Tune, actors reused", partial(on_ray, "tune-reused"), (20, 220)),
    Row("Ray Tune, an actor a trial", partial(on_ray, "tune"), (4, 14)),
    Row("Hydra, joblib launcher", hydra, (20, 120)),
    Row("ReFrame", reframe, (20, 120)),
]


def main(*words: str) -> None:
    rows = [row for row in ROWS if not words or any(word in row.name for word in words)]
    if not shutil.which("parallel"):
        print("GNU parallel is not installed, so its rows are left out")
        rows = [row for row in rows if "GNU" not in row.name]
    rounds_ms: dict[str, list[float]] = {row.name: [] for row in rows}
    with workspace() as top:  # nothing is deleted until the end: that makes new files slow on ext4
        for row in rows * ROUNDS:
            small_s, large_s = (row.seconds_for(Path(tempfile.mkdtemp(dir=top)), cells) for cells in row.cells)
            rounds_ms[row.name].append(1000 * (large_s - small_s) / (row.cells[1] - row.cells[0]))
    median_ms = {name: statistics.median(values) for name, values in rounds_ms.items()}
    for row in rows:
        values, cell_ms = rounds_ms[row.name], median_ms[row.name]
        figure = f"{cell_ms:.2f} ms ({min(values):.2f} to {max(values):.2f})"
        if row.rival in median_ms:
            ratio = cell_ms / median_ms[row.rival]
            report(row.name, figure, f"{ratio:.2f} x parallel's; {row.limit_ratio} at most", ratio <= row.limit_ratio)
        elif row.limit_ms:
            report(row.name, figure, f"{row.limit_ms} ms at most", cell_ms <= row.limit_ms)
        else:
            report(row.name, figure)


if __name__ == "__main__":
    main(*sys.argv[1:])
