"""The placeholders that every back end has."""

DEVICE_PLACEHOLDERS = ("device", "host", "board", "chips")
CELL_PLACEHOLDERS = ("iterations", "repeat", "attempt", "cell_id", "out")
JOB_PLACEHOLDERS = ("hosts", "addresses", "nodes", "node_rank", "master_addr", "master_port")
GRID_PLACEHOLDERS = ("grid_x", "grid_y", "cores")
FAILURE_PLACEHOLDERS = ("run", "status", "reason", "log")
PREPARED = "prepared"  # the folder that `prepare` has filled, in an experiment that has that key
