"""`lab setup` on hosts as they are: real sshd, csh and tcsh, one home for all, and disks that refuse."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.cluster import install
from orchestrator.cluster.messages import HostDown
from orchestrator.cluster.ssh import Ssh
from orchestrator.model.experiment import Host
from tests.cluster.netlab import BASE_PYTHON, NEEDS, NetLab, run
from tests.support import Lab, sh

SHELLS = [shutil.which(name) for name in ("tcsh", "bsd-csh", "bash")]
pytestmark = [*NEEDS, pytest.mark.skipif(not all(SHELLS), reason="needs tcsh, csh and bash")]
ODD = """it's "odd"! $HOME `x` \\ é"""
NOISE = "echo Welcome; echo the rc file complains > /dev/stderr; cd /\n"


def on(host, script, *arguments):
    run("nsenter", "--mount", "--pid", f"--target={host.first_pid()}", "sh", "-ec", script, "sh", *arguments)


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    """Each host has another login shell, and h1's /mnt/home is the home of all."""
    net = NetLab(tmp_path_factory.mktemp("netlab"))
    try:
        net.home = net.hosts[0].disk / "home"
        net.home.mkdir()
        for name in (".cshrc", ".bashrc"):
            (net.home / name).write_text(NOISE)
        for host, shell in zip(net.hosts, SHELLS, strict=True):
            (host.disk / "passwd").write_text(f"root:x:0:0::/mnt/home:{shell}\nsshd:x:99:99::/:/bin/false\n")
            (host.disk / "home").mkdir(exist_ok=True)
            # The host has a /tmp of its own, which hides that folder.
            share = 'mount --no-canonicalize --bind "$1" /mnt/home'
            on(host, f"mount --bind /mnt/passwd /etc/passwd; umount -l /tmp; {share}; mount -t tmpfs x /tmp", net.home)
        with (net.folder / "ssh_config").open("a") as config:
            config.write("  RemoteCommand tmux attach\n  RequestTTY force\n")
        yield net
    finally:
        net.close()


@pytest.fixture
def host(net, monkeypatch, tmp_path):
    """Makes a host that this process can reach, to which small packages stand in for Ray."""
    ssh = Lab(tmp_path, None).write(
        "bin/ssh", f'#!/bin/sh\nexec {net.driver.enter[0]} {net.driver.enter[1]} {shutil.which("ssh")} "$@"'
    )
    monkeypatch.setenv("PATH", f"{ssh.parent}:{os.environ['PATH']}")
    options = ("-F", str(net.folder / "ssh_config"))
    return lambda name, **keys: Host(name, "shell", name, options, **{"setup_python": BASE_PYTHON} | keys)


def send(host, packages, sources=()):
    login = Ssh(host)
    install._send(login, install._base_python(login), install._with_requirements(packages), dict(sources), ["ours"])


@pytest.mark.parametrize("name", ["h1", "h2", "h3"])
def test_any_script_passes_the_login_shell_and_has_its_input(host, name):
    text = ODD + "\n!! \\' \\\\ %s\t" + "x" * 9000
    argv = Ssh(host(name)).argv(f"cat; cat <<'END'\n{text}\nEND\nexit 75")
    done = subprocess.run(argv, input=b"input\n", capture_output=True, timeout=60)
    assert (done.stdout.decode(), done.returncode) == (f"Welcome\ninput\n{text}\n", 75)


def test_hosts_with_one_home_get_one_copy_and_keep_each_others(net, host, monkeypatch):
    sent, files_of = [], install._files_of
    monkeypatch.setattr(install, "_files_of", lambda packages: (sent.append(f[1]) or f for f in files_of(packages)))
    prefix = os.path.dirname(os.path.dirname(BASE_PYTHON))
    on(net.hosts[2], 'mkdir /mnt/python; mount --bind "$1" /mnt/python', prefix)
    elsewhere = BASE_PYTHON.replace(prefix, "/mnt/python", 1)
    hosts = [host("h1", folder="all"), host("h2", folder="~/all"), host("h3", folder="all", setup_python=elsewhere)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(send, hosts, [["iniconfig"], ["iniconfig", "pluggy"], ["iniconfig"]]))
    assert sent.count("iniconfig/__init__.py") == sent.count("pluggy/__init__.py") == 1
    for each in hosts:
        done = Ssh(each).run(f"""{Ssh(each).python()}; "$python" -c 'import iniconfig, pluggy'""")
        assert done.returncode == 0, done.stderr


