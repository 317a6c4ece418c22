"""The CPU engine, and the checks that it shares with the GPU's, against planted wrong outputs."""

import hashlib

import pytest
import torch

from tests.workloads.recording import RecordingJob
from workloads import matmul
from workloads.matmul import tensors
from workloads.matmul.cpu import CpuMatmul
from workloads.matmul.settings import DTYPES, Settings

CPU_DTYPES = [dtype for dtype in DTYPES if dtype != "fp8"]


@pytest.mark.parametrize("dtype", CPU_DTYPES)
@pytest.mark.parametrize("workload", matmul.NAMES)
def test_a_sound_cpu_passes(workload, dtype):
    job = RecordingJob(4, grid_x="2", grid_y="3", dtype=dtype, check_every="1")
    matmul.run(workload, "cpu", {}, job)
    assert (job.sent("mismatch"), job.counters) == ([], [1, 2, 3, 4])
    assert job.metrics["tflops"] > 0
    assert job.metrics["reference_error"] > 0  # or it was compared with itself
    assert ("dtype", dtype) in job.sent("note")


def one_element_off(engine):
    engine.output[-1, -1] += 0.25


def one_element_nan(engine):
    engine.output[0, -1] = torch.nan


def one_tile_misses_a_step(engine):
    engine.output[:4, :8] -= engine.activations[:4, :4] @ engine.weights[:4, :8]


@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
@pytest.mark.parametrize("spoil", [one_element_off, one_element_nan, one_tile_misses_a_step])
def test_the_reference_check_finds_a_small_fault_in_a_large_output(spoil, dtype):
    engine = CpuMatmul(Settings("ff1", 40, 2), dtype)  # wider than the reference takes at once
    engine.run(1)
    spoil(engine)
    assert not engine.reference_errors()[0] <= engine.tolerance


def test_the_reference_check_finds_a_missing_activation():
    engine = CpuMatmul(Settings("ff1_gelu", 2, 2), "bf16")
    torch.mm(engine.activations, engine.weights, out=engine.output)
    assert engine.reference_errors()[0] > engine.tolerance


def test_an_output_that_was_never_written_fails_every_check():
    engine = CpuMatmul(Settings("ff1", 1, 1), "fp32")
    assert not engine.reference_errors()[0] <= engine.tolerance
    engine.run(1)
    engine.reference_errors()
    assert engine.changed_chips() == [0]
    engine.run(1)
    assert engine.changed_chips() == []
    assert engine.changed_chips() == [0]


@pytest.mark.parametrize("dtype", CPU_DTYPES)
def test_the_lowest_bit_of_a_later_output_is_found_and_placed(dtype, capsys):
    engine = CpuMatmul(Settings("lm_head", 2, 2), dtype)
    engine.run(1)
    engine.reference_errors()
    engine.run(1)
    engine.output[3, 70:71].view(torch.uint8)[0] ^= 1
    assert engine.changed_chips() == [0]
    assert capsys.readouterr().out.startswith("changed elements: 1; [3, 70] is ")


def test_the_digest_is_that_of_the_whole_first_output_though_it_is_read_in_parts(monkeypatch):
    monkeypatch.setattr(tensors, "HASHED_BYTES", 1000)
    engine = CpuMatmul(Settings("ff1", 2, 2), "fp32")
    engine.run(1)
    whole = hashlib.sha256(engine.output.numpy().tobytes()).hexdigest()
    engine.reference_errors()
    assert engine.digest()[0] == whole[:32]
