"""`extend --replaced`: which new card has taken the place of which old one."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from orchestrator.model.device import Inventory
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.experiment import Experiment
from orchestrator.model.records import RunExtended
from orchestrator.model.status import FAILED_CELL
from orchestrator.results.history import History


def named_devices(history: History, names: Sequence[str]) -> list[str]:
    """Return the ids of the named devices, without those already replaced, so that a command can be repeated."""
    ids = {device.casefold(): device for device in history.devices}
    for name in (name for name in names if name.casefold() not in ids):
        raise InputError(f"--replaced {name}: the run has no such device. {suggest(name, history.devices)}")
    named = dict.fromkeys(ids[name.casefold()] for name in names)
    return [device for device in named if not history.devices[device].replaced_by]


def without_devices(experiment: Experiment, gone: Collection[str]) -> Experiment:
    hosts = {
        name: replace(host, devices=tuple(device for device in host.devices if device.id not in gone))
        for name, host in experiment.lab.hosts.items()
    }
    return replace(experiment, lab=replace(experiment.lab, hosts=hosts))


def replacements(history: History, old_ids: Sequence[str], found: Sequence[Inventory]) -> dict[str, str]:
    """Return the new card for each old one. Raises InputError unless the old one has left and a new one has come."""
    taken, by_host = {each.replaced_by for each in history.devices.values()}, {each.host: each for each in found}
    new_for: dict[str, str] = {}
    for device in (device for each in found for device in each.devices):
        if (known := history.devices.get(device.id)) and known.replaced_by:
            raise InputError(f"{device.id} is back on {device.host}, and this run has it as replaced. Start a new run.")
    for old in (history.devices[name].device for name in old_ids):
        if not (now := by_host.get(old.host)):
            raise InputError(f"--replaced {old.id}: its host {old.host} is not reached, so nothing shows a new card.")
        if any(each.id == old.id for each in (*now.devices, *now.left_out)):
            advice = "If the lab file lists it, put the new card's id in its place."
            raise InputError(f"--replaced {old.id}: {old.host} still has that card. {advice}")
        new = [d for d in now.devices if d.id not in history.devices or history.devices[d.id].came_later]
        new = [d for d in new if d.id not in (*taken, *new_for.values())]
        if not new:
            raise InputError(f"--replaced {old.id}: {old.host} has no new card, so that one is missing. Fit one first.")
        new_for[old.id] = min(new, key=lambda d: (d.board != old.board, d.id in history.devices)).id
    return new_for


def require_cells(history: History, record: RunExtended) -> None:
    """Raises InputError where the run would not test a new card. The old one's failure would be excused for nothing."""
    planned = {device.id for plan in record.plans for cell in plan.all_cells() for device in cell.members}
    planned |= {member for job in record.jobs.jobs for member in job.members}
    for old, new in record.replaced_devices.items():
        if new not in planned and not any(track.cells for track in history.tracks.of(new)):
            cause = (
                f"its -k {history.created.selection!r}" if history.created.selection else "its `board` and `exclude`"
            )
            raise InputError(
                f"--replaced {old}: the run would test nothing on {new}, by {cause} or a cordon. "
                "Nothing was changed. Test the new card in a run of its own."
            )


def require_same_jobs(history: History, record: RunExtended) -> None:
    """Raise InputError where a job that failed with an old card would be repeated without another of its members.

    The replacement excuses that failure, which may as well have been the other member's.
    """
    cordoned = {device.id for plan in record.plans for device in plan.inventory.devices if device.cordon}
    for old in record.replaced_devices:
        failed = (each.cell for track in history.tracks.of(old) for each in track.cells if each.status in FAILED_CELL)
        for cell, other in ((job, member) for job in failed for member in job.members):
            is_out = other.id in cordoned or record.experiment.excludes(cell.values(other))
            if is_out and other.id not in record.replaced_devices:
                raise InputError(
                    f"--replaced {old}: {cell} failed with it and {other.id}, which is cordoned or excluded. So that "
                    f"job can't be repeated. Nothing was changed. Put {other.id} back in service, or replace it too."
                )
