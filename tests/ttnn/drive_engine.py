"""drive_engine.py RESULT WORKLOAD:GRID:data|turns...: takes the engine where a mock run does not go.

`data` uploads and checks real matrices. `turns` changes the activations, as each check does.
"""

import json
import sys
from pathlib import Path

import numpy as np
import ttnn

from workloads.matmul.settings import Settings
from workloads.matmul.tenstorrent import TenstorrentMatmul
from workloads.matmul.tenstorrent_op import Op, to_matrix
from workloads.matmul.tenstorrent_plan import plan_for


def round_trip_error(mesh, plan):
    """The mock keeps no data, so the tensor is taken on its way to the device."""
    matrix = np.random.default_rng(0).standard_normal((64, 96), dtype=np.float32)
    to_device, ttnn.to_device = ttnn.to_device, lambda host, *_, **__: host
    parts = Op(mesh, plan, 1, 1).parts(Op(mesh, plan, 1, 1).upload(matrix, plan.output))
    ttnn.to_device = to_device
    return max(float(np.linalg.norm(to_matrix(part) - matrix) / np.linalg.norm(matrix)) for part in parts.values())


def drive(mesh, workload, grid, mode):
    settings = Settings(workload, *map(int, grid.split("x")))
    plan = plan_for(settings)
    engine = TenstorrentMatmul(mesh, plan, settings, computes=mode == "data")
    engine.run(1)
    if mode == "data":
        errors = engine.reference_errors()
        engine.run(2)
        return {"errors": errors, "changed": engine.changed_chips(), "round_trip_error": round_trip_error(mesh, plan)}
    addresses = set()
    for _ in range(3):
        addresses.add(engine._output.buffer_address())
        engine._next_set()
        engine.run(2)
    cores = mesh.compute_with_storage_grid_size()
    return {"output_addresses": len(addresses), "offered": f"{cores.x}x{cores.y}"}


if __name__ == "__main__":
    mesh = ttnn.open_mesh_device()
    Path(sys.argv[1]).write_text(json.dumps([drive(mesh, *case.split(":")) for case in sys.argv[2:]]))
    ttnn.close_mesh_device(mesh)
