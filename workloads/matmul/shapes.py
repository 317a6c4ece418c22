"""One shape model for all back ends: the matrices grow with the grid, and a core's share never changes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Block:
    """One core's share: `rows` by `columns` of the output, each element a sum over `k`."""

    rows: int
    columns: int
    k: int

    @property
    def flop(self) -> int:
        return 2 * self.rows * self.columns * self.k


@dataclass(frozen=True)
class Shape:
    """Activations [m, k] times weights [k, n]."""

    m: int
    k: int
    n: int

    @property
    def flop(self) -> int:
        return 2 * self.m * self.k * self.n

    def __str__(self) -> str:
        return f"{self.m}x{self.k}x{self.n}"


def shape_for(workload: str, grid_x: int, grid_y: int, block: Block) -> Shape:
    if workload == "lm_head":  # 1D: all cores share the activations, and each has its own weights
        return Shape(block.rows, block.k, block.columns * grid_x * grid_y)
    return Shape(block.rows * grid_y, block.k, block.columns * grid_x)
