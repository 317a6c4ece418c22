"""`lab setup`: copies the driver's own gridsoak and Ray to a host, which needs neither pip nor a network."""

import contextlib
import json
import platform
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.backends import candidates
from orchestrator.cluster.identity import MARK, PACKAGES, ROOT, identity, own_files, plug_in_source, plug_ins_for
from orchestrator.cluster.login import greet, marked
from orchestrator.cluster.messages import HostDown
from orchestrator.cluster.ssh import Ssh
from orchestrator.host.process.output import last_line
from orchestrator.model.experiment import Host

HOST_NEEDS = ("ray", "nvidia-ml-py", "ruamel.yaml")
_UNUSED = ("ray/jars/", "ray/dashboard/client/", "ray/cpp/")
_LISTING = "gridsoak-packages.json"

# Both run on the host, under the Python that is there.
_PROBE = f"""
import json, os, platform, sys
listing = os.path.join(sys.argv[1], {_LISTING!r})
print({MARK!r} + json.dumps(["%d.%d" % sys.version_info[:2], platform.machine(),
                            json.load(open(listing)) if os.path.exists(listing) else None]))
"""
_UNPACK = f"""
import os, shutil, sys, tarfile, venv
folder, fresh, listing = sys.argv[1], sys.argv[2] == "fresh", sys.argv[3]
if fresh:
    if os.path.isdir(folder) and os.listdir(folder) and not os.path.exists(os.path.join(folder, "gridsoak")):
        sys.exit(folder + " was not made by gridsoak. Choose another `folder`.")
    venv.create(folder, clear=True, symlinks=True)
    open(os.path.join(folder, "gridsoak"), "w").close()
site = os.path.join(folder, "lib", "python%d.%d" % sys.version_info[:2], "site-packages")
for package in sys.argv[4:]:
    shutil.rmtree(os.path.join(site, package), ignore_errors=True)
with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
    archive.extraction_filter = getattr(tarfile, "tar_filter", None)
    archive.extractall(site)
open(os.path.join(folder, {_LISTING!r}), "w").write(listing)
"""


def install(host: Host, *, torch: bool) -> str:
    """Returns what was done. Raises HostDown."""
    ours = identity()["Python"]
    python = (
        shlex.quote(host.setup_python.removeprefix("~/"))
        if host.setup_python
        else f"$(command -v python{ours} || echo python3)"
    )
    login = Ssh(host)
    venv = login.venv()
    answer = marked(login.run(f"{python} -c {shlex.quote(_PROBE)} {venv}").stdout)
    version, machine, installed = answer or ("none", None, None)
    if version != ours:
        raise HostDown(
            f"it has Python {version}, and Ray needs the driver's {ours}. Install that, or set `setup_python`."
        )
    if machine != platform.machine():
        raise HostDown(f"it is an {machine} machine, and the driver's packages are for {platform.machine()}.")

    entries = plug_ins_for(host.backend)
    sources = [source for entry in entries if (source := plug_in_source(entry))]
    needed = [*HOST_NEEDS, *(entry.dist.name for entry in entries if entry.dist)]
    if torch and not host.stack.python:
        needed += [name for kind in candidates(host.backend) for name in kind.engine_needs]
    packages = _with_requirements(needed)
    listing = {"python": ours} | {name: package.version for name, package in sorted(packages.items())}
    listing["plug-ins"] = " ".join(
        f"{entry.name}={entry.value}" for entry in entries
    )  # one that has gone must go there
    fresh = not installed or not listing.items() <= ({"plug-ins": ""} | installed).items()
    files = [(path, str(path.relative_to(ROOT))) for path in own_files()]
    for source in sources:  # each time, like gridsoak's own: its code may change under one version
        paths = (path for path in (source, *source.rglob("*")) if path.is_file() and path.suffix != ".pyc")
        files += [(path, str(path.relative_to(source.parent))) for path in paths]
    replaced = [*PACKAGES, *(source.name for source in sources)]
    arguments = shlex.join(["fresh" if fresh else "keep", json.dumps(listing if fresh else installed), *replaced])
    _send(
        host,
        f"{python} -c {shlex.quote(_UNPACK)} {venv} {arguments}",
        [*files, *(_files_of(packages.values()) if fresh else ())],
    )

    loads = login.run(f"{venv}/bin/python -I -c 'import ray'")
    if loads.returncode:
        raise HostDown(f"the driver's Ray does not load there: {last_line(loads.stderr)}")
    greet(login, None)
    parts = [f"{part} {version}" for part, version in identity(host.backend).items() if part not in ("Python", "Ray")]
    return f"{', '.join(parts)} and Ray {identity()['Ray']} are in {host.folder}"


def _with_requirements(names: Iterable[str]) -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    wanted = [(canonicalize_name(name), "") for name in names]
    for name, extra in wanted:
        if name == "gridsoak":  # a plug-in requires it, and a host needs only a part of what it requires
            continue
        with contextlib.suppress(metadata.PackageNotFoundError):  # then the driver does without it too
            found[name] = metadata.distribution(name)
            for needed in map(Requirement, found[name].requires or ()):
                if not needed.marker or needed.marker.evaluate({"extra": extra}):
                    pairs = [(canonicalize_name(needed.name), each) for each in ("", *needed.extras)]
                    wanted += [pair for pair in pairs if pair not in wanted]
    return found


def _files_of(packages: Iterable[metadata.Distribution]) -> Iterator[tuple[Path, str]]:
    for package in packages:
        for file in package.files or ():
            if not str(file).startswith(("..", *_UNUSED)) and (path := Path(file.locate())).is_file():
                yield path, str(file)


def _send(host: Host, script: str, files: Iterable[tuple[Path, str]]) -> None:
    with tempfile.TemporaryFile() as output:
        with (
            contextlib.suppress(BrokenPipeError),  # its own message says why
            subprocess.Popen(Ssh(host).argv(script), stdin=subprocess.PIPE, stdout=output, stderr=output) as process,
            tarfile.open(fileobj=process.stdin, mode="w|", dereference=True, bufsize=1 << 20) as archive,
        ):
            for path, name in files:
                archive.add(path, name, recursive=False)
        if process.wait():
            output.seek(0)
            raise HostDown(f"the copy failed: {last_line(output.read().decode(errors='replace'))}")
