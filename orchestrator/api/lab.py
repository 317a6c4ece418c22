"""Looking at a lab without running anything on it."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.backends.base import BackendError
from orchestrator.cluster.client import Cluster
from orchestrator.cluster.contact import Found, as_they_answer, lab_inventories
from orchestrator.cluster.messages import ClusterSettings, HostDown
from orchestrator.cluster.slurm import allocated_nodes
from orchestrator.model.cell import Cell
from orchestrator.model.device import Inventory
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.events import InventoryTaken, Unreachable
from orchestrator.model.experiment import Experiment, Host, Lab
from orchestrator.model.records import HostPlanned
from orchestrator.model.service import CordonChange
from orchestrator.planning.plan import Planner
from orchestrator.spec.document import Document, read_document
from orchestrator.spec.experiment import Source, files_named
from orchestrator.spec.lab import implied_lab, of_nodes, read_lab

MAX_SETUPS_AT_ONCE = 16
_NO_RUN = "inventory"


@dataclass(frozen=True)
class LabPlan:
    experiment: Experiment
    hosts: list[HostPlanned]
    flashes: dict[str, list[str]]  # by host
    unreachable: list[Unreachable]
    warnings: Sequence[str] = ()
    further_jobs: Sequence[Cell] = ()  # the jobs of pairs, and those of the whole lab


@contextmanager
def open_cluster(settings: ClusterSettings) -> Iterator[tuple[ClusterSettings, Cluster]]:
    """Start Ray, or join it. Without a lab file, a joined cluster's nodes become the experiment's hosts."""
    cluster = Cluster(settings)
    try:
        if settings.address:
            nodes, experiment = cluster.wait_until_ready().hosts, settings.experiment
            if not experiment.lab.hosts:
                lab = replace(experiment.lab, hosts={name: Host(name) for name in nodes})
                settings = replace(settings, experiment=replace(experiment, lab=lab))
        yield settings, cluster
    finally:
        cluster.close()


def new_settings(
    run_id: str, folder: Path, experiment: Experiment, address: str | None, select: str | None = None
) -> ClusterSettings:
    for name in (name for host in ("", *experiment.lab.hosts) for name in experiment.secrets_for(host)):
        if not os.environ.get(name):
            raise InputError(f"`secrets` names {name}, which is not set here. Export it, and give the command again.")
    return ClusterSettings(run_id, str(folder.absolute()), experiment, address, dict(os.environ), select)


def job_nodes(slurm: bool, address: str | None) -> list[str]:
    if slurm and address:
        raise InputError("--slurm starts a Ray cluster of its own. Drop --address.")
    return allocated_nodes() if slurm else []


def lab_of(path: Path | None, *, joining: bool = False, nodes: Sequence[str] = ()) -> Lab:
    """Return the lab of a lab file or an experiment file. Without a file, return the implied lab."""
    document = path and read_document(path)
    if path and document and "matrix" in document.tree:
        return Source(path, None, (), joining=joining, nodes=nodes).experiment.lab
    lab = read_lab(document, joining=joining) if document else implied_lab(joining=joining)
    return of_nodes(lab, nodes) if nodes else lab


def devices(
    lab_path: Path | None, address: str | None, slurm: bool = False, change: CordonChange | None = None
) -> Iterator[list[Found]]:
    """Yield the hosts in batches, as they answer. With a `change`, only the hosts that it may concern are asked."""
    lab = lab_of(lab_path, joining=bool(address), nodes=job_nodes(slurm, address))
    # No firmware is defined without an experiment, so there is none to restore.
    lab = replace(lab, hosts={name: replace(host, restore=None) for name, host in lab.hosts.items()})
    bare = Experiment("devices", str(lab_path), lab, {}, {})
    if change:
        bare = replace(bare, lab=replace(lab, hosts=_concerned(lab, change.name)))
    settings = new_settings(_NO_RUN, Path(), replace(bare, files=files_named(bare.commands())), address)
    settings = replace(settings, cordon_change=change)
    if not address and not any(map(settings.is_remote, bare.lab.hosts)):
        yield from as_they_answer(settings, None, list(bare.lab.hosts))
        return
    with open_cluster(settings) as (settings, cluster):
        yield from as_they_answer(settings, cluster, list(settings.experiment.lab.hosts))


def _concerned(lab: Lab, name: str) -> dict[str, Host]:
    def names(host: Host) -> set[str]:
        return {each.casefold() for each in (host.name, *(host.only or (device.id for device in host.devices)))}

    return {key: host for key, host in lab.hosts.items() if name.casefold() in names(host)} or lab.hosts


def described(cluster_desc: Path) -> list[Found]:
    """Return the devices in a Tenstorrent cluster descriptor, which may be of any machine."""
    from orchestrator.backends.tenstorrent import read_cluster_desc

    try:
        return [InventoryTaken(Inventory(cluster_desc.stem, tuple(read_cluster_desc(cluster_desc, cluster_desc.stem))))]
    except BackendError as error:
        raise InputError(str(error)) from None


def setup(lab_path: Path, *, torch: bool) -> Iterator[tuple[str, bool, str]]:
    """Set up each host that has `ssh`. As each finishes, yield its name, whether it succeeded, and a message."""
    from orchestrator.cluster.install import install

    hosts = [host for host in lab_of(lab_path).hosts.values() if host.ssh]
    if not hosts:
        raise InputError(f"{lab_path} has no host with `ssh`, so there is nothing to set up.")
    with ThreadPoolExecutor(MAX_SETUPS_AT_ONCE) as pool:
        names = {pool.submit(install, host, torch=torch): host.name for host in hosts}
        for future in as_completed(names):
            try:
                yield names[future], True, future.result()
            except HostDown as down:
                yield names[future], False, str(down)


def plan(
    given: Path | Document,
    lab: Path | None,
    overrides: Sequence[str],
    select: str | None,
    assumed: str | None,
    address: str | None,
    slurm: bool = False,
) -> LabPlan:
    source = Source(given, lab, overrides, joining=bool(address), nodes=job_nodes(slurm, address))
    check_assumed(source.experiment, assumed)
    Planner(source.experiment, select)  # refuses a matrix that is too large, before any host is asked
    experiment, found = take_inventory(source.experiment, address, select)
    planner = Planner(experiment, select)
    hosts = plan_found(planner, found, source.document)
    flashes = {host.inventory.host: planner.flashes(host, assumed) for host in hosts}
    experiment = experiment.with_collected(each for host in hosts for each in host.inventory.collected)
    refusals = []
    for each in (each for each in found if isinstance(each, InventoryTaken) and each.cordon_in_the_way):
        if flashes[name := each.inventory.host]:
            refusals.append(f"no flash will be made on {name}, since {each.cordon_in_the_way}")
            flashes[name] = []
    return LabPlan(
        experiment,
        hosts,
        flashes,
        [each for each in found if isinstance(each, Unreachable)],
        [*source.warnings, *refusals],
        list(planner.further_jobs(planner.inventories)),
    )


def plan_found(planner: Planner, found: Sequence[Found], document: Document) -> list[HostPlanned]:
    inventories = [each.inventory for each in found if isinstance(each, InventoryTaken)]
    planner.admit(inventories)
    hosts = [planner.plan(inventory) for inventory in inventories]
    if len(hosts) == len(planner.experiment.lab.hosts):
        planner.check_whole(hosts, document)
    return hosts


def check_assumed(experiment: Experiment, label: str | None) -> None:
    if label is not None and label not in experiment.firmware:
        hint = suggest(label, experiment.firmware) or "The experiment names no firmware."
        raise InputError(f"--assume-firmware {label}: there is no such label. {hint}")


def take_inventory(
    experiment: Experiment, address: str | None, select: str | None = None
) -> tuple[Experiment, list[Found]]:
    settings = new_settings(_NO_RUN, Path(), experiment, address, select)
    if not address and not any(settings.is_remote(host) for host in experiment.lab.hosts):
        return experiment, lab_inventories(settings, None)
    with open_cluster(settings) as (settings, cluster):
        return settings.experiment, lab_inventories(settings, cluster)
