"""An attempt's `{out}` folder. It stays on the host until the driver is known to have what it holds."""

import os
import shutil
import stat
from pathlib import Path

from orchestrator.model.events import LEFT_OUT, Artifacts

MAX_BYTES, MAX_FILES, MAX_PATH_BYTES = 64 * 2**20, 1000, 1000
MAX_NAMED = 100


class OutFolder:
    def __init__(self, path: Path) -> None:
        self._path = path  # one device's. It holds the folder of its last attempt

    def path(self, cell_id: str, attempt: int) -> str:
        """It is made by whoever first uses it: most cells are too short to pay for one."""
        return f"{self._path}/{cell_id}-{attempt}"

    def clear(self) -> None:
        if os.path.lexists(self._path):
            shutil.rmtree(self._path, ignore_errors=True)

    def collect(self) -> Artifacts | None:
        for folder in self._path.glob("?" * 16 + "-[0-9]*") if os.path.isdir(self._path) else ():
            name, _, number = folder.name.partition("-")
            if number.isdecimal() and not folder.is_symlink():
                files, left_out = _read(folder)
                return Artifacts(name, int(number), files, tuple(left_out[:MAX_NAMED])) if files or left_out else None
        return None


def _read(folder: Path) -> tuple[dict[str, bytes], list[str]]:
    """Small files come first: one dump must not crowd out the rest."""
    files: dict[str, bytes] = {}
    sizes: dict[str, int] = {}
    left_out, room = [], MAX_BYTES
    unread = [""]
    while unread and len(sizes) < 100 * MAX_FILES:
        try:
            with os.scandir(folder / (part := unread.pop())) as entries:
                for name, found in ((os.path.join(part, e.name), e.stat(follow_symlinks=False)) for e in entries):
                    if len(os.fsencode(name)) > MAX_PATH_BYTES or name == LEFT_OUT:
                        left_out.append(f"{name!r}: its name is too long, or is taken")
                    elif stat.S_ISDIR(found.st_mode):
                        unread.append(name)
                    elif stat.S_ISREG(found.st_mode):
                        sizes[name] = found.st_size
                    else:
                        left_out.append(f"{name!r}: a link, or another thing that is no plain file")
        except OSError as error:
            left_out.append(f"{part!r}: {error.strerror}")
    for name in sorted(sizes, key=sizes.__getitem__):
        if sizes[name] > room or len(files) == MAX_FILES:
            left_out.append(f"{name!r}: past the limit of {MAX_BYTES >> 20} MiB and {MAX_FILES} files for an attempt")
            continue
        try:
            with open(os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                files[name] = file.read(sizes[name])
            room -= sizes[name]
        except OSError as error:
            left_out.append(f"{name!r}: {error.strerror}")
    return files, left_out
