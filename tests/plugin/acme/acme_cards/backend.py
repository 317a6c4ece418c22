"""A card is a folder under the option `rack`. The files in it say how it behaves, and `calls` what was done to it."""

import os
from pathlib import Path

import iniconfig  # noqa: F401  # stands for a vendor's library, which `lab setup` must bring along

from gridsoak import Backend, BackendError, Device, Grid, Phrases, Pin, Sample


class AcmeBackend(Backend):
    name = "acme"
    option_names = ("rack",)
    placeholder_names = ("slot",)
    axis_names = ("lane",)
    engine = "acme_cards.engine"
    engine_needs = ("pluggy",)
    preload = ("colorsys",)
    packages = ("pluggy",)
    sample_period_s = 0.02
    counts_errors = True
    reset_after_crash = True
    phrases = Phrases(hang="ACME TIMEOUT", unopened="ACME STUCK", reset_failed="ACME REFUSED")

    @property
    def _rack(self):
        return Path(self.host.options.get("rack") or os.environ.get("ACME_RACK", "/nonexistent"))

    def _read(self, device, name, default=None):
        path = self._rack / device.id / name
        return path.read_text().strip() if path.exists() else default

    def _note(self, device, call):
        with (self._rack / device.id / "calls").open("a") as file:
            print(call, file=file)

    def present(self):
        return self._rack.is_dir()

    def discover(self):
        return [
            Device(card.name, self.host.name, "acme-1", self.name, max_grid=Grid(4, 4), warnings=self._warnings(card))
            for card in sorted(self._rack.glob("card-*"))
        ]

    def _warnings(self, card):
        return ("it was not opened",) * self.is_leased(card.name)

    def lost(self):
        return {path.name: f"{path.name} does not answer" for path in self._rack.glob("lost-*")}

    def hidden_by(self):
        return "a curtain" if (self._rack / "curtain").exists() else None

    def unsupported(self, device, params, builtin):
        return "it has no lane 9" if params.get("lane") == "9" else super().unsupported(device, params, builtin)

    def unsupported_env(self, device, env):
        return "it has no turbo" if env.get("ACME_TURBO") == "1" else None

    def placeholders(self, device, params):
        return {"slot": str(self._rack / device.id)}

    def pin(self, device, params):
        return Pin(env={"ACME_CARD": device.id}, engine_options={"lane": params.get("lane")})

    def holders(self, device):
        return list(filter(None, [self._read(device, "holder")]))

    def check(self, device):
        if not (self._rack / device.id).is_dir() or self._read(device, "sick"):
            raise BackendError(f"{device.id} is sick")

    def firmware(self, device):
        return self._read(device, "firmware", "1.0")

    def versions(self, device):
        return {"driver": "7.7"}

    def reset(self, device):
        self._note(device, self.run(["echo", "reset"], limit_s=60).output.strip())
        return True

    def resets_first(self, device):
        return self._read(device, "resets-first") is not None

    def can_reset_harder(self, device):
        return True

    def reset_harder(self, device):
        self._note(device, "harder")
        (self._rack / device.id / "sick").unlink(missing_ok=True)

    def check_bundle(self, bundle, reports):
        if Path(bundle).read_text() != reports:
            raise BackendError(f"{bundle} is not firmware {reports}")

    def flash_argv(self, devices, bundle, reports):
        return ["sh", "-c", 'for card in "$1"/card-*; do cp "$0" "$card/firmware"; done', bundle, str(self._rack)]

    def sample(self, device):
        errors = self._read(device, "ecc")
        (self._rack / device.id / "ecc").unlink(missing_ok=True)
        return [Sample(power_w=42.0, ecc_uncorrected=int(errors or 0))]

    def sample_idle(self, device):
        return [Sample(temperature_c=30.0, idle=True)]
