"""A run's private folder on a host: shipped files, and the last outcome, which the driver may not have received."""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.files import make_state_root, replace_file, state_root
from orchestrator.host.artifacts import OutFolder
from orchestrator.model.cell import Link, Measurement, Outcome, PatternProblem, Problem, Rating, ToolResult, Trace
from orchestrator.model.device import file_name
from orchestrator.model.status import Status
from orchestrator.model.untrusted import checked

Shipment = Mapping[str, tuple[bytes | None, int]]  # by the driver's path: content (None for a folder), mode


class Scratch:
    def __init__(self, run_id: str, host: str) -> None:
        self._private = state_root() / f"gridsoak-{os.getuid()}"
        self.path = self._private / f"{run_id}-{file_name(host)}"
        self.files_root = str(self.path / "files")
        self.prepared = self._private / "prepared" / self.path.name  # it has a folder for each run of `prepare`
        self._aside, self._host = self._private / "kept" / run_id, host
        self._kept_before = 0  # how many earlier outcomes are kept for this guard's device

    def create(self) -> None:
        make_state_root()
        self._private.mkdir(mode=0o700, exist_ok=True)
        if self._private.lstat().st_uid != os.getuid():  # code is run from here
            raise PermissionError(f"{self._private} belongs to another user")
        self.path.mkdir(exist_ok=True)

    def unpack(self, shipment: Shipment) -> None:
        self.create()
        for name, (content, mode) in shipment.items():
            path = Path(self.files_root + name)
            (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
            if content is not None:
                replace_file(path, content, mode)  # never in place: a flash may be reading its bundle

    @contextlib.contextmanager
    def in_use(self, kind: int = fcntl.LOCK_SH) -> Iterator[int]:
        """Yield a locked descriptor. The shipped files are not removed for as long as any process has it."""
        self.create()
        fd = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(fd, kind)
            yield fd
        finally:
            os.close(fd)

    def remove(self, shipped: Iterable[str]) -> None:
        """Remove the shipped files, unless a flash may be reading them. What a workload wrote beside them stays."""
        with contextlib.suppress(OSError, RecursionError), self.in_use(fcntl.LOCK_EX | fcntl.LOCK_NB):
            self._remove(shipped)

    def _remove(self, shipped: Iterable[str]) -> None:
        for name in shipped:
            with contextlib.suppress(OSError):
                os.unlink(self.files_root + name)
        for folder, _, _ in os.walk(self.path, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    def keep(self, device: str, outcome: Outcome, log: str) -> None:
        """Save a device's latest outcome and log.

        One is enough: the driver journals each before it launches the next.
        """
        content = json.dumps([outcome, log], default=_fields).encode()
        with contextlib.suppress(OSError):  # a full disk must not stop the answer that is about to be sent
            if not os.path.isdir(self.path):
                self.path.mkdir(exist_ok=True)
            if outcome.status not in (Status.PASSED, Status.UNSUPPORTED):
                replace_file(self._kept(device), content, 0o600, sync=True)
                return
            # Write a pass in place, which is much cheaper. If a crash tears the file, the cell is merely run again.
            with open(os.open(self._kept(device), os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file:
                file.truncate(file.write(content))

    def keep_for_longer(self, device: str) -> None:
        """Set the saved outcome aside, because the guard goes on to a further test before the driver has it."""
        with contextlib.suppress(OSError):
            if not self._kept_before:
                self._before(device).mkdir(exist_ok=True)
            self._kept(device).rename(self._before(device) / f"{self._kept_before:06}")
            self._kept_before += 1

    def kept_before(self, device: str) -> tuple[tuple[Outcome, str], ...]:
        found = map(self._read, sorted(self._before(device).glob("*")))
        return tuple((outcome, log) for outcome, log in found if outcome)

    def forget_those_before(self, device: str) -> None:
        self._kept_before = 0
        if os.path.isdir(self._before(device)):
            shutil.rmtree(self._before(device), ignore_errors=True)

    def kept(self, device: str) -> tuple[Outcome | None, str]:
        return self._read(self._kept(device))

    def _read(self, path: Path) -> tuple[Outcome | None, str]:
        try:
            found, log = json.loads(path.read_bytes())
        except (OSError, ValueError):  # none, or torn by a crash of the host
            return None, ""
        found["status"] = Status(found["status"])
        found["measurements"] = tuple(
            Measurement(**each | {"rating": each.get("rating") and Rating(**each["rating"])})
            for each in found["measurements"]
        )
        found["results"] = tuple(
            ToolResult(**each | {"status": Status(each["status"])}) for each in found.get("results", ())
        )
        found["faulty_chips"] = tuple(found["faulty_chips"])
        found["traces"] = tuple(
            Trace(**each | {"values": tuple(each["values"]), "seconds": tuple(each["seconds"])})
            for each in found.get("traces", ())
        )
        found["pattern_problems"] = tuple(
            PatternProblem(each["key"], Problem(each["problem"]), each["example"])
            for each in found.get("pattern_problems", ())
        )
        found["digests"] = tuple(found.get("digests", ()))
        found["links"] = tuple(Link(**each) for each in found.get("links", ()))
        return checked(Outcome(**found)), log

    def prepared_note(self, key: str) -> Path:
        return self.prepared / f"{key}.note"

    def out(self, device: str) -> OutFolder:
        return OutFolder(self.path / f"{file_name(device)}.out", self._aside / file_name(device), self._host)

    def forget(self, device: str) -> None:
        self.out(device).clear()
        self._kept(device).unlink(missing_ok=True)
        self.forget_those_before(device)
        self.tidy()

    def tidy(self) -> None:
        """Remove the run's folder if it is empty."""
        with contextlib.suppress(OSError):
            self.path.rmdir()

    def _before(self, device: str) -> Path:
        return _path_in(self.path, device, "outcomes")

    def _kept(self, device: str) -> Path:
        return _path_in(self.path, device, "outcome")


@cache  # every attempt needs these, and pathlib takes longer to make a path than the kernel to look it up
def _path_in(folder: Path, device: str, suffix: str) -> Path:
    return folder / f"{file_name(device)}.{suffix}"


def _fields(instance: Any) -> dict[str, Any]:
    return {name: getattr(instance, name) for name in instance.__dataclass_fields__}
