"""The matmuls in ttnn, on all the chips of a Tenstorrent device at once. A grid picks real cores here."""

import hashlib
import importlib.metadata
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..job import Job, SetupError
from ..ttnn_chips import note_chip_cards
from ..ttnn_import import ttnn
from ..ttnn_names import CANNOT_OPEN, FAKE_DEVICE_VARIABLES
from .loop import Engine
from .settings import Settings
from .tenstorrent_op import Matrix, Op, to_matrix
from .tenstorrent_plan import Plan, plan_for

FIRST_TTNN_WITH_ADDRESSES = (0, 67)  # in TT_VISIBLE_DEVICES
# Sets of activations, switched at each check. With only one, an output left over in L1 would pass for a new one.
ACTIVATION_SETS = 2
LM_HEAD_WEIGHT_MEAN = -0.95
# What ttnn says of a program that it will not build, which is no fault of the chip.
_REFUSALS = re.compile(r"sfpi not found|build failed|clash with L1 buffers|Out of Memory|beyond max L1 size")
# What ttnn says when the host's set-up keeps it from opening a sound card. No reset helps.
_HOST_FAULTS = re.compile(
    r"sfpi not found|build failed|[Hh]uge ?page|minimum compatible|requires KMD|Permission denied|TT_VISIBLE_DEVICES"
)


class TenstorrentMatmul(Engine):
    # The limit for the worst core's block. LoFi keeps 5 bits of a weight and sums in bfloat16, which costs a few
    # percent; a block that is missing or garbage is off by 1 or more.
    tolerance = 0.3

    def __init__(self, mesh: Any, plan: Plan, settings: Settings, *, computes: bool) -> None:
        self.shape, self.computes = plan.shape, computes
        self.chips, self.first_chip = mesh.get_num_devices(), min(mesh.get_device_ids())
        self._plan = plan
        self._op = op = Op(mesh, plan, settings.grid_x, settings.grid_y)
        m, k, n = plan.shape.m, plan.shape.k, plan.shape.n
        if computes:
            generator = np.random.default_rng(1234)
            sets = [generator.standard_normal((m, k), dtype=np.float32) for _ in range(ACTIVATION_SETS)]
            weights = generator.standard_normal((k, n), dtype=np.float32)
            weights += LM_HEAD_WEIGHT_MEAN if plan.lm_head else 0
            self._references = [_gelu(each @ weights) if plan.gelu else each @ weights for each in sets]
            self._sets = [op.upload(each, plan.activations) for each in sets]
            self._weights = op.upload(weights, "bfloat8_b")
        else:
            self._sets = [op.allocate(m, k, plan.activations)]
            self._weights = op.allocate(k, n, "bfloat8_b")
        self._turn = 0
        self._activations = op.to_l1(self._sets[0])
        self._output: Any = None
        self._first_digests: list[dict[int, bytes]] = []  # by set, then by chip

    def run(self, iterations: int) -> None:
        for _ in range(iterations):
            self._drop_output()
            self._output = self._op.multiply(self._activations, self._weights)

    def reference_errors(self) -> list[float]:
        errors: dict[int, list[float]] = {}
        for index, reference in enumerate(self._references):
            if index:
                self.run(1)
            self._first_digests.append({})
            for chip, output in self._outputs():
                self._first_digests[index][chip] = _digest(output)
                errors.setdefault(chip, []).append(_worst_block_error(output, reference, self._plan))
            self._next_set()
        self._references.clear()
        return [float(np.max(errors[chip])) for chip in sorted(errors)]  # np.max keeps a NaN

    def changed_chips(self) -> list[int]:
        first = self._first_digests[self._turn]
        changed = sorted(chip for chip, output in self._outputs() if _digest(output) != first[chip])
        self._next_set()
        return changed

    def digest(self) -> tuple[str, str]:
        """Return a hash of the first outputs. Chips that agree count once, since ttnn's numbering varies by device."""
        outputs = [sorted(set(by_chip.values())) for by_chip in self._first_digests]
        return hashlib.sha256(repr(outputs).encode()).hexdigest()[:32], ""

    def _outputs(self) -> Iterator[tuple[int, Matrix]]:
        return ((chip, to_matrix(part)) for chip, part in self._op.parts(self._output).items())

    def _next_set(self) -> None:
        # Both are freed first, so that they come back at the same addresses: L1 has no room for more.
        self._drop_output()
        self._activations.deallocate(True)
        self._turn = (self._turn + 1) % len(self._sets)
        self._activations = self._op.to_l1(self._sets[self._turn])

    def _drop_output(self) -> None:
        if self._output is not None:
            self._output.deallocate(True)
            self._output = None


def _gelu(x: Matrix) -> Matrix:
    return np.asarray(0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x))), dtype=np.float32)


def _digest(output: Matrix) -> bytes:
    return hashlib.sha256(output.data).digest()


