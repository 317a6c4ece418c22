"""`run`, `resume`, `rerun` and `extend`: ways to choose cells for one driver."""

import contextlib
import itertools
import json
import math
import os
import secrets
import shlex
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from orchestrator.api.extension import plan_extension
from orchestrator.api.lab import check_assumed, job_nodes, new_settings, open_cluster, plan_found
from orchestrator.cluster.contact import first_contact, refuse_bad_input
from orchestrator.cluster.slurm import usable_time_s
from orchestrator.model import records
from orchestrator.model.device import file_name
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.experiment import Experiment
from orchestrator.model.release import FORMAT, VERSION
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status
from orchestrator.planning.plan import Planner
from orchestrator.results.catalogue import named_run
from orchestrator.results.cells import CellHistory
from orchestrator.results.folder import JOURNAL, TYPED_EXPERIMENT, mode_for, names_in_the_way, replace_in
from orchestrator.results.hashes import file_hashes, find_programs
from orchestrator.results.history import History, read_history
from orchestrator.results.journal import Journal, holds_run, journal_time, require_run, writer_of, writing
from orchestrator.spec.document import Document
from orchestrator.spec.experiment import Source
from orchestrator.spec.selection import Selection
from orchestrator.spec.typed import as_file, typed_document
from orchestrator.strategy import settle_inferences
from orchestrator.strategy.agenda import Agenda
from orchestrator.strategy.isolate.strategy import Isolation
from orchestrator.sweep.budget import Budget
from orchestrator.sweep.hooks import Hooks
from orchestrator.sweep.observer import Contained, Observer, changed_program
from orchestrator.sweep.options import DriverArguments, DriverOptions

if TYPE_CHECKING:  # pandas and pyarrow load while Ray starts, not before
    from orchestrator.api.result import PathLike, Result

RERUN_BY_DEFAULT = FAILED_CELL | {Status.ERROR, Status.TIMED_OUT}
_OUTLIER_VERDICTS = ("slow", "suspect")


def run(
    experiment: "PathLike | Sequence[str]",
    out: "PathLike | None" = None,
    *,
    lab: "PathLike | None" = None,
    overrides: Mapping[str, object] | Sequence[str] = (),
    search: bool = False,
    isolate: bool = False,
    observer: Observer | None = None,
    **arguments: Unpack[DriverArguments],
) -> "Result":
    """Run an experiment file, or a command given as a list, into the new folder `out`.

    `overrides` is `--set`, and `select` is `-k`.
    """
    options, watcher = DriverOptions(**arguments), Contained(observer or Observer())
    select, address = options.select, options.address
    began_s, assignments = time.monotonic(), assignments_of(overrides, search, isolate)
    lab_path, nodes = None if lab is None else Path(lab), job_nodes(options.slurm, address)
    given = (
        Path(experiment)
        if isinstance(experiment, str | os.PathLike)
        else typed_document(list(map(os.fspath, experiment)))
    )
    source = Source(given, lab_path, assignments, joining=bool(address), nodes=nodes)
    time_limit = _time_limit(source.experiment, options, began_s)
    check_assumed(source.experiment, options.assume_firmware)
    Planner(source.experiment, select)  # refuses a matrix that is too large, before any host is asked
    folder = _new_folder(source.experiment) if out is None else Path(out)
    _refuse_results(folder)
    if isinstance(given, Document):
        if os.path.lexists(folder / TYPED_EXPERIMENT):
            raise InputError(
                f"{folder} has its own {TYPED_EXPERIMENT}, and a run would write there. Give --out a new folder."
            )
        source.experiment = replace(source.experiment, source=os.path.abspath(folder / TYPED_EXPERIMENT))
    if baseline := source.experiment.outliers.baseline:
        from orchestrator.judge.speeds import read_baseline

        read_baseline(baseline)
    settings = new_settings(secrets.token_hex(6), folder, source.experiment, address, select)
    with contextlib.ExitStack() as stack:
        with open_cluster(settings) as (settings, cluster):
            frozen, planner = settings.experiment, Planner(settings.experiment, select)
            contact = first_contact(settings, cluster, list(frozen.lab.hosts), watcher.notice)
            plans = plan_found(planner, contact.found, source.document)
            for plan in plans if options.flash else ():
                planner.check_flashes(plan, options.assume_firmware, source.document)
            for warning in source.warnings:
                watcher.notice(f"warning: {warning}")

            from orchestrator.sweep.loop import Sweep

            created = records.RunCreated(
                FORMAT,
                settings.run_id,
                frozen,
                select,
                address,
                file_hashes(frozen),
                assignments,
                (lab and os.path.abspath(lab)) or None,
            )
            journal = stack.enter_context(contextlib.closing(Journal(folder, mode_for(created, folder))))
            _refuse_results(folder)  # again, now that no other driver can slip in
            if isinstance(given, Document):
                with writing(folder):
                    replace_in(folder, TYPED_EXPERIMENT, as_file(given, lab_path))
                created = replace(created, file_hashes=file_hashes(frozen), overrides=())  # the file has them
            history = History(created, journal_time(time.time()))
            journal.append(created, history.created_at)
            write_record(journal, history, find_programs(frozen))
            while plans:  # emptied, since a large plan would be held twice
                write_record(journal, history, plans.pop(0))
            sweep = Sweep(journal, Agenda(history), planner, options, watcher, time_limit)
            interrupted = sweep.run("run", contact)
        if not history.inventories and len(sweep.refusals) == len(frozen.lab.hosts) and frozen.suites:
            refuse_bad_input(sweep.refusals)
        if not history.cells and len(history.inventories) == len(frozen.lab.hosts):
            planner.check_whole([], source.document)  # of remote hosts, this is known only now
        result = _finish(folder, history, interrupted)
    sweep.hooks.finish()
    return result


