"""The verbs that start a driver."""

import contextlib
import importlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli import options as o
from orchestrator.cli.typed import experiment_or_command

if TYPE_CHECKING:
    from orchestrator.api.result import Result


def run(
    context: typer.Context,
    experiment: o.ExperimentFile = None,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="A new folder. Default: runs/NAME-TIME.")] = None,
    lab: o.LabFile = None,
    overrides: o.Overrides = None,
    select: o.Select = None,
    flash: o.Flash = False,
    assume_firmware: o.Assume = None,
    max_failures: o.MaxFailures = None,
    fail_on: o.FailOn = o.Level.SLOW,
    address: o.Address = None,
    detach: o.Detach = False,
    budget: o.Budget = None,
    search: o.Search = False,
    isolate: o.Isolate = False,
    slurm: o.Slurm = False,
) -> None:
    """Run an experiment, or a command on every device. Each test of a pytest command gets its own result.

    Example: gridsoak run --lab lab.yaml -- pytest tests -k matmul
    """
    given = experiment_or_command(context, experiment)
    _drive(
        partial(_api().run, given, out, lab=lab, overrides=overrides or (), search=search, isolate=isolate), locals()
    )


def resume(
    folder: o.RunFolder,
    select: o.Select = None,
    flash: o.Flash = False,
    assume_firmware: o.Assume = None,
    max_failures: o.MaxFailures = None,
    fail_on: o.FailOn = o.Level.SLOW,
    address: o.Address = None,
    detach: o.Detach = False,
    budget: o.Budget = None,
    slurm: o.Slurm = False,
) -> None:
    """Run the cells that have no verdict.

    Example: gridsoak resume runs/monday --flash
    """
    _drive(partial(_api().resume, folder), locals())


def rerun(
    folder: o.RunFolder,
    status: Annotated[
        list[str] | None, typer.Option(metavar="S", help="Cells of this status instead; or failed, slow, suspect, any.")
    ] = None,
    times: Annotated[int, typer.Option(min=1, metavar="N", help="Further attempts for each cell.")] = 1,
    select: o.Select = None,
    flash: o.Flash = False,
    assume_firmware: o.Assume = None,
    max_failures: o.MaxFailures = None,
    fail_on: o.FailOn = o.Level.SLOW,
    address: o.Address = None,
    detach: o.Detach = False,
    budget: o.Budget = None,
    slurm: o.Slurm = False,
) -> None:
    """Run the failed, flaky, error and timed_out cells again. Earlier attempts stay.

    Example: gridsoak rerun runs/monday --status hung --times 3
    """
    _drive(partial(_api().rerun, folder, status=status, times=times), locals())


def extend(
    folder: o.RunFolder,
    experiment: Annotated[
        Path | None, typer.Argument(metavar="[EXPERIMENT]", help="Default: the run's own file.")
    ] = None,
    lab: o.LabFile = None,
    overrides: o.Overrides = None,
    search: o.Search = False,
    isolate: o.Isolate = False,
    replaced: Annotated[
        list[str] | None, typer.Option(metavar="OLD_ID", help="A card whose place a new one has taken.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be owed, and change nothing.")] = False,
    select: o.Select = None,
    flash: o.Flash = False,
    assume_firmware: o.Assume = None,
    max_failures: o.MaxFailures = None,
    fail_on: o.FailOn = o.Level.SLOW,
    address: o.Address = None,
    detach: o.Detach = False,
    budget: o.Budget = None,
    slurm: o.Slurm = False,
) -> None:
    """Take new devices, axis values, lengths or a mended workload into a run, and run what is then owed.

    Example: gridsoak extend runs/monday --set matrix.firmware=80.10.4 --dry-run
    """
    if not dry_run:
        _drive(
            partial(
                _api().extend,
                folder,
                experiment,
                lab=lab,
                overrides=overrides or (),
                search=search,
                isolate=isolate,
                replaced=replaced or (),
            ),
            locals(),
        )
    from orchestrator.api.drive import assignments_of
    from orchestrator.api.extension import plan_extension
    from orchestrator.cli.estimates import extension_lines
    from orchestrator.results.history import read_history

    history = read_history(folder)
    extension = plan_extension(
        folder, history, experiment, lab, assignments_of(overrides or (), search, isolate), address, replaced or ()
    )
    for warning in extension.warnings:
        print(f"warning: {warning}")
    print(*extension_lines(history, extension), sep="\n")


def _api() -> ModuleType:
    """Return the module that drives runs. It is imported only now, so that --help is quick."""
    return importlib.import_module("orchestrator.api.drive")


def _drive(call: Callable[..., "Result"], arguments: Mapping[str, Any]) -> None:
    from orchestrator.cli import live
    from orchestrator.cli.detach import Detached
    from orchestrator.sweep.options import DriverOptions

    with Detached() if arguments["detach"] else live.view() as view:
        result = call(observer=view, **vars(DriverOptions.among(arguments)))

    from orchestrator.report import print_summary

    with contextlib.suppress(OSError):  # its terminal may have gone
        print_summary(result, result.findings, live.console())
    raise typer.Exit(result.exit_code)
