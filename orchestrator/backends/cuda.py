"""NVIDIA GPUs, found and watched through NVML and pinned by UUID. It never resets one."""

import contextlib
import json
import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from orchestrator.backends import cuda_rating, nvml, nvml_paths, pci
from orchestrator.backends.base import Backend, BackendError, Phrases, Pin, Runner, SetupFault
from orchestrator.backends.cuda_visible import named_slices, visible, visible_entries
from orchestrator.backends.nvml_health import faults, is_joining_fabric
from orchestrator.backends.nvml_sensors import Sensors
from orchestrator.model.cell import Rating
from orchestrator.model.device import Device, Sample, file_name
from orchestrator.model.experiment import Host
from orchestrator.model.grid import Grid
from orchestrator.model.plural import count

T = TypeVar("T")

NVIDIA, DISPLAY_CLASS = 0x10DE, "0x03"  # NVIDIA's vendor id and device class on the PCI bus
SETTLE_S = 3.0  # how long the driver may go on listing a process that has died
FABRIC_WAIT_S = 30.0  # arbitrary. A check that fails is tried three more times, each with this wait
HIDDEN_HOLDER_MIB = 1024  # arbitrary: far above an idle GPU, and below nearly any job
OLDEST_CAPABILITY = (7, 0)  # the oldest that Triton compiles for
FP8_CAPABILITY = (8, 9)
HOST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel
_BRANDS = frozenset({"nvidia", "geforce", "tesla", "quadro", "generation", "gpu"})


