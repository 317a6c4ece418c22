"""Cards that a person has taken out of service. The notes lie beside the leases, so they bind every run and user."""

import contextlib
import json
import math
import os
import shlex
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from orchestrator.files import replace_file
from orchestrator.host.leases import make_lease_folder, shared_folder
from orchestrator.model.device import Device, file_name
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import Host, Lab
from orchestrator.model.service import Cordon, CordonChange

_WHOLE_MACHINE = "whole machine"  # stands in for a card's name, and also covers cards that are lost or added later
_OF_A_HOST = "host {}"  # does the same for a lab file's host that has only some of its machine's cards
# A card of such a host. Its note lies apart from the card's own, and never replaces that.
_WITH_ITS_HOST = "{} with its host"
_SUFFIX, _SIMULATED = ".cordon", ".simulated"


@dataclass(frozen=True)
class _Note:
    path: Path
    card: str
    device: str | None  # the device's id when the cordon was set
    simulated: bool
    cordon: Cordon
    host: str | None = None  # set if it is a part of a host's cordon

    @property
    def name(self) -> str:
        """Return the name that `uncordon` takes to lift it."""
        return self.host or self.device or self.card


class Cordons:
    """The cordons as one host of a lab file sees them. Those on simulated cards and on real ones are kept apart."""

    def __init__(self, lab: Lab, host: Host) -> None:
        self._host, self._simulated, self._folder = host, host.backend == "simulated", shared_folder()
        others = [each for each in lab.hosts.values() if each.name != host.name]
        self._own_card = _OF_A_HOST.format(host.name.casefold())
        self._of_other_hosts = {device.id for each in others for device in each.devices} - {d.id for d in host.devices}
        self._of_other_hosts |= {_OF_A_HOST.format(each.name.casefold()) for each in others}

    def on(self, devices: Iterable[Device]) -> dict[str, Cordon]:
        """Return the cordon of each device that has one. This runs several times a second, and seldom finds any."""
        notes = list(self._notes())
        if not (by_path := {note.path: note.cordon for note in notes}):  # a damaged note is known by its path alone
            return {}
        # Another lab file may call this host by another name. The cards that both list show that it is the same.
        listed = {device.id for device in self._host.devices}
        of_host = [
            _WHOLE_MACHINE,
            self._own_card,
            *(note.card for note in notes if note.host and note.device in listed),
        ]
        covering = (
            (d.id, card) for d in devices for card in (*of_host, *map(_WITH_ITS_HOST.format, d.locks), *d.locks)
        )
        found = ((device, by_path.get(self._path(card))) for device, card in covering)
        return {device: cordon for device, cordon in found if cordon}

    def in_the_way(self) -> str | None:
        """Return why a cordon forbids anything that disturbs the whole machine, or None if none does.

        A cordon counts even on a card that this run can't see, or was not told of.
        """
        note = next((note for note in self._notes() if (note.device or note.card) not in self._of_other_hosts), None)
        if not note:
            return None
        lifting = shlex.join(["gridsoak", "uncordon", note.name if note.device else self._host.name])
        return f"it would disturb {note.device or 'this host'}, which is {note.cordon} (`{lifting}` lifts that)"

    def change(self, change: CordonChange, devices: Iterable[Device]) -> list[str]:
        """Set or lift a cordon, and return the devices that it applied to. A host's and a card's are independent.

        Raise InputError if that would cut a cordon short, and OSError if a note can't be changed.
        """
        name, devices = change.name.casefold(), list(devices)
        is_host = name == self._host.name.casefold()
        cards = [
            (d, card) for d in devices for card in d.locks if is_host or name in (d.id.casefold(), card.casefold())
        ]
        owns_machine = is_host and not self._host.devices and self._host.only is None
        notes: list[tuple[str | None, str]] = [(d.id, card) for d, card in cards]
        if is_host:
            of_cards = [(device, _WITH_ITS_HOST.format(card)) for device, card in notes]
            notes = [(None, _WHOLE_MACHINE)] if owns_machine else [*of_cards, (None, self._own_card)]
        paths = {self._path(card) for _, card in notes}
        if change.cordon is None:
            return self._lift(name, paths, is_host=is_host, owns_machine=owns_machine)
        for standing in (note.cordon for note in self._notes() if note.path in paths):
            if (standing.until or math.inf) > (change.cordon.until or math.inf):
                raise InputError(f"{change.name} is already {standing}. To shorten that, uncordon it first.")
        make_lease_folder(self._folder)
        for device, card in notes:
            note = {"card": card, "device": device, "simulated": self._simulated, "cordon": asdict(change.cordon)}
            note["host"] = self._host.name if is_host else None
            replace_file(self._path(card), json.dumps(note).encode(), 0o666, sync=True)
        return list(dict.fromkeys(d.id for d, _ in cards)) or ([self._host.name] if is_host else [])

    def _lift(self, name: str, paths: set[Path], *, is_host: bool, owns_machine: bool) -> list[str]:
        """Remove cordons, and return their devices. A name matches too, since a card may have left its host since."""
        lifted = []
        for note in self._notes():
            # Another lab file may give the same name to another machine, so a host's name counts only on that host.
            is_named = name == note.name.casefold() and (is_host or not note.host)
            if note.path in paths or is_named or (owns_machine and note.host):
                note.path.unlink(missing_ok=True)
                lifted.append(note.device or self._host.name)
        return list(dict.fromkeys(lifted))

    def _path(self, card: str) -> Path:
        return self._folder / f"{file_name(card)}{_SIMULATED if self._simulated else ''}{_SUFFIX}"

    def _notes(self) -> Iterator[_Note]:
        names: list[str] = []
        with contextlib.suppress(OSError):
            names = sorted(name for name in os.listdir(self._folder) if name.endswith(_SUFFIX))
        for note in filter(None, (self._read(self._folder / name) for name in names)):
            if note.simulated == self._simulated and (note.cordon.until is None or time.time() < note.cordon.until):
                yield note

    def _read(self, path: Path) -> _Note | None:
        try:
            found = json.loads(path.read_bytes())
            cordon = Cordon(**found["cordon"])
            return _Note(path, found["card"], found["device"], found["simulated"], cordon, found.get("host"))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError):  # somebody meant to keep a card out of service
            card, cordon = path.stem.removesuffix(_SIMULATED), Cordon("somebody", f"its note {path} can't be read", 0)
            return _Note(path, card, card, path.stem.endswith(_SIMULATED), cordon)
