"""The way in, under any Python: `python .../workloads/__main__.py job|template|versions ARGUMENT...`."""

import importlib.util
import json
import os
import sys


def _import_package_alone() -> None:
    # The folder above may be the driver's site-packages, whose numpy must not reach another Python.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    spec = importlib.util.spec_from_file_location("workloads", os.path.join(here, "__init__.py"))
    assert spec and spec.loader
    sys.modules["workloads"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["workloads"])


def main(mode: str, *arguments: str) -> None:
    _import_package_alone()
    if mode == "job":
        from workloads import runner

        sys.exit(runner.run(json.loads(arguments[0])))
    elif mode == "template":
        from workloads import template

        template.serve(int(arguments[0]), list(arguments[1:]))
    else:
        from importlib.metadata import distributions

        found = {name: package.version for name in arguments for package in [*distributions(name=name)][:1]}
        print(json.dumps({"python": sys.version.split()[0], **found}))


if __name__ == "__main__":
    main(*sys.argv[1:])
