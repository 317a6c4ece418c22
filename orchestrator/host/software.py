"""Tries the software of each firmware label before the first flash, without opening a device.

A flash wears a card and may ruin it, so none is made for a label under which nothing could then run.
"""

import contextlib
import itertools
import json
from collections.abc import Iterator

from orchestrator.backends.base import BackendError, SetupFault
from orchestrator.host.attempt.launcher import what_to_load
from orchestrator.host.context import HostContext, require_success
from orchestrator.host.process.output import last_line
from orchestrator.host.process.program import Program
from orchestrator.model.device import Device
from orchestrator.model.events import Warned
from orchestrator.model.experiment import Command, Workload
from orchestrator.model.placeholders import fill, names_in


class SoftwareTrials:
    def __init__(self, context: HostContext, device: Device) -> None:
        self._context, self._device = context, device
        self._faults: dict[str, str | None] = {}  # by label
        self._loaded: dict[str, str | None] = {}  # by program: most labels share their software

    def require_usable(self, label: str) -> None:
        """Raise SetupFault if the label's software does not work.

        The `restore` label is exempt, as it need run nothing.
        """
        context = self._context
        for each in context.experiment.axes.get("firmware", ()):
            if each not in self._faults:
                context.label = each
                self._faults[each] = fault = self._fault()
                if fault and each not in (label, context.host.restore):
                    text = f"{context.host.name} will not be flashed with {each}, whose software does not work: {fault}"
                    context.channel.send(Warned(self._device.id, text))
        if context.channel.abandoned or context.channel.stop:
            raise BackendError("the run was stopped before the flash began")
        if (fault := self._faults.get(label)) and label != context.host.restore:
            raise SetupFault(f"its software does not work: {fault}")

    def _fault(self) -> str | None:
        context, commands = self._context, self._context.stack.commands
        env = context.stack_env(None)
        for command in filter(None, (commands.health, commands.firmware, commands.reset)):
            if missing := self._missing(command, env):
                return missing
        if (wrap := context.stack.wrap) and (missing := self._missing(Command(wrap.argv[:1], wrap.folder), env)):
            return missing
        if not (commands.health and commands.firmware):
            try:
                context.backend.try_tools()
            except SetupFault as fault:
                return str(fault)
        faults = list(self._faults_of_workloads())
        return faults[0] if faults and all(faults) else None

    def _faults_of_workloads(self) -> Iterator[str | None]:
        """Yield the fault, or None, of each workload that the label is to run here.

        One that can't be tried gives None.
        """
        context, experiment = self._context, self._context.experiment
        for name, workload in experiment.workloads.items():
            point = {"firmware": context.label or "", "workload": name, "host": context.host.name}
            cells = ({**point, "device": device.id, "board": device.board} for device in context.devices)
            if all(map(experiment.excludes, cells)):
                continue
            fault = None
            with contextlib.suppress(KeyError, BackendError):  # it needs a cell's values, or a card that answers
                # A suite's software has been tried already, when its tests were collected.
                fault = None if workload.requires or experiment.before or workload.suite else self._fault_of(workload)
            yield fault and f"{name}: {fault}"

    def _fault_of(self, workload: Workload) -> str | None:
        context, wrap = self._context, self._context.stack.wrap
        texts = context.experiment.attempt_env(context.host.name, context.label, workload)
        point = {axis: values[0] for axis, values in context.experiment.matrix.items() if axis != "board"}
        params = workload.params_of(point | {"workload": workload.name, "firmware": context.label or ""})
        values = context.values(self._device, params, [*texts.values(), *(wrap.argv if wrap else ())])
        env = context.environ | {name: fill(text, values) for name, text in texts.items()}
        if workload.command:
            return None if wrap else self._missing(workload.command, env, context.working_folder(workload))
        if workload.builtin and not context.backend.engine:
            return None
        argv = [*(context.argv(wrap, values) if wrap else ()), *context.python_argv(values)]
        request = what_to_load(context, workload)
        program = Program([*argv, "try", json.dumps(request)], env, context.working_folder(workload))
        if (key := repr(program)) not in self._loaded:
            self._loaded[key] = self._try_loading(program, workload.timeouts.start_s)
        return self._loaded[key]

    def _try_loading(self, program: Program, limit_s: float) -> str | None:
        try:
            output = require_success("its Python", self._context.run(program, limit_s, urgent=False))
        except BackendError as error:
            return str(error)
        # An engine may print as its process ends.
        said = [line.removeprefix("gridsoak: ") for line in output.splitlines() if line.startswith("gridsoak: ")]
        return None if said == ["loaded"] else "".join(said) or f"its Python ended early: {last_line(output)}"

    def _missing(self, command: Command, env: dict[str, str], cwd: str | None = None) -> str | None:
        """Return why a command can't start, judging only by the leading arguments that are known without a cell."""
        context = self._context
        known = tuple(itertools.takewhile(lambda word: set(names_in([word])) <= {"firmware"}, command.argv))
        if not known:
            return None
        argv = context.argv(Command(known, command.folder), {"firmware": context.label or ""})
        return Program(argv, env, cwd or context.root + command.folder).missing()
