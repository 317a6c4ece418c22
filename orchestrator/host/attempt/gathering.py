"""What a job's program is told of the other hosts, in the terms that torchrun and mpirun use."""

import contextlib
import socket

from orchestrator.backends.base import SetupFault
from orchestrator.host.context import HostContext
from orchestrator.model.orders import Gathering, Launch

LOOPBACK = "127.0.0.1"


def free_port(ports: tuple[int, int] | None = None) -> int:
    """Return a free port. If the lab gives `ports`, stay within them, since a firewall may block all others.

    The search starts at the end of that range.
    """
    for port in range(ports[1], ports[0] - 1, -1) if ports else [0]:
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            return int(probe.getsockname()[1])
    raise SetupFault("no port is free for a job across hosts. Widen the lab's `ports`")


def job_values(context: HostContext, order: Launch) -> dict[str, str]:
    host = context.host.name
    whole = order.gathering or Gathering((host,), (LOOPBACK,), free_port(), (order.members,))
    rank, members = whole.hosts.index(host), [name for own in whole.members for name in own]
    return {
        "hosts": ",".join(whole.hosts),
        "addresses": ",".join(whole.addresses),
        "address": whole.addresses[rank],
        "nodes": str(len(whole.hosts)),
        "node_rank": str(rank),
        "master_addr": whole.addresses[0],
        "master_port": str(whole.port),
        "members": ",".join(members),
        "world_size": str(len(members)),
        "first_rank": str(sum(map(len, whole.members[:rank]))),
    }
