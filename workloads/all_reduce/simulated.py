"""`all_reduce` on the simulated back end. Each host's part acts out, alone, what its back end has drawn for it."""

import math
import time
from typing import Any, NoReturn

from ..job import Job
from .group import METRIC, Group
from .settings import Settings

DEFAULT_BYTES = 256 * 2**20
PIECES = 10


def run(options: dict[str, Any], job: Job) -> None:
    settings = Settings.read(job.params, DEFAULT_BYTES)
    group = Group.read(job.params, settings.ranks_per_device)
    print(f"simulated: all_reduce over {group.size} ranks", flush=True)
    job.progress(0)
    if options["hangs"]:
        _hang(options["still_chips"], job)
    for rank in (rank for rank in group.ranks[:: settings.ranks_per_device] if rank.chip in options["wrong_chips"]):
        job.mismatch(f"{rank} alone got a wrong sum", rank.chip)
    if options["wrong_chips"]:
        return
    iteration_s = group.bus_gb_per_s(settings.size_bytes, 1.0) / options["gb_per_s"]
    iterations = job.iterations
    if settings.duration_s and iteration_s:  # by the model's clock
        iterations = min(iterations, math.ceil(settings.duration_s / iteration_s))
    try:
        for piece in range(1, PIECES + 1):
            time.sleep(options["cell_s"] / PIECES)
            job.progress(math.ceil(iterations * piece / PIECES))
    finally:
        if group.is_first and group.size > 1:
            job.metric(METRIC, options["gb_per_s"], better="higher")


def _hang(still_chips: list[int], job: Job) -> NoReturn:
    job.progress(min(1, job.iterations - 1))
    for chip in still_chips:
        job.send("stands_still", chip)
    print("simulated: the collective does not return", flush=True)
    while True:
        time.sleep(0.05)
        job.progress(min(1, job.iterations - 1))  # this is no advance, but it notices a request to stop
