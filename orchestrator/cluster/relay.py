"""One thread of the hub for each device: every order goes to its actor, and gets exactly one answer."""

import contextlib
import pickle
import queue
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError

from orchestrator.cluster.hosts import Place, RayHost, address_of, call, new_actor
from orchestrator.cluster.messages import HostDown, NoAnswer
from orchestrator.cluster.session import PATIENCE
from orchestrator.host.assignment import Assignment
from orchestrator.host.client import POLL_S
from orchestrator.model.events import CycleNow, Event, Lost, Meanwhile, Revived
from orchestrator.model.orders import Acquire, Discard, Flash, NoteQuarantine, Order, PowerCycle, Stop

ACTOR_START_LIMIT_S = 300  # many actors on few cores start one after another
TIDY_LIMIT_S = 3
# A call costs the hub a millisecond, so a long attempt is polled less often, and seldom while it has no news.
# An answer or a failure still comes at once.
AGE_SHARE, MAX_WAIT_S = 0.1, 10.0
# The share of `timeouts.silence` for one quiet wait. A guard notices a lost connection that much later.
QUIET_SHARE = 0.1


class Relay:
    def __init__(self, host: RayHost, assignment: Assignment, emit: Callable[[Event], None]) -> None:
        self._orders: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._host, self._assignment, self._emit = host, assignment, emit
        self._silence_s = assignment.experiment.timeouts.silence_s
        self._actor: tuple[Any, Place] | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    def put(self, order: Order) -> None:
        self._orders.put(order)
        if isinstance(order, Stop) and (reached := self._actor):
            reached[0].wake.remote()

    def tidy(self) -> Any:
        """Start removing the shipped files, and return Ray's reference to the call.

        None if there is no file or actor.
        """
        reached, shipped = self._actor, self._host.shipped
        return reached[0].tidy.remote(self._assignment, shipped) if reached and shipped else None

    def _serve(self) -> None:
        while True:
            try:
                order = self._orders.get(timeout=self._silence_s / 3)
            except queue.Empty:
                with contextlib.suppress(HostDown):  # the next order finds the actor gone
                    self._exchange(None, 0)
                continue
            try:
                if not isinstance(order, Stop):  # else its attempt ended meanwhile
                    self._carry_out(order)
            except HostDown as down:
                inventory = self._assignment.inventory if isinstance(down, NoAnswer) else None
                if inventory and (text := self._host.power.revive(inventory, self._host.spared)):
                    self._emit(Revived(text))
                self._emit(Lost(order.device, str(down), down.host_lost, down.log))

    def _carry_out(self, order: Order) -> None:
        # Any other order counts on the lease that the guard held, which a new guard would not have.
        if isinstance(order, Acquire | Flash | PowerCycle | Discard | NoteQuarantine) and not (
            self._actor and self._actor[1].alive()
        ):
            self._open()
        if isinstance(order, Flash):
            self._host.power.flash_ordered()
        message: Order | None = order
        began_s, longest_s = time.monotonic(), min(MAX_WAIT_S, self._silence_s / 3)
        while True:
            wait_s = max(POLL_S, min(longest_s, AGE_SHARE * (time.monotonic() - began_s)))
            # A Stop that came before there was an actor has woken none.
            quiet_s = min(MAX_WAIT_S, QUIET_SHARE * self._silence_s) if self._orders.empty() else 0
            events, message = self._exchange(message, wait_s, quiet_s), None
            for event in events:
                if isinstance(event, CycleNow):
                    assert isinstance(order, PowerCycle) and self._assignment.device
                    message = Stop(order.device, True, self._host.power.cycle(self._assignment.device, order.label))
                    continue
                self._host.power.note(event)
                self._emit(event)
                if not isinstance(event, Meanwhile):
                    return
            if not (message or self._orders.empty()):
                message = self._orders.get()  # nothing but a Stop can be there

    def _open(self) -> None:
        place = self._host.bring_up()
        self._actor = (actor := new_actor(place)), place
        assignment = self._assignment
        if assignment.experiment.spans_hosts:
            assignment = replace(assignment, address=address_of(place))
        self._call(actor.open.remote(assignment, place.environ), ACTOR_START_LIMIT_S)

    def _exchange(self, order: Order | None, wait_s: float, quiet_s: float = 0) -> list[Event]:
        if self._actor is None:
            raise HostDown("its actor is gone", host_lost=False)  # it was gone before this order came
        reference = self._actor[0].exchange.remote(pickle.dumps((order, wait_s, quiet_s)))
        events: list[Event] = pickle.loads(self._call(reference, PATIENCE * self._silence_s, wait_s))
        return events

    def _call(self, reference: Any, limit_s: float, due_s: float = 0) -> Any:
        assert self._actor
        actor, place = self._actor
        try:
            return call(reference, place, limit_s, due_s)
        except HostDown as down:
            self._actor, down.host_lost = None, place.gone()
            with contextlib.suppress(RayError):
                ray.kill(actor)
            raise


def tidy_hosts(relays: Iterable[Relay]) -> None:
    if references := [reference for relay in relays if (reference := relay.tidy())]:
        ray.wait(references, num_returns=len(references), timeout=TIDY_LIMIT_S)
