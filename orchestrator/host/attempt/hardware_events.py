"""The ECC errors, Xids and link widths in an attempt's samples. They can fail it, so they go into its outcome."""

from collections import deque

from orchestrator.model.cell import Link
from orchestrator.model.device import Sample
from orchestrator.model.plural import count
from orchestrator.model.status import FAILURES, Status
from orchestrator.model.xid import name_xid, of_hardware

LINK_READINGS = 8  # the best of this many last readings counts, since a link may idle between two loads


class HardwareEvents:
    def __init__(self) -> None:
        # The fault that a health check found, after the error counters could not be read.
        self.failed_check: str | None = None
        self.faulty_members: set[str | None] = set()  # by `Sample.member`, where None is the guard's own device
        self._uncorrected = 0
        self._xids: frozenset[int] = frozenset()
        self._links: dict[int | None, deque[tuple[int, int]]] = {}

    def add(self, sample: Sample) -> None:
        self._uncorrected += sample.ecc_uncorrected or 0
        self._xids = self._xids.union(sample.xids or ())
        if sample.ecc_uncorrected or of_hardware(sample.xids or ()):
            self.faulty_members.add(sample.member)
        if sample.pcie_width and not sample.member:
            readings = self._links.setdefault(sample.chip, deque(maxlen=LINK_READINGS))
            readings.append((sample.pcie_width, sample.pcie_generation or 0))

    @property
    def faulty(self) -> bool:
        return bool(self.failed_check or self._uncorrected or of_hardware(self._xids))

    def links(self) -> tuple[Link, ...]:
        best = {chip: max(readings.copy()) for chip, readings in self._links.copy().items()}
        return tuple(Link(width, generation or None, chip) for chip, (width, generation) in best.items())

    def describe(self) -> str:
        found = [count(self._uncorrected, "uncorrected ECC error")] if self._uncorrected else []
        found += map(name_xid, sorted(self._xids))
        logged = f"the device logged {', '.join(found)}" if found else None
        return "; ".join(filter(None, (logged, self.failed_check)))

    def apply_to(self, status: Status, reason: str | None) -> tuple[Status, str | None]:
        """Add the logged events to a status and its reason. A hardware error fails the attempt, however it ended."""
        if not self.faulty:
            return status, "; ".join(filter(None, (reason, self.describe()))) or None
        return status if status in FAILURES else Status.CRASHED, "; ".join(filter(None, (self.describe(), reason)))
