"""The matmuls on an NVIDIA GPU. A grid of X by Y runs as X times Y programs, each on an SM of its own.

Importing this module opens no device, so the template process may do it before it forks.
"""

import errno
import importlib.util
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from ..job import Job, SetupError
from .cuda_tiling import Tiling, block_for, tilings
from .loop import Engine
from .settings import Settings
from .tensors import TorchMatmul

MAX_WARPS = 32  # in a program, on every GPU. The assembler fails on more, before Triton can say why
PIECE_S = 0.25  # the GPU idles for over half a millisecond between two pieces
NONE = -1  # in place of an SM
# CUDA's words for faults of the lab. Any other error of CUDA's may be the GPU's, and is a crash.
_LAB_FAULTS = re.compile(
    r"out of memory|CUBLAS_STATUS_ALLOC_FAILED|busy or unavailable|no kernel image|unsupported toolchain"
    r"|driver version is insufficient"
)
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.ESTALE)


class CudaMatmul(TorchMatmul):
    def __init__(self, settings: Settings, dtype: str, candidates: Iterable[Tiling] | None = None) -> None:
        """Load the matmul on torch's current device, with the first of `candidates` that fits that device."""
        gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
        if settings.cores > gpu.multi_processor_count:
            raise SetupError(f"the grid needs {settings.cores} SMs; CUDA offers {gpu.multi_processor_count}")
        self._block = block_for(settings.workload)
        super().__init__(settings, dtype, self._block, torch.device("cuda"))
        self._by_core = [torch.full((settings.cores,), NONE, device="cuda") for _ in range(4)]
        self._sm_ids, self._checksums, self._first_checksums, self._culprits = self._by_core
        for tiling in candidates or tilings(settings.workload, dtype, (gpu.major, gpu.minor)):
            if tiling.warps <= MAX_WARPS and (launch := self._load(tiling)):
                self.tiling, self.launch = tiling, launch
                return
        raise SetupError(f"no tile fits the shared memory and threads of this {gpu.name}")

    def _load(self, tiling: Tiling) -> Callable[[], object] | None:
        """Compile and load the kernel without running it. Return its launcher, or None if the tiling is too large."""
        from triton.runtime.errors import OutOfResources
        from triton.tools.tensor_descriptor import TensorDescriptor

        from .cuda_kernel import matmul

        def described(matrix: torch.Tensor, *tile: int) -> object:
            turned = not matrix.is_contiguous()
            return TensorDescriptor.from_tensor(matrix.T if turned else matrix, list(tile[::-1] if turned else tile))

        self.activations = _laid_out(self.activations, tiling.turned_activations)
        self.weights = _laid_out(self.weights, tiling.turned_weights)
        bits, width = 8 * self.weights.element_size(), tiling.columns // tiling.strips
        matrices: list[object] = [self.activations, self.weights, self.output]
        if tiling.descriptors:
            matrices[0] = described(self.activations, tiling.rows, tiling.depth)
            matrices[1] = described(self.weights, tiling.depth, width)
            matrices[2] = described(self.output, tiling.rows, width // 2) if bits <= 16 else self.output
        arguments = (*matrices, *self._by_core, self.shape.m // self._block.rows, self.shape.m, self.shape.n)
        constants = tiling.constants(self._block, bits, self.gelu)
        options = {**constants, "num_warps": tiling.warps, "num_stages": tiling.stages}
        grid = (len(self._sm_ids), 1, 1)
        with compiling():
            try:
                matmul.warmup(*arguments, grid=grid, **options)[grid]  # indexing loads it
            except OutOfResources:
                return None
        return partial(matmul[grid], *arguments, **options)

    def run(self, iterations: int) -> None:
        for _ in range(iterations):
            self.launch()
        torch.cuda.synchronize()

    def digest(self) -> tuple[str, str]:
        """Return the first output's hash, and what it depends on. torch's random inputs vary with the number of SMs."""
        gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
        return self.first_hash, f"{gpu.name} {gpu.multi_processor_count} {self.tiling}"

    def piece_s(self) -> float:
        return PIECE_S

    def sm_ids(self) -> set[int]:
        """Return the SMs on which the last iteration ran, as the kernel read them from the hardware."""
        return set(self._sm_ids.tolist()) - {NONE}

    def reference_errors(self) -> list[float]:
        # A core that never ran has left its block unwritten, and that is a mismatch.
        ran, sms = sum(sm != NONE for sm in self._sm_ids.tolist()), len(self.sm_ids())
        if sms < ran:
            raise SetupError(f"{ran} cores shared {sms} SMs, so the grid did not run. Is MPS limiting it?")
        self._first_checksums.copy_(self._checksums)
        self._culprits.fill_(NONE)
        return super().reference_errors()

    def changed_chips(self) -> list[int]:
        """Check all iterations since the last call by their checksums, and the latest one bit for bit."""
        changed = super().changed_chips()
        # This read also waits until the output is filled with NaN, which would otherwise be timed with the next piece.
        if culprits := set(self._culprits.tolist()) - {NONE}:
            print(f"wrong sums came from SMs {sorted(culprits)}", flush=True)
            self._culprits.fill_(NONE)
            return [0]
        return changed


def _laid_out(matrix: torch.Tensor, turned: bool) -> torch.Tensor:
    return matrix.T.contiguous().T if turned else matrix.contiguous()


def _select_gpu(uuid: str) -> None:
    if torch.version.cuda is None:
        raise SetupError(
            f"torch {torch.__version__} is built without CUDA. Install a CUDA build, "
            "or name a Python that has one as the host's `python` in the lab file"
        )
    try:
        torch.cuda.init()  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        raise SetupError(f"CUDA does not start: {error}") from error
    # By identity: an `env` or a container may have replaced the CUDA_VISIBLE_DEVICES of the pin.
    for index in range(torch.cuda.device_count()):
        if f"GPU-{torch.cuda.get_device_properties(index).uuid}" == uuid:
            return torch.cuda.set_device(index)
    raise SetupError(f"the workload cannot see {uuid}: does an `env` or a `wrap` hide it?")


@contextmanager
def on_gpu(uuid: str) -> Iterator[None]:
    """Select the GPU for a built-in workload, and turn any fault of the lab inside this block into a SetupError."""
    try:
        _select_gpu(uuid)
        if importlib.util.find_spec("triton") is None:
            raise SetupError("the built-in workloads need Triton on a GPU: pip install triton")
        yield
    except RuntimeError as error:
        if _LAB_FAULTS.search(str(error)):
            raise SetupError(str(error).splitlines()[0]) from error
        raise


@contextmanager
def compiling() -> Iterator[None]:
    torch.cuda.synchronize()  # so that an earlier fault of the GPU is not taken for the compiler's
    try:
        yield
    except Exception as error:
        if "[CUDA]" in str(error) or "CUDA error" in str(error):  # the driver's, not the compiler's
            raise
        if isinstance(error, OSError) and error.errno in _UNWRITABLE:
            raise SetupError(f"Triton could not write its files: {error}") from error
        message = f"Triton could not build the kernel (it needs a C compiler and Python's headers): {error}"
        raise SetupError(message) from error


@contextmanager
def open_engine(settings: Settings, options: dict[str, Any], job: Job) -> Iterator[Engine]:
    dtype = settings.dtype or "bf16"
    job.note("dtype", dtype)
    with on_gpu(options["uuid"]):
        engine = CudaMatmul(settings, dtype)
        job.note("tiling", str(engine.tiling))
        yield engine
        job.note("sms", str(len(engine.sm_ids())))
        print(f"the last iteration ran on SMs {sorted(engine.sm_ids())}", flush=True)
