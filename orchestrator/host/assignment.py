"""What a guard is told when it starts, and the messages that only it and its actor exchange."""

from dataclasses import dataclass, field

from orchestrator.model.device import Device, Inventory
from orchestrator.model.experiment import Experiment
from orchestrator.model.service import CordonChange


@dataclass(frozen=True)
class Assignment:
    run_id: str
    run_folder: str  # on the driver's machine; it names the holder of a lease
    experiment: Experiment
    host: str
    remote: bool = False  # the driver's files were shipped here
    device: Device | None = None  # None for a guard that only lists the host's devices
    inventory: Inventory | None = None
    spared: frozenset[str] = frozenset()  # devices that were handed over, which must not be opened
    address: str = "127.0.0.1"  # the address at which the run's other hosts reach this one
    collects: bool = False  # whether the inventory should list the suites' tests
    selection: str | None = None  # the `-k` expression, which limits where tests are collected
    cordon_change: CordonChange | None = None  # a cordon to set or lift while the inventory is taken
    secrets: dict[str, str] = field(default_factory=dict, repr=False)  # variables for every program, by name


@dataclass(frozen=True)
class TakeInventory:
    """Asks the guard to list its host's devices. The answer is InventoryTaken or Unreachable."""


@dataclass(frozen=True)
class Poll:
    """Tells the guard that the driver is alive, and asks for the running attempt's progress."""
