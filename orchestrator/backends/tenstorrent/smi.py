"""Runs tt-smi, and the UMD that comes with it, on the given nodes and no others."""

import contextlib
import os
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.backends.base import BackendError, Completed, Runner, SetupFault, require_reset_done
from orchestrator.backends.tenstorrent.cards import Card, Topology
from orchestrator.backends.tenstorrent.descriptor import read_descriptor
from orchestrator.backends.tenstorrent.phrases import PHRASES
from orchestrator.backends.tenstorrent.snapshot import parse_snapshot
from orchestrator.backends.tenstorrent.sysfs import Node, Sysfs
from orchestrator.backends.tenstorrent.tool_failure import gist, succeeded
from orchestrator.model.experiment import Timeouts
from orchestrator.model.versions import compare_versions

LIMITS = Timeouts()
FIRST_WITH_UMD = "4.0.0"
FIRST_WITH_ADDRESSES = "4.2.0"  # in TT_VISIBLE_DEVICES; from then on a bare number is a rank, not a node
FIRST_WITH_PLAIN_FILE = "3.0.5"  # before it, -f without -s starts the text interface
ON_TERMINAL = [sys.executable, "-I", "-S", str(Path(__file__).with_name("on_terminal.py"))]

# Like tt-smi itself, this puts up with chips whose firmware differs, and with ethernet cores that have stopped.
WRITE_DESCRIPTOR = """
import sys, tt_umd
options = tt_umd.TopologyDiscoveryOptions()
for name in (
    "cmfw_mismatch_action", "eth_fw_mismatch_action", "eth_fw_heartbeat_failure", "unexpected_routing_firmware_config"
):
    if hasattr(options, name):
        setattr(options, name, options.Action.IGNORE)
tt_umd.TopologyDiscovery.create_cluster_descriptor(options).serialize_to_file(sys.argv[1])
"""
# The board's controller takes part in this reset, for which tt-smi has no flag. An empty list would mean every card.
RESET_HARDER = """
import sys
nodes = [int(number) for number in sys.argv[2].split(",")]
if sys.argv[1] == "umd":
    import tt_umd
    sys.exit(tt_umd.WarmReset.warm_reset(nodes, reset_m3=True) is False)
from tt_tools_common.reset_common.wh_reset import WHChipReset
WHChipReset().full_lds_reset(pci_interfaces=nodes, reset_m3=True)
"""


