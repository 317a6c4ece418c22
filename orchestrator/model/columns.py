"""The columns of a run's tables, in order, with their types. A stored format: only ever add."""

from collections.abc import Container
from typing import Literal

Columns = dict[str, Literal["text", "int", "float", "bool", "time", "floats"]]

FURTHER_AXES = "further_axes"  # the key under which a frame's `attrs` name them

# In cells, attempts and metrics alike. Each further axis follows them.
CELL: Columns = {
    "cell_id": "text",
    "host": "text",
    "device": "text",
    "board": "text",
    "firmware": "text",
    "workload": "text",
    "grid": "text",
    "grid_x": "int",
    "grid_y": "int",
    "cores": "int",
    "repeat": "int",
    "simulated": "bool",
}

# Each metric's median follows these.
CELLS: Columns = {
    "status": "text",
    "reason": "text",
    "attempts": "int",
    "failures": "int",
    "first_failure": "text",
    "failed_at_iteration": "int",
    "iterations_done": "int",
    "device_lost": "bool",
    "quarantined": "bool",
    "host_losses": "int",
    "log": "text",
}

ATTEMPTS: Columns = {
    "attempt": "int",
    "status": "text",
    "reason": "text",
    "device_lost": "bool",
    "host_lost": "bool",
    "void": "bool",
    "void_reason": "text",
    "firmware_observed": "text",
    "bundle_sha256": "text",
    "driver_observed": "text",
    "versions": "text",
    "iterations_done": "int",
    "failed_at_iteration": "int",
    "faulty_chips": "text",
    "started_at": "time",
    "ended_at": "time",
    "exit_code": "int",
    "notes": "text",
    "log": "text",
}

METRICS: Columns = {
    "attempt": "int",
    "status": "text",
    "void": "bool",
    "chip": "int",
    "metric": "text",
    "value": "float",
    "better": "text",
}

# These follow the columns of attempts and metrics. They came after the first release, so an axis may have such a name,
# and then takes the column's place.
LATER: Columns = {"short_try": "bool"}
LATER_IN_ATTEMPTS: Columns = LATER | {"artifacts": "text", "digest": "text", "beside": "int"}

# Where an axis or a metric has one of these names, it keeps it, and this column gets PREFIX.
RUN_ID, TIME, KNOWN = "run_id", "time", "known"
PREFIX = "gridsoak_"


def own_name(name: str, names: Container[object]) -> str:
    """What one of those three is called among a table's columns."""
    return PREFIX + name if PREFIX + name in names else name


TRACES: Columns = {
    "cell_id": "text",
    "attempt": "int",
    "chip": "int",
    "metric": "text",
    "better": "text",
    "early": "float",
    "late": "float",
    "dropped": "bool",
    "values": "floats",
    "seconds": "floats",
}

TELEMETRY: Columns = {
    "time": "time",
    "host": "text",
    "device": "text",
    "cell_id": "text",
    "attempt": "int",
    "simulated": "bool",
    "chip": "int",
    "clock_mhz": "float",
    "memory_clock_mhz": "float",
    "power_w": "float",
    "temperature_c": "float",
    "voltage_v": "float",
    "throttle_reasons": "text",
    "ecc_errors": "int",
    "xids": "text",
    "ecc_corrected": "int",
    "ecc_uncorrected": "int",
    "pcie_replays": "int",
    "nvlink_errors": "int",
    "pcie_width": "int",
    "pcie_generation": "int",
    "power_limit_w": "float",
    "memory_temperature_c": "float",
    "idle": "bool",
}

DEVICES: Columns = {
    "host": "text",
    "device": "text",
    "board": "text",
    "backend": "text",
    "chips": "int",
    "max_grid": "text",
    "simulated": "bool",
    "firmware": "text",
    "driver": "text",
    "versions": "text",
    "details": "text",
    "health": "text",
    "reason": "text",
    "resets": "int",
}

# An axis may not take one of these names. `chip` is an axis of its own, which metrics.parquet fills in.
RESERVED = frozenset(CELL | CELLS | ATTEMPTS | METRICS) - {"firmware", "board", "workload", "grid", "chip"}
