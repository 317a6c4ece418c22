"""Starts Ray's own processes, lean and quiet: no dashboard, no usage report, no metadata probe."""

import contextlib
import logging
import os
import random
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.cluster import ray_hooks
from orchestrator.model.experiment import OWN_PORTS

OBJECT_STORE_BYTES = 400 * 1024**2  # reserved, not used: only files and long logs pass through
MAX_WORKERS_STARTING = 8
MAX_PORTS = 4000  # they go on a command line
# Variables that `ray job submit` or another cluster has left in the environment must not reach gridsoak's own Ray.
_OF_A_JOB = ("RAY_JOB_", "RAY_RAYLET_", "RAY_NODE_")
_OF_A_CLUSTER = ("RAY_ADDRESS", "RAY_REDIS_", "RAY_AUTH_", "RAY_USE_TLS", "RAY_TLS_", "RAY_GCS_", "RAY_OVERRIDE_")


@dataclass(frozen=True)
class Setup:
    temp: str  # a folder that only this user can read
    token: str
    ip: str | None  # None where all is on this machine
    tls: dict[str, str] | None
    ports: Sequence[int] | None  # the first and the last
    head: str | None = None  # None for the head itself


def quieten() -> None:
    """Turn off Ray's usage reports and uploads. Call this before Ray is imported.

    For a cluster that is someone else's, these are the only settings that are made.
    """
    _unset(_OF_A_JOB)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # else `uv run` uploads the folder to a new venv
    os.environ["RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL"] = "minor"


def start(setup: Setup) -> Any:
    """Start a head or a worker, and return Ray's node object. Call this before Ray is imported."""
    quieten()
    _unset(_OF_A_CLUSTER)
    ip = setup.ip or "127.0.0.1"
    os.environ.update(
        ray_hooks.SETTINGS | {ray_hooks.CLUSTER_SWITCH: str(int(ip != "127.0.0.1"))},
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=setup.token,
        PYTHONPATH=os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.getenv("PYTHONPATH")])),
    )
    for variable, text in (setup.tls or {}).items():
        os.environ.update({"RAY_USE_TLS": "1", variable: _file_in_memory(text)})
    ports = _free_ports(*setup.ports) if setup.ports else []
    if ports and not setup.head:
        os.environ[ray_hooks.GCS_PORT] = str(ports.pop())
    ray_hooks.install(ports)
    # Actors ask for no resources: a lease gives a device. Ray starts this many of them at a time.
    workers = min(len(os.sched_getaffinity(0)), MAX_WORKERS_STARTING)
    resources = {"num_cpus": workers, "num_gpus": 0, "object_store_memory": OBJECT_STORE_BYTES}
    temp = os.path.join(setup.temp, "ray")  # Ray opens its own folder to every user, so ours goes around it
    if setup.head:
        return ray_hooks.start_worker(setup.head, ip, temp, **resources)
    return ray_hooks.start_head(ip, temp, log_to_driver=False, logging_level=logging.ERROR, **resources)


def _file_in_memory(text: str) -> str:
    """Return the path of a file that only this user can open, and that vanishes however this process ends."""
    fd = os.memfd_create("gridsoak")
    os.fchmod(fd, 0o600)
    os.write(fd, text.encode())
    return f"/proc/{os.getpid()}/fd/{fd}"


def _unset(prefixes: tuple[str, ...]) -> None:
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        del os.environ[name]


def _free_ports(first: int, last: int) -> list[int]:
    """Return the free ports in a random order, so that two runs that start at once seldom pick the same one."""
    free = []
    for port in random.sample(range(first, last + 1), min(MAX_PORTS, last - first + 1)):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("", port))
            free.append(port)
    if len(free) <= OWN_PORTS:
        raise OSError(f"only {len(free)} of the ports {first}-{last} are free. Widen `ports`")
    return free
