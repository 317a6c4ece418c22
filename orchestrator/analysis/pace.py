"""Finds slow devices by how fast their counter advances, for a workload that reports no speed.

That is a rough measure, so only a gross gap counts.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from orchestrator.analysis.outliers import SHARED_BOARD, Verdict, gross_gap, judge_speeds
from orchestrator.analysis.speeds import IDENTITY, device_speeds
from orchestrator.model.cell import PACE
from orchestrator.model.experiment import OutlierRules


def slow_paces(passes: pd.DataFrame, traces: pd.DataFrame, axes: Sequence[str], rules: OutlierRules) -> pd.DataFrame:
    """Return rows like those of `find_outliers`, for slow devices only. `passes` are the attempts that count."""
    traced = traces[traces["metric"] == PACE]
    own = traced[["cell_id", "attempt"]].assign(**{"pace.traced": [float(np.median(v)) for v in traced["values"]]})
    passes = passes[passes["board"] != SHARED_BOARD].merge(own, how="left", on=["cell_id", "attempt"])
    # A peer too quick to be traced was at least this fast. The figure includes start-up, so that peer is never flagged.
    at_least = passes["iterations_done"].astype(float) / (passes["ended_at"] - passes["started_at"]).dt.total_seconds()
    paces = passes[[*IDENTITY, *axes]].assign(metric=PACE, value=passes["pace.traced"].fillna(at_least))
    found = judge_speeds(device_speeds(paces, axes), axes, OutlierRules(suspect=1, slow=gross_gap(rules)))
    is_traced = passes["pace.traced"].notna().groupby([passes[key] for key in ("device", *axes)], dropna=False).all()
    keys = is_traced[is_traced].index.to_frame(index=False).astype(found.dtypes[["device", *axes]].to_dict())
    return found[found["verdict"] == Verdict.SLOW.value].merge(keys)
