"""Hashes the driver's copies of the files whose change would make a run's later attempts differ from earlier ones."""

import os

from orchestrator.model.experiment import Command, Experiment, HostPath, Workload
from orchestrator.model.records import ProgramsFound
from orchestrator.programs import SCRIPT_SUFFIXES, hashes, program_files


def file_hashes(experiment: Experiment) -> dict[str, str]:
    functions = [workload.file.on() for workload in experiment.workloads.values() if workload.file]
    paths = list(filter(None, (experiment.source, experiment.lab.source, *experiment.files, *functions)))
    found = hashes(paths)
    return {path: found[os.path.normpath(path)] for path in paths if os.path.normpath(path) in found}


def find_programs(experiment: Experiment) -> ProgramsFound:
    """Return the hashes of each workload's program files.

    A `before` command may build a binary. Then only scripts are hashed here, and each host reports its own binary.
    """
    programs = {
        name: hashes(file for file in _files(each) if not experiment.before or file.endswith(SCRIPT_SUFFIXES))
        for name, each in experiment.workloads.items()
    }
    for each in experiment.collected:
        programs[each.workload] |= hashes(each.files)
    shipped = tuple(f"{path}/" for path in experiment.files)
    local = {path for found in programs.values() for path in found if not f"{path}/".startswith(shipped)}
    return ProgramsFound(programs, tuple(sorted(local)), hashes(_scripts_of(experiment.prepare)))


def _files(workload: Workload) -> list[str]:
    if workload.suite and workload.suite.kind == "pytest":  # its files are those that were collected
        return []
    if not workload.command:
        return [workload.file.on()] if workload.file else []
    return _run_by(workload.command, workload.cwd.on())


def _scripts_of(prepare: Command | None) -> list[str]:
    """Return the program and the scripts of `prepare`. Another executable in its command may be what it builds."""
    if not prepare:
        return []
    own = HostPath(prepare.argv[0], prepare.folder).on()
    return [file for file in _run_by(prepare, prepare.folder) if file == own or file.endswith(SCRIPT_SUFFIXES)]


def _run_by(command: Command, cwd: str) -> list[str]:
    program, *arguments = command.argv
    program = HostPath(program, command.folder).on() if "/" in program else program
    return list(program_files([program, *arguments], cwd, None))
