"""Acting on a run from outside its driver: `stop` and `void`."""

import contextlib
import time
from pathlib import Path

from orchestrator.api.drive import selected_cells
from orchestrator.api.result import publish
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.records import Voided
from orchestrator.results import live
from orchestrator.results.history import read_history
from orchestrator.results.journal import Journal, require_run, writer_of

_POLL_S = 0.1


def stop(folder: Path, device: str | None, *, now: bool, wait: bool) -> bool:
    """Returns False where no driver is running. With `wait`, returns once the device or the run has stopped."""
    devices = read_history(folder).devices
    if device is not None and device not in devices:
        raise InputError(f"--device {device}: the run has no such device. {suggest(device, devices)}")
    # A driver that is starting clears old requests, and writes its first snapshot after that.
    while writer_of(folder) and live.read_snapshot(folder) is None:
        time.sleep(_POLL_S)
    if not writer_of(folder):
        return False
    live.request_stop(folder, live.StopRequest(device, now))
    while wait and writer_of(folder) and not _is_out(live.read_snapshot(folder), device):
        time.sleep(_POLL_S)
    return True


def _is_out(snapshot: live.Snapshot | None, device: str | None) -> bool:
    if snapshot is None or device is None:
        return False
    return all(each.out for each in snapshot.devices if each.device == device)


def void(folder: Path, select: str, reason: str, *, undo: bool) -> tuple[int, int]:
    """Returns how many attempts were set aside or brought back, and of how many cells."""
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
        record, at = Voided(tuple(changed), reason, undo), time.time()
        journal.append(record, at)
        history.apply(record, at)
        publish(folder, history)
    return sum(changed.values()), len(changed)
