"""Who takes part in a job, and which of its ranks are this host's."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..job import SetupError

METRIC = "bus_gb_per_s"


@dataclass(frozen=True)
class Rank:
    number: int  # its number in the whole job
    chip: int  # the place of its device among this host's
    device: str

    def __str__(self) -> str:
        return f"rank {self.number} ({self.device})"


@dataclass(frozen=True)
class Group:
    ranks: tuple[Rank, ...]  # the ranks on this host
    size: int  # the number of ranks on all hosts
    nodes: int
    is_first: bool  # this host keeps the store, and gives the speed
    address: str
    master: tuple[str, int]
    key: str  # the same in all parts of this attempt, and in no other

    @classmethod
    def read(cls, params: Mapping[str, str], ranks_per_device: int) -> "Group":
        try:
            first, nodes = int(params["first_rank"]) * ranks_per_device, int(params["nodes"])
            devices = [each for each in enumerate(params["devices"].split(",")) for _ in range(ranks_per_device)]
            address = params["address"] if nodes > 1 else "127.0.0.1"
            return cls(
                ranks=tuple(Rank(number, *device) for number, device in enumerate(devices, first)),
                size=int(params["world_size"]) * ranks_per_device,
                nodes=nodes,
                is_first=int(params["node_rank"]) == 0,
                address=address,
                master=(params["master_addr"] if nodes > 1 else address, int(params["master_port"])),
                key=f"{params['cell_id']}-{params['attempt']}",
            )
        except KeyError as name:
            raise SetupError(f"all_reduce needs a job of several devices, and this cell has no {name}") from None

    def bus_gb_per_s(self, size_bytes: int, seconds: float) -> float:
        """Return the bus bandwidth as nccl-tests defines it, so that groups of any size compare."""
        return size_bytes / seconds / 1e9 * 2 * (self.size - 1) / self.size
