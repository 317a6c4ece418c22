"""Failures that belong to one device, or to one chip, and not to the cell."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from orchestrator.analysis.axes import by_member, group_numbers, records, standing, with_axes, with_owner
from orchestrator.model.status import FAILED_CELL, FAILURES, Status

PEERS_THAT_PASS = 2 / 3  # a judgement: it still names three bad devices of eight


def lone_failures(cells: pd.DataFrame, axes: Sequence[str] | None = None) -> pd.DataFrame:
    """Return the failed cells that at least two thirds of the device's peers passed in every repeat.

    `peers` counts the other devices that have a verdict there, and `peers_passed` those that passed.
    """
    cells, axes = with_axes(with_owner(cells), axes)
    decided = cells[cells["status"].isin([*FAILED_CELL, Status.PASSED])]
    failed = decided["status"] != Status.PASSED.value
    point = group_numbers(decided, ["board", *axes])
    devices = failed.groupby([point, decided["device"]]).any().groupby(level=0)
    found = decided.assign(peers=point.map(devices.size()) - 1, peers_passed=point.map(devices.size() - devices.sum()))
    return found[failed & (found["peers"] > 0) & (found["peers_passed"] >= PEERS_THAT_PASS * found["peers"])]


def faulty_chips(attempts: pd.DataFrame) -> pd.DataFrame:
    """Return a row per chip that a mismatch or hang named, or that failed alone on a `chip` axis while others passed.

    `named` counts the failed attempts that point to the chip, and `failures` all those that its device took part in.
    A job's chip has the number that the job gave it, and is listed under the member that has it.
    """
    columns = ["host", "device", "chip", "named", "failures"]
    if "chip" not in attempts and not attempts["faulty_chips"].count():
        return pd.DataFrame(columns=columns).astype(dict.fromkeys(columns[2:], int))
    counted = with_owner(standing(attempts))
    failed = counted[counted["status"].isin(FAILURES)]
    named: dict[tuple[str, str, int], set[tuple[str, int]]] = defaultdict(set)

    def blame(rows: pd.DataFrame, column: str) -> None:
        for row in records(rows.dropna(subset=column)):
            chips = row[column].split(",")
            members = (row.get("faulty_members") or "").split(",") if column == "faulty_chips" else []
            for chip, member in itertools.zip_longest(chips, members[: len(chips)]):
                if chip.isdecimal():
                    named[row["host"], member or row["device"], int(chip)].add((row["cell_id"], row["attempt"]))

    if "chip" in attempts:
        alone = counted["chip"].str.isdecimal()
        # Where one chip ran alone, the axis says which it was, whatever the workload calls it.
        blame(failed[~alone[failed.index]], "faulty_chips")
        solo, axes = with_axes(counted[alone], None)
        as_devices = solo.assign(board=solo["device"], device=solo["chip"])
        odd = lone_failures(as_devices, [axis for axis in axes if axis != "chip"])
        blame(counted.loc[odd.index], "chip")
    else:
        blame(failed, "faulty_chips")
    of_jobs = by_member(attempts.loc[failed.index][attempts["device"].isna()[failed.index]])
    totals = pd.concat([failed["device"], of_jobs["device"]]).value_counts()
    return pd.DataFrame(
        [(*key, len(found), int(totals[key[1]])) for key, found in sorted(named.items())],
        columns=columns,
    )
