"""Starts an attempt's programs, with its values, environment and pin."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from orchestrator.backends import plug_ins, source_of
from orchestrator.backends.base import BackendError, Pin
from orchestrator.host.attempt.gathering import job_values
from orchestrator.host.attempt.sampler import Sampler
from orchestrator.host.attempt.shortfall import Asked
from orchestrator.host.context import HostContext, cannot_start
from orchestrator.host.process.program import Program
from orchestrator.host.process.supervised import Process
from orchestrator.host.process.template import Template
from orchestrator.model.cell import Rating
from orchestrator.model.device import Device
from orchestrator.model.experiment import Command, Workload
from orchestrator.model.orders import Launch
from orchestrator.model.placeholders import fill, names_in
from orchestrator.model.suite import pytest_words, without
from orchestrator.model.vocabulary import GRID_PLACEHOLDERS, PREPARED
from orchestrator.programs import hashes, program_files


def what_to_load(context: HostContext, workload: Workload) -> dict[str, object]:
    """Return the part of a job's request that names its code."""
    # A host's own Python need not have a plug-in installed, so it is told where the engine's package lies.
    backend = context.backend
    package = (backend.engine or "").partition(".")[0] if backend.name in plug_ins() else None
    return {
        "builtin": workload.builtin,
        "engine": backend.engine,
        "engine_folders": {package: str(path.parent)} if package and (path := source_of(package)) else {},
        "engine_options": {},
        "file": workload.file and workload.file.on(context.root),
        "function": workload.function,
    }


class Launcher:
    """Holds what the attempts on one device share: the template process, the sampler and the `{out}` folder."""

    def __init__(self, context: HostContext, device: Device) -> None:
        self.context, self.device = context, device
        self.out = context.scratch.out(device.id)
        self._template: Template | None = None

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.context.backend, self.device)

    def template(self, program: Program, preload: tuple[str, ...]) -> Template:
        if not (self._template and self._template.serves(program, preload)):
            self.close()
            self._template = Template(program, preload)
        return self._template

    def close(self) -> None:
        if self._template:
            self._template.close()
            self._template = None


