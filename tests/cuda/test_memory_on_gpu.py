"""`memory` and `link` on a real GPU, with faults planted between their steps."""

import pytest
import torch

from tests.workloads.recording import RecordingJob
from workloads.memory.loop import check_link, check_memory
from workloads.memory.patterns import sweeps

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU and CUDA torch")


@pytest.fixture
def cuda():
    from workloads.memory import cuda

    yield cuda
    torch.cuda.empty_cache()


def test_the_kernel_writes_what_numpy_expects_in_nine_tenths_of_the_memory(cuda):
    memory = cuda.CudaMemory()
    assert memory.words * 8 >= 0.9 * memory.free_bytes
    for pattern in (write for iteration in (0, 7) for _, write, _ in sweeps(iteration) if write):
        list(memory.sweep(None, pattern, False))
        assert memory.parts[-1][-5:].tolist() == pattern.words(memory.words - 5, 5).tolist()


@pytest.mark.parametrize("sweep", range(1, 6))
def test_one_flipped_bit_is_named_by_each_sweep(cuda, sweep):
    class Flipping(cuda.CudaMemory):
        count = 0

        def sweep(self, *arguments):
            self.parts[-1][-3] ^= (self.count == sweep) << 41
            self.count += 1
            return super().sweep(*arguments)

    check_memory(memory := Flipping(), job := RecordingJob(2))
    (said,) = job.mismatches
    assert f"offset {8 * (memory.words - 3):#x} (address {memory.parts[-1][-3:].data_ptr():#x})" in said
    assert said.endswith(": bit 41")


@pytest.mark.parametrize("way", [None, "to_device", "to_host"])
def test_a_bit_that_flips_in_a_copy_is_named_with_its_way(cuda, way):
    class Flipping(cuda.CudaLink):
        def copy(self, turn, ways):
            seconds = super().copy(turn, ways)
            if ways == (way,):
                self.arrived[way][5] ^= 4
            return seconds

    check_link(Flipping(), job := RecordingJob(3))
    found = [(said.partition(":")[0], said.rpartition(": ")[2]) for said in job.mismatches]
    assert found == ([(f"copy {way.replace('_', ' the ')}", "bit 2")] if way else [])
