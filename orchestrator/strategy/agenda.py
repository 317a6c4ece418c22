"""Which cells a driver still has to run. This is read from the history, so the driver keeps no count of its own."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

from orchestrator.model.finding import Kind
from orchestrator.model.preparation import preparation_for
from orchestrator.model.status import NO_VERDICT
from orchestrator.results.cells import CellHistory, Track
from orchestrator.results.history import History
from orchestrator.results.incidents import firmware_findings
from orchestrator.strategy.base import Sampler
from orchestrator.strategy.bisection import Bisection, Lines
from orchestrator.strategy.prove import Proof


class Agenda:
    """What one driver has to do. It is made just before that driver starts.

    The `wanted` cells run until they have a verdict. Those whose keys are in `again` get `times` attempts, whatever
    verdict they already have.
    """

    def __init__(
        self,
        history: History,
        wanted: Callable[[CellHistory], bool] = lambda entry: True,
        again: Collection[object] | None = None,
        times: int = 1,
    ) -> None:
        self.history, self.again = history, again
        self.driver_number = history.driver_number + 1
        self._wanted, self._times = wanted, times

    @cached_property
    def sampler(self) -> Sampler | None:
        experiment = self.history.created.experiment
        if experiment.prove:
            return Proof(self.history, experiment.prove, self._may_repeat, self.driver_number)
        if experiment.search and (axis := experiment.build_axis):
            return Bisection(self.history, Lines(self.history, axis, self._may_repeat, self.driver_number))
        return None

    def may_try(self, entry: CellHistory) -> bool:
        if entry.cell.round:  # any driver but a `rerun` may run a trial, whichever cells it was asked for
            return self.again is None and self.history.created.experiment.isolate and self._is_open(entry, 1)
        return self._is_open(entry, 1) and self._wanted(entry)

    def owes_verdict(self, entry: CellHistory) -> bool:
        return self.may_try(entry) and entry.status in NO_VERDICT

    def owes_again(self, entry: CellHistory) -> bool:
        return self.again is not None and entry.cell.key in self.again and self._is_open(entry, self._times)

    def may_run(self, entry: CellHistory) -> bool:
        """Return whether the driver may yet run the cell. That includes an inferred one, which a search may ask for."""
        return self._owes_more(entry) or (self.may_try(entry) and entry.own_status in NO_VERDICT)

    def owed(self, tracks: Iterable[Track]) -> Iterator[CellHistory]:
        return (
            entry for track in tracks for entry in track.cells if self.owes_verdict(entry) or self._owes_more(entry)
        )

    def unneeded_folders(self, host: str) -> tuple[str, ...]:
        """Return the keys of the host's `prepare` folders that no cell needs, now or under a later driver."""
        history, experiment = self.history, self.history.created.experiment
        if not (unneeded := set(history.prepared.on_disk[host])):
            return ()
        tracks = {track for device in history.inventories[host].devices for track in history.tracks.of(device.id)}
        for entry in (entry for track in tracks for entry in track.cells):
            wanted = preparation_for(experiment, entry.cell)
            if wanted and wanted.key in unneeded and not (entry.closed or history.prepare_failure(entry)):
                is_owed = entry.is_running or entry.status in NO_VERDICT or self._owes_more(entry)
                unneeded -= {wanted.key} if is_owed else set()
        return tuple(sorted(unneeded))

    def has_business_with(self, device: str) -> bool:
        """Return whether the driver owes the device an attempt or a check, or has something to settle with its host."""
        entry = self.history.devices[device]
        if entry.cordon or entry.state.wants_a_check or (entry.last_attempt and entry.last_attempt.provisional):
            return True
        if next(self.owed(self.history.tracks.of(device)), None):
            return True
        if self.unneeded_folders(entry.device.host):
            return True
        return any(each.kind is not Kind.FIRMWARE for each in firmware_findings(self.history, entry.device.host))

    def concerns(self, host: str) -> bool:
        """Whether the host is worth reaching."""
        if host not in self.history.inventories:
            return self.again is None
        if self.again is None and self.history.unlisted(host):
            return True
        if self.history.created.experiment.spans_hosts and len(self.history.inventories) < len(
            self.history.created.experiment.lab.hosts
        ):
            return True  # a host that is reached for the first time brings jobs for the others
        experiment = self.history.created.experiment
        if (
            experiment.isolate and experiment.spans_hosts and self._owes_a_job_in_parts
        ):  # the next round of trials may need any host
            return True
        return any(self.has_business_with(device.id) for device in self.history.inventories[host].devices)

    @cached_property
    def _owes_a_job_in_parts(self) -> bool:
        return next(self.owed(track for track in self.history.tracks.all if track.in_parts), None) is not None

    def is_unbuilt(self, entry: CellHistory) -> bool:
        failure = self.history.prepare_failure(entry)
        return failure is not None and failure.driver_number >= self.history.prepared.since_driver

    def _owes_more(self, entry: CellHistory) -> bool:
        """Return whether the cell is to run again regardless of its verdict, for `rerun`, a proof or a bisection."""
        return self.owes_again(entry) or (self.sampler is not None and self.sampler.wants(entry))

    def _may_repeat(self, entry: CellHistory) -> bool:
        return self._can_run(entry) and self._wanted(entry)

    def _is_open(self, entry: CellHistory, times: int) -> bool:
        return self._can_run(entry) and entry.tries_left(self.driver_number, times)

    def _can_run(self, entry: CellHistory) -> bool:
        given_up = entry.skipped_by == self.driver_number or self.is_unbuilt(entry)
        given_up = given_up or self.history.starts.is_given_up(entry.cell, self.driver_number)
        given_up = given_up or bool(entry.pool and entry.pool.is_taken(entry, self.driver_number))
        return not (entry.cell.unsupported or entry.closed or given_up)
