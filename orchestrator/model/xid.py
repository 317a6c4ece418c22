"""NVIDIA's Xid events, and which of them indicate a hardware fault."""

from collections.abc import Iterable

# A bad address, instruction or stream of commands, a kill, or a bad video stream raises these on a sound GPU.
OF_PROGRAMS = frozenset({11, 13, 25, 31, 32, 43, 45, 68, 69, 137})
# NVIDIA's catalogue asks for no action on these. The other NVLink errors from 144 to 150 have fatal variants,
# and NVML gives only the number.
_HARMLESS = {
    106: "a test message",
    107: "a test message",
    121: "a corrected error on the link to the CPU",
    147: "an NVLink error that is not fatal",
    148: "an NVLink error that is not fatal",
}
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
    """Return the Xids that indicate a hardware fault. As in DCGM's diagnostic, an unknown one counts as such."""
    return sorted(set(xids) - OF_PROGRAMS - _HARMLESS.keys())


def name_xid(xid: int) -> str:
    meaning = "which a program can cause on a sound GPU" if xid in OF_PROGRAMS else (_MEANINGS | _HARMLESS).get(xid)
    return f"Xid {xid} ({meaning})" if meaning else f"Xid {xid}"
