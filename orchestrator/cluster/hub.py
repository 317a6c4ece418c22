"""The hub: Ray's driver process. It lives as long as its pipe to gridsoak's driver is open, then cleans up."""

import logging
import os
import secrets
import shutil
import socket
import sys
import threading
import time
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, NoReturn

from orchestrator.cluster import node, session
from orchestrator.cluster.identity import PACKAGES, ROOT
from orchestrator.cluster.login import Login, greet, own_address
from orchestrator.cluster.messages import CannotStart, ClusterSettings, Connect, Enroll, Ready, Spare, Tidy
from orchestrator.cluster.slurm import Srun
from orchestrator.cluster.ssh import Ssh
from orchestrator.cluster.tls import Authority
from orchestrator.host.process.tree import kill_session
from orchestrator.model.experiment import Host

if TYPE_CHECKING:
    from orchestrator.cluster.hosts import RayHost
    from orchestrator.cluster.relay import Relay

WATCH_PERIOD_S = 0.5
CONNECT_LIMIT_S = 5


class Hub:
    def __init__(self, connection: "Connection[Any, Any]", temp: str) -> None:
        self._connection, self._temp = connection, temp
        self._sending = threading.Lock()
        self._settings: ClusterSettings = connection.recv()
        self._token = None if self._settings.address else secrets.token_hex(32)
        self._head: Any = None
        self._authority: Authority | None = None
        self._hosts: dict[str, RayHost] = {}
        self._relays: dict[str, Relay] = {}
        self._workers: dict[str, session.Session] = {}  # the latest worker of each host
        self._spared: set[str] = set()
        self._early: list[object] | None = []  # messages that came while Ray was starting
        self._dispatching = threading.Lock()

    def run(self) -> NoReturn:
        threading.excepthook = lambda args: self._end("".join(traceback.format_exception(args.exc_value)))
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            self._send(self._start_ray())  # in this thread: Ray's processes die with the one that started them
        except Exception as error:
            traceback.print_exc()
            self._send(CannotStart(" ".join(str(error).split())[:600]))
            self._end("Ray did not start")
        with self._dispatching:
            early, self._early = self._early or [], None
            for message in early:
                self._dispatch(message)
        while not (dead := self._head and self._head.dead_processes()):
            time.sleep(WATCH_PERIOD_S)
        self._end(f"its {dead[0][0]} died")

    def _start_ray(self) -> Ready:
        address, lab = self._settings.address, self._settings.experiment.lab
        if self._token:
            remote = [self._login(host) for host in lab.hosts.values() if host.remote]
            ip = (lab.head or own_address(remote)) if remote else None
            ip = socket.gethostbyname(ip) if ip and ":" not in ip else ip  # a certificate is for an address
            self._authority = Authority() if ip and lab.tls else None
            tls = self._authority.issue(ip) if ip and self._authority else None
            self._head = node.start(node.Setup(self._temp, self._token, ip, tls, lab.ports))
            return Ready(())
        assert address
        node.quieten()
        import ray

        from orchestrator.cluster.hosts import living_nodes, node_names

        if address != "auto":  # Ray would try for minutes
            host, _, port = address.rpartition(":")
            if "://" in address or not port.isdecimal():
                raise ValueError("give the head's HOST:PORT, or auto, on a machine of that cluster")
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_LIMIT_S).close()
        code = os.path.join(self._temp, "code")  # one folder, since the packages find each other as neighbours
        for package in PACKAGES:
            shutil.copytree(ROOT / package, os.path.join(code, package), ignore=shutil.ignore_patterns("__pycache__"))
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, runtime_env={"working_dir": code})
        return Ready(tuple(sorted({node_names(each)[0] for each in living_nodes()})))

    def _listen(self) -> None:
        while True:
            try:
                message = self._connection.recv()
            except (EOFError, OSError):
                self._end()
            with self._dispatching:
                if self._early is None:
                    self._dispatch(message)
                else:
                    self._early.append(message)

    def _dispatch(self, message: Any) -> None:
        match message:
            case Connect():
                host = self._host(message.host)
                threading.Thread(target=lambda: self._send(host.connect(message.collects)), daemon=True).start()
            case Enroll(inventory):
                from orchestrator.cluster.relay import Relay

                host = self._host(inventory.host)
                for device in inventory.devices:
                    assignment = replace(host.assignment(), device=device, inventory=inventory)
                    self._relays[device.id] = Relay(host, assignment, self._send)
            case Spare():
                self._spared.add(message.device)
            case Tidy():
                from orchestrator.cluster.relay import tidy_hosts

                tidy_hosts(self._relays.values())
            case _:
                self._relays[message.device].put(message)

    def _host(self, name: str) -> "RayHost":
        from orchestrator.cluster.hosts import RayHost

        if name not in self._hosts:
            settings, experiment = self._settings, self._settings.experiment
            if name not in experiment.lab.hosts:  # a joined cluster's node, in a run without a lab file
                lab = replace(experiment.lab, hosts={name: Host(name)})
                settings = replace(settings, experiment=replace(experiment, lab=lab))
            self._hosts[name] = RayHost(settings, settings.experiment.lab.hosts[name], self._start_worker, self._spared)
        return self._hosts[name]

    def _login(self, host: Host) -> Login:
        return Srun(host, self._settings.environ) if host.slurm else Ssh(host)

    def _start_worker(self, host: Host) -> session.Session:
        assert self._token
        experiment = self._settings.experiment
        greet(login := self._login(host), experiment)
        self._workers[host.name] = worker = session.Session(login, experiment.timeouts.silence_s)
        worker.join(self._head.gcs_address, self._token, self._authority, experiment.lab.ports)
        return worker

    def _send(self, message: object) -> None:
        try:
            with self._sending:
                self._connection.send(message)
        except OSError:
            self._end()

    def _end(self, reason: str = "") -> NoReturn:
        try:
            print(reason, flush=True)
            session.close_all(list(self._workers.values()))
        finally:
            kill_session(os.getpid())
            if not reason:  # else the driver is alive, and reads the log before it removes the folder
                shutil.rmtree(self._temp, ignore_errors=True)
            os._exit(0)


def main() -> None:
    connection: Connection[Any, Any] = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    Hub(connection, sys.argv[2]).run()
