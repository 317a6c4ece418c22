"""How long `gridsoak runs` takes over a year of runs.

python -m benchmarks.catalogue
"""

import sys
from pathlib import Path

from benchmarks.sweeps import GRIDSOAK, report, timed, workspace
from benchmarks.trend import AXES
from orchestrator.api.result import publish
from orchestrator.results.folder import STANDING
from orchestrator.results.history import read_history
from tests.report.runs import boards, passed, write_run


def write_year(folder: Path) -> None:
    """Each of 1,000 cells, and left as its driver would leave it."""
    for night in range(365):
        run = write_run(folder / f"night-{night:03}", boards("n300", 20), lambda cell: passed(100), AXES, night=night)
        publish(run.path, read_history(run.path))


def main() -> None:
    if sys.argv[1:2] == ["--write"]:
        write_year(Path(sys.argv[2]))
        return
    with workspace() as folder:
        timed([sys.executable, "-m", "benchmarks.catalogue", "--write", folder], folder)
        wall_s = sorted(timed([GRIDSOAK, "runs", folder], folder).wall_s for _ in range(3))[1]
        report("a list of 365 runs of 1,000 cells", f"{wall_s:.2f} s", "under 2 s", wall_s < 2)
        for path in folder.glob(f"*/{STANDING}"):
            path.unlink()
        report(
            "the first list of as many from an earlier release",
            f"{timed([GRIDSOAK, 'runs', folder], folder).wall_s:.0f} s",
        )


if __name__ == "__main__":
    main()
