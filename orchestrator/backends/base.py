"""What a back end is. Only `discover` must be written; the defaults suit hardware that lacks the rest."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeVar

from orchestrator.model.cell import Rating
from orchestrator.model.device import Device, Sample
from orchestrator.model.experiment import Host
from orchestrator.model.grid import Grid

T = TypeVar("T")


class BackendError(Exception):
    """The hardware or a vendor's tool did not do what was asked. The message is for the user."""


class SetupFault(BackendError):
    """The host's software or settings prevented access to the hardware, so nothing shows that it is faulty.

    No reset or power cycle follows, and no device fails for it.
    """


@dataclass(frozen=True)
class Completed:
    code: int
    output: str  # standard output and error together, colour codes dropped, the middle cut past 4 MiB


class Runner(Protocol):
    def __call__(self, argv: Sequence[str], *, limit_s: float, env: Mapping[str, str] | None = None) -> Completed:
        """Run a program with `env` added, and log it. BackendError if it can't start or passes its limit."""


@dataclass(frozen=True)
class Pin:
    """How a process is confined to one device."""

    env: dict[str, str] = field(default_factory=dict)
    cpus: tuple[int, ...] = ()
    engine_options: dict[str, Any] = field(default_factory=dict)  # for the built-in workloads, as JSON
    notes: dict[str, str] = field(default_factory=dict)  # for the attempt's row. The workload's own replace them
    default_env: dict[str, str] = field(default_factory=dict)  # the user's own variables override these, unlike `env`


@dataclass(frozen=True)
class FlashProof:
    """What a flash must have printed, for the firmware that it wrote to count as running."""

    pattern: str  # searched for in its whole output, colour codes dropped
    failure: str  # if the pattern is missing, the rest of a sentence that begins "a flash of LABEL"
    advice: str  # what to do about it, as a sentence with no full stop
    version_will_do: bool = False  # the flash changes the version, so reading back the new one proves it too


@dataclass(frozen=True)
class Phrases:
    """Patterns for what the vendor's software prints, whatever exit code follows."""

    hang: str | None = None  # in a workload's output: the runtime has given up waiting for the device
    unopened: str | None = None  # in a workload's output: the device is too stuck to be opened
    reset_failed: str | None = None  # in the output of a reset, the lab's own included
    reset_blocked: str | None = None  # in the output of the lab's reset: it did nothing, as the device is open
    reset_unsupported: str | None = None  # in the same output: it did nothing, as the device has no such reset


