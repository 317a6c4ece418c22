"""The findings that no table shows: what happened to hosts, cards and firmware, as the journal has it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from orchestrator.model.cell import Cell
from orchestrator.model.device import file_name
from orchestrator.model.finding import Finding, Kind, Severity
from orchestrator.model.plural import count
from orchestrator.model.records import FlashEnded, FlashStarted
from orchestrator.model.status import FAILURES, NO_VERDICT, Status
from orchestrator.model.words import listing, one_line
from orchestrator.results.cells import Attempt, CellHistory, Closed
from orchestrator.results.history import History, is_own_doing

MAX_FAULT_CHARS = 480


def incidents(history: History) -> tuple[Finding, ...]:
    attempts = [attempt for attempt in list(history.attempts) if attempt.outcome]
    return (
        *_missing(history),
        *_awaited_jobs(history),
        *_never_began(history, attempts),
        *_out_of_service(history),
        *_unbuilt(history),
        *_sicknesses(history, attempts),
        *_unchecked(history),
        *_losses(history),
        *(finding for host in list(history.inventories) for finding in firmware_findings(history, host)),
        *_reflashes(history),
        *_set_aside(history, attempts),
    )


def _about(kind: Kind, text: str, attempts: list[Attempt]) -> Finding:
    return _about_cells(kind, text, {attempt.cell.id: attempt.cell for attempt in attempts}.values())


def _about_cells(kind: Kind, text: str, cells: Collection[Cell]) -> Finding:
    hosts = tuple(dict.fromkeys(host for cell in cells for host in cell.hosts))
    devices = tuple(dict.fromkeys(device.id for cell in cells for device in cell.members))
    return Finding(kind, text, hosts, devices, tuple(cell.id for cell in cells))


def _missing(history: History) -> Iterator[Finding]:
    for host in history.created.experiment.lab.hosts:
        if inventory := history.inventories.get(host):
            yield from (Finding(Kind.MISSING, text, (host,)) for text in inventory.missing)
        else:
            why = history.unreachable.get(host, "no answer yet")
            yield Finding(Kind.MISSING, f"host {host} was not reached: {why}", (host,))


def _never_began(history: History, attempts: list[Attempt]) -> Iterator[Finding]:
    by_workload = defaultdict(list)
    for attempt in (attempt for attempt in attempts if attempt.never_began):
        entry = history.cells[attempt.cell.id]
        is_owed = entry.status is Status.ERROR and not (entry.closed or history.known_reason(entry))
        if is_owed and entry.last_undone is attempt:
            by_workload[attempt.cell.workload].append(attempt)
    for found in by_workload.values():
        yield _about(Kind.NEVER_BEGAN, never_began_text(found), found)


def never_began_text(attempts: list[Attempt]) -> str:
    outcome, where = attempts[-1].outcome, listing(attempt.cell.owner for attempt in attempts)
    assert outcome
    lines = " | ".join(filter(None, map(one_line, (outcome.last_words or "").splitlines())))
    said = f"Its last lines: {lines}" if lines else "It printed nothing"
    return (
        f"{attempts[-1].cell.workload} failed before its first sign of life wherever it ran ({where}), "
        f"so mend its set-up. {said} ({one_line((outcome.reason or '').partition(': ')[0])})"
    )


def _out_of_service(history: History) -> Iterator[Finding]:
    planned = {device.id: device for inventory in list(history.inventories.values()) for device in inventory.devices}
    for name, entry in list(history.devices.items()):
        host = (entry.device.host,)
        if entry.replaced_by:
            text, faults = f"{name} was replaced by {entry.replaced_by}", entry.faults_when_replaced
            own = [each for each in history.attempts if any(device.id == name for device in each.cell.members)]
            faults = () if own and all(each.void_reason is not None for each in own) else faults
            text += "".join(f". It had failed: {fault}" for fault in faults[:1])
            text += "".join(f". Also: {fault}" for fault in faults[1:])
            yield Finding(Kind.REPLACED, text, host, (name,), unexcused=Severity.FAIL if faults else None)
            continue
        cells = [each for track in history.tracks.of(name) for each in track.cells] if entry.cordon else []
        if others := _ran_without(name, cells):
            text = f"{listing(others)} ran without the load of {name}, and so not under their host's full load"
            yield Finding(Kind.LEFT_OUT, text, host, others, figures={"lacks_load_of": name})
        if missed := [each.cell for each in cells if each.closed is Closed.CORDONED and each.status in NO_VERDICT]:
            text = f"{name} is {entry.cordon}. So {count(len(missed), 'cell')} did not run"
            yield Finding(Kind.LEFT_OUT, text, host, (name,), figures={"cordon": entry.cordon})
            if partners := tuple(each for each in _about_cells(Kind.LEFT_OUT, text, missed).devices if each != name):
                yield Finding(
                    Kind.LEFT_OUT, f"{listing(partners)}: a job that needs {name} did not run", host, partners
                )
        elif name in planned and planned[name].cordon and history.created.experiment.jobs:
            text = f"{name} was {planned[name].cordon}. So its jobs run without it, until an `extend` finds it back"
            yield Finding(Kind.LEFT_OUT, text, host, (name,), figures={"cordon": planned[name].cordon})
        elif entry.cordon and (cost := _cost_of_a_cordon(history, name)):
            text = f"{name} is {entry.cordon}. So {cost}"
            yield Finding(Kind.LEFT_OUT, text, host, (name,), figures={"cordon": entry.cordon})


def _ran_without(name: str, cells: list[CellHistory]) -> tuple[str, ...]:
    """Return the devices that have a pass of a `together` cell without this cordoned device at work beside them."""
    peers = (peer for each in cells if each.closed is Closed.CORDONED for peer in each.peers or () if not peer.closed)
    passes = (attempt for peer in peers for attempt, outcome in peer.counted() if outcome.status is Status.PASSED)
    return tuple(
        dict.fromkeys(each.cell.owner for each in passes if name not in each.beside_devices and not each.short)
    )


def _cost_of_a_cordon(history: History, name: str) -> str | None:
    """Return what a cordoned device has missed although none of its cells lacks a verdict, or None."""
    experiment, entry = history.created.experiment, history.devices[name]
    if name in history.unlisted(entry.device.host):
        return "its tests were not listed, and did not run"
    if experiment.prove or (experiment.search and experiment.build_axis):  # these repeat cells that have a verdict
        return f"it takes no further part in the {'proof' if experiment.prove else 'search'}"
    return "it was not checked after its last attempt" if entry.state.unchecked else None


def _unbuilt(history: History) -> Iterator[Finding]:
    by_reason = defaultdict(list)
    for entry in list(history.cells.values()) if history.prepared.failures else ():
        if (why := history.why_unbuilt(entry)) and entry.status is Status.NOT_RUN and not entry.closed:
            by_reason[why].append(entry.cell)
    for why, cells in by_reason.items():
        yield _about_cells(Kind.NOT_BUILT, why, cells)
    for host, builds in Counter(host for host, _ in ([] if history.driving else history.prepared.built)).items():
        folder = f"gridsoak-UID/prepared/{history.created.run_id}-{file_name(host)}"
        text = f"{host} keeps {count(builds, 'build')} for `resume`, in {folder} under /var/tmp"
        yield Finding(Kind.BUILDS_KEPT, text)


def _awaited_jobs(history: History) -> Iterator[Finding]:
    """Yield a finding for each host whose jobs wait for a host that was never reached.

    Such a job has no cell yet, so nothing else would show that its other members have not run it.
    """
    experiment = history.created.experiment
    if not experiment.spans_hosts:
        return
    absent = [host for host in experiment.lab.hosts if host not in history.inventories]
    for host, inventory in list(history.inventories.items()) if absent else ():
        text = f"{host}: its jobs with {listing(absent)} have not run"
        yield Finding(Kind.MISSING, text, (host,), tuple(device.id for device in inventory.devices))


def _sicknesses(history: History, attempts: list[Attempt]) -> Iterator[Finding]:
    for sickness in list(history.sicknesses):
        device, last = sickness.device, sickness.attempts[-1] if sickness.attempts else None
        who, fault = f"{device.id} on {device.host}", one_line(sickness.fault, MAX_FAULT_CHARS)
        where = (device.host,), (device.id,)
        if last and last.void_reason is not None:
            yield Finding(Kind.RECOVERED, f"{who} was sick after an attempt that is void: {fault}", *where)
        elif last and last.device_lost and not last.cell.is_job:
            continue  # the finding of its cell says so
        elif last and is_own_doing(sickness):
            # There was no check between these passes, so any of them may have made the device sick.
            suspects = sickness.attempts if last.outcome and last.outcome.status is Status.PASSED else [last]
            cell_ids = tuple(dict.fromkeys(each.cell.id for each in suspects))
            yield Finding(Kind.FELL_SICK, f"{who} fell sick after {last.cell}: {fault}", *where, cell_ids)
        elif not history.devices[device.id].state.sick:
            yield Finding(Kind.RECOVERED, f"{who} was found sick, and has passed a check since: {fault}", *where)
    for attempt in attempts:
        if attempt.outcome and (fault := attempt.outcome.found_sick or "") and attempt.void_reason is None:
            device = attempt.cell.members[0]
            text = f"{device.id} on {device.host} fell sick outside its cells: {one_line(fault, MAX_FAULT_CHARS)}"
            yield Finding(Kind.FELL_SICK, text, (device.host,), (device.id,))


def _unchecked(history: History) -> Iterator[Finding]:
    for name, entry in list(history.devices.items()):
        overdue = entry.state.unchecked and not (history.driving or entry.state.sick or entry.cordon)
        if why := entry.state.doubt or (overdue and "it has not been checked since its last attempt"):
            yield Finding(Kind.UNCHECKED, f"{name} is not shown to be sound: {why}", (entry.device.host,), (name,))
    if not (history.ended_well or history.driving):
        yield Finding(Kind.DRIVER_DIED, "Its driver ended before the run did: `gridsoak resume` goes on")


def _losses(history: History) -> Iterator[Finding]:
    for host, reason in {loss.host: loss.reason for loss in list(history.losses)}.items():
        yield Finding(Kind.HOST_LOST, f"Host {host} was lost between attempts: {one_line(reason)}", (host,))


def firmware_findings(history: History, host: str) -> Iterator[Finding]:
    flashing, left = history.flashes.get(host), history.left.get(host)
    devices = tuple(device.id for device in history.inventories[host].devices)
    blocked = False
    if flashing:
        latest = flashing.latest
        blocked = not (flashing.checked_since or (isinstance(latest, FlashEnded) and not latest.failure))
        for failed in flashing.failures:
            kind = Kind.FLASH_FAILED if blocked and failed is latest else Kind.FIRMWARE
            yield Finding(kind, f"{host}: the flash of {failed.label} failed: {failed.failure}", (host,), devices)
        if blocked and isinstance(latest, FlashStarted):
            text = f"{host}: a flash of {latest.label} began, and no driver has seen it end"
            yield Finding(Kind.FLASH_FAILED, text, (host,), devices)
    restore = history.created.experiment.lab.hosts[host].restore
    if left:
        why = f" (not restored: {left.not_restored})" if left.not_restored else ""
        kind = Kind.NOT_RESTORED if why and flashing else Kind.FIRMWARE  # else the run left it as it found it
        yield Finding(kind, f"{host} is left on firmware {left.firmware}{why}", (host,))
    elif restore and flashing and not (blocked or history.driving):
        yield Finding(Kind.NOT_RESTORED, f"{host} was flashed, and is not known to be back on {restore}", (host,))


def _reflashes(history: History) -> Iterator[Finding]:
    for track in list(history.tracks.all):
        has_gone = history.devices[track.members[0].id].replaced_by
        if not (track.current or track.is_job or has_gone) and any(entry.attempts for entry in track.cells):
            device = track.members[0]
            text = (
                f"{device.id} has been given other firmware, or a firmware axis, since it ran on "
                f"{track.firmware_name or 'an unknown version'}. Those cells keep their results, and are no evidence "
                "for the new ones"
            )
            yield Finding(Kind.FIRMWARE, text, (device.host,), (device.id,))


def _set_aside(history: History, attempts: list[Attempt]) -> Iterator[Finding]:
    groups: dict[tuple[Kind, str], list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        if attempt.void_reason is not None:
            groups[Kind.VOID, attempt.void_reason or "no reason given"].append(attempt)
        elif reason := history.cells[attempt.cell.id].superseded(attempt):
            groups[Kind.SUPERSEDED, reason].append(attempt)
        elif attempt.outcome and attempt.outcome.after_failed:
            groups[Kind.AFTER_FAILED, attempt.cell.workload].append(attempt)
    for (kind, reason), found in groups.items():
        outcomes = [attempt.outcome for attempt in found if attempt.outcome]
        which = f"{count(len(found), 'attempt')} on {listing(attempt.cell.owner for attempt in found)}"
        if kind is Kind.AFTER_FAILED:
            yield _about(kind, f"In {which} of {reason}, {one_line(outcomes[0].after_failed)}", found)
            continue
        failures = Counter(outcome.status for outcome in outcomes if outcome.status in FAILURES)
        among = f" ({listing(f'{amount:,} {status}' for status, amount in failures.items())})" if failures else ""
        how = "Set aside by `void`" if kind is Kind.VOID else "Superseded"
        yield _about(kind, f"{how}: {which}{among}. Reason: {one_line(reason)}", found)
