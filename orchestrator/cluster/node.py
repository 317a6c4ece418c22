"""Starts Ray's own processes, lean and quiet: no dashboard, no usage report, no metadata probe."""

import logging
import os
from pathlib import Path
from typing import Any

OBJECT_STORE_BYTES = 400 * 1024**2  # reserved, not used: only files and long logs pass through
MAX_WORKERS_STARTING = 8
# The raylet's two agents serve dashboards and runtime environments, cost a second each, and open ports.
# It insists on a process for each, which ends with its input, and waits for their ports unless given some.
# Without `exec`, a raylet that gets SIGTERM would kill the shell alone, and wait for `cat` for ever.
_NO_AGENTS = [
    *(f"--{agent}_command=sh -c 'exec cat'" for agent in ("dashboard_agent", "runtime_env_agent")),
    *(
        f"--{name}_port=1"
        for name in ("metrics_agent", "metrics_export", "dashboard_agent_listen", "runtime_env_agent")
    ),
]


def configure(token: str | None, *, loopback: bool) -> None:
    """Call before Ray is imported. Without a token the cluster is someone else's, and so are its settings."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # else `uv run` uploads the folder to a new venv
    os.environ["RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL"] = "minor"
    if token is None:
        return
    for name in ("RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_AUTH_TOKEN_PATH"):
        os.environ.pop(name, None)
    os.environ.update(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=token,
        RAY_worker_niceness="0",  # workloads inherit both of these from their actor
        RAY_worker_oom_score_adjustment="0",
        RAY_memory_monitor_refresh_ms="0",  # it would kill an actor for a workload's memory
        RAY_task_events_report_interval_ms="0",  # for a dashboard, and a cost on every call
        RAY_enable_metrics_collection="0",
        RAY_event_stats="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0" if loopback else "1",  # despite its name, it works on Linux
        RAY_enable_worker_prestart="0",
        RAY_prestart_worker_first_driver="0",
        PYTHONPATH=os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.getenv("PYTHONPATH")])),
    )


def start_head(ip: str | None, temp: str) -> Any:
    """Returns Ray's node object. With no `ip`, everything listens on loopback."""
    import ray

    _leave_out_extras()
    ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
        _temp_dir=temp,
        _node_ip_address=ip or "127.0.0.1",
        **_resources(),
    )
    return ray._private.worker._global_node


def start_worker(head: str, ip: str, temp: str) -> Any:
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    _leave_out_extras()
    options: dict[str, Any] = {
        "gcs_address": head,
        "node_ip_address": ip,
        "temp_dir": temp,
        "include_log_monitor": False,
    }
    # On Linux `spawn_reaper` starts no process: it has the kernel end the raylet with this one.
    return Node(RayParams(**_resources() | options), head=False, shutdown_at_exit=False, spawn_reaper=True)


def _leave_out_extras() -> None:
    """Ray has no public switch for these, which is why its version is held to one minor release."""
    from ray._private import services
    from ray._private.node import Node

    # The API server probes cloud metadata, even with usage reports and the dashboard off.
    for unneeded in ("start_api_server", "start_monitor", "start_log_monitor"):
        setattr(Node, unneeded, lambda *args, **kwargs: None)
    start = services.start_ray_process

    def start_without_agents(command: list[str], *args: Any, **kwargs: Any) -> Any:
        return start([*command, *(_NO_AGENTS if command[0] == services.RAYLET_EXECUTABLE else ())], *args, **kwargs)

    services.start_ray_process = start_without_agents


def _resources() -> dict[str, Any]:
    # Actors ask for no resources: a lease gives a device. Ray starts this many of them at a time.
    workers = min(len(os.sched_getaffinity(0)), MAX_WORKERS_STARTING)
    return {"num_cpus": workers, "num_gpus": 0, "object_store_memory": OBJECT_STORE_BYTES}
