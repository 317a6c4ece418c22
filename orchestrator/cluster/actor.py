"""The Ray actor of one device. It passes messages to and from its guard, and runs no workload code."""

import os
import pickle

from orchestrator.host.assignment import Assignment
from orchestrator.host.client import GuardClient, take_inventory
from orchestrator.host.scratch import Scratch, Shipment
from orchestrator.model.events import InventoryTaken, Unreachable


class DeviceActor:
    _guard: GuardClient

    def open(self, assignment: Assignment, environ: dict[str, str] | None) -> None:
        self._guard = GuardClient(assignment, _without_ray(environ))

    def exchange(self, arguments: bytes) -> bytes:
        """Call `GuardClient.exchange`, pickled both ways: Ray passes bytes on at a fraction of the cost of objects."""
        return pickle.dumps(self._guard.exchange(*pickle.loads(arguments)))

    def wake(self) -> None:
        self._guard.wake()

    def take_inventory(
        self, assignment: Assignment, environ: dict[str, str] | None, files: Shipment
    ) -> InventoryTaken | Unreachable:
        try:
            Scratch(assignment.run_id, assignment.host).unpack(files)
        except OSError as error:
            return Unreachable(assignment.host, f"cannot store the experiment's files there: {error}")
        return take_inventory(assignment, _without_ray(environ))

    def tidy(self, assignment: Assignment, shipped: list[str]) -> None:
        Scratch(assignment.run_id, assignment.host).remove(shipped)


def _without_ray(environ: dict[str, str] | None) -> dict[str, str]:
    """Return the environment without Ray's variables, so that no workload can print the cluster's token into a log."""
    if environ is None:  # on a joined cluster's node, only the environment that Ray gave this process is known
        environ = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    return {name: value for name, value in environ.items() if not name.startswith("RAY_")}
