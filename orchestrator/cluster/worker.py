"""Run on a host through a login: keeps a Ray worker alive while the hub's heartbeats come, then removes it."""

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from typing import Any, NoReturn

from orchestrator.cluster import node
from orchestrator.cluster.identity import MARK
from orchestrator.cluster.login import CONNECT_LIMIT_S
from orchestrator.cluster.session import JOIN_LIMIT_S, RAY_DIED
from orchestrator.cluster.tls import Opener
from orchestrator.host.process.tree import kill_session


def _read() -> Any:
    """Read one line of JSON from the hub, unbuffered so that the heartbeats which follow are not swallowed."""
    return json.loads(sys.stdin.buffer.raw.readline() or sys.exit("the driver went away"))  # type: ignore[union-attr]


def main() -> None:
    with contextlib.suppress(PermissionError):  # it may lead a session already
        os.setsid()
    request = _read()
    environ = dict(os.environ)
    head, _, port = request["head"].rpartition(":")
    try:
        with socket.create_connection((head, int(port)), CONNECT_LIMIT_S) as probe:
            ip = probe.getsockname()[0]
    except OSError as error:
        sys.exit(f"it cannot reach the driver at {request['head']} ({error}). Check the firewall, or set `head`.")

    opener = Opener() if request["seal"] else None
    print(MARK + json.dumps({"ip": ip, "key": opener and opener.key}), flush=True)
    secrets = opener.open(_read()) if opener else _read()
    temp = tempfile.mkdtemp(prefix="gridsoak-", dir="/tmp")

    def end(code: int = 0) -> NoReturn:
        kill_session(os.getpid())  # guards and flashes have sessions of their own, and end by themselves
        shutil.rmtree(temp, ignore_errors=True)
        os._exit(code)

    def echo_heartbeats() -> None:
        with contextlib.suppress(OSError):
            patience_s = JOIN_LIMIT_S
            while select.select([0], [], [], patience_s)[0] and os.read(0, 4096):
                os.write(1, b"\n")
                patience_s = request["patience_s"]
        end()

    threading.Thread(target=echo_heartbeats, daemon=True).start()
    try:
        ray_node = node.start(node.Setup(temp, secrets["token"], ip, secrets["tls"], request["ports"], request["head"]))
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda got, _: end(128 + got))  # as if killed, which is no loss of the host
        print(MARK + json.dumps({"node_id": ray_node.node_id, "environ": environ}), flush=True)
        while not ray_node.dead_processes():
            time.sleep(0.5)
    except Exception as error:
        print(" ".join(str(error).split()), file=sys.stderr, flush=True)
    end(code=RAY_DIED)


if __name__ == "__main__":
    main()
