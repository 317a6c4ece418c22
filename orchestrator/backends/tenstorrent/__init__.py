"""Tenstorrent's Wormhole and Blackhole cards."""

from orchestrator.backends.tenstorrent.backend import TenstorrentBackend

__all__ = ["TenstorrentBackend"]
