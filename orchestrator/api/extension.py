"""What `extend` would add to a run, from its files and its lab as they are now."""

import copy
import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.api.lab import job_nodes, lab_of, take_inventory
from orchestrator.model.errors import InputError
from orchestrator.model.events import InventoryTaken, Unreachable
from orchestrator.model.experiment import Experiment
from orchestrator.model.finding import Severity
from orchestrator.model.plural import count
from orchestrator.model.records import RunCreated, RunExtended
from orchestrator.model.secrecy import Secrets
from orchestrator.model.words import listing, one_line
from orchestrator.planning.extension import extended, extension, redefinitions
from orchestrator.planning.plan import Planner
from orchestrator.planning.replacement import (
    named_devices,
    replacements,
    require_cells,
    require_same_jobs,
    without_devices,
)
from orchestrator.results.hashes import file_hashes, find_programs
from orchestrator.results.history import History
from orchestrator.spec.axes import check_order, check_search
from orchestrator.spec.document import Document
from orchestrator.spec.experiment import Source
from orchestrator.spec.frozen import with_overrides
from orchestrator.strategy import settle_inferences

MAX_FAULT_CHARS = 300


@dataclass(frozen=True)
class Extension:
    record: RunExtended
    planner: Planner
    document: Document
    unreachable: list[Unreachable]
    warnings: list[str]

    def changes(self, history: History) -> Iterator[str]:
        """Yield a sentence on each change that sets results aside."""
        for name, keys in redefinitions(history.created.experiment, self.record.experiment).items():
            attempts = sum(
                a.cell.workload == name and not history.cells[a.cell.id].superseded(a) for a in history.attempts
            )
            what = listing(f"`{key}`" for key in keys)
            yield f"{name} has another {what}, so it is owed anew. That supersedes {count(attempts, 'attempt')}."
        yield from (f"{new} takes the place of {old}." for old, new in self.record.replaced_devices.items())

    def applied_to(self, history: History) -> History:
        """Return a copy of the history, as the extension would leave it."""
        after = copy.deepcopy(history)
        after.apply(self.record, after.updated_at)
        after.apply(find_programs(self.record.experiment), after.updated_at)
        settle_inferences(after, lambda record: after.apply(record, after.updated_at))
        return after


def plan_extension(
    folder: Path,
    history: History,
    path: Path | None,
    lab: Path | None,
    overrides: Sequence[str],
    address: str | None,
    replaced: Sequence[str] = (),
) -> Extension:
    created, gone = history.created, named_devices(history, replaced)
    lab = lab or (Path(created.lab_file) if created.lab_file and os.path.exists(created.lab_file) else None)
    joining = bool(address := address or created.address)
    nodes = job_nodes(created.experiment.lab.slurm, address)
    if path is None and (created.overrides is None or not os.path.isfile(created.experiment.source)):
        (new, document), kept = with_overrides(created.experiment, overrides), None
        new = replace(new, lab=lab_of(lab, joining=joining, nodes=nodes)) if lab else new
    else:
        kept = (*(() if path else created.overrides or ()), *overrides)
        source = Source(path or Path(created.experiment.source), lab, kept, joining=joining, whole=False, nodes=nodes)
        new, document = source.experiment, source.document
    experiment = extended(without_devices(created.experiment, gone), new)
    check_order(document, experiment)
    check_search(document, experiment)
    hashes = file_hashes(experiment)
    _require_same_bundles(created, hashes)
    edited = hashes.get(experiment.source) != created.file_hashes.get(experiment.source)
    warnings = [
        f"`--set {Secrets(experiment, {}).command_line([assignment])}` from an earlier command still stands over the "
        "file. To drop it, name the file too."
        for assignment in (created.overrides or () if edited and not path else ())
    ]
    planner = Planner(experiment, created.selection)
    implied = joining and experiment.lab.implied  # every node that the cluster has now is a host
    seen, found = take_inventory(
        replace(experiment, lab=replace(experiment.lab, hosts={})) if implied else experiment,
        address,
        created.selection,
    )
    if implied:
        experiment = replace(experiment, lab=replace(experiment.lab, hosts=experiment.lab.hosts | seen.lab.hosts))
        planner = Planner(experiment, created.selection)
    inventories = [each.inventory for each in found if isinstance(each, InventoryTaken)]
    _require_tests(created.experiment, experiment, [each for each in found if isinstance(each, Unreachable)])
    record = extension(history, planner, inventories, replacements(history, gone, inventories))
    if record.replaced_devices:
        require_cells(history, record)
        require_same_jobs(history, record)
        record = replace(record, replaced_faults=_faults_of(folder, history, record.replaced_devices))
    if len(record.plans) == len(experiment.lab.hosts):
        planner.check_names(document)
    record = replace(record, file_hashes=hashes, overrides=kept, lab_file=str(lab.absolute()) if lab else None)
    return Extension(record, planner, document, [each for each in found if isinstance(each, Unreachable)], warnings)


def _faults_of(folder: Path, history: History, devices: Container[str]) -> dict[str, tuple[str, ...]]:
    """Return the first failure of each kind, for each of these cards that the run now fails."""
    from orchestrator.judge.assess import assess  # only now, since it loads pandas
    from orchestrator.results.run import open_run

    faults = {}
    for machine in assess(open_run(folder, history)).devices:
        failures = (each for each in reversed(machine.findings) if each.severity is Severity.FAIL)
        if machine.device and machine.device in devices and (by_kind := {each.kind: each.text for each in failures}):
            own = (text.removeprefix(f"{machine.device}: ").rstrip(".") for text in by_kind.values())
            faults[machine.device] = tuple(one_line(text, MAX_FAULT_CHARS) for text in own)
    return faults


def _require_tests(old: Experiment, new: Experiment, unreachable: Sequence[Unreachable]) -> None:
    """Refuse a changed suite if a host can't be reached, since hosts list tests only when planned or extended."""
    for name in (name for name in redefinitions(old, new) if name in new.suites):
        for each in unreachable:
            raise InputError(f"the suite {name} has changed, and host {each.host} can't list its tests: {each.reason}")


def _require_same_bundles(created: RunCreated, hashes: dict[str, str]) -> None:
    for label, firmware in created.experiment.firmware.items():
        path = firmware.bundle.on() if firmware.bundle else ""
        if path in hashes and created.file_hashes.get(path, hashes[path]) != hashes[path]:
            raise InputError(
                f"the run can't be extended: {path}, the bundle of {label}, has changed. "
                "Give the new one a label of its own."
            )
