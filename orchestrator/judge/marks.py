"""What the findings change in a map of the cells. It is plain values, so a table can be drawn without judging anew."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from orchestrator.analysis.axes import is_in
from orchestrator.model.status import BLAMED, FAILED_CELL, Status

FAILED_ELSEWHERE = "the job failed through another member, so it says nothing of this device"


@dataclass(frozen=True)
class Marks:
    blamed: Sequence[str]  # the ids of the cells that a failure names, though they did not fail
    failed_on: Mapping[str, Sequence[str]]  # by the id of a job, the members that its failure names

    def applied_to(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows with their statuses marked. `rows` has a row for each cell and member."""
        status = rows["status"]
        if self.blamed:
            status = status.mask(is_in(rows["cell_id"], self.blamed) & ~status.isin(FAILED_CELL), BLAMED)
        if self.failed_on:  # a job that failed on one member says nothing of the others
            is_other = is_in(rows["cell_id"], self.failed_on).to_numpy(copy=True)
            members = zip(rows["cell_id"][is_other], rows["device"][is_other], strict=True)
            is_other[is_other] = [device not in self.failed_on[job] for job, device in members]
            status = status.mask(is_other, Status.NOT_RUN.value)
            if "reason" in rows:
                rows = rows.assign(reason=rows["reason"].mask(is_other, FAILED_ELSEWHERE))
        return rows.assign(status=status)
