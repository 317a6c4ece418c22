"""The class of path between each two GPUs of a host, as `nvidia-smi topo -m` names it."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from orchestrator.backends import nvml
from orchestrator.backends.base import BackendError

SWITCH = "switch"  # in place of a PCI address
# Keyed by NVML's level of the nearest common ancestor. Level 0 means two GPUs on one board.
_PCI_CLASSES = {0: "PIX", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}


def paths(gpus: Sequence[nvml.Gpu]) -> dict[str, dict[str, str]]:
    """Return the class of path for each pair that NVML knows, keyed by one UUID and then by the other."""
    if len(gpus) > 1:
        with contextlib.suppress(BackendError):  # a GPU that is sick is for its health check to report
            return nvml.ask("read the paths between the GPUs", lambda: _paths(gpus))
    return {}


def _paths(gpus: Sequence[nvml.Gpu]) -> dict[str, dict[str, str]]:
    handles = {}
    for gpu in gpus:
        with contextlib.suppress(nvml.pynvml.NVMLError):
            handles[gpu] = nvml.handle_of(gpu.uuid, gpu.bdf)
    ends = {gpu: _far_ends(handle) for gpu, handle in handles.items()}
    found: dict[str, dict[str, str]] = {}
    for one, other in itertools.combinations(handles, 2):
        links = ends[one][other.bdf] + min(ends[one][SWITCH], ends[other][SWITCH])
        ancestor = None if links else nvml.optional("GetTopologyCommonAncestor", handles[one], handles[other])
        if name := f"NV{links}" if links else _PCI_CLASSES.get(-1 if ancestor is None else ancestor):
            found.setdefault(one.uuid, {})[other.uuid] = found.setdefault(other.uuid, {})[one.uuid] = name
    return found


def _far_ends(handle: Any) -> Counter[str]:
    """Count the GPU's active NVLinks by their far end: a PCI address, or SWITCH."""
    ends: Counter[str] = Counter()
    for link in range(nvml.pynvml.NVML_NVLINK_MAX_LINKS):
        if not nvml.optional("GetNvLinkState", handle, link):
            continue
        if nvml.optional("GetNvLinkRemoteDeviceType", handle, link) == nvml.pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            ends[SWITCH] += 1
        elif pci := nvml.optional("GetNvLinkRemotePciInfo", handle, link):
            ends[nvml.address_of(pci)] += 1
    return ends
