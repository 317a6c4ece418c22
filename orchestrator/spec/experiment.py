"""The experiment file, checked as a whole and turned into the model's `Experiment`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.model.errors import InputError, suggest
from orchestrator.model.experiment import Command, Experiment, Firmware, HostPath, Lab, OutlierRules, Timeouts
from orchestrator.model.placeholders import names_in
from orchestrator.model.scripts import code_positions
from orchestrator.model.vocabulary import (
    CELL_PLACEHOLDERS,
    DEVICE_PLACEHOLDERS,
    FAILURE_PLACEHOLDERS,
    GRID_PLACEHOLDERS,
    JOB_PLACEHOLDERS,
    PREPARED,
)
from orchestrator.spec import axes as matrix
from orchestrator.spec.commits import expand_commits
from orchestrator.spec.document import Document, Location, read_document
from orchestrator.spec.lab import backend_words, check_placeholders, implied_lab, of_nodes, read_lab, read_stack
from orchestrator.spec.proof import check_proof, fitted
from orchestrator.spec.schema import ALL_BOARDS, ExperimentFile, OutliersSection, WorkloadSection, validate
from orchestrator.spec.suite import suite_files
from orchestrator.spec.workload import (
    BUILTINS,
    overlay_timeouts,
    package_files,
    preload_warning,
    read_workload,
    with_takes_iterations,
    workload_warning,
)

REASON_WOULD_RUN = (
    "{reason} is text that a workload printed, and here it could be run as code. In a script, read the variable "
    """GRIDSOAK_REASON instead, as in [sh, -c, 'echo "$GRIDSOAK_REASON" >> failures.txt']."""
)


class Source:
    """An experiment with the documents that it came from, for errors that only the inventory shows."""

    def __init__(
        self,
        given: Path | Document,
        lab_path: Path | None,
        overrides: Sequence[str],
        *,
        joining: bool = False,
        whole: bool = True,
        nodes: Sequence[str] = (),
    ) -> None:
        """Read and check the experiment, with its lab.

        `whole` is False if the experiment is to be added to an existing run. `nodes` are the nodes of a Slurm job.
        """
        self.document = document = read_document(given) if isinstance(given, Path) else given
        path = Path(document.name)
        for assignment in overrides:
            document.override(assignment)
        if "hosts" in document.tree and "matrix" not in document.tree:
            raise InputError(f"{path} is a lab file. Give an experiment, and this one with --lab.")
        commits = expand_commits(document)
        self._file = file = validate(ExperimentFile, document)
        if file.folder:
            document.folder = Path(HostPath(file.folder, str(document.folder)).on())
            if not document.folder.is_dir():
                raise document.error(("folder",), f"there is no folder {document.folder}.")
        self._lab_document = self._find_lab(lab_path)
        lab = read_lab(self._lab_document, joining=joining) if self._lab_document else implied_lab(joining=joining)
        lab = of_nodes(lab, nodes) if nodes else lab
        if self._lab_document and self._lab_document.name != document.name:
            lab = replace(lab, source=os.path.abspath(self._lab_document.name))
        self._local = not joining and not any(host.remote for host in lab.hosts.values())

        axes = matrix.read_axes(document, file.matrix, [*file.workloads, *BUILTINS])
        timeouts = overlay_timeouts(Timeouts(), file.timeouts)
        sections = {name: file.workloads.get(name) or WorkloadSection() for name in axes["workload"]}
        folder = str(document.folder)
        workloads = {name: read_workload(document, name, each, file, self._local) for name, each in sections.items()}
        open_axes = matrix.open_axes(document, workloads.values(), axes)
        axes |= dict.fromkeys(open_axes, ())
        experiment = Experiment(
            name=file.name or path.stem,
            source=str(path.absolute()),
            lab=lab,
            axes=axes,
            open_axes=open_axes,
            workloads=workloads,
            firmware=self._firmware(axes.get("firmware", ()), lab),
            exclude=matrix.read_exclusions(document, file.exclude, axes),
            known=matrix.read_known(document, file.known, axes),
            repeats=file.repeats,
            env=file.env,
            secrets=tuple(file.secrets),
            before=Command(tuple(file.before), folder) if file.before else None,
            after=Command(tuple(file.after), folder) if file.after else None,
            timeouts=timeouts,
            outliers=self._outliers(file.outliers or OutliersSection()),
            frontier=file.frontier,
            fails_when=file.fails_when,
            search=file.search,
            isolate=file.isolate,
            prove=file.prove,
            resets_each_attempt=file.reset_before == "attempt" or bool(file.prove and file.prove.unit == "resets"),
            prepare=Command(tuple(file.prepare), folder) if file.prepare else None,
            commits=commits,
            budget_s=file.budget,
            on_failure=Command(tuple(file.on_failure), folder) if file.on_failure else None,
            on_finish=Command(tuple(file.on_finish), folder) if file.on_finish else None,
        )
        self.warnings = [
            text
            for name, each in experiment.workloads.items()
            if (text := workload_warning(each, sections[name], file))
        ]
        self.warnings += filter(None, (preload_warning(experiment, each) for each in experiment.workloads.values()))
        self._check_placeholders(experiment)
        self._check_prepare(experiment)
        self._check_reason_is_data(experiment.on_failure)
        check_proof(document, experiment)
        matrix.check_axes_are_read(document, experiment)
        matrix.check_spread(document, experiment)
        if whole:
            matrix.check_search(document, experiment)
        workloads = {name: with_takes_iterations(experiment, each) for name, each in experiment.workloads.items()}
        for name, workload in workloads.items():
            workloads[name] = fitted(
                experiment, workload, has_length=bool(file.iterations or sections[name].iterations)
            )
        self.experiment = replace(experiment, workloads=workloads, files=self._files(experiment))

    def _find_lab(self, lab_path: Path | None) -> Document | None:
        lab = self._file.lab
        if lab_path:
            return read_document(lab_path)
        if isinstance(lab, str):
            folder = self.document.folder if self._file.folder else Path(self.document.name).parent
            path = folder / os.path.expanduser(lab)
            if not path.is_file():
                raise self.document.error(("lab",), f"there is no file {path}.")
            return read_document(path)
        return None if lab is None else self.document.part("lab")

    def _firmware(self, labels: tuple[str, ...], lab: Lab) -> dict[str, Firmware]:
        document, sections = self.document, self._file.firmware
        for host in lab.hosts.values():
            if host.restore and host.restore not in (*labels, *sections) and self._lab_document:
                hint = suggest(host.restore, (*labels, *sections))
                message = f"{host.restore!r} is no firmware label of {document.name}. Add it to `firmware`. {hint}"
                raise self._lab_document.error(("hosts", host.name, "restore"), message)
        firmware = {label: Firmware(label, label) for label in labels}
        needed = {*labels, *(host.restore for host in lab.hosts.values())}
        for label, section in sections.items():
            here: Location = ("firmware", label)
            bundle = HostPath(section.bundle, str(document.folder)) if section.bundle else None
            if bundle and label in needed and (bundle.shipped or self._local) and not os.path.isfile(bundle.on()):
                raise document.error((*here, "bundle"), f"there is no file {bundle.on()}. Put the bundle there.")
            stack = read_stack(document, here, section, lab.hosts.values())
            firmware[label] = Firmware(label, section.reports or label, bundle, stack)
        return firmware

    def _outliers(self, section: OutliersSection) -> OutlierRules:
        suspect = section.suspect or min(OutlierRules().suspect, section.slow)
        if suspect > section.slow:
            message = f"{suspect:.0%} is above `slow` ({section.slow:.0%}). Raise `slow` too."
            raise self.document.error(("outliers", "suspect"), message)
        baseline = HostPath(section.baseline, str(self.document.folder)).on() if section.baseline else None
        floor = {name: floors[ALL_BOARDS] for name, floors in section.floor.items() if ALL_BOARDS in floors}
        by_board = {name: floors for name, floors in section.floor.items() if floors.keys() - {ALL_BOARDS}}
        return OutlierRules(suspect, section.slow, floor, baseline, section.rule, by_board)

    def _check_placeholders(self, experiment: Experiment) -> None:
        common = {*experiment.axes, *DEVICE_PLACEHOLDERS, *CELL_PLACEHOLDERS}
        of_any_host = backend_words(experiment.lab.hosts.values(), "placeholder") | {"devices"}
        of_any_host |= {PREPARED} if experiment.prepare else set()
        for name, workload in experiment.workloads.items():
            known = common | set(workload.params)
            if "grid" in experiment.axes or workload.takes_grid:
                known |= {"grid", *GRID_PLACEHOLDERS}
            of_hosts = of_any_host | ({*JOB_PLACEHOLDERS} if workload.is_job else set())
            suite = workload.suite
            # One process runs many tests, so its command line can't use the values of any one test.
            of_tests = {*suite.own_axes, *(GRID_PLACEHOLDERS if "grid" in suite.axes else ())} if suite else set()
            if workload.results and workload.results.device_is:
                here = ("workloads", name, "results", "device_is")
                check_placeholders(self.document, here, [workload.results.device_is], known | of_hosts)
            commands: dict[Location, tuple[Command | None, set[str]]] = {
                ("workloads", name, suite.kind if suite else "command"): (
                    workload.command,
                    known - of_tests | of_hosts,
                ),
                ("before",): (experiment.before, known | of_hosts),
                ("after",): (experiment.after, known | of_hosts | {"status"}),
                ("on_failure",): (experiment.on_failure, {*known, *FAILURE_PLACEHOLDERS}),
                ("on_finish",): (experiment.on_finish, {"run"}),
            }
            for location, (command, names) in commands.items():
                for index, argument in enumerate(command.argv if command else ()):
                    check_placeholders(self.document, (*location, index), [argument], names)
            for location, env in ((("env",), experiment.env), (("workloads", name, "env"), workload.env)):
                for variable, text in env.items():
                    check_placeholders(self.document, (*location, variable), [text], known | of_hosts)

    def _check_prepare(self, experiment: Experiment) -> None:
        if not experiment.prepare:
            return
        known = {
            *experiment.matrix,
            "board",
            "host",
            PREPARED,
            *(GRID_PLACEHOLDERS if "grid" in experiment.matrix else ()),
        }
        for index, argument in enumerate(experiment.prepare.argv):
            check_placeholders(self.document, ("prepare", index), [argument], known)
        if PREPARED in experiment.axes:
            raise self.document.error(
                ("matrix", PREPARED), "{prepared} is the folder of `prepare`. Choose another name."
            )
        for name, workload in experiment.workloads.items():
            here: Location = ("workloads", name)
            if workload.works_in_prepared:
                check_placeholders(self.document, (*here, "cwd"), [workload.cwd.text], {PREPARED})
            texts = [workload.cwd.text, *(experiment.env | workload.env).values()]
            if workload.suite and workload.command and PREPARED in names_in([*texts, *workload.command.argv]):
                message = (
                    "a suite's tests are listed before anything is built, so it can't use {prepared}. Give the test "
                    "that fails as a `command`, such as [pytest, '{prepared}/tests/test_x.py::test_y']."
                )
                raise self.document.error((*here, workload.suite.kind), message)

    def _check_reason_is_data(self, hook: Command | None) -> None:
        for index in sorted(code_positions(hook.argv)) if hook else ():
            if hook and "reason" in names_in([hook.argv[index]]):
                raise self.document.error(("on_failure", index), REASON_WOULD_RUN)

    def _files(self, experiment: Experiment) -> tuple[str, ...]:
        """Return the files to ship to remote hosts: `files`, functions, bundles, and programs with relative paths."""
        document, file = self.document, self._file
        listed: list[tuple[Location, str]] = [(("files", i), text) for i, text in enumerate(file.files)]
        for name in experiment.workloads.keys() & file.workloads.keys():
            listed += [(("workloads", name, "files", i), text) for i, text in enumerate(file.workloads[name].files)]
        paths: list[HostPath | None] = []
        for location, text in listed:
            paths.append(path := HostPath(text, str(document.folder)))
            if path.shipped and not os.path.exists(path.on()):
                raise document.error(location, f"there is no {path.on()}.")
        paths += [workload.file for workload in experiment.workloads.values()]
        paths += [firmware.bundle for firmware in experiment.firmware.values()]
        found = [path.on() for path in paths if path and path.shipped and os.path.exists(path.on())]
        found += [path for workload in experiment.workloads.values() for path in package_files(workload)]
        found += [path for workload in experiment.workloads.values() for path in suite_files(workload)]
        return tuple(sorted({*found, *files_named(experiment.commands())}))


def files_named(commands: Iterable[Command]) -> tuple[str, ...]:
    """Return the files that these commands name by a relative path, as program or argument: [python, train.py]."""
    named = (HostPath(argument, command.folder) for command in commands for argument in command.argv)
    return tuple(path.on() for path in named if path.shipped and os.path.isfile(path.on()))
