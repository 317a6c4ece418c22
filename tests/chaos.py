"""One seeded round of chaos: SIGKILL the driver, an actor or the raylet at a random moment, then resume."""

import contextlib
import random
import time

import psutil

from tests.support import end_leftovers, sh, wait_for

VICTIMS = ("driver", "actor", "raylet")
JOURNAL_LINES = 60  # of a run that nothing disturbs, about
# Each launch leaves a line, which the tables are held against. One cell hangs, every time.
SCRIPT = "echo {cell_id} {attempt} >> launches; echo Iteration 1; [ {grid} = 8x8 ] && exec sleep 1000; sleep 0.05"


def play_round(lab, seed):
    """Raises AssertionError where a promise is broken. Returns the victim, and whether it was there to kill."""
    draw, victim = random.Random(seed), VICTIMS[seed % len(VICTIMS)]
    devices = [{"id": "S1", "board": "n150"}, {"id": "S2", "board": "n300"}]
    lab.experiment(
        hosts={"sim": {"backend": "simulated", "devices": devices, "options": {"seed": seed}}},
        matrix={"firmware": ["80.10.2", "80.10.3"], "workload": ["ff1", "own"], "grid": ["4x4", "8x8", "8x5"]},
        workloads={"own": {"command": sh(SCRIPT), "progress": r"Iteration (\d+)"}},
        exclude={"firmware": "80.10.3", "grid": "8x8"},
        iterations=100_000,
        timeouts={"stall": "2s"},
    )
    driver = lab.start("run", "e.yaml", "--out", "run", "--flash")
    lines = draw.randint(1, JOURNAL_LINES)
    wait_for(lambda: len(lab.journal()) >= lines or driver.poll() is not None)
    time.sleep(draw.uniform(0, 0.05))
    wait_for(lambda: _find(driver, victim, draw) or driver.poll() is not None)
    recorded = [each["outcome"] for each in lab.journal("AttemptEnded") if not each["provisional"]]
    killed = False
    with contextlib.suppress(psutil.Error):
        if process := _find(driver, victim, draw):
            process.kill()
            killed = True
    driver.wait(240)
    for path in lab.run_folder.glob("*.parquet"):
        lab.table(path.stem)
    lab("resume", "run", "--flash", code=1)

    cells, attempts = lab.table("cells"), lab.table("attempts")
    assert len(cells) == 20
    assert list(cells.status) == ["hung" if grid == "8x8" else "passed" for grid in cells.grid]
    statuses = attempts.set_index(["cell_id", "attempt"]).status
    assert statuses.index.is_unique
    assert attempts[attempts.status.isin(["passed", "hung"])].cell_id.is_unique
    for outcome in recorded:
        assert statuses[outcome["cell_id"], outcome["attempt"]] == outcome["status"]
    launches = [(cell_id, int(number)) for cell_id, number in map(str.split, lab.lines("launches"))]
    assert len(launches) == len(set(launches))
    assert set(launches) <= set(statuses.index)
    assert (attempts.firmware == attempts.firmware_observed).all()
    assert len(lab.table("metrics")) > 0
    assert end_leftovers(lab.state_dir) == []
    return victim, killed


def _find(driver, victim, draw):
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(driver.pid)
        if victim == "driver":
            return process
        prefix = "raylet" if victim == "raylet" else "ray::Device"
        found = [child for child in process.children(recursive=True) if child.name().startswith(prefix)]
        return draw.choice(found) if found else None
    return None
