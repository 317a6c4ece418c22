"""Acting on a run from outside its driver: `stop` and `void`."""

import contextlib
import time
from functools import partial
from pathlib import Path

from orchestrator.api.drive import selected_cells, write_record
from orchestrator.api.result import publish
from orchestrator.model.errors import ClusterError, InputError, suggest
from orchestrator.model.records import Voided
from orchestrator.results import live
from orchestrator.results.history import History, read_history
from orchestrator.results.journal import Journal, require_run, writer_of
from orchestrator.strategy import settle_inferences

_POLL_S = 0.1


def stop(folder: Path, device: str | None, *, now: bool, wait: bool) -> bool:
    """Ask the driver to stop the run or one device, and return whether a driver was running.

    With `wait`, this returns only once the run has stopped or the device is free.
    """
    history = read_history(folder)
    if device is not None and len(history.inventories) == len(history.created.experiment.lab.hosts):
        _require_known(history, device)  # until all hosts have joined, an unknown device may be on one of them
    # A driver that is starting clears old requests, and writes its first snapshot after that.
    while writer_of(folder) and live.read_snapshot(folder) is None:
        time.sleep(_POLL_S)
    if driving := bool(writer_of(folder)):
        live.request_stop(folder, live.StopRequest(device, now))
    free = None
    while wait and free is None and writer_of(folder):
        time.sleep(_POLL_S)
        snapshot = live.read_snapshot(folder)
        free = snapshot.handed_over.get(device) if snapshot and device else None
    if wait and device is not None:
        history = read_history(folder)
        _require_known(history, device)
        if not (device not in history.unsure_devices() if free is None else free):
            raise ClusterError(
                f"{device} gets no more work, but is not known to be free: no driver has seen the end of what last "
                "ran there. `gridsoak devices` shows whether it is still held."
            )
    return driving


def _require_known(history: History, device: str) -> None:
    listed = (each.id for host in history.created.experiment.lab.hosts.values() for each in host.devices)
    if device not in (known := list(dict.fromkeys([*history.devices, *listed]))):
        raise InputError(f"--device {device}: the run has no such device. {suggest(device, known)}")


def void(folder: Path, select: str, reason: str, *, undo: bool) -> tuple[int, int]:
    """Set attempts aside, or bring them back. Return how many attempts and how many cells that changed."""
    require_run(folder)
    if not (reason.strip() or undo):
        raise InputError("give --reason, such as 'bad cable': it is kept with the attempts.")
    with contextlib.closing(Journal(folder)) as journal:
        history = read_history(folder, own=True)
        changed = {
            cell_id: count
            for cell_id in sorted(selected_cells(history, select))
            if (count := sum((a.void_reason is not None) == undo for a in history.cells[cell_id].attempts))
        }
        if not changed:
            which = "void attempt" if undo else "attempt that still counts"
            raise InputError(f"-k {select!r}: those cells have no {which}. Nothing was changed.")
        write = partial(write_record, journal, history)
        write(Voided(tuple(changed), reason, undo))
        settle_inferences(history, write)
        publish(folder, history)
    return sum(changed.values()), len(changed)
