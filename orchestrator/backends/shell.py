"""Any hardware, listed in the lab file and driven by the lab's own commands."""

from collections.abc import Mapping

from orchestrator.backends.base import Backend, Pin
from orchestrator.model.device import Device


class ShellBackend(Backend):
    name = "shell"
    lists_devices = True

    def discover(self) -> list[Device]:
        return [
            Device(
                id=listed.id,
                host=self.host.name,
                board=listed.board,
                backend=self.name,
                chips=listed.chips or 1,
                max_grid=listed.max_grid,
                versions=listed.versions,
            )
            for listed in self.host.devices
        ]

    def pin(self, device: Device, params: Mapping[str, str]) -> Pin:
        return Pin(env=next(listed.env for listed in self.host.devices if listed.id == device.id))
