"""What must be the same on the driver and on a host. Run as a module, it prints that host's side."""

import hashlib
import json
import os
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

from orchestrator.backends import AUTO, plug_ins, source_of
from orchestrator.model.release import VERSION

MARK = "gridsoak-answers: "  # a login may print anything before it
PACKAGES = ("gridsoak", "orchestrator", "workloads")
PLUG_IN = "the back end "  # prefixes the name of a plug-in back end in an identity
ROOT = Path(__file__).parents[2]


def own_files() -> list[Path]:
    return sorted(path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))


def plug_ins_for(backend: str) -> list[metadata.EntryPoint]:
    return [entries[0] for name, entries in plug_ins().items() if backend in (name, AUTO)]


def plug_in_source(entry: metadata.EntryPoint) -> Path | None:
    return source_of(entry.module.partition(".")[0])


@cache
def identity(backend: str = AUTO) -> dict[str, str]:
    """Return the versions that must match between the driver and a host with this `backend`."""
    found = {
        "Python": "{}.{}".format(*sys.version_info),
        "Ray": next((package.version for package in metadata.distributions(name="ray")), "none"),
        "gridsoak": _version(VERSION, own_files()),
    }
    for entry in plug_ins_for(backend):
        if entry.dist and (source := plug_in_source(entry)):
            files = sorted(source.rglob("*.py")) if source.is_dir() else [source]
            found[PLUG_IN + entry.name.casefold()] = _version(entry.dist.version, files)
    return found


def _version(number: str, files: list[Path]) -> str:
    """Return the version number with a hash of the files, since two checkouts can differ under one number."""
    return f"{number} ({hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()[:8]})"


if __name__ == "__main__":
    missing = [path for path in sys.argv[1:] if not os.path.exists(os.path.expanduser(path))]
    print(MARK + json.dumps({"identity": identity(), "missing": missing}))
