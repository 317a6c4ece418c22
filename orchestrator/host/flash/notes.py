"""What a host remembers of flashes, for every run and user: one that went wrong, and the last that ended."""

import contextlib
import json
import shlex
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from orchestrator.files import replace_file, sync_folder
from orchestrator.host.leases import make_lease_folder
from orchestrator.model.device import file_name
from orchestrator.model.events import LastFlash

_FLASH_BY_HAND = "Flash it by hand and check it"


class FlashNotes:
    """The flash notes of some cards. Read and write them only while holding the leases of `locks`."""

    def __init__(self, folder: Path, locks: Iterable[str]) -> None:
        self._folder, self._locks = folder, sorted(set(locks))
        self._pending = folder / f"{file_name(self._locks[0])}.unfinished-flash"

    def blocked(self) -> str | None:
        """Return why a failed flash blocks these cards, or None if nothing does.

        A running flash holds the leases, so any note that their holder finds is from a flash that went wrong.
        """
        for path in sorted(self._folder.glob("*.unfinished-flash")):
            advice = _FLASH_BY_HAND
            try:
                note = json.loads(path.read_bytes())
                ours, what = set(note["locks"]) & set(self._locks), f"a flash of {note['label']} {note['failure']}"
                advice = note.get("advice", advice)
            except FileNotFoundError:  # another host of this machine has just finished its own
                continue
            except (OSError, ValueError, KeyError, TypeError):  # nothing says which cards it was of
                ours, what = set(self._locks), f"the note of an unfinished flash, {path.name}, is damaged"
            if ours:
                return (
                    f"{what}, so nothing may run on the host or reset it. {advice}, "
                    f"then clear this there with: rm {shlex.quote(str(path))}"
                )
        return None

    def last(self) -> LastFlash | None:
        with contextlib.suppress(OSError, ValueError):
            notes = {self._last(lock).read_bytes() for lock in self._locks}
            return LastFlash(**json.loads(notes.pop())) if len(notes) == 1 else None
        return None

    def begin(self, label: str) -> None:
        self.fail(label, "did not finish")
        for lock in self._locks:
            self._last(lock).unlink(missing_ok=True)
        sync_folder(self._folder.parent)  # the folder itself may be new

    def fail(self, label: str, failure: str, advice: str = _FLASH_BY_HAND) -> None:
        note = {"locks": self._locks, "label": label, "failure": failure, "advice": advice}
        make_lease_folder(self._folder)  # someone may have removed it during the flash
        replace_file(self._pending, json.dumps(note).encode(), 0o666, sync=True)

    def finish(self, flash: LastFlash) -> None:
        self._pending.unlink(missing_ok=True)
        for lock in self._locks:
            replace_file(self._last(lock), json.dumps(asdict(flash)).encode(), 0o666)

    def _last(self, lock: str) -> Path:
        return self._folder / f"{file_name(lock)}.last-flash"
