"""A workload whose kernel stalls. It is finite, so the GPU is free again whatever becomes of the process."""

import torch

STALL_CYCLES = 16_000_000_000  # 8 s at 2 GHz


def stall(job):
    ones = torch.ones(8, device="cuda")
    job.progress(int(ones.sum()))
    torch.cuda._sleep(STALL_CYCLES)
    torch.cuda.synchronize()
    job.progress(job.iterations)
