"""What `gridsoak devices` shows of a device's use. It reads notes and locks, and opens no card."""

import contextlib
import json
import time
from pathlib import Path

from orchestrator.files import replace_file
from orchestrator.host.context import HostContext
from orchestrator.host.flash.notes import FlashNotes
from orchestrator.host.leases import activity, holder, make_lease_folder
from orchestrator.model.device import Device, file_name
from orchestrator.model.service import Note, Usage
from orchestrator.model.untrusted import plain_text


def usage_of(context: HostContext, device: Device) -> Usage:
    folder = context.lease_folder
    ours = next(filter(None, (holder(lock, folder) for lock in device.locks)), None)
    return Usage(
        holder=ours or context.foreign_holder(device),
        cell=_as_note(activity(device.locks[0], folder)) if ours else None,
        cordon=context.cordons.on([device]).get(device.id),
        flash_block=None if ours else FlashNotes(folder, device.locks).blocked(),  # a running flash has such a note too
        last_quarantine=_last_quarantine(context, device),
    )


def note_quarantine(context: HostContext, device: Device, reason: str) -> None:
    with contextlib.suppress(OSError):  # the note is only for information, so it may be lost on a full disk
        if context.backend.shared:
            make_lease_folder(context.lease_folder)
            note = [f"{context.secrets.hide(reason)} (run {context.assignment.run_folder})", time.time()]
            replace_file(_quarantine_path(context, device), json.dumps(note).encode(), 0o666)


def _last_quarantine(context: HostContext, device: Device) -> Note | None:
    with contextlib.suppress(OSError):
        return _as_note(_quarantine_path(context, device).read_bytes())
    return None


def _quarantine_path(context: HostContext, device: Device) -> Path:
    return context.lease_folder / f"{file_name(device.locks[0])}.last-quarantine"


def _as_note(content: bytes) -> Note | None:
    with contextlib.suppress(ValueError, TypeError):
        text, at = json.loads(content)
        return Note(plain_text(str(text)), float(at))
    return None
