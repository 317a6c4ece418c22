"""The names, ids and addresses of the machines that an export is not about, and taking them out of text."""

import contextlib
import ipaddress
import json
import re
import socket
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import quote

from orchestrator.model.device import Device, file_name
from orchestrator.model.experiment import Host
from orchestrator.results.history import History

ADDRESS = "[address]"
LONG_CHARS = 8  # a name this long with a digit in it won't appear inside another word by chance
# A name may follow a colour, or an escape such as \n or %2F, which end in a letter or a digit.
_START = r"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%[0-9a-f]{2})|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)|(?<=[\[;]\d{3}m)|(?<=\[[mk]))"
_TOO_SHORT = re.compile(r".|\d{1,4}")
_IPV4 = r"(?<!\d)(?<!\d\.)(?:\d{1,3}\.){3}\d{1,3}(?!\.?\d)"
_IPV6 = r"(?<![\w:])(?=[a-f:]*\d)(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}(?![\w:]|\.\d)"
_UUID = re.compile(r"GPU-((\w{8})-[\w-]{27})")
_SET_FROM = re.compile(r"(cordoned by [^\s@]+)@[\w.-]+")  # the machine at which somebody typed `cordon`
_JUMP = re.compile(r"(?:-J|(?i:proxyjump)[= ])\s*(\S+)")  # among the options of ssh
_REAL_NAME = re.compile(r"(?:hostname|hostkeyalias)[= ]\s*(\S+)", re.IGNORECASE)


class OtherNames:
    """Each other host and device gets a number, so that a reader can still tell them apart."""

    def __init__(self, history: History, hosts: Collection[str], words: Iterable[str], versions: Iterable[str]) -> None:
        """Collect the names to hide.

        `words` also have another meaning in the export. `versions` are kept, even if they look like IP addresses.
        """
        lab, own = history.created.experiment.lab, set[str]()
        stand_ins = {name: "a-jump-host" for host in lab.hosts.values() for name in _in_options(host, _JUMP)}
        others = [host for host in lab.hosts.values() if host.name not in hosts]
        for number, host in enumerate(others, 1):
            stand_ins |= dict.fromkeys(_host_names(host), f"other-host-{number}")
            for place, names in enumerate(_names_by_device(history, host), 1):
                stand_ins |= dict.fromkeys(names, f"other-device-{number}-{place}")
        for host in (lab.hosts[name] for name in hosts):
            own.update(_host_names(host), *_names_by_device(history, host))
        of_driver = [*_names_in_target(lab.head or ""), *_names_in_target(history.created.address or "")]
        if all(lab.hosts[name].remote for name in hosts):
            of_driver += _names_in_target(socket.gethostname())
        stand_ins = dict.fromkeys(set(of_driver) - {"auto"}, "the-driver") | stand_ins

        self._own = {each.lower() for name in own for each in _spellings(name)}
        self._stand_ins = {each.lower(): new for name, new in stand_ins.items() for each in _spellings(name)}
        self._stand_ins = {name: new for name, new in self._stand_ins.items() if name not in self._own}
        # In running text these can't be told from a count, a flag or a word of the export's own.
        kept = {word.lower() for word in words}
        self.ambiguous = {name for name in self._stand_ins if name in kept or _TOO_SHORT.fullmatch(name)}
        self._versions = {found for version in versions for found in re.findall(_IPV4, version)}
        self._in_text = _pattern((self._stand_ins.keys() - self.ambiguous) | self._own)
        self._in_names = _pattern(self._stand_ins.keys() | self._own)

    def hide(self, text: str) -> str:
        text = self._in_text.sub(self._stand_in, _SET_FROM.sub(r"\1", text))
        return (
            re.sub(f"{_IPV6}|{_IPV4}", self._address, text, flags=re.IGNORECASE) if "." in text or ":" in text else text
        )

    def hide_names(self, names: str) -> str:
        """Replace other machines' names in text that holds nothing but names, such as a job's members."""
        return self._in_names.sub(self._stand_in, names)

    def _stand_in(self, found: re.Match[str]) -> str:
        name = found[0].lower()
        return found[0] if name in self._own else self._stand_ins.get(name, "other-machine")

    def _address(self, found: re.Match[str]) -> str:
        """Hide an IP address unless it is known to be harmless, since the run does not know every host's addresses."""
        with contextlib.suppress(ValueError):
            address = ipaddress.ip_address(found[0])
            if not (address.is_loopback or address.is_unspecified or found[0] in self._versions | self._own):
                return ADDRESS
        return found[0]


