"""What must be the same on the driver and on a host. Run as a module, it prints that host's side."""

import hashlib
import json
import os
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

from orchestrator.model.release import VERSION

MARK = "gridsoak: "  # a login may print anything before it
PACKAGES = ("orchestrator", "workloads")
ROOT = Path(__file__).parents[2]


def own_files() -> list[Path]:
    return sorted(path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))


@cache
def identity() -> dict[str, str]:
    digest = hashlib.sha256()
    for path in own_files():  # two checkouts can differ under one version number
        digest.update(path.read_bytes())
    return {
        "Python": "{}.{}".format(*sys.version_info),
        "Ray": next((package.version for package in metadata.distributions(name="ray")), "none"),
        "gridsoak": f"{VERSION} ({digest.hexdigest()[:8]})",
    }


if __name__ == "__main__":
    missing = [path for path in sys.argv[1:] if not os.path.exists(os.path.expanduser(path))]
    print(MARK + json.dumps({"identity": identity(), "missing": missing}))
