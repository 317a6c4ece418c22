"""`compare`: what one run shows that an earlier one did not."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from orchestrator.analysis.axes import Row, column_of, known_of, records, standing, with_owner, without_trials
from orchestrator.analysis.compare import Change, compare_cells, compare_speeds, pooled_changes, version_changes
from orchestrator.judge.assess import assess
from orchestrator.judge.findings import Findings
from orchestrator.judge.speeds import as_measured, peer_axes
from orchestrator.judge.verdicts import exit_code
from orchestrator.model.errors import ExitCode, InputError, suggest
from orchestrator.model.experiment import Company
from orchestrator.model.finding import OF_FAILED_CELLS, Finding, Kind, Severity
from orchestrator.model.status import FAILURES, Status
from orchestrator.results.cells import Closed
from orchestrator.results.run import Run

UNSHARED = (Change.ONLY_IN_A, Change.ONLY_IN_B)
# These kinds are compared cell by cell instead, which allows for luck.
_COMPARED_APART = (*OF_FAILED_CELLS, Kind.NO_VERDICT, Kind.SHARED_FAULT)
_OF_A_PROOF = (Kind.REFUTED, Kind.UNDECIDED)  # B was run to show a rate, so these stand whatever A has
_OF_SPEED = (Kind.SLOW, Kind.SUSPECT)


@dataclass(frozen=True, eq=False)
class Comparison:
    a: Run
    b: Run
    axes: list[str]  # by which cells are matched
    ignored: list[str]
    cells: pd.DataFrame  # from `compare_cells`
    speeds: pd.DataFrame  # the speeds that moved by more than the `suspect` share, worst first
    versions: pd.DataFrame
    new_findings: list[Finding]  # B's findings on machines that have no finding of that kind in A
    known: dict[str, str]  # by the id of one of B's cells, the reason
    fail_on_slow: bool
    rate_change: Row | None  # over all cells that failed in either run
    rate_changes: list[Row]  # for each board and point
    fails_more_often: bool  # at some point, counting only the cells that are not known

    @property
    def keys(self) -> list[str]:
        return list(map(column_of, self.axes))

    def having(self, change: Change) -> list[Row]:
        rows = records(self.cells[self.cells["change"] == change.value])
        return [row | {"cell.known": self.known.get(row["cell_id_b"])} for row in rows]

    @property
    def news(self) -> "pd.Series[str]":
        """Return how each cell changed, except for the cells that B lists as known."""
        return self.cells.loc[~self.cells["cell_id_b"].isin(self.known), "change"]

    @property
    def shared(self) -> int:
        return int((~self.cells["change"].isin(UNSHARED)).sum())

    @property
    def exit_code(self) -> ExitCode:
        changes, of_findings = set(self.news.unique()), exit_code(self.new_findings)
        speeds = self.speeds
        lost = speeds["change"] < -self.b.experiment.outliers.slow - 1e-9
        slower = self.fail_on_slow and (lost | (speeds["change"].isna() & (speeds["better"] == "lower"))).any()
        if Change.NEW_FAILURE in changes or self.fails_more_often or slower or of_findings is ExitCode.FINDING:
            return ExitCode.FINDING
        compared = set(self.cells["change"].unique()) - {*UNSHARED, Change.UNSUPPORTED}
        return ExitCode.INCOMPLETE if Change.UNDECIDED in changes or not compared else of_findings


def compare_runs(a: Run, b: Run, ignore: Sequence[str] = (), *, fail_on_slow: bool = True) -> Comparison:
    has_firmware = "firmware" in (*a.experiment.axes, *b.experiment.axes)
    axes = [
        x for x in dict.fromkeys(["device", "board", *peer_axes(a), *peer_axes(b)]) if x != "firmware" or has_firmware
    ]
    for axis in ignore:
        if axis not in (*axes, "firmware", "host", "repeat"):  # the last three may be no key anyway
            raise InputError(f"--ignore {axis}: neither run has that axis. {suggest(axis, axes)}")
    keys = [key for key in axes if key not in ignore]
    if not keys:
        raise InputError("--ignore leaves nothing to match cells by. Keep the workload, at least.")
    before, after = assess(a), assess(b)
    sides = _tried(a, b, keys), _without_lighter_passes(_tried(b, a, keys), a, b, keys)
    crowding = before.basis.crowding | after.basis.crowding
    cells = compare_cells(*sides, keys, crowding)
    overall, by_point = map(records, pooled_changes(*sides, keys, crowding))
    speeds = compare_speeds(as_measured(a, _current(a, a.metrics)), as_measured(b, _current(b, b.metrics)), keys)
    from_zero = speeds["change"].isna() & (speeds["value_a"] != speeds["value_b"])
    moved = speeds[(speeds["change"].abs() > b.experiment.outliers.suspect) | from_zero].sort_values(
        "change", kind="stable"
    )
    known = {str(cell): why for cell, why in known_of(b.cells).set_axis(b.cells["cell_id"]).dropna().items()}
    known |= {each.cell_ids[0]: "it is under the rate that B has shown" for each in after.of(Kind.WITHIN_RATE)}
    versions, new = version_changes(a.attempts, b.attempts), _new_findings(before, after, by_machine="device" in keys)
    new = [each for each in new if fail_on_slow or each.kind not in _OF_SPEED]
    news = by_point
    if known and any(each["change"] == "more_often" for each in by_point):
        news = records(pooled_changes(sides[0], sides[1][~sides[1]["cell_id"].isin(known)], keys, crowding)[1])
    rates = next(iter(overall), None), by_point, any(each["change"] == "more_often" for each in news)
    return Comparison(a, b, keys, list(ignore), cells, moved, versions, new, known, fail_on_slow, *rates)


def _new_findings(a: Findings, b: Findings, *, by_machine: bool) -> list[Finding]:
    def subjects(finding: Finding) -> set[tuple[Kind, str | None]]:
        names = (finding.devices or finding.hosts) if by_machine else ()
        return {(finding.kind, name) for name in names or [None]}

    before = {subject for each in a if each.severity is not Severity.NOTE for subject in subjects(each)}
    now = (each for each in b if each.severity is not Severity.NOTE and each.kind not in _COMPARED_APART)
    return [each for each in now if each.kind in _OF_A_PROOF or not subjects(each) <= before]


def _current(run: Run, frame: pd.DataFrame) -> pd.DataFrame:
    """Return the rows without trials and replaced cells, so that each device counts as it last was."""
    frame = without_trials(frame)
    return frame[~frame["cell_id"].isin([cell_id for cell_id, why in run.closed.items() if why is Closed.REPLACED])]


def _without_lighter_passes(cells: pd.DataFrame, a: Run, b: Run, keys: list[str]) -> pd.DataFrame:
    """Return B's cells, with no verdict for a `together` cell that passed beside fewer devices than A failed beside.

    A neighbour that is cordoned, excluded or gone takes its load with it, and that is no fix.
    """
    if not a.attempts["beside_devices"].count():
        return cells
    on = ["device" if "device" in keys else "board", "workload"]
    failed_beside = _neighbours(a, FAILURES).query("neighbours > 0").groupby(on)["neighbours"].min().rename("needed")
    passes = _neighbours(b, [Status.PASSED]).join(failed_beside, on=on)
    lighter = records(passes[passes["neighbours"] < passes["needed"]].drop_duplicates("cell_id"))
    together = [row["cell_id"] for row in lighter if b.experiment.company(row) is Company.TOGETHER]
    is_spared = cells["cell_id"].isin(together) & (cells["status"] == Status.PASSED.value)
    status = cells["status"].mask(is_spared, Status.NOT_RUN.value)
    return cells.assign(status=status, iterations_done=cells["iterations_done"].mask(is_spared, 0))


def _neighbours(run: Run, statuses: Collection[Status]) -> pd.DataFrame:
    """Return the attempts that ended with one of these statuses, each with how many neighbours ran beside it."""
    attempts = standing(without_trials(run.attempts))
    attempts = attempts[attempts["status"].isin(statuses) & ~attempts["short_try"]]
    return attempts.assign(neighbours=(attempts["beside_devices"].str.count(",").astype(float) + 1).fillna(0))


def _sorted_members(cells: pd.DataFrame) -> "pd.Series[str]":
    """Return each cell's members in sorted order, since their order may differ between runs once a card is replaced."""
    return cells["members"].map({names: ",".join(sorted(names.split(","))) for names in cells["members"].unique()})


def _tried(run: Run, other: Run, keys: list[str]) -> pd.DataFrame:
    """Return the run's cells, prepared to be matched with the other run's.

    When firmware is not a key, labels that a device never tried are dropped. They would leave its cells undecided.
    """
    cells = with_owner(_current(run, run.cells))
    # A job on other members is other work, so it matches no job of the other run.
    members, of_other = _sorted_members(cells), _sorted_members(other.cells)
    is_other_job = cells["workload"].isin(run.experiment.jobs) & ~members.isin(of_other.unique())
    cells = cells.assign(device=cells["device"].mask(is_other_job, members))
    spread = [name for each in (run, other) for name, workload in each.experiment.workloads.items() if workload.spread]
    cells = cells.assign(device=cells["device"].mask(cells["workload"].isin(spread), "any " + cells["board"]))
    if "firmware" in keys:
        return cells
    tried = (cells["attempts"] > 0).groupby([cells["device"], cells["firmware"]], dropna=False).transform("any")
    return cells[tried | ~tried.groupby(cells["device"]).transform("any")]
