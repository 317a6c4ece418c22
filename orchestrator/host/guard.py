"""The guard: one process a device. It holds the lease, runs no workload code, and outlives its actor."""

import contextlib
import os
import sys
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection

from orchestrator.backends.base import BackendError, SetupFault
from orchestrator.host import prepare, usage, whole_host
from orchestrator.host.assignment import Assignment, TakeInventory
from orchestrator.host.attempt.bystander import Bystander
from orchestrator.host.attempt.gathering import free_port
from orchestrator.host.attempt.launcher import Launcher
from orchestrator.host.attempt.supervisor import Supervisor
from orchestrator.host.channel import Channel
from orchestrator.host.context import HostContext
from orchestrator.host.flash.notes import FlashNotes
from orchestrator.host.health import DeviceHealth
from orchestrator.host.inventory import take_inventory
from orchestrator.host.leases import Held
from orchestrator.host.process import mark, tree
from orchestrator.host.process.program import restore_default_signals
from orchestrator.host.software import SoftwareTrials
from orchestrator.host.suite.session import SuiteSession
from orchestrator.model.cell import Outcome
from orchestrator.model.device import Device
from orchestrator.model.errors import own_fault
from orchestrator.model.events import (
    Acquired,
    Answer,
    Busy,
    Checked,
    Cordoned,
    Ended,
    Lost,
    Prepared,
    Refused,
    Released,
    Unreachable,
)
from orchestrator.model.orders import (
    Acquire,
    Check,
    Discard,
    Flash,
    Launch,
    NoteQuarantine,
    Order,
    PowerCycle,
    Prepare,
    Release,
    Reset,
)
from orchestrator.model.secrecy import Secrets
from orchestrator.model.status import FAILURES, Status


