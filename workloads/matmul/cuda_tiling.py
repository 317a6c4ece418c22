"""How an SM cuts its block into tiles. The block is the same on every GPU; the tiles fit the one at hand."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from .shapes import Block

FF1_BLOCK = Block(rows=512, columns=512, k=4608)
# 9 MiB of 16-bit weights a core, so that from 8 cores up they come from memory and not from a 50 MB L2.
LM_HEAD_BLOCK = Block(rows=32, columns=1024, k=4608)
BITS = {"fp8": 8, "bf16": 16, "fp16": 16, "fp32": 32, "fp64": 64}
SMALLEST_SIDE = 32  # a tile of this size takes one warp, and at most 48 KiB
SUMS_PER_WARP = 1024  # below this, a tile has more warps than it can use


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    depth: int  # along K, per step
    stages: int  # steps whose loads are in flight
    warps: int
    descriptors: bool = False  # loads through the copy engine of Hopper and later
    strips: int = 1  # strips of columns, each with its own sums. A thread's share is then squarer, and loads less
    turned_activations: bool = False  # laid out column by column
    turned_weights: bool = False

    def constants(self, block: Block, bits: int, gelu: bool) -> dict[str, int]:
        """The kernel's compile-time arguments."""
        sizes = {"BLOCK_ROWS": block.rows, "BLOCK_COLUMNS": block.columns, "K": block.k}
        tile = {"ROWS": self.rows, "COLUMNS": self.columns, "DEPTH": self.depth, "STRIPS": self.strips}
        turned = {"TURNED_ACTIVATIONS": self.turned_activations, "TURNED_WEIGHTS": self.turned_weights}
        return {**sizes, **tile, **turned, "BITS": bits, "GELU": gelu, "DESCRIPTORS": self.descriptors}

    def __str__(self) -> str:
        loads = "descriptors" if self.descriptors else "pointers"
        return f"{self.rows}x{self.columns}x{self.depth}, {self.stages} stages, {self.warps} warps, {loads}"


def block_for(workload: str) -> Block:
    return LM_HEAD_BLOCK if workload == "lm_head" else FF1_BLOCK


def tilings(workload: str, dtype: str, capability: tuple[int, int]) -> Iterator[Tiling]:
    """Yield tilings to try: the fastest on an H100 first, and then ever smaller ones."""
    tiling: Tiling | None = _fastest(workload, BITS[dtype], capability)
    while tiling:
        yield tiling
        tiling = _smaller(tiling)


def _fastest(workload: str, bits: int, capability: tuple[int, int]) -> Tiling:
    # Before Ampere, Triton uses no tensor cores, and widens 16-bit operands in registers.
    tensor_cores, hopper = bits == 16 and capability >= (8, 0), capability >= (9, 0)
    if bits == 8:  # its tensor cores read both operands along K
        fp8 = Tiling(128, 256, 128, stages=3, warps=8, descriptors=hopper, turned_weights=True)
        return replace(fp8, rows=32, stages=4, descriptors=False) if workload == "lm_head" else fp8
    if workload == "lm_head":
        return Tiling(32, 256, 64 if tensor_cores else 16, stages=4, warps=8)
    if tensor_cores:
        return Tiling(128, 256, 64, stages=4, warps=8, descriptors=hopper)
    if bits == 32 and capability >= (8, 0):
        return Tiling(128, 256, 16, stages=4, warps=8, strips=4, turned_activations=True)
    if capability >= (8, 0):
        return Tiling(128, 128, 32, stages=3, warps=8, descriptors=capability == (9, 0), turned_weights=True)
    return Tiling(64, 128, 16, stages=3, warps=8)  # a larger one spills registers


def _smaller(tiling: Tiling) -> Tiling | None:
    """Return the next smaller tiling, or None if there is none. What costs the least speed is given up first."""
    if tiling.stages > 3:
        return replace(tiling, stages=tiling.stages - 1)
    if tiling.depth > SMALLEST_SIDE:
        return replace(tiling, depth=tiling.depth // 2)
    rows, columns = tiling.rows, tiling.columns
    if max(rows, columns) <= SMALLEST_SIDE:
        return None
    rows, columns = (rows, columns // 2) if columns > rows else (rows // 2, columns)
    warps = min(tiling.warps, rows * columns // SUMS_PER_WARP)
    return replace(tiling, rows=rows, columns=columns, warps=warps, strips=1)
