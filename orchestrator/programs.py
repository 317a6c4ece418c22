"""The files that a command runs, and their hashes. An attempt is evidence only while those are unchanged.

A file that is merely an argument is left out, since it may as well be one that the workload writes.
"""

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from orchestrator.model.scripts import program_positions

MAX_HASHED_BYTES = 256 * 1024**2
SCRIPT_SUFFIXES = (".sh", ".py", ".pl")


def program_files(argv: Sequence[str], cwd: str, search_path: str | None) -> Iterator[str]:
    """Yield the paths of the programs and scripts that a command runs. A bare name is sought in `search_path`."""
    main = [argv[index] for index in program_positions(argv)]
    for word in main:
        if word == argv[0] and "/" not in word:
            yield from filter(None, [search_path and shutil.which(word, path=search_path)])
        else:
            yield os.path.join(cwd, word)
    # Also take scripts and executables among the arguments, such as the program behind `numactl` or `timeout`.
    for word in (word for text in argv[1:] for word in (re.split(r"[\s;&|()]+", text) if text in main else [text])):
        path = os.path.join(cwd, word := word.partition("::")[0])  # pytest names a test as FILE::TEST
        if word.endswith(SCRIPT_SUFFIXES) or ("/" in word and os.access(path, os.X_OK)):
            yield path


def hashes(paths: Iterable[str]) -> dict[str, str]:
    """Return the SHA-256 of each path that is a plain file of at most MAX_HASHED_BYTES."""
    found = {}
    for path in map(os.path.normpath, paths):
        with contextlib.suppress(OSError, ValueError):
            if os.path.isfile(path) and (stat := os.stat(path)).st_size <= MAX_HASHED_BYTES:
                found[path] = _sha256(path, stat.st_ino, stat.st_size, stat.st_ctime_ns)
    return found


@lru_cache(256)
def _sha256(path: str, *version: int) -> str:
    """Return the file's hash.

    `version` only serves as part of the cache's key, so that a changed file is read again.
    """
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
