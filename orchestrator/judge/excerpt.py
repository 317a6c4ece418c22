"""What a run's findings say of some of its cells and machines. All is judged first, and only then narrowed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from orchestrator.analysis.axes import by_member, is_in, with_owner
from orchestrator.analysis.first_bad import Line
from orchestrator.analysis.outliers import FLAGGED
from orchestrator.judge.basis import Basis
from orchestrator.judge.findings import Findings
from orchestrator.judge.matrices import Matrix
from orchestrator.judge.proofs import Proof
from orchestrator.judge.safe.cost import Cost
from orchestrator.judge.safe.frontier import CORES, Frontier
from orchestrator.judge.speeds import share_conditions
from orchestrator.judge.verdicts import Machine
from orchestrator.model.columns import FAMILY
from orchestrator.model.finding import OF_FAILED_CELLS, Finding, Kind
from orchestrator.results.run import Run

_WITH_CELLS = ("cells", "attempts", "metrics", "traces", "results")


@dataclass(frozen=True)
class Choice:
    """The cells and machines that `-k` chooses. A job is chosen by any one member, which does not choose the others."""

    cell_ids: frozenset[str]
    devices: frozenset[str]
    hosts: frozenset[str]


@dataclass(frozen=True, eq=False)
class _NarrowBasis(Basis):
    """The basis of a part of a run. A proof or a bisection pools devices, so each is shown whole or not at all."""

    pair_matrices: list[Matrix]
    crowding_in_the_whole: set[str]
    whole_proofs: list[Proof]
    whole_lines: list[Line]

    @cached_property
    def crowding(self) -> set[str]:
        return self.crowding_in_the_whole

    @cached_property
    def proofs(self) -> list[Proof]:
        return self.whole_proofs

    @cached_property
    def bisected(self) -> list[Line]:
        return self.whole_lines

    @cached_property
    def matrices(self) -> list[Matrix]:
        return self.pair_matrices


@dataclass(frozen=True, eq=False, repr=False)
class _OfDevices(Findings):
    """Findings with all the cells of some devices, so that no limit ignores a failure in a cell that is not shown."""

    marked_rows: pd.DataFrame

    @cached_property
    def matrix(self) -> pd.DataFrame:
        return self.marked_rows


@dataclass(frozen=True, eq=False, repr=False)
class Excerpt(_OfDevices):
    """The findings of a part of a run. Its fields hold whatever had to be calculated from the whole run."""

    has_all_cells: bool  # whether all cells of the chosen devices are chosen
    verdicts: tuple[list[Machine], list[Machine]]
    flagged: dict[str, set[str]]
    lone: pd.DataFrame
    limits: list[list[Frontier]]
    limit_costs: list[list[list[Cost]]]

    @cached_property
    def _machines(self) -> tuple[list[Machine], list[Machine]]:
        return self.verdicts

    def flagged_cells(self, verdict: str) -> set[str]:
        return self.flagged[verdict]

    @cached_property
    def lone_failures(self) -> pd.DataFrame:
        return self.lone

    @cached_property
    def frontiers(self) -> list[list[Frontier]]:
        return self.limits

    @cached_property
    def grid_frontiers(self) -> list[Frontier]:
        return next((found for found in self.limits if found[0].axis == CORES), [])

    @cached_property
    def costs(self) -> list[list[list[Cost]]]:
        return self.limit_costs

    @cached_property
    def mapped(self) -> pd.DataFrame:
        rows = super().mapped
        rows = rows if self.has_all_cells else rows[rows["cell_id"].isin(self.run.cells["cell_id"])]
        return rows.drop(columns=FAMILY) if FAMILY in rows and not rows[FAMILY].count() else rows  # no test is left


def excerpt(whole: Findings, choice: Choice) -> Excerpt:
    members = by_member(whole.run.cells[["cell_id", "device", "members"]])
    of_devices = replace(choice, cell_ids=frozenset(members.loc[members["device"].isin(choice.devices), "cell_id"]))
    run_of_devices, run = narrow_run(whole.run, of_devices), narrow_run(whole.run, choice)
    owners = set(with_owner(run_of_devices.cells)["device"])
    outliers = whole.outliers[whole.outliers["device"].isin(owners)]
    matrices = {id(each): _narrow_matrix(each, choice) for each in whole.basis.matrices}
    shown = [each for each in matrices.values() if each.cell_ids]
    proofs = [
        p for p in whole.proofs if any(choice.cell_ids.intersection(s.cell_ids) for s in p.samples.shares.values())
    ]
    lines = [line for line in whole.basis.bisected if not choice.cell_ids.isdisjoint(line.cell_ids)]
    pooled = shown, whole.basis.crowding, proofs, lines
    bases = [_NarrowBasis(each, outliers, whole.axes, [], *pooled) for each in (run_of_devices, run)]
    for basis in bases:
        share_conditions(whole.run, basis.run)
    limited = _OfDevices(bases[0], [], whole.matrix[whole.matrix["device"].isin(choice.devices)])
    others = set(with_owner(whole.run.cells)["device"]) - owners
    return Excerpt(
        bases[1],
        [_narrow_finding(each, choice, matrices) for each in whole if _concerns(each, choice, others)],
        limited.matrix,
        has_all_cells=of_devices.cell_ids <= choice.cell_ids,
        verdicts=(
            [each for each in whole.hosts if each.host in choice.hosts],
            [each for each in whole.devices if each.device in choice.devices],
        ),
        flagged={verdict: whole.flagged_cells(verdict) & choice.cell_ids for verdict in FLAGGED},
        lone=whole.lone_failures[whole.lone_failures["cell_id"].isin(choice.cell_ids)],
        limits=limited.frontiers,
        limit_costs=limited.costs,
    )


def narrow_run(run: Run, choice: Choice) -> Run:
    """Return the chosen part of a run. The facts that only the checks read are dropped."""
    frames = {name: (frame := getattr(run, name))[is_in(frame["cell_id"], choice.cell_ids)] for name in _WITH_CELLS}
    return replace(
        run,
        **frames,
        devices=run.devices[run.devices["device"].isin(choice.devices)],
        artifacts={cell_id: folders for cell_id, folders in run.artifacts.items() if cell_id in choice.cell_ids},
        links=tuple(link for link in run.links if link[0] in choice.devices),
        unreached=tuple(host for host in run.unreached if host in choice.hosts),
        incidents=(),
        questions=(),
        samples=(),
        digests=(),
        pattern_problems=(),
    )


def _narrow_matrix(matrix: Matrix, choice: Choice) -> Matrix:
    """Return the matrix with only the pairs that have a chosen member."""
    cell_ids = {pair: ids for pair, ids in matrix.cell_ids.items() if not choice.cell_ids.isdisjoint(ids)}
    tries = tuple(each for each in matrix.question.tries if each.cell_id in choice.cell_ids)
    pairs = [pair for pair in matrix.pairs if frozenset(pair[:2]) in cell_ids]
    return replace(matrix, question=replace(matrix.question, tries=tries), pairs=pairs, cell_ids=cell_ids)


def _concerns(finding: Finding, choice: Choice, other_owners: set[str]) -> bool:
    if finding.cell_ids and choice.cell_ids.isdisjoint(finding.cell_ids):
        return False
    if finding.kind in (*OF_FAILED_CELLS, Kind.CULPRIT):  # a job's failure is shown, whoever it is due to
        return True
    if finding.devices or finding.hosts:
        return not (
            choice.devices.isdisjoint(finding.devices) if finding.devices else choice.hosts.isdisjoint(finding.hosts)
        )
    named = set(_named_in_figures(finding))
    if named or finding.kind is Kind.PATTERN:
        return not (choice.devices | choice.hosts).isdisjoint(named)
    return bool(finding.cell_ids) or finding.text.partition(": ")[0] not in other_owners


def _named_in_figures(finding: Finding) -> Iterator[str]:
    """Yield the machines in a finding's figures. A slow pair or a pattern blames no machine, but is about some."""
    yield from (member for pair in finding.figures.get("pairs", ()) for member in pair)
    yield from (member for owner in finding.figures.get("devices", ()) for member in (owner, *owner.split("+")))


def _narrow_finding(finding: Finding, choice: Choice, matrices: dict[int, Matrix]) -> Finding:
    figures = finding.figures
    if "matrix" in figures:
        matrix = matrices[id(figures["matrix"])]
        pairs = tuple(pair for pair in figures["pairs"] if frozenset(pair) in matrix.cell_ids)
        figures = figures | {"matrix": matrix, "pairs": pairs}
    return replace(
        finding,
        hosts=tuple(each for each in finding.hosts if each in choice.hosts) or finding.hosts,
        devices=tuple(each for each in finding.devices if each in choice.devices) or finding.devices,
        cell_ids=tuple(each for each in finding.cell_ids if each in choice.cell_ids),
        figures=figures,
    )
