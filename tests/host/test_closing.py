"""How an attempt ends, in a real guard: at the end of its duration, and by its own watchdog."""

import sys

import pytest

from tests.host.test_guard import Actor
from tests.support import sh

LOOP = "i=0; while :; do i=$((i+1)); echo step $i; sleep 0.1; done"
CHECKS = """
import itertools, signal, sys, time
def verify(*_):
    time.sleep(float(sys.argv[1]))
    print(sys.argv[2], flush=True)
    sys.exit(int(sys.argv[3]))
signal.signal(signal.SIGTERM, verify)
for done in itertools.count(1):
    print("step", done, flush=True)
    time.sleep(0.1)
"""
CHECK = f"{sys.executable} -S checks.py"
# It takes a worker's death for a failure, as mpirun does.
MANAGER = f"({LOOP}) & trap 'sleep 0.3; kill $! || exit 1; exit 0' TERM; wait"
COUNTS, SILENT = {"progress": r"step (\d+)"}, {}
ENDINGS = {
    "dies of our signal": (LOOP, COUNTS, "passed", None),
    "ignores it": (f"trap '' TERM; {LOOP}", COUNTS, "passed", None),
    "exits as a shell does": (f"trap 'exit 143' TERM; {LOOP}", COUNTS, "passed", None),
    "ends its own workers": (MANAGER, COUNTS, "passed", None),
    "a wrapper keeps the signal": (
        f"trap : TERM; {CHECK} 0 bye 1; exit 0",
        COUNTS | {"timeouts": {"grace": "9s"}},
        "passed",
        None,
    ),
    "checks for longer than the usual grace": (f"exec {CHECK} 3 fine 0", COUNTS, "passed", None),
    "crashes": (f"trap 'kill -SEGV $$' TERM; {LOOP}", COUNTS, "crashed", "end of its duration: signal 11"),
    "counts errors": (f"exec {CHECK} 0 '17 errors' 1", COUNTS, "mismatch", "17 errors"),
    "counts errors, and exits 0": (f"exec {CHECK} 0 'errors: 17' 0", COUNTS, "mismatch", "errors: 17"),
    "counts errors in a line that it does not end": (
        f"trap 'printf \"17 errors\"; exit 0' TERM; {LOOP}",
        COUNTS,
        "mismatch",
        "17 errors",
    ),
    "counts none": (f"exec {CHECK} 0 'GPU 1 errors: 0, 0 errors, 3 corrected errors' 0", COUNTS, "passed", None),
    "fails behind a shell": (f"{CHECK} 0.5 bad 1; true", COUNTS, "crashed", "exit code 1: bad"),
    "finds a fault behind a pipe": (f"{CHECK} 3 FAULTY 0 | cat", COUNTS, "mismatch", "FAULTY"),
    "may only complain": (f"exec {CHECK} 0 'got signal: 15' 1", COUNTS, "error", "only its answer to SIGTERM"),
    "never finishes its check": (
        f"exec {CHECK} 99 fine 0",
        COUNTS | {"timeouts": {"grace": "1s"}},
        "timed_out",
        "grace",
    ),
    "ends long before": ("echo step 1; echo step 2", COUNTS | {"duration": "8h"}, "error", "of its duration of 8h"),
    "prints nothing": ("sleep 99", SILENT, "error", "printed nothing"),
    "prints nothing, but its shell does": ("trap 'exit 0' TERM; sleep 99", SILENT, "error", "printed nothing"),
    "prints a banner": ("printf starting; sleep 99", SILENT | {"duration": "3s"}, "error", "in its last"),
    "prints with no pattern": (LOOP, SILENT, "passed", None),
    "gives up and exits": (
        "echo step 1; echo no answer from chip 1",
        COUNTS,
        "hung",
        "chip 1: the output says: no answer",
    ),
    "gives up in a line that it does not end": ("printf 'no answer from chip 1'", COUNTS, "hung", "no answer"),
    "has a full disk, in a line that it does not end": (
        "echo step 1; printf 'write: No space left on device'; exit 1",
        COUNTS,
        "error",
        "No space left",
    ),
    "gives up and stays": (f"echo no answer from chip 1; {LOOP}", COUNTS | {"duration": "8h"}, "hung", "no answer"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_ending(lab, ending):
    script, keys, status, reason = ENDINGS[ending]
    lab.write("checks.py", CHECKS)
    patterns = {"mismatch": "FAULTY", "hung": r"no answer from chip (?P<chip>\d)"}
    lab.experiment(workloads={"w": {"command": sh(script), "duration": "1s", **patterns, **keys}})
    actor = Actor(lab)
    try:
        outcome = actor.ask(actor.launch()).outcome
    finally:
        actor.client.close()
    assert (outcome.status, outcome.needs_reset) == (status, status == "hung"), outcome.reason
    assert reason in outcome.reason if reason else outcome.reason is None
