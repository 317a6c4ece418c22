"""NVIDIA GPUs, found and watched through NVML and pinned by UUID. It never resets one."""

import contextlib
import math
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.backends import nvml
from orchestrator.backends.base import Backend, BackendError, Pin, Runner
from orchestrator.model.device import Device, Sample
from orchestrator.model.experiment import Host
from orchestrator.model.grid import Grid

SETTLE_S = 3.0  # how long the driver may go on listing a process that has died
HIDDEN_HOLDER_MIB = 1024  # arbitrary: far above an idle GPU, and below nearly any job
OLDEST_CAPABILITY = (7, 0)  # that Triton compiles for
HOST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel
_BRANDS = frozenset({"nvidia", "geforce", "tesla", "quadro", "generation", "gpu"})


class CudaBackend(Backend):
    name = "cuda"
    engine = "cuda"
    preload = ("torch", "workloads.matmul.cuda", "workloads.matmul.cuda_kernel")
    packages = ("torch", "triton")
    sample_period_s = 0.25  # so that a pulse of a second or two shows

    def __init__(self, host: Host, run: Runner, scratch: str) -> None:
        super().__init__(host, run, scratch)
        self._sensors: dict[str, nvml.Sensors] = {}
        self._just_used: set[str] = set()

    def present(self) -> bool:
        if _visible_entries() == []:
            return False
        try:
            return nvml.ask("count the GPUs", nvml.count) > 0
        except nvml.NoDriverError:
            return False
        except BackendError:
            return True  # a broken driver must be reported, not answered with a clean run on the CPU

    def discover(self) -> list[Device]:
        found = _visible(nvml.ask("list the GPUs", nvml.list_gpus))
        silent = [entry for entry in found if isinstance(entry, str)]
        if silent and len(silent) == len(found):
            raise BackendError("; ".join(silent))
        return [self._device(entry, silent) for entry in found if isinstance(entry, nvml.Gpu)]

    def hidden_by(self) -> str | None:
        if _visible_entries() is None:
            return None
        found = nvml.ask("list the GPUs", nvml.list_gpus)
        return "CUDA_VISIBLE_DEVICES" if len(_visible(found)) < len(found) else None

    def _device(self, gpu: nvml.Gpu, host_warnings: Sequence[str]) -> Device:
        details = {
            "name": gpu.name,
            "bdf": gpu.bdf,
            "serial": gpu.serial,
            "capability": ".".join(map(str, gpu.capability)),
            "sms": gpu.sms,
            "memory_mib": gpu.memory_mib,
            "power_limit_w": gpu.power_limit_w,
            "mig": "on" if gpu.mig else None,
        }
        warnings = list(host_warnings)
        if gpu.mig:
            warnings.append("MIG is on, so a workload sees one slice of this GPU at most")
        elif gpu.sms is None:
            warnings.append("the driver does not tell this GPU's size: name the grids in the matrix")
        return Device(
            id=gpu.uuid,
            host=self.host.name,
            board=board_of(gpu.name),
            backend=self.name,
            max_grid=full_grid(gpu.sms) if gpu.sms else None,
            firmware=gpu.vbios,
            versions=_versions(gpu),
            details={name: str(value) for name, value in details.items() if value},
            warnings=tuple(warnings),
        )

    def unsupported(self, device: Device, params: Mapping[str, str], builtin: bool) -> str | None:
        if builtin and "mig" in device.details:
            return "the built-in workloads need a whole GPU, and MIG is on"
        if builtin and params.get("scaling", "").casefold() == "upstream":
            return "`scaling: upstream` gives Tenstorrent's shapes, which a GPU does not run"
        capability = device.details["capability"]
        if builtin and tuple(map(int, capability.split("."))) < OLDEST_CAPABILITY:
            return f"the built-in workloads need compute capability 7.0, and this GPU has {capability}"
        # SMs form no rectangle, so only their number counts: 1x132 fits where 12x11 does.
        if device.max_grid and "grid" in params:
            needed, sms = Grid.parse(params["grid"]).cores, device.max_grid.cores
            if needed > sms:
                return f"grid {params['grid']} needs {needed} SMs, and the device has {sms}"
        return None

    def placeholders(self, device: Device, params: Mapping[str, str]) -> dict[str, str]:
        return {"uuid": device.id, "bdf": device.details.get("bdf", "")}

    def pin(self, device: Device, params: Mapping[str, str]) -> Pin:
        self._just_used.add(device.id)
        return Pin(env={"CUDA_VISIBLE_DEVICES": device.id}, engine_options={"uuid": device.id})

    def holders(self, device: Device) -> list[str]:
        def look() -> list[str]:
            # This is asked after each attempt and before each reset, which needs the GPU closed. The next
            # attempt's ECC errors and Xid events count from its own first sample.
            if sensors := self._sensors.pop(device.id, None):
                sensors.close()
            return _holders(device.id)

        # A process id cannot tell our dead attempt from a stranger, since a container numbers them
        # otherwise. Time can: ours leaves the list.
        deadline_s = time.monotonic() + (SETTLE_S if device.id in self._just_used else 0)
        self._just_used.discard(device.id)
        while True:
            holders = nvml.ask(f"list the processes on {device.id}", look)
            if not holders or time.monotonic() >= deadline_s:
                return holders
            time.sleep(0.02)

    def check(self, device: Device) -> None:
        gpu, fault = nvml.ask(f"read {device.id}", lambda: (nvml.describe(device.id), nvml.fault(device.id)))
        if fault:
            raise BackendError(f"{device.id} answers, but {fault}")
        if device.max_grid and gpu.sms and gpu.sms != device.max_grid.cores:
            raise BackendError(f"{device.id} has {gpu.sms} SMs, and had {device.max_grid.cores}")

    def firmware(self, device: Device) -> str | None:
        return self.versions(device).get("vbios")

    def versions(self, device: Device) -> dict[str, str]:
        return _versions(nvml.ask(f"read {device.id}", lambda: nvml.describe(device.id)))

    def sample(self, device: Device) -> list[Sample]:
        def read() -> Sample:
            if device.id not in self._sensors:
                self._sensors[device.id] = nvml.Sensors(device.id)
            return self._sensors[device.id].read()

        return [nvml.ask(f"read the sensors of {device.id}", read)]


