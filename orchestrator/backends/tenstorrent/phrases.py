"""What tt-metal, UMD and tt-smi print of a chip that is stuck."""

from orchestrator.backends.base import Phrases
from orchestrator.workloads import ttnn_names

_HANG = (
    "TIMEOUT: device timeout",
    "MMIO per-op timeout",
    r"NOC\d (?:appears|is) hung",
    "Read 0xffffffff (?:from|over) PCIe",
    "Timeout waiting for Ethernet core service remote IO request",
)
_UNOPENED = (
    "failed to initialize FW",
    "Timed out while waiting for active ethernet core",
    "Timed out waiting for ETH heartbeat",
    "ETH core heartbeat check failed",
    "(?:ARC|Firmware) startup error at core",
    ttnn_names.CANNOT_OPEN,
)
_RESET_FAILED = (
    "Reset failed",
    r"Sending reset ioctl to device \d+ failed",
    r"(?:Reset for PCI:? \d+ )?didn't go through",
    "Config space reset not completed",
    "Timeout waiting for device at",
    r"Error accessing board at PCI index \d+",
    "Skipping reset",
    "No (?:PCI )?devices found",
)
PHRASES = Phrases("|".join(_HANG), "|".join(_UNOPENED), "|".join(_RESET_FAILED))
