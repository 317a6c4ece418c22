"""Lists the tests of an experiment's suites. That runs the user's code, which may open a card, so it holds a lease."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.backends.base import BackendError, SetupFault
from orchestrator.host.attempt.launcher import Invocation, Launcher
from orchestrator.host.clock import CLOCK
from orchestrator.host.context import HostContext
from orchestrator.host.flash.notes import FlashNotes
from orchestrator.host.health import DeviceHealth
from orchestrator.host.leases import Held
from orchestrator.host.process.setup_faults import last_lines
from orchestrator.host.process.supervised import describe_exit, is_signal
from orchestrator.host.suite.gtest_runner import DISABLED
from orchestrator.host.suite.runner import Listing
from orchestrator.host.suite.shared_process import RUNNERS
from orchestrator.model.device import Device
from orchestrator.model.events import Warned
from orchestrator.model.orders import Launch
from orchestrator.model.suite import Collected
from orchestrator.programs import hashes
from orchestrator.spec.matrix import devices_in_matrix
from orchestrator.spec.selection import Selection
from orchestrator.workloads import units

BUSY_RETRY_S = 1.0
MAX_LISTING_CHARS = 128 * 1024**2
_Point = dict[str, str]


class NotCollected(BackendError):
    """Raised when no device could list the tests just now. A fault that the user must mend is a SetupFault instead."""


class _Wanted(NamedTuple):
    device: Device
    point: _Point
    chance: float  # the chance that `-k` selects a cell at this device and point


def collect(context: HostContext, devices: Sequence[Device]) -> tuple[Collected, ...]:
    """List the suites' tests, once for each board and distinct command line. Raise SetupFault or NotCollected."""
    alike: dict[object, list[_Wanted]] = defaultdict(list)
    for wanted in _wanted(context, devices):
        invocation = _invocation(context, wanted)
        alike[wanted.device.board, invocation.listing_key()].append(wanted)
    found = []
    for group in (group for group in alike.values() if not all(wanted.device.cordon for wanted in group)):
        listing = _list_on_any(context, sorted(group, key=lambda wanted: -wanted.chance))
        points: dict[str, list[_Point]] = defaultdict(list)
        for wanted in group:
            points[wanted.device.id].append(wanted.point)
        for own in {repr(each): each for each in points.values()}.values():
            found.append(_collected(context, [name for name in points if points[name] == own], own, listing))
    return tuple(found)


def _wanted(context: HostContext, devices: Sequence[Device]) -> Iterator[_Wanted]:
    """Yield each device and point whose tests are needed, so that none is opened that `exclude` or `-k` rules out."""
    experiment, expression = context.experiment, context.assignment.selection
    selection, suites = Selection.of(expression, experiment) if expression else None, experiment.suites
    points = [point for point in experiment.matrix_points() if point["workload"] in suites]
    for device in devices_in_matrix(experiment, devices):
        for point in points:
            values = point | {"host": device.host, "device": device.id, "board": device.board}
            unknown = (*suites[point["workload"]].own_axes, "repeat", "cell_id")
            if not experiment.excludes(values) and (chance := selection.chance(values, unknown) if selection else 1):
                yield _Wanted(device, point, chance)


def _invocation(context: HostContext, wanted: _Wanted) -> Invocation:
    workload = context.experiment.workloads[wanted.point["workload"]]
    context.label = wanted.point.get("firmware")
    members = (
        tuple(each.id for each in devices_in_matrix(context.experiment, context.devices) if not each.cordon)
        if workload.per == "host"
        else ()
    )
    order = Launch(wanted.device.id, "0" * 16, 1, wanted.point, 1, workload.iterations, members=members)
    return Invocation(Launcher(context, wanted.device), order)


