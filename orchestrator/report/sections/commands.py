"""The commands that a report offers. Each works as pasted."""

import shlex

import pandas as pd

from orchestrator.analysis.axes import records, values_of
from orchestrator.analysis.outliers import Verdict
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status
from orchestrator.report.findings import Findings
from orchestrator.results.run import Run

MAX_CHIPS = 3
MAX_CELLS_NAMED = 4
_STUCK = (Status.ERROR, Status.TIMED_OUT)


def command(verb: str, folder: str, *options: str) -> str:
    folder = f"./{folder}" if folder.startswith("-") else folder
    return shlex.join(["gridsoak", verb, folder, *options])


def firmware_flags(run: Run, wanted: set[tuple[str, str | None]]) -> list[str]:
    """What a driver needs to run each of these devices on its firmware label."""
    if "firmware" not in run.experiment.axes:
        return []
    flash = any(run.running_labels.get(device) != label for device, label in wanted)
    flash = flash and not run.experiment.lab.slurm  # a job would refuse it
    return [*["--flash"] * flash, *(["--assume-firmware", run.assumed_firmware] if run.assumed_firmware else [])]


def driving(verb: str, run: Run, folder: str, cells: pd.DataFrame, *options: str) -> str:
    """A `resume` or `rerun` that is to run these cells."""
    wanted = set(zip(values_of(cells["device"]), values_of(cells["firmware"]), strict=True))
    if verb == "resume" and run.unreached:
        wanted.add(("", ""))  # nothing is known of the firmware of a host that was never reached
    return command(verb, folder, *options, *firmware_flags(run, wanted))


def resume_command(run: Run, folder: str) -> str:
    return driving("resume", run, folder, run.cells[run.cells["status"].isin(NO_VERDICT)])


def next_steps(findings: Findings, folder: str) -> list[tuple[str, str]]:
    """Commands, each with what it is for."""
    run, steps = findings.run, []
    cells, status = run.cells, run.cells["status"]
    failed, stuck = findings.failed_cells, cells[status.isin(_STUCK)]
    telling = (failed if len(failed) else stuck).head(1)
    if run.folders:  # all else is for one run at a time
        places = (run.locate(cell_id, folder) for cell_id in telling["cell_id"])
        return [(command("logs", where, "-k", cell_id), "read a log") for where, cell_id in places]
    select = ["-k", *telling["cell_id"]]
    if len(telling):
        steps.append((command("logs", folder, *select), "read a log"))
    if run.driving:  # its driver would refuse a second one
        return [*steps, (command("status", folder, "--watch"), "follow the run")]
    if len(telling):
        steps.append((driving("rerun", run, folder, telling, "--status", "any", *select), "repeat that cell"))
        steps += _chip_steps(findings, folder)
        everything = cells[status.isin([*FAILED_CELL, *_STUCK])]
        steps.append((driving("rerun", run, folder, everything), "repeat all that did not pass"))
    if status.isin([Status.NOT_RUN, Status.INTERRUPTED]).any() or run.unreached:
        steps.append((resume_command(run, folder), "run what has no verdict"))
    if len(inferred := cells[status == Status.INFERRED_PASS.value]):
        steps.append(
            (
                driving("rerun", run, folder, inferred, "--status", Status.INFERRED_PASS),
                "run the inferred passes in full",
            )
        )
    for verdict in (Verdict.SLOW, Verdict.SUSPECT):
        if flagged := findings.flagged_cells(verdict):
            line = driving("rerun", run, folder, cells[cells["cell_id"].isin(flagged)], "--status", verdict)
            steps.append((line, f"measure {verdict} devices again"))
    return steps


def _chip_steps(findings: Findings, folder: str) -> list[tuple[str, str]]:
    run, steps = findings.run, []
    named = run.attempts[~run.attempts["void"]].dropna(subset="faulty_chips")
    for row in records(findings.chips_at_fault.nlargest(MAX_CHIPS, "named")):
        own = named[named["device"] == row["device"]]
        own = own[[str(row["chip"]) in chips.split(",") for chips in own["faulty_chips"]]] if len(own) else own
        if len(cells := own.drop_duplicates("cell_id").head(MAX_CELLS_NAMED)):
            line = driving("rerun", run, folder, cells, "--status", "any", "-k", " or ".join(cells["cell_id"]))
            steps.append((line, f"try chip {row['chip']} again"))
    return steps
