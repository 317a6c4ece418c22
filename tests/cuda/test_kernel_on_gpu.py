"""The Triton kernel on a real GPU."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from tests.workloads.recording import RecordingJob
from workloads.job import SetupError
from workloads.matmul import NAMES
from workloads.matmul.cuda import CudaMatmul, open_engine
from workloads.matmul.cuda_tiling import tilings
from workloads.matmul.settings import DTYPES, Settings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU and CUDA torch")


@pytest.fixture
def sms() -> int:
    return torch.cuda.get_device_properties(0).multi_processor_count


@pytest.fixture
def checked() -> CudaMatmul:
    engine = CudaMatmul(Settings("ff1", 3, 2), "bf16")
    assert_right(engine)
    return engine


def assert_right(engine: CudaMatmul) -> None:
    engine.run(1)
    assert engine.reference_errors()[0] <= engine.tolerance
    engine.run(3)
    assert engine.changed_chips() == []


@pytest.fixture(params=DTYPES)
def dtype(request) -> str:
    if request.param == "fp8" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no fp8")
    return request.param


@pytest.mark.parametrize("workload", NAMES)
def test_matches_the_reference_and_repeats_bit_for_bit(workload, dtype):
    assert_right(CudaMatmul(Settings(workload, 3, 2), dtype))


@pytest.mark.parametrize("capability", [(8, 0), (7, 5)], ids=str)
@pytest.mark.parametrize(("workload", "dtype"), [("ff1_gelu", "fp16"), ("lm_head", "fp16"), ("ff1", "fp64")])
def test_the_paths_of_older_gpus_compute_the_same(workload, dtype, capability):
    engine = CudaMatmul(Settings(workload, 3, 2), dtype, tilings(workload, dtype, capability))
    assert not engine.tiling.descriptors
    assert_right(engine)


def test_the_smallest_tile_computes_the_same(dtype):
    *_, smallest = tilings("ff1", dtype, torch.cuda.get_device_capability())
    assert_right(CudaMatmul(Settings("ff1", 3, 2), dtype, [smallest]))


@pytest.mark.parametrize("excess", [{"stages": 12}, {"warps": 64}], ids=str)
def test_a_tile_over_the_shared_memory_or_thread_limit_is_passed_over(excess):
    fitting = list(tilings("ff1", "bf16", (8, 0)))
    engine = CudaMatmul(Settings("ff1", 1, 2), "bf16", [replace(fitting[0], **excess), *fitting])
    assert engine.tiling in fitting
    assert_right(engine)


@pytest.mark.parametrize(("workload", "dtype"), [("ff1", "bf16"), ("ff1", "fp32"), ("lm_head", "bf16")])
def test_each_core_has_an_sm_of_its_own(workload, dtype, sms):
    for x, y in [(1, 1), (1, 8), (8, 1), (sms // 4, 2), (sms - 1, 1), (1, sms)]:
        engine = CudaMatmul(Settings(workload, x, y), dtype)
        for iterations in (1, 1, 2, 5):
            engine.run(iterations)
            assert len(engine.sm_ids()) == x * y


def test_a_flipped_bit_in_memory_is_found(checked, capsys):
    checked.run(1)
    checked.output.view(torch.int16)[600, 1100] ^= 1
    assert checked.changed_chips() == [0]
    assert "changed elements: 1; [600, 1100]" in capsys.readouterr().out


def test_one_wrong_iteration_between_two_checks_is_found_and_its_sm_named(dtype, capsys):
    engine = CudaMatmul(Settings("ff1", 3, 2), dtype)
    assert_right(engine)
    lowest_byte = engine.weights[7, 1100].reshape(1).view(torch.uint8)[:1]
    lowest_byte ^= 0x10
    engine.run(1)
    ran = engine.sm_ids()
    lowest_byte ^= 0x10
    engine.run(5)
    assert engine.changed_chips() == [0]
    named = json.loads(capsys.readouterr().out.removeprefix("wrong sums came from SMs "))
    assert len(named) == 2  # the two cores that read this column of the weights
    assert set(named) < ran
    engine.run(1)
    assert engine.changed_chips() == []


def test_an_output_that_was_not_written_again_is_found(checked):
    assert checked.changed_chips() == [0]


@pytest.mark.parametrize("wrong", [torch.nan, torch.inf, -3.0])
def test_one_wrong_element_of_the_first_output_fails_the_reference_check(wrong):
    engine = CudaMatmul(Settings("ff1", 9, 2), "bf16")
    engine.run(1)
    engine.output[600, 2100] += wrong
    assert not engine.reference_errors()[0] <= engine.tolerance


def test_tf32_does_not_pass_for_fp32(monkeypatch):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no tf32")
    engine = CudaMatmul(Settings("ff1", 2, 2), "fp32")
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    torch.mm(engine.activations, engine.weights, out=engine.output)
    assert engine.reference_errors()[0] > engine.tolerance


def test_a_grid_beyond_the_sms_is_refused(sms):
    with pytest.raises(SetupError, match=f"needs {sms + 1} SMs"):
        CudaMatmul(Settings("ff1", sms + 1, 1), "bf16")


def test_running_out_of_memory_is_the_labs_fault():
    uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-4)
    try:
        with (
            pytest.raises(SetupError, match="out of memory"),
            open_engine(Settings("lm_head", 8, 2), {"uuid": uuid}, RecordingJob()),
        ):
            pass
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_no_other_gpu_is_taken_for_the_pinned_one():
    with (
        pytest.raises(SetupError, match="cannot see GPU-0000"),
        open_engine(Settings("ff1", 1, 1), {"uuid": "GPU-0000"}, RecordingJob()),
    ):
        pass


def test_triton_has_all_that_is_preloaded_and_a_fork_can_still_use_the_gpu():
    script = """
import os, pkgutil, torch
from orchestrator.workloads.matmul import cuda_preload
assert all(map(pkgutil.resolve_name, cuda_preload.TO_LOAD))
assert all(pkgutil.resolve_name(name).cache_info().currsize for name in cuda_preload.TO_CALL)
if not os.fork():
    print(int(torch.ones(1, device="cuda")), flush=True)
    os._exit(0)
os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
