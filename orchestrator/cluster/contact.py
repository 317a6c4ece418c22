"""Makes first contact with a lab's hosts, all at the same time."""

import contextlib
import queue
import sys
import threading
import time
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from orchestrator.cluster import login, shipment
from orchestrator.cluster.client import Cluster
from orchestrator.cluster.messages import ClusterSettings, HostDown
from orchestrator.cluster.ssh import Ssh
from orchestrator.host.client import take_inventory
from orchestrator.model.errors import InputError
from orchestrator.model.events import InventoryTaken, Unreachable

# Hosts that answer in this time are checked before anything runs. Ray takes about as long to start, so the wait delays
# nobody. A slower host is checked when it answers.
GREETING_WINDOW_S = 3.0
MAX_LOCAL_INVENTORIES = 8
STRAGGLERS_S, GIVE_UP_S = 4.0, 60.0  # after the last host that answered
_POLL_S = 0.05
Found = InventoryTaken | Unreachable
Notice = Callable[[str], None]


@dataclass(frozen=True)
class Contact:
    cluster: Cluster
    found: list[Found]  # the answers of the hosts that are this machine
    remote: list[str]  # the others, to which the cluster has yet to connect


def first_contact(
    settings: ClusterSettings, cluster: Cluster, hosts: Sequence[str], notice: Notice, planned: Container[str] = ()
) -> Contact:
    found = local_inventories(settings, hosts, notice, planned)
    return Contact(cluster, found, [host for host in hosts if settings.is_remote(host)])


def local_inventories(
    settings: ClusterSettings, hosts: Sequence[str], notice: Notice, planned: Container[str] = ()
) -> list[Found]:
    """List the devices of the hosts that are this machine, and check the others' versions. Raises InputError.

    Tests are collected on those that are not `planned` yet.
    """
    experiment, deadline = settings.experiment, time.monotonic() + GREETING_WINDOW_S
    remote = [host for host in hosts if settings.is_remote(host)]
    refusals: list[Found] = []

    def greet(host: str) -> None:
        try:
            login.greet(Ssh(experiment.lab.hosts[host]), experiment)
        except HostDown as down:
            refusals.append(Unreachable(host, str(down), down.bad_input))

    if remote:
        shipment.listing(experiment)
    by_ssh = [host for host in remote if not settings.address and experiment.lab.hosts[host].ssh]
    greeters = [threading.Thread(target=greet, args=(host,), daemon=True) for host in by_ssh]
    for greeter in greeters:
        greeter.start()
    local = [settings.assignment(host, collects=host not in planned) for host in hosts if host not in remote]
    given_up = threading.Event()  # or a Ctrl-C would wait for a collection that waits for a busy device
    with ThreadPoolExecutor(MAX_LOCAL_INVENTORIES) as pool:
        try:
            found = list(pool.map(partial(take_inventory, notice=notice, given_up=given_up), local))
        finally:
            given_up.set()
    for greeter in greeters:
        greeter.join(max(0, deadline - time.monotonic()))
    refuse_bad_input([*found, *refusals])
    return found


def refuse_bad_input(found: Sequence[Found]) -> None:
    if bad := [each for each in found if isinstance(each, Unreachable) and each.bad_input]:
        raise InputError("\n".join(f"host {each.host}: {each.reason}" for each in sorted(bad, key=lambda e: e.host)))


def as_they_answer(settings: ClusterSettings, cluster: Cluster | None, hosts: Sequence[str]) -> Iterator[list[Found]]:
    """Yield the hosts' answers in batches, so that a slow or dead host holds up no other. A silent one is given up."""
    local: queue.SimpleQueue[Found] = queue.SimpleQueue()
    for host in hosts:
        if cluster and settings.is_remote(host):
            cluster.connect(host)
        else:
            assignment = settings.assignment(host)
            threading.Thread(target=lambda own: local.put(take_inventory(own)), args=(assignment,), daemon=True).start()
    awaited, batch, heard_s = dict.fromkeys(hosts), list[Found](), time.monotonic()
    while awaited and (len(awaited) == len(hosts) or time.monotonic() < heard_s + GIVE_UP_S):
        with contextlib.suppress(queue.Empty):
            batch, heard_s = [*batch, local.get(timeout=0 if cluster else _POLL_S)], time.monotonic()
        for event in cluster.receive(_POLL_S) if cluster else ():
            if isinstance(event, InventoryTaken | Unreachable):
                batch, heard_s = [*batch, event], time.monotonic()
        awaited = {host: None for host in awaited if host not in map(host_of, batch)}
        if batch and awaited and time.monotonic() >= heard_s + STRAGGLERS_S:
            yield sorted(batch, key=lambda each: hosts.index(host_of(each)))
            batch = []
    batch += (Unreachable(host, f"no answer {GIVE_UP_S:g} s after the other hosts'") for host in awaited)
    yield sorted(batch, key=lambda each: hosts.index(host_of(each)))


def host_of(found: Found) -> str:
    return found.inventory.host if isinstance(found, InventoryTaken) else found.host


def lab_inventories(settings: ClusterSettings, cluster: Cluster | None) -> list[Found]:
    """Wait for every host's answer, and return them all. `cluster` is needed only if a host is remote."""
    hosts = list(settings.experiment.lab.hosts)
    found = local_inventories(settings, hosts, partial(print, file=sys.stderr))
    for host in hosts:
        if cluster and settings.is_remote(host):
            cluster.connect(host)
    while cluster and len(found) < len(hosts):
        found += [event for event in cluster.receive(1) if isinstance(event, InventoryTaken | Unreachable)]
    refuse_bad_input(found)
    return sorted(found, key=lambda each: hosts.index(host_of(each)))