def _worst_block_error(output: Matrix, reference: Matrix, plan: Plan) -> float:
    """Return the error of the worst core's block.

    Over the whole output, one dead core in 64 would pass for rounding.
    """
    rows, columns = plan.block.rows, plan.block.columns
    blocks = [
        np.s_[top : top + rows, left : left + columns]
        for top in range(0, plan.shape.m, rows)
        for left in range(0, plan.shape.n, columns)
    ]
    with np.errstate(all="ignore"):  # garbage may overflow
        norm = np.linalg.norm
        return float(np.max([norm(output[block] - reference[block]) / norm(reference[block]) for block in blocks]))


@contextmanager
def open_engine(settings: Settings, options: dict[str, Any], job: Job) -> Iterator[Engine]:
    plan = plan_for(settings)
    job.note("activations", "sharded" if plan.shard_width else "interleaved")
    job.note("scaling", settings.scaling)
    job.note("dispatch", "ethernet" if options["ethernet_dispatch"] else "worker")
    job.note("cards", ",".join(options["cards"]))
    mesh = open_mesh(options, job)
    try:
        job.note("chips", ",".join(map(str, sorted(mesh.get_device_ids()))))
        require_all_chips(mesh, options)
        _require_fit(mesh, settings)
        # Off by default until mid-2025. Without it the host builds each iteration anew, and the chips mostly wait.
        mesh.enable_program_cache()
        yield TenstorrentMatmul(mesh, plan, settings, computes=not options["mock"])
    except RuntimeError as error:
        if _REFUSALS.search(str(error)):
            raise SetupError(f"ttnn cannot build this matmul: {error}") from error
        raise
    finally:
        ttnn.close_mesh_device(mesh)


def open_mesh(options: dict[str, Any], job: Job) -> Any:
    _require_pin(options)
    if not options["mock"] and (fake := FAKE_DEVICE_VARIABLES & os.environ.keys()):
        raise SetupError(f"{min(fake)} is set, so ttnn would not run on the card. Unset it.")
    os.environ.setdefault("OMPI_MCA_btl", "self")  # or ttnn's MPI listens on every interface
    try:
        arguments: dict[str, Any] = {}
        # An N300 has no row to spare at y = 8. Smaller grids dispatch alike, to differ in the grid alone.
        if options["ethernet_dispatch"]:
            arguments["dispatch_core_config"] = ttnn.DispatchCoreConfig(ttnn.DispatchCoreType.ETH)
        if (seen := ttnn.get_num_devices()) != options["chips"]:
            raise SetupError(f"ttnn sees {seen} chips, where there should be {options['chips']}")
        note_chip_cards(ttnn, options, job)
        if options["chip"] is not None:
            arguments |= {"mesh_shape": ttnn.MeshShape(1, 1), "physical_device_ids": [options["chip"]]}
        elif seen in (1, 2, 8):  # as tt-metal's tests open them; only recent ttnn finds a shape by itself
            arguments["mesh_shape"] = ttnn.MeshShape(1, seen)
        return ttnn.open_mesh_device(**arguments)
    except RuntimeError as error:  # the load has not begun, so this says nothing about the grid
        said = str(error).partition("backtrace:")[0]  # the names of its functions say nothing of the cause
        what = "ttnn refuses this host" if _HOST_FAULTS.search(said) else CANNOT_OPEN
        raise SetupError(f"{what}: {error}") from error


def _require_pin(options: dict[str, Any]) -> None:
    """Refuse a ttnn that might open other cards, before any is opened. An old one ignores the pin or can't read it."""
    try:
        version = importlib.metadata.version("ttnn")
    except importlib.metadata.PackageNotFoundError:  # a source tree; the count of chips still guards it
        if doubt := options.get("pin_doubt"):
            raise SetupError(f"this ttnn gives no version, and {doubt}") from None
        return
    if options["mock"] or tuple(map(int, re.findall(r"\d+", version)[:2])) >= FIRST_TTNN_WITH_ADDRESSES:
        return
    if sum(name.isdecimal() for name in os.listdir(options["dev"])) > options["nodes"]:
        raise SetupError(
            f"ttnn {version} cannot be pinned by address, and would open other cards. "
            "Give a `wrap` that exposes this one alone: see Old stacks in docs/tenstorrent.md."
        )
    os.environ.pop("TT_VISIBLE_DEVICES", None)


def require_all_chips(mesh: Any, options: dict[str, Any]) -> None:
    wanted = options["chips"] if options["chip"] is None else 1
    if mesh.get_num_devices() != wanted:
        raise SetupError(
            f"ttnn's mesh holds {mesh.get_num_devices()} of the {wanted} chips: check the cables, and run tt-topology"
        )


def _require_fit(mesh: Any, settings: Settings) -> None:
    cores = mesh.compute_with_storage_grid_size()
    if settings.grid_x > cores.x or settings.grid_y > cores.y:
        raise SetupError(f"ttnn offers {cores.x}x{cores.y} cores, too few for {settings.grid_x}x{settings.grid_y}")
