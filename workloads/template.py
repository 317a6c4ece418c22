"""A process that imports slow modules once and forks a child for each job. It opens no device."""

import atexit
import contextlib
import gc
import importlib
import json
import os
import socket
import sys
import weakref

from .function import add_to_path
from .runner import run

MAX_REQUEST_BYTES = 1 << 17


def serve(socket_fd: int, preload: list[str]) -> None:
    """For each request, answer with the child's process id, and later with its exit code.

    `preload` names modules. A function's file before them makes those of its project importable.
    """
    guard = socket.socket(fileno=socket_fd)
    for module in preload:
        with contextlib.suppress(Exception, SystemExit):  # the child meets the same error, where it has a log
            add_to_path(module) if module.startswith("/") else importlib.import_module(module)
    # A child should not run the imports' clean-up when it exits. torch's would take 30 ms each time.
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.detach()
    gc.freeze()  # a collection in the child would copy every page that the imports filled
    while True:
        request, fds, _, _ = socket.recv_fds(guard, MAX_REQUEST_BYTES, 2)
        if not request:
            os._exit(0)
        pid = os.fork()
        if pid == 0:
            guard.close()
            _be_child(request, *fds)
        for fd in fds:
            os.close(fd)
        guard.send(b"%d" % pid)
        guard.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _be_child(request: bytes, input_fd: int, output_fd: int) -> None:
    code = 1
    try:
        os.setpgid(0, 0)
        for source, target in ((input_fd, 0), (output_fd, 1), (output_fd, 2)):
            os.dup2(source, target)
        os.close(input_fd)
        os.close(output_fd)
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()  # or every attempt would draw the template's numbers
        code = run(json.loads(request))
        # Do what a normal exit would do for the workload, without the slow tearing down of the template's modules.
        if "threading" in sys.modules:  # not imported here, since it has work to do after every fork
            sys.modules["threading"]._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)
