"""What `prepare` has made on each host, and where it has failed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.model.cell import short_hash
from orchestrator.model.records import PreparedRemoved, PrepareEnded, PrepareStarted


class Failure(NamedTuple):
    reason: str
    driver_number: int


@dataclass(slots=True, eq=False)
class Build:
    digest: str
    is_outdated: bool = False


class Builds:
    """The latest build of one command line on each host.

    Each host may get other bytes from the same source. But where a later driver gets new bytes, the source may have
    changed. Then the other builds are outdated, until their hosts have built again.
    """

    def __init__(self) -> None:
        self.on: dict[str, Build] = {}
        self._driver_number = 0  # of the driver that made the first build of today's source

    def add(self, host: str, digest: str, driver_number: int) -> None:
        before = self.on.get(host)
        catches_up = before is not None and before.is_outdated
        is_known = any(each.digest == digest and not each.is_outdated for each in self.on.values())
        if not (catches_up or is_known or driver_number == self._driver_number):
            self._driver_number = driver_number
            for each in self.on.values():
                each.is_outdated = True
        if before:
            before.is_outdated = before.digest != digest
        if not before or before.is_outdated:
            self.on[host] = Build(digest)


class PreparedFolders:
    def __init__(self) -> None:
        self.builds: dict[str, Builds] = defaultdict(Builds)  # by key. It outlasts the folders
        self.on_disk: dict[str, set[str]] = defaultdict(set)  # the keys on each host, including unfinished builds
        self.built: set[tuple[str, str]] = set()  # the host and key of each finished build
        self.failures: dict[tuple[str, str], Failure] = {}
        self.has_worked = False
        # A driver that resumes a stopped run accepts the failures so far. Once a run has ended, they are tried again.
        self.since_driver = 1
        self.scripts: dict[str, str] = {}  # the SHA-256 of each script of `prepare`, by its path

    @property
    def version(self) -> str:
        """Return a name for the scripts as they are now. A build that was made by others is made again."""
        return short_hash(" ".join(sorted(self.scripts.values())))

    def builds_of(self, key: str, hosts: Iterable[str]) -> tuple[Build, ...]:
        on = self.builds[key].on if key in self.builds else {}
        return tuple(on[host] for host in hosts if host in on)

    def scripts_seen(self, scripts: dict[str, str]) -> None:
        before, self.scripts = self.version, scripts or self.scripts
        if self.version != before:
            self.built.clear()
            self.failures.clear()

    def apply(self, record: PrepareStarted | PrepareEnded | PreparedRemoved, driver_number: int) -> None:
        match record:
            case PrepareStarted():
                self.on_disk[record.host].add(record.key)
            case PrepareEnded(failure=str(reason)):
                self.failures[record.host, record.key] = Failure(reason, driver_number)
                self.built.discard((record.host, record.key))
            case PrepareEnded():
                self.failures.pop((record.host, record.key), None)
                self.built.add((record.host, record.key))
                self.has_worked = True
                if record.digest:
                    self.builds[record.key].add(record.host, record.digest, driver_number)
            case PreparedRemoved():
                self.on_disk[record.host].difference_update(record.keys)
                self.built.difference_update((record.host, key) for key in record.keys)
