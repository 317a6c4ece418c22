"""Asks ttnn which card each of its chips is on, so that "chip 6" leads to a card that can be pulled."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from .job import Job
from .ttnn_names import CHIP_CARDS_FILE, FOLDER_VARIABLE, chip_notes

_BOARD = re.compile(r"board_id: (\w+)\s+- board_type: .*\s+- chips:((?:\s+- \d+\b)+)")


def note_chip_cards(ttnn: Any, options: dict[str, Any], job: Job) -> None:
    """Record each chip's card in the attempt's notes, and in a file by which the back end numbers its telemetry."""
    cards = _cards_by_chip(ttnn)
    if len(cards) != options["chips"] or set(cards) != set(options["cards"]):
        cards = []
    for name, text in chip_notes(cards, "ttnn").items():
        job.note(name, text)
    if folder := os.environ.get(FOLDER_VARIABLE):
        with contextlib.suppress(OSError):
            partial = Path(folder, f".{CHIP_CARDS_FILE}")
            partial.write_text(json.dumps(cards))
            partial.replace(Path(folder, CHIP_CARDS_FILE))


def _cards_by_chip(ttnn: Any) -> list[str]:
    """Return each chip's board id. The list is empty if this ttnn does not say, which is no reason to give up."""
    try:
        path = Path(ttnn.cluster.serialize_cluster_descriptor())
        boards = _BOARD.findall(path.read_text())
        found = {
            int(chip): f"{int(card, 0):016x}" for card, chips in boards for chip in chips.replace("-", " ").split()
        }
        if path.parent.name.startswith("umd_"):  # a temporary folder, made anew for each call
            with contextlib.suppress(OSError):
                path.unlink()
                path.parent.rmdir()
        return [found[chip] for chip in range(len(found))]
    except (AttributeError, KeyError, OSError, RuntimeError, ValueError):
        return []
