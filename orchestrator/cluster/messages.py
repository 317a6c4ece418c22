"""What the driver and its hub tell each other, beside orders and events."""

from dataclasses import dataclass, replace

from orchestrator.host.assignment import Assignment
from orchestrator.model.device import Inventory
from orchestrator.model.experiment import Experiment
from orchestrator.model.service import CordonChange


@dataclass(frozen=True)
class ClusterSettings:
    run_id: str
    run_folder: str
    experiment: Experiment
    address: str | None  # the address of an existing cluster to join
    environ: dict[str, str]  # the user's environment, for workloads on this machine
    selection: str | None = None  # the `-k` of `run`
    cordon_change: CordonChange | None = None

    def is_remote(self, host: str) -> bool:
        return bool(self.address or self.experiment.lab.hosts[host].remote)

    def assignment(self, host: str, *, collects: bool = False) -> Assignment:
        secrets = {name: self.environ[name] for name in self.experiment.secrets_for(host)}
        plain = Assignment(self.run_id, self.run_folder, self.experiment, host, self.is_remote(host), secrets=secrets)
        return replace(plain, collects=collects, selection=self.selection, cordon_change=self.cordon_change)


@dataclass(frozen=True)
class Ready:
    hosts: tuple[str, ...]  # for a joined cluster, the name of each machine in it


@dataclass(frozen=True)
class CannotStart:
    reason: str


@dataclass(frozen=True)
class Connect:
    """Bring a remote host up. Answered by InventoryTaken or Unreachable."""

    host: str
    collects: bool = True  # whether to list the suites' tests. A host that is already planned has done that


@dataclass(frozen=True)
class Enroll:
    """Tells the hub that orders will follow for these devices."""

    inventory: Inventory


@dataclass(frozen=True)
class Spare:
    """This device was handed over, so listing the host's devices must not open it."""

    device: str


@dataclass(frozen=True)
class Tidy:
    """Nothing is running any more, so the files that were shipped to the hosts can go."""


class HostDown(Exception):
    def __init__(self, reason: str, *, bad_input: bool = False, host_lost: bool = True, log: str = "") -> None:
        super().__init__(reason)
        self.bad_input, self.host_lost, self.log = bad_input, host_lost, log


class NoAnswer(HostDown):
    """Raised when a login gets no answer at all, as opposed to a refusal."""
