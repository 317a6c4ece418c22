"""A lab that exists only as a seeded model of di/dt faults. Each run has one of its own.

Active cores pull the supply voltage down. The risk of a hang in one iteration rises steeply as that droop
nears the chip's margin, which depends on the board, the firmware and the chip's own luck.
"""

import contextlib
import math
import random
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.backends import simulated_links
from orchestrator.backends.base import BackendError, Pin
from orchestrator.backends.shell import ShellBackend
from orchestrator.model.cell import Rating
from orchestrator.model.device import Device, Sample, file_name
from orchestrator.model.experiment import Flaws
from orchestrator.model.grid import Grid
from orchestrator.model.versions import compare_versions
from orchestrator.workloads import units


@dataclass(frozen=True)
class Board:
    chips: int
    margin_mv: float


# The margins put the edge where a published study found it: past 56 cores on an N150, past 48 on the rest.
BOARDS = {"n150": Board(1, 130), "n300": Board(2, 114), "t3k": Board(8, 114)}
OTHER_BOARD = Board(1, 130)
MAX_GRID = Grid(8, 8)
DROOP_MV_PER_CORE = {"ff1": 2.0, "ff1_gelu": 1.99, "lm_head": 2.01}
TFLOPS_PER_CORE = {"ff1": 2.9, "ff1_gelu": 1.6, "lm_head": 0.29}
GB_PER_S = {"memory": 240.0, "link": 24.0}
LEAST_SHARE = 0.45  # the least healthy share of those speeds, which serve as the ratings
MARGIN_SPREAD_MV = 0.8  # from chip to chip, either way
E_FOLD_MV = 0.8  # the risk of a hang grows e-fold with each such step of droop
RISK_AT_MARGIN = 2e-3
FIXED_FIRMWARE = "80.10.3"  # from this version on, the regulator is steadier
FIRMWARE_GAIN_MV = 0.8  # the margin that the fixed firmware gains
CLOCK_MHZ, SUPPLY_MV = 1000.0, 900.0  # where no axis sets them
MV_PER_MHZ = 0.2  # the further supply that a faster clock needs
LOAD_LINE_MV = REGRESSION_MV = 16.0  # the margin that each costs: eight cores' worth


