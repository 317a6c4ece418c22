"""This machine's cores, split into at most four pinned sets."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.backends.base import Backend, BackendError, Pin, SetupFault
from orchestrator.model.device import Device
from orchestrator.model.grid import Grid

MAX_SETS = 4
MAX_GRID = Grid(16, 16)  # a grid only sizes the work here; this keeps the matrices small
CPUS_FOLDER = Path("/sys/devices/system/cpu")


class CpuBackend(Backend):
    name = "cpu"
    placeholder_names = ("cpus",)
    engine = "cpu"
    further_builtins = ("memory", "all_reduce")
    engine_needs = ("torch", "numpy")
    preload = ("orchestrator.workloads.matmul.cpu",)
    packages = ("torch",)

    def present(self) -> bool:
        return True

    def discover(self) -> list[Device]:
        cpus = sorted(os.sched_getaffinity(0))
        count = min(MAX_SETS, len(cpus))
        size = len(cpus) // count  # sets are peers, so they are of one size, and a remainder stays idle
        sets = [cpus[index * size : (index + 1) * size] for index in range(count)]
        return [
            Device(
                id=f"{self.host.name}-cpu{members[0]}",
                host=self.host.name,
                board="cpu",
                backend=self.name,
                max_grid=MAX_GRID,
                details={"cpus": ",".join(map(str, members))},
            )
            for members in sets
        ]

    def unsupported(self, device: Device, params: Mapping[str, str], builtin: bool) -> str | None:
        if builtin and params.get("scaling", "").casefold() == "upstream":
            return "`scaling: upstream` is for the tenstorrent back end"
        if builtin and params.get("dtype", "").casefold() == "fp8":
            return "`dtype: fp8` is for the cuda back end"
        return super().unsupported(device, params, builtin)

    def placeholders(self, device: Device, params: Mapping[str, str]) -> dict[str, str]:
        return {"cpus": device.details["cpus"]}

    def pin(self, device: Device, params: Mapping[str, str]) -> Pin:
        return self.pin_all([device], params)

    def pin_all(self, devices: Sequence[Device], params: Mapping[str, str]) -> Pin:
        cpus = tuple(cpu for device in devices for cpu in _cpus(device))
        env = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(len(cpus)))
        if params.get("builtin") == "all_reduce":
            return Pin(env, cpus, {"devices": [{"cpus": _cpus(device)} for device in devices]})
        return Pin(env, cpus)

    def check(self, device: Device) -> None:
        gone = sorted(set(_cpus(device)) - os.sched_getaffinity(0))
        # Linux takes a CPU offline after too many machine checks.
        if offline := [cpu for cpu in gone if _is_offline(cpu)]:
            raise BackendError(f"CPU {offline[0]} is offline")
        if gone:
            raise SetupFault(f"CPU {gone[0]} is not allowed to this process")


def _is_offline(cpu: int) -> bool:
    try:
        return (CPUS_FOLDER / f"cpu{cpu}/online").read_text().strip() == "0"
    except OSError:  # a CPU that can't be taken offline has no such file
        return False


def _cpus(device: Device) -> tuple[int, ...]:
    return tuple(map(int, device.details["cpus"].split(",")))
