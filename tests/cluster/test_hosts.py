"""A lab of three hosts, reached through real SSH and a real Ray cluster."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.netlab import DRIVER_ADDRESS, ENV, NEEDS, NetLab, run
from tests.support import Lab, processes_of, sh, wait_for

pytestmark = NEEDS
RUN = ("run", "e.yaml", "--out", "run")
# It hangs or goes on as files on its host say, and notes each start and whether another attempt still lived.
WORKLOAD = """
    #!/bin/sh
    exec 9> /mnt/state/lock; flock -n 9 || echo overlap >> /mnt/state/starts
    echo $1 >> /mnt/state/starts
    i=0
    while echo Iteration $((i += 1)); [ -e /mnt/state/hold ]; do
        [ -e /mnt/state/hang ] && rm /mnt/state/hang /mnt/state/hold && exec sleep 1000
        sleep 0.1
    done
    echo Iteration 1000000  # however long it was held, it has done the same work
"""


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    net = NetLab(tmp_path_factory.mktemp("netlab"))
    try:
        lab = Lab(tmp_path_factory.mktemp("setup"), None)
        lab.experiment(hosts={h.name: net.entry(h.name) for h in net.hosts}, workloads={"w": {"command": "true"}})
        net.before_setup = lab("plan", "e.yaml", code=2, prefix=net.driver.enter).stderr
        lab("lab", "setup", "e.yaml", prefix=net.driver.enter)
        yield net
    finally:
        net.close()


@pytest.fixture
def net(network, lab):
    for host in network.hosts:
        shutil.rmtree(host.disk / "state", ignore_errors=True)
        (host.disk / "state").mkdir()
    lab.write("w.sh", WORKLOAD)
    yield network
    for host in network.hosts:
        wait_for(lambda: not host.processes(), 60)  # noqa: B023
        assert "overlap" not in host.lines("state/starts")


def holding_experiment(lab, net, hosts, **keys):
    for host in hosts:
        (host.disk / "state/hold").touch()
    commands = {"health": sh("echo health >> /mnt/state/starts"), "triage": sh("echo triage on $(hostname)")}
    lab.experiment(
        hosts={host.name: net.entry(host.name, commands=commands) for host in hosts},
        workloads={"w": {"command": ["./w.sh", "{n}"], "progress": r"Iteration (\d+)"}},
        **{"matrix": {"n": [1, 2]}, **keys},
    )


def wait_until_running(*hosts):
    wait_for(lambda: all("1" in host.lines("state/starts") for host in hosts))


def test_a_mismatch_is_named_with_its_fix_before_anything_runs(lab, net):
    assert "gridsoak lab setup" in net.before_setup
    source = next(net.hosts[0].disk.glob("gridsoak/venv/lib/*/site-packages/workloads/job.py"))
    source.write_text(source.read_text() + "# another version\n")
    holding_experiment(lab, net, net.hosts[:1])
    said = lab(*RUN, code=2, prefix=net.driver.enter).stderr
    assert re.search(r"host h1: it has gridsoak .*, and this machine .*gridsoak lab setup", said)
    assert not lab.run_folder.exists()
    lab("lab", "setup", "--lab", "e.yaml", prefix=net.driver.enter)
    listed = json.loads(lab("devices", "--lab", "e.yaml", "--json", prefix=net.driver.enter).stdout)
    assert [(device["host"], device["device"]) for device in listed] == [("h1", "h1-card")]


def test_a_two_firmware_sweep_with_one_host_unreachable(lab, net):
    lab.write("fw/2.0", "2.0")
    lab.write("data/table.txt", "shipped")
    lab.write(
        "w.py",
        """
        import os, socket, time

        def w(job):
            print(os.environ)
            open("data/mine.txt", "w")
            job.note("seen", f"{socket.gethostname()} {open('/mnt/state/fw').read()} {open('data/table.txt').read()}")
            while os.path.exists("/mnt/state/hold"):
                open("/mnt/state/starts", "w").write("1")
                time.sleep(0.1)
        """,
    )
    for host in net.hosts:
        (host.disk / "state/fw").write_text("1.0")
    (net.hosts[0].disk / "state/hold").touch()
    commands = {"firmware": ["cat", "/mnt/state/fw"], "flash": ["cp", "{bundle}", "/mnt/state/fw"]}
    lab.experiment(
        hosts={name: net.entry(name, commands=commands) for name in ("dead", "h1", "h2", "h3")},
        matrix={"firmware": ["1.0", "2.0"]},
        firmware={"2.0": {"bundle": "fw/2.0"}},
        files=["data"],
        workloads={"w": {"function": "w.py:w"}},
    )
    driver = lab.start(*RUN, "--flash", prefix=net.driver.enter)
    wait_until_running(net.hosts[0])

    head = next(process for process in processes_of(lab.state_dir) if process.name() == "raylet")
    token = head.environ()["RAY_AUTH_TOKEN"]
    address = next(word for word in head.cmdline() if word.startswith("--gcs-address=")).partition("=")[2]
    assert address.startswith(DRIVER_ADDRESS)
    ask = f"import ray; print(len(ray._raylet.GcsClient(address={address!r}).get_all_node_info()))"

    def client(**env):
        command = [*net.driver.enter, sys.executable, "-c", ask]
        return subprocess.run(command, env={"HOME": str(lab.folder), **env}, capture_output=True, text=True)

    tls = {name: value for name, value in head.environ().items() if "TLS" in name}
    assert int(client(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token, **tls).stdout) >= 2
    refused = client(RAY_AUTH_MODE="disabled", **tls)
    assert refused.returncode
    assert "uthenticat" in refused.stderr
    lines = [" ".join(process.cmdline()) for process in processes_of(lab.state_dir)] + net.hosts[0].processes()
    assert not [line for line in lines if token in line]
    assert not [path for path in Path(head.cwd()).rglob("*") if path.is_file() and token.encode() in path.read_bytes()]

    wait_for(lambda: len(lab.journal("AttemptEnded")) == 4)  # the others do not wait for h1's barrier
    (net.hosts[0].disk / "state/hold").unlink()
    lab.finish(driver, 3)
    assert "host dead was not reached" in lab.said()
    attempts = lab.table("attempts")
    assert sorted(json.loads(notes)["seen"] for notes in attempts.notes) == [
        f"h{number} {version} shipped" for number in (1, 2, 3) for version in ("1.0", "2.0")
    ]
    for host in net.hosts:
        left = {path.name for path in host.disk.glob("var/gridsoak-0/**/*")}
        assert left & {"mine.txt", "table.txt", "2.0"} == {"mine.txt"}
    assert "SSH_CONNECTION" in (lab.run_folder / attempts.log[0]).read_text()
    assert not [path for path in lab.run_folder.rglob("*") if path.is_file() and token.encode() in path.read_bytes()]


def test_a_dead_host_and_a_partition_cost_only_their_own_attempts(lab, net):
    dies, cut, steady = net.hosts
    many = list(range(1, 1001))  # enough to keep h3 at work throughout
    holding_experiment(
        lab,
        net,
        net.hosts,
        matrix={"n": many},
        exclude={"host": ["h1", "h2"], "n": many[2:]},
        after=["sleep", "0.3"],
        timeouts={"silence": "6s", "stall": "12s"},
    )
    driver = lab.start(prefix=net.driver.enter)
    wait_until_running(dies, cut, steady)
    (steady.disk / "state/hold").unlink()

    dies.lose_power()
    (dies.disk / "state/hold").unlink()
    cut.cut_off()
    (cut.disk / "state/hang").touch()
    wait_for(lambda: "h1-card is lost" in lab.said() and "h2-card is lost" in lab.said())
    dies.boot()
    wait_for(lambda: any('"hung"' in path.read_text() for path in cut.disk.glob("var/*/*/*.outcome")))
    cut.reconnect()
    wait_for(lambda: "2" in dies.lines("state/starts") and "2" in cut.lines("state/starts"))
    wait_for(lambda: "passed      h1-card  w n=2" in lab.said() and "passed      h2-card  w n=2" in lab.said())
    lab("stop", "run")
    lab.finish(driver, 130)

    attempts = dict(list(lab.table("attempts").groupby("host")))
    assert list(attempts["h1"].status) == ["error", "passed", "passed"]
    assert dies.lines("state/starts") == ["health", "1", "health", "1", "2", "health"]
    assert list(attempts["h2"].status) == ["hung", "passed"]
    assert "triage on h2" in (lab.run_folder / attempts["h2"].log.iloc[0]).read_text()
    # While the others were away, h3 never stood still for as long as it takes to notice a loss.
    starts = attempts["h3"].started_at[1:]
    assert starts.min() < attempts["h2"].ended_at.iloc[0] < starts.max()
    assert starts.min() < attempts["h1"].started_at.iloc[1] < starts.max()
    assert starts.diff().max().total_seconds() < 6


FIREWALL = """table inet wall { chain input {
    type filter hook input priority 0; policy drop
    iif lo accept; ct state established,related accept; tcp dport { 22, 20000-20100 } accept
}; }"""


@pytest.mark.skipif(
    not all(shutil.which(name, path=ENV["PATH"]) for name in ("nft", "tcpdump")), reason="needs nft and tcpdump"
)
@pytest.mark.parametrize("tls", [True, False])
def test_behind_a_firewall_and_with_nothing_to_read_on_the_wire(lab, net, tls):
    """Without TLS the capture does hold the output, which shows that it would."""
    hosts, networks = net.hosts[:2], [net.driver, *(host.network for host in net.hosts[:2])]
    holding_experiment(lab, net, hosts)
    lab.write("w.sh", WORKLOAD + '    echo "the answer is $((6 * 7))"\n')
    # Without --immediate-mode, the last second's packets are still in the kernel when tcpdump is ended.
    capture = [
        *net.driver.enter,
        "tcpdump",
        "-i",
        "switch",
        "--immediate-mode",
        "-B",
        "65536",
        "-U",
        "-Z",
        "root",
        "-w-",
    ]
    with contextlib.ExitStack() as stack, (lab.folder / "capture").open("wb") as file:
        for network in networks:
            run(*network.enter, "nft", "-f", lab.write("wall.nft", FIREWALL + "\n"))
            stack.callback(run, *network.enter, "nft", "flush", "ruleset")
        tcpdump = stack.enter_context(subprocess.Popen(capture, env=ENV, stdout=file, stderr=subprocess.PIPE))
        stack.callback(tcpdump.terminate)
        assert b"listening" in tcpdump.stderr.readline()
        driver = lab.start(
            *RUN, "--set", "lab.ports=20000-20100", *["--set", "lab.tls=false"] * (not tls), prefix=net.driver.enter
        )
        wait_until_running(*hosts)
        token = next(each for each in processes_of(lab.state_dir) if each.name() == "raylet").environ()[
            "RAY_AUTH_TOKEN"
        ]
        for raylet in (each for each in processes_of(lab.state_dir) if tls and each.name() == "raylet"):
            key = f"/proc/{raylet.pid}/root{raylet.environ()['RAY_TLS_SERVER_KEY']}"
            assert os.stat(key).st_mode & 0o777 == 0o600 and os.readlink(key).startswith("/memfd:")
        for network in networks:
            listening = subprocess.check_output([*network.enter, "ss", "-Hltun"], text=True, env=ENV)
            ports = {int(line.split()[4].rpartition(":")[2]) for line in listening.splitlines()} - {22}
            assert ports and ports <= set(range(20000, 20101))
        for host in hosts:
            (host.disk / "state/hold").unlink()
        lab.finish(driver)
    assert "the answer is 42" in (lab.run_folder / lab.table("cells").log[0]).read_text()
    wire = (lab.folder / "capture").read_bytes()
    assert (token.encode() in wire, b"the answer is 42" in wire) == (not tls, not tls)


def test_a_power_cycle_on_the_drivers_machine_revives_a_dead_host_unless_it_is_shared(lab, net):
    own, shared = hosts = net.hosts[:2]
    holding_experiment(lab, net, hosts, timeouts={"silence": "4s", "lost": "36s"}, matrix={"n": [1]})
    tree = json.loads((lab.folder / "e.yaml").read_text())
    for entry in tree["lab"]["hosts"].values():
        entry["commands"]["power_cycle"], entry["power_cycle_on"] = sh("echo {host} >> cycled"), "driver"
        entry["ssh_options"] += ["-o", "ConnectTimeout=2"]
    tree["lab"]["hosts"]["h2"] |= {
        "devices": [{"id": name, "board": "n300"} for name in ("ours", "theirs")],
        "only": "ours",
    }
    lab.write("e.yaml", json.dumps(tree))
    driver = lab.start(*RUN, prefix=net.driver.enter)
    wait_until_running(*hosts)
    try:
        for host in hosts:
            host.lose_power()
        lab.wait_for_file("cycled")
        (own.disk / "state/hold").unlink()
    finally:
        own.boot()
        try:
            lab.finish(driver, 3)
        finally:
            shared.boot()
    assert lab.lines("cycled") == ["h1"] and "h1 does not answer, so it was power-cycled" in lab.said()
    assert lab.column("status", "host") == {"h1": "passed", "h2": "error"}


def test_losing_the_head_and_then_the_driver_loses_nothing(lab, net):
    hosts = net.hosts[:2]
    holding_experiment(lab, net, hosts)
    driver = lab.start(prefix=net.driver.enter)
    wait_until_running(*hosts)
    next(process for process in processes_of(lab.state_dir) if process.name() == "gcs_server").kill()
    wait_for(lambda: all(host.lines("state/starts").count("1") == 2 for host in hosts))
    driver.kill()
    for host in hosts:
        wait_for(lambda: not host.processes())  # noqa: B023
        (host.disk / "state/hold").unlink()
    lab("resume", "run", prefix=net.driver.enter)
    for _, attempts in lab.table("attempts").groupby("host"):
        assert list(attempts.status) == ["error", "interrupted", "passed", "passed"]
        assert attempts.ended_at.notna().all()  # as the hosts saw them


def test_address_joins_a_cluster_and_leaves_it_running(lab, net, monkeypatch):
    worker = net.hosts[0]
    settings = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(32).hex(), "RAY_USAGE_STATS_ENABLED": "0"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    address = f"{DRIVER_ADDRESS}:6399"
    start = ["-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1", "--object-store-memory=100000000"]
    temp = subprocess.check_output(["mktemp", "-d", "/tmp/ray-XXXX"], text=True).strip()
    head = [*start, "--head", "--port=6399", "--include-dashboard=false", f"--node-ip-address={DRIVER_ADDRESS}"]
    # Each node is the first process of a namespace, so that killing it leaves nothing.
    boxed = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    on_worker = ["nsenter", "--all", "--target", str(worker.first_pid())]
    site = next(worker.disk.glob("gridsoak/venv/lib/*/site-packages"))
    nodes = []
    try:
        (site / "orchestrator").rename(site / "away")  # such a node has Ray, and no gridsoak
        with (lab.folder / "ray.out").open("w") as log:
            command = [*net.driver.enter, *boxed, sys.executable, *head, f"--temp-dir={temp}"]
            nodes.append(subprocess.Popen(command, stdout=log, stderr=log))
            wait_for(lambda: "--block" in (lab.folder / "ray.out").read_text())
            join = [*start, f"--address={address}", f"--node-ip-address={worker.address}", "--temp-dir=/tmp/ray"]
            command = [*on_worker, *boxed, "/mnt/gridsoak/venv/bin/python", *join]
            nodes.append(subprocess.Popen(command, stdout=log, stderr=log))
            wait_for(lambda: (lab.folder / "ray.out").read_text().count("--block") == 2)
        experiment = {"matrix": {"workload": "w"}, "workloads": {"w": {"command": ["./where.sh"]}}}
        lab.write("where.sh", "#!/bin/sh\necho ran on $(hostname)")
        lab.write("e.yaml", json.dumps(experiment))
        lab(*RUN, "--address", address, prefix=net.driver.enter)
        attempts = lab.table("attempts")
        assert set(attempts.host) == {"h1", os.uname().nodename.partition(".")[0]}
        assert set(attempts.status) == {"passed"}
        assert all(f"ran on {row.host}" in (lab.run_folder / row.log).read_text() for row in attempts.itertuples())

        monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)
        assert "cannot join" in lab("devices", "--address", address, code=2, prefix=net.driver.enter).stderr
        assert [node.poll() for node in nodes] == [None, None]
    finally:
        (site / "away").rename(site / "orchestrator")
        for node in nodes:
            node.kill()
            node.wait()
        worker.lose_power()
        worker.boot()
        shutil.rmtree(temp, ignore_errors=True)


def test_a_cordon_is_kept_on_its_host_and_a_dead_host_holds_nobody_up(lab, net):
    hosts = {name: net.entry(name) for name in ("h1", "h2")}
    lab.experiment(hosts=hosts, workloads={"w": {"command": "true"}})
    lab.experiment(
        "other.yaml", hosts={"far": hosts["h2"], "dead": net.entry("dead")}, workloads={"w": {"command": "true"}}
    )

    def gridsoak(*arguments, code=0):
        return lab(*arguments, code=code, prefix=net.driver.enter)

    gridsoak("cordon", "far", "--reason", "being moved", "--lab", "other.yaml")
    try:
        assert not list(lab.state_dir.rglob("*.cordon"))
        listed = gridsoak("devices", "--lab", "other.yaml")
        assert "being moved" in listed.stdout and "host dead is not reached" in listed.stderr
        gridsoak(*RUN)
        assert list(lab.table("attempts").host) == ["h1"]
    finally:
        gridsoak("uncordon", "h2", "--lab", "e.yaml")  # the same machine, by the name that this lab file gives it