class Guard:
    def __init__(self, context: HostContext, device: Device) -> None:
        self._context, self._device = context, device
        self._health = DeviceHealth(context, device)
        self._launcher = Launcher(context, device)
        self._suites = SuiteSession(self._launcher)
        self._software = SoftwareTrials(context, device)

    def serve(self) -> None:
        channel = self._context.channel
        try:
            while order := channel.next_order():
                assert not isinstance(order, TakeInventory)
                channel.send(self._answer(order))
        finally:
            self._let_go()

    def _answer(self, order: Order) -> Answer:
        context, device = self._context, self._device
        try:
            # Whatever else is to be done needs the device closed.
            fault = None if isinstance(order, Launch) else self._suites.close()
            match order:
                case Launch():
                    ended = self._launch(order)
                    context.note_activity(None)
                    return replace(ended, cordons=cordons) if (cordons := context.cordoned()) else ended
                case Check() if fault:
                    return Checked(device.id, fault, log=context.take_log())
                case Prepare():
                    return prepare.prepare(context, order)
                case Discard():
                    prepare.discard(context, order.unneeded)
                    return Prepared(device.id)
                case NoteQuarantine():
                    usage.note_quarantine(context, device, order.reason)
                    return Released(device.id)
                case Acquire():
                    return self._acquire(order.members)
                case Check():
                    context.label = order.label
                    return self._health.check()
                case Reset(whole_host=True):
                    context.label = order.label
                    return whole_host.reset(context, device, harder=order.harder)
                case Reset():
                    context.label = order.label
                    self._require_no_foreign_holder(device)
                    return self._health.reset(harder=order.harder)
                case Flash():
                    self._software.require_usable(order.label)
                    return whole_host.flash(context, device, order.label)
                case PowerCycle():
                    context.label = order.label
                    return whole_host.power_cycle(context, device)
                case _:
                    assert isinstance(order, Release)
                    self._let_go()
                    context.scratch.forget(device.id)
                    return Released(device.id)
        except Held as holder:
            self._let_go()
            return Busy(device.id, str(holder), ours=holder.run_id == context.assignment.run_id)
        except Exception as error:
            # The other orders have answers of their own for all that may go wrong with a device.
            refusable = isinstance(order, Acquire | Flash | PowerCycle) or (
                isinstance(order, Reset) and order.whole_host
            )
            if isinstance(error, SetupFault) and isinstance(order, Check | Reset):
                self._let_go()
                return Refused(device.id, str(error), context.take_log())
            if refusable and isinstance(error, BackendError | OSError):
                self._let_go()
                return Refused(device.id, str(error))
            return self._after_own_fault(order, error)

    def _launch(self, order: Launch) -> Ended:
        self._context.scratch.forget_those_before(self._device.id)  # the driver has had them
        if (workload := self._context.experiment.workloads[order.point["workload"]]).suite:
            return self._suites.run(order)
        is_bystander = workload.launch_first and order.is_later_part(self._device.host)
        return self._suites.make_way(order) or (Bystander if is_bystander else Supervisor)(self._launcher, order).run()

    def _after_own_fault(self, order: Order, error: Exception) -> Answer:
        context, device = self._context, self._device
        log, context.channel.on_poll = context.take_log() + traceback.format_exc(), None
        self._launcher.close()
        self._suites = SuiteSession(self._launcher)
        mark.end_marked(mark.OWN)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not isinstance(order, Launch):
            self._let_go()
            refusal = Refused(device.id, own_fault(error), log, own_fault=True)
            return Released(device.id) if isinstance(order, Release) else refusal
        order = (order, *order.then)[len(context.scratch.kept_before(device.id))]  # the test that it had come to
        kept, kept_log = context.scratch.kept(device.id)
        artifacts = context.scratch.out(device.id).collect(context.secrets)
        if kept and (kept.cell_id, kept.attempt) == (order.cell_id, order.attempt) and kept.status in FAILURES:
            return Ended(device.id, kept, kept_log + log, artifacts=artifacts)
        outcome = Outcome(order.cell_id, order.attempt, Status.ERROR, own_fault(error))
        return Ended(device.id, outcome, log, artifacts=artifacts)

    def _acquire(self, members: tuple[str, ...]) -> Acquired | Cordoned:
        context, device = self._context, self._device
        context.scratch.create()
        devices = context.members(members) or [device]
        if not (cordons := context.cordoned()).keys().isdisjoint(each.id for each in devices):
            self._let_go()
            return Cordoned(device.id, cordons)
        context.lease = context.lease or context.take_lease(devices, "gridsoak run")
        notes = FlashNotes(context.lease_folder, device.locks)
        if blocked := notes.blocked():
            raise BackendError(blocked)
        for each in devices:
            self._require_no_foreign_holder(each)
        firmware = self._health.identify_firmware() if context.experiment.firmware else None
        # With the lease in hand, any guard before this one has finished, and what it kept is final.
        artifacts = context.scratch.out(device.id).collect(context.secrets)
        port = free_port(context.experiment.lab.ports) if members and context.experiment.spans_hosts else 0
        kept, before = context.scratch.kept(device.id), context.scratch.kept_before(device.id)
        address = context.assignment.address
        return Acquired(device.id, firmware, notes.last(), *kept, artifacts, before, address, port, cordons)

    def _require_no_foreign_holder(self, device: Device) -> None:
        if holder := self._context.foreign_holder(device):
            raise Held(holder)

    def _let_go(self) -> None:
        self._suites.close()
        self._launcher.close()
        self._context.let_go()


def main() -> None:
    if os.fork():
        os._exit(0)
    os.setsid()
    restore_default_signals(for_a_python=True)  # the programs that the guard starts inherit these
    tree.adopt_orphans()
    connection: Connection[object, object] = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    connection.send((os.getpid(), mark.OWN))
    assignment = connection.recv()
    assert isinstance(assignment, Assignment)
    secrets = Secrets(assignment.experiment, os.environ | assignment.secrets)
    channel = Channel(connection, assignment.experiment.timeouts.silence_s, secrets)
    if assignment.device:
        try:
            Guard(HostContext(assignment, channel), assignment.device).serve()
        except Exception as error:
            channel.send(Lost(assignment.device.id, own_fault(error), host_lost=False, log=traceback.format_exc()))
        finally:
            tree.kill_session(os.getpid())  # after a fault in the guard itself. A flash has a session of its own
    elif channel.next_order():
        try:
            channel.send(take_inventory(HostContext(assignment, channel)))
        except BackendError as error:
            channel.send(Unreachable(assignment.host, str(error), bad_input=True))
        except Exception as error:
            channel.send(Unreachable(assignment.host, own_fault(error), log=traceback.format_exc()))
