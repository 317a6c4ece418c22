"""What the cells' own statuses show."""

from collections import defaultdict
from collections.abc import Iterator

from orchestrator.analysis.axes import group_numbers, records, standing
from orchestrator.judge.basis import CLOSED, KNOWN, Basis, shared_fault
from orchestrator.judge.checks.full_load import failed_only_under_load
from orchestrator.judge.checks.spread import SecondTries
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.plural import count
from orchestrator.model.status import FAILED_CELL, FAILURES, NO_VERDICT, REPEATED_HOST_LOSS, Status
from orchestrator.model.words import listing
from orchestrator.results.cells import Closed


def failures(basis: Basis) -> Iterator[Finding]:
    if not (rows := basis.rows(basis.cells["status"].isin(FAILED_CELL))):
        return
    of_host, blamed = set(failed_only_under_load(basis)["cell_id"]), _blamed_members(basis)
    second_tries, cleared = SecondTries(basis), _cleared_members(basis)
    for row in rows:
        devices = blamed.get(row["cell_id"], ()) if basis.is_job(row) else (row["device"],)
        text = f"{listing(devices) or row['device']}: {row['status']} on {basis.point(row)}"
        text += f", which is known: {row[KNOWN]}" if row[KNOWN] else f": {row['reason']}"
        devices = () if row["cell_id"] in of_host else devices
        finding = Finding(
            Kind.FAILED_CELL, text, basis.hosts_at_fault(row, devices), devices, (row["cell_id"],), row[KNOWN]
        )
        if row["cell_id"] in second_tries.at_point_of and not second_tries.is_expected(row):
            finding, *doubts = second_tries.findings(finding, row)
            if doubts:
                yield from (finding, *doubts)
                continue
        members = (each for each in basis.members(row) if not (devices and (row["cell_id"], each) in cleared))
        yield from shared_fault(finding, () if row[CLOSED] == Closed.REPLACED else members)


def inferred_failures(basis: Basis) -> Iterator[Finding]:
    """Yield a finding for each device that did not fail, but whose search another device's failure has ended."""
    cells = basis.cells
    if not (is_inferred := cells["status"] == Status.INFERRED_FAIL).any():
        return
    is_news = cells[KNOWN].isna()
    failing = cells.loc[cells["status"].isin(FAILED_CELL) & is_news, "device"]
    unshown = cells[is_inferred & is_news & cells[CLOSED].isna() & ~cells["device"].isin(failing.unique())]
    for _, own in unshown.groupby(["device", "members"], sort=False):
        (row,) = basis.rows(own.index[:1])
        text = f"{row['device']}: the search ended before {count(len(own), 'cell')}, by no failure of its own"
        yield Finding(Kind.SEARCH_ENDED, text, (row["host"],), basis.members(row), tuple(own["cell_id"]))


def _blamed_members(basis: Basis) -> dict[str, tuple[str, ...]]:
    """Return, by the id of a job's cell, the members whose chips its failures name."""
    if not (of_jobs := basis.run.attempts["faulty_members"].notna()).any():
        return {}
    attempts = standing(basis.run.attempts[of_jobs])
    named: dict[str, list[str]] = defaultdict(list)
    for row in records(attempts.loc[attempts["status"].isin(FAILURES), ["cell_id", "faulty_members"]].dropna()):
        named[row["cell_id"]] += filter(None, row["faulty_members"].split(","))
    return {cell_id: tuple(dict.fromkeys(members)) for cell_id, members in named.items()}


def _cleared_members(basis: Basis) -> set[tuple[str, str]]:
    """Return pairs of a failed job's cell id and a member that the tool's own results clear.

    A member is cleared if it passed a test, and if every failure in the results names another device.
    """
    results, attempts = basis.run.results, standing(basis.run.attempts)
    if results.empty:
        return set()
    failed = attempts.loc[attempts["status"].isin(FAILURES), ["cell_id", "attempt"]]
    rows, cleared, doubted = records(failed.merge(results, how="left")), set(), set()
    rules = {name: each.results for name, each in basis.run.experiment.workloads.items() if each.results}
    of_the_set_up = {(name, test.casefold()) for name, rule in rules.items() for test in rule.setup_tests}
    for row in rows:
        if row["status"] not in (Status.PASSED, Status.UNSUPPORTED):
            doubted.add((row["cell_id"], row["device"]))
        elif row["status"] == Status.PASSED and (row["workload"], row["test"].casefold()) not in of_the_set_up:
            cleared.add((row["cell_id"], row["device"]))
    return {each for each in cleared - doubted if (each[0], None) not in doubted}


def host_losses(basis: Basis) -> Iterator[Finding]:
    once = defaultdict(list)
    for row in basis.rows(basis.cells["host_losses"] > 0):
        host, where = row["host"], f"{basis.point(row)} on {row['device']}"
        if not basis.hosts_at_fault(row, ()):  # which of its hosts was lost is in its attempts' reasons
            text = f"A host was lost {count(row['host_losses'], 'time')} under {where}"
            if row["host_losses"] < REPEATED_HOST_LOSS:
                yield Finding(Kind.HOST_LOST, text, cell_ids=(row["cell_id"],))
            else:
                yield from shared_fault(
                    Finding(Kind.KILLED_HOST, text, (), (), (row["cell_id"],), row[KNOWN]), basis.members(row)
                )
            continue
        if row["host_losses"] < REPEATED_HOST_LOSS:
            once[host].append((row["cell_id"], where))
            continue
        text = f"Host {host} was lost {row['host_losses']} times under {where}, so that cell is not safe"
        finding = Finding(Kind.KILLED_HOST, text, (host,), (), (row["cell_id"],), row[KNOWN])
        yield from shared_fault(finding, basis.devices_of[host])
    for host, found in once.items():
        cell_ids, places = zip(*found, strict=True)
        yield Finding(Kind.HOST_LOST, f"Host {host} was lost once under {listing(places, 3)}", (host,), (), cell_ids)


def without_verdict(basis: Basis) -> Iterator[Finding]:
    cells = basis.cells
    if not (is_owed := cells["status"].isin(NO_VERDICT) & cells[CLOSED].isna()).any():
        return
    unbuilt = [cell_id for each in basis.run.incidents if each.kind is Kind.NOT_BUILT for cell_id in each.cell_ids]
    if (owed := cells[is_owed & ~cells["cell_id"].isin(unbuilt)] if unbuilt else cells[is_owed]).empty:
        return
    alike = group_numbers(owed, ["device", "members", "status", "reason", KNOWN])
    cell_ids = (tuple(ids) for _, ids in owed["cell_id"].groupby(alike, sort=False))
    for row, ids in zip(basis.rows(owed.index[~alike.duplicated()]), cell_ids, strict=True):
        text = f"{row['device']}: no verdict on {count(len(ids), 'cell')}"
        text += f", which is known: {row[KNOWN]}" if row[KNOWN] else f": {row['reason']}"
        figures = {name: row[name] for name in ("status", "reason", "device")}
        yield Finding(Kind.NO_VERDICT, text, (row["host"],), basis.members(row), ids, row[KNOWN], figures)
