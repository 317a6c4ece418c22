"""Runs `prepare` on a host before the first cell that needs it, and removes its folder once no cell does."""

from orchestrator.model.cell import Cell
from orchestrator.model.events import Answer, Lost, Prepared
from orchestrator.model.orders import Discard, Prepare
from orchestrator.model.preparation import Preparation, preparation_for
from orchestrator.model.records import PreparedRemoved, PrepareEnded, PrepareStarted
from orchestrator.schedule.core import Core
from orchestrator.schedule.state import HostState, Phase, Slot

MAX_LOSSES = 3  # how often a guard or host may be lost under one build, which may be exhausting its memory
MAX_FAILURES_AT_FIRST = 5  # after this many failures and no success, a search blames `prepare` itself


class Preparer:
    def __init__(self, core: Core) -> None:
        self._core, self._folders = core, core.history.prepared

    def begin(self, slot: Slot, cell: Cell) -> bool:
        """Order the cell's `prepare` if its folder may be missing on this device's host, and return whether it did."""
        core, host = self._core, slot.host
        if not (wanted := preparation_for(core.experiment, cell)) or wanted.key in host.prepared:
            return False
        is_under_way = any(each.preparing == wanted for each in host.active)
        if not (is_under_way or (host.name, wanted.key) in self._folders.built):
            core.emit(PrepareStarted(host.name, wanted.key, str(wanted)))
        # A search may come back to any build, so it keeps them all until its end.
        unneeded = () if core.experiment.search or is_under_way else core.agenda.unneeded_folders(host.name)
        in_use = {wanted.key, *(each.running.prepared for each in host.active if each.running)}
        if unneeded := tuple(key for key in unneeded if key not in in_use and self._is_built(host, key)):
            self._removed(host, unneeded)
        slot.preparing, folders = wanted, self._folders
        order = Prepare(
            slot.device.id,
            wanted.key,
            dict(wanted.values),
            cell.firmware,
            folders.since_driver,
            unneeded,
            folders.version,
            folders.scripts,
        )
        core.enter(slot, Phase.PREPARING, order)
        return True

    def answer(self, slot: Slot, event: Answer) -> None:
        """Record how a `prepare` ended. The caller then passes the event on to `Life`, as for any other."""
        wanted, host, slot.preparing = slot.preparing, slot.host, None
        assert wanted
        if isinstance(event, Lost):
            host.prepare_losses[wanted.key] += not any(each.preparing == wanted for each in host.active)
            if host.prepare_losses[wanted.key] == MAX_LOSSES:
                self._failed(host, wanted, f"the host or its guard was lost {MAX_LOSSES} times: {event.reason}")
        elif isinstance(event, Prepared) and event.failure:
            self._failed(host, wanted, event.failure)
        elif isinstance(event, Prepared) and not event.was_stopped:
            host.prepared.add(wanted.key)
            # The host may have lost the folder, and built it again.
            is_other = any(each.digest != event.digest for each in self._folders.builds_of(wanted.key, [host.name]))
            if is_other or not self._is_built(host, wanted.key):
                self._core.emit(PrepareEnded(host.name, wanted.key, str(wanted), digest=event.digest))

    def discard(self, host: HostState) -> bool:
        """Order the removal of a finished host's unneeded folders, and return whether there were any.

        A search or a proof that was cut short keeps all its folders.
        """
        core = self._core
        is_cut_short = core.at_once or (core.halt and (core.experiment.search or core.experiment.prove))
        slot = next((each for each in host.slots if each.acquired_before and not each.unsure), None)
        if host.discarding is not None or is_cut_short or host.down or slot is None:
            return False
        host.discarding = core.agenda.unneeded_folders(host.name)
        if host.discarding:
            core.enter(slot, Phase.DISCARDING, Discard(slot.device.id, host.discarding))
        return bool(host.discarding)

    def discarded(self, slot: Slot, event: Answer) -> None:
        if isinstance(event, Prepared) and slot.host.discarding:
            self._removed(slot.host, slot.host.discarding)
        self._core.enter(slot, Phase.PARKED)

    def _is_built(self, host: HostState, key: str) -> bool:
        return (host.name, key) in self._folders.built

    def _removed(self, host: HostState, keys: tuple[str, ...]) -> None:
        host.prepared.difference_update(keys)
        self._core.emit(PreparedRemoved(host.name, keys))

    def _failed(self, host: HostState, wanted: Preparation, why: str) -> None:
        core, known = self._core, self._folders.failures.get((host.name, wanted.key))
        # Another device of the host has reported this failure.
        if known and known.driver_number >= self._folders.since_driver:
            return
        failure = f"{wanted} did not build on {host.name}: {why} (see {wanted.log(host.name)})"
        core.emit(PrepareEnded(host.name, wanted.key, str(wanted), failure))
        driver = core.agenda.driver_number
        failures = sum(
            (name, each.driver_number) == (host.name, driver) for (name, _), each in self._folders.failures.items()
        )
        if core.experiment.search and not self._folders.has_worked and failures >= MAX_FAILURES_AT_FIRST:
            for slot in host.slots:
                core.take_out(slot, f"`prepare` has failed for {failures} values and worked for none, so mend it")
        for strategy in core.strategies:
            strategy.settle()
