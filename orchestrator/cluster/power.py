"""A host's `power_cycle` where it runs on the driver's machine, and when it may revive a host that has died."""

import os
import subprocess
import threading
import time
from collections.abc import Collection, Mapping

from orchestrator.host import slurm_job
from orchestrator.host.process.output import last_line
from orchestrator.model.device import Device, Inventory
from orchestrator.model.events import Acquired, Busy, Cordoned, Ended, Event, Refused, Released
from orchestrator.model.experiment import Experiment
from orchestrator.model.placeholders import fill

WAIT_SHARE = 1 / 3  # the share of `timeouts.lost` to wait first, since the host may be rebooting by itself


class Power:
    def __init__(self, experiment: Experiment, host: str, environ: Mapping[str, str]) -> None:
        self._experiment, self._host, self._environ = experiment, experiment.lab.hosts[host], environ
        self._held: set[str] = set()  # devices whose lease this run had when it last heard
        self._foreign: set[str] = set()
        self._has_a_cordon = False
        self._silent_since_s: float | None = None
        self._lock = threading.Lock()

    def note(self, event: Event) -> None:
        if isinstance(event, Acquired | Cordoned | Ended):
            self._has_a_cordon = bool(event.cordons)
        if isinstance(event, Acquired | Busy | Refused | Released):
            with self._lock:
                self._silent_since_s = None
                (self._held.add if isinstance(event, Acquired) else self._held.discard)(event.device)
                (self._foreign.add if isinstance(event, Busy) else self._foreign.discard)(event.device)

    def flash_ordered(self) -> None:
        """Forget the leases before a flash. Otherwise a release whose answer was lost would still count as a lease."""
        with self._lock:
            self._held.clear()

    def revive(self, inventory: Inventory, spared: Collection[str]) -> str | None:
        """Power-cycle a host after a failed login, once, if that is due. Return a sentence on what was done, or None.

        It is due only if this run held a lease there. A flash takes every lease, so none can then have been under way.
        """
        shared = inventory.left_out or inventory.hidden_by or any(each.id in spared for each in inventory.devices)
        shared = shared or self._has_a_cordon
        with self._lock:
            self._silent_since_s = self._silent_since_s or time.monotonic()
            due = time.monotonic() - self._silent_since_s >= WAIT_SHARE * self._experiment.timeouts.lost_s
            if not (due and self._host.power_cycle_on == "driver" and self._held) or self._foreign or shared:
                return None
            self._held.clear()
        # Asked only now: a node that Slurm has taken from the job may be someone else's already.
        if self._host.slurm and (refusal := slurm_job.why_node_is_shared(self._host.name)):
            return f"host {self._host.name} does not answer, and was not power-cycled: {refusal}"
        failure = self.cycle(inventory.devices[0], None)
        return f"host {self._host.name} does not answer, {f'and {failure}' if failure else 'so it was power-cycled'}"

    def cycle(self, device: Device, label: str | None) -> str | None:
        """Run `power_cycle`, and return what went wrong, if anything.

        The command has a session of its own, so that the hub's end can't leave the power off.
        """
        command = self._experiment.stack(self._host.name, label).commands.power_cycle
        assert command
        values = {"host": device.host, "device": device.id, "board": device.board, "chips": str(device.chips)}
        limit_s = self._experiment.timeouts.reset_s
        with open(os.memfd_create("power_cycle"), "w+", errors="replace") as output:
            try:
                program, *arguments = (fill(argument, values) for argument in command.argv)
                code = subprocess.call(
                    [os.path.expanduser(program), *arguments],
                    cwd=command.folder,
                    env=self._environ,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=limit_s,
                    start_new_session=True,
                )
            except (OSError, KeyError, subprocess.TimeoutExpired) as error:
                return f"`power_cycle` failed on the driver's machine: {error}"
            output.seek(0)
            return f"`power_cycle` ended with exit code {code} ({last_line(output.read())})" if code else None
