"""Applies CUDA_VISIBLE_DEVICES, which NVML ignores: whoever set it meant the other GPUs to be left alone."""

import os
import re

from orchestrator.backends.base import BackendError, SetupFault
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
    """Return the GPUs that CUDA_VISIBLE_DEVICES allows, by NVML's index."""
    found, entries = listing.answers, visible_entries()
    if entries is None or (found and set(entries) == set(map(str, range(len(found))))):
        return dict(zip(listing.indices, found, strict=True))
    gpus = {place: gpu for place, gpu in enumerate(found) if isinstance(gpu, Gpu)}
    silent = [place for place in range(len(found)) if place not in gpus]
    # CUDA numbers the fastest GPU first. That is the PCI order only if all are the same model, and all answer.
    alike = len({gpu.name for gpu in gpus.values()}) <= 1 or os.getenv("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    chosen: set[int] = set()
    if sliced := any(entry.startswith("MIG-") for entry in entries):
        # Slurm counts each slice when it numbers the whole GPUs, so those numbers are certain only if none is missing.
        whole = {place for place in range(len(found)) if place in silent or not gpus[place].mig}
        numbers = {entry for entry in entries if entry.isdigit()}
        if numbers and len(whole) - len(silent) <= len(numbers) <= len(whole):
            chosen, entries = whole, [entry for entry in entries if entry not in numbers]
    for entry in entries:
        if entry.isdigit():
            matches = [place for place in gpus if place == int(entry) and alike and not silent and not sliced]
        else:
            matches = [place for place, gpu in gpus.items() if gpu.uuid.startswith(entry) or _is_slice(entry, gpu)]
            # One that does not answer can't tell its UUID, nor those of its slices, of which it may have several.
            unnamed = [place for place in silent if place not in chosen]
            matches = matches or (unnamed or (silent if entry.startswith("MIG-") else []))[:1]
        if len(matches) != 1:
            raise (BackendError if silent else SetupFault)(
                f"{entry!r} in CUDA_VISIBLE_DEVICES does not name one GPU for certain"
                f"{f', since GPU {listing.indices[silent[0]]} does not answer' if silent else ''}. "
                f"Use a UUID: {', '.join(gpu.uuid for gpu in gpus.values())}"
            )
        chosen.add(matches[0])
    return {listing.indices[place]: found[place] for place in sorted(chosen)}


def named_slices(gpu: Gpu) -> list[str]:
    """Return the GPU's MIG slices that CUDA_VISIBLE_DEVICES names, which is how Slurm hands them to a job."""
    return [entry for entry in visible_entries() or () if _is_slice(entry, gpu)]


def _is_slice(entry: str, gpu: Gpu) -> bool:
    return entry in gpu.slices or entry.startswith(f"MIG-{gpu.uuid}/")  # the latter before driver 470
