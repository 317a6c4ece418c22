"""What a guard needs of its host: the back end, the software stacks, and running programs with a time limit."""

import contextlib
import errno
import os
import pwd
import signal
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrator import workloads
from orchestrator.backends import make_backend
from orchestrator.backends.base import BackendError, Completed, SetupFault
from orchestrator.host.assignment import Assignment
from orchestrator.host.channel import Channel
from orchestrator.host.clock import CLOCK
from orchestrator.host.cordons import Cordons
from orchestrator.host.flash.protected import run_protected
from orchestrator.host.leases import Lease, Owner, holder, shared_folder
from orchestrator.host.process import leftovers, mark, setup_faults
from orchestrator.host.process.output import BoundedLog, last_line
from orchestrator.host.process.program import Program
from orchestrator.host.process.setup_faults import KILLED_FOR_MEMORY
from orchestrator.host.process.supervised import Process, describe_exit
from orchestrator.host.scratch import Scratch
from orchestrator.model.device import Device
from orchestrator.model.experiment import Command, Stack, Workload
from orchestrator.model.placeholders import fill, names_in
from orchestrator.model.untrusted import plain_text
from orchestrator.workloads import units

WORKLOADS_MAIN = os.path.join(workloads.FOLDER, "__main__.py")
_TOOL_OUTPUT_END_CHARS = 2 * 1024 * 1024


class _Ending(NamedTuple):
    code: int | None  # None where it passed its limit
    output: str
    killed_for_memory: bool


