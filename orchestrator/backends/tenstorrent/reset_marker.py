"""Whether a chip was really reset, by the driver's own sign. UMD up to 0.9.9 drops the driver's verdict.

Before a reset, tt-kmd sets the parity bit of the chip's PCI command register, which the reset then clears.
"""

import contextlib
from collections.abc import Iterator, Sequence

from orchestrator.backends.base import BackendError
from orchestrator.backends.tenstorrent.sysfs import Node, Sysfs

_MEMORY_ENABLED, _MARKER = 0x02, 0x40


class ResetMarkers:
    def __init__(self, sysfs: Sysfs) -> None:
        self._sysfs = sysfs
        # Some hosts turn the bit on for its own purpose, and the driver restores it. It proves nothing there.
        self._usually_clear: set[str] = set()

    @contextlib.contextmanager
    def checking(self, nodes: Sequence[Node]) -> Iterator[None]:
        """Wrap a reset, and raise BackendError afterwards if a chip ignored it."""
        for node in nodes:
            # A chip whose memory is disabled has lost the host's settings, so its register proves nothing.
            if (self._sysfs.pci_command(node.address) or 0) & (_MEMORY_ENABLED | _MARKER) == _MEMORY_ENABLED:
                self._usually_clear.add(node.address)
        yield
        for node in nodes:
            if node.address in self._usually_clear and (self._sysfs.pci_command(node.address) or 0) & _MARKER:
                raise BackendError(f"the chip at {node.address} ignored the reset: the driver's marker is still set")