class Invocation:
    """One attempt's values, and the programs that they fill in."""

    def __init__(self, launcher: Launcher, order: Launch) -> None:
        self._launcher, self.order, self.context, self._device = launcher, order, launcher.context, launcher.device
        self.workload = workload = self.context.experiment.workloads[order.point["workload"]]
        self.devices = self.context.members(order.members) or [self._device]
        params = self._params_of(order)
        if workload.builtin:
            params["builtin"] = workload.builtin
        if workload.is_job:
            chips = sum(device.chips for device in self.devices)
            params = (
                {"devices": ",".join(device.id for device in self.devices), "chips": str(chips)}
                | job_values(self.context, order)
                | params
            )
        self.params = self.context.values(self._device, params, ())
        self.notes: dict[str, str] = {}  # the back end's notes, set when the workload is started
        self.ratings: dict[str, Rating] = {}  # also set when the workload is started
        self._engine_options: dict[str, object] = {}

    def _params_of(self, order: Launch) -> dict[str, str]:
        counts = {name: getattr(order, name) for name in ("iterations", "repeat", "attempt", "cell_id")}
        folder = {PREPARED: self.context.scratch.prepared / order.prepared} if order.prepared else {}
        return self.workload.params_of(order.point, **counts, **folder)

    def process_key(self, order: Launch | None = None) -> object:
        """Return a key that is equal for tests which can share a process.

        The key is for this invocation's own order, or for `order`, which is a later one of the same suite.
        """
        order = order or self.order
        params = self._params_of(order) | {"out": f"{order.cell_id}-{order.attempt}"}
        point = without(order.point, self.workload.suite.own_axes if self.workload.suite else ())
        return point, order.members, [params.get(name) for name in names_in(self._texts())]

    def listing_key(self) -> object:
        """Return a key that is equal wherever a suite has the same tests, on devices of one board."""
        texts, stack = self._texts(), self.context.stack
        values = self._values(*texts, out="", master_port="")
        return self.workload.name, repr((stack.python, stack.wrap)), *(fill(text, values) for text in texts)

    def _texts(self) -> list[str]:
        """Return the texts that make up the command line and the environment, with their placeholders unfilled."""
        context, commands = self.context, (self.context.stack.wrap, self.workload.command)
        env = context.experiment.attempt_env(context.host.name, context.label, self.workload)
        return [*(word for command in commands if command for word in command.argv), *env, *env.values()]

    def names_for_tool(self, text: str) -> list[str]:
        """Return `text` with its placeholders filled in, once for each of the attempt's devices."""
        params = without(self.params, ("device", "board", "chips"))
        return [fill(text, self.context.values(device, params, [text])) for device in self.devices]

    @property
    def asked(self) -> Asked:
        is_on_one_chip = self.params.keys() & {"chip", "card"}  # such an axis picks a part of the device
        return Asked(self.order.iterations, 1 if is_on_one_chip else sum(device.chips for device in self.devices))

    def hook(self, command: Command, **more: str) -> Program:
        argv = self.context.argv(command, self._values(*command.argv, **more))
        return self._program(argv, self.context.root + command.folder)[0]

    def program(self) -> tuple[Program, int]:
        """Return the workload's program, and how many of its leading arguments belong to the `wrap`."""
        context, workload, wrap = self.context, self.workload, self.context.stack.wrap
        prefix = context.argv(wrap, self._values(*wrap.argv)) if wrap else []
        if workload.command:
            argv = context.argv(workload.command, self._values(*workload.command.argv))
        else:
            argv = context.python_argv(self.params)
        program, pin = self._program([*prefix, *argv], self._working_folder())
        self._engine_options, self.notes = pin.engine_options, pin.notes
        return program, len(prefix)

    def start(self, feed: Callable[[str], None], before_command: Callable[[Program], None]) -> Process:
        context, workload, wrap = self.context, self.workload, self.context.stack.wrap
        program, engine_options = self.program()[0], self._engine_options
        if self.order.prepared and not os.path.isdir(self.params[PREPARED]):
            raise BackendError(f"the folder that `prepare` filled is gone: {self.params[PREPARED]}")
        self.ratings = context.backend.ratings(self._device, self.params) if workload.builtin else {}
        if workload.command:
            before_command(program := _with_pytest_output(program))
        process = Process(context.channel, feed)
        try:
            if workload.command:
                process.start(program)
            elif wrap:  # no socket reaches through a wrap, so there is no template behind one
                argv = [*program.argv, "job", self._request(engine_options)]
                process.start(replace(program, argv=argv), stoppable=True)
            else:
                preload = context.backend.preload if workload.builtin else workload.preload
                if workload.file and set(preload) - {"torch"}:  # else functions of different files share a template
                    preload = (workload.file.on(context.root), *preload)
                template = self._launcher.template(program, preload)
                process.fork(template, self._request(engine_options))
        except (OSError, ValueError) as error:
            raise BackendError(cannot_start(program, error)) from None
        return process

    def _working_folder(self) -> str:
        if self.workload.works_in_prepared and self.order.prepared:
            return fill(self.workload.cwd.text, self.params)
        return self.context.working_folder(self.workload)

    def program_hashes(self) -> dict[str, str]:
        """Return the hash of each file that the workload runs.

        A shipped file goes by its path on the driver's machine.
        """
        context, workload = self.context, self.workload
        files = [workload.file.on(context.root)] if workload.file else []
        if workload.suite and workload.suite.kind == "pytest":  # the plug-in names each test's own file
            return {}
        if command := workload.command:
            texts = context.experiment.attempt_env(context.host.name, context.label, workload)
            # With a wrap, or a PATH of the cell's own, only the program's process knows what a bare name stands for.
            path = (
                None
                if context.stack.wrap or names_in([texts.get("PATH", "")])
                else (context.environ | texts).get("PATH")
            )
            argv = context.argv(command, self._values(*command.argv))
            files += program_files(argv, self._working_folder(), path)
        # What `prepare` has built is left out: its command defines it, and a second build need not have the same bytes.
        made = self._launcher.out.path(self.order.cell_id, self.order.attempt), str(context.scratch.prepared)
        own = (file for file in files if not file.startswith(made))
        return {file.removeprefix(context.root): sha256 for file, sha256 in hashes(own).items()}

    def folders_on_state_disk(self) -> list[str]:
        """Return the folders that gridsoak has the workload write to: `{out}`, and a shipped working folder."""
        out, cwd = self._launcher.out.path(self.order.cell_id, self.order.attempt), self.workload.cwd
        return [out, cwd.on(self.context.root)] if self.context.root and cwd.shipped else [out]

    def _request(self, engine_options: dict[str, object]) -> str:
        workload = self.workload
        request = what_to_load(self.context, workload) | {
            "engine_options": engine_options,
            "params": self.params,
            "meets": self.order.meeting_size > 1,
            "out": self._launcher.out.path(self.order.cell_id, self.order.attempt) if workload.function else None,
            "iterations": self.order.iterations,
        }
        return json.dumps(request)

    @property
    def _load(self) -> dict[str, str]:
        """Return a parameter that says when all of the host's devices are loaded, for a back end that models power."""
        return {"host.full_load": "true"} if self.order.meeting_size == len(self.context.devices) > 1 else {}

    def _program(self, argv: list[str], cwd: str) -> tuple[Program, Pin]:
        """Build the program with the cell's environment, pinned to its devices. Return it and the pin."""
        context = self.context
        texts = context.experiment.attempt_env(context.host.name, context.label, self.workload)
        values = self._values(*texts.values())
        suite = self.workload.suite  # a suite's process is pinned in the same way for all its tests
        grid_names = GRID_PLACEHOLDERS if suite and "grid" in suite.axes else ()
        params = without(self.params, (*suite.own_axes, *grid_names)) if suite else self.params
        if self.workload.is_job:
            pin = context.backend.pin_all(self.devices, params)
        else:
            pin = context.backend.pin(self._device, params | self._load)
        env = pin.default_env | context.environ | {name: fill(text, values) for name, text in texts.items()} | pin.env
        context.secrets.learn((), {name: env[name] for name in texts})
        return Program(argv, env, cwd, context.lease.fds if context.lease else (), pin.cpus), pin

    def _values(self, *texts: str, **more: str) -> dict[str, str]:
        out = {"out": self._out_folder()} if "out" in names_in(texts) and "out" not in more else {}
        # A cell may lack an axis that only some tests have.
        axes = [axis for suite in self.context.experiment.suites.values() for axis in suite.own_axes]
        grid_names = GRID_PLACEHOLDERS if "grid" in axes else ()
        blanks = dict.fromkeys((*axes, *grid_names), "")
        params = blanks | {"devices": self._device.id} | out | self.params | more
        each = [self.context.values(device, params, texts) for device in self.devices]
        # For a job, a back end's placeholder such as `{uuid}` lists the values of all its devices on this host.
        return each[0] | {n: ",".join(v.get(n, "") for v in each) for n in names_in(texts) if n not in params}

    def _out_folder(self) -> str:
        try:
            os.makedirs(path := self._launcher.out.path(self.order.cell_id, self.order.attempt), exist_ok=True)
        except OSError as error:
            raise BackendError(f"cannot make the folder {error.filename}: {error.strerror}") from None
        return path


def _with_pytest_output(program: Program) -> Program:
    """Turn off pytest's capturing, which holds output back until a test ends and makes a sound test seem hung.

    The variable reaches a pytest that a script starts, and the flag reaches one that is in a container.
    """
    argv, words = program.argv, pytest_words(program.argv)
    options = f"--capture=no {program.env.get('PYTEST_ADDOPTS', '')}".strip()
    argv = [*argv[:words], "-s", *argv[words:]] if words and "-s" not in argv[words:] else argv
    if words and "--" not in argv[words:] and any(re.fullmatch(r"-q+|--quiet", word) for word in argv[words:]):
        argv = [*argv, "--verbosity=-1"]  # any quieter, and it would not say how its tests ended
    return replace(program, argv=argv, env={**program.env, "PYTEST_ADDOPTS": options})
