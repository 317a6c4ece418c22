"""The one place that imports ttnn, so that what an old one leaves behind stays out of the user's folder."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from .ttnn_names import FOLDER_VARIABLE

__all__ = ["ttnn"]

_LINKS = ".ttnn_runtime_artifacts"


@contextmanager
def _in_own_folder() -> Iterator[None]:
    """Work in the device's own folder during this block.

    As they are imported, the wheels of 2025 make a folder of links to their kernels in the working directory. Two
    devices would race to make it, and the user may not be allowed to write there. Those wheels also keep any link that
    they find, which may lead to another firmware label's ttnn, so the last attempt's links are removed.
    """
    folder = os.environ.get(FOLDER_VARIABLE, "")
    if not os.access(folder, os.W_OK):  # a wrap may hide it
        folder = tempfile.mkdtemp(prefix="gridsoak-ttnn-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    shutil.rmtree(os.path.join(folder, _LINKS), ignore_errors=True)
    before = os.open(".", os.O_PATH)
    try:
        os.chdir(folder)
        yield
    finally:
        os.fchdir(before)
        os.close(before)


with _in_own_folder():
    import ttnn
