"""A command after `--`, in the place of an experiment file."""

from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from orchestrator.model.errors import InputError

_KEY = "gridsoak.typed"


class TakesACommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            args, ctx.meta[_KEY] = args[: args.index("--")], args[args.index("--") + 1 :]
        return super().parse_args(ctx, args)


def experiment_or_command(context: typer.Context, experiment: Path | None) -> Path | list[str]:
    command: list[str] | None = context.meta.get(_KEY)
    if command is None and experiment:
        return experiment
    if command is None or experiment:
        raise InputError(
            f"give an experiment file, or a command after --, as in: gridsoak {context.info_name} -- pytest tests"
        )
    # Other programs take a file after --, so a user may do that here too.
    is_a_file = len(command) == 1 and command[0].endswith((".yaml", ".yml"))
    return Path(command[0]) if is_a_file else command
