"""Which of a host's devices start next, where they take a point together or alone."""

import math

from orchestrator.model.experiment import Company
from orchestrator.schedule.core import Core
from orchestrator.schedule.state import HostState, Phase, Slot, Task

_IN_TROUBLE = (Phase.WAITING, Phase.RESETTING, Phase.RESTING)


def must_gather(core: Core, slot: Slot, task: Task | None) -> bool:
    resting = slot.host.alone not in (None, slot)
    return resting or (task is not None and core.company(task) in (Company.TOGETHER, Company.ALONE))


def next_group(core: Core, host: HostState) -> list[tuple[Slot, Task]]:
    """Nobody, until every device that can come has. Then those at the earliest point."""
    gathered = [(slot, slot.ready) for slot in host.slots if slot.phase is Phase.GATHERING and slot.ready]
    if not gathered:
        return []
    if (left_s := max((_wait_s(core, slot) for slot in host.active), default=0)) > 0:
        if left_s < math.inf:
            core.wake_in(gathered[0][0], left_s)
        return []
    first = min(_place(core, task) for _, task in gathered)
    group = [(slot, task) for slot, task in gathered if _place(core, task) == first]
    return group[:1] if core.company(group[0][1]) is Company.ALONE else group


def _wait_s(core: Core, slot: Slot) -> float:
    """Work has limits of its own. Trouble is waited for once, and not again at each point."""
    if slot.phase in (Phase.GATHERING, Phase.RELEASING) or (slot.out and not slot.running):
        return 0
    if slot.away_since_s is None and slot.phase in _IN_TROUBLE:
        slot.away_since_s = core.now_s
    if slot.away_since_s is None:
        return math.inf
    return slot.away_since_s + core.experiment.timeouts.together_s - core.now_s


def _place(core: Core, task: Task) -> tuple[int, ...]:
    axes, point = core.experiment.axes, task.cell.point
    return (not task.short, task.cell.repeat, *(axes[axis].index(point[axis]) for axis in axes if axis in point))
