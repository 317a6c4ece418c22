"""Runs tt-smi, and the UMD that comes with it, on the given nodes and no others."""

import platform
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from orchestrator.backends.base import BackendError, Completed, Runner
from orchestrator.backends.tenstorrent.cards import Card, Topology
from orchestrator.backends.tenstorrent.descriptor import read_descriptor
from orchestrator.backends.tenstorrent.snapshot import parse_snapshot
from orchestrator.backends.tenstorrent.sysfs import Node, Sysfs
from orchestrator.model.experiment import Timeouts
from orchestrator.model.versions import compare_versions

LIMITS = Timeouts()
FIRST_WITH_UMD = "4.0.0"
FIRST_WITH_ADDRESSES = "4.2.0"  # in TT_VISIBLE_DEVICES; from then on a bare number is a rank, not a node
FIRST_WITH_PLAIN_FILE = "3.0.5"  # before it, -f without -s starts the text interface

# Like tt-smi itself, this puts up with chips whose firmware differs.
WRITE_DESCRIPTOR = """
import sys, tt_umd
options = tt_umd.TopologyDiscoveryOptions()
for name in ("cmfw_mismatch_action", "eth_fw_mismatch_action", "unexpected_routing_firmware_config"):
    if hasattr(options, name):
        setattr(options, name, options.Action.IGNORE)
tt_umd.TopologyDiscovery.create_cluster_descriptor(options).serialize_to_file(sys.argv[1])
"""


class Smi:
    """Made for each use, since each firmware label may put another tt-smi on the PATH."""

    def __init__(self, run: Runner, sysfs: Sysfs, *, bwrap: bool) -> None:
        self._run, self._sysfs, self._bwrap = run, sysfs, bwrap
        output = succeeded("tt-smi --version", run(["tt-smi", "--version"], limit_s=LIMITS.command_s))
        match = re.search(r"^(?:tt.smi )?v?([0-9]+\.[0-9]+\.[0-9]+)\S*\s*$", output, re.MULTILINE)
        if not match or compare_versions(match[1], "3") < 0:
            raise BackendError(f"tt-smi 3.0 or newer is needed, and --version printed {_gist(output)!r}")
        self.version = match[1]

    @property
    def can_be_confined(self) -> bool:
        return self._bwrap or self._since(FIRST_WITH_ADDRESSES)

    def snapshot(self, nodes: Sequence[Node]) -> list[Card]:
        # To a file, not to the output that is logged: it holds other users' names and command lines.
        with tempfile.TemporaryDirectory(prefix="gridsoak-") as folder:
            path = Path(folder, "snapshot.json")
            argv = ["tt-smi", *([] if self._since(FIRST_WITH_PLAIN_FILE) else ["-s"]), "-f", str(path)]
            output = succeeded("tt-smi", self._confined(argv, nodes, LIMITS.command_s))
            return parse_snapshot(path.read_text(errors="replace") if path.exists() else output)

    def topology(self, nodes: Sequence[Node], search_path: str | None) -> Topology:
        if not self._since(FIRST_WITH_UMD):
            raise BackendError(f"tt-smi {self.version} does not show cables")
        with tempfile.TemporaryDirectory(prefix="gridsoak-") as folder:
            path = Path(folder, "cluster_descriptor.yaml")
            argv = [*_interpreter(search_path), "-c", WRITE_DESCRIPTOR, str(path)]
            succeeded("UMD's discovery", self._confined(argv, nodes, LIMITS.command_s))
            return read_descriptor(path)

    def reset(self, nodes: Sequence[Node]) -> None:
        """tt-smi drops an address or a rank that matches nothing, and with no target left resets every card.

        Node numbers are never dropped, so they are the targets; TT_VISIBLE_DEVICES bounds the reset as well,
        should a number have passed to another card in the meantime.
        """
        if not nodes:
            raise BackendError("no card of this device is on the PCIe bus, so there is nothing to reset")
        if self._since(FIRST_WITH_UMD) and platform.machine() == "aarch64":
            raise BackendError("on Arm, tt-smi -r does nothing: give `commands.reset` in the lab file")
        prefix = "/dev/tenstorrent/" if self._since(FIRST_WITH_ADDRESSES) else ""
        targets = ",".join(f"{prefix}{node.number}" for node in nodes)
        output = succeeded("tt-smi -r", self._confined(["tt-smi", "-r", targets], nodes, LIMITS.reset_s))
        # Both leave the exit code at 0, and a chip that hangs in compute would pass the check that follows.
        if failure := re.search(r"Reset failed|Error accessing board at PCI index [0-9]+", output):
            raise BackendError(f"tt-smi -r exited 0, but said {failure[0]!r}")

    def _since(self, version: str) -> bool:
        return compare_versions(self.version, version) >= 0

    def _confined(self, argv: list[str], nodes: Sequence[Node], limit_s: float) -> Completed:
        if self._since(FIRST_WITH_ADDRESSES):
            addresses = ",".join(node.address for node in nodes)
            return self._run(argv, limit_s=limit_s, env={"TT_VISIBLE_DEVICES": addresses})
        if {node.address for node in self._sysfs.nodes()} <= {node.address for node in nodes}:
            return self._run(argv, limit_s=limit_s)
        if not self._bwrap:
            raise BackendError(
                f"tt-smi {self.version} opens every card of the host, also those in use. "
                f"Install {FIRST_WITH_ADDRESSES} or newer, or set `options.pinning` in the lab file"
            )
        dev = self._sysfs.dev
        binds = [word for node in nodes for word in ("--dev-bind", *[str(dev / str(node.number))] * 2)]
        return self._run(["bwrap", "--dev-bind", "/", "/", "--tmpfs", str(dev), *binds, *argv], limit_s=limit_s)


class UnconfinedSmi(Smi):
    """For a caller that has the whole host to itself."""

    def _confined(self, argv: list[str], nodes: Sequence[Node], limit_s: float) -> Completed:
        return super()._confined(argv, nodes if self.can_be_confined else self._sysfs.nodes(), limit_s)


def succeeded(what: str, completed: Completed) -> str:
    if completed.code:
        raise BackendError(f"{what} exited with {completed.code}: {_gist(completed.output)}")
    return completed.output


def _gist(output: str) -> str:
    text = " ".join(output.split())
    return text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}"


def _interpreter(search_path: str | None) -> list[str]:
    """tt-smi's own Python, which is the one sure to have tt_umd."""
    try:
        with open(shutil.which("tt-smi", path=search_path) or "", errors="replace") as script:
            first_line = script.readline(500)
    except OSError:
        first_line = ""
    return first_line[2:].split() if first_line.startswith("#!") and "python" in first_line else ["python3"]
