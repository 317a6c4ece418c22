"""Inputs and checks of the engines that keep their matrices in torch tensors."""

import hashlib
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from .loop import Engine
from .settings import Settings
from .shapes import Block, shape_for

DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp64": torch.float64,
    "fp8": torch.float8_e4m3fn,
}
# The limits for the worst element, at a few times what rounding gives. tf32 in place of fp32 would be ten times over.
TOLERANCES = {"bf16": 2e-2, "fp16": 3e-3, "fp32": 1e-4, "fp64": 1e-12, "fp8": 5e-2}
REFERENCE_COLUMNS = 2048  # at a time, so that the copies in fp64 stay small
HASHED_BYTES = 2**22  # at a time, since a copy to fresh memory takes as long as the hash
SEED = 1234


class TorchMatmul(Engine):
    """A subclass's `run` writes `output`: `activations` times `weights`, through GELU where `gelu` is set."""

    def __init__(self, settings: Settings, dtype: str, block: Block, device: torch.device) -> None:
        self.shape = shape = shape_for(settings.workload, settings.grid_x, settings.grid_y, block)
        self.tolerance = TOLERANCES[dtype]
        self.gelu = settings.workload == "ff1_gelu"
        generator = torch.Generator(device).manual_seed(SEED)
        # fp8 is a format of inputs alone, and has too little range for one of them to carry the whole scale.
        wide, share = (torch.bfloat16, shape.k**-0.25) if dtype == "fp8" else (DTYPES[dtype], 1)

        def normal(rows: int, columns: int, deviation: float) -> torch.Tensor:
            empty = torch.empty(rows, columns, dtype=wide, device=device)
            return empty.normal_(std=deviation, generator=generator).to(DTYPES[dtype])

        # Random data toggles the most wires. The scale keeps outputs near 1, where GELU bends.
        self.activations = normal(shape.m, shape.k, share)
        self.weights = normal(shape.k, shape.n, shape.k**-0.5 / share)
        self.output = torch.full((shape.m, shape.n), torch.nan, dtype=wide, device=device)
        self._first = torch.empty_like(self.output)
        self.first_hash = ""  # known after `reference_errors`

    def reference_errors(self) -> list[float]:
        """Return the worst element's error, as a share of its own size plus the typical size.

        A norm over the whole output would hide one wrong tile among thousands.
        """
        self._first.copy_(self.output)
        with ThreadPoolExecutor() as pool:  # most of each step is work for the CPU
            hashing = pool.submit(_hash, self._first)
            # This loads the comparison's code before it is timed, and fills the output with NaN.
            comparing = pool.submit(self.changed_chips)
            worst = torch.tensor(list(self._worst_errors()), dtype=torch.float64).max()  # unlike `max`, it keeps NaN
        comparing.result()
        self.first_hash = hashing.result()
        return [float(worst)]

    def _worst_errors(self) -> Iterator[float]:
        """Yield each slice's worst error. Few kinds of operation are used, as a GPU takes 10 to 30 ms to load each."""
        activations = _for_reference(self.activations, summed_along=1)
        for left in range(0, self.shape.n, REFERENCE_COLUMNS):
            columns = slice(left, left + REFERENCE_COLUMNS)
            reference = activations @ _for_reference(self.weights[:, columns], summed_along=0)
            if self.gelu:
                reference = torch.nn.functional.gelu(reference, approximate="tanh")
            typical = math.sqrt(float(reference.flatten() @ reference.flatten()) / reference.numel())
            yield float(((self._first[:, columns] - reference).abs() / (reference.abs() + typical)).max())

    def changed_chips(self) -> list[int]:
        # As integers, since NaN equals nothing and -0.0 equals 0.0. Wide ones make the fewest comparisons.
        same = torch.equal(self.output.view(torch.int64), self._first.view(torch.int64))
        if not same:
            self._log_change()
        self.output.fill_(torch.nan)  # so that the next check sees an element that was not written
        return [] if same else [0]

    def _log_change(self) -> None:
        """Put in the log where the output differs: one flipped bit and a lost tile are different faults."""
        bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[self.output.element_size()]
        changed = self.output.view(bits) != self._first.view(bits)
        row, column = divmod(int(changed.flatten().byte().argmax()), self.shape.n)
        now, first = float(self.output[row, column]), float(self._first[row, column])
        count = int(changed.count_nonzero())
        print(f"changed elements: {count}; [{row}, {column}] is {now!r} and was {first!r}", flush=True)


def _for_reference(matrix: torch.Tensor, summed_along: int) -> torch.Tensor:
    """Widen a matrix to fp64. One that is fp64 already is summed backwards, or it would be compared with itself."""
    return matrix.flip(summed_along) if matrix.dtype == torch.float64 else matrix.double()


def _hash(output: torch.Tensor) -> str:
    sha256 = hashlib.sha256()
    for part in output.view(torch.uint8).flatten().split(HASHED_BYTES):  # type: ignore[no-untyped-call]
        sha256.update(part.cpu().numpy().data)
    return sha256.hexdigest()[:32]