class CudaBackend(Backend):
    name = "cuda"
    option_names = ("root",)
    placeholder_names = ("bdf", "uuid", "index")
    engine = "cuda"
    further_builtins = ("memory", "link", "all_reduce")
    engine_needs = ("torch", "numpy")
    preload = ("torch", "orchestrator.workloads.matmul.cuda", "orchestrator.workloads.matmul.cuda_preload")
    packages = ("torch", "triton")
    sample_period_s = 0.25  # so that a pulse of a second or two shows
    counts_errors = True
    phrases = Phrases(  # what nvidia-smi prints. A program that has NVML open holds every GPU of its host
        reset_blocked=r"In use by another client|is currently in use by another process",
        reset_unsupported=r"GPU [\dA-Fa-f:.]+: Not Supported",
    )

    def __init__(self, host: Host, run: Runner, scratch: str) -> None:
        super().__init__(host, run, scratch)
        self._sensors: dict[str, Sensors] = {}
        self._totals: dict[str, dict[str, int]] = {}
        self._just_used: set[str] = set()
        self._kept_mib: dict[str, int] = {}  # what our own last attempt may have left in use
        self._lost: dict[str, str] = {}
        self._slices: dict[str, list[str]] = {}
        self._own_addresses: set[str] = set()  # the GPUs that it was asked about, which are therefore ours

    def present(self) -> bool:
        """Return whether the host has GPUs, even with a broken driver: that must not lead to a clean run on the CPU."""
        if visible_entries() == []:
            return False
        try:
            return nvml.ask("count the GPUs", nvml.count) > 0 or bool(self._unreachable_on_bus())
        except nvml.NoDriverError:
            return bool(self._unreachable_on_bus())
        except BackendError:
            return True

    def discover(self) -> list[Device]:
        try:
            listing = nvml.ask("list the GPUs", nvml.list_gpus)
        except nvml.NoDriverError as error:
            raise SetupFault(f"{error}{self._name_unreachable()}") from None
        ours = visible(listing)
        gpus = [answer for answer in ours.values() if isinstance(answer, nvml.Gpu)]
        self._lost = dict(self._find_lost(listing, ours))
        if self._lost and not gpus:
            raise BackendError("; ".join(self._lost.values()))
        if not listing.answers and listing.forbidden:
            raise SetupFault("every GPU answers NO_PERMISSION: a batch system has given them to other jobs")
        if not listing.answers and (unreachable := self._name_unreachable()):
            raise BackendError(f"NVML lists no GPU{unreachable}")
        found = {index: self._device(answer) for index, answer in ours.items() if isinstance(answer, nvml.Gpu)}
        paths = {uuid: {"paths": json.dumps(classes)} for uuid, classes in nvml_paths.paths(gpus).items()}
        return [
            replace(device, details=device.details | {"index": str(index)} | paths.get(device.id, {}))
            for index, device in found.items()
        ]

    def lost(self) -> dict[str, str]:
        return self._lost

    def hidden_by(self) -> str | None:
        listing = nvml.ask("list the GPUs", nvml.list_gpus)
        if listing.forbidden:
            return "a batch system (NVML answers NO_PERMISSION)"
        gpus = [answer for answer in listing.answers if isinstance(answer, nvml.Gpu)]
        if len(visible(listing)) < len(listing.answers) or any(0 < len(named_slices(g)) < len(g.slices) for g in gpus):
            return "CUDA_VISIBLE_DEVICES"
        # Under a cgroup, NVML leaves other jobs' GPUs out without a word. It may also leave out one that is sick.
        driven = {function.address for function in self._on_bus() if function.driver == "nvidia"}
        unanswered = driven - {gpu.bdf for gpu in gpus}
        sick = sum(each in self._own_addresses or pci.has_left_the_bus(self._root, each) for each in unanswered)
        if len(driven) <= max(len(listing.answers), len(gpus) + sick):
            return None
        if len(driven) > len(list(self._root.glob("dev/nvidia[0-9]*"))):
            return "this container"
        return (
            f"a batch system or a container (the driver has {len(driven)} GPUs, and NVML lists {len(listing.answers)})"
        )

    @property
    def _root(self) -> Path:
        return Path(self.host.options.get("root", "/"))

    def _on_bus(self) -> list[pci.Function]:
        return pci.on_bus(self._root, NVIDIA, DISPLAY_CLASS)

    def _unreachable_on_bus(self) -> list[pci.Function]:
        """Return the GPUs on the bus that count as unreachable, given that NVML lists none.

        A container that was given no GPU still sees its host's, with their driver loaded. Those do not count.
        """
        given = (self._root / "dev/nvidiactl").exists()
        return [function for function in self._on_bus() if function.driver != "nvidia" or given]

    def _name_unreachable(self) -> str:
        if not (found := self._unreachable_on_bus()):
            return ""
        return (
            f", but the PCI bus has {count(len(found), 'NVIDIA GPU')} ({', '.join(each.address for each in found)}). "
            "Install and load NVIDIA's driver. To test the CPU instead, give the host `backend: cpu`"
        )

    def _find_lost(self, listing: nvml.Listing, ours: Mapping[int, nvml.Gpu | str]) -> Iterator[tuple[str, str]]:
        host, functions = self.host.name, self._on_bus()
        driven = [function.address for function in functions if function.driver == "nvidia"]
        for index, answer in ours.items():
            if isinstance(answer, str):
                place = f" ({driven[index]})" if len(driven) == len(listing.answers) + listing.forbidden else ""
                yield f"{host}-gpu{index}", f"GPU {index}{place} of host {host} does not answer: {answer}"
        if visible_entries() is None and not listing.forbidden:
            addresses = {answer.bdf for answer in ours.values() if isinstance(answer, nvml.Gpu)}
            parts = {function.part for function in functions if function.address in addresses}
            for address in (
                function.address for function in functions if not function.driver and function.part in parts
            ):
                yield f"{host}-{address}", f"the GPU at {address} of host {host} is on the bus, and has no driver"
            if all(isinstance(answer, nvml.Gpu) for answer in ours.values()):  # else it may be named above already
                for address in (each for each in driven if each not in addresses):
                    if pci.has_left_the_bus(self._root, address):
                        yield f"{host}-{address}", f"the GPU at {address} of host {host} has fallen off the bus"

    def _device(self, gpu: nvml.Gpu) -> Device:
        details = {
            "name": gpu.name,
            "bdf": gpu.bdf,
            "serial": gpu.serial,
            "part_number": gpu.part_number,
            "capability": ".".join(map(str, gpu.capability)),
            "sms": gpu.sms,
            "memory_mib": gpu.memory_mib,
            "power_limit_w": gpu.power_limit_w,
            "mig": "on" if gpu.mig else None,
        }
        warnings = []
        if gpu.power_limit_w and gpu.power_limit_w < (gpu.default_power_limit_w or 0):
            warnings.append(
                f"its power limit is {gpu.power_limit_w} W, below the default {gpu.default_power_limit_w} W"
            )
        if gpu.ecc_uncorrected:
            warnings.append(f"it has had {count(gpu.ecc_uncorrected, 'uncorrected ECC error')} since its driver loaded")
        with contextlib.suppress(BackendError):  # its health check will report that
            if not nvml.ask(f"watch {gpu.uuid}", partial(_watches_xids, gpu)):
                warnings.append("its driver does not report Xid events, so those are not checked")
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
        fp8 = params.get("dtype", "").casefold() == "fp8"
        major, minor = FP8_CAPABILITY if fp8 else OLDEST_CAPABILITY
        if builtin and tuple(map(int, capability.split("."))) < (major, minor):
            what = "fp8 needs" if fp8 else "the built-in workloads need"
            return f"{what} compute capability {major}.{minor}, and this GPU has {capability}"
        # SMs form no rectangle, so only their number counts: 1x132 fits where 12x11 does.
        if device.max_grid and "grid" in params:
            needed, sms = Grid.parse(params["grid"]).cores, device.max_grid.cores
            if needed > sms:
                return f"grid {params['grid']} needs {needed} SMs, and the device has {sms}"
        return None

    def placeholders(self, device: Device, params: Mapping[str, str]) -> dict[str, str]:
        return {"uuid": device.id, **{name: device.details.get(name, "") for name in ("bdf", "index")}}

    def pin(self, device: Device, params: Mapping[str, str]) -> Pin:
        self._just_used.add(device.id)
        # The local CPUs are not the pin's `cpus`, which would also confine a user's programs. A built-in may use them.
        options = {"uuid": device.id, "local_cpus": pci.local_cpus(self._root, device.details.get("bdf", ""))}
        return Pin(
            env={"CUDA_VISIBLE_DEVICES": self._name_for_cuda(device)},
            default_env={"TRITON_CACHE_DIR": str(self._kernel_cache(device))},
            engine_options=options,
        )

    def pin_all(self, devices: Sequence[Device], params: Mapping[str, str]) -> Pin:
        options = {"devices": [self.pin(device, params).engine_options for device in devices]}
        return replace(super().pin_all(devices, params), engine_options=options)

    def ratings(self, device: Device, params: Mapping[str, str]) -> dict[str, Rating]:
        """Return the ratings from a fresh reading, since the power limit may have been changed during the run."""
        gpu, capacity = self._ask("read", device, lambda handle: (nvml.describe(handle), nvml.capacity(handle)))
        return cuda_rating.ratings(gpu, capacity, params)

    def _kernel_cache(self, device: Device) -> Path:
        """Return this GPU's own Triton cache. In the default one, compiling in parallel fails on a network disk."""
        folder = Path(self.scratch).parent  # beside the runs' folders, so that a later run finds its kernels built
        with contextlib.suppress(OSError):
            if os.statvfs(folder).f_flag & os.ST_NOEXEC:  # Triton loads the libraries that it builds from its cache
                folder = Path(os.path.expanduser("~/.cache/gridsoak"))
        return folder / "triton" / file_name(device.id)

    def _name_for_cuda(self, device: Device) -> str:
        """Return the GPU's name for CUDA_VISIBLE_DEVICES.

        With MIG on, that is our slice's name. Given the GPU's, CUDA takes the first slice, which may be another job's.
        """
        if not ("mig" in device.details and any(entry.startswith("MIG-") for entry in visible_entries() or ())):
            return device.id
        if device.id not in self._slices:  # asked once: a reset is pinned too, when the GPU may no longer answer
            self._slices[device.id] = named_slices(self._ask("read", device, nvml.describe))
        return next(iter(self._slices[device.id]), device.id)

    def holders(self, device: Device) -> list[str]:
        # This is asked after each attempt and before each reset, which needs the GPU closed.
        if sensors := self._sensors.pop(device.id, None):
            nvml.ask(f"close {device.id}", sensors.close)
        # A pid can't tell our dead attempt from a foreign process, since a container numbers them differently. Waiting
        # can, because ours soon leaves the list.
        just_used = device.id in self._just_used
        self._just_used.discard(device.id)
        deadline_s = time.monotonic() + (SETTLE_S if just_used else 0)
        while True:
            holders = self._ask("list the processes on", device, partial(self._holders, device.id, just_used))
            if not holders or time.monotonic() >= deadline_s:
                return holders
            time.sleep(0.02)

    def _holders(self, uuid: str, just_used: bool, handle: Any) -> list[str]:
        if pids := nvml.compute_pids(handle):
            return [_name_process(pid) for pid in pids]
        # Inside a container, NVML may list no process from outside it. Their memory still shows.
        if numa := nvml.is_numa_node(handle):
            return []
        used_mib = nvml.unexplained_memory_mib(handle)
        if numa is None and just_used:
            self._kept_mib[uuid] = used_mib
        hidden = used_mib - self._kept_mib.get(uuid, 0) >= HIDDEN_HOLDER_MIB
        return [f"a hidden process that uses {used_mib} MiB"] if hidden else []

    def check(self, device: Device) -> None:
        deadline_s = time.monotonic() + FABRIC_WAIT_S
        while self._ask("read", device, is_joining_fabric) and time.monotonic() < deadline_s:
            time.sleep(FABRIC_WAIT_S / 60)
        gpu, found = self._ask("read", device, lambda handle: (nvml.describe(handle), list(faults(handle))))
        if found:
            raise BackendError(f"{device.id} answers, but {'; '.join(found)}")
        if device.max_grid and gpu.sms and gpu.sms != device.max_grid.cores:
            raise BackendError(f"{device.id} has {gpu.sms} SMs, and had {device.max_grid.cores}")

    def firmware(self, device: Device) -> str | None:
        return self.versions(device).get("vbios")

    def versions(self, device: Device) -> dict[str, str]:
        return _versions(self._ask("read", device, nvml.describe))

    def sample(self, device: Device) -> list[Sample]:
        if device.id not in self._sensors:
            self._sensors[device.id] = self._ask(
                "watch", device, partial(Sensors, totals=self._totals.setdefault(device.id, {}))
            )
        return [nvml.ask(f"read the sensors of {device.id}", self._sensors[device.id].read)]

    def _ask(self, what: str, device: Device, question: Callable[[Any], T]) -> T:
        address = device.details.get("bdf", "")
        self._own_addresses.add(address)
        try:
            return nvml.ask(f"{what} {device.id}", lambda: question(nvml.handle_of(device.id, address)))
        except SetupFault as fault:
            if address and pci.has_left_the_bus(self._root, address):  # the driver does not load without a GPU
                raise BackendError(f"{device.id} has fallen off the bus, and {fault}") from None
            raise


