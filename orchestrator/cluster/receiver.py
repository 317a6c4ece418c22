"""A host's end of `lab setup`. Its text is run there by a bare Python, so it imports only the standard library.

Hosts may share the folder, and runs may be using it. So setups take turns, each asks only for what is not there yet,
and a file is replaced at one stroke, and only if it differs.
"""

import contextlib
import errno
import fcntl
import filecmp
import hashlib
import json
import os
import shutil
import sys
import tarfile
import time
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path
from typing import Any

ANSWER = "gridsoak-answer: "
_PATIENCE_S = 5  # for a greeting, which uses the folder for a moment
_LIBRARY = "lib/python{}.{}/site-packages".format(*sys.version_info)


class Refused(Exception):
    pass


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def receive(venv: Path, offer: dict[str, Any]) -> None:
    site, staging = venv / _LIBRARY, venv / f"incoming-{os.uname().nodename}"
    listing = site / "gridsoak-packages.json"
    installed = json.loads(listing.read_text()) if listing.exists() else {}
    packages = [name for name, version in offer["packages"].items() if installed.get(name) != version]
    sources = [
        name for name, sha in offer["sources"].items() if not (site / name).is_file() or digest(site / name) != sha
    ]
    _answer(packages=packages, sources=sources)

    shutil.rmtree(staging, ignore_errors=True)  # left by a setup that was killed
    try:
        staging.mkdir()
        arrived = _unpack(staging)
        outdated = _outdated(site, packages, offer)
        old = {str(file) for package in outdated.values() for file in package.files or ()}
        old |= {name for tree in offer["trees"] for name in _files_in(site, tree)}
        gone = [name for name in old - arrived - set(offer["sources"]) if _is_in(site, name)]
        new = [name for name in arrived if not _same(staging / name, site / name)]
        with contextlib.ExitStack() as stack:
            if gone or any((site / name).exists() for name in new):
                stack.enter_context(_unused(venv))
            kept = {name: version for name, version in installed.items() if name not in outdated}
            _write(listing, json.dumps(kept), staging)  # if this is cut short, the outdated packages are sent again
            for name in gone:
                _remove(site / name)
            for name in new:
                (site / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(staging / name, site / name)
            _write(listing, json.dumps(kept | offer["packages"]), staging)
        _link_python(venv, staging)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _claim(venv: Path) -> None:
    venv.mkdir(parents=True, exist_ok=True)
    if os.statvfs(venv).f_flag & os.ST_NOEXEC:
        raise Refused(f"{venv.parent} is mounted noexec, so Ray can't run from it. Set `folder` to one that is not.")
    if (names := os.listdir(venv)) and "gridsoak" not in names:
        raise Refused(f"{venv} was not made by gridsoak. Choose another `folder`.")
    (venv / "gridsoak").touch()


def _lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind)
    except OSError as error:  # some network file systems have no locks
        return not isinstance(error, BlockingIOError)
    return True


@contextlib.contextmanager
def _unused(venv: Path) -> Iterator[None]:
    """Lock the installation, or refuse if a run is using it. Each worker holds a shared lock on the same file."""
    with (venv / "gridsoak").open("a") as mark:
        deadline = time.monotonic() + _PATIENCE_S
        while not _lock(mark.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB):
            if time.monotonic() > deadline:
                raise Refused(
                    f"a run is using the other version in {venv.parent}, here or on a host that shares it. "
                    "Wait for its end, or set another `folder`."
                )
            time.sleep(0.1)
        yield


def _unpack(staging: Path) -> set[str]:
    count = int(sys.stdin.buffer.readline())
    with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(staging)
        if len(names := archive.getnames()) != count:  # tarfile takes a cut between two files for the end
            raise Refused("the copy was cut short. Run it again.")
    return set(names)


def _outdated(site: Path, wanted: list[str], offer: dict[str, Any]) -> dict[str, metadata.Distribution]:
    """Return the packages that are being replaced, and the plug-ins that the driver no longer has."""
    found = {}
    for package in metadata.distributions(path=[str(site)]):
        name = (package.metadata["Name"] or "").lower().replace("_", "-").replace(".", "-")
        if name in wanted or (package.entry_points.select(group=offer["group"]) and name not in offer["plug_ins"]):
            found[name] = package
    return found


def _files_in(site: Path, tree: str) -> list[str]:
    return [str(path.relative_to(site)) for path in (site / tree).rglob("*") if path.suffix != ".pyc"]


def _is_in(site: Path, name: str) -> bool:
    return not name.startswith(("..", "/")) and (site / name).is_file()


def _same(new: Path, old: Path) -> bool:
    return old.is_file() and filecmp.cmp(new, old, shallow=False)


def _remove(path: Path) -> None:
    """Remove a file, its bytecode, and any folders that are left empty, since Python would still import those."""
    for each in (path, *([Path(util.cache_from_source(str(path)))] if path.suffix == ".py" else [])):
        each.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            os.removedirs(each.parent)


def _write(path: Path, text: str, staging: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    (staging / ".next").write_text(text)
    os.replace(staging / ".next", path)


def _link_python(venv: Path, staging: Path) -> None:
    """Make the virtual environment, which is only a link to Python and a pyvenv.cfg.

    If hosts share the folder, one whose Python differs from the first host's gets a link and a file of its own.
    """
    python, own = Path(sys.executable).resolve(), venv / "hosts" / os.uname().nodename
    first = venv / "bin/python"
    if first.is_symlink() and first.resolve() != python:
        home = own
        home.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (home / "lib").symlink_to("../../lib")
    else:
        home = venv
        shutil.rmtree(own, ignore_errors=True)
    if (link := home / "bin/python").resolve() != python:
        _write(home / "pyvenv.cfg", f"home = {python.parent}\ninclude-system-site-packages = false\n", staging)
        link.parent.mkdir(exist_ok=True)
        (staging / ".next").symlink_to(python)
        os.replace(staging / ".next", link)


def _answer(**fields: object) -> None:
    print(ANSWER + json.dumps(fields), flush=True)


def main() -> None:
    venv, offer = Path(sys.argv[1]), json.loads(sys.stdin.buffer.readline())
    try:
        _claim(venv)
        with (venv / "setup.lock").open("a") as turn:
            _lock(turn.fileno(), fcntl.LOCK_EX)
            receive(venv, offer)
        _answer(done=True)
    except Refused as refusal:
        _answer(refused=str(refusal))
    except OSError as error:
        step = "Make room" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Make it writable"
        _answer(refused=f"cannot write to {venv.parent}: {error}. {step}, or set another `folder`.")


if __name__ == "__main__":
    main()
