"""Detects a state folder that is mounted noexec. A shipped program would fail there, as if the device had failed."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from orchestrator.files import state_root
from orchestrator.host.context import HostContext
from orchestrator.model.experiment import Command, HostPath, Stack

_INTERPRETER = re.compile(r"(ba|da|z|k|t?c)?sh|python[\d.]*|perl|ruby|node")
_WAY_OUT = (
    "Mount it with exec, or set GRIDSOAK_STATE_DIR to another local folder, the same for all users of that host: "
    "in its /etc/environment, or at the top of ~/.bashrc, ~/.zshenv or ~/.cshrc there. "
    "A lab file's `env` does not move it."
)


def refusal(context: HostContext) -> str | None:
    if not (_is_noexec(context) and (programs := _programs(context))):
        return None
    return f"its state folder {state_root()} is mounted noexec, so the shipped {programs[0]} can't run. {_WAY_OUT}"


def warning(context: HostContext) -> str | None:
    """Warn of a noexec folder if a command starts in it, since it may build a program there and then run it."""
    workloads = context.experiment.workloads.values()
    if not (_is_noexec(context) and any(each.command and each.cwd.shipped for each in workloads)):
        return None
    return (
        f"its state folder {state_root()} is mounted noexec, so a workload can't run what it builds there. {_WAY_OUT}"
    )


def _is_noexec(context: HostContext) -> bool:
    return context.assignment.remote and bool(os.statvfs(context.scratch.path).f_flag & os.ST_NOEXEC)


def _programs(context: HostContext) -> list[str]:
    """Return the shipped files that may have to be executed.

    A script or a wrapper could run any executable file, so all count unless they are known to have another use.
    """
    experiment = context.experiment
    stacks = [context.host.stack, *(each.stack for each in experiment.firmware.values())]
    commands = [experiment.before, experiment.after, *(each.command for each in experiment.workloads.values())]
    ours = [*filter(None, commands), *_commands_of(stacks)]
    scripts = [Command(each.argv[1:2], each.folder) for each in ours if _INTERPRETER.fullmatch(Path(each.argv[0]).name)]
    read = [*(each.file for each in experiment.workloads.values()), *(f.bundle for f in experiment.firmware.values())]
    other_hosts = _named(_commands_of(host.stack for host in experiment.lab.hosts.values())) - _named(ours)
    started = _named(Command(each.argv[:1], each.folder) for each in ours)
    harmless = (_named(scripts) | {path.on() for path in read if path} | other_hosts) - started
    shipped = {str(path).removeprefix(context.root): path for path in Path(context.root).rglob("*") if path.is_file()}
    return sorted(name for name, path in shipped.items() if name not in harmless and _is_code(path))


def _commands_of(stacks: Iterable[Stack]) -> list[Command]:
    return [each for stack in stacks for each in (stack.python, stack.wrap, *stack.commands.given().values()) if each]


def _named(commands: Iterable[Command]) -> set[str]:
    return {HostPath(argument, command.folder).on() for command in commands for argument in command.argv}


def _is_code(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100) or ".so" in path.suffixes
