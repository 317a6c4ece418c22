"""The placeholders that every back end has."""

DEVICE_PLACEHOLDERS = ("device", "host", "board", "chips")
CELL_PLACEHOLDERS = ("iterations", "repeat", "attempt", "cell_id")
GRID_PLACEHOLDERS = ("grid_x", "grid_y", "cores")
