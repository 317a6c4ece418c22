"""`all_reduce` over NCCL, with a rank on each GPU. Only the ranks open a device."""

import os
from collections import deque
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from ..job import Job, SetupError
from ..matmul.cuda import compiling, on_gpu
from .group import Group
from .network import bind
from .part import run_part
from .rank import Engine, Piece, Seat, work
from .settings import Settings
from .words import Fault, Pattern

DEFAULT_BYTES = 256 * 2**20
BLOCK_WORDS = 2048
AHEAD = 8  # iterations that are queued: enough to keep the GPU busy, and too few for a launch to block
# These turn off torch's own error handling. It would kill a rank that has lost its peer, or let it go on with half a
# sum, and either would put the blame on that rank.
TORCH_KEEPS_OUT = {
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
    "TORCH_NCCL_BLOCKING_WAIT": "0",
    "TORCH_NCCL_ENABLE_MONITORING": "0",
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
    "TORCH_NCCL_PROPAGATE_ERROR": "0",
}


class NcclEngine(Engine):
    backend = "nccl"
    piece_s = 1.0  # the GPUs idle between two pieces, while the ranks exchange their reports

    def __init__(self, seat: Seat) -> None:
        self._post, self._patterns = seat.post, seat.patterns()
        self.device = torch.device("cuda", torch.cuda.current_device())
        self._buffer = torch.empty(seat.words, dtype=torch.int32, device=self.device)
        self._faults = torch.zeros(2, 4, dtype=torch.int64, device=self.device)
        self._bad_share, self._bad_sum = self._faults
        self._events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(AHEAD)]  # type: ignore[no-untyped-call]
        first = self._patterns.given(0)
        with compiling():  # load the kernels now, since loading one waits for any running collective
            for check, write in ((None, first), (first, None), (first, first)):
                self._sweep(self._bad_share, 0, check, write)
        torch.cuda.synchronize()

    def run(self, iterations: range) -> Piece:
        given, busy_s = self._patterns.given, 0.0
        queued: deque[list[torch.cuda.Event]] = deque()
        for iteration in iterations:
            if len(queued) == AHEAD:
                busy_s += self._wait(*queued.popleft())
            self._sweep(self._bad_share, iteration, given(iteration), None)
            began, ended = events = self._events[iteration % AHEAD]
            began.record()
            with self._post.waiting():
                dist.all_reduce(self._buffer)
            ended.record()
            # One pass over the memory checks this sum and writes the next share.
            self._sweep(self._bad_sum, iteration, self._patterns.summed(iteration), given(iteration + 1))
            queued.append(events)
        busy_s += sum(self._wait(*events) for events in queued)
        return Piece(busy_s, *(Fault(*first) if count else None for count, *first in self._faults.tolist()))

    def _wait(self, began: torch.cuda.Event, ended: torch.cuda.Event) -> float:
        """Wait for one collective, and return its seconds.

        It waits in two steps, which tell a GPU that is stuck in its own work from one that waits for others.
        """
        began.synchronize()
        with self._post.waiting():
            ended.synchronize()
        return float(began.elapsed_time(ended)) / 1000

    def _sweep(self, fault: torch.Tensor, iteration: int, check: Pattern | None, write: Pattern | None) -> None:
        from .cuda_kernel import sweep

        size, numbers = len(self._buffer), (*(check or (0, 0)), *(write or (0, 0)))
        blocks = (size + BLOCK_WORDS - 1) // BLOCK_WORDS
        sweep[(blocks,)](self._buffer, fault, size, iteration, *numbers, bool(check), bool(write), BLOCK_WORDS)


def _be_rank(devices: list[dict[str, Any]], seat: Seat) -> None:
    device = devices[seat.rank.chip]
    if cpus := os.sched_getaffinity(0).intersection(device.get("local_cpus", ())):
        os.sched_setaffinity(0, cpus)
    if seat.settings.ranks_per_device > 1:
        # NCCL refuses two ranks on one GPU, unless it takes them for hosts of their own.
        os.environ["NCCL_HOSTID"] = f"gridsoak-{seat.rank.number}"
    with on_gpu(device["uuid"]):
        if not dist.is_nccl_available():
            raise SetupError(f"torch {torch.__version__} is built without NCCL")
        work(NcclEngine(seat), seat)


def run(options: dict[str, Any], job: Job) -> None:
    settings = Settings.read(job.params, DEFAULT_BYTES)
    group = Group.read(job.params, settings.ranks_per_device)
    bind(group, "NCCL_SOCKET_IFNAME", prefix="=")  # or NCCL takes it for the start of a name
    os.environ.update(TORCH_KEEPS_OUT)
    os.environ.setdefault("NCCL_DEBUG", "WARN")  # without it, NCCL keeps the cause of a failure to itself
    run_part(job, group, settings, partial(_be_rank, options["devices"]))
