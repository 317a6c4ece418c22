"""Kinds of hardware, each a subclass of `base.Backend`: built in, or from a package's entry point."""

import contextlib
from collections.abc import Iterator
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path

from orchestrator.backends.base import Backend, BackendError, Runner
from orchestrator.model.errors import suggest
from orchestrator.model.experiment import Host

GROUP = "gridsoak.backends"
AUTO = "auto"
# Imported on demand, so that a host needs the libraries of its own hardware alone.
BUILT_IN = {
    name: EntryPoint(name, f"{__name__}.{name}:{name.capitalize()}Backend", GROUP)
    for name in ("tenstorrent", "cuda", "cpu", "simulated", "shell")
}


@cache
def plug_ins() -> dict[str, list[EntryPoint]]:
    found: dict[str, list[EntryPoint]] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        found.setdefault(entry.name.casefold(), []).append(entry)
    return found


def source_of(top_level_name: str) -> Path | None:
    """Return a package's folder or a module's file, wherever an editable install has left it."""
    spec = find_spec(top_level_name)
    found = spec and next(iter(spec.submodule_search_locations or [spec.origin or ""]), None)
    return Path(found) if found else None


def backend_names() -> list[str]:
    """Return the back ends' names in the order in which `auto` tries them: the CPU last, since every host has one."""
    return sorted(BUILT_IN | plug_ins(), key=lambda name: name == "cpu")


@cache
def backend_class(name: str) -> type[Backend]:
    """Load a back end's class. A plug-in overrides a built-in of its name, so that a new built-in never breaks it."""
    if name not in backend_names():
        hint = suggest(name, [AUTO, *backend_names()])
        raise BackendError(f"{name!r} is not known. {hint} A plug-in must be installed beside gridsoak.")
    entry, *others = plug_ins().get(name) or [BUILT_IN[name]]
    origin = f"the {name} back end ({entry.value})"
    if others:
        raise BackendError(f"{origin} is also declared as {others[0].value}. Uninstall one of the two packages.")
    try:
        found = entry.load()
    except Exception as error:
        raise BackendError(f"{origin} does not load: {error!r}. Repair or uninstall its package.") from error
    if not (isinstance(found, type) and issubclass(found, Backend) and getattr(found, "name", None) == name):
        raise BackendError(f'{origin} must be a subclass of gridsoak.Backend with `name = "{name}"`.')
    for key in ("option_names", "placeholder_names", "axis_names", "engine_needs", "preload", "packages"):
        if isinstance(text := getattr(found, key), str):
            raise BackendError(f"{origin} has a string for `{key}`. Write it as a tuple: ({text!r},).")
    if found.__abstractmethods__:
        raise BackendError(f"{origin} must have a `discover` method.")
    return found


def candidates(name: str) -> Iterator[type[Backend]]:
    """Yield the classes that a host with this `backend` may use. For `auto`, the host reports broken plug-ins."""
    if name != AUTO:
        yield backend_class(name)
    for each in backend_names() if name == AUTO else ():
        with contextlib.suppress(BackendError):
            if (found := backend_class(each)).present is not Backend.present:
                yield found


def make_backend(name: str, host: Host, run: Runner, scratch: str) -> Backend:
    if name == AUTO:
        return next(each for kind in backend_names() if (each := make_backend(kind, host, run, scratch)).present())
    return backend_class(name)(host, run, scratch)
