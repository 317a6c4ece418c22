"""Whether a workload's failures crowd at the starts of its attempts.

If they do, the risk is per start and further iterations add little, so a bound per iteration would mislead.
"""

import numpy as np
import pandas as pd

from orchestrator.analysis.axes import axes_of, group_numbers, standing, with_owner
from orchestrator.model.status import FAILURES, Status

LUCK = 0.005  # the chance that failures at a steady rate are mistaken for crowding


def crowding_workloads(attempts: pd.DataFrame) -> set[str]:
    """Return the workloads whose failures come early in their attempts more often than a steady rate explains.

    Each device and point is compared only with itself, since a weak device also fails sooner than its peers.
    """
    if "workload" not in attempts or not attempts["status"].isin(FAILURES).any():
        return set()
    rows = standing(with_owner(attempts))
    rows = rows[rows["status"].isin([*FAILURES, Status.PASSED])]
    failed, done = rows["status"].isin(FAILURES), rows["iterations_done"].astype(float)
    signs = rows["signs_of_life"].astype(float) if "signs_of_life" in rows else pd.Series(np.nan, rows.index)
    # A failure came somewhere in the piece after its last count. Placing it at the end of that piece is cautious.
    piece = (done / signs.where(signs > 0)).where(done > 0).groupby(rows["workload"]).transform("median")
    at = rows["failed_at_iteration"].astype(float) if "failed_at_iteration" in rows else done
    lasted = done.where(~failed, at.fillna(done).fillna(0) + piece.fillna(1).clip(lower=1))
    line = group_numbers(rows, [key for key in ("device", *axes_of(rows)) if key in rows])
    kept = lasted.notna() & line.isin(line[failed]) & line.duplicated(keep=False)
    ends = pd.DataFrame({"workload": rows["workload"], "line": line, "lasted": lasted, "failed": failed})[kept]
    ends = ends.sort_values(["line", "lasted"])
    # A line is one device at one point. At a steady rate, the share of its work done before a failure is uniform.
    by_line = ends.groupby("line")["lasted"]
    share = (by_line.cumsum() + ends["lasted"] * by_line.cumcount(ascending=False)) / by_line.transform("sum")
    telling = ends["failed"] & (share < 1)
    if not telling.any():
        return set()
    from scipy.special import gammaincc  # slow to import, and a clean run does without

    sums = (-np.log(share[telling])).groupby(ends["workload"]).agg(["size", "sum"])
    return set(sums.index[gammaincc(sums["size"], sums["sum"]) < LUCK])
