"""A finished run on GPUs as one table: each attempt's speed beside its sensors under load.

python -m benchmarks.gpu_run RUN
"""

import json
import sys
from pathlib import Path

import pandas as pd

KEYS = ["cell_id", "attempt"]
SETTLED_S = 1.5  # an attempt's last seconds are past its start-up, and at the power cap if it reaches one


def main(run: str) -> None:
    attempts, metrics, telemetry = (
        pd.read_parquet(Path(run, f"{name}.parquet")) for name in ("attempts", "metrics", "telemetry")
    )
    samples = telemetry.merge(attempts[[*KEYS, "ended_at"]], on=KEYS)
    settled = samples[(samples.ended_at - samples.time).dt.total_seconds().between(0.4, SETTLED_S)]
    sensors = settled.groupby(KEYS).agg(
        watts=("power_w", "median"),
        mhz=("clock_mhz", "median"),
        throttle=("throttle_reasons", lambda reasons: " ".join(sorted(set(reasons.dropna())))),
    )
    values = metrics.pivot_table(index=KEYS, columns="metric", values="value")
    rows = attempts.sort_values("started_at").join(values, on=KEYS).join(sensors, on=KEYS)
    notes = pd.DataFrame([json.loads(text) for text in rows.notes.fillna("{}")], index=rows.index)
    rows = rows.assign(
        dtype=notes["dtype"],
        sms=notes["sms"],
        per_core=rows.tflops / rows.cores,
        error=rows.reference_error.map("{:.1e}".format),
        seconds=(rows.ended_at - rows.started_at).dt.total_seconds(),
    )
    shown = "workload grid dtype status sms tflops per_core watts mhz error seconds throttle"
    print(rows[shown.split()].round(2).to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