def test_a_folder_in_use_is_added_to_but_not_changed(net, host, tmp_path):
    code = tmp_path / "code.py"
    code.write_text("print('running', flush=True); input()")
    h1, h2, first = host("h1", folder="used"), host("h2", folder="used"), {"ours/a.py": code, "ours/b.py": code}
    send(h1, [], first)
    argv = Ssh(h1).argv(Ssh(h1).module("ours.a"))
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        assert b"running\n" in worker.stdout
        send(h2, ["iniconfig"], first)
        with pytest.raises(HostDown, match=r"a run is using .*/mnt/home/used.*another `folder`"):
            send(h2, [], {"ours/a.py": code})
        worker.communicate(b"\n")
    send(h2, [], {"ours/a.py": code})
    (site,) = net.home.glob("used/venv/lib/*/site-packages")
    assert [path.name for path in site.glob("ours/*.py")] == ["a.py"]
    assert (site / "iniconfig").is_dir()


@pytest.mark.parametrize(
    ("mount", "python", "expected"),
    [
        ("rw", None, r"no Python starts.*/mnt/bad/python: not found.*Install Python"),
        ("rw", "kill -SEGV $$", r"does not work \(exit code 139\).*Segmentation fault.*`setup_python`"),
        ("rw", "exit 3", r"does not work \(exit code 3\), and says nothing.*`setup_python`"),
        ("rw", f'[ $1 = -I ] && exec {BASE_PYTHON} -c "import tarfile_"; exec {BASE_PYTHON} "$@"', "No module named"),
        ("size=64k", "", r"No space left on device.*Make room"),
        ("ro", "", r"Read-only file system.*another `folder`"),
        ("noexec", "", r"/mnt/bad/gridsoak is mounted noexec.*`folder`"),
    ],
)
def test_a_failure_shows_the_hosts_own_words_and_a_next_step(net, host, mount, python, expected):
    on(net.hosts[0], f"mkdir -p /mnt/bad; mount -t tmpfs -o {mount} tmpfs /mnt/bad")
    if python:
        on(net.hosts[0], 'printf "#!/bin/sh\\n%s\\n" "$1" > /mnt/bad/python; chmod +x /mnt/bad/python', python)
    bad = host("h1", folder="/mnt/bad/gridsoak", setup_python=BASE_PYTHON if python == "" else "/mnt/bad/python")
    with pytest.raises(HostDown, match=f"(?s){expected}") as failure:
        install.install(bad, torch=False)
    assert "complains" not in str(failure.value)


def test_a_login_that_runs_nothing_is_quoted(net, host):
    (net.home / ".tcshrc").write_text("echo This account is closed; exec false\n")
    try:
        with pytest.raises(HostDown, match=r"(?s)does not run commands.*This account is closed.*echo ok"):
            install.install(host("h1"), torch=False)
    finally:
        (net.home / ".tcshrc").unlink()


def test_a_run_from_an_odd_folder_once_its_noexec_state_folder_is_moved_as_told(net, lab):
    hosts = {each.name: net.entry(each.name, folder=f"~/{ODD}") for each in net.hosts}
    lab.write("w.sh", "#!/bin/sh\n")
    work = {"workloads": {"w": {"command": sh("./w.sh")}}, "files": ["w.sh"]}
    lab.experiment(hosts=hosts, **work)
    lab("lab", "setup", "e.yaml", prefix=net.driver.enter)
    lab.experiment(hosts={"h1": hosts["h1"]}, **work)
    on(net.hosts[0], "mount -t tmpfs -o noexec tmpfs /var/tmp")
    said = lab("plan", "e.yaml", code=2, prefix=net.driver.enter).stderr
    assert "/var/tmp is mounted noexec" in said
    assert "GRIDSOAK_STATE_DIR" in said
    (net.home / ".cshrc").write_text(f"setenv GRIDSOAK_STATE_DIR /mnt/state\n{NOISE}")
    lab("run", "e.yaml", "--out", "run", prefix=net.driver.enter)
    assert list(lab.table("cells").status) == ["passed"]