def _pattern(names: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for these names, longest first, so that h3 is not found in h3-b.

    For the same reason, callers include the export's own names.
    """
    by_start: dict[str, list[str]] = {}
    for name in sorted(filter(None, names), key=len, reverse=True):
        # Starting with a literal character, and looking behind only after it, is many times quicker.
        by_start.setdefault(name[0], []).append(_pattern_for_rest(name))
    return re.compile(
        "|".join(f"{re.escape(first)}(?:{'|'.join(rests)})" for first, rests in by_start.items()) or "(?!)",
        re.IGNORECASE,
    )


def _pattern_for_rest(name: str) -> str:
    """Return the pattern for all of a name but its first character, with the checks of what surrounds the name."""
    has_digit, is_hex = bool(re.search(r"\d", name)), bool(re.fullmatch(r"[0-9a-f]+", name))
    is_distinct = has_digit and (len(name) >= LONG_CHARS or (len(name) > 4 and not is_hex))
    start = r"(?<!\d)" if name[0].isdigit() and not is_hex else ""
    if not is_distinct:
        start, end = _START, r"(?![^\W_])" if is_hex or has_digit else r"(?![^\W\d_])"
    else:
        end = r"(?!\d)" if name[-1].isdigit() and not is_hex else ""
    return f"{f'(?<={start}.)' if start else ''}{re.escape(name[1:])}{end}"


def _spellings(name: str) -> set[str]:
    """Return the ways in which a name may be spelt: in a folder's name, in JSON, in a URL and in a variable's name."""
    found = {name, file_name(name), json.dumps(name)[1:-1], quote(name, safe=""), re.sub(r"[-.:]", "_", name)}
    if name.startswith("GPU-") and len(bare := name.removeprefix("GPU-")) >= LONG_CHARS:
        found.add(bare)
    if uuid := _UUID.fullmatch(name):
        found |= {uuid[1].replace("-", ""), f"GPU-{uuid[2]}"}
    return found | ({name.lstrip("0")} if len(name.lstrip("0")) >= LONG_CHARS else set())


def _host_names(host: Host) -> list[str]:
    return [host.name, *_names_in_target(host.name), *_names_in_target(host.ssh or ""), *_in_options(host, _REAL_NAME)]


def _in_options(host: Host, option: re.Pattern[str]) -> list[str]:
    targets = ",".join(option.findall(" ".join(host.ssh_options))).split(",")
    return [name for target in targets for name in _names_in_target(target)]


def _names_in_target(target: str) -> list[str]:
    """Return the machine's names in an SSH target: node.example.org and node for ssh://user@node.example.org:22."""
    machine = re.sub(r"^([^:]*):\d+$|^\[(.*)\].*", r"\1\2", target.rpartition("://")[2].rpartition("@")[2])
    if machine in ("", "localhost", "127.0.0.1"):
        return []
    return [machine] if re.fullmatch(r"[\d.]+", machine) else [machine, machine.partition(".")[0]]


def _names_by_device(history: History, host: Host) -> Iterator[list[str]]:
    """Yield all the names of each device that the host has, has had, or was meant to have."""
    inventory = history.inventories.get(host.name)
    found = [each.device for each in history.devices.values() if each.device.host == host.name]
    found += [*inventory.devices, *inventory.left_out] if inventory else []
    by_id = {name: [name] for name in (*(each.id for each in host.devices), *(host.only or ()))}
    by_id |= {name: [name] for name in (inventory.lost if inventory else ())}
    return iter((by_id | {device.id: _device_names(device) for device in found}).values())


def _device_names(device: Device) -> list[str]:
    serials = (value for key, value in device.details.items() if re.search(r"serial|uuid|guid|\bmac\b", key.lower()))
    return [device.id, *device.cards, *(part.id for part in device.parts), *serials]
