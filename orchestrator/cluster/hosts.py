"""Where a host's actors run: on the head, on a worker started through a login, or on a joined cluster's node."""

import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.cluster.actor import DeviceActor
from orchestrator.cluster.messages import ClusterSettings, HostDown
from orchestrator.cluster.power import Power
from orchestrator.cluster.session import Session
from orchestrator.cluster.shipment import pack
from orchestrator.host.assignment import Assignment
from orchestrator.host.client import GuardDied
from orchestrator.model.errors import InputError, own_fault, suggest
from orchestrator.model.events import InventoryTaken, Unreachable
from orchestrator.model.experiment import Host
from orchestrator.workloads import units

INVENTORY_LIMIT_S = 1800
COLLECTION_LIMIT_S = 24 * 3600
RETRY_AFTER_S = 0.4  # the devices of a host that is down share one try


@dataclass(frozen=True)
class Place:
    node_id: str
    environ: dict[str, str] | None
    alive: Callable[[], bool] = lambda: True
    gone: Callable[[], bool] = lambda: False  # asked after a loss: was that the machine, or only a process on it?


@cache
def _actor_class() -> Any:
    return ray.remote(DeviceActor)


def new_actor(place: Place) -> Any:
    """Start an actor at this place. It has a second thread, so that `wake` can interrupt `exchange`."""
    strategy = NodeAffinitySchedulingStrategy(place.node_id, soft=False)
    return (
        _actor_class()
        .options(num_cpus=0, max_concurrency=2, enable_task_events=False, scheduling_strategy=strategy)
        .remote()
    )


def call(reference: Any, place: Place, limit_s: float, due_s: float = 0) -> Any:
    """Wait for the result of an actor's call, or raise HostDown.

    The limit counts the waits and not the clock, so that no host is lost because the driver's machine slept.
    """
    for turn in range(max(1, round(limit_s / 0.5))):
        try:
            return ray.get(reference, timeout=0.5 + (0 if turn else due_s))
        except GetTimeoutError:
            if not place.alive():
                raise HostDown("the connection to it ended") from None
        except RayTaskError as error:
            ours = isinstance(error.cause, GuardDied)
            raise HostDown(
                str(error.cause) if ours else own_fault(error.cause), log="" if ours else str(error)
            ) from None
        except RayError as error:
            raise HostDown(f"its Ray actor ended ({type(error).__name__})") from None
    raise HostDown(f"no answer for {units.format_duration(limit_s)}")


def node_names(node: dict[str, Any]) -> list[str]:
    """Return the names that a lab file may give a joined cluster's node. The first is used if there is no lab file."""
    hostname = node["NodeManagerHostname"]
    label = node.get("Labels", {}).get("host")
    return [*filter(None, [label]), hostname.partition(".")[0], hostname, node["NodeManagerAddress"]]


def living_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]


def address_of(place: Place) -> str:
    for node in (node for node in living_nodes() if node["NodeID"] == place.node_id):
        return str(node["NodeManagerAddress"])
    raise HostDown("its Ray node has gone")


class RayHost:
    def __init__(
        self, settings: ClusterSettings, host: Host, start_worker: Callable[[Host], Session], spared: set[str]
    ) -> None:
        self.power = Power(settings.experiment, host.name, settings.environ)
        self.remote = settings.is_remote(host.name)
        self.shipped: list[str] = []
        self._settings, self._host, self._start_worker = settings, host, start_worker
        self.spared = spared
        self._lock = threading.Lock()
        self._place: Place | None = None
        self._inventory: InventoryTaken | None = None
        self._failure: tuple[float, HostDown] | None = None

    def assignment(self, *, collects: bool = False) -> Assignment:
        return self._settings.assignment(self._host.name, collects=collects)

    def connect(self, collects: bool) -> InventoryTaken | Unreachable:
        try:
            self.bring_up(collects=collects)
        except HostDown as down:
            return Unreachable(self._host.name, str(down), down.bad_input, down.log)
        assert self._inventory
        return self._inventory

    def bring_up(self, *, collects: bool = False) -> Place:
        """Return the host's node. If it was lost, start it again and send it the experiment's files."""
        if not self.remote:
            return Place(ray.get_runtime_context().get_node_id(), self._settings.environ)
        with self._lock:
            if self._failure and time.monotonic() - self._failure[0] < RETRY_AFTER_S:
                raise self._failure[1]
            try:
                if not (self._place and self._place.alive()):
                    self._place = self._inventory = None
                    self._place = self._joined_node() if self._settings.address else self._own_worker()
                self._inventory = self._inventory or self._take_inventory(self._place, collects)
            except HostDown as down:
                self._failure = (time.monotonic(), down)
                raise
            return self._place

    def _own_worker(self) -> Place:
        worker = self._start_worker(self._host)
        return Place(worker.node_id, worker.environ, worker.alive, worker.host_is_gone)

    def _joined_node(self) -> Place:
        host, nodes = self._host, living_nodes()
        names = [host.name, host.ssh.rpartition("@")[2]] if host.ssh else [host.name]
        if not host.ssh and not self._settings.experiment.lab.implied:
            names.append(socket.gethostname())  # a host without `ssh` is this machine
        node = next((node for name in names for node in nodes if name in node_names(node)), None)
        if node is None:
            hint = suggest(host.name, [node_names(node)[0] for node in nodes])
            raise HostDown(f"the cluster has no living node of that name, address or `host` label. {hint}")
        node_id = node["NodeID"]

        def alive() -> bool:
            return any(each["NodeID"] == node_id for each in living_nodes())

        return Place(node_id, None, alive, lambda: not alive())

    def _take_inventory(self, place: Place, collects: bool) -> InventoryTaken:
        try:
            files = pack(self._settings.experiment)
        except InputError as error:
            raise HostDown(str(error), bad_input=True) from None
        self.shipped, actor = list(files), new_actor(place)
        try:
            found = call(
                actor.take_inventory.remote(
                    replace(self.assignment(collects=collects), spared=frozenset(self.spared)), place.environ, files
                ),
                place,
                COLLECTION_LIMIT_S
                if collects and self._settings.experiment.suites
                else INVENTORY_LIMIT_S,  # its guard has limits
            )
        finally:
            ray.kill(actor)
        if isinstance(found, Unreachable):
            raise HostDown(found.reason, bad_input=found.bad_input, log=found.log)
        assert isinstance(found, InventoryTaken)
        return found
