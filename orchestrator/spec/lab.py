"""The lab file, checked and turned into the model's `Lab`."""

import os
import socket
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Literal

from orchestrator.backends import AUTO, backend_class, candidates
from orchestrator.backends.base import BackendError
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.experiment import Command, Commands, Flaws, Host, Lab, ListedDevice, Stack
from orchestrator.model.placeholders import names_in
from orchestrator.model.vocabulary import DEVICE_PLACEHOLDERS
from orchestrator.spec.document import Document, Location
from orchestrator.spec.schema import DeviceSection, HostSection, LabFile, StackSection, validate


def implied_lab(*, joining: bool) -> Lab:
    """Return the lab to use when none is given: this machine, or no hosts yet if a joined cluster will name them."""
    name = socket.gethostname().partition(".")[0]
    return Lab({} if joining else {name: Host(name)}, implied=True)


def of_nodes(lab: Lab, nodes: Sequence[str]) -> Lab:
    """Return a lab of a Slurm job's nodes. Each node takes the settings of the lab's host of the same name."""
    if lab.hosts and not lab.implied and not lab.hosts.keys() & set(nodes):
        raise InputError(
            f"none of the lab's hosts is a node of this Slurm job. Name them as Slurm does: {', '.join(nodes[:8])}."
        )
    hosts = {name: replace(lab.hosts.get(name, Host(name)), ssh=None, slurm=True) for name in nodes}
    return replace(lab, hosts=hosts, implied=False)


def read_lab(document: Document, *, joining: bool = False) -> Lab:
    file = validate(LabFile, document)
    if not file.hosts and not (file.model_fields_set - {"hosts"}):
        raise document.error(("hosts",), "the lab has no hosts. Add one, or drop the lab to use this machine.")
    hosts = {name: _host(document, name, section) for name, section in file.hosts.items()}
    owners: dict[str, str] = {}
    for name, host in hosts.items():
        for index, device in enumerate(host.devices):
            if device.id in owners:
                message = f"{device.id!r} is also a device of {owners[device.id]}. Give each an id of its own."
                raise document.error(("hosts", name, "devices", index, "id"), message)
            owners[device.id] = name
    return replace(
        Lab(hosts) if hosts else implied_lab(joining=joining), head=file.head, ports=file.ports, tls=file.tls
    )


def backend_words(hosts: Iterable[Host], kind: Literal["placeholder", "axis", "option"]) -> set[str]:
    """Return the placeholder, axis or option names that any of these hosts' back ends may have."""
    names = {host.backend for host in hosts} or {AUTO}
    return {word for name in names for each in candidates(name) for word in getattr(each, f"{kind}_names")}


def check_placeholders(document: Document, location: Location, texts: Iterable[str], known: Collection[str]) -> None:
    for name in names_in(texts):
        if name not in known:
            hint = f"{suggest(name, sorted(known))} For the braces themselves, write {{{{{name}}}}}."
            raise document.error(location, f"{{{name}}} is no placeholder here. {hint}")


def read_stack(document: Document, location: Location, section: StackSection, hosts: Iterable[Host]) -> Stack:
    known = {*DEVICE_PLACEHOLDERS, *backend_words(hosts, "placeholder")}
    further = {"flash": {"bundle", "firmware"}, "triage": {"pid", "cell_id", "attempt", "workload", "out"}}
    folder, commands = str(document.folder), {}
    for name, argv in section.commands or ():
        if argv:
            check_placeholders(document, (*location, "commands", name), argv, known | further.get(name, set()))
            commands[name] = Command(tuple(argv), folder)
    check_placeholders(document, (*location, "env"), section.env.values(), known)
    check_placeholders(document, (*location, "wrap"), section.wrap or (), known)
    check_placeholders(document, (*location, "python"), [section.python or ""], DEVICE_PLACEHOLDERS)
    return Stack(
        python=Command((section.python,), folder) if section.python else None,
        wrap=Command(tuple(section.wrap), folder) if section.wrap else None,
        env=section.env,
        commands=Commands(**commands),
    )


def _host(document: Document, name: str, section: HostSection) -> Host:
    here: Location = ("hosts", name)
    backend = section.backend
    try:
        lists_devices = backend != AUTO and backend_class(backend).lists_devices
    except BackendError as error:
        raise document.error((*here, "backend"), str(error)) from None
    if section.devices and not lists_devices:
        message = f"the {backend} back end finds its devices itself. Add `backend: shell`, or choose with `only`."
        raise document.error((*here, "devices"), message)
    if not section.devices and lists_devices:
        raise document.error((*here, "backend"), f"the {backend} back end needs `devices: [{{id: A1, board: n300}}]`.")
    if section.ssh and (section.ssh.startswith("-") or " " in section.ssh):
        message = f"{section.ssh!r} is not a destination such as me@lab-25. Put flags in `ssh_options`."
        raise document.error((*here, "ssh"), message)
    bare = [Host(name, backend)]
    options = backend_words(bare, "option")
    for option in section.options:
        if option not in options:
            message = f"the {backend} back end has no option {option!r}. {suggest(option, sorted(options))}"
            raise document.error((*here, "options", option), message)
    if section.power_cycle_on == "driver":
        if not (command := section.commands and section.commands.power_cycle):
            raise document.error(
                (*here, "power_cycle_on"), "the host has no `power_cycle` among its `commands`. Add one."
            )
        check_placeholders(document, (*here, "commands", "power_cycle"), command, DEVICE_PLACEHOLDERS)
    ids = [device.id for device in section.devices]
    for index, chosen in enumerate(section.only or ()):
        if ids and chosen.casefold() not in map(str.casefold, ids):
            raise document.error((*here, "only", index), f"{chosen!r} is none of its devices. {suggest(chosen, ids)}")
    return Host(
        name=name,
        backend=backend,
        ssh=section.ssh,
        ssh_options=tuple(_resolved_option(document, option) for option in section.ssh_options or ()),
        folder=section.folder,
        setup_python=section.setup_python,
        stack=read_stack(document, here, section, bare),
        expect=section.expect,
        only=None if section.only is None else tuple(section.only),
        restore=section.restore,
        devices=tuple(_device(document, (*here, "devices", i), d, backend) for i, d in enumerate(section.devices)),
        options=section.options,
        reset_scope=section.reset_scope,
        power_cycle_on=section.power_cycle_on,
        secrets=tuple(section.secrets),
    )


def _resolved_option(document: Document, option: str) -> str:
    """Return the option's full path if it names a file beside the lab file, so `-F ssh_config` works anywhere."""
    return str(path) if os.path.isfile(path := document.folder / option) else option


def _device(document: Document, location: Location, section: DeviceSection, backend: str) -> ListedDevice:
    flaws = Flaws(**dict(section.flaws or ()))
    if section.flaws and backend != "simulated":
        raise document.error((*location, "flaws"), "only a simulated device has flaws to order.")
    if flaws.speed <= 0 or (flaws.noise_mv is not None and flaws.noise_mv <= 0) or not 0 <= flaws.corrupt_rate <= 1:
        raise document.error(
            (*location, "flaws"), "`speed` and `noise_mv` must be above 0, and `corrupt_rate` from 0 to 1."
        )
    versions = {name.casefold(): version for name, version in section.versions.items()}
    return ListedDevice(section.id, section.board, section.chips, section.max_grid, section.env, versions, flaws)
