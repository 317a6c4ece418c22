"""The speed that a GPU should reach in each built-in, by its reported specifications, and the least healthy share.

docs/gpu.md compares those shares with public figures.
"""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from orchestrator.backends.nvml import Capacity, Gpu
from orchestrator.model.cell import Rating
from orchestrator.workloads import matmul

BITS = matmul.cuda_tiling.BITS


class _Family(NamedTuple):
    flop_per_clock: dict[str, int]  # for one SM, by `dtype`, on the units that our kernel uses
    least_share: float


def _rates(fp32: int, fp16: int, fp64: int, **more: int) -> dict[str, int]:
    return {"fp32": fp32, "fp16": fp16, "bf16": fp16, "fp64": fp64, **more}


# The least share is lower where cards run far below their top clock, or where our kernel is not tuned.
_GRAPHICS = _Family(_rates(256, 512, 4), 0.2)
_FAMILIES = {
    (7, 0): _Family(_rates(128, 128, 64), 0.15),  # Triton uses no tensor cores before 8.0
    (7, 5): _Family(_rates(128, 128, 4), 0.15),
    (8, 0): _Family(_rates(128, 2048, 128), 0.4),
    (8, 6): _GRAPHICS,
    (8, 9): _GRAPHICS,
    (9, 0): _Family(_rates(256, 4096, 256, fp8=8192), 0.4),
    (10, 0): _Family(_rates(256, 8192, 128), 0.15),
    (12, 0): _GRAPHICS,
}
# No reading distinguishes these cards from the rest of their families, so they are recognised by name.
_TWICE_THE_TENSOR_RATE = re.compile(r"\b(?:A2|A10|A16|A40|L4|L40S|RTX A\d+|RTX \d+ (?:SFF )?Ada|RTX PRO)\b")
_CUT_DOWN = {r"\bH20\b": ("bf16", "fp16", "fp8", "fp64"), r"\bH800\b": ("fp64",), r"\bCMP\b": tuple(BITS)}
_MAY_SIT_IN_ANY_SLOT = re.compile(r"GeForce|RTX|Quadro|TITAN|CMP", re.IGNORECASE)

FULL_SPEED_W = 3.7  # for each SM. A card with less, such as a T4, is held far below its top clock
LEAST_LOAD_S = 0.25  # under a shorter load, a card may not have left its idle clock
LEAST_OF_MEMORY = 0.35
LEAST_OF_LINK = 0.15  # a healthy cloud machine gives 23%, behind a switch with a narrow uplink
LANE_GB_PER_S = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}  # by PCIe generation


def ratings(gpu: Gpu, capacity: Capacity, params: Mapping[str, str]) -> dict[str, Rating]:
    if params["builtin"] == "all_reduce":
        return {}  # its speed depends on the paths, and not on any one GPU
    if params["builtin"] == "link":
        return _of_link(gpu, capacity)
    if params["builtin"] == "memory":
        gb_per_s = _memory_gb_per_s(capacity)
        return {"memory_gb_per_s": Rating(gb_per_s, LEAST_OF_MEMORY * _power_share(gpu))} if gb_per_s else {}
    return _of_matmul(gpu, capacity, matmul.Settings.read(params["builtin"], params), int(params["iterations"]))


def _of_matmul(gpu: Gpu, capacity: Capacity, settings: matmul.Settings, iterations: int) -> dict[str, Rating]:
    family, dtype = _FAMILIES.get(gpu.capability), settings.dtype or "bf16"
    is_cut_down = any(re.search(name, gpu.name) and dtype in dtypes for name, dtypes in _CUT_DOWN.items())
    if not (family and dtype in family.flop_per_clock and capacity.clock_mhz and gpu.sms) or is_cut_down:
        return {}
    rate, least = family.flop_per_clock[dtype], family.least_share
    if family is _GRAPHICS and BITS[dtype] == 16 and _TWICE_THE_TENSOR_RATE.search(gpu.name):
        rate *= 2
    tflops, block = settings.cores * rate * capacity.clock_mhz / 1e6, matmul.cuda_tiling.block_for(settings.workload)
    if settings.workload == "lm_head":  # it reads each weight once, so the memory may be the limit
        flop_per_byte = 2 * block.rows / (BITS[dtype] / 8)
        if not (gb_per_s := _memory_gb_per_s(capacity)) or settings.cores < gpu.sms:
            return {}  # nothing says how much of the memory's speed a few SMs can draw
        tflops = min(tflops, gb_per_s * flop_per_byte / 1000)
        least /= 2  # its flat tiles load the SMs less
    load_s = min(iterations * block.flop * settings.cores / (tflops * 1e12), settings.duration_s or math.inf)
    # In a pulse, or with a check every few iterations, much of the time goes on starting and waiting.
    if load_s < LEAST_LOAD_S or settings.pulse_period_s or settings.check_every or not gpu.power_limit_w:
        return {"tflops": Rating(tflops)}
    supply = min(1.0, gpu.power_limit_w / gpu.sms / FULL_SPEED_W)
    return {"tflops": Rating(tflops, least * supply * _power_share(gpu))}


def _power_share(gpu: Gpu) -> float:
    """Return the power limit as a share of the default. A limit that someone has lowered is no fault of the card."""
    return (
        min(1.0, gpu.power_limit_w / gpu.default_power_limit_w)
        if gpu.power_limit_w and gpu.default_power_limit_w
        else 1.0
    )


def _memory_gb_per_s(capacity: Capacity) -> float:
    """Return the memory's peak bandwidth. Data moves on both edges of the clock that NVML reports."""
    return (capacity.bus_bits or 0) / 8 * 2 * (capacity.memory_clock_mhz or 0) / 1000


def _of_link(gpu: Gpu, capacity: Capacity) -> dict[str, Rating]:
    lanes = capacity.lanes_now if _MAY_SIT_IN_ANY_SLOT.search(gpu.name) else capacity.lanes
    # A GPU that shares a package with its processor says x1, and copies over a link of another kind.
    if not (lanes and capacity.lanes != 1 and capacity.link_generation in LANE_GB_PER_S):
        return {}
    one_way = Rating(lanes * LANE_GB_PER_S[capacity.link_generation], LEAST_OF_LINK)
    both = Rating(2 * one_way.speed, LEAST_OF_LINK / 2)  # some hosts carry only one way at a time
    return {"to_device_gb_per_s": one_way, "to_host_gb_per_s": one_way, "both_gb_per_s": both}
