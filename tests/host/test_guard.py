"""A real guard with real processes, and the test in its actor's place."""

import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from orchestrator.host import leases
from orchestrator.host.assignment import Assignment
from orchestrator.host.client import GuardClient, take_inventory
from orchestrator.host.flash.notes import FlashNotes
from orchestrator.host.process import supervised
from orchestrator.model import events, orders
from orchestrator.spec.experiment import Source
from tests.support import processes_of, sh, wait_for

COUNTER = r"Iteration (\d+)"


class Actor:
    def __init__(self, lab):
        experiment = Source(lab.folder / "e.yaml", None, ()).experiment
        inventory = take_inventory(Assignment("id", "run", experiment, "bench")).inventory
        self.client = GuardClient(
            Assignment("id", "run", experiment, "bench", False, *inventory.devices, inventory), os.environ
        )
        self.acquired = wait_for(lambda: isinstance(got := self.ask(orders.Acquire("A1")), events.Acquired) and got)
        self.process = next(
            p for p in processes_of(lab.state_dir) if p.pid == os.getsid(p.pid) and "guard" in str(p.cmdline())
        )

    def ask(self, order):
        while True:
            for event in self.client.exchange(order):
                if not isinstance(event, events.Progress):
                    return event
            order = None

    def launch(self):
        return orders.Launch("A1", "cell", 1, {"workload": "w"}, 1, 100)

    def launch_until_it_counts(self):
        self.client.exchange(self.launch(), 0)
        wait_for(lambda: any(event.done for event in self.client.exchange(None)))


@pytest.fixture
def actor_for(lab):
    actors = []

    def make(workload=None, **keys):
        if workload:
            lab.experiment(workloads={"w": workload}, **keys)
        actors.append(Actor(lab))
        return actors[-1]

    yield make
    for actor in actors:
        actor.client.close()


def test_a_gigabyte_of_output_leaves_memory_and_log_bounded(actor_for):
    flood = "echo Iteration 1; echo first; yes $(printf %0999d 0) | head -c 1000000000; echo FAULTY; echo last"
    actor = actor_for({"command": sh(flood), "progress": COUNTER, "mismatch": "FAULTY"}, timeouts={"stall": "5m"})
    ended = actor.ask(actor.launch())
    assert ended.outcome.status == "mismatch"
    assert len(ended.log) < 600_000
    assert "first" in ended.log[:1000]
    assert "last" in ended.log[-1000:]
    peak = next(line for line in Path(f"/proc/{actor.process.pid}/status").read_text().splitlines() if "VmHWM" in line)
    assert int(peak.split()[1]) < 100 * 1024


def test_a_line_printed_at_the_very_end_is_never_lost(actor_for):
    actor = actor_for({"command": sh("echo Iteration 1; echo Iteration 2; echo Iteration 3"), "progress": COUNTER})
    descriptors = actor.process.num_fds()
    assert {actor.ask(actor.launch()).outcome.iterations_done for _ in range(2000)} == {3}
    assert actor.process.num_fds() == descriptors


@pytest.mark.parametrize(
    ("script", "status", "done"),
    [
        (r"printf '\033[32mIteration\033[0m 1\rIteration 2\r'", "passed", 2),
        (r"printf '\rIteration 1\rIteration 2'; sleep 100", "hung", 2),
        (f"{sys.executable} -E -c 'import time; print(\"Iteration 3\"); time.sleep(100)'", "hung", 3),
        ("echo Iteration 1; (setsid sleep 100 &); sleep 100 & exit 0", "passed", 1),
        ("echo Iteration 1; echo FAULTY; sleep 100", "mismatch", 1),
        ("echo Iteration 1; echo FAULTY; exit 4", "mismatch", 1),
        ("echo Iteration 1; kill -9 $$", "crashed", 1),
        ("no-such-program", "error", None),
    ],
)
def test_how_a_command_ends(actor_for, script, status, done):
    workload = {"command": sh(script), "progress": COUNTER, "mismatch": "FAULTY", "error_exit_codes": [4]}
    actor = actor_for(workload, timeouts={"stall": "1s"})
    outcome = actor.ask(actor.launch()).outcome
    assert (outcome.status, outcome.iterations_done) == (status, done)
    assert outcome.needs_reset == script.endswith(("sleep 100", "sleep(100)'"))
    assert actor.process.children() == []


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ("import os; os._exit(0)", "error", "before the workload returned"),
        ("import sys; sys.exit(0)", "passed", None),
        ("import sys; sys.exit(3)", "crashed", "SystemExit: 3"),
        ("import no_such_module", "error", "no_such_module"),
        ("yield", "error", "plain function"),
        ("job.metric('x', float('nan'))", "passed", None),
        ("[job.progress(i) or __import__('time').sleep(0.05) for i in range(999)]", "timed_out", "total limit"),
        ("import os; os.kill(os.getppid(), 9); __import__('time').sleep(99)", "error", "template process ended"),
        ("import os; os.kill(os.getppid(), 19)", "passed", None),
    ],
)
def test_how_a_function_ends(lab, actor_for, body, status, reason):
    lab.write("w.py", f"def w(job):\n    {body}")
    actor = actor_for({"function": "w.py:w"}, timeouts={"total": "3s" if status == "timed_out" else "none"})
    outcome = actor.ask(actor.launch()).outcome
    assert (outcome.status, outcome.measurements) == (status, ())
    assert reason in outcome.reason if reason else outcome.reason is None


