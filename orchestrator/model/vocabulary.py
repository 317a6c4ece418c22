"""The placeholders that every back end has."""

DEVICE_PLACEHOLDERS = ("device", "host", "board", "chips")
CELL_PLACEHOLDERS = ("iterations", "repeat", "attempt", "cell_id", "out")
GRID_PLACEHOLDERS = ("grid_x", "grid_y", "cores")
FAILURE_PLACEHOLDERS = ("run", "status", "reason", "log")
