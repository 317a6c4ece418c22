"""Health, versions and resets of one device. A lab's own command replaces the back end's way."""

import json
from dataclasses import replace

from orchestrator.backends.base import Backend, BackendError, require_reset_done
from orchestrator.host.bench import Bench, require_success
from orchestrator.host.output import last_line
from orchestrator.host.program import Program
from orchestrator.model.device import Device
from orchestrator.model.events import Checked
from orchestrator.model.versions import known_version


class Care:
    def __init__(self, bench: Bench, device: Device) -> None:
        self._bench, self._device = bench, device
        self._software: dict[str | None, dict[str, str]] = {}  # by firmware label

    def check(self) -> Checked:
        bench = self._bench
        can_reset = bench.stack.commands.reset or type(bench.backend).reset is not Backend.reset
        owed = bool(can_reset and bench.lease and bench.lease.owes_reset(self._device.locks))
        first = bool(can_reset) and bench.backend.resets_first(self._device)
        return replace(self._check(), owes_reset=owed, resets_first=first, can_reset_harder=self._can_reset_harder)

    @property
    def _can_reset_harder(self) -> bool:
        return not self._bench.stack.commands.reset and self._bench.backend.can_reset_harder(self._device)

    def _check(self) -> Checked:
        bench, device = self._bench, self._device
        firmware = firmware_error = None
        try:
            if command := bench.stack.commands.health:
                program = bench.lab_program(command, device, {})
                require_success("`health`", bench.run(program, bench.timeouts.command_s))
            else:
                bench.backend.check(device)
            versions = self._software_versions() | bench.backend.versions(device)
        except BackendError as error:
            return Checked(device.id, str(error), log=bench.take_log())
        try:
            firmware = self.read_firmware()
        except BackendError as error:
            firmware_error = str(error)
        return Checked(device.id, None, firmware, firmware_error, versions, log=bench.take_log())

    def reset(self, *, harder: bool = False) -> Checked:
        """An exit code of 0 proves nothing, so the check that follows decides."""
        bench, commands = self._bench, self._bench.stack.commands
        bench.owe_reset(self._device, True, sync=True)
        try:
            with bench.protecting():
                tried = True
                if commands.reset:
                    done = bench.run(bench.lab_program(commands.reset, self._device, {}), bench.timeouts.reset_s)
                    if not commands.health:  # with no check to speak for it, a failed reset is one in vain
                        require_success("`reset`", done)
                    require_reset_done(bench.backend.phrases, "`reset`", done.output)
                elif harder:
                    bench.backend.reset_harder(self._device)
                else:
                    tried = bench.backend.reset(self._device)
        except BackendError as error:
            return Checked(self._device.id, str(error), reset=True, log=bench.take_log())
        checked = self._check()
        if tried and checked.fault is None:  # else it stays owed, to a run that has a way
            bench.owe_reset(self._device, False)
        return replace(checked, reset=tried)

    def identify_firmware(self) -> str | None:
        """Before the label is known. Old firmware may answer only to the tools of its own stack."""
        bench = self._bench
        stacks = {label: firmware.stack for label, firmware in bench.experiment.firmware.items()}
        for label in [None, *(label for label, stack in stacks.items() if stack.commands.firmware or stack.env)]:
            bench.label = label
            try:
                if version := self.read_firmware():
                    return version
            except BackendError:
                continue
        return None

    def read_firmware(self) -> str | None:
        bench = self._bench
        if (command := bench.stack.commands.firmware) is None:
            return known_version(bench.backend.firmware(self._device))
        done = bench.run(bench.lab_program(command, self._device, {}), bench.timeouts.command_s)
        said = last_line(require_success("`firmware`", done))
        if version := known_version(said):
            return version
        raise BackendError(f"`firmware` printed {repr(said) if said else 'nothing'}")

    def _software_versions(self) -> dict[str, str]:
        """Of the Python that runs the workloads, which may not be this one."""
        bench, device = self._bench, self._device
        required = {c.subject for workload in bench.experiment.workloads.values() for c in workload.requires}
        wanted = (required - {"driver", "firmware", *device.versions}) | set(bench.backend.packages)
        if wanted and bench.label not in self._software:
            wrap = bench.stack.wrap
            try:
                values = bench.values(device, {}, wrap.argv if wrap else ())
                argv = [*(bench.argv(wrap, values) if wrap else ()), *bench.python_argv(values)]
                program = Program([*argv, "versions", *sorted(wanted)], bench.stack_env(device), "/")
                output = require_success("reading versions", bench.run(program, bench.timeouts.command_s))
                self._software[bench.label] = json.loads(output.strip().rpartition("\n")[2])
            except (BackendError, ValueError):  # its first attempt will say what is wrong with that Python
                self._software[bench.label] = {}
        return self._software.get(bench.label, {})