def full_grid(sms: int) -> Grid:
    """The squarest grid of exactly that many cores."""
    y = next(side for side in range(math.isqrt(sms), 0, -1) if sms % side == 0)
    return Grid(sms // y, y)


def board_of(name: str) -> str:
    """A board's devices are ranked as peers, so parts of one chip that differ in speed are kept apart."""
    plain = re.sub(r"\d+gb? hbm\w*", "", name.casefold())  # the usual H100 is named "H100 80GB HBM3"
    return "-".join(word for word in re.findall(r"[a-z0-9]+", plain) if word not in _BRANDS) or "gpu"


def _versions(gpu: nvml.Gpu) -> dict[str, str]:
    return {"driver": gpu.driver} | ({"vbios": gpu.vbios} if gpu.vbios else {})


def _visible_entries() -> list[str] | None:
    text = os.environ.get("CUDA_VISIBLE_DEVICES")
    if text is None:
        return None
    entries = [entry.strip() for entry in text.split(",")]
    # As in CUDA, the list ends at an entry such as "-1" or "".
    valid = [bool(re.fullmatch(r"[0-9]+|(GPU|MIG)-.*", entry)) for entry in entries]
    return entries[: [*valid, False].index(False)]


def _visible(found: list[nvml.Gpu | str]) -> list[nvml.Gpu | str]:
    """NVML ignores CUDA_VISIBLE_DEVICES, but whoever set it meant the other GPUs to be left alone."""
    entries = _visible_entries()
    if entries is None:
        return found
    gpus = {index: gpu for index, gpu in enumerate(found) if isinstance(gpu, nvml.Gpu)}
    # CUDA numbers the fastest first, which is the PCI order only among equals that all answer.
    alike = len({gpu.name for gpu in gpus.values()}) <= 1 or os.getenv("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    chosen = set()
    for entry in entries:
        if not entry.isdigit():
            matches = [index for index, gpu in gpus.items() if gpu.uuid.startswith(entry)]
        elif alike and len(gpus) == len(found):
            matches = [index for index in gpus if index == int(entry)]
        else:
            matches = []
        if len(matches) != 1:
            raise BackendError(
                f"{entry!r} in CUDA_VISIBLE_DEVICES does not name one whole GPU for certain. "
                f"Use a UUID: {', '.join(gpu.uuid for gpu in gpus.values())}"
            )
        chosen.add(matches[0])
    return [found[index] for index in sorted(chosen)]


def _holders(uuid: str) -> list[str]:
    if pids := nvml.compute_pids(uuid):
        return [_name_process(pid) for pid in pids]
    # Inside a container, NVML may list no process from outside it. Their memory still shows.
    used_mib = nvml.unexplained_memory_mib(uuid)
    return [f"a hidden process that uses {used_mib} MiB"] if used_mib >= HIDDEN_HOLDER_MIB else []


def _name_process(pid: int) -> str:
    with contextlib.suppress(OSError):
        if os.readlink("/proc/self/ns/pid") == HOST_PID_NAMESPACE:  # or the number may be another's here
            return f"pid {pid} ({Path(f'/proc/{pid}/comm').read_text(errors='replace').strip()})"
    return f"pid {pid}"
