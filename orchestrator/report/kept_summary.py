"""A run's summary as JSON, so that `status` can print it without judging the run anew."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from rich.console import Console

from orchestrator.judge.findings import Findings
from orchestrator.report.formats.terminal import place_of, print_brief
from orchestrator.report.sections.brief import Brief, brief
from orchestrator.report.sections.commands import command, next_steps

# Stands for the folder in a command, since the run may be read from another place. No path has this character.
_FOLDER = "\0"


@dataclass(frozen=True)
class _Summary:
    brief: Brief
    steps: Sequence[tuple[str, str]]


def summary_as_json(findings: Findings) -> Any:
    return TypeAdapter(_Summary).dump_python(_Summary(brief(findings), next_steps(findings, _FOLDER)), mode="json")


def print_kept_summary(kept: Any, folder: Path, console: Console) -> None:
    summary = TypeAdapter(_Summary).validate_python(kept)
    steps = [(_with_folder(line, folder), purpose) for line, purpose in summary.steps]
    print_brief(console, summary.brief, place_of(folder), steps)


def _with_folder(line: str, folder: Path) -> str:
    match shlex.split(line):
        case [_, verb, given, *options] if given == _FOLDER:
            return command(verb, str(folder), *options)
    return line
