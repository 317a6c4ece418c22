"""NVML ignores CUDA_VISIBLE_DEVICES, but whoever set it meant the other GPUs to be left alone."""

import os
import re

from orchestrator.backends.base import BackendError
from orchestrator.backends.nvml import Gpu, Listing


def visible_entries() -> list[str] | None:
    text = os.environ.get("CUDA_VISIBLE_DEVICES")
    if text is None:
        return None
    entries = [entry.strip() for entry in text.split(",")]
    # As in CUDA, the list ends at an entry such as "-1" or "".
    valid = [bool(re.fullmatch(r"[0-9]+|(GPU|MIG)-.*", entry)) for entry in entries]
    return entries[: [*valid, False].index(False)]


def visible(listing: Listing) -> dict[int, Gpu | str]:
    """By NVML's index."""
    found, entries = listing.answers, visible_entries()
    if entries is None or (found and set(entries) == set(map(str, range(len(found))))):
        return dict(zip(listing.indices, found, strict=True))
    gpus = {place: gpu for place, gpu in enumerate(found) if isinstance(gpu, Gpu)}
    silent = [place for place in range(len(found)) if place not in gpus]
    # CUDA numbers the fastest first, which is the PCI order only among equals that all answer.
    alike = len({gpu.name for gpu in gpus.values()}) <= 1 or os.getenv("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    chosen: set[int] = set()
    for entry in entries:
        if not entry.isdigit():
            matches = [place for place, gpu in gpus.items() if gpu.uuid.startswith(entry)]
            matches = matches or [place for place in silent if place not in chosen][:1]  # it can't tell its UUID
        else:
            matches = [place for place in gpus if place == int(entry) and alike and not silent]
        if len(matches) != 1:
            raise BackendError(
                f"{entry!r} in CUDA_VISIBLE_DEVICES does not name one whole GPU for certain"
                f"{f', since GPU {listing.indices[silent[0]]} does not answer' if silent else ''}. "
                f"Use a UUID: {', '.join(gpu.uuid for gpu in gpus.values())}"
            )
        chosen.add(matches[0])
    return {listing.indices[place]: found[place] for place in sorted(chosen)}
