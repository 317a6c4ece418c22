"""Each device's own limit along an axis, such as its lowest safe voltage at each clock."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.analysis.axes import Row
from orchestrator.judge.safe.frontier import Bound, Frontier


@dataclass(frozen=True)
class DeviceLimit:
    frontier: Frontier
    host: str
    device: str
    level: float | None
    bound: Bound
    inferred: bool  # a search has not run all of the device's cells at that level in full

    @property
    def place(self) -> dict[str, str | None]:
        """Return the host, the device, and the values of the axes that are held still."""
        return {"host": self.host, "device": self.device} | self.frontier.group

    def as_dict(self) -> Row:
        """Return the limit as JSON fields. An axis that is named like one of those fields gets `axis_` in front."""
        frontier = self.frontier
        own: Row = {"axis": frontier.axis, "direction": frontier.direction, "limit": frontier.value_at(self.level)}
        own |= {"bound": self.bound.value, "inferred": self.inferred}
        return {f"axis_{key}" if key in own else key: value for key, value in self.place.items()} | own


def device_limits(frontiers: Sequence[Frontier]) -> Iterator[DeviceLimit]:
    for frontier in frontiers:
        hosts = {cell.device: cell.host for cell in frontier.cells}
        guessed = {(cell.device, cell.level) for cell in frontier.cells if cell.inferred}
        for device, level in frontier.by_device.items():
            bound = frontier.device_bounds[device]
            yield DeviceLimit(frontier, hosts[device], device, level, bound, (device, level) in guessed)