class SimulatedBackend(ShellBackend):
    name = "simulated"
    option_names = (
        "seed",
        "firmware",
        "cell_time",
        "voltage_axis",
        "clock_axis",
        "no_load_line",
        "regression",
        "sag_mv",
        "sag_speed",
    )
    engine = "simulated"
    further_builtins = ("memory", "link", "all_reduce")
    preload = ("orchestrator.workloads.matmul.simulated",)
    shared = False
    _load = (0, 0.0)  # the active cores and the speed of the attempt that runs

    @property
    def sample_period_s(self) -> float:  # type: ignore[override]
        """A long cell is sampled as often as a GPU's."""
        return min(0.25, max(0.05, self._cell_s() / 100))

    def discover(self) -> list[Device]:
        try:
            self._cell_s()
        except ValueError as error:
            raise BackendError(f"options.cell_time: {error}") from None
        for option in ("sag_mv", "sag_speed"):
            self._sag(option, {}, 0)
        return [
            replace(
                device,
                chips=listed.chips or BOARDS.get(listed.board, OTHER_BOARD).chips,
                max_grid=listed.max_grid or MAX_GRID,
                versions={"driver": "1.29.0"} | listed.versions,
                simulated=True,
            )
            for device, listed in zip(super().discover(), self.host.devices, strict=True)
        ]

    def pin(self, device: Device, params: Mapping[str, str]) -> Pin:
        env = super().pin(device, params).env
        if (workload := params.get("builtin")) is None:
            self._load = (0, 0.0)
            return Pin(env)
        flaws = self._flaws(device)
        if workload == "all_reduce":  # `pin_all` sets up this workload's model
            self._load = (1, flaws.speed)
            return Pin(env)
        speed = flaws.speed * self._random(device, "speed").uniform(0.99, 1.01)
        speed *= self._sag("sag_speed", params, 1)
        seed = self._random(device, params["cell_id"], params["attempt"]).getrandbits(64)
        if workload in GB_PER_S:
            self._load = (1, flaws.speed)
            gb_per_s = GB_PER_S[workload] * speed * (flaws.pcie_width / 16 if workload == "link" else 1)
            model = {"seed": seed, "gb_per_s": gb_per_s, "bad_word": flaws.bad_word, "cell_s": self._cell_s()}
            return Pin(env, engine_options=model)
        cores = int(params["cores"])
        speed *= self._setting("clock_axis", params, CLOCK_MHZ) / CLOCK_MHZ
        self._load = (cores, flaws.speed)
        self._state(device, "lost").parent.mkdir(parents=True, exist_ok=True)
        options = {
            "seed": seed,
            "fade": flaws.fade,
            "chips": device.chips,
            "tflops_per_chip": TFLOPS_PER_CORE[workload] * cores * speed,
            "hang_rate": 1.0 if self._state(device, "stuck").exists() else self._hang_rate(device, params),
            "corrupt_rate": flaws.corrupt_rate,
            "wrong_bit": flaws.wrong_bit and device.id,
            "cell_s": self._cell_s(),
            "hang_leaves": [str(self._state(device, s)) for s in ("stuck", "lost")[: 1 + flaws.loses_chip]],
        }
        return Pin(env, engine_options=options)

    def pin_all(self, devices: Sequence[Device], params: Mapping[str, str]) -> Pin:
        pin = super().pin_all(devices, params)
        if params.get("builtin") != "all_reduce":
            return pin
        draw = self._random(devices[0], params["cell_id"], params["attempt"])
        model = simulated_links.outcome(self.lab_hosts, [device.id for device in devices], params, draw)
        return replace(pin, engine_options=model | {"cell_s": self._cell_s()})

    def ratings(self, device: Device, params: Mapping[str, str]) -> dict[str, Rating]:
        if params["builtin"] == "all_reduce":
            return {}
        if (workload := params["builtin"]) in GB_PER_S:
            ways = {"memory": 1} if workload == "memory" else {"to_device": 1, "to_host": 1, "both": 2}
            return {f"{name}_gb_per_s": Rating(n * GB_PER_S[workload], LEAST_SHARE) for name, n in ways.items()}
        clock = self._setting("clock_axis", params, CLOCK_MHZ) / CLOCK_MHZ
        return {"tflops": Rating(TFLOPS_PER_CORE[workload] * int(params["cores"]) * device.chips * clock, LEAST_SHARE)}

    def _hang_rate(self, device: Device, params: Mapping[str, str]) -> float:
        """Return the chance that any of the device's chips hangs in one iteration."""
        flaws, workload = self._flaws(device), params["builtin"]
        droop_mv = DROOP_MV_PER_CORE[workload] * int(params["cores"])
        droop_mv += flaws.weak_on.get(workload, 0) + flaws.weak_on.get(f"{workload} {params['grid']}", 0)
        margin_mv = BOARDS.get(device.board, OTHER_BOARD).margin_mv + flaws.margin_mv
        if compare_versions(self.firmware(device), FIXED_FIRMWARE) >= 0:
            margin_mv += FIRMWARE_GAIN_MV
        options = self.host.options
        margin_mv -= self._sag("sag_mv", params, 0)
        if "regression" in options and compare_versions(self.firmware(device), options["regression"]) >= 0:
            margin_mv -= REGRESSION_MV
        if params.get("firmware", "?") in map(str.strip, options.get("no_load_line", "").split(",")):
            margin_mv -= LOAD_LINE_MV
        margin_mv += self._setting("voltage_axis", params, SUPPLY_MV) - SUPPLY_MV
        margin_mv -= MV_PER_MHZ * (self._setting("clock_axis", params, CLOCK_MHZ) - CLOCK_MHZ)
        rate, noise_mv = 0.0, flaws.noise_mv or E_FOLD_MV
        for chip in range(device.chips):
            luck_mv = self._random(device, chip).uniform(-MARGIN_SPREAD_MV, MARGIN_SPREAD_MV)
            rate += RISK_AT_MARGIN * math.exp(min(0.0, (droop_mv - margin_mv - luck_mv) / noise_mv))
        return min(1.0, rate)

    def check(self, device: Device) -> None:
        if self._state(device, "lost").exists():
            raise BackendError(f"{device.chips - 1} of {device.chips} chips answer: the remote chip is gone")

    def firmware(self, device: Device) -> str:
        flashed = self._firmware_file()
        return flashed.read_text() if flashed.exists() else self.host.options.get("firmware", "80.10.2")

    def reset(self, device: Device) -> bool:
        tries = self._state(device, "resets")
        tries.parent.mkdir(parents=True, exist_ok=True)
        with tries.open("a") as file:
            file.write("x")
        if tries.stat().st_size > self._flaws(device).resists_resets:
            for state in ("stuck", "lost", "resets"):
                self._state(device, state).unlink(missing_ok=True)
        elif self._state(device, "stuck").exists():
            raise BackendError("the device did not come out of its reset")
        return True

    def flash_argv(self, devices: Sequence[Device], bundle: str | None, reports: str) -> list[str]:
        self._firmware_file().parent.mkdir(parents=True, exist_ok=True)
        write = "import sys; open(sys.argv[1], 'w').write(sys.argv[2]); print('simulated flash done')"
        return [sys.executable, "-S", "-c", write, str(self._firmware_file()), reports]

    def sample(self, device: Device) -> list[Sample]:
        cores, speed = self._load
        if not cores:
            return []
        slowed = speed < 0.9  # a slow board is modelled as one that its temperature holds back
        power_w = 28 + 1.1 * cores * speed
        return [
            Sample(
                clock_mhz=round(CLOCK_MHZ * speed),
                power_w=round(power_w * device.chips, 1),
                temperature_c=92.0 if slowed else round(35 + 0.3 * power_w, 1),
                throttle_reasons=("hw_thermal",) if slowed else (),
                pcie_width=self._flaws(device).pcie_width,
            )
        ]

    def _setting(self, option: str, params: Mapping[str, str], default: float) -> float:
        if (axis := self.host.options.get(option, "")) not in params:
            return default
        with contextlib.suppress(ValueError):
            if 0 < (value := float(params[axis])) < math.inf:
                return value
        raise BackendError(f"{axis}={params[axis]} is no plain number above 0, which `options.{option}` needs")

    def _sag(self, option: str, params: Mapping[str, str], default: float) -> float:
        """Return the option's value if all the host's devices run the point together, and else the default."""
        with contextlib.suppress(ValueError):
            if 0 <= (value := float(self.host.options.get(option, default))) < math.inf:
                return value if "host.full_load" in params else default
        raise BackendError(f"options.{option}: {self.host.options[option]!r} is no plain number")

    def _cell_s(self) -> float:
        return units.parse_duration_s(self.host.options.get("cell_time", "20ms"))

    def _flaws(self, device: Device) -> Flaws:
        return next(listed.flaws for listed in self.host.devices if listed.id == device.id)

    def _random(self, device: Device, *what: object) -> random.Random:
        return random.Random(repr((self.host.options.get("seed", "0"), device.id, *what)))

    def _state(self, device: Device, state: str) -> Path:
        return Path(self.scratch, "simulated", f"{file_name(device.id)}.{state}")

    def _firmware_file(self) -> Path:
        return Path(self.scratch, "simulated", "firmware")