def resume(
    run: "PathLike",
    *,
    observer: Observer | None = None,
    **arguments: Unpack[DriverArguments],
) -> "Result":
    """Run the cells that have no verdict."""
    options = DriverOptions(**arguments)
    return _go_on("resume", named_run(run), partial(_owed, options.select), options, observer)


def extend(
    run: "PathLike",
    experiment: "PathLike | None" = None,
    *,
    lab: "PathLike | None" = None,
    overrides: Mapping[str, object] | Sequence[str] = (),
    search: bool = False,
    isolate: bool = False,
    replaced: str | Sequence[str] = (),
    observer: Observer | None = None,
    **arguments: Unpack[DriverArguments],
) -> "Result":
    """Take in new devices, axis values, lengths or mended workloads, and run what is then owed.

    `replaced` are the ids of cards whose places new ones have taken.
    """
    options, folder = DriverOptions(**arguments), named_run(run)

    def grow(history: History) -> records.Record:
        paths = (Path(experiment) if experiment else None, Path(lab) if lab else None)
        assignments, gone = (
            assignments_of(overrides, search, isolate),
            [replaced] if isinstance(replaced, str) else replaced,
        )
        extension = plan_extension(folder, history, *paths, assignments, options.address, gone)
        for text in (*(f"warning: {warning}" for warning in extension.warnings), *extension.changes(history)):
            Contained(observer or Observer()).notice(text)
        check_assumed(extension.record.experiment, options.assume_firmware)
        if options.select:
            selected_cells(extension.applied_to(history), options.select)
        for plan in extension.record.plans if options.flash else ():
            extension.planner.check_flashes(plan, options.assume_firmware, extension.document)
        return extension.record

    return _go_on("extend", folder, partial(_owed, options.select), options, observer, grow)


def _owed(select: str | None, history: History) -> Agenda:
    if select is None:
        return Agenda(history)
    keys = {history.cells[cell_id].cell.key for cell_id in selected_cells(history, select)}
    return Agenda(history, lambda entry: entry.cell.key in keys)


