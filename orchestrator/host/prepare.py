"""Runs `prepare` into a folder of its own, once for all the guards of a host, and removes such folders.

Beside each folder lies a note, which is also the lock. It is written last, so a folder without one is not whole.
"""

import contextlib
import fcntl
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from orchestrator.backends.base import BackendError
from orchestrator.host.clock import CLOCK
from orchestrator.host.context import HostContext, cannot_start
from orchestrator.host.process.output import BoundedLog, last_line
from orchestrator.host.process.program import Program
from orchestrator.host.process.supervised import Process, describe_exit
from orchestrator.model.cell import short_hash
from orchestrator.model.events import Prepared
from orchestrator.model.orders import Prepare
from orchestrator.model.placeholders import fill, names_in
from orchestrator.model.scripts import program_positions
from orchestrator.model.untrusted import plain_text
from orchestrator.model.vocabulary import PREPARED
from orchestrator.model.words import point
from orchestrator.programs import SCRIPT_SUFFIXES, hashes
from orchestrator.workloads import units

_LOCK_RETRY_S = 0.05
# Some build tools make their caches read-only.
_REMOVE = ["sh", "-c", 'chmod -R u+rwX -- "$@" 2>/dev/null; rm -rf -- "$@"', "remove"]


def prepare(context: HostContext, order: Prepare) -> Prepared:
    context.label = order.label
    context.note_activity(f"preparing {point(order.values, list(order.values))}")
    try:
        discard(context, order.unneeded)
        context.scratch.create()
        context.scratch.prepared.mkdir(parents=True, exist_ok=True)
        with context.scratch.prepared_note(order.key).open("a+") as note:
            return _once(context, order, note) if _lock(context, note) else Prepared(order.device, was_stopped=True)
    except (OSError, BackendError) as error:
        return Prepared(order.device, str(error), f"{error}\n")
    finally:
        context.note_activity(None)


def discard(context: HostContext, keys: Sequence[str]) -> None:
    for key in keys:
        context.scratch.prepared_note(key).unlink(missing_ok=True)
    with contextlib.suppress(BackendError, OSError):
        if keys:
            _remove(context, *(str(context.scratch.prepared / key) for key in keys))
            context.scratch.prepared.rmdir()


def _lock(context: HostContext, note: TextIO) -> bool:
    while not _must_stop(context):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        context.channel.wait([], _LOCK_RETRY_S)
    return False


def _once(context: HostContext, order: Prepare, note: TextIO) -> Prepared:
    folder = context.scratch.prepared / order.key
    whole, failed = f"whole {order.version} ", f"failed {order.version} {order.since_driver}: "
    note.seek(0)
    if (said := note.read()).startswith(whole) and folder.is_dir():
        return Prepared(order.device, digest=said.removeprefix(whole))
    if said.startswith(failed):
        return Prepared(order.device, said.removeprefix(failed))
    note.truncate(0)
    _remove(context, str(folder))
    folder.mkdir()
    program = _program(context, order, str(folder))
    answer = _stop_if_edited(context, order, program) or _run(context, order, program)
    answer = _stop_if_edited(context, order, program) or answer  # the edit may have come during the build
    if answer.failure or answer.was_stopped:
        _remove(context, str(folder))
    elif context.experiment.commits.keys().isdisjoint(order.values.values()):  # a commit's source can't change
        answer = replace(answer, digest=_digest_of_programs(folder))
    if not answer.was_stopped:
        with contextlib.suppress(BackendError):  # so that the note can't survive a crash that the files don't
            context.run_tool(["sync", "--file-system", str(context.scratch.prepared)], limit_s=context.timeouts.reset_s)
        note.write(failed + context.secrets.hide(answer.failure) if answer.failure else whole + answer.digest)
    context.take_log()
    return answer


def _digest_of_programs(folder: Path) -> str:
    """Return one hash of the programs and libraries in the folder. Other files, such as logs, differ at each build."""
    files = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    programs = (file for file in files if file.endswith((*SCRIPT_SUFFIXES, ".so")) or os.access(file, os.X_OK))
    return short_hash(" ".join(sorted(hashes(programs).values())))


def _stop_if_edited(context: HostContext, order: Prepare, program: Program) -> Prepared | None:
    """Return the answer that stops the run if the build script is no longer the one that made the other builds.

    A search would blame a commit for the edit. Only the script that is started is watched, since it may well check out
    or write the others.
    """
    started = (os.path.join(program.cwd, program.argv[index]) for index in program_positions(program.argv))
    for path, sha256 in hashes(started).items():
        if order.scripts.get(script := path.removeprefix(context.root), sha256) != sha256:
            return Prepared(order.device, was_stopped=True, changed_script=script)
    return None


def _run(context: HostContext, order: Prepare, program: Program) -> Prepared:
    log, limit_s = BoundedLog(), context.timeouts.prepare_s
    process, deadline_s = Process(context.channel, log.add), CLOCK.now_s() + limit_s
    try:
        process.start(program)
    except (OSError, ValueError) as error:
        return Prepared(order.device, why := cannot_start(program, error), f"{context.heading(program)}{why}\n")
    while process.code is None and CLOCK.now_s() < deadline_s and not _must_stop(context):
        process.pump(deadline_s - CLOCK.now_s())
    code = process.code
    context.end(process, context.timeouts.grace_s)
    output = plain_text(log.text())
    if code != 0 and _must_stop(context):
        return Prepared(order.device, log=f"{context.heading(program)}{output}--- stopped\n", was_stopped=True)
    failure = None
    if code is None:
        failure = f"`prepare` did not finish within {units.format_duration(limit_s)}"
    elif code:
        failure = ": ".join(filter(None, (describe_exit(code), last_line(output))))
    return Prepared(order.device, failure, f"{context.heading(program)}{output}--- {failure or 'done'}\n")


def _program(context: HostContext, order: Prepare, folder: str) -> Program:
    """Build the `prepare` program. It serves the whole host, so it has no pin and no variables that need a cell."""
    experiment, values = context.experiment, {**order.values, "host": context.host.name, PREPARED: folder}
    assert experiment.prepare
    own = {name: fill(text, values) for name, text in experiment.env.items() if values.keys() >= set(names_in([text]))}
    argv, cwd = context.argv(experiment.prepare, values), context.root + experiment.prepare.folder
    return Program(argv, context.stack_env(None) | own, cwd)


def _must_stop(context: HostContext) -> bool:
    device = context.assignment.device
    return bool(context.channel.stop or context.channel.abandoned or (device and context.cordons.on([device])))


def _remove(context: HostContext, *paths: str) -> None:
    if any(map(os.path.lexists, paths)):
        context.run_tool([*_REMOVE, *paths], limit_s=context.timeouts.prepare_s)
        context.take_log()
