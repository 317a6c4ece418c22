"""The sizes and settings of tt-metal's di/dt matmuls (tests/didt) at any grid. Needs no ttnn."""

import math
from dataclasses import dataclass

from .settings import Settings
from .shapes import Block, Shape, shape_for

TILE = 32
FF1_BLOCK = Block(rows=4 * TILE, columns=72 * TILE, k=4608)
LM_HEAD_BLOCK = Block(rows=TILE, columns=32 * TILE, k=4544)
UPSTREAM_K_PER_COLUMN = 576
LM_HEAD_SHORTFALL = 512  # the last core has half a share, as with Falcon's vocabulary of 65024 on 8x8
MIN_SHARDED_X = 5  # with fewer columns, a shard of K = 4608 and the matmul's buffers overflow a core's L1


@dataclass(frozen=True)
class Plan:
    """How one matmul is run. `activations` and `output` are ttnn's names for formats; weights are always bfloat8_b."""

    shape: Shape
    block: Block
    k_tiles_per_step: int
    activations: str
    output: str
    fidelity: str
    shard_width: int | None = None  # of the activations in each core's L1; None where they are interleaved
    gelu: bool = False
    lm_head: bool = False


def plan_for(settings: Settings) -> Plan:
    x, y = settings.grid_x, settings.grid_y
    if settings.workload == "lm_head":
        whole = shape_for("lm_head", x, y, LM_HEAD_BLOCK)
        shape = Shape(whole.m, whole.k, whole.n - LM_HEAD_SHORTFALL)
        return Plan(shape, LM_HEAD_BLOCK, 2, "bfloat8_b", "bfloat8_b", "LoFi", lm_head=True)
    upstream, gelu = settings.scaling == "upstream", settings.workload == "ff1_gelu"
    block = Block(FF1_BLOCK.rows, FF1_BLOCK.columns, UPSTREAM_K_PER_COLUMN * x) if upstream else FF1_BLOCK
    step_tiles = 3
    shard_width = math.ceil(block.k / x / (step_tiles * TILE)) * step_tiles * TILE
    return Plan(
        shape_for(settings.workload, x, y, block),
        block,
        step_tiles,
        "bfloat16",
        "bfloat16",
        "HiFi2" if gelu else "LoFi",
        shard_width if upstream or x >= MIN_SHARDED_X else None,
        gelu,
    )