class HostContext:
    def __init__(self, assignment: Assignment, channel: Channel) -> None:
        self.assignment, self.channel = assignment, channel
        self.experiment = assignment.experiment
        self.timeouts = self.experiment.timeouts
        self.host = self.experiment.lab.hosts[assignment.host]
        self.cordons = Cordons(self.experiment.lab, self.host)
        self.scratch = Scratch(assignment.run_id, assignment.host)
        self.root = self.scratch.files_root if assignment.remote else ""
        self.environ = os.environ | assignment.secrets
        self.secrets = channel.secrets
        self.label: str | None = None  # the firmware label whose software stack is in use
        self.lease: Lease | None = None
        self.unkillable: str | None = None
        self.known_clean = False  # this guard has reset the device, or has seen it work
        self._log = BoundedLog()
        self._protecting = False
        name = assignment.device.backend if assignment.device else self.host.backend
        self.backend = make_backend(name, self.host, self.run_tool, str(self.scratch.path))
        self.backend.lab_hosts = tuple(self.experiment.lab.hosts.values())
        self.lease_folder = shared_folder() if self.backend.shared else self.scratch.path / "leases"
        self.backend.is_leased = lambda card_id: bool(holder(card_id, self.lease_folder))

    @property
    def stack(self) -> Stack:
        return self.experiment.stack(self.host.name, self.label)

    @property
    def devices(self) -> list[Device]:
        """Return all the devices that the run has on this host."""
        return list(self.assignment.inventory.devices) if self.assignment.inventory else []

    def members(self, ids: Collection[str]) -> list[Device]:
        return [device for device in self.devices if device.id in ids]

    def cordoned(self) -> dict[str, str]:
        """Return a description of the cordon on each of the run's devices on this host that has one."""
        return {device: str(cordon) for device, cordon in self.cordons.on(self.devices).items()}

    def note_activity(self, text: str | None) -> None:
        if self.lease:
            self.lease.note_activity(text and self.secrets.hide(text))

    def take_log(self) -> str:
        """Return what programs have printed since the last call, and start a new log."""
        log, self._log = self._log, BoundedLog()
        return plain_text(log.text())

    def add_to_log(self, text: str) -> None:
        self._log.add(text)

    def heading(self, program: Program) -> str:
        """Return the line that stands above a program's output in a log."""
        # The guard's own variables were searched for secrets when it started.
        self.secrets.learn((), dict(program.env.items() - self.environ.items()))
        return f"$ {self.secrets.command_line(program.argv)}\n"

    def values(self, device: Device | None, params: Mapping[str, str], texts: Sequence[str]) -> dict[str, str]:
        """Return the values for the placeholders in `texts`. The back end is asked only if they use one of its own."""
        values = {"host": self.host.name, **({"firmware": self.label} if self.label else {})}
        if device:
            values |= {"device": device.id, "board": device.board, "chips": str(device.chips)}
        values |= params
        if device and not values.keys() >= set(names_in(texts)):
            values = self.backend.placeholders(device, params) | values
        if missing := [name for name in names_in(texts) if name not in values]:
            # A placeholder that the back end knows has no value only while the card is gone.
            kind = BackendError if missing[0] in self.backend.placeholder_names else SetupFault
            raise kind(f"{{{missing[0]}}} has no value on the {self.backend.name} back end")
        return values

    def argv(self, command: Command, values: Mapping[str, str]) -> list[str]:
        program, *arguments = (fill(argument, values) for argument in command.argv)
        if "/" in program:
            program = os.path.join(self.root + command.folder, os.path.expanduser(program))
        return [program, *arguments]

    def python_argv(self, values: Mapping[str, str]) -> list[str]:
        """Return the command that runs the workloads package under the stack's Python, without the stack's `wrap`."""
        python = self.stack.python
        return [*(self.argv(python, values) if python else [sys.executable]), WORKLOADS_MAIN]

    def working_folder(self, workload: Workload) -> str:
        folder = workload.cwd.on(self.root)
        return "/" if workload.builtin and not os.path.isdir(folder) else folder  # a run may be resumed elsewhere

    def lab_program(
        self, command: Command, device: Device | None, params: Mapping[str, str], *, pinned: bool = True
    ) -> Program:
        values = self.values(device, params, command.argv)
        env = self.stack_env(device) | (self.backend.pin(device, params).env if device and pinned else {})
        return Program(self.argv(command, values), env, self.root + command.folder)

    def stack_env(self, device: Device | None) -> dict[str, str]:
        env = self.environ.copy()
        for name, text in self.stack.env.items():
            if device or set(names_in([text])) <= {"host"}:
                env[name] = fill(text, self.values(device, {}, [text]))
        return env

    def run_tool(self, argv: Sequence[str], *, limit_s: float, env: Mapping[str, str] | None = None) -> Completed:
        return self.run(Program(argv, self.stack_env(None) | dict(env or {}), "/"), limit_s)

    @contextlib.contextmanager
    def protecting(self) -> Iterator[None]:
        """Make programs that run in this block finish even if the guard dies: half a reset may be worse than none."""
        self._protecting = True
        try:
            yield
        finally:
            self._protecting = False

    def run(self, program: Program, limit_s: float, *, leave_children: bool = False, urgent: bool = True) -> Completed:
        """Run a program, and return its exit code and output. A stop never cuts an `urgent` program short.

        Raise BackendError if it passes its limit, and SetupFault if it can't start or lacks disk space or memory.
        """
        self._log.add(self.heading(program))
        if self._protecting:
            code, output, lacked_memory = self._run_protected(program, limit_s)
        else:
            code, output, lacked_memory = self._run_watched(program, limit_s, leave_children, urgent)
        self._log.add(output := plain_text(output))
        name = os.path.basename(program.argv[0])
        if code != 0 and (cause := KILLED_FOR_MEMORY if lacked_memory else code and setup_faults.said_no_space(output)):
            raise SetupFault(f"{name} could not finish: {cause}")
        if code is None:
            raise BackendError(f"{name} did not finish within {units.format_duration(limit_s)}")
        return Completed(code, output)

    def run_for_output(self, program: Program, limit_s: float, max_chars: int) -> tuple[int | None, str]:
        """Run a program without logging it, and return its exit code and its output, with the marked lines intact.

        The code is None if the program did not end by itself.
        """
        code, output, _ = self._run_watched(program, limit_s, False, False, max_chars)
        return code, output

    def _run_watched(
        self,
        program: Program,
        limit_s: float,
        leave_children: bool,
        urgent: bool,
        end_chars: int = _TOOL_OUTPUT_END_CHARS,
    ) -> _Ending:
        output = BoundedLog(end_chars)
        process = Process(self.channel, output.add)
        try:
            process.start(program)
        except (OSError, ValueError) as error:
            raise SetupFault(cannot_start(program, error)) from None
        deadline = CLOCK.now_s() + limit_s
        while process.code is None and CLOCK.now_s() < deadline:
            if not urgent and (self.channel.terminated or (self.channel.stop and self.channel.stop.now)):
                break
            if self.channel.closed_at and not (urgent or self.assignment.device):  # nobody waits for this inventory
                break
            process.pump(deadline - CLOCK.now_s())
        code = process.code
        if leave_children and code is not None:
            process.detach()
        else:
            self.end(process, self.timeouts.grace_s)
        return _Ending(code, output.text(), process.killed_for_memory_at_s is not None)

    def _run_protected(self, program: Program, limit_s: float) -> _Ending:
        orphans, grace_s = Process(self.channel, lambda text: None), self.timeouts.grace_s
        memory = setup_faults.MemoryKills(CLOCK.now_s())
        with self.scratch.in_use() as files_fd:
            held = [files_fd, *(self.lease.fds if self.lease else ())]
            finished = run_protected(self.channel, [program], held, limit_s=limit_s, grace_s=grace_s)
        self.end(orphans, grace_s)
        if isinstance(finished.ending, str):
            missing = finished.ending == os.strerror(errno.ENOENT)
            raise SetupFault(cannot_start(program, FileNotFoundError() if missing else ValueError(finished.ending)))
        if finished.ending in (-signal.SIGKILL, 128 + signal.SIGKILL):  # its processes were not watched one by one
            memory.look(CLOCK.now_s(), list, ended=True)
        return _Ending(finished.ending, finished.output, memory.killed_at_s is not None)

    def foreign_holder(self, device: Device) -> str | None:
        try:
            return ", ".join(self.backend.holders(device)) or None
        except BackendError:  # a device that can't be asked is the health check's to report
            return None

    def owe_reset(self, device: Device, owed: bool, *, sync: bool = False) -> None:
        if self.lease:
            self.lease.owe_reset(device.locks, owed, sync=sync)

    def take_lease(self, devices: Iterable[Device], purpose: str, *, whole_machine: bool = False) -> Lease:
        who = f"{purpose} {self.assignment.run_folder} of {user_name()} (pid {os.getpid()})"
        locks = [lock for device in devices for lock in device.locks]
        owner = Owner(self.assignment.run_id, mark.OWN, whole_machine)
        return Lease(self.lease_folder, locks, who, owner, leftovers.clear)

    def let_go(self) -> None:
        if self.lease and self.unkillable:
            self.lease.leave_to_children()  # the stuck process keeps others off the device until it dies
        elif self.lease:
            self.lease.release()
        self.lease = None

    def end(self, process: Process, grace_s: float) -> None:
        if survivors := process.end(grace_s):
            self.unkillable = f"process {survivors[0]} survived SIGKILL: it is stuck in the driver"


def user_name() -> str:
    try:
        return f"user {pwd.getpwuid(os.getuid()).pw_name}"
    except KeyError:  # as in a container
        return f"uid {os.getuid()}"


def require_success(what: str, completed: Completed) -> str:
    if completed.code:
        lines = (setup_faults.said_could_not_run(completed.output), last_line(completed.output))
        said = "; then ".join(dict.fromkeys(filter(None, lines)))
        kind = SetupFault if setup_faults.could_not_run(completed.code, completed.output) else BackendError
        raise kind(f"{what} failed with {describe_exit(completed.code)}" + (f": {said}" if said else ""))
    return completed.output


def cannot_start(program: Program, error: Exception) -> str:
    if not os.path.isdir(program.cwd):
        return f"cannot start {program.argv[0]}: the folder {program.cwd} does not exist"
    if isinstance(error, FileNotFoundError):
        return f"command not found: {program.argv[0]}"
    return f"cannot start {program.argv[0]}: {getattr(error, 'strerror', error)}"
