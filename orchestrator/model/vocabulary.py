"""Names that an experiment file may use, or may not, beyond its own axes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BackendWords:
    """What a back end adds to the files. They are checked against it before any host is asked."""

    placeholders: tuple[str, ...] = ()
    axes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


BACKENDS = {
    "tenstorrent": BackendWords(
        placeholders=("bdf", "node", "mesh", "inspector_port", "arch_yaml"),
        axes=("card", "chip"),
        options=("root", "cluster_desc", "pinning", "mock", "reset_first"),
    ),
    "cuda": BackendWords(placeholders=("bdf", "uuid"), options=("root",)),
    "cpu": BackendWords(placeholders=("cpus",)),
    "simulated": BackendWords(options=("seed", "firmware", "cell_time")),
    "shell": BackendWords(),
}

DEVICE_PLACEHOLDERS = ("device", "host", "board", "chips")
CELL_PLACEHOLDERS = ("iterations", "repeat", "attempt", "cell_id")
GRID_PLACEHOLDERS = ("grid_x", "grid_y", "cores")
