"""The whole product on a real GPU: the command line, Ray, the guard, the kernel and NVML."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from orchestrator.backends.cuda import CudaBackend
from orchestrator.model.experiment import Host

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU and CUDA torch")
HERE = Path(__file__).parent


@pytest.fixture
def gpu():
    backend = CudaBackend(Host("localhost"), None, "")
    device = backend.discover()[0]
    if holders := backend.holders(device):  # after test_kernel_on_gpu.py, that is this very process
        pytest.skip(f"the GPU is held by {holders[0]}: run this file by itself, on a free GPU")
    return device


def run(folder: Path, gpu, **experiment) -> int:
    lab = {"hosts": {"localhost": {"backend": "cuda", "only": [gpu.id]}}}
    (folder / "experiment.yaml").write_text(json.dumps({"lab": lab, **experiment}))
    argv = ["run", folder / "experiment.yaml", "--out", folder / "run"]
    return subprocess.run([sys.executable, "-m", "gridsoak", *argv], cwd=HERE.parent.parent).returncode


def table(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_parquet(folder / "run" / f"{name}.parquet")


def test_a_stalled_kernel_is_hung_and_the_next_cell_passes(tmp_path, gpu):
    workloads = {"stall": {"function": f"{HERE / 'stall.py'}:stall", "timeouts": {"stall": "2s"}}}
    matrix = {"workload": ["stall", "ff1"]}
    assert run(tmp_path, gpu, matrix=matrix, workloads=workloads, iterations=500) == 1
    hung, passed = table(tmp_path, "attempts").sort_values("started_at").itertuples()
    assert (hung.workload, hung.status, hung.iterations_done, hung.device_lost) == ("stall", "hung", 8, False)
    assert (passed.status, passed.iterations_done, passed.grid) == ("passed", 500, str(gpu.max_grid))
    assert json.loads(passed.notes)["sms"] == gpu.details["sms"]
    assert (passed.driver_observed, passed.firmware_observed) == (gpu.versions["driver"], gpu.firmware)


def test_a_stalled_kernel_names_its_test_and_the_rest_of_the_suite_passes(tmp_path, gpu):
    suite = {"pytest": [str(HERE / "torch_suite.py"), "--noconftest", "-c", os.devnull], "timeouts": {"stall": "6s"}}
    assert run(tmp_path, gpu, matrix={"workload": ["suite"]}, workloads={"suite": suite}) == 1
    attempts = table(tmp_path, "attempts")
    print(attempts.assign(seconds=attempts.ended_at - attempts.started_at)[["test", "status", "seconds"]].to_string())
    statuses = dict(zip(attempts.test.str.partition("[")[2], attempts.status, strict=True))
    assert statuses.pop("stalls-1024]") == "hung" and list(statuses.values()) == ["passed"] * 8
    assert set(table(tmp_path, "findings").query("severity != 'note'").kind) == {"failed_cell"}


def test_a_pulse_swings_the_power_and_too_large_a_grid_is_unsupported(tmp_path, gpu):
    workloads = {"ff1": {"duration": "8s", "pulse": {"period": "2s", "duty": "50%"}}}
    matrix = {"workload": ["ff1"], "grid": [str(gpu.max_grid), f"{gpu.max_grid.cores + 1}x1"]}
    assert run(tmp_path, gpu, matrix=matrix, workloads=workloads) == 0
    assert list(table(tmp_path, "cells").sort_values("cores").status) == ["passed", "unsupported"]
    power_w = table(tmp_path, "telemetry").sort_values("time").power_w
    print("watts:", *power_w.round().astype(int))
    loaded = power_w > (power_w.min() + power_w.max()) / 2
    assert (loaded & ~loaded.shift(fill_value=False)).sum() >= 4
    assert power_w[loaded].median() > 1.5 * power_w[~loaded].median()


def test_a_foreign_process_keeps_the_gpu_busy(tmp_path, gpu):
    code = "import torch; torch.ones(1, device='cuda'); print(flush=True); input()"
    env = os.environ | {"CUDA_VISIBLE_DEVICES": gpu.id}
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env=env, **streams) as stranger:
        stranger.stdout.readline()
        assert run(tmp_path, gpu, matrix={"workload": ["ff1"]}, timeouts={"busy": "1s"}) == 3
        assert stranger.poll() is None
        stranger.communicate(b"\n")
    (cell,) = table(tmp_path, "cells").itertuples()
    assert (cell.status, cell.attempts) == ("not_run", 0)
    assert "pid" in cell.reason


FILL = """
import torch

def fill(job):
    torch.ones(int(job.params["mib"]) << 20, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    job.progress(1)
"""


def test_a_search_finds_the_largest_of_200_sizes_that_fits(tmp_path, gpu):
    (tmp_path / "fill.py").write_text(FILL)
    total_mib = torch.cuda.get_device_properties(0).total_memory >> 20
    step = total_mib // 150
    matrix = {"workload": ["fill"], "mib": {"from": step, "to": 200 * step, "step": step}}
    workloads = {"fill": {"function": "fill.py:fill"}}
    assert run(tmp_path, gpu, matrix=matrix, workloads=workloads, fails_when={"mib": "high"}, search=True) == 1
    cells, attempts = table(tmp_path, "cells").sort_values("mib_num"), table(tmp_path, "attempts")
    fits = cells[cells.status.isin(["passed", "inferred_pass"])]
    last, beyond = cells.iloc[len(fits) - 1], cells.iloc[len(fits)]
    print(f"{last.mib} of {total_mib} MiB fit, found in {len(attempts)} attempts")
    assert (last.status, beyond.status, len(attempts) <= 30) == ("passed", "crashed", True)
    assert "out of memory" in beyond.reason and total_mib - last.mib_num < 3 * step


def test_digests_repeat_from_process_to_process(tmp_path, gpu):
    assert run(tmp_path, gpu, matrix={"workload": ["ff1", "memory", "link"]}, iterations=3, repeats=2) == 0
    digests = table(tmp_path, "attempts").groupby("workload")["digest"].agg(set)
    print(digests.to_dict())
    assert [len(found - {None}) for found in digests] == [1, 1, 1]


# Each iteration of a matmul runs three times, so the card gives a third of its speed. No setting is changed.
SLOWED = """
import importlib.abc, importlib.util, sys

class Slower(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != "orchestrator.workloads.matmul.cuda":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        load = spec.loader.exec_module

        def exec_module(module):
            load(module)
            run = module.CudaMatmul.run
            module.CudaMatmul.run = lambda engine, iterations: run(engine, 3 * iterations)

        spec.loader.exec_module = exec_module
        return spec

sys.meta_path.insert(0, Slower())
"""


@pytest.mark.parametrize("slowed", [False, True])
def test_a_lone_card_is_judged_by_its_rating(tmp_path, gpu, slowed):
    (tmp_path / "sitecustomize.py").write_text(SLOWED if slowed else "")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    argv = ["run", "experiments/acceptance.yaml", "--out", tmp_path / "run", "--set", f"env.PYTHONPATH={path}"]
    done = subprocess.run(
        [sys.executable, "-m", "gridsoak", *argv], cwd=HERE.parent.parent, capture_output=True, text=True
    )
    print(said := " ".join(done.stdout.split()), done.stderr)
    assert done.returncode == slowed
    assert "% of their ratings" in said and "not judged" not in said
    assert ("its rating" in said) == slowed