class Backend(ABC):
    """The base of every back end. Making one must touch no hardware: the driver makes one to call `unsupported`."""

    name: ClassVar[str]
    # The names that it adds to the files, which are checked against these before any host is reached:
    option_names: ClassVar[tuple[str, ...]] = ()  # under a host's `options`
    placeholder_names: ClassVar[tuple[str, ...]] = ()
    axis_names: ClassVar[tuple[str, ...]] = ()  # the axes that it reads from `params`
    lists_devices: ClassVar[bool] = False  # the lab file gives its `devices`

    engine: ClassVar[str | None] = None  # the module whose `open_engine` runs the built-ins
    further_builtins: ClassVar[tuple[str, ...]] = ()  # which of memory, link and all_reduce its engine has
    engine_needs: ClassVar[tuple[str, ...]] = ()  # packages that `lab setup` copies to a host that has no `python`
    preload: ClassVar[tuple[str, ...]] = ()  # the engine's imports that are safe before a fork
    packages: ClassVar[tuple[str, ...]] = ()  # packages whose versions in the workloads' Python are recorded
    sample_period_s: ClassVar[float] = 1.0
    shared: ClassVar[bool] = True  # False where each run has devices of its own, and so leases of its own
    counts_errors: ClassVar[bool] = False  # its samples count errors, so one is taken before and after each attempt
    reset_after_crash: ClassVar[bool] = False  # a workload that dies can leave harm that `check` does not see
    phrases: ClassVar[Phrases] = Phrases()

    def __init__(self, host: Host, run: Runner, scratch: str) -> None:
        self.host = host
        self.run = run
        self.scratch = scratch  # this run's folder on the host; it may not exist yet
        self.is_leased: Callable[[str], bool] = lambda card_id: False  # whether any run has the card; set by the host
        self.lab_hosts: Sequence[Host] = (host,)  # all the lab's hosts, for simulating links; set by the host

    def present(self) -> bool:
        """Return whether `backend: auto` should choose this back end."""
        return False

    @abstractmethod
    def discover(self) -> list[Device]:
        """Return every device of the host, without disturbing one that is in use."""

    def lost(self) -> dict[str, str]:
        """After `discover`, return the devices that should have answered and did not: a sentence for each, by name."""
        return {}

    def hidden_by(self) -> str | None:
        """Return what keeps `discover` from seeing the whole host, or None. Such a host is never flashed."""
        return None

    def unsupported(self, device: Device, params: Mapping[str, str], builtin: bool) -> str | None:
        """Return why a cell can never run on this device, or None. This runs on the driver: use only the arguments."""
        if builtin and self.engine is None:
            return f"the {self.name} back end has no built-in workloads: give a command or a function"
        if device.max_grid and "grid" in params and not Grid.parse(params["grid"]).fits(device.max_grid):
            return f"grid {params['grid']} does not fit the device's {device.max_grid}"
        return None

    def unsupported_env(self, device: Device, env: Mapping[str, str]) -> str | None:
        """Return why a cell can never run with the variables that the files set for it, or None. See `unsupported`."""
        return None

    def placeholders(self, device: Device, params: Mapping[str, str]) -> dict[str, str]:
        """Return the current value of each of `placeholder_names`."""
        return {}

    def pin(self, device: Device, params: Mapping[str, str]) -> Pin:
        """Return how to confine a process to the device. Called before every attempt, with the job's `params`."""
        return Pin()

    def pin_all(self, devices: Sequence[Device], params: Mapping[str, str]) -> Pin:
        """Return the pin for a job's devices on this host. By default, each variable's values are joined by commas."""
        pins = [self.pin(device, params) for device in devices]
        names = dict.fromkeys(name for pin in pins for name in pin.env)
        env = {name: ",".join(dict.fromkeys(pin.env[name] for pin in pins if name in pin.env)) for name in names}
        return Pin(env, tuple(cpu for pin in pins for cpu in pin.cpus), default_env=pins[0].default_env)

    def ratings(self, device: Device, params: Mapping[str, str]) -> dict[str, Rating]:
        """Return, by metric, what the device should reach in the built-in `params["builtin"]`.

        Asked at each attempt.
        """
        return {}

    def holders(self, device: Device) -> list[str]:
        """Return the processes that have the device open. Asked only while gridsoak runs nothing on it."""
        return []

    def check(self, device: Device) -> None:
        """Raise BackendError unless the same hardware answers, and all of it."""
        return

    def firmware(self, device: Device) -> str | None:
        """Return the running firmware's version, or None if there is none. Raise BackendError if it can't be read."""
        return None

    def versions(self, device: Device) -> dict[str, str]:
        """Return the current versions: that of the "driver", and any others."""
        return device.versions

    def reset(self, device: Device) -> bool:
        """Reset this device and no other, and return True. Return False if the back end never resets."""
        return False

    def resets_first(self, device: Device) -> bool:
        """Return whether to reset the device before a run's first cell, and after another user's process has had it."""
        return False

    def can_reset_harder(self, device: Device) -> bool:
        return False

    def reset_harder(self, device: Device) -> None:
        """Make a stronger reset. It is tried once, if `can_reset_harder`, after `reset` has failed repeatedly."""
        raise BackendError(f"the {self.name} back end has no stronger reset")

    def try_tools(self) -> None:
        """Raise SetupFault where a tool that `check` needs does not start. Asked for each label before a flash."""
        return

    def check_bundle(self, bundle: str, reports: str) -> None:
        """Raise BackendError where the file is not the firmware that its label says."""
        return

    def flash_argv(self, devices: Sequence[Device], bundle: str | None, reports: str) -> list[str]:
        """Return the command that flashes the host. The caller runs it, shielded from signals."""
        raise BackendError(f"the {self.name} back end cannot flash: give `commands.flash` in the lab file")

    def flash_proofs(self, devices: Sequence[Device], reports: str, own_command: bool) -> list[FlashProof]:
        """Return what the output of a flash must show. If a proof is missing from it, the host is blocked.

        This is asked before every flash. `own_command` says that the lab's own command will make it.
        """
        return []

    def sample(self, device: Device) -> list[Sample]:
        """Read the sensors under load. This is called from a thread of its own, and must not use `run`."""
        return []

    def sample_idle(self, device: Device) -> list[Sample]:
        """After an attempt has passed, read the sensors that could not be read without disturbing it."""
        return []


def require_reset_done(phrases: Phrases, what: str, output: str) -> None:
    """Raise BackendError if a reset's output says that it failed. A hung chip would pass the check that follows."""
    if phrases.reset_failed and (failure := re.search(phrases.reset_failed, output)):
        raise BackendError(f"{what} said {failure[0]!r}")


def within(limit_s: float, what: str, call: Callable[[], T]) -> T:
    """Return `call()`, or raise BackendError after `limit_s`. A stuck call blocks only its own thread."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return future.result(limit_s)
    except TimeoutError:
        raise BackendError(f"{what} did not answer within {limit_s:g} s") from None
