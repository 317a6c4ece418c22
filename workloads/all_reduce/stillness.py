"""Names the devices whose ranks hold a job up, as opposed to those that only wait."""

from collections.abc import Sequence

from ..job import Job
from .process import RankProcess

STILL_S = 1.0  # arbitrary. A name counts only if the job then hangs, and is withdrawn otherwise


class Stillness:
    def __init__(self, job: Job, nodes: int) -> None:
        self._job, self._nodes = job, nodes
        self._named: set[int] = set()

    def look(self, processes: Sequence[RankProcess]) -> None:
        living = [each for each in processes if each.code is None]
        # Where no rank waits, none is to blame. Whether those of other hosts do can't be seen from here.
        is_awaited = self._nodes > 1 or any(each.waits for each in living)
        still = [
            each for each in living if each.is_stopped or (is_awaited and not each.waits and each.unmoved_s >= STILL_S)
        ]
        self.name({each.rank.chip for each in still})

    def name(self, chips: set[int]) -> None:
        """Tell the guard that these chips stand still, and that any which were named earlier move again."""
        for chip in sorted(chips - self._named):
            self._job.send("stands_still", chip)
        for chip in sorted(self._named - chips):
            self._job.send("moves_again", chip)
        self._named = chips
