"""What `prepare` has made on each host, and where it has failed."""

from collections import defaultdict
from typing import NamedTuple

from orchestrator.model.cell import short_hash
from orchestrator.model.records import PreparedRemoved, PrepareEnded, PrepareStarted


class Failure(NamedTuple):
    reason: str
    driver_number: int


class PreparedFolders:
    def __init__(self) -> None:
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
            case PreparedRemoved():
                self.on_disk[record.host].difference_update(record.keys)
                self.built.difference_update((record.host, key) for key in record.keys)
