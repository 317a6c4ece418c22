"""The guard: one process a device. It holds the lease, runs no workload code, and outlives its actor."""

import contextlib
import os
import sys
import traceback
from multiprocessing.connection import Connection

from orchestrator.backends.base import BackendError
from orchestrator.backends.leases import Held
from orchestrator.host import hostwide, mark, tree
from orchestrator.host.assignment import Assignment, Survey
from orchestrator.host.attempt import Attempt, Launcher
from orchestrator.host.bench import Bench
from orchestrator.host.care import Care
from orchestrator.host.flashnotes import FlashNotes
from orchestrator.host.line import Line
from orchestrator.host.survey import survey
from orchestrator.model.cell import Outcome
from orchestrator.model.device import Device
from orchestrator.model.errors import own_fault
from orchestrator.model.events import Acquired, Answer, Busy, Ended, Lost, Refused, Released, Unreachable
from orchestrator.model.orders import Acquire, Check, Flash, Launch, Order, PowerCycle, Release, Reset
from orchestrator.model.status import FAILURES, Status


class Guard:
    def __init__(self, bench: Bench, device: Device) -> None:
        self._bench, self._device = bench, device
        self._care = Care(bench, device)
        self._launcher = Launcher(bench, device)

    def serve(self) -> None:
        line = self._bench.line
        try:
            while order := line.next_order():
                assert not isinstance(order, Survey)
                line.send(self._answer(order))
        finally:
            self._let_go()

    def _answer(self, order: Order) -> Answer:
        bench, device = self._bench, self._device
        try:
            match order:
                case Launch():
                    return Attempt(self._launcher, order).run()
                case Acquire():
                    return self._acquire()
                case Check():
                    bench.label = order.label
                    return self._care.check()
                case Reset(whole_host=True):
                    bench.label = order.label
                    return hostwide.reset(bench, device, harder=order.harder)
                case Reset():
                    bench.label = order.label
                    self._require_no_foreign_holder()
                    return self._care.reset(harder=order.harder)
                case Flash():
                    return hostwide.flash(bench, device, order.label)
                case PowerCycle():
                    bench.label = order.label
                    return hostwide.power_cycle(bench, device)
                case _:
                    assert isinstance(order, Release)
                    self._let_go()
                    bench.scratch.forget(device.id)
                    return Released(device.id)
        except Held as holder:
            self._let_go()
            return Busy(device.id, str(holder), ours=holder.run_id == bench.assignment.run_id)
        except Exception as error:
            # The other orders have answers of their own for all that may go wrong with a device.
            refusable = isinstance(order, Acquire | Flash | PowerCycle) or (
                isinstance(order, Reset) and order.whole_host
            )
            if refusable and isinstance(error, BackendError | OSError):
                self._let_go()
                return Refused(device.id, str(error))
            return self._after_own_fault(order, error)

    def _after_own_fault(self, order: Order, error: Exception) -> Answer:
        bench, device = self._bench, self._device
        log, bench.line.on_poll = bench.take_log() + traceback.format_exc(), None
        self._launcher.close()
        mark.end_marked(mark.OWN)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not isinstance(order, Launch):
            self._let_go()
            return Released(device.id) if isinstance(order, Release) else Refused(device.id, own_fault(error), log)
        kept, kept_log = bench.scratch.kept(device.id)
        if kept and (kept.cell_id, kept.attempt) == (order.cell_id, order.attempt) and kept.status in FAILURES:
            return Ended(device.id, kept, kept_log + log)
        return Ended(device.id, Outcome(order.cell_id, order.attempt, Status.ERROR, own_fault(error)), log)

    def _acquire(self) -> Acquired:
        bench, device = self._bench, self._device
        bench.scratch.create()
        bench.lease = bench.lease or bench.take_lease([device], "gridsoak run")
        notes = FlashNotes(bench.lease_folder, device.locks)
        if blocked := notes.blocked():
            raise BackendError(blocked)
        self._require_no_foreign_holder()
        firmware = self._care.identify_firmware() if bench.experiment.firmware else None
        # With the lease in hand, any guard before this one has finished, and what it kept is final.
        return Acquired(device.id, firmware, notes.last(), *bench.scratch.kept(device.id))

    def _require_no_foreign_holder(self) -> None:
        if holder := self._bench.foreign_holder(self._device):
            raise Held(holder)

    def _let_go(self) -> None:
        self._launcher.close()
        self._bench.let_go()


def main() -> None:
    if os.fork():
        os._exit(0)
    os.setsid()
    tree.adopt_orphans()
    connection: Connection[object, object] = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    connection.send((os.getpid(), mark.OWN))
    assignment = connection.recv()
    assert isinstance(assignment, Assignment)
    line = Line(connection, assignment.experiment.timeouts.silence_s)
    if assignment.device:
        try:
            Guard(Bench(assignment, line), assignment.device).serve()
        except Exception as error:
            line.send(Lost(assignment.device.id, own_fault(error), host_lost=False, log=traceback.format_exc()))
        finally:
            tree.kill_session(os.getpid())  # after a fault in the guard itself. A flash has a session of its own
    elif line.next_order():
        try:
            line.send(survey(Bench(assignment, line)))
        except BackendError as error:
            line.send(Unreachable(assignment.host, str(error), bad_input=True))
        except Exception as error:
            line.send(Unreachable(assignment.host, own_fault(error), log=traceback.format_exc()))
