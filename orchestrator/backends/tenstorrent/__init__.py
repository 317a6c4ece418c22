"""Tenstorrent's Wormhole and Blackhole cards, through the driver's files, tt-smi and tt-flash."""

from pathlib import Path

from orchestrator.backends.tenstorrent.backend import TenstorrentBackend
from orchestrator.backends.tenstorrent.descriptor import read_descriptor
from orchestrator.backends.tenstorrent.grouping import devices_of
from orchestrator.model.device import Device

__all__ = ["TenstorrentBackend", "read_cluster_desc"]


def read_cluster_desc(path: Path, host: str) -> list[Device]:
    """Return the devices of a UMD cluster descriptor. This needs no hardware."""
    return devices_of(read_descriptor(path), host)
