"""Health, versions and resets of one device. A lab's own command replaces the back end's way.

A check or a reset that the host's set-up prevents raises SetupFault. It is never reported as a fault of the device.
"""

import json
import re
from dataclasses import replace

from orchestrator.backends.base import Backend, BackendError, SetupFault, require_reset_done
from orchestrator.host.context import HostContext, require_success
from orchestrator.host.process.output import last_line
from orchestrator.host.process.program import Program
from orchestrator.host.process.setup_faults import could_not_run
from orchestrator.model.device import Device
from orchestrator.model.events import Checked
from orchestrator.model.versions import known_version


class DeviceHealth:
    def __init__(self, context: HostContext, device: Device) -> None:
        self._context, self._device = context, device
        self._software: dict[str | None, dict[str, str]] = {}  # by firmware label
        self._fault: str | None = None  # the fault that remained after the last reset

    def check(self) -> Checked:
        context = self._context
        can_reset = context.stack.commands.reset or type(context.backend).reset is not Backend.reset
        owed = bool(can_reset and context.lease and context.lease.owes_reset(self._device.locks))
        first = bool(can_reset) and context.backend.resets_first(self._device)
        return replace(self._check(), owes_reset=owed, resets_first=first, can_reset_harder=self._can_reset_harder)

    @property
    def _can_reset_harder(self) -> bool:
        return not self._context.stack.commands.reset and self._context.backend.can_reset_harder(self._device)

    def _check(self) -> Checked:
        context, device = self._context, self._device
        firmware = firmware_error = None
        try:
            if command := context.stack.commands.health:
                program = context.lab_program(command, device, {})
                require_success("`health`", context.run(program, context.timeouts.command_s))
            else:
                context.backend.check(device)
            versions = self._software_versions() | context.backend.versions(device)
        except SetupFault:
            raise
        except BackendError as error:
            return Checked(device.id, str(error), log=context.take_log())
        try:
            firmware = self.read_firmware()
        except BackendError as error:
            firmware_error = str(error)
        return Checked(device.id, None, firmware, firmware_error, versions, log=context.take_log())

    def reset(self, *, harder: bool = False) -> Checked:
        """Reset the device, and check it. The check decides, since a reset's exit code of 0 proves nothing."""
        context, commands = self._context, self._context.stack.commands
        context.owe_reset(self._device, True, sync=True)
        try:
            with context.protecting():
                tried = True
                if commands.reset:
                    done = context.run(context.lab_program(commands.reset, self._device, {}), context.timeouts.reset_s)
                    if checked := self._check_if_turned_down(done.output):
                        return checked
                    # With no health check, only the exit code can show that it failed.
                    if not commands.health or could_not_run(done.code, done.output):
                        require_success("`reset`", done)
                    require_reset_done(context.backend.phrases, "`reset`", done.output)
                elif harder:
                    context.backend.reset_harder(self._device)
                else:
                    tried = context.backend.reset(self._device)
        except SetupFault:
            raise
        except BackendError as error:
            fault = "; then ".join(filter(None, (self._fault if harder else None, str(error))))
            self._fault = fault
            return Checked(self._device.id, fault, reset=True, log=context.take_log())
        checked = self._check()
        self._fault, context.known_clean = checked.fault, True
        if tried and checked.fault is None:  # else the reset stays owed, for a run that is able to make it
            context.owe_reset(self._device, False)
        return replace(checked, reset=tried)

    def _check_if_turned_down(self, output: str) -> Checked | None:
        """If the output says that the reset was blocked or is unsupported, check the device. Otherwise return None.

        A reset that never began says nothing against the device, so a device that passes its check goes on.
        """
        phrases = self._context.backend.phrases
        blocked, unsupported = (p and re.search(p, output) for p in (phrases.reset_blocked, phrases.reset_unsupported))
        if not (said := blocked or unsupported):
            return None
        if (checked := self._check()).fault is None:
            self._context.owe_reset(self._device, False)
            return checked
        fault = f"{checked.fault}; `reset` said {said[0]!r}"
        return replace(checked, fault=fault, reset=not blocked, reset_blocked=bool(blocked))

    def identify_firmware(self) -> str | None:
        """Read the firmware version while the label is still unknown.

        Each label's stack is tried in turn, since old firmware may answer only to its own tools.
        """
        context = self._context
        stacks = {label: firmware.stack for label, firmware in context.experiment.firmware.items()}
        for label in [None, *(label for label, stack in stacks.items() if stack.commands.firmware or stack.env)]:
            context.label = label
            try:
                if version := self.read_firmware():
                    return version
            except BackendError:
                continue
        return None

    def read_firmware(self) -> str | None:
        context = self._context
        if (command := context.stack.commands.firmware) is None:
            return known_version(context.backend.firmware(self._device))
        done = context.run(context.lab_program(command, self._device, {}), context.timeouts.command_s)
        said = last_line(require_success("`firmware`", done))
        if version := known_version(said):
            return version
        raise BackendError(f"`firmware` printed {repr(said) if said else 'nothing'}")

    def _software_versions(self) -> dict[str, str]:
        """Return the versions of Python and its packages, as seen by the Python that runs the workloads."""
        context, device = self._context, self._device
        required = {c.subject for workload in context.experiment.workloads.values() for c in workload.requires}
        wanted = (required - {"driver", "firmware", *device.versions}) | set(context.backend.packages)
        if wanted and context.label not in self._software:
            wrap = context.stack.wrap
            try:
                values = context.values(device, {}, wrap.argv if wrap else ())
                argv = [*(context.argv(wrap, values) if wrap else ()), *context.python_argv(values)]
                program = Program([*argv, "versions", *sorted(wanted)], context.stack_env(device), "/")
                output = require_success("reading versions", context.run(program, context.timeouts.command_s))
                self._software[context.label] = json.loads(output.strip().rpartition("\n")[2])
            except (BackendError, ValueError):  # its first attempt will say what is wrong with that Python
                self._software[context.label] = {}
        return self._software.get(context.label, {})
