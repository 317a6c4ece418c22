"""Where gridsoak keeps a host's state, and how it writes a file that others may be reading."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def state_root() -> Path:
    """On local disk, and kept across a reboot: a note of an unfinished flash must outlive one."""
    return Path(os.environ.get("GRIDSOAK_STATE_DIR") or "/var/tmp")


@contextlib.contextmanager
def replacing(path: Path, mode: int | None = None, *, sync: bool = False) -> Iterator[BinaryIO]:
    """A reader sees the old file or the new one, never half. With `sync`, that also holds after a power loss."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("xb") as file:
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
