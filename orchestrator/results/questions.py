"""Reads off the history which questions of blame a run raises, each with the tries that bear on it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from orchestrator.model.cell import Cell, point_key
from orchestrator.model.device import Device
from orchestrator.model.experiment import Company, Experiment
from orchestrator.model.question import Among, Question, Try
from orchestrator.model.status import FAILED_CELL, FAILURES, NO_VERDICT, Status
from orchestrator.model.suite import without
from orchestrator.results.cells import Attempt, CellHistory
from orchestrator.results.history import History
from orchestrator.results.job_speeds import JobSpeeds

SLOW = "slow"
PIECE_AXES = ("card", "chip")
_Key = tuple[Among, str, str]  # the kind of member, the host or device that the question is about, and the point


def pieces_of(device: Device) -> dict[str, dict[str, str]]:
    """Return the axis values that pin a workload to each piece of a device, by the piece's name.

    The pieces are the device's cards, or its chips if it has only one card.
    """
    if device.chips < 2 or not device.parts:
        return {}
    if len(device.parts) < 2:
        return {f"{device.id} chip {chip}": {"chip": str(chip)} for chip in range(device.chips)}
    return {card.id: {"card": card.id} for card in device.parts}


def questions(history: History) -> list[Question]:
    experiment = history.created.experiment
    if not (experiment.isolate or any(each.is_of_pairs for each in experiment.workloads.values())):
        return []
    found: dict[_Key, list[CellHistory]] = defaultdict(list)
    for entry in list(history.cells.values()):
        if not (entry.closed or entry.cell.unsupported) and (key := _key(experiment, entry)):
            found[key].append(entry)
    jobs = [entry for entries in found.values() for entry in entries if entry.cell.is_job and not entry.cell.round]
    speeds = JobSpeeds(experiment, jobs)
    return [each for key, entries in found.items() if (each := _question(history, key, entries, speeds))]


def _key(experiment: Experiment, entry: CellHistory) -> _Key | None:
    cell, workload = entry.cell, experiment.workloads[entry.cell.workload]
    if workload.is_job and (experiment.isolate or workload.is_of_pairs):
        at = point_key(cell.point)
        return ("hosts", "", at) if workload.spans_hosts else ("devices", cell.host, at)
    if workload.is_job or not experiment.isolate:
        return None
    if cell.round and cell.point.keys() & {*PIECE_AXES} - experiment.axes.keys():
        return "pieces", cell.members[0].id, point_key(without(cell.point, PIECE_AXES))
    if cell.round or (entry.company is Company.TOGETHER and entry.neighbours):
        return "neighbours", cell.host, point_key(cell.point)
    # Only a built-in is known to keep to one chip. If the user has a `card` or `chip` axis, the pieces are tried
    # already.
    may_narrow = pieces_of(cell.members[0]) and (workload.builtin or len(cell.members[0].parts) > 1)
    if may_narrow and not cell.point.keys() & {*PIECE_AXES}:
        return "pieces", cell.owner, point_key(cell.point)
    return None


def _question(history: History, key: _Key, entries: Sequence[CellHistory], speeds: JobSpeeds) -> Question | None:
    among, own = key[0], [entry for entry in entries if not entry.cell.round]
    failed = [entry for entry in own if entry.own_status in FAILED_CELL]
    if not own or (failed and all(map(history.known_reason, failed))):
        return None
    if among in ("neighbours", "pieces") and not failed:
        return None
    devices: dict[str, dict[str, None]] = defaultdict(dict)
    hosts = {}
    for device in (device for entry in own for device in entry.cell.members):
        for member in pieces_of(device) if among == "pieces" else [_member(among, device)]:
            devices[member][device.id], hosts[member] = None, device.host
    if len(devices) < 2:
        return None
    tries = list(_of_neighbours(own) if among == "neighbours" else ())
    false_starts: list[Try] = []
    # One cause is sought at a time. If a job has failed, the speeds of its trials are no evidence of why.
    slow = set() if failed or among not in ("hosts", "devices") else speeds.slow_attempts(entries)
    for entry in (entry for entry in entries if entry.cell.is_job or among == "pieces"):
        members = _members(among, entry.cell)
        unbegun = (a for a in entry.attempts if a.never_began and a.void_reason is None)
        false_starts += (Try(entry.cell.id, members, entry.cell.round, str(Status.CRASHED)) for _ in unbegun)
        for attempt, outcome in entry.counted():
            if outcome.status in FAILURES or (outcome.status is Status.PASSED and not attempt.short):
                fault = str(outcome.status) if outcome.status in FAILURES else SLOW if attempt in slow else None
                tries.append(Try(entry.cell.id, members, entry.cell.round, fault, _named(among, attempt)))
    return Question(
        among,
        dict(own[0].cell.point),
        {member: tuple(ids) for member, ids in devices.items()},
        hosts,
        history.created.experiment.workloads[own[0].cell.workload].is_of_pairs,
        tuple(entry.cell.id for entry in own),
        tuple(tries),
        max(entry.cell.round for entry in entries),
        tuple(false_starts),
        _in_quarantine(history, devices),
        _known(history, among, failed),
        tuple(entry.cell.id for entry in entries if entry.status in NO_VERDICT),
    )


def _in_quarantine(history: History, devices: Mapping[str, Iterable[str]]) -> dict[str, bool]:
    states = {member: [history.devices[each].state for each in ids] for member, ids in devices.items()}
    return {m: any(each.sick for each in own) for m, own in states.items() if any(each.quarantine for each in own)}


def _known(history: History, among: Among, failed: Sequence[CellHistory]) -> dict[str, str]:
    experiment, found = history.created.experiment, {}
    for entry in failed if experiment.known and among != "pieces" else ():
        failures = [outcome.status for _, outcome in entry.counted() if outcome.status in FAILURES]
        for member in _members(among, entry.cell):
            own = [entry.cell.values(device) for device in entry.cell.members if _member(among, device) == member]
            if reason := experiment.known_reason(own, entry.own_status, failures):
                found[member] = reason
    return found


def _member(among: Among, device: Device) -> str:
    return device.host if among == "hosts" else device.id


def _members(among: Among, cell: Cell) -> tuple[str, ...]:
    if among != "pieces":
        return tuple(dict.fromkeys(_member(among, device) for device in cell.members))
    return tuple(
        name for name, pin in pieces_of(cell.members[0]).items() if not cell.round or pin.items() <= cell.point.items()
    )


def _named(among: Among, attempt: Attempt) -> tuple[str, ...]:
    blamed = (device for device in attempt.cell.members if device.id in attempt.faulty_members)
    return () if among == "pieces" else tuple(dict.fromkeys(_member(among, device) for device in blamed))


def _of_neighbours(own: Sequence[CellHistory]) -> Iterator[Try]:
    """Yield one try for each group of devices that ran together. The try failed if any of them did."""
    seen: set[Attempt] = set()
    for attempt in (attempt for entry in own for attempt, _ in entry.counted()):
        if attempt not in seen:
            seen.update(group := [attempt, *attempt.company])
            failures = [each for each in group if each.outcome and each.outcome.status in FAILURES]
            first = (failures or group)[0]
            fault = str(first.outcome.status) if failures and first.outcome else None
            if fault or all(each.outcome and each.outcome.status is Status.PASSED and not each.short for each in group):
                yield Try(first.cell.id, tuple(each.cell.owner for each in group), 0, fault)
