"""What a built-in's attempt costs on a GPU beside its load: python -m benchmarks.gpu_attempt

One run holds each matmul and a function that only makes a CUDA context. A figure is the median time from the start of
one attempt to that of the next, less the time of its iterations. So it holds the reference check, the digest, the end
of the process and all that gridsoak does between two attempts.
"""

from pathlib import Path

import pandas as pd

from benchmarks.sweeps import report, sweep, workspace, write_experiment
from workloads.matmul import NAMES

ATTEMPTS = 10
ITERATIONS = 200
LIMIT = 1.5
CONTEXT = "import torch\n\ndef cell(job):\n    torch.zeros(1, device='cuda')\n    torch.cuda.synchronize()\n"


def load_s(attempts: pd.DataFrame, run: Path) -> "pd.Series[float]":
    """From each attempt's own speed. The function has no load."""
    values = pd.read_parquet(run / "metrics.parquet").pivot_table(index="cell_id", columns="metric", values="value")
    iteration_s = attempts.cell_id.map(values.gflop_per_core / values.tflops / 1000) * attempts.cores
    return ITERATIONS * iteration_s.astype(float).fillna(0)


def main() -> None:
    with workspace() as folder:
        (folder / "context.py").write_text(CONTEXT)
        experiment = write_experiment(
            folder,
            {},
            devices=1,
            repeats=1,
            lab={"hosts": {"localhost": {"backend": "cuda"}}},
            workloads={"context": {"function": "context.py:cell"}},
            # With `turn` last, the attempts of a workload follow one another, and share a template.
            matrix={"workload": ["context", *NAMES], "turn": list(range(ATTEMPTS))},
            iterations=ITERATIONS,
        )
        _, attempts = sweep(experiment)
        (run,) = (journal.parent for journal in folder.glob("*/journal.jsonl"))
        attempts = attempts[attempts.device == attempts.device.min()]
        to_next_s = -attempts.groupby("workload").start.diff(-1)
        cost_s = (to_next_s - load_s(attempts, run)).groupby(attempts.workload).median()
    report("a function that makes a CUDA context", f"{cost_s['context']:.3f} s")
    for name in NAMES:
        ratio = cost_s[name] / cost_s["context"]
        target = f"{ratio:.2f} x the context's; {LIMIT} at most"
        report(f"`{name}`, beside its load", f"{cost_s[name]:.3f} s", target, ratio <= LIMIT)


if __name__ == "__main__":
    main()