def rerun(
    run: "PathLike",
    *,
    status: str | Iterable[str] | None = None,
    times: int = 1,
    observer: Observer | None = None,
    **arguments: Unpack[DriverArguments],
) -> "Result":
    """Give cells `times` more attempts: by default the failed, flaky, `error` and `timed_out` ones."""
    words, options = _status_words(status), DriverOptions(**arguments)
    select, folder = options.select, named_run(run)
    if times < 1:
        raise InputError(f"--times {times}: give 1 or more.")

    def choose(history: History) -> Agenda:
        statuses = {*(words or RERUN_BY_DEFAULT), *(FAILED_CELL if "failed" in words else ())}
        flagged: set[str] = set()
        if verdicts := statuses.intersection(_OUTLIER_VERDICTS):
            from orchestrator.judge.assess import assess
            from orchestrator.results.run import open_run

            findings = assess(open_run(folder, history))
            flagged = flagged.union(*map(findings.flagged_cells, verdicts))

        def wanted(entry: CellHistory) -> bool:
            everything = "any" in statuses and entry.status is not Status.UNSUPPORTED
            return everything or entry.status in statuses or entry.cell.id in flagged

        entries = map(history.cells.__getitem__, selected_cells(history, select))
        # A trial is repeated only if `-k` names its id.
        chosen = [
            e for e in entries if wanted(e) and not e.closed and (not e.cell.round or e.cell.id in (select or ""))
        ]
        if not chosen and (select or words):
            among = "cell that -k selects" if select else "cell"
            names = ", ".join(words) or "failed, flaky, error or timed_out"
            raise InputError(f"no {among} is {names}, so there is nothing to rerun. `--status any` takes them all.")
        # A search that was complete goes on where these attempts contradict it.
        tracks = {entry.track for entry in chosen} if history.created.experiment.search else set()
        searched = {track for track in tracks if not any(e.status in NO_VERDICT for e in track.cells)}
        return Agenda(history, lambda entry: entry.track in searched, {entry.cell.key for entry in chosen}, times)

    return _go_on("rerun", folder, choose, options, observer)


def selected_cells(history: History, select: str | None) -> set[str]:
    if select is None:
        return set(history.cells)
    selection = Selection.of(select, history.created.experiment)
    if selected := {cell_id for cell_id, entry in history.cells.items() if selection.matches(entry.cell)}:
        return selected
    raise selection.nothing_selected(entry.cell for entry in history.cells.values())


def _go_on(
    verb: str,
    folder: Path,
    choose: Callable[[History], Agenda],
    options: DriverOptions,
    observer: Observer | None,
    grow: Callable[[History], records.Record] | None = None,
) -> "Result":
    require_run(folder)
    watcher, began_s = Contained(observer or Observer()), time.monotonic()
    options.budget_s(None)  # bad input is refused before the run is extended
    with contextlib.closing(Journal(folder)) as journal:
        history = read_history(folder, own=True)
        if options.slurm and not history.created.experiment.lab.slurm:
            raise InputError(f"{folder} was not begun with --slurm, so its hosts are no nodes of a job. Drop --slurm.")
        write = partial(write_record, journal, history)
        if grow:
            write(grow(history))
        settle_inferences(history, write)  # a driver may have died just before it could do this
        created, frozen = history.created, history.created.experiment
        time_limit = _time_limit(frozen, options, began_s)
        check_assumed(frozen, options.assume_firmware)
        # This comes before changed programs are recorded, so that it goes by the statuses that the user has seen.
        agenda = choose(history)
        programs = find_programs(frozen)
        changed = history.changed_programs(programs)
        for notice in (*_changed_files(created, folder, changed), *itertools.starmap(changed_program, changed.items())):
            watcher.notice(notice)
        if changed or programs.prepare != history.programs.prepare or (grow and programs != history.programs):
            write(programs)
            settle_inferences(history, write)
        if verb != "rerun":
            Isolation(history, write).settle()
        restoring = options.flash and verb != "rerun"
        hosts = [
            name for name, host in frozen.lab.hosts.items() if agenda.concerns(name) or (restoring and host.restore)
        ]
        if not hosts:
            watcher.notice("nothing new is owed" if grow else f"there is nothing to {verb}")
            if history.interrupted or not history.ended_well or history.fail_on_suspect != options.fail_on_suspect:
                write(records.DriverStarted(verb, VERSION, options.assume_firmware, options.fail_on_suspect))
                write(records.DriverEnded(unsure=tuple(sorted(history.unsure))))
            Hooks(history, folder, watcher.notice).finish(driver_ran=False)
            return _finish(folder, history, interrupted=False)
        with open_cluster(
            new_settings(
                created.run_id,
                folder,
                replace(frozen, collected=()),
                options.address or created.address,
                created.selection,
            )
        ) as (
            settings,
            cluster,
        ):
            listed = {host for host in hosts if not history.has_tests_to_list(host)}
            contact = first_contact(settings, cluster, hosts, watcher.notice, listed)

            from orchestrator.sweep.loop import Sweep

            planner = Planner(frozen, created.selection, list(history.inventories.values()))
            sweep = Sweep(journal, agenda, planner, options, watcher, time_limit)
            interrupted = sweep.run(verb, contact)
        result = _finish(folder, history, interrupted)
    sweep.hooks.finish()
    return result


