"""The status of an attempt, and how the statuses of a cell's attempts combine."""

from collections.abc import Sequence
from enum import StrEnum


class Status(StrEnum):
    PASSED = "passed"  # finished, and the checks held
    MISMATCH = "mismatch"  # wrong or non-deterministic output, whatever the exit code
    HUNG = "hung"  # no progress within its limit
    CRASHED = "crashed"  # exception, signal or non-zero exit
    TIMED_OUT = "timed_out"  # reached `total` while still advancing
    ERROR = "error"  # the lab's fault, not the device's
    INTERRUPTED = "interrupted"  # stopped by a person, or by the driver's death
    UNSUPPORTED = "unsupported"  # a test was skipped; for a cell, also a grid too large or an unmet `requires`
    # Only a cell can have these:
    FLAKY = "flaky"  # both a pass and a failure
    NOT_RUN = "not_run"
    INFERRED_PASS = "inferred_pass"  # a search saw a full-length pass at a level that is at least as hard
    INFERRED_FAIL = "inferred_fail"  # a search saw a failure at a level that is at least as easy


FAILURES = frozenset({Status.MISMATCH, Status.HUNG, Status.CRASHED})
FAILED_CELL = FAILURES | {Status.FLAKY}
INFERRED = frozenset({Status.INFERRED_PASS, Status.INFERRED_FAIL})
BLAMED = "blamed"  # a map shows this for a cell that did not fail itself, but that another cell's failure blames
REPEATED_HOST_LOSS = 2  # one loss of the host may be the network, but two under one cell are blamed on the cell
NO_VERDICT = frozenset({Status.TIMED_OUT, Status.ERROR, Status.INTERRUPTED, Status.NOT_RUN})


def cell_status(attempts: Sequence[Status]) -> Status:
    """The status of a cell with these attempts, oldest first. A later pass never erases a failure."""
    failures = [status for status in attempts if status in FAILURES]
    if Status.PASSED in attempts:
        return Status.FLAKY if failures else Status.PASSED
    if failures:
        return failures[0]
    return attempts[-1] if attempts else Status.NOT_RUN
