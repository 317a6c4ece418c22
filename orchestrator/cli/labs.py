"""The verbs that come before a run."""

import json
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.typed import experiment_or_command
from orchestrator.model.errors import InputError


def init(example: Annotated[str, typer.Argument(help="A ready experiment, or 'list'.")] = "quickstart") -> None:
    """Copy a ready experiment into this folder.

    Example: gridsoak init simulated-lab
    """
    from orchestrator.api import examples
    from orchestrator.model.words import listing

    if example == "list":
        print(*(f"{name:28} {summary}" for name, summary in examples.summaries().items()), sep="\n")
        return
    written = examples.copy(example, Path())
    job = next((path for path in written if path.suffix == ".sbatch"), None)
    verb = "devices --lab" if "\nhosts:" in written[0].read_text("utf-8") else "plan"
    step = f"sbatch {job}" if job else f"gridsoak {verb} {shlex.quote(str(written[0]))}"
    print(f"Wrote {listing(written, len(written))}. Next: {step}")


def devices(
    lab: o.LabFile = None,
    cluster_desc: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read a Tenstorrent cluster descriptor instead.")
    ] = None,
    address: o.Address = None,
    as_json: o.Json = False,
    slurm: o.Slurm = False,
) -> None:
    """List the devices of this machine, or of a lab, and who has each.

    Example: gridsoak devices --lab lab.yaml
    """
    from orchestrator.api import lab as api
    from orchestrator.cli import listing

    listing.print_lab([api.described(cluster_desc)] if cluster_desc else api.devices(lab, address, slurm), as_json)


_Target = Annotated[str, typer.Argument(metavar="DEVICE|HOST", help="A device's id, or a host's name.")]


def cordon(
    name: _Target,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. Required.")] = "",
    duration: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Lift it after this, such as 7d.")
    ] = None,
    lab: o.LabFile = None,
    address: o.Address = None,
) -> None:
    """Take a device or a host out of service, for every run and user.

    Example: gridsoak cordon n300-07 --reason "waits for a fan" --for 7d --lab lab.yaml
    """
    from orchestrator.api import cordon as api

    print(*api.cordon(name, reason, duration, lab, address), sep="\n")


def uncordon(name: _Target, lab: o.LabFile = None, address: o.Address = None) -> None:
    """Put a device or a host back in service.

    Example: gridsoak uncordon n300-07 --lab lab.yaml
    """
    from orchestrator.api import cordon as api

    print(*api.uncordon(name, lab, address), sep="\n")


def plan(
    context: typer.Context,
    experiment: o.ExperimentFile = None,
    lab: o.LabFile = None,
    overrides: o.Overrides = None,
    select: o.Select = None,
    assume_firmware: o.Assume = None,
    address: o.Address = None,
    as_json: o.Json = False,
    flash: Annotated[bool, typer.Option("--flash", hidden=True)] = False,  # so that `run`'s line can be reused
    search: o.Search = False,
    isolate: o.Isolate = False,
    budget: o.Budget = None,
    slurm: o.Slurm = False,
) -> None:
    """Show what would run, flashes included. Changes nothing.

    Example: gridsoak plan sweep.yaml -k "lm_head and not 8x8"
    """
    from orchestrator.api import lab as api
    from orchestrator.cli import listing
    from orchestrator.spec.typed import typed_document

    assignments = [*(overrides or ()), *(["search=true"] if search else []), *([f"budget={budget}"] if budget else [])]
    assignments += ["isolate=true"] if isolate else []
    given = experiment_or_command(context, experiment)
    found = api.plan(
        given if isinstance(given, Path) else typed_document(given),
        lab,
        assignments,
        select,
        assume_firmware,
        address,
        slurm,
    )
    (listing.print_plan_json if as_json else listing.print_plan)(found)


class FileKind(StrEnum):
    EXPERIMENT = "experiment"
    LAB = "lab"


def schema(kind: Annotated[FileKind, typer.Argument()] = FileKind.EXPERIMENT) -> None:
    """Print the JSON Schema of an experiment file or a lab file, for an editor.

    Example: gridsoak schema lab > lab.schema.json
    """
    from orchestrator.spec.schema import ExperimentFile, LabFile, json_schema

    print(json.dumps(json_schema(LabFile if kind is FileKind.LAB else ExperimentFile), indent=2))


def setup(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A lab file or an experiment.")] = None,
    lab: o.LabFile = None,
    torch: Annotated[bool, typer.Option(help="Copy torch too, to CPU and GPU hosts with no `python`.")] = True,
) -> None:
    """Install this gridsoak and its Ray on each host that has `ssh`.

    Example: gridsoak lab setup lab.yaml
    """
    from orchestrator.api import lab as api

    failed = []
    for host, done, message in api.setup(file or lab or Path("lab.yaml"), torch=torch):
        print(f"{host}: {message}", file=sys.stdout if done else sys.stderr, flush=True)
        failed += [] if done else [host]
    if failed:
        raise InputError(f"not set up: {', '.join(failed)}.")
