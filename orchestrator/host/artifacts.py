"""An attempt's `{out}` folder. It stays on the host until the driver is known to have what it holds.

A folder with a file that can't be sent back is moved aside whole, and gridsoak never removes it from there.
"""

import contextlib
import os
import shutil
import stat
import subprocess
from dataclasses import replace
from pathlib import Path

from orchestrator.model.events import LEFT_OUT, Artifacts
from orchestrator.model.secrecy import Secrets

MAX_BYTES, MAX_FILES, MAX_PATH_BYTES, MAX_DEPTH = 64 * 2**20, 1000, 1000, 64
MAX_NAMED = 100
_MOVED = ".moved"  # suffix of the empty file that marks a folder as moved aside


class OutFolder:
    def __init__(self, path: Path, aside: Path, host: str) -> None:
        self._path = path  # belongs to one device, and holds the folder of its last attempt
        self._aside, self._host = aside, host

    def path(self, cell_id: str, attempt: int) -> str:
        """Return an attempt's folder without creating it: most cells never use it, and are too short to pay for it."""
        return f"{self._path}/{cell_id}-{attempt}"

    def clear(self) -> None:
        if not os.path.lexists(self._path):
            return
        with contextlib.suppress(RecursionError):
            shutil.rmtree(self._path, ignore_errors=True)
        if os.path.lexists(self._path):
            # It is too deep, is read-only, or holds a container's files. Its name is freed whatever else happens.
            with contextlib.suppress(OSError):
                trash = self._path.rename(f"{self._path}.{os.urandom(4).hex()}.trash")
                if not trash.is_symlink():
                    _run("chmod", "-R", "u+rwX", trash)
                _run("rm", "-rf", trash)

    def collect(self, secrets: Secrets, *, passed: bool = False) -> Artifacts | None:
        """Return the files that the last attempt wrote, if any. A later driver may collect them again.

        `passed` says that the attempt is known to have passed.
        """
        for path in self._path.glob("?" * 16 + "-[0-9]*") if os.path.isdir(self._path) else ():
            name = path.name.removesuffix(_MOVED)
            folder = path if name == path.name else self._aside / name
            cell_id, _, number = name.partition("-")
            if not number.isdecimal() or folder.is_symlink():
                continue
            sizes, left_out = _list(folder)
            found = Artifacts(cell_id, int(number), {}, {})
            left_out += _read_into(found, folder, sizes, secrets)
            if left_out:
                whereabouts = self._keep_the_rest(folder, len(found.files), passed)
                return replace(found, left_out=tuple(map(secrets.hide, left_out[:MAX_NAMED])), whereabouts=whereabouts)
            return found if found.files else None
        return None

    def _keep_the_rest(self, folder: Path, files_sent: int, passed: bool) -> str | None:
        listing = _run("find", folder, "-type", "f", "-printf", r"%b\n")  # unlike Python, it goes to any depth
        blocks = list(map(int, listing.stdout.split()))
        if len(blocks) == files_sent and not listing.returncode:
            return None  # only links, pipes and empty folders are left
        aside = self._aside / folder.name
        if folder != aside:
            if passed and shutil.disk_usage(folder).free < 512 * sum(blocks):
                return f"They were removed from {self._host}: the attempt passed, and the next one needs the room."
            try:
                self._aside.mkdir(parents=True, exist_ok=True)
                folder.rename(aside)
            except OSError:  # a full disk may have no room for a new folder, but a new name needs none
                aside = folder.rename(self._path.with_name(f"{self._path.name}.{folder.name}"))
            else:
                with contextlib.suppress(OSError):
                    Path(f"{folder}{_MOVED}").touch()
        return f"They stay on {self._host}, in {aside}, until you remove that folder."


def _run(*argv: str | Path) -> "subprocess.CompletedProcess[bytes]":
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)


def _list(folder: Path) -> tuple[dict[str, int], list[str]]:
    """Return the size of each plain file by its relative path, and a line of text on each entry that is left out."""
    sizes: dict[str, int] = {}
    left_out: list[str] = []
    unread = [""]
    while unread and len(sizes) < 100 * MAX_FILES:
        try:
            with os.scandir(folder / (part := unread.pop())) as entries:
                for name, found in ((os.path.join(part, e.name), e.stat(follow_symlinks=False)) for e in entries):
                    if len(os.fsencode(name)) > MAX_PATH_BYTES or name.count("/") > MAX_DEPTH or name == LEFT_OUT:
                        left_out.append(f"{name!r}: its name is too long, too deep or taken")
                    elif stat.S_ISDIR(found.st_mode):
                        unread.append(name)
                    elif stat.S_ISREG(found.st_mode):
                        sizes[name] = found.st_size
                    elif stat.S_ISLNK(found.st_mode):
                        left_out.append(f"{name!r}: a link to {os.readlink(folder / name)!r}")
                    else:
                        left_out.append(f"{name!r}: no plain file")
        except OSError as error:
            left_out.append(f"{part!r}: {error.strerror}")
    return sizes, left_out


def _read_into(found: Artifacts, folder: Path, sizes: dict[str, int], secrets: Secrets) -> list[str]:
    """Read the files into `found`, and return a line of text on each one that is left out.

    Small files are read first, so that one large dump can't crowd out the rest.
    """
    left_out, room_bytes = [], MAX_BYTES
    for name in sorted(sizes, key=sizes.__getitem__):
        if sizes[name] > room_bytes or len(found.files) == MAX_FILES:
            left_out.append(f"{name!r}: past the limit of {MAX_BYTES >> 20} MiB and {MAX_FILES} files for an attempt")
            continue
        try:
            with open(os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                shown = secrets.hide(name)
                while shown in found.files:  # two names may differ in their secrets alone
                    shown += "_"
                found.modes[shown] = _readers_mode(folder, name)
                found.files[shown] = secrets.hide_in_file(file.read(sizes[name]))
            room_bytes -= sizes[name]
        except OSError as error:
            left_out.append(f"{name!r}: {error.strerror}")
    return left_out


def _readers_mode(folder: Path, name: str) -> int:
    """Return the file's permissions, less those of anyone who can't enter the folders that the workload put it in."""
    mode = (folder / name).stat().st_mode
    for parent in Path(name).parents[:-1]:
        may_enter = (folder / parent).stat().st_mode & 0o111
        mode &= may_enter * 0o7
    return mode & 0o777
