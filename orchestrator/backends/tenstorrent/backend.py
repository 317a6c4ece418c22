"""The back end: it finds a device's nodes afresh for every step, since a reset can renumber them."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from orchestrator.backends.base import Backend, BackendError, Pin
from orchestrator.backends.tenstorrent import flash, mock
from orchestrator.backends.tenstorrent.cards import ORIGIN, Card, predates_pinning
from orchestrator.backends.tenstorrent.degradation import Degradation
from orchestrator.backends.tenstorrent.discovery import read_topology
from orchestrator.backends.tenstorrent.grouping import OUTWARD, cards_of, devices_of
from orchestrator.backends.tenstorrent.options import TenstorrentOptions
from orchestrator.backends.tenstorrent.phrases import PHRASES
from orchestrator.backends.tenstorrent.pinning import PinTarget, inspector_port, make_pin
from orchestrator.backends.tenstorrent.smi import Smi, UnconfinedSmi, on_arm
from orchestrator.backends.tenstorrent.snapshot import read_sensors
from orchestrator.backends.tenstorrent.sysfs import Node, Sysfs, allowed
from orchestrator.model.device import Device, Sample, file_name
from orchestrator.workloads import ttnn_names

TURN = "tenstorrent-turn"  # a further lease, of all the devices that must not run side by side
HEARTBEAT_WAIT_S = 3.0  # it ticks at least twice a second
_SET_PINNING = "Set `options.pinning` in the lab file: see Old stacks in docs/tenstorrent.md"


class TenstorrentBackend(Backend):
    name = "tenstorrent"
    option_names = ("root", "cluster_desc", "pinning", "mock", "reset_first")
    placeholder_names = ("bdf", "node", "mesh", "inspector_port", "arch_yaml")
    axis_names = ("card", "chip")
    engine = "tenstorrent"
    further_builtins = ("memory", "link")
    packages = ("ttnn",)  # not preloaded: it reads the pin from the environment, and must not be forked
    reset_after_crash = True  # cores that a dead workload left running pass every check
    phrases = PHRASES

    _device_count = 0  # at the last discovery
    _running: str | None = None  # the firmware, as last read
    _cabled_after_all = False

    @cached_property
    def _options(self) -> TenstorrentOptions:
        return TenstorrentOptions.read(self.host)

    @cached_property
    def _sysfs(self) -> Sysfs:
        return Sysfs(self._options.root)

    @cached_property
    def _degradation(self) -> dict[str, Degradation]:
        return {}

    def present(self) -> bool:
        sysfs = Sysfs(Path(self.host.options.get("root", "/")))
        return "mock" in self.host.options or any(sysfs.dev.glob("[0-9]*")) or bool(sysfs.without_driver())

    def discover(self) -> list[Device]:
        if self._options.mock:
            return [mock.mock_device(self._options.mock, self.host.name)]
        topology = read_topology(self._sysfs, self._smi, self._options.cluster_desc, self._env, self.is_leased)
        devices = [replace(each, versions=self.versions(each)) for each in devices_of(topology, self.host.name)]
        self._device_count = len(devices)
        if fault := self._sysfs.hugepage_fault():
            devices = [replace(each, warnings=(*each.warnings, fault)) for each in devices]
        if len(devices) > 1 and (cause := self._why_turns()):
            warning = f"the devices of this host take turns, each waiting up to `timeouts.busy`: {cause}"
            return [replace(d, cards=(*d.locks, TURN), warnings=(*d.warnings, warning)) for d in devices]
        return devices

    def lost(self) -> dict[str, str]:
        host = self.host.name
        addresses = [] if self._options.mock or self.hidden_by() else self._sysfs.without_driver()
        return {f"{host}-{at}": f"the card at {at} of host {host} is on the bus, and has no driver" for at in addresses}

    def hidden_by(self) -> str | None:
        nodes = [] if self._options.mock else self._sysfs.nodes()
        hides = nodes and allowed(nodes, self._env.get("TT_VISIBLE_DEVICES")) != nodes
        return "TT_VISIBLE_DEVICES" if hides else None

    def unsupported(self, device: Device, params: Mapping[str, str], builtin: bool) -> str | None:
        try:
            PinTarget.read(device, params)
        except BackendError as error:
            return str(error)
        if builtin and "dtype" in params:
            return f"dtype {params['dtype']}: on Tenstorrent, each built-in has the formats of tt-metal's test"
        return super().unsupported(device, params, builtin)

    def unsupported_env(self, device: Device, env: Mapping[str, str]) -> str | None:
        staggers = any(env.get(name, "").strip("0 ") for name in ("TT_MM_STAGGER_VALUE", "TT_ENABLE_MATMUL_STAGGER"))
        if staggers and any(card.blackhole for card in cards_of(device)):
            return "only Wormhole's kernels can stagger: on Blackhole, tt-metal logs it as enabled and does nothing"
        return None

    def placeholders(self, device: Device, params: Mapping[str, str]) -> dict[str, str]:
        target = PinTarget.read(device, params)
        addresses = self._addresses(device, target.cards, params)
        values = {"bdf": ",".join(addresses), "mesh": target.mesh, "arch_yaml": target.arch_yaml}
        values["inspector_port"] = str(inspector_port(addresses))
        # An empty or stale number must never reach a command: `tt-smi -r ""` resets every card.
        if nodes := [] if device.simulated else self._nodes(target.cards):
            values["node"] = ",".join(str(node.number) for node in nodes)
        return values

    def pin(self, device: Device, params: Mapping[str, str]) -> Pin:
        target = PinTarget.read(device, params)
        addresses = self._addresses(device, target.cards, params)
        if params and not device.simulated:
            self._require_pinnable(device, addresses)
        # Beside the runs' folders, so that a later run finds its kernels built.
        folder = Path(self.scratch).parent / "tenstorrent" / file_name(device.id)
        return make_pin(target, addresses, folder, self._sysfs.dev, self._options.mock)

    def pin_all(self, devices: Sequence[Device], params: Mapping[str, str]) -> Pin:
        """With the first device's cache, logs and inspector."""
        cards = super().pin_all(devices, params).env["TT_VISIBLE_DEVICES"]
        return Pin(self.pin(devices[0], params).env | {"TT_VISIBLE_DEVICES": cards})

    def holders(self, device: Device) -> list[str]:
        if device.simulated:
            return []
        return self._sysfs.holders(self._sysfs.nodes() if TURN in device.cards else self._nodes(cards_of(device)))

    def check(self, device: Device) -> None:
        if device.simulated:
            return
        cards = self._identified_cards(device)
        nodes = self._all_nodes(cards)
        heartbeats = {node: node.heartbeat for node in nodes}
        smi = self._smi(device)
        found = self._read_back(smi, cards, nodes)
        deadline = time.monotonic() + HEARTBEAT_WAIT_S
        while stopped := [node for node, beat in heartbeats.items() if beat and beat == node.heartbeat]:
            if time.monotonic() > deadline:
                raise BackendError(f"the firmware's heartbeat has stopped at {stopped[0].address}")
            time.sleep(0.05)
        if "cabling" in device.details:
            try:
                self._cabled_after_all = bool(smi.topology(nodes, self._env.get("PATH")).outward)
            except BackendError:
                self._cabled_after_all = any(card.coordinates[:1] not in ((), (ORIGIN,)) for card in found)
            self._identified_cards(device)
        if len(cards) > 1 and smi.has_umd:
            with contextlib.suppress(BackendError):  # tt-smi has answered, so this says nothing of the cards
                up = {card.id: card.ethernet_links for card in smi.topology(nodes, self._env.get("PATH")).cards}
                found = [replace(card, ethernet_links=up.get(card.id)) for card in found]
        if faults := list(self._degradation.setdefault(device.id, Degradation(cards)).faults(found)):
            raise BackendError("; ".join(faults[:4]))

    def firmware(self, device: Device) -> str | None:
        if device.simulated:
            return None
        cards = cards_of(device)
        # Not from sysfs, which lacks the remote chips: a flash reaches those by a copy that can fail.
        found = self._read_back(self._smi(device), cards, self._all_nodes(cards))
        versions = {version or "unreadable" for card in found for version in card.firmwares}
        if len(versions) > 1 or "unreadable" in versions:
            raise BackendError(f"its chips report firmware {' and '.join(sorted(versions))}")
        (self._running,) = versions
        return self._running

    def versions(self, device: Device) -> dict[str, str]:
        driver = None if device.simulated else self._sysfs.driver
        return {"driver": driver} if driver else {}

    def reset(self, device: Device) -> bool:
        if device.simulated:
            return False
        self._smi(device).reset(self._nodes_to_reset(device))
        return True

    def resets_first(self, device: Device) -> bool:
        if device.simulated or not self._options.reset_first or OUTWARD in device.warnings:
            return False
        # A refused reset would quarantine a healthy device, so none is asked for where it would be refused.
        may_be_cabled = "cabling" in device.details and self._sysfs.holders(self._sysfs.nodes())
        return not may_be_cabled and (not on_arm() or bool(self.host.stack.commands.reset))

    def can_reset_harder(self, device: Device) -> bool:
        return not (device.simulated or on_arm() or any(card.galaxy for card in cards_of(device)))

    def reset_harder(self, device: Device) -> None:
        smi = self._smi(device)
        if not smi.has_umd and any(card.blackhole for card in cards_of(device)):
            raise BackendError(f"tt-smi {smi.version} has no stronger reset for a Blackhole")
        smi.reset_harder(self._nodes_to_reset(device), self._env.get("PATH"))

    def check_bundle(self, bundle: str, reports: str) -> None:
        flash.check_bundle(bundle, reports)
        # Said now, for once that firmware is written, it would stop every attempt.
        if self._device_count > 1 and self._options.pinning == "address" and predates_pinning(reports):
            raise BackendError(
                f"no stack that runs firmware {reports} can be pinned by address, and host {self.host.name} "
                f"has {self._device_count} devices. {_SET_PINNING}."
            )

    def flash_argv(self, devices: Sequence[Device], bundle: str | None, reports: str) -> list[str]:
        if self._options.mock:
            raise BackendError("ttnn's mock device has no firmware")
        if bundle is None:
            raise BackendError(f"firmware {reports} has no `bundle` to flash")
        cards = [card for device in devices for card in cards_of(device)]
        nodes, leased = self._sysfs.nodes(), self._all_nodes(cards)
        if foreign := [node for node in nodes if node not in leased]:
            raise BackendError(f"tt-flash would also write the card at {foreign[0].address}, which is not ours")
        flash.check_bundle(bundle, reports, {card.board for card in cards})
        running = [node.firmware for node in nodes]
        if None in running:  # the driver does not show the version of old firmware
            with contextlib.suppress(BackendError):
                running = [version for card in self._smi().snapshot(nodes) for version in card.firmwares]
        return flash.flash_argv(self.run, bundle, reports, running)

    def sample(self, device: Device) -> list[Sample]:
        if device.simulated:
            return []
        cards = cards_of(device)
        nodes = self._nodes(cards)
        if len(nodes) < sum(len(card.addresses) for card in cards):
            return []  # with one missing, the chips' numbers would shift
        samples = (node.sample(chip) for chip, node in enumerate(nodes))
        return [sample for sample in samples if sample != Sample(sample.chip)]

    def sample_idle(self, device: Device) -> list[Sample]:
        """tt-smi reaches a remote chip through the ethernet cores, which a running workload has the use of."""
        cards = [] if device.simulated else cards_of(device)
        nodes = self._all_nodes(cards)
        at = {node.address: card.id for card in cards for node in self._nodes([card])}
        remote = {card.id for card in cards if card.chips > len(card.addresses)}
        chips: list[tuple[str, str | None]] = [(at[node.address], node.address) for node in nodes]
        chips += [(card, None) for card, _ in chips if card in remote]
        # Under old firmware, the driver reads nothing even of a chip on PCIe.
        unread = [chip for chip in range(len(chips)) if chip >= len(nodes) or not nodes[chip].sample(chip).clock_mhz]
        found = read_sensors(self._smi(device).snapshot_text(nodes)) if unread else {}
        return [replace(found[chips[chip]], chip=chip) for chip in unread if chips[chip] in found]

    def _nodes_to_reset(self, device: Device) -> list[Node]:
        cards = self._identified_cards(device)
        if "cabling" in device.details and (holders := self._sysfs.holders(self._sysfs.nodes())):
            raise BackendError(f"not reset: it may be cabled to a card that is held by {holders[0]}")
        return self._nodes(cards)

    @property
    def _env(self) -> dict[str, str]:
        return os.environ | self.host.stack.env

    def _smi(self, device: Device | None = None) -> Smi:
        kind = UnconfinedSmi if device and TURN in device.cards else Smi
        return kind(self.run, self._sysfs, bwrap=self._options.pinning == "wrap")

    def _require_pinnable(self, device: Device, addresses: Sequence[str]) -> None:
        if fakes := ttnn_names.FAKE_DEVICE_VARIABLES & self._env.keys():
            raise BackendError(f"{min(fakes)} is set, so ttnn would not run on the card. Unset it")
        running = self._running or device.firmware
        others = [node for node in self._sysfs.nodes() if node.address not in addresses]
        if others and running and predates_pinning(running) and self._options.pinning == "address":
            raise BackendError(
                f"no stack that runs firmware {running} can be pinned by address, so the workload "
                f"could land on another card. {_SET_PINNING}"
            )

    def _why_turns(self) -> str | None:
        if self._options.pinning == "none":
            return "`options.pinning` is none"
        with contextlib.suppress(BackendError):  # the health check will say what is wrong with tt-smi
            if not (smi := self._smi()).can_be_confined:
                return f"tt-smi {smi.version} opens every card, which 4.2 and newer do not"
        return None

    def _nodes(self, cards: Sequence[Card]) -> list[Node]:
        """By board id; by slot only for a chip that gives none, being hung or on old firmware."""
        ids = {card.id for card in cards}
        slots = {address for card in cards for address in card.addresses}
        return [
            node
            for node in self._sysfs.nodes()
            if (serial in ids if (serial := node.serial) else node.address in slots)
        ]

    def _all_nodes(self, cards: Sequence[Card]) -> list[Node]:
        for card in cards:
            if len(self._nodes([card])) < len(card.addresses):
                raise BackendError(f"card {card.id}, last seen at {card.addresses[0]}, is not on the PCIe bus")
        return self._nodes(cards)

    def _addresses(self, device: Device, cards: Sequence[Card], params: Mapping[str, str]) -> list[str]:
        """Never empty. A lost card is no error for the lab's health and reset, which have no `params`."""
        if device.simulated:
            return [address for card in cards for address in card.addresses]
        if params:
            return [node.address for node in self._all_nodes(cards)]
        addresses = {node.address for node in self._nodes(cards)}
        lost = {address for card in cards if not self._nodes([card]) for address in card.addresses}
        if taken := [node for node in self._sysfs.nodes() if node.address in lost - addresses]:
            raise BackendError(f"the slot {taken[0].address} now holds another card, {taken[0].serial}")
        return sorted(addresses | lost)

    def _identified_cards(self, device: Device) -> list[Card]:
        cards = cards_of(device)
        if self._cabled_after_all or not all(card.identified for card in cards):
            fault = "is cabled to other cards" if self._cabled_after_all else "has no id"
            raise BackendError(f"it {fault}, which could not be read when the run was planned: start a new run")
        return cards

    def _read_back(self, smi: Smi, cards: Sequence[Card], nodes: Sequence[Node]) -> list[Card]:
        found = {card.id: card for card in smi.snapshot(nodes)}
        for card in cards:
            if card.id not in found:
                raise BackendError(f"tt-smi does not show card {card.id}, but {', '.join(found) or 'none'}")
            if (chips := found[card.id].chips) < card.chips:
                raise BackendError(f"only {chips} of the {card.chips} chips of card {card.id} can be reached")
        return [found[card.id] for card in cards]
