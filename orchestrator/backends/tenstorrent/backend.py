"""The back end: it finds a device's nodes afresh for every step, since a reset can renumber them."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from orchestrator.backends.base import Backend, BackendError, FlashProof, Pin, SetupFault
from orchestrator.backends.tenstorrent import flash, mock
from orchestrator.backends.tenstorrent.cards import ORIGIN, Card, needs_old_stack
from orchestrator.backends.tenstorrent.degradation import Degradation
from orchestrator.backends.tenstorrent.discovery import read_topology
from orchestrator.backends.tenstorrent.grouping import OUTWARD, cards_of, devices_of
from orchestrator.backends.tenstorrent.numbering import Chip, numbered_by_smi, numbered_by_ttnn
from orchestrator.backends.tenstorrent.options import TenstorrentOptions
from orchestrator.backends.tenstorrent.phrases import PHRASES
from orchestrator.backends.tenstorrent.pinning import PinTarget, inspector_port, make_pin
from orchestrator.backends.tenstorrent.reset_marker import ResetMarkers
from orchestrator.backends.tenstorrent.smi import Smi, UnconfinedSmi, on_arm
from orchestrator.backends.tenstorrent.snapshot import parse_snapshot, read_sensors
from orchestrator.backends.tenstorrent.sysfs import Node, Sysfs, allowed
from orchestrator.model.device import Device, Sample, file_name
from orchestrator.model.versions import compare_versions
from orchestrator.workloads import ttnn_names

TURN = "tenstorrent-turn"  # an extra lease, shared by all the devices that must not run side by side
HEARTBEAT_WAIT_S = 3.0  # the firmware's heartbeat ticks at least twice a second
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
    _last_read: Sequence[Card] = ()  # the cards as tt-smi last read them
    _runs_builtin = False  # as of the last attempt

    @cached_property
    def _options(self) -> TenstorrentOptions:
        return TenstorrentOptions.read(self.host)

    @cached_property
    def _sysfs(self) -> Sysfs:
        return Sysfs(self._options.root)

    @cached_property
    def _degradation(self) -> dict[str, Degradation]:
        return {}

    @cached_property
    def _markers(self) -> ResetMarkers:
        return ResetMarkers(self._sysfs)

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
        pin = make_pin(target, addresses, self._folder(device), self._sysfs.dev, self._options.mock)
        if not params or device.simulated:
            return pin
        if fakes := ttnn_names.FAKE_DEVICE_VARIABLES & self._env.keys():
            raise SetupFault(f"{min(fakes)} is set, so ttnn would not run on the card. Unset it")
        self._runs_builtin = "builtin" in params
        doubt = self._doubt_of_pin(device, addresses)
        if doubt and not self._runs_builtin:  # a built-in checks its own ttnn's version and decides itself
            raise SetupFault(doubt)
        chips = numbered_by_smi(target.cards, self._card_at(target.cards), self._last_read)
        notes = ttnn_names.chip_notes([chip.card for chip in chips.values()], "tt-smi")
        return replace(pin, engine_options=pin.engine_options | {"pin_doubt": doubt}, notes=notes)

    def pin_all(self, devices: Sequence[Device], params: Mapping[str, str]) -> Pin:
        """Return the pin for a job's devices, which uses the first device's cache, logs and inspector."""
        cards = super().pin_all(devices, params).env["TT_VISIBLE_DEVICES"]
        first = self.pin(devices[0], params)
        return Pin(first.env | {"TT_VISIBLE_DEVICES": cards}, notes=first.notes if len(devices) == 1 else {})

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
        smi, nodes = self._smi(device), self._nodes_to_reset(device)
        with self._markers.checking(nodes):
            smi.reset(nodes)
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
        try:
            smi, nodes = self._smi(device), self._nodes_to_reset(device)
            if not smi.has_umd and any(card.blackhole for card in cards_of(device)):
                raise BackendError(f"tt-smi {smi.version} has no stronger reset for a Blackhole")
            with self._markers.checking(nodes):
                smi.reset_harder(nodes, self._env.get("PATH"))
        except SetupFault as error:  # the plain resets have shown the card to be sick, and this must not clear it
            raise BackendError(str(error)) from None

    def try_tools(self) -> None:
        if not self._options.mock:
            self._smi()

    def check_bundle(self, bundle: str, reports: str) -> None:
        flash.check_bundle(bundle, reports)
        # Refuse now, because once that firmware is written, no attempt could run.
        if self._device_count > 1 and self._options.pinning == "address" and needs_old_stack(reports):
            raise SetupFault(
                f"firmware {reports} needs an old tt-smi, which cannot be pinned by address, and host "
                f"{self.host.name} has {self._device_count} devices. {_SET_PINNING}."
            )

    def flash_argv(self, devices: Sequence[Device], bundle: str | None, reports: str) -> list[str]:
        if self._options.mock:
            raise SetupFault("ttnn's mock device has no firmware")
        if bundle is None:
            raise SetupFault(f"firmware {reports} has no `bundle` to flash")
        cards = [card for device in devices for card in cards_of(device)]
        nodes, leased = self._sysfs.nodes(), self._all_nodes(cards)
        if foreign := [node for node in nodes if node not in leased]:
            raise SetupFault(f"tt-flash would also write the card at {foreign[0].address}, which is not ours")
        flash.check_bundle(bundle, reports, {card.board for card in cards})
        return flash.flash_argv(self.run, bundle, reports, self._versions_at(nodes).values())

    def flash_proofs(self, devices: Sequence[Device], reports: str, own_command: bool) -> list[FlashProof]:
        cards = [card for device in devices if not device.simulated for card in cards_of(device)]
        nodes, card_at = self._nodes(cards), self._card_at(cards)
        return [
            replace(
                flash.proof_of_reset(node, card_at[node.address], own_command),
                version_will_do=version is not None and compare_versions(version, reports) != 0,
            )
            for node, version in self._versions_at(nodes).items()
        ]

    def sample(self, device: Device) -> list[Sample]:
        if device.simulated:
            return []
        cards = cards_of(device)
        nodes = self._nodes(cards)
        if len(nodes) < sum(len(card.addresses) for card in cards):
            return []  # with one missing, the chips' numbers would shift
        numbers = {chip.address: number for number, chip in self._numbered(device, ()).items()}
        samples = (node.sample(numbers[node.address]) for node in nodes if node.address in numbers)
        return [sample for sample in samples if sample != Sample(sample.chip)]

    def sample_idle(self, device: Device) -> list[Sample]:
        """Read the chips that sysfs misses, by tt-smi. It needs the ethernet cores, which a running workload holds."""
        cards = [] if device.simulated else cards_of(device)
        nodes = self._all_nodes(cards)
        # Under old firmware, the driver reads nothing even of a chip on PCIe.
        sampled = {node.address for node in nodes if node.sample(0).clock_mhz}
        if len(sampled) >= sum(card.chips for card in cards):
            return []
        text = self._smi(device).snapshot_text(nodes)
        found, chips = read_sensors(text), self._numbered(device, parse_snapshot(text))
        return [
            replace(found[chip], chip=number)
            for number, chip in chips.items()
            if chip in found and chip.address not in sampled
        ]

    def _numbered(self, device: Device, read: Sequence[Card]) -> dict[int, Chip]:
        cards = cards_of(device)
        card_at, told = self._card_at(cards), self._folder(device) / ttnn_names.CHIP_CARDS_FILE
        by_ttnn = numbered_by_ttnn(cards, card_at, told) if self._runs_builtin else None
        return by_ttnn or numbered_by_smi(cards, card_at, read)

    def _card_at(self, cards: Sequence[Card]) -> dict[str, str]:
        return {node.address: card.id for card in cards for node in self._nodes([card])}

    def _folder(self, device: Device) -> Path:
        """Return the device's folder. It is beside the runs' folders, so that a later run finds its kernels built."""
        return Path(self.scratch).parent / "tenstorrent" / file_name(device.id)

    def _versions_at(self, nodes: Sequence[Node]) -> dict[Node, str | None]:
        running = {node: node.firmware for node in nodes}
        if None in running.values():  # the driver does not show the version of old firmware
            with contextlib.suppress(BackendError):
                cards = self._smi().snapshot(nodes)
                read = {at: version for c in cards for at, version in zip(c.addresses, c.firmwares, strict=False)}
                running = {node: read.get(node.address) for node in nodes}
        return running

    def _nodes_to_reset(self, device: Device) -> list[Node]:
        self._require_driver()
        cards = self._identified_cards(device)
        if "cabling" in device.details and (holders := self._sysfs.holders(self._sysfs.nodes())):
            raise SetupFault(f"not reset: it may be cabled to a card that is held by {holders[0]}")
        return self._nodes(cards)

    @property
    def _env(self) -> dict[str, str]:
        return os.environ | self.host.stack.env

    def _smi(self, device: Device | None = None) -> Smi:
        kind = UnconfinedSmi if device and TURN in device.cards else Smi
        return kind(self.run, self._sysfs, bwrap=self._options.pinning == "wrap")

    def _doubt_of_pin(self, device: Device, addresses: Sequence[str]) -> str | None:
        running = self._running or device.firmware
        others = [node for node in self._sysfs.nodes() if node.address not in addresses]
        if others and running and needs_old_stack(running) and self._options.pinning == "address":
            return (
                f"of the stacks that run firmware {running}, only ttnn 0.67.0 is known to take a pin, so the "
                f"workload could land on another card. {_SET_PINNING}"
            )
        return None

    def _why_turns(self) -> str | None:
        if self._options.pinning == "none":
            return "`options.pinning` is none"
        with contextlib.suppress(BackendError):  # the health check will say what is wrong with tt-smi
            if not (smi := self._smi()).can_be_confined:
                return f"tt-smi {smi.version} opens every card, which 4.2 and newer do not"
        return None

    def _nodes(self, cards: Sequence[Card]) -> list[Node]:
        """Return the cards' nodes, by board id, or by slot for a chip that gives no id (hung, or on old firmware)."""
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
                self._require_driver()
                raise BackendError(f"card {card.id}, last seen at {card.addresses[0]}, is not on the PCIe bus")
        return self._nodes(cards)

    def _require_driver(self) -> None:
        if not (self._sysfs.driver or self._sysfs.nodes()):
            raise SetupFault("the driver (tt-kmd) is not loaded, so no card can be asked. Load it")

    def _addresses(self, device: Device, cards: Sequence[Card], params: Mapping[str, str]) -> list[str]:
        """Return the cards' PCI addresses, never none.

        A lost card is an error for an attempt, but not for the lab's `health` and `reset`, which have no `params`.
        """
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
            raise SetupFault(f"it {fault}, which could not be read when the run was planned: start a new run")
        return cards

    def _read_back(self, smi: Smi, cards: Sequence[Card], nodes: Sequence[Node]) -> list[Card]:
        self._last_read = smi.snapshot(nodes)
        found = {card.id: card for card in self._last_read}
        for card in cards:
            if card.id not in found:
                raise BackendError(f"tt-smi does not show card {card.id}, but {', '.join(found) or 'none'}")
            if (chips := found[card.id].chips) < card.chips:
                raise BackendError(f"only {chips} of the {card.chips} chips of card {card.id} can be reached")
        return [found[card.id] for card in cards]
