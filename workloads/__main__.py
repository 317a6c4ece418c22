"""The way in, under any Python: `python .../workloads/__main__.py job|template|try|versions ARGUMENT...`."""

import importlib
import importlib.util
import json
import os
import sys

PACKAGE = "orchestrator.workloads"


def _import_package_alone() -> None:
    """Import this package without the rest of gridsoak, since a `wrap` may make only this folder visible."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(here, "__init__.py"))
    assert spec
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{PACKAGE}.fallback")


def main(mode: str, *arguments: str) -> None:
    if mode == "job":
        sys.exit(importlib.import_module(f"{PACKAGE}.runner").run(json.loads(arguments[0])))
    elif mode == "try":
        fault = importlib.import_module(f"{PACKAGE}.runner").try_loading(json.loads(arguments[0]))
        print(f"\ngridsoak: {fault or 'loaded'}", flush=True)
    elif mode == "template":
        importlib.import_module(f"{PACKAGE}.template").serve(int(arguments[0]), list(arguments[1:]))
    else:
        from importlib.metadata import distributions

        found = {name: package.version for name in arguments for package in [*distributions(name=name)][:1]}
        print(json.dumps({"python": sys.version.split()[0], **found}))


if __name__ in ("__main__", "__mp_main__"):  # the second in a child that a workload has spawned
    _import_package_alone()
if __name__ == "__main__":
    main(*sys.argv[1:])
