"""One thread of the hub for each device: every order goes to its actor, and gets exactly one answer."""

import contextlib
import pickle
import queue
import threading
from collections.abc import Callable, Iterable
from typing import Any

import ray
from ray.exceptions import RayError

from orchestrator.cluster.hosts import Place, RayHost, call, new_actor
from orchestrator.cluster.messages import HostDown
from orchestrator.cluster.session import PATIENCE
from orchestrator.host.assignment import Assignment
from orchestrator.host.client import POLL_S
from orchestrator.model.events import Event, Lost, Progress
from orchestrator.model.orders import Acquire, Flash, Order, PowerCycle, Stop

ACTOR_START_LIMIT_S = 300  # many actors on few cores start one after another
TIDY_LIMIT_S = 3


class Relay:
    def __init__(self, host: RayHost, assignment: Assignment, emit: Callable[[Event], None]) -> None:
        self.orders: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._host, self._assignment, self._emit = host, assignment, emit
        self._silence_s = assignment.experiment.timeouts.silence_s
        self._actor: tuple[Any, Place] | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    def tidy(self) -> Any:
        """Ray's reference to the call, where there is anything to remove and an actor to do it."""
        reached, shipped = self._actor, self._host.shipped
        return reached[0].tidy.remote(self._assignment, shipped) if reached and shipped else None

    def _serve(self) -> None:
        while True:
            try:
                order = self.orders.get(timeout=self._silence_s / 3)
            except queue.Empty:
                with contextlib.suppress(HostDown):  # the next order finds the actor gone
                    self._exchange(None, 0)
                continue
            try:
                if not isinstance(order, Stop):  # else its attempt ended meanwhile
                    self._carry_out(order)
            except HostDown as down:
                self._emit(Lost(order.device, str(down), down.host_lost, down.log))

    def _carry_out(self, order: Order) -> None:
        # Any other order counts on the lease that the guard held, which a new guard would not have.
        if isinstance(order, Acquire | Flash | PowerCycle) and not (self._actor and self._actor[1].alive()):
            self._open()
        message: Order | None = order
        while True:
            for event in self._exchange(message, POLL_S):
                self._emit(event)
                if not isinstance(event, Progress):
                    return
            message = None if self.orders.empty() else self.orders.get()  # nothing but a Stop can be there

    def _open(self) -> None:
        place = self._host.bring_up()
        self._actor = (actor := new_actor(place)), place
        self._call(actor.open.remote(self._assignment, place.environ), ACTOR_START_LIMIT_S)

    def _exchange(self, order: Order | None, wait_s: float) -> list[Event]:
        if self._actor is None:
            raise HostDown("its actor is gone", host_lost=False)  # before this order came, so not for its sake
        reference = self._actor[0].exchange.remote(pickle.dumps((order, wait_s)))
        events: list[Event] = pickle.loads(self._call(reference, PATIENCE * self._silence_s))
        return events

    def _call(self, reference: Any, limit_s: float) -> Any:
        assert self._actor
        actor, place = self._actor
        try:
            return call(reference, place, limit_s)
        except HostDown as down:
            self._actor, down.host_lost = None, place.gone()
            with contextlib.suppress(RayError):
                ray.kill(actor)
            raise


def tidy_hosts(relays: Iterable[Relay]) -> None:
    if references := [reference for relay in relays if (reference := relay.tidy())]:
        ray.wait(references, num_returns=len(references), timeout=TIDY_LIMIT_S)
