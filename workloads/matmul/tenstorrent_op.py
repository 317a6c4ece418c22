"""One planned matmul in ttnn's terms: its configs, and tensors to and from the chips."""

import importlib.util
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ttnn_import import ttnn
from .tenstorrent_plan import TILE, Plan

Matrix = NDArray[np.float32]
# Every ttnn converts torch's tensors, but only recent ones convert numpy's.
HAS_TORCH = importlib.util.find_spec("torch") is not None


class Op:
    def __init__(self, mesh: Any, plan: Plan, grid_x: int, grid_y: int) -> None:
        self._mesh, self._plan = mesh, plan
        self._activations_memory = ttnn.L1_MEMORY_CONFIG
        sharded_in_l1 = (ttnn.TensorMemoryLayout.BLOCK_SHARDED, ttnn.BufferType.L1)
        if plan.shard_width:
            cores = ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(grid_x - 1, grid_y - 1))
            shard = [plan.block.rows, plan.shard_width]
            spec = ttnn.ShardSpec(ttnn.CoreRangeSet({cores}), shard, ttnn.ShardOrientation.ROW_MAJOR)
            self._activations_memory = ttnn.MemoryConfig(*sharded_in_l1, spec)
        blocking = {
            "compute_with_storage_grid_size": (grid_x, grid_y),
            "in0_block_w": plan.k_tiles_per_step,
            "out_subblock_h": 1,
            "out_subblock_w": 8,
            "per_core_M": plan.block.rows // TILE,
            "per_core_N": plan.block.columns // TILE,
            "fused_activation": [ttnn.UnaryOpType.GELU, True] if plan.gelu else None,
        }
        if plan.lm_head:
            program = ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig(**blocking, fuse_batch=True, mcast_in0=True)
        else:
            program = ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(**blocking, transpose_mcast=False)
        self._arguments = {
            "program_config": program,
            "memory_config": ttnn.L1_MEMORY_CONFIG if plan.lm_head else ttnn.MemoryConfig(*sharded_in_l1),
            "dtype": getattr(ttnn, plan.output),
            # Blackhole's config is this same class under another name.
            "compute_kernel_config": ttnn.WormholeComputeKernelConfig(
                math_fidelity=getattr(ttnn.MathFidelity, plan.fidelity),
                math_approx_mode=plan.lm_head,
                fp32_dest_acc_en=False,
                packer_l1_acc=True,
            ),
        }

    def multiply(self, activations: Any, weights: Any) -> Any:
        """Multiply on every chip at once, and wait. The wait is part of the load: it makes the current swing."""
        output = ttnn.matmul(activations, weights, **self._arguments)
        ttnn.synchronize_device(self._mesh)
        return output

    def allocate(self, rows: int, columns: int, dtype: str) -> Any:
        """Allocate an empty tensor in DRAM."""
        return ttnn.empty(
            [1, 1, rows, columns],
            dtype=getattr(ttnn, dtype),
            layout=ttnn.TILE_LAYOUT,
            device=self._mesh,
            memory_config=ttnn.DRAM_MEMORY_CONFIG,
        )

    def upload(self, matrix: Matrix, dtype: str) -> Any:
        """Copy a matrix to every chip's DRAM. It is converted on the host, since on the chip that takes L1 from FF1."""
        data, form, layout = matrix[None, None], getattr(ttnn, dtype), ttnn.TILE_LAYOUT
        if HAS_TORCH:
            import torch

            mapper = ttnn.ReplicateTensorToMesh(self._mesh)
            host = ttnn.from_torch(torch.from_numpy(data), dtype=form, layout=layout, mesh_mapper=mapper)
        else:
            mapper = ttnn.replicate_tensor_to_mesh_mapper(self._mesh)
            host = ttnn.Tensor(tensor=data, data_type=form, layout=layout, mesh_mapper=mapper)
        return ttnn.to_device(host, self._mesh, memory_config=ttnn.DRAM_MEMORY_CONFIG)

    def to_l1(self, activations: Any) -> Any:
        return ttnn.to_memory_config(activations, self._activations_memory)

    def parts(self, output: Any) -> dict[int, Any]:
        """Return each chip's copy of the output on the host, by ttnn's id for the chip."""
        return dict(zip(self._mesh.get_device_ids(), ttnn.get_device_tensors(output.cpu()), strict=True))


def to_matrix(part: Any) -> Matrix:
    """Convert one chip's output to a numpy matrix. Widening to float32 loses no bit."""
    wide = ttnn.to_torch(part).float().numpy() if HAS_TORCH else ttnn.to_dtype(part, ttnn.float32).to_numpy()
    return np.ascontiguousarray(wide[0, 0])
