"""NVIDIA's Xid events, and which of them indicate a hardware fault."""

from collections.abc import Iterable

# A bad address or instruction, a kill, or a bad video stream raises these on a sound GPU.
OF_PROGRAMS = frozenset({13, 31, 43, 45, 68, 69, 137})
_MEANINGS = {
    48: "a double-bit ECC error",
    63: "a bad row of memory awaits remapping",
    64: "a bad row of memory could not be remapped",
    74: "an NVLink error",
    79: "it fell off the bus",
    92: "many single-bit ECC errors",
    94: "a contained ECC error",
    95: "an uncontained ECC error",
    119: "its system processor did not answer",
    120: "its system processor failed",
    140: "an unrecovered ECC error",
}


def of_hardware(xids: Iterable[int]) -> list[int]:
    """As in DCGM's diagnostic, one that is not known counts against the GPU."""
    return sorted(set(xids) - OF_PROGRAMS)


def name_xid(xid: int) -> str:
    meaning = "which a program can cause on a sound GPU" if xid in OF_PROGRAMS else _MEANINGS.get(xid)
    return f"Xid {xid} ({meaning})" if meaning else f"Xid {xid}"
