"""Loads a user's function from its file, as a module of its package where it is in one."""

import importlib.util
import os
import sys
from collections.abc import Callable

from .job import Job, SetupError

SHARED_NAME = "workloads"  # the name of this package, and of many users' own


def package_of(path: str) -> str | None:
    """Return the folder of the outermost package that holds this file. One named `workloads` needs no __init__.py."""
    top, folder = None, os.path.dirname(path)
    while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder).isidentifier():
        top, folder = folder, os.path.dirname(folder)
    if top and os.path.basename(top) == SHARED_NAME:
        return top
    return next((each for each in (folder, os.path.dirname(folder)) if os.path.basename(each) == SHARED_NAME), top)


def add_to_path(path: str) -> str:
    """Make the file's neighbours and its package importable, and return the file's module name."""
    root = os.path.dirname(path)
    if package := package_of(path):
        root = os.path.dirname(package)
        # The project goes last on the path, so that it hides nothing that is installed. Only a package named
        # `workloads` goes first, since it has to hide ours.
        sys.path.insert(0 if os.path.basename(package) == SHARED_NAME else len(sys.path), root)
    sys.path.insert(0, os.path.dirname(path))
    return os.path.splitext(os.path.relpath(path, root))[0].replace(os.sep, ".")


def load(path: str, function: str) -> Callable[[Job], object]:
    name = add_to_path(path)
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not os.path.isfile(path):
        raise SetupError(f"{path} is not a Python file on this host")
    module = importlib.util.module_from_spec(spec)
    for each in (name.rpartition(".")[2], name):
        sys.modules.setdefault(each, module)
    try:
        spec.loader.exec_module(module)
        found: Callable[[Job], object] = getattr(module, function)
    except (SyntaxError, NameError, AttributeError) as error:
        raise SetupError(f"cannot load {path}: {error}") from error
    return found