def _watches_xids(gpu: nvml.Gpu) -> bool:
    with contextlib.closing(Sensors(nvml.handle_of(gpu.uuid, gpu.bdf), {})) as sensors:
        return sensors.watches_xids


def full_grid(sms: int) -> Grid:
    """Return the squarest grid of exactly that many cores."""
    y = next(side for side in range(math.isqrt(sms), 0, -1) if sms % side == 0)
    return Grid(sms // y, y)


def board_of(name: str) -> str:
    """Return the board for a GPU's name. A board's devices are ranked as peers, so variants are kept apart."""
    plain = re.sub(r"\d+gb? hbm\w*", "", name.casefold())  # the usual H100 is named "H100 80GB HBM3"
    return "-".join(word for word in re.findall(r"[a-z0-9]+", plain) if word not in _BRANDS) or "gpu"


def _versions(gpu: nvml.Gpu) -> dict[str, str]:
    return {"driver": gpu.driver} | ({"vbios": gpu.vbios} if gpu.vbios else {})


def _name_process(pid: int) -> str:
    with contextlib.suppress(OSError):
        # In a container, the pid may belong to another process.
        if os.readlink("/proc/self/ns/pid") == HOST_PID_NAMESPACE:
            return f"pid {pid} ({Path(f'/proc/{pid}/comm').read_text(errors='replace').strip()})"
    return f"pid {pid}"
