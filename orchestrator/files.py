"""Where gridsoak keeps a host's state, and how it writes a file that others may be reading."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast


def state_root() -> Path:
    """Return the folder for a host's state.

    It is on local disk and kept across a reboot, since a note of an unfinished flash must outlive one.
    """
    return Path(os.environ.get("GRIDSOAK_STATE_DIR") or "/var/tmp")


def make_state_root() -> None:
    """Create the state folder like /var/tmp, whatever the umask, since every user of the host keeps state in it."""
    root = state_root()
    if not os.path.isdir(root):
        for folder in reversed(root.parents):
            make_folder(folder, 0o755)
        make_folder(root, 0o1777)


def make_folder(folder: Path, mode: int) -> None:
    """Create a folder with exactly this mode. An existing one is left as it is."""
    with contextlib.suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(mode)


def open_at_most(path: Path | str, how: str, mode: int, buffering: int = -1) -> BinaryIO:
    """Open a binary file for writing, as `open` does. A new file gets the permissions `mode`, less the umask."""
    return cast(BinaryIO, open(path, how, buffering, opener=lambda name, flags: os.open(name, flags, mode)))


@contextlib.contextmanager
def replacing(path: Path, mode: int | None = None, *, sync: bool = False, at_most: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a file to write, which then replaces `path` atomically. With `sync`, that also survives a power loss.

    The file gets exactly `mode`. Without one it gets `at_most`, less the umask.
    """
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with open_at_most(partial, "xb", at_most) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    if sync:
        sync_folder(path.parent)


def replace_file(path: Path, content: bytes, mode: int | None = None, *, sync: bool = False) -> None:
    with replacing(path, mode, sync=sync) as file:
        file.write(content)


def sync_folder(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