def _list_on_any(context: HostContext, group: Sequence[_Wanted]) -> Listing:
    """List the tests on the first device that is free. After a hang or a crash, reset it and try once more."""
    name, channel = group[0].point["workload"], context.channel
    candidates = list(
        {
            w.device.id: w for w in reversed(group) if not (w.device.id in context.assignment.spared or w.device.cordon)
        }.values()
    )[::-1]
    deadline_s, faults, has_warned = CLOCK.now_s() + context.timeouts.busy_s, list[str](), False
    while candidates and len(faults) < 2 and not channel.abandoned:
        holder = None
        for wanted in list(candidates):
            try:
                return _list(context, _invocation(context, wanted))
            except Held as held:
                holder = f"{wanted.device.id} is held by {held}"
            except SetupFault as error:
                raise SetupFault(f"the tests of {name} could not be collected: {error}") from None
            except BackendError as error:
                faults.append(f"on {wanted.device.id}: {error}")
                candidates.append(candidates.pop(candidates.index(wanted)))
                break
        else:
            if CLOCK.now_s() >= deadline_s:
                faults.append(f"{holder}; gave up after {units.format_duration(context.timeouts.busy_s)}")
                break
            if not has_warned:
                has_warned = True
                channel.send(
                    Warned(candidates[-1].device.id, f"{holder}. Waiting for it, to collect the tests of {name}.")
                )
            retry_s = CLOCK.now_s() + BUSY_RETRY_S
            while CLOCK.now_s() < retry_s and not channel.abandoned:
                channel.wait([], retry_s - CLOCK.now_s())
    raise NotCollected(
        f"the tests of {name} could not be collected: {'; '.join(dict.fromkeys(faults)) or 'no device is free'}"
    )


def _list(context: HostContext, invocation: Invocation) -> Listing:
    workload, devices = invocation.workload, invocation.devices
    assert workload.suite
    context.scratch.create()
    context.lease = lease = context.take_lease(devices, "the collection of tests for")
    try:
        for device in devices:
            if blocked := FlashNotes(context.lease_folder, device.locks).blocked():
                raise BackendError(blocked)
            if holder := context.foreign_holder(device):
                raise Held(holder)
        runner, was_owed = RUNNERS[workload.suite.kind], [lease.owes_reset(device.locks) for device in devices]
        program = runner.program(invocation, None)
        for device in devices:
            context.owe_reset(device, True)
        code: int | None = 0  # a program that can't be started leaves nothing behind
        try:
            code, output = context.run_for_output(program, workload.timeouts.start_s, MAX_LISTING_CHARS)
        finally:
            for device, owed in zip(devices, was_owed, strict=True):
                context.owe_reset(device, owed or code is None or is_signal(code))
        if code is None or is_signal(code):
            _reset(context, devices)
            limit = units.format_duration(workload.timeouts.start_s)
            raise BackendError(f"it did not finish within {limit}" if code is None else describe_exit(code))
        if (listing := runner.listing(output, code)) is None:
            raise SetupFault(f"{describe_exit(code)}: {last_lines(output)}")
        if "--gtest_also_run_disabled_tests" in program.argv:
            listing.tests.update({test: None for test, why in listing.tests.items() if why == DISABLED})
        return listing
    finally:
        context.let_go()
        context.scratch.tidy()


def _reset(context: HostContext, devices: Sequence[Device]) -> None:
    """Reset the devices after a failed listing. A reset that takes the whole host is left owed, for a run to make."""
    for device in devices if context.host.reset_scope == "device" and not context.channel.abandoned else ():
        with contextlib.suppress(BackendError):
            if not (context.unkillable or context.foreign_holder(device)):
                DeviceHealth(context, device).reset()


def _collected(context: HostContext, devices: list[str], points: list[_Point], listing: Listing) -> Collected:
    name = points[0]["workload"]
    try:
        tests = {test: context.experiment.suites[name].values_in(test) for test in listing.tests}
    except ValueError as error:
        raise SetupFault(f"workloads.{name}.axes: {error}") from None
    skipped = {test: context.secrets.hide(why) for test, why in listing.tests.items() if why}
    files = {path.removeprefix(context.root): sha256 for path, sha256 in hashes(listing.files).items()}
    return Collected(name, tuple(devices), tuple(points), tests, skipped, files)
