"""`lab setup`: copies the driver's own gridsoak and Ray to a host, which needs neither pip nor a network."""

import contextlib
import json
import platform
import shlex
import subprocess
import tarfile
import tempfile
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.backends import AUTO, GROUP, candidates
from orchestrator.cluster import receiver
from orchestrator.cluster.identity import PACKAGES, ROOT, identity, own_files, plug_in_source, plug_ins_for
from orchestrator.cluster.login import GREET_LIMIT_S, greet, run_here
from orchestrator.cluster.messages import HostDown
from orchestrator.cluster.ssh import Ssh, in_home
from orchestrator.model.experiment import Host
from orchestrator.model.untrusted import plain_text

HOST_NEEDS = ("ray", "nvidia-ml-py", "ruamel.yaml")
_UNUSED = ("ray/jars/", "ray/dashboard/client/", "ray/cpp/")
_BEGUN = "gridsoak-begins"  # any output before this word comes from a banner or an rc file
_BEGIN = f"echo {_BEGUN}; echo {_BEGUN} >&2"
_NOT_FOUND = 127
_LINES_SHOWN = 8
_OTHER_PYTHON = "or name another with `setup_python`."
# This must run on a Python of any age.
_PROBE = f'import os, sys; print({receiver.ANSWER!r} + \'["%d.%d", "%s"]\' % (sys.version_info[:2] + os.uname()[4:]))'

Done = subprocess.CompletedProcess[str]


def install(host: Host, *, torch: bool) -> str:
    """Install gridsoak on a host, and return a sentence on what is there now. Raise HostDown on failure."""
    login = Ssh(host)
    python = _base_python(login)
    entries = plug_ins_for(host.backend)
    needed = [*HOST_NEEDS, *(entry.dist.name for entry in entries if entry.dist)]
    if torch and not host.stack.python:
        needed += [name for kind in candidates(host.backend) for name in kind.engine_needs]
    # These files are compared by their content, which may change under one version number.
    sources = {str(path.relative_to(ROOT)): path for path in own_files()}
    trees = [source for entry in entries if (source := plug_in_source(entry))]
    for tree in trees:
        paths = (path for path in (tree, *tree.rglob("*")) if path.is_file() and path.suffix != ".pyc")
        sources |= {str(path.relative_to(tree.parent)): path for path in paths}
    _send(login, python, _with_requirements(needed), sources, [*PACKAGES, *(tree.name for tree in trees)])

    loads = _run(login, f"""{login.python()}; "$python" -I -c 'import ray'""")
    if loads.returncode:
        step = f"Install what it lacks, or remove {host.folder}/venv and run this again."
        raise _failure("the driver's Ray does not load there", loads, step)
    greet(login, None)
    parts = [f"{part} {version}" for part, version in identity(host.backend).items() if part not in ("Python", "Ray")]
    return f"{', '.join(parts)} and Ray {identity()['Ray']} are in {host.folder}"


def _base_python(login: Ssh) -> str:
    """Return the shell word for the host's Python, after checking that it suits the driver's packages."""
    ours, named = identity()["Python"], login.host.setup_python
    python = f'"$(command -v python{ours} || echo python3)"'
    if named:
        python = in_home(named) if "/" in named else shlex.quote(named)
    done = _run(login, f"{python} -E -c {shlex.quote(_PROBE)}")
    if done.returncode == _NOT_FOUND:
        raise _failure("no Python starts there", done, f"Install Python {ours}, {_OTHER_PYTHON}")
    if done.returncode or not (answer := _answer(done.stdout)):
        raise _failure("its Python does not work", done, f"Repair it, {_OTHER_PYTHON}")
    version, machine = answer
    if version != ours:
        raise HostDown(f"it has Python {version}, and Ray needs the driver's {ours}. Install that, {_OTHER_PYTHON}")
    if machine != platform.machine():
        raise HostDown(
            f"it is an {machine} machine, and the driver's packages are for {platform.machine()}. "
            "Drive it from a machine of its own kind."
        )
    return python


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


def _send(
    login: Ssh,
    python: str,
    packages: Mapping[str, metadata.Distribution],
    sources: Mapping[str, Path],
    trees: list[str],
) -> None:
    """Offer the host all packages and sources, and send those that it asks for."""
    offer = {
        "packages": {
            name: " ".join([each.version, *(f"{e.name}={e.value}" for e in each.entry_points.select(group=GROUP))])
            for name, each in packages.items()
        },
        "sources": {name: receiver.digest(path) for name, path in sources.items()},
        "trees": trees,
        "group": GROUP,
        "plug_ins": [canonicalize_name(entry.dist.name) for entry in plug_ins_for(AUTO) if entry.dist],
    }
    argv = login.argv(f"{_BEGIN}; {python} -I -c {shlex.quote(Path(receiver.__file__).read_text())} {login.venv()}")
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
        assert process.stdin
        assert process.stdout
        answers = filter(None, (_answer(line.decode(errors="replace")) for line in process.stdout))
        answer: dict[str, Any] = {}
        with process:
            with contextlib.suppress(BrokenPipeError), process.stdin as pipe:  # the host's own output says why
                pipe.write(f"{json.dumps(offer)}\n".encode())
                pipe.flush()
                if "packages" in (answer := next(answers, {})):
                    files = [*_files_of(packages[name] for name in answer["packages"])]
                    files += [(sources[name], name) for name in answer["sources"]]
                    pipe.write(b"%d\n" % len(files))
                    with tarfile.open(fileobj=pipe, mode="w|", dereference=True, bufsize=1 << 20) as archive:
                        for path, name in files:
                            archive.add(path, name, recursive=False)
            answer = next(answers, answer)
        errors.seek(0)
        done = Done(argv, process.returncode, "", errors.read().decode(errors="replace"))
    if "refused" in answer:
        raise HostDown(plain_text(answer["refused"]))
    if "done" not in answer:
        _check_login(login, done)
        raise _failure("its Python failed during the copy", done, f"Repair it, {_OTHER_PYTHON}")


def _run(login: Ssh, script: str) -> Done:
    _check_login(login, done := run_here(login.argv(f"{_BEGIN}; {script}"), GREET_LIMIT_S))
    return done


def _check_login(login: Ssh, done: Done) -> None:
    by_hand = shlex.join(["ssh", *login.host.ssh_options, "-o", "RemoteCommand=none", login.host.ssh or "", "echo ok"])
    step = f"See that `{by_hand}` prints ok, and asks nothing."
    try:
        login.check(done)
    except HostDown:
        raise _failure("ssh failed", done, step) from None
    if _BEGUN not in done.stderr + done.stdout:
        raise _failure("its login does not run commands", done, step)


def _answer(output: str) -> Any:
    _, found, rest = output.rpartition(receiver.ANSWER)
    return json.loads(rest.partition("\n")[0]) if found else None


def _failure(what: str, done: Done, step: str) -> HostDown:
    """Build the error for a failed step, with the last lines that the host printed."""
    said = "\n".join(output.rpartition(_BEGUN)[2] for output in (done.stdout, done.stderr))
    lines = [line[:300] for line in plain_text(said).splitlines() if line.strip()]
    words = textwrap.indent("\n".join(lines[-_LINES_SHOWN:]), "    ")
    ending = f":\n{words}\n  " if words else ", and says nothing. "
    return HostDown(f"{what} (exit code {done.returncode}){ending}{step}")
