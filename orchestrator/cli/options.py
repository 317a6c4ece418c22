"""Arguments and flags that several verbs share."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Level(StrEnum):
    SLOW = "slow"
    SUSPECT = "suspect"


def a_run(given: Path) -> Path:
    """Return the run's folder, and print which run `latest` stands for, since a verb may go on to change that run."""
    from orchestrator.results.catalogue import named_run

    if (folder := named_run(given)) != given:
        print(f"{given} is {folder}.", file=sys.stderr)
    return folder


def some_runs(given: list[Path]) -> list[Path]:
    return list(map(a_run, given))


FailOn = Annotated[Level, typer.Option(case_sensitive=False, help="The mildest outlier that makes the exit code 1.")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", callback=a_run, help="A run's folder, or `latest`.")]
RunFolders = Annotated[
    list[Path], typer.Argument(metavar="RUN...", callback=some_runs, help="A run's folder, `latest`, or several.")
]
ExperimentFile = Annotated[
    Path | None, typer.Argument(metavar="EXPERIMENT | -- COMMAND...", help="An experiment file, or a command after --.")
]
LabFile = Annotated[Path | None, typer.Option("--lab", metavar="FILE", help="A lab file.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key, such as matrix.grid=8x8,8x7.")
]
Select = Annotated[str | None, typer.Option("-k", metavar="EXPR", help="Only these cells: 'lm_head and not 8x8'.")]
Flash = Annotated[bool, typer.Option("--flash", help="Allow firmware to be flashed.")]
Assume = Annotated[
    str | None, typer.Option("--assume-firmware", metavar="LABEL", help="Vouch for a label that can't be read back.")
]
MaxFailures = Annotated[int | None, typer.Option(min=1, metavar="N", help="Start no attempt after N have failed.")]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Join this Ray cluster, or 'auto'.")]
Slurm = Annotated[bool, typer.Option("--slurm", help="Take the nodes of this Slurm job as the hosts.")]
Detach = Annotated[bool, typer.Option("--detach", help="Go on in the background, whatever becomes of the terminal.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
Search = Annotated[bool, typer.Option("--search", help="Run only what it takes to find each device's edge.")]
Isolate = Annotated[bool, typer.Option("--isolate", help="Run parts of a job until what is to blame can be named.")]
Budget = Annotated[str | None, typer.Option(metavar="TIME", help="End after this time, such as 8h.")]
