"""The columns of a run's tables, in order, with their types. A stored format: only ever add."""

from collections.abc import Container
from typing import Literal

Columns = dict[str, Literal["text", "int", "float", "bool", "time", "floats", "texts"]]

NAMED_AXES = ("firmware", "workload", "grid")
FURTHER_AXES = "further_axes"  # the key in a frame's `attrs` that lists the experiment's other axes

# The cells, attempts and metrics tables all have these columns, followed by one for each further axis.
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
    "members": "text",
    "job_name": "text",
    "trial_round": "int",
    "simulated": "bool",
}

FAMILY = "test_family"  # in the cells of a run with a suite

# In the cells table, a column with each metric's median follows these.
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
    "short_try": "bool",
    "artifacts": "text",
    "digest": "text",
    "beside": "int",
    "beside_devices": "text",
    "faulty_members": "text",
    "iterations_asked": "int",
    "program_sha256": "text",
    "definition_hash": "text",
    "other_conditions": "text",
    "last_progress_at": "time",
    "worked_s": "float",
    "signs_of_life": "int",
    "after_reset": "bool",
    "is_sample": "bool",
}

METRICS: Columns = {
    "attempt": "int",
    "status": "text",
    "void": "bool",
    "chip": "int",
    "metric": "text",
    "value": "float",
    "better": "text",
    "short_try": "bool",
    "other_conditions": "text",
    "rated_value": "float",
    "least_value": "float",
}

# If an axis or a metric has one of these names, it keeps the name, and gridsoak's own column gets PREFIX.
RUN_ID, TIME, KNOWN = "run_id", "time", "known"
PREFIX = "gridsoak_"


def own_name(name: str, names: Container[object]) -> str:
    """Return the name that gridsoak's RUN_ID, TIME or KNOWN column has in a table with the columns `names`."""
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

RESULTS: Columns = {
    "cell_id": "text",
    "attempt": "int",
    "host": "text",
    "workload": "text",
    "test": "text",
    "device": "text",
    "status": "text",
    "reason": "text",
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
    "cordon": "text",
    "replaced_by": "text",
}

FINDINGS: Columns = {
    "kind": "text",
    "severity": "text",
    "hosts": "texts",
    "devices": "texts",
    "cell_ids": "texts",
    "text": "text",
    "known": "text",
}

# An axis may have these names. `chip` is both a possible axis and a column of metrics.parquet.
_FREE = {"firmware", "board", "workload", "grid", "chip"}
RESERVED = frozenset(CELL | CELLS | ATTEMPTS | METRICS) - _FREE  # no axis may take one of these names
# A metric becomes a column of `cells` only, so it may share a name with the columns that `attempts` gained later.
RESERVED_FOR_METRICS = (
    RESERVED - set(list(ATTEMPTS)[list(ATTEMPTS).index("short_try") :]) - {"members", "job_name", "trial_round"}
)