class Smi:
    """Runs tt-smi. Make one for each use, since each firmware label may put another tt-smi on the PATH."""

    def __init__(self, run: Runner, sysfs: Sysfs, *, bwrap: bool) -> None:
        self._run, self._sysfs, self._bwrap = run, sysfs, bwrap
        output = ask_tool(run, "tt-smi", "--version")
        match = re.search(r"^(?:tt.smi )?v?([0-9]+\.[0-9]+\.[0-9]+)\S*\s*$", output, re.MULTILINE)
        if not match or compare_versions(match[1], "3") < 0:
            raise SetupFault(f"tt-smi 3.0 or newer is needed, and --version printed {gist(output)!r}")
        self.version = match[1]

    @property
    def can_be_confined(self) -> bool:
        return self._bwrap or self._since(FIRST_WITH_ADDRESSES)

    @property
    def has_umd(self) -> bool:
        return self._since(FIRST_WITH_UMD)

    def snapshot(self, nodes: Sequence[Node]) -> list[Card]:
        return parse_snapshot(self.snapshot_text(nodes))

    def snapshot_text(self, nodes: Sequence[Node]) -> str:
        # To a file, not to the output that is logged: it holds other users' names and command lines.
        with _temporary_file("snapshot.json") as path:
            argv = ["tt-smi", *([] if self._since(FIRST_WITH_PLAIN_FILE) else ["-s"]), "-f", str(path)]
            output = self._call("tt-smi", argv, nodes, LIMITS.command_s)
            return path.read_text(errors="replace") if path.exists() else output

    def topology(self, nodes: Sequence[Node], search_path: str | None) -> Topology:
        if not self.has_umd:
            raise SetupFault(f"tt-smi {self.version} does not show cables")
        with _temporary_file("cluster_descriptor.yaml") as path:
            argv = [*_interpreter(search_path), "-c", WRITE_DESCRIPTOR, str(path)]
            self._call("UMD's discovery", argv, nodes, LIMITS.command_s)
            return read_descriptor(path)

    def reset(self, nodes: Sequence[Node]) -> None:
        """Reset these nodes and no others.

        tt-smi drops an address or a rank that matches nothing, and with no target left resets every card.
        Node numbers are never dropped, so they are the targets; TT_VISIBLE_DEVICES bounds the reset as well,
        should a number have passed to another card in the meantime.
        """
        prefix = "/dev/tenstorrent/" if self._since(FIRST_WITH_ADDRESSES) else ""
        argv = ["tt-smi", "-r", ",".join(f"{prefix}{node.number}" for node in nodes)]
        # UMD tells of most failures in warnings, which tt-smi turns off unless it prints to a terminal.
        self._reset("tt-smi -r", [*ON_TERMINAL, *argv] if self.has_umd else argv, nodes)

    def reset_harder(self, nodes: Sequence[Node], search_path: str | None) -> None:
        arguments = ["umd" if self.has_umd else "luwen", ",".join(str(node.number) for node in nodes)]
        self._reset("the reset with M3", [*_interpreter(search_path), "-c", RESET_HARDER, *arguments], nodes)

    def _reset(self, what: str, argv: list[str], nodes: Sequence[Node]) -> None:
        if not nodes:
            raise BackendError("no card of this device is on the PCIe bus, so there is nothing to reset")
        if self.has_umd and on_arm():
            raise SetupFault("on Arm, tt-smi -r does nothing: give `commands.reset` in the lab file")
        output = self._call(what, argv, nodes, LIMITS.reset_s)
        require_reset_done(PHRASES, f"{what} exited 0, but", output)

    def _since(self, version: str) -> bool:
        return compare_versions(self.version, version) >= 0

    def _call(self, what: str, argv: list[str], nodes: Sequence[Node], limit_s: float) -> str:
        completed = self._confined(argv, nodes, limit_s)
        # UMD passes over a node that it may not open, and then fails as it does for a card that has gone.
        for path in (self._sysfs.dev / str(node.number) for node in nodes if completed.code):
            if path.exists() and not os.access(path, os.R_OK | os.W_OK):
                raise SetupFault(f"{what} failed, and this user may not open {path}. Give it access to the cards")
        return succeeded(what, completed)

    def _confined(self, argv: list[str], nodes: Sequence[Node], limit_s: float) -> Completed:
        env = {"TT_LOGGER_LEVEL": "info"}  # the user's own level could hide a failure
        if self._since(FIRST_WITH_ADDRESSES):
            env["TT_VISIBLE_DEVICES"] = ",".join(node.address for node in nodes)
            return self._run(argv, limit_s=limit_s, env=env)
        if {node.address for node in self._sysfs.nodes()} <= {node.address for node in nodes}:
            return self._run(argv, limit_s=limit_s, env=env)
        if not self._bwrap:
            raise SetupFault(
                f"tt-smi {self.version} opens every card of the host, also those in use. "
                f"Install {FIRST_WITH_ADDRESSES} or newer, or set `options.pinning` in the lab file"
            )
        dev = self._sysfs.dev
        binds = [word for node in nodes for word in ("--dev-bind", *[str(dev / str(node.number))] * 2)]
        bwrap = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", str(dev), *binds]
        return self._run([*bwrap, *argv], limit_s=limit_s, env=env)


class UnconfinedSmi(Smi):
    """A tt-smi that may open every card, for a caller that has the whole host to itself."""

    def _confined(self, argv: list[str], nodes: Sequence[Node], limit_s: float) -> Completed:
        return super()._confined(argv, nodes if self.can_be_confined else self._sysfs.nodes(), limit_s)


def on_arm() -> bool:
    return platform.machine() == "aarch64"


def ask_tool(run: Runner, *argv: str) -> str:
    """Run a tool for its version or help. That opens no card, so any failure is a SetupFault."""
    try:
        return succeeded(" ".join(argv), run(list(argv), limit_s=LIMITS.command_s))
    except BackendError as error:
        raise SetupFault(str(error)) from None


@contextlib.contextmanager
def _temporary_file(name: str) -> Iterator[Path]:
    try:
        folder = tempfile.TemporaryDirectory(prefix="gridsoak-")
    except OSError as error:
        raise SetupFault(f"cannot make a temporary folder for tt-smi's output: {error.strerror}") from None
    with folder as path:
        yield Path(path, name)


def _interpreter(search_path: str | None) -> list[str]:
    """Return the command of tt-smi's own Python, which is the one sure to have tt_umd."""
    try:
        with open(shutil.which("tt-smi", path=search_path) or "", errors="replace") as script:
            first_line = script.readline(500)
    except OSError:
        first_line = ""
    return first_line[2:].split() if first_line.startswith("#!") and "python" in first_line else ["python3"]