def test_attempts_share_a_template_and_nothing_else(lab, actor_for):
    source = """
        import os, sys
        def w(job):
            job.note("is", [os.getppid(), hasattr(sys, "x"), "wave" in sys.modules])
            sys.x = 1
    """
    lab.write("w.py", source)
    actor = actor_for({"function": "w.py:w", "preload": "wave"}, before=["true"])
    first, second = (actor.ask(actor.launch()).outcome.notes["is"] for _ in range(2))
    assert first == second
    assert first.endswith("False, True]")


def test_a_silent_driver_stops_work_but_erases_no_hang(lab, actor_for):
    workload = {"command": sh("echo Iteration 1; sleep 100"), "progress": COUNTER}
    actor = actor_for(workload, timeouts={"silence": "1s", "stall": "3s"})
    actor.launch_until_it_counts()
    wait_for(lambda: leases.holder("A1") is None)
    assert actor_for().acquired.kept.status == "hung"


@pytest.mark.parametrize("how", ["the actor dies", "the host shuts down"])
def test_an_attempt_that_is_cut_off_is_kept_as_interrupted(actor_for, how):
    actor = actor_for({"command": sh("while echo Iteration $((i += 1)); do sleep 0.1; done"), "progress": COUNTER})
    actor.launch_until_it_counts()
    if how == "the actor dies":
        actor.client.close()
    else:
        for each in (*actor.process.children(), actor.process):
            each.send_signal(signal.SIGTERM)
    wait_for(lambda: leases.holder("A1") is None)
    kept = actor_for().acquired.kept
    assert (kept.status, kept.iterations_done > 0) == ("interrupted", True)


def test_a_workload_keeps_the_lease_when_its_guard_is_killed(actor_for):
    actor = actor_for({"command": sh("echo Iteration 1; exec sleep 100"), "progress": COUNTER})
    actor.launch_until_it_counts()
    (workload,) = actor.process.children()
    actor.process.kill()
    assert "gridsoak run" in leases.holder("A1")
    workload.kill()
    wait_for(lambda: leases.holder("A1") is None)


def test_a_process_that_outlives_sigkill_is_reported(monkeypatch, no_process_left):
    """No test can put a process in the kernel's uninterruptible sleep, so here the signals go nowhere."""

    class Line:
        child_ended = False

        def wait(self, fds, timeout_s):
            return []

    monkeypatch.setattr(supervised, "UNKILLABLE_S", 0.1)
    stuck = supervised.Process(Line(), print)
    stuck.start(supervised.Program(["sleep", "100"], os.environ, "/"))
    with monkeypatch.context() as deaf:
        deaf.setattr(supervised.tree, "signal_all", lambda pids, number: None)
        assert stuck.end(0.1) == [stuck.pid]
    assert stuck.end(60) == []
    assert not psutil.pid_exists(stuck.pid)


def test_a_process_is_not_seen_to_have_ended_before_its_last_words_are_read():
    """On a busy host, a program can print and exit between the guard's read of its output and its look at its exit."""

    class Line:
        child_ended = False

        def wait(self, fds, timeout_s):
            return select.select(fds, [], [], timeout_s)[0]

    def hold_the_guard_up(text):
        printed.append(text)
        process.tell("go on")
        wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE if text == "first\n" else True)

    printed, process = [], supervised.Process(Line(), hold_the_guard_up)
    process.start(supervised.Program(["sh", "-c", "echo first; read go; echo last"], os.environ, "/"), stoppable=True)
    process.pump(60)
    seen = process.code, "".join(printed)
    process.end(1)
    assert seen == (0, "first\nlast\n")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as two users")
def test_two_unix_users_each_have_their_own_card_and_not_the_others():
    def as_user(uid, action):
        """In a child that keeps its lease until it is told to go."""
        script = f"""
import os, sys, pathlib
from orchestrator.host.leases import Held, Lease, shared_folder
from orchestrator.host.scratch import Scratch
os.setgid({uid}); os.setuid({uid}); os.umask(0o077)
Scratch("id", "host").create()
for card in {action!r}:
    try:
        Lease(shared_folder(), [card], "user {uid}"); print("mine", flush=True)
    except Held as holder:
        print(holder, flush=True)
sys.stdin.read()"""
        env = os.environ | {"GRIDSOAK_STATE_DIR": root}
        return subprocess.Popen([sys.executable, "-c", script], env=env, stdin=-1, stdout=-1, text=True)

    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        os.chmod(root, 0o1777)
        with as_user(60001, ["A1"]) as first:
            assert first.stdout.readline() == "mine\n"
            assert as_user(60002, ["A1", "A2"]).communicate()[0] == "user 60001\nmine\n"
        assert as_user(60002, ["A1"]).communicate()[0] == "mine\n"
        assert as_user(60001, ["A2"]).communicate()[0] == "mine\n"


def test_the_note_of_a_flash_is_on_disk_with_its_name_before_the_tool_starts(tmp_path, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(Path(os.readlink(f"/proc/self/fd/{fd}"))) or fsync(fd))
    FlashNotes(tmp_path, ["A1"]).begin("2.0")
    assert synced[0].name.startswith(".A1.unfinished-flash")
    assert synced[1:] == [tmp_path, tmp_path.parent]
