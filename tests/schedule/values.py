"""Plain values for the scheduler's tests."""

from orchestrator.model.cell import Cell
from orchestrator.model.device import Device, Inventory
from orchestrator.model.experiment import (
    Command,
    Commands,
    Experiment,
    Firmware,
    Host,
    HostPath,
    Lab,
    Stack,
    Timeouts,
    Workload,
)
from orchestrator.model.records import HostPlanned
from orchestrator.schedule.state import Backlog, Task

RUN_ID = "run"
LABELS = {"old": "80.10.2", "new": "80.10.3", "no-ll": "80.10.3"}


def experiment(hosts, restore=None, labels=LABELS, reset_scope="device", builtin="ff1"):
    stack = Stack(commands=Commands(power_cycle=Command(("pdu",), "/")))
    return Experiment(
        name="test",
        source="test.yaml",
        lab=Lab({name: Host(name, stack=stack, restore=restore, reset_scope=reset_scope) for name in hosts}),
        axes={"workload": ("ff1",)} | ({"firmware": tuple(labels)} if labels else {}),
        workloads={"ff1": Workload("ff1", HostPath(".", "/"), 1000, Timeouts(), builtin=builtin)},
        firmware={label: Firmware(label, reports) for label, reports in labels.items()},
    )


def backlog(device_id, host, labels=(None,), cells=2):
    device = Device(device_id, host, "n300", "shell")
    points = [{"workload": "ff1"} | ({"firmware": label} if label else {}) for label in labels]
    tasks = [
        Task(Cell(f"{device_id}-{index}-{repeat}", device, point, repeat), 1000)
        for index, point in enumerate(points)
        for repeat in range(1, cells + 1)
    ]
    return Backlog(device, tasks)


def planned(backlogs):
    cells = [task.cell for each in backlogs for task in each.tasks]
    rows = {
        each.device.id: tuple((c.id, n, c.repeat, None) for n, c in enumerate(cells) if c.device == each.device)
        for each in backlogs
    }
    inventory = Inventory(backlogs[0].device.host, tuple(each.device for each in backlogs))
    return HostPlanned(inventory, tuple(cell.point for cell in cells), rows)
