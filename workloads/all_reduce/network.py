"""Holds gloo and NCCL to the interface by which a job's hosts reach one another."""

import array
import contextlib
import fcntl
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from ..job import SetupError
from .group import Group

SIOCGIFCONF = 0x8912
ENTRY = struct.Struct("16s4x4s16x")  # an `ifreq`: a name, and the address within its `sockaddr_in`
MAX_ENTRIES = 4096


def bind(group: Group, variable: str, prefix: str = "") -> None:
    """Name the job's network interface in `variable`. On a job across hosts, a value that the user has set stays.

    Left alone, gloo looks the host's name up, and NCCL takes any interface. A job on one host needs only loopback.
    """
    if group.nodes == 1 or not os.environ.get(variable):
        os.environ[variable] = prefix + interface_of(group.address)


def interface_of(address: str) -> str:
    try:
        wanted = ipaddress.ip_address(address.partition("%")[0])
    except ValueError:
        raise SetupError(f"this host's address, {address!r}, is no IP address") from None
    if wanted.is_loopback:
        return "lo"
    for name, packed in _addresses():
        if packed == wanted.packed:
            return name
    raise SetupError(
        f"no interface has this host's address, {address}. Name one in GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME"
    )


def _addresses() -> Iterator[tuple[str, bytes]]:
    table = array.array("B", bytes(MAX_ENTRIES * ENTRY.size))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        answer = fcntl.ioctl(any_socket, SIOCGIFCONF, struct.pack("iP", len(table), table.buffer_info()[0]))
    for name, packed in ENTRY.iter_unpack(table[: struct.unpack("iP", answer)[0]].tobytes()):
        yield name.partition(b"\0")[0].decode(), packed
    with contextlib.suppress(OSError):  # a kernel without IPv6
        for line in Path("/proc/net/if_inet6").read_text().splitlines():
            yield line.split()[-1], bytes.fromhex(line.split()[0])
