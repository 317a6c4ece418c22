"""All that gridsoak uses of Ray beyond its public interface, which has no way to stay off the network.

`install` checks each name first, so a Ray that has renamed one is refused before it can probe cloud metadata.
"""

import inspect
import shlex
import subprocess
from collections.abc import Sequence
from functools import reduce
from typing import Any

# Read by Ray's C++ processes, which ignore a name that they don't know. A test looks for each in the raylet's binary.
SETTINGS = {
    "RAY_worker_niceness": "0",  # workloads inherit both of these from their actor
    "RAY_worker_oom_score_adjustment": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill an actor for a workload's memory
    "RAY_task_events_report_interval_ms": "0",  # for a dashboard, and a cost on every call
    "RAY_enable_timeline": "0",  # likewise
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_get_check_signal_interval_milliseconds": "60000",  # else each wait for an actor wakes the hub every second
}
CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # despite its name, 0 keeps Ray on loopback on Linux too
GCS_PORT = "RAY_GCS_SERVER_PORT"
# The API server probes cloud metadata, even with usage reports and the dashboard off.
_LEFT_OUT = ("start_api_server", "start_monitor", "start_log_monitor")
# The private names under `ray` that gridsoak uses, each with the arguments that it passes.
NAMES: dict[str, Sequence[str]] = {
    **dict.fromkeys((f"_private.node.Node.{name}" for name in _LEFT_OUT), ()),
    **dict.fromkeys((f"_private.node.Node.{name}" for name in ("dead_processes", "gcs_address", "node_id")), ()),
    "_private.node.Node": ("ray_params", "head", "shutdown_at_exit", "spawn_reaper"),
    "_private.parameter.RayParams": ("gcs_address", "node_ip_address", "temp_dir", "include_log_monitor"),
    "_private.ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR": (),
    "_private.ray_constants.GCS_PORT_ENVIRONMENT_VARIABLE": (),
    "_private.services.GCS_SERVER_EXECUTABLE": (),
    "_private.services.RAYLET_EXECUTABLE": (),
    "_private.services.start_ray_process": ("command", "process_type"),
    "_private.worker._global_node": (),
}
# The raylet's two agents serve dashboards and runtime environments, cost a second each, and open ports.
# It insists on a process for each, which ends with its input, and waits for their ports unless given some.
# Without `exec`, a raylet that gets SIGTERM would kill the shell alone, and wait for `cat` for ever.
# The raylet itself refuses a flag that it doesn't know.
_NO_AGENTS = [
    *(f"--{agent}_command=sh -c 'exec cat'" for agent in ("dashboard_agent", "runtime_env_agent")),
    *(
        f"--{name}_port=1"
        for name in ("metrics_agent", "metrics_export", "dashboard_agent_listen", "runtime_env_agent")
    ),
]


class UnknownRay(Exception):
    def __init__(self, what: str) -> None:
        from ray import __version__

        super().__init__(
            f"Ray {__version__} {what}, so it can't be kept off the network. Install a Ray that gridsoak names"
        )


def check() -> None:
    import ray._private.node

    for name, arguments in NAMES.items():
        try:
            found = reduce(getattr, name.split("."), ray)
        except AttributeError:
            raise UnknownRay(f"has no {name}") from None
        if lacking := [each for each in arguments if each not in inspect.signature(found).parameters]:  # type: ignore[arg-type]
            raise UnknownRay(f"takes no {lacking[0]} in {name}")
    constants = ray._private.ray_constants
    if (constants.ENABLE_RAY_CLUSTERS_ENV_VAR, constants.GCS_PORT_ENVIRONMENT_VARIABLE) != (CLUSTER_SWITCH, GCS_PORT):
        raise UnknownRay(f"no longer reads {CLUSTER_SWITCH} and {GCS_PORT}")


def install(ports: Sequence[int]) -> None:
    """Patch Ray to start only its raylet and its GCS server.

    The first two `ports` are for the raylet, and the rest for its workers. If there are none, the kernel picks.
    """
    check()
    from ray._private import services
    from ray._private.node import Node

    for unneeded in _LEFT_OUT:
        setattr(Node, unneeded, lambda *args, **kwargs: None)
    start, flags = services.start_ray_process, [*_NO_AGENTS]
    if ports:
        flags += [f"--node_manager_port={ports[0]}", f"--object_manager_port={ports[1]}"]
        flags += [f"--worker_port_list={','.join(map(str, ports[2:]))}"]

    def start_lean(command: list[str], process_type: str, *args: Any, **kwargs: Any) -> Any:
        if command[0] not in (services.RAYLET_EXECUTABLE, services.GCS_SERVER_EXECUTABLE):
            raise UnknownRay(f"would start a {process_type}")
        own_flags = flags if command[0] == services.RAYLET_EXECUTABLE else []
        return start([*command, *own_flags], process_type, *args, **kwargs)

    services.start_ray_process = start_lean
    subprocess.list2cmdline = shlex.join  # type: ignore[assignment]  # the raylet splits a command as sh would


def start_head(ip: str, temp: str, **options: Any) -> Any:
    """Start Ray's head, and return its node object."""
    import ray

    ray.init(address="local", include_dashboard=False, _temp_dir=temp, _node_ip_address=ip, **options)
    return ray._private.worker._global_node


def start_worker(head: str, ip: str, temp: str, **options: Any) -> Any:
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    options["include_log_monitor"] = False
    parameters = RayParams(gcs_address=head, node_ip_address=ip, temp_dir=temp, **options)
    # On Linux `spawn_reaper` starts no process: it has the kernel end the raylet with this one.
    return Node(parameters, head=False, shutdown_at_exit=False, spawn_reaper=True)
