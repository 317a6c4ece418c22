"""Attempts as samples of a failure rate: what each one counts for, and which cells are taken together."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from orchestrator.model.cell import Outcome, point_key
from orchestrator.model.experiment import Experiment
from orchestrator.model.proof import Samples, Share, Tally, Unit, total
from orchestrator.model.status import FAILURES, Status
from orchestrator.results.cells import HELD_BACK, Attempt, CellHistory, Closed, Track
from orchestrator.results.history import History

# The last few attempts are always counted anew, since news from a neighbour or the host can change what they count for.
_UNSETTLED = 4


def sample(experiment: Experiment, entry: CellHistory, attempt: Attempt, unit: Unit) -> Tally:
    """Return what an attempt adds to a failure rate. The tally is empty if the attempt says nothing about the rate."""
    if not (outcome := attempt.outcome) or not entry.is_sample(attempt):
        return Tally()
    if outcome.status in FAILURES:
        return Tally(_exposure(outcome, unit) or 0, 1, 1)
    if outcome.status is Status.PASSED and (exposure := _exposure(outcome, unit)):
        return Tally(exposure, 0, 1)
    # A built-in checks its output as it goes, so the work of one that was stopped at a piece is good.
    was_stopped = outcome.status is Status.INTERRUPTED and not (outcome.needs_reset or attempt.provisional)
    if was_stopped and experiment.workloads[entry.cell.workload].builtin and unit in ("iterations", "seconds"):
        return Tally(_exposure(outcome, unit) or 0)
    return Tally()


def _exposure(outcome: Outcome, unit: Unit) -> float | None:
    if unit == "iterations" and outcome.status in FAILURES:
        return (outcome.failed_at_iteration or 0) + 1
    return {"iterations": outcome.iterations_done, "seconds": outcome.worked_s}.get(unit, 1)


class Tallies:
    """The tally of each cell. A proof has thousands of attempts at one cell, so the sum so far is cached."""

    def __init__(self, experiment: Experiment, unit: Unit) -> None:
        self._experiment, self._unit = experiment, unit
        # The track's revision, the number of attempts summed, and their sum.
        self._kept: dict[CellHistory, tuple[int, int, Tally]] = {}

    def of(self, entry: CellHistory) -> Tally:
        if not (attempts := entry.attempts):
            return Tally()
        revision, start, kept = self._kept.get(entry, (-1, 0, Tally()))
        start, kept = (start, kept) if revision == entry.track.revision else (0, Tally())
        end = max(start, len(attempts) - _UNSETTLED)
        kept = total([kept, *(self.of_attempt(entry, each) for each in attempts[start:end])])
        self._kept[entry] = entry.track.revision, end, kept
        return total([kept, *(self.of_attempt(entry, each) for each in attempts[end:])])

    def of_attempt(self, entry: CellHistory, attempt: Attempt) -> Tally:
        return sample(self._experiment, entry, attempt, self._unit)


class Batch:
    """Cells that answer one question together: those of one board and point, or of one line along an axis."""

    def __init__(self, entries: list[CellHistory]) -> None:
        self.entries = entries
        self.by_track: dict[Track, list[CellHistory]] = defaultdict(list)
        for entry in entries:
            self.by_track[entry.track].append(entry)

    @property
    def version(self) -> tuple[int, int]:
        """Return a value that changes whenever anything that bears on these cells does."""
        return sum(track.revision for track in self.by_track), sum(track.outcomes for track in self.by_track)


def batches(experiment: Experiment, entries: Iterable[CellHistory], along: str | None = None) -> list[Batch]:
    """Group the cells into batches by board and point, ignoring the axis `along`.

    Cells on other firmware get a batch of their own. So does each pair of a job of pairs, since it tests its own link.
    Cells that are cordoned or excluded stay in, since that stops their work but must not hide what they have shown.
    """
    found: dict[object, list[CellHistory]] = defaultdict(list)
    for entry in entries:
        cell = entry.cell
        if entry.closed in (None, *HELD_BACK) and not (cell.round or cell.unsupported):
            point = point_key({axis: value for axis, value in cell.point.items() if axis != along})
            members = cell.owner if experiment.workloads[cell.workload].is_of_pairs else len(cell.members)
            found[cell.board, point, members, None if along == "firmware" else entry.firmware].append(entry)
    return list(map(Batch, found.values()))


def proof_entries(history: History, entries: Collection[CellHistory]) -> dict[str, list[CellHistory]]:
    """Return the cells that take part in a proof, by device or job.

    Skipped cells and known failures are left out, and so is a cell that was cordoned or excluded before it ran.
    """
    found = defaultdict(list)
    for entry in (entry for entry in entries if entry.attempts or not entry.closed):
        last = entry.attempts[-1].outcome if entry.attempts else None
        is_skipped = last.status is Status.UNSUPPORTED if last else entry.is_unsupported
        if not (is_skipped or (last and last.expected_to_fail) or history.is_expected_to_fail(entry)):
            found[entry.cell.owner].append(entry)
    return found


def samples(history: History) -> Iterator[Samples]:
    experiment = history.created.experiment
    if not (target := experiment.prove):
        return
    tallies = Tallies(experiment, target.unit)
    for batch in batches(experiment, list(history.cells.values())):
        if owned := proof_entries(history, batch.entries):
            first = batch.entries[0]
            where = {"board": first.cell.board, **first.cell.point}
            if "firmware" not in where and (version := first.track.firmware_name):
                where["firmware"] = version
            if experiment.workloads[first.cell.workload].is_of_pairs:
                where["job_name"] = first.cell.owner
            yield Samples(target, where, {name: _share(own, tallies) for name, own in owned.items()})


def _share(entries: list[CellHistory], tallies: Tallies) -> Share:
    tally, members = total(map(tallies.of, entries)), tuple(device.id for device in entries[0].cell.members)
    passed = (entry for entry in entries if entry.own_status is Status.PASSED)
    counts_nothing = not tally.exposure and any(any(map(entry.is_sample, entry.attempts)) for entry in passed)
    attempts = (each for entry in entries for each in entry.attempts if entry.counts(each))
    errors = sum(bool(each.outcome and each.outcome.status in (Status.ERROR, Status.TIMED_OUT)) for each in attempts)
    cell_ids = tuple(entry.cell.id for entry in entries)
    is_held_back, is_excluded = (
        all(entry.closed in why for entry in entries) for why in (HELD_BACK, [Closed.EXCLUDED])
    )
    return Share(members, cell_ids, tally, counts_nothing, errors, is_held_back, is_excluded)
