"""`prove`: every device of a board repeats a point, until the target rate is shown or refuted there."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from orchestrator.analysis.sequential import decide, exposure_needed
from orchestrator.model.experiment import Workload
from orchestrator.model.proof import Tally, Target, total
from orchestrator.results.cells import Attempt, CellHistory, Track
from orchestrator.results.history import History
from orchestrator.results.samples import Batch, proof_entries
from orchestrator.strategy.base import Step, first_on
from orchestrator.strategy.batched import Batched

# The attempts that a board has under way add up to this share of the target's length, so little is run in vain.
ROUND_SHARE = 1 / 12
MAX_PIECE_S = 3600.0
MAX_LENGTHS = 30  # the limit for one driver, in target lengths. A true rate close to the target may never be decided


class _Plan(NamedTuple):
    wanted: frozenset[CellHistory]
    tally: Tally


def piece(target: Target, devices: float) -> float:
    """Return how long one attempt should be, in the target's unit."""
    share = target.length * ROUND_SHARE / devices
    return min(share, MAX_PIECE_S) if target.unit == "seconds" else math.ceil(share)


class Proof:
    def __init__(
        self, history: History, target: Target, may_go_on: Callable[[CellHistory], bool], driver_number: int
    ) -> None:
        self._history, self._target, self._may_go_on, self._driver_number = history, target, may_go_on, driver_number
        self._batches = Batched(history, target.unit, self._plan)
        self._needed = exposure_needed(target)
        self._had: dict[str, float] = {}  # by a batch's first cell, the exposure from before this driver

    def wants(self, entry: CellHistory) -> bool:
        batch = self._batches.of_entry(entry)
        return batch is not None and entry in self._batches.plan(batch).wanted

    def next(self, track: Track, firmware: str | None) -> Step | None:
        """Return the wanted cell with the fewest attempts, so that a run that is cut short has covered every point."""
        batches = self._batches.of_track(track)
        own = ((entry, batch) for batch in batches for entry in batch.by_track[track])
        pairs = sorted(own, key=lambda pair: len(pair[0].attempts))
        return first_on(
            (self._step(*pair) for pair in pairs if pair[0] in self._batches.plan(pair[1]).wanted), firmware
        )

    def learn(self, attempt: Attempt) -> None:
        """Do nothing, since the history has all that this strategy needs."""

    def settle(self) -> None:
        """Do nothing, since this strategy infers nothing."""

    def left(self, track: Track) -> int:
        return math.ceil(sum(times for _, times in self.ahead(track)))

    def ahead(self, track: Track) -> Iterator[tuple[Step, float]]:
        """Estimate the attempts left if nothing more fails. The next strategy counts the cells that have not run."""
        for batch in self._batches.of_track(track):
            wanted, tally = self._batches.plan(batch)
            if tally.exposure and not wanted.isdisjoint(batch.by_track[track]):
                share = max(0, self._needed - tally.exposure) / len({entry.track for entry in wanted})
                yield Step(batch.by_track[track][0].cell), max(1, share * tally.attempts / tally.exposure)

    def _plan(self, batch: Batch) -> _Plan:
        owned = proof_entries(self._history, batch.entries)
        tallies = {name: total(map(self._batches.tallies.of, own)) for name, own in owned.items()}
        whole = total([Tally(), *tallies.values()])
        had = self._had.setdefault(batch.entries[0].cell.id, whole.exposure)
        goes_on = tallies and whole.exposure - had < MAX_LENGTHS * self._target.length
        entries = (e for name in (decide(self._target, tallies).going_on if goes_on else ()) for e in owned[name])
        usable = (e for e in entries if self._may_go_on(e) and not self._batches.is_in_vain(e, self._driver_number))
        return _Plan(frozenset(usable), whole)

    def _step(self, entry: CellHistory, batch: Batch) -> Step:
        workload = self._history.created.experiment.workloads[entry.cell.workload]
        return Step(entry.cell, iterations=self._iterations(workload, batch) if workload.fits_proof else None)

    def _iterations(self, workload: Workload, batch: Batch) -> int:
        """Return the next attempt's length. Peers keep to one length, so that their speeds and outputs compare."""
        history, earlier = self._history, [entry.attempts[-1] for entry in batch.entries if entry.attempts]
        longest = max((attempt.conditions.length for attempt in earlier), default=0)
        hosts_to_come = len(history.created.experiment.lab.hosts) / len(history.inventories)
        wanted = piece(self._target, len(batch.by_track) * hosts_to_come)
        if self._target.unit == "iterations":
            return max(workload.iterations, longest if longest > workload.iterations else int(wanted))
        passes = (a for entry in batch.entries for a in entry.attempts[-2:] if a.conditions.length == longest)
        took_s = [a.outcome.worked_s for a in passes if a.outcome and a.outcome.worked_s and not a.outcome.reason]
        return max(workload.iterations, longest * 4 if took_s and 4 * max(took_s) <= wanted else longest)