def _time_limit(experiment: Experiment, options: DriverOptions, began_s: float) -> Budget:
    budget = Budget(options.budget_s(experiment.budget_s), began_s)
    if job_nodes(experiment.lab.slurm, options.address) and (left_s := usable_time_s()) < (budget.limit_s or math.inf):
        return Budget(left_s, time.monotonic(), "the Slurm job is near its time limit")
    return budget


def write_record(journal: Journal, history: History, record: records.Record) -> None:
    journal.append(record, at := journal_time(time.time()))
    history.apply(record, at)


def _changed_files(created: records.RunCreated, folder: Path, but: Container[str]) -> Iterator[str]:
    frozen, hashes = created.experiment, file_hashes(created.experiment)
    command = shlex.join(["gridsoak", "extend", str(folder)])
    for path in (path for path, then in created.file_hashes.items() if hashes.get(path) != then and path not in but):
        effect = "it is used as it is now"
        if path in (frozen.source, frozen.lab.source):
            effect = f"the run keeps the settings it began with. To take the change in: {command}"
        yield f"{path} has changed since the run began; {effect}"


def _finish(folder: Path, history: History, interrupted: bool) -> "Result":
    from orchestrator.api.result import publish

    return publish(folder, history, interrupted=interrupted)


def assignments_of(
    overrides: Mapping[str, object] | Sequence[str], search: bool = False, isolate: bool = False
) -> tuple[str, ...]:
    """Return the overrides as KEY=VALUE texts, as `--set` takes them."""
    if isinstance(overrides, Mapping):
        overrides = [
            f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in overrides.items()
        ]
    return (
        *([overrides] if isinstance(overrides, str) else overrides),
        *(["search=true"] if search else []),
        *(["isolate=true"] if isolate else []),
    )


def _status_words(status: str | Iterable[str] | None) -> list[str]:
    typed = [status] if isinstance(status, str) else status or ()
    words = [word.strip().casefold() for each in typed for word in each.split(",")]
    known = [*Status, *_OUTLIER_VERDICTS, "failed", "any"]
    for word in words:
        if word not in known:
            raise InputError(f"--status {word}: there is no such status. {suggest(word, map(str, known))}")
    return words


def _new_folder(experiment: Experiment) -> Path:
    stem = f"{file_name(experiment.name)}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder = Path("runs", stem)
    return folder.with_name(f"{stem}-{secrets.token_hex(2)}") if folder.exists() else folder


def _refuse_results(folder: Path) -> None:
    if os.path.isfile(folder):
        raise InputError(f"{folder} is a file. Give --out a new folder.")
    in_the_way = names_in_the_way(folder)
    if holds_run(folder) and JOURNAL not in in_the_way:
        state = f"is being written by {writer}" if (writer := writer_of(folder)) else "holds results already"
        raise InputError(f"{folder} {state}. Give --out a new folder, or go on there with `gridsoak resume`.")
    if in_the_way:
        raise InputError(f"{folder} has its own {in_the_way[0]}, and a run would write there. Give --out a new folder.")
