"""When a driver must stop, to end on time."""

import math

from orchestrator.workloads import units

LEAD_SHARE, MAX_LEAD_S = 0.05, 30.0  # how long before the end attempts are asked to stop at their next piece


class Budget:
    def __init__(self, limit_s: float | None, began_s: float, reason: str = "") -> None:
        self.limit_s = limit_s
        self.reason = reason or f"the budget of {units.format_duration(limit_s or 0)} was spent"
        ends_s = began_s + (limit_s or math.inf)
        self._stops = [(ends_s - min(MAX_LEAD_S, LEAD_SHARE * (limit_s or 0)), False), (ends_s, True)]

    def due(self, now_s: float) -> bool | None:
        """Return False when it is time to stop at the next piece, True when it is time to stop at once, and else None.

        Each of the two stops is returned only once.
        """
        return self._stops.pop(0)[1] if self._stops and now_s >= self._stops[0][0] else None
