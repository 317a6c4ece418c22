"""The page's filters, and the tags by which its script knows what each row, column and chart is about.

A tag such as 2.5 means the sixth value of the third filter, so no text of a user's gets into one. The tag 2. means
that the thing has no value there. What has no tag of a filter stays in view, whatever that filter is set to.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from orchestrator.analysis.axes import column_of, records
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.status import BLAMED, FAILED_CELL, NO_VERDICT
from orchestrator.model.words import natural
from orchestrator.report.sections.pivot import axis_order
from orchestrator.report.sections.safety_tables import grid_order
from orchestrator.report.sections.section import TextTable
from orchestrator.results.run import Run

_OF_A_DEVICE = ("host", "board", "device")
_STATUS_GROUPS = {"any failure": FAILED_CELL | {BLAMED}, "no verdict": NO_VERDICT}


class Option(NamedTuple):
    value: str
    tags: str


class Narrowing:
    def __init__(self, run: Run, cells: pd.DataFrame) -> None:
        self._devices = {row["device"]: row for row in records(run.devices[list(_OF_A_DEVICE)])}
        self._of_board: dict[str, list[str]] = defaultdict(list)
        self._of_host: dict[str, list[str]] = defaultdict(list)
        for device, row in self._devices.items():
            self._of_host[row["host"]].append(device)
            self._of_board[row["board"]].append(device)
        columns = {name: run.devices[name] for name in _OF_A_DEVICE} | {axis: cells[axis] for axis in peer_axes(run)}
        values = {
            name: _in_order(run, name, column.drop_duplicates().dropna().tolist()) for name, column in columns.items()
        }
        self._tags: dict[str, dict[str | None, str]] = {
            name: {None: f"{number}."} | {value: f"{number}.{place}" for place, value in enumerate(found)}
            for number, (name, found) in enumerate(values.items())
            if len(found) > 1
        }
        self._of_devices: dict[tuple[str, ...], str] = {}  # a large page has the same rows in each of its maps
        self._statuses = set(cells["status"].unique())

    @property
    def filters(self) -> dict[str, list[Option]]:
        """Return the options of each filter that offers a choice. A status is its own tag."""
        found = {
            name: [Option(value, tag) for value, tag in tags.items() if value is not None]
            for name, tags in self._tags.items()
        }
        if len(self._statuses) > 1:
            groups = {label: sorted(self._statuses & group) for label, group in _STATUS_GROUPS.items()}
            found["status"] = [
                *(Option(label, " ".join(statuses)) for label, statuses in groups.items() if len(statuses) > 1),
                *(Option(status_words(status), status) for status in sorted(self._statuses)),
            ]
        return found

    def tag(self, name: str, value: str) -> str:
        return self._tags.get(name, {}).get(value, "")

    def tags(self, about: Mapping[str, Any]) -> str:
        """Return the tags for `about`, which has a value or a list for each axis. A device adds its host and board."""
        devices = about.get("device", self._of_board.get(about.get("board", ""), []))
        if of_machines := self.of_devices(*_listed(devices)):
            about = {name: value for name, value in about.items() if name not in _OF_A_DEVICE}
        return " ".join(filter(None, [of_machines, self._as_given(about)]))

    def _as_given(self, about: Mapping[str, Any]) -> str:
        found: dict[str, None] = {}
        for name, tags in self._tags.items():
            for value in _listed(about.get(column_of(name), about.get(name, []))):
                if value in tags:
                    found[tags[value]] = None
        return " ".join(found)

    def of_devices(self, *names: str) -> str:
        """Return the tags of these devices.

        A job or a pair may give a host's name, which stands for all its devices.
        """
        if names not in self._of_devices:
            own = ([name] if name in self._devices else self._of_host.get(name, []) for name in names)
            rows = [self._devices[device] for devices in own for device in devices]
            self._of_devices[names] = self._as_given({name: [row[name] for row in rows] for name in _OF_A_DEVICE})
        return self._of_devices[names]

    def of_sentence(self, text: str) -> str:
        """Return the tags of every machine that a sentence may name, so that it stays in view for each of them."""
        if re.search(r"\d more\b", text):  # its list is cut short
            return ""
        words = [word.strip("():;,.").removesuffix("'s") for word in text.split()]
        of_its_host = self._of_host.get(words[0], [])  # where a host and a device have one name
        return self.of_devices(*of_its_host, *(w for w in words if w in self._devices or w in self._of_host))

    def of_row(self, table: TextTable, row: Sequence[str]) -> str:
        """Return the tags of a table's row, from the columns that are named after a filter."""
        about: dict[str, Any] = dict(zip(table.header, row, strict=True))
        if "host" in about:  # its row is about all of its devices
            about.setdefault("device", self._of_host.get(about["host"], []))
        devices = about.get("devices", "").replace(" and ", ", ").split(", ")
        if all(device in self._devices for device in devices):  # a list that is cut short may hold any device
            about["device"] = devices
        return self.tags(about)


def status_words(status: str) -> str:
    return "named by a failure" if status == BLAMED else status.replace("_", " ")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _in_order(run: Run, name: str, values: list[str]) -> list[str]:
    if name == "grid":
        return sorted(values, key=grid_order)
    places = {value: place for place, value in enumerate(axis_order(run.experiment, name))}
    return sorted(values, key=lambda value: (places.get(value, len(places)), natural(value)))
