"""A search beside the exhaustive run: python -m benchmarks.search [shmoo [FILE]|grids|marginal|bisection]"""

import json
import sys
from pathlib import Path

import numpy as np

import gridsoak
from benchmarks.sweeps import ROOT, report, workspace
from tests.search import labs

# A plane is a folder, with a file for each voltage that lists the clocks that fail.
REPLAY = 'read -r row < "$0/$1"; case $row in *" $2 "*) echo bad bits; exit 1;; esac'


def shmoo(path: str | Path = labs.SHMOO_FILE) -> None:
    planes = labs.shmoo_planes(path)
    with workspace() as folder:
        for name, fails in planes.items():
            (folder / name).mkdir()
            for mv, row in zip(labs.MV, fails, strict=True):
                (folder / name / mv).write_text(f": {' '.join(np.array(labs.MHZ)[row])} :\n")
        experiment = {
            "matrix": {"workload": "sram", "mv": {"from": 1800, "to": 1400, "step": 10}, "mhz": {"from": 10, "to": 44}},
            "fails_when": {"mv": "low", "mhz": "high"},
            "workloads": {"sram": {"command": ["sh", "-c", REPLAY, "{device}", "{mv}", "{mhz}"]}},
            "lab": {
                "hosts": {"h": {"backend": "shell", "devices": [{"id": name, "board": "sky130"} for name in planes]}}
            },
        }
        (folder / "e.yaml").write_text(json.dumps(experiment))
        for search in (False, True):
            cells = gridsoak.run(folder / "e.yaml", folder / f"run-{search}", search=search).cells
            statuses = cells.set_index(["device", "mv", "mhz"])["status"].unstack()[list(labs.MHZ)]
            score = labs.shmoo_score(
                (fails, statuses.loc[n].loc[list(labs.MV)].to_numpy()) for n, fails in planes.items()
            )
            print(f"{len(planes)} shmoo planes, {'searched' if search else 'every cell'}:")
            for what, figure, target, met in (
                ("cells run", f"{score['run']:.1%}", "18%", score["run"] <= 0.18),
                ("failures suffered", f"{score['suffered']:.1%}", "5%", score["suffered"] <= 0.05),
                ("failing cells inferred to pass", str(score["missed"]), "2", score["missed"] <= 2),
                ("of the safe region found", f"{score['found']:.1%}", "99%", score["found"] >= 0.99),
            ):
                report(f"  {what}", figure, target * search, met or not search)


def grids() -> None:
    times, conclusions = [], []
    with workspace() as folder:
        for search in ("false", "true"):
            path = ROOT / "experiments/simulated-15-grids.yaml"
            result = gridsoak.run(
                path, folder / search, overrides={"search": search, "timeouts.stall": "4s"}, flash=True
            )
            attempts = result.attempts
            times.append(
                attempts["iterations_done"].sum() + labs.HANG_ITERATIONS * (attempts["status"] == "hung").sum()
            )
            limits = result.findings.safe_grids
            exceptions = [[(c["device"], c["workload"], c["grid"]) for c in found] for found in limits["exceptions"]]
            by_device = gridsoak.analysis.safe_grids(result.cells, per_device=True)
            conclusions.append(
                (
                    limits[["board", "cores", "cores_excluding_lost"]].to_numpy().tolist(),
                    exceptions,
                    by_device.to_numpy().tolist(),
                )
            )
    same = conclusions[0] == conclusions[1]
    report("15 grids: limits and exceptions", "the same" if same else "differ", "the same", same)
    report(
        "15 grids: device time", f"{times[1] / times[0]:.1%} of {times[0] / 1e6:,.0f}M", "25%", times[1] <= times[0] / 4
    )


def marginal(count: str = "500") -> None:
    results = [labs.marginal_lab(seed) for seed in range(int(count))]
    (time, high), (all_time, all_high) = (np.mean([each[way] for each in results], 0) for way in ("search", "all"))
    report(f"{count} marginal labs: device time", f"{time / all_time:.1%}", "33%", time <= all_time / 3)
    report(
        "  limit too high: search, every cell", f"{high:.1%}, {all_high:.1%}", "1 point more", high <= all_high + 0.01
    )


def bisection() -> None:
    with workspace() as folder:
        for search in ("false", "true"):
            path = ROOT / "experiments/simulated-bisection.yaml"
            result = gridsoak.run(path, folder / search, overrides={"search": search}, flash=True)
            flashes = (result.path / "journal.jsonl").read_text().count('"FlashStarted"')
            (found,) = result.findings.first_bad_builds
            met = found.firmware == "19.11" and (flashes <= 6 or search == "false")
            report(
                f"16 builds, search {search}: first bad, flashes",
                f"{found.firmware}, {flashes}",
                "6" * (search == "true"),
                met,
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shmoo, grids, marginal, bisection)}
    for part in [parts[sys.argv[1]]] if sys.argv[1:] else parts.values():
        part(*sys.argv[2:])
