"""The back end itself."""

from pathlib import Path

from orchestrator.backends.base import Backend, BackendError
from orchestrator.model.device import Device


class TenstorrentBackend(Backend):
    name = "tenstorrent"

    def present(self) -> bool:
        return any(Path(self.host.options.get("root", "/"), "dev/tenstorrent").glob("[0-9]*"))

    def discover(self) -> list[Device]:
        raise BackendError("this release cannot list Tenstorrent cards: use `backend: shell`")
