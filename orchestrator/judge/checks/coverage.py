"""The tests that a device did not get."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from orchestrator.analysis.axes import group_numbers, records
from orchestrator.analysis.outliers import MIN_GROUP
from orchestrator.judge.basis import CLOSED, KNOWN, Basis
from orchestrator.judge.checks.full_load import loads_several
from orchestrator.judge.safe.untested import LEFT_OUT, Why, is_among, matrix_keys
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.cell import point_key
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.plural import count
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status
from orchestrator.model.words import listing


def unsupported(basis: Basis) -> Iterator[Finding]:
    """Yield a finding for each workload of which a device could run no cell.

    That is a gap in coverage if its peers ran the workload, or if the workload has `requires`.
    """
    if not (basis.cells["status"] == Status.UNSUPPORTED).any():
        return
    cells = basis.cells[basis.cells[CLOSED].isna()]
    is_unsupported = cells["status"] == Status.UNSUPPORTED
    tried = cells[~is_unsupported]
    missed = cells[is_unsupported & ~is_among(cells, tried, ["device", "workload"])]
    of_peers = set(tried[["board", "workload"]].itertuples(index=False))
    for _, own in missed.groupby(["device", "workload", KNOWN], dropna=False, sort=False):
        (row,) = basis.rows(own.index[:1])
        requires = basis.run.experiment.workloads[row["workload"]].requires
        # A job of one member is not expected to run what its peers' jobs do.
        is_alone = basis.is_job(row) and len(basis.members(row)) < 2
        is_a_gap = requires or ((row["board"], row["workload"]) in of_peers and not is_alone)
        kind = Kind.UNSUPPORTED if is_a_gap else Kind.NOT_APPLICABLE
        text = f"{row['device']}: {row['workload']} did not run: {row['reason']}"
        yield Finding(kind, text, (row["host"],), basis.members(row), tuple(own["cell_id"]), row[KNOWN])


def skipped_here_alone(basis: Basis) -> Iterator[Finding]:
    """Yield a finding for tests that a device skipped and its peers ran. A skip may be how a missing chip shows."""
    cells = basis.cells
    if not (is_skipped := (cells["status"] == Status.UNSUPPORTED) & (cells["attempts"] > 0)).any():
        return
    ran = cells[cells["status"].isin([Status.PASSED, *FAILED_CELL])]
    by_peers = is_among(cells, ran, list(dict.fromkeys(["board", *peer_axes(basis.run)])))
    missed = cells[is_skipped & cells[CLOSED].isna() & by_peers & is_among(cells, ran, ["device", "workload"])]
    for _, own in missed.groupby(["device", "workload", KNOWN], dropna=False, sort=False):
        (row,) = basis.rows(own.index[:1])
        text = f"{row['device']}: it skipped {count(len(own), 'cell')} that its peers ran, such as {basis.point(row)}"
        where = (row["host"],), basis.members(row), tuple(own["cell_id"])
        yield Finding(Kind.UNSUPPORTED, f"{text}: {row['reason']}", *where, row[KNOWN])


def uncollected(basis: Basis) -> Iterator[Finding]:
    """Yield a finding for a suite with no tests, and for tests that only a device's peers have collected.

    That happens when its host has an older checkout, for example.
    """
    experiment, found = basis.run.experiment, basis.run.found_devices
    if not experiment.collected or basis.run.folders:
        return
    devices = {row["device"]: row for row in records(found[["device", "host", "board"]])}
    peers: dict[tuple[str, str, str], dict[str, frozenset[str]]] = defaultdict(dict)  # by workload, board and point
    for each in experiment.collected:
        tests = frozenset(each.tests)
        for device, point in itertools.product(devices.keys() & each.devices, each.points):
            peers[each.workload, devices[device]["board"], point_key(point)][device] = tests
    with_tests = {each.workload for each in experiment.collected if each.tests}
    for (workload, _, _), by_device in peers.items():
        most = max(by_device.values(), key=_size)
        for device, tests in sorted(by_device.items()):
            where = (devices[device]["host"],), (device,)
            if not most:
                kind = Kind.NOT_APPLICABLE if workload in with_tests else Kind.UNSUPPORTED
                yield Finding(kind, f"{device}: {workload} selects no test there", *where)
            # Test ids may name their device, so two lists of the same length may differ without any gap.
            elif _size(tests) < _size(most) and not experiment.workloads[workload].spread:
                text = f"its host did not collect {count(len(most - tests), 'test')} that its peers have"
                yield Finding(Kind.UNSUPPORTED, f"{device}: {text}: {listing(sorted(most - tests), 3)}", *where)


@lru_cache(64)
def _size(tests: frozenset[str]) -> tuple[int, int]:
    """Return a key that orders lists of tests by size.

    A file that pytest skipped as a whole counts less than a test.
    """
    return sum("::" in test for test in tests), len(tests)


def left_out(basis: Basis) -> Iterator[Finding]:
    """Yield a finding for each device that the user left out of tests.

    It may be left out of the whole run, of a point that its peers ran, or of one that was to load its whole host.
    """
    planned, experiment = basis.planned, basis.run.experiment
    is_left = planned["status"].isin(LEFT_OUT)
    is_left &= planned["status"] != Why.CORDONED  # that has a finding of its own
    named = set(planned["device"][~is_left].unique())
    named.update(device for each in basis.run.incidents if each.kind is Kind.LEFT_OUT for device in each.devices)
    if is_left.any():
        left, tried = planned[is_left], planned[~is_left & (planned["status"] != Status.UNSUPPORTED)]
        axes = matrix_keys(experiment)[1:]
        of_peers, of_host = (is_among(left, tried, [key, *axes]) for key in ("board", "host"))
        for row in records(
            left[of_peers | (of_host & loads_several(experiment, left))].drop_duplicates(["device", "workload"])
        ):
            named.add(row["device"])
            text = f"{row['device']}: it was left out of {basis.point(row)}, which others ran"
            yield Finding(Kind.LEFT_OUT, text, (row["host"],), (row["device"],))
    is_spread = all(each.spread for each in experiment.workloads.values()) and not (
        experiment.exclude or basis.run.selection
    )
    for host, devices in basis.devices_of.items():
        for device in (device for device in devices if device not in named):
            why = "other devices took all the spread work" if is_spread else "it was left out"
            yield Finding(Kind.LEFT_OUT, f"{device}: {why}, so nothing was tested on it", (host,), (device,))


def awaited_peers(basis: Basis) -> Iterator[Finding]:
    """Yield a finding for each device whose speed or output can't be judged until more of its peers have run."""
    cells, run = basis.cells, basis.run
    owed = cells["status"].isin(NO_VERDICT) & cells[CLOSED].isna() & cells[KNOWN].isna()
    if not owed.any():
        return
    compared = {*basis.outliers["workload"].unique(), *run.attempts["workload"][run.attempts["digest"].notna()]}
    point = group_numbers(cells, ["board", *peer_axes(run)])
    passed = (cells["status"] == Status.PASSED) & cells["workload"].isin(compared) & cells[CLOSED].isna()
    have, will_have = (
        cells["device"].where(each).groupby(point).transform("nunique") for each in (passed, passed | owed)
    )
    waiting = cells[passed & (have < MIN_GROUP) & (will_have >= MIN_GROUP)]
    for row in basis.rows(waiting.drop_duplicates("device").index):
        text = f"{row['device']}: too few of its peers have run {basis.point(row)} to judge it by"
        yield Finding(Kind.AWAITS_PEERS, text, (row["host"],), basis.members(row))
