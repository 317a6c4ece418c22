"""The commands that a report offers. Each works as pasted."""

import shlex

import pandas as pd

from orchestrator.analysis.axes import by_member, records, standing, values_of
from orchestrator.analysis.outliers import Verdict
from orchestrator.judge.basis import CLOSED
from orchestrator.judge.findings import Findings
from orchestrator.judge.verdicts import FAIL
from orchestrator.model.finding import Kind
from orchestrator.model.status import Status
from orchestrator.model.words import listing
from orchestrator.results.run import Run

MAX_CHIPS = 3
MAX_EXPORTS = 3
MAX_CELLS_NAMED = 4
_STUCK = (Status.ERROR, Status.TIMED_OUT)
_OF_A_FLASH = (Kind.FLASH_FAILED, Kind.NOT_RESTORED)


def command(verb: str, folder: str, *options: str) -> str:
    folder = f"./{folder}" if folder.startswith("-") else folder
    return shlex.join(["gridsoak", verb, folder, *options])


def driver_flags(run: Run, wanted: set[tuple[str, str | None]], *, flash: bool = False) -> list[str]:
    """Return the flags that a driver needs to run each device on its label, and to judge as the last one did."""
    flags, has_labels = [], "firmware" in run.experiment.axes
    flash = flash or (has_labels and any(run.running_labels.get(device) != label for device, label in wanted))
    if flash and not run.experiment.lab.slurm:  # flashes are refused inside a Slurm job
        flags.append("--flash")
    if has_labels and run.assumed_firmware:
        flags += ["--assume-firmware", run.assumed_firmware]
    return [*flags, "--fail-on", "suspect"] if run.fail_on_suspect else flags


def driving(verb: str, run: Run, folder: str, cells: pd.DataFrame, *options: str, flash: bool = False) -> str:
    """Return the `resume` or `rerun` command, with the flags that it needs to run these cells."""
    rows = by_member(run.cells.loc[cells.index, ["device", "members", "firmware"]].drop_duplicates())
    wanted = set(zip(values_of(rows["device"]), values_of(rows["firmware"]), strict=True))
    if verb == "resume" and run.unreached:
        wanted.add(("", ""))  # nothing is known of the firmware of a host that was never reached
    return command(verb, folder, *options, *driver_flags(run, wanted, flash=flash))


def resume_command(findings: Findings, folder: str) -> str:
    restores = any(findings.run.experiment.lab.hosts[each.hosts[0]].restore for each in findings.of(*_OF_A_FLASH))
    # A proof or a bisection may come back to any cell.
    cells = findings.cells if findings.of(Kind.UNDECIDED) else findings.cells_named(Kind.NO_VERDICT, Kind.NOT_BUILT)
    return driving("resume", findings.run, folder, cells, flash=restores)


def next_steps(findings: Findings, folder: str) -> list[tuple[str, str]]:
    """Return the commands to offer next, each with what it is for."""
    return [
        (line, f"{purpose}, flashing firmware" if "--flash" in line.split() else purpose)
        for line, purpose in _steps(findings, folder)
    ]


def _steps(findings: Findings, folder: str) -> list[tuple[str, str]]:
    run, steps = findings.run, []
    cells = findings.cells[findings.cells[CLOSED].isna()]
    failed, stuck = findings.failed_cells, cells[cells["status"].isin(_STUCK)]
    # A failure that its peers do not share is the one that the summary names, and the one worth a look.
    is_lone = failed["cell_id"].isin(findings.lone_failures["cell_id"])
    failed = pd.concat([failed[is_lone], failed[~is_lone]]) if is_lone.any() else failed
    telling = (failed if len(failed) else stuck).head(1)
    if run.folders:  # the other commands take only one run at a time
        places = (run.locate(cell_id, folder) for cell_id in telling["cell_id"])
        return [(command("logs", where, "-k", cell_id), "read a log") for where, cell_id in places]
    if len(telling):
        steps.append(
            (
                command("logs", folder, "-k", *telling["cell_id"]),
                f"read what went wrong on {listing(telling['device'])}",
            )
        )
    if run.driving:  # its driver would refuse a second one
        return [*steps, (command("status", folder, "--watch"), "follow the run")]
    failed = failed[failed[CLOSED].isna()]
    if len(first := (failed if len(failed) else stuck).head(1)):
        steps.append(
            (driving("rerun", run, folder, first, "--status", "any", "-k", *first["cell_id"]), "repeat that cell")
        )
        steps += _chip_steps(findings, folder)
        steps.append((driving("rerun", run, folder, pd.concat([failed, stuck])), "repeat all that did not pass"))
    is_needed = ~cells["cell_id"].isin(findings.cells_named(Kind.PASSED_OVER)["cell_id"])
    is_owed = (cells["status"].isin([Status.NOT_RUN, Status.INTERRUPTED]) & is_needed).any()
    can_go_on = any(each.figures["can_go_on"] for each in findings.of(Kind.NOT_ISOLATED, Kind.UNDECIDED))
    is_unsettled = any(not each.known for each in findings.of(Kind.UNCHECKED, Kind.DRIVER_DIED, *_OF_A_FLASH))
    if is_owed or can_go_on or is_unsettled or run.unreached:
        cordoned = [name for each in findings.of(Kind.LEFT_OUT) if "cordon" in each.figures for name in each.devices]
        but = f"; what needs {listing(cordoned)} waits for `uncordon`" if cordoned else ""
        steps.append((resume_command(findings, folder), f"run what has no verdict{but}"))
    if not run.experiment.only_bisects and len(inferred := cells[cells["status"] == Status.INFERRED_PASS.value]):
        line = driving("rerun", run, folder, inferred, "--status", Status.INFERRED_PASS)
        steps.append((line, "run the inferred passes in full"))
    for verdict in (Verdict.SLOW, Verdict.SUSPECT):
        if len(flagged := cells[cells["cell_id"].isin(findings.flagged_cells(verdict))]):
            steps.append(
                (driving("rerun", run, folder, flagged, "--status", verdict), f"measure {verdict} devices again")
            )
    for culprit in findings.culprits[:MAX_CELLS_NAMED]:
        jobs = findings.cells[findings.cells["cell_id"].isin(culprit.jobs)]
        line = driving("rerun", run, folder, jobs, "--status", "any", "-k", culprit.cell_ids[0])
        steps = [step for step in steps if step[0] != line]
        steps.append((line, f"repeat the smallest job that shows the fault of {listing(culprit.members)}"))
    failing = [each.host for each in findings.hosts if each.verdict == FAIL] if run.experiment.is_acceptance else []
    for host in failing[:MAX_EXPORTS]:
        steps.append((command("export", folder, "-k", f"host={host}"), "pack the evidence for its vendor"))
    return steps


def _chip_steps(findings: Findings, folder: str) -> list[tuple[str, str]]:
    run, steps = findings.run, []
    named = by_member(standing(run.attempts).dropna(subset="faulty_chips"))
    for row in records(findings.chips_at_fault.nlargest(MAX_CHIPS, "named")):
        own = named[named["device"] == row["device"]]
        own = own[[str(row["chip"]) in chips.split(",") for chips in own["faulty_chips"]]] if len(own) else own
        cells = findings.cells[findings.cells["cell_id"].isin(own["cell_id"]) & findings.cells[CLOSED].isna()]
        if len(cells := cells.head(MAX_CELLS_NAMED)):
            line = driving("rerun", run, folder, cells, "--status", "any", "-k", " or ".join(cells["cell_id"]))
            steps.append((line, f"try chip {row['chip']} again"))
    return steps
