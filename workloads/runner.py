"""Runs one job in this process: a built-in workload or the user's function."""

import importlib
import os
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from .fallback import FOLDERS
from .function import load
from .job import MAX_TEXT, Job, SetupError, Stopped
from .memory import NAMES as MEMORY_NAMES
from .memory import run as run_memory


def run(request: dict[str, Any]) -> int:
    """Run the job that `request` describes, and return the exit code."""
    job = Job(request["params"], request["iterations"], os.dup(1), os.dup(0), request.get("out"))
    job.meets = request.get("meets", False)
    os.close(0)
    os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)  # so that the workload cannot read a request to stop
    job.send("loading")
    try:
        workload = load_workload(request)
        job.send("began")
        workload(job)
    except Stopped:
        job.send("stopped")
        return 0
    except BaseException as error:
        if not (isinstance(error, SystemExit) and not error.code):
            traceback.print_exc()
            kind = "error" if isinstance(error, SetupError | ImportError | MemoryError) else "crashed"
            job.send(kind, _summary(error))
            return 1
    job.send("finished")
    return 0


def _summary(error: BaseException) -> str:
    text = " ".join(str(error).partition("backtrace:")[0].split())  # ttnn appends a C++ backtrace
    return (text if isinstance(error, SetupError) else f"{type(error).__name__}: {text}")[:MAX_TEXT]


def try_loading(request: dict[str, Any]) -> str | None:
    """Return why the workload can't be loaded, or None. A function's file is only compiled: it may open the device."""
    try:
        if request["builtin"]:
            load_workload(request)
        else:
            with open(request["file"], "rb") as file:
                compile(file.read(), request["file"], "exec")
    except (SetupError, OSError, SyntaxError) as error:
        return _summary(error)
    return None


def load_workload(request: dict[str, Any]) -> Callable[[Job], object]:
    """Import the workload. Its work has not begun, so anything raised, even a clean exit, is a fault of the set-up."""
    try:
        return _load(request)
    except SetupError:
        raise
    except BaseException as error:
        what = "its engine" if request["builtin"] else os.path.basename(request["file"])
        raise SetupError(f"{what} failed as it was imported: {_summary(error)}") from error


def _load(request: dict[str, Any]) -> Callable[[Job], object]:
    if not request["builtin"]:
        return partial(_call, load(request["file"], request["function"]))
    FOLDERS.update(request.get("engine_folders", {}))
    if request["builtin"] in MEMORY_NAMES:
        importlib.import_module(f"{__package__}.memory.{request['engine']}")
        return partial(run_memory, request["builtin"], request["engine"], request["engine_options"])
    if request["builtin"] == "all_reduce":
        engine = importlib.import_module(f"{__package__}.all_reduce.{request['engine']}")
        return partial(engine.run, request["engine_options"])
    from .matmul import engine_module
    from .matmul import run as run_matmul

    importlib.import_module(engine_module(request["engine"]))
    return partial(run_matmul, request["builtin"], request["engine"], request["engine_options"])


def _call(workload: Callable[[Job], object], job: Job) -> None:
    if job.meets:  # meet after the imports, whose time differs from device to device
        time.sleep(max(0.0, -job.meet()))
        job.send("began")
    result = workload(job)
    # Calling a generator or coroutine function runs none of its body, which must not count as a pass.
    if hasattr(result, "send") or hasattr(result, "asend"):
        raise SetupError("a workload must be a plain function, with no `yield` and no `async`")
