"""What passes between a running driver and other terminals: its state, and requests to stop."""

import contextlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestrator.results.folder import replace_in
from orchestrator.results.journal import writing

LIVE = "live.json"
REQUESTS = "stop-requests"


@dataclass(frozen=True)
class DeviceNow:
    host: str
    device: str
    board: str
    activity: str  # the running cell, or what the device waits for
    out: bool  # it has let its lease go, and takes no further part
    done: int | None = None
    iterations: int | None = None  # None unless an attempt runs
    cells_left: int = 0
    share: float = 0  # how much of the running attempt is done, by its iterations or its duration


@dataclass(frozen=True)
class Snapshot:
    name: str
    simulated: bool
    elapsed_s: float
    left_s: float | None
    counts: dict[str, int]  # of this driver's attempts, by status
    devices: list[DeviceNow] = field(default_factory=list)
    awaited_hosts: list[str] = field(default_factory=list)
    # Whether each device that `stop` asked for is free. A device is absent until that is known.
    handed_over: dict[str, bool] = field(default_factory=dict)
    least_left_s: float | None = None  # in place of `left_s`, while some of the cells owed can't be timed yet


@dataclass(frozen=True)
class StopRequest:
    device: str | None = None
    now: bool = False


def write_snapshot(folder: Path, snapshot: Snapshot) -> None:
    replace_in(folder, LIVE, json.dumps(snapshot, default=vars).encode())


def read_snapshot(folder: Path) -> Snapshot | None:
    with contextlib.suppress(OSError, ValueError):
        fields = json.loads((folder / LIVE).read_bytes())
        return Snapshot(**fields | {"devices": [DeviceNow(**each) for each in fields["devices"]]})
    return None


def request_stop(folder: Path, request: StopRequest) -> None:
    with writing(folder):
        replace_in(folder, f"{REQUESTS}/{os.urandom(8).hex()}.json", json.dumps(asdict(request)).encode())


def take_stop_requests(folder: Path) -> list[StopRequest]:
    requests = []
    for path in (folder / REQUESTS).glob("*.json"):
        requests.append(StopRequest(**json.loads(path.read_bytes())))
        path.unlink()
    return requests


def clear(folder: Path) -> None:
    take_stop_requests(folder)
    (folder / LIVE).unlink(missing_ok=True)
