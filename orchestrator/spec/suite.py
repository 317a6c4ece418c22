"""A workload's `pytest` or `gtest`, checked and turned into a `Suite` and its command."""

import os
from collections.abc import Iterator
from pathlib import Path

from orchestrator.model.experiment import Workload
from orchestrator.model.suite import TEST, Suite, pytest_words
from orchestrator.spec.document import Document, Location
from orchestrator.spec.schema import WorkloadSection

_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_NOT_FOR_CELLS = {
    "--gtest_repeat": "Give `repeats` instead, so that each repeat has its own result.",
    "--gtest_shuffle": "Tests run in the program's own order. For another, give it as a `command`.",
    "--gtest_list_tests": "`gridsoak plan` lists the tests.",
    "--collect-only": "`gridsoak plan` lists the tests.",
    "--co": "`gridsoak plan` lists the tests.",
    "--setup-only": "With it no test would run.",
    "--setup-plan": "With it no test would run.",
    "--pdb": "Nobody would be there to answer the debugger.",
    "--trace": "Nobody would be there to answer the debugger.",
}


def read_suite(document: Document, here: Location, section: WorkloadSection) -> tuple[Suite, list[str]]:
    """Return a workload's suite, and the words of the command that runs it."""
    if section.gtest:
        suite, argv = Suite("gtest", section.axes), section.gtest
    else:
        arguments, runner = section.pytest or [], section.runner or []
        if arguments[:1] == ["pytest"] and not os.path.exists(document.folder / section.cwd / "pytest"):
            arguments = arguments[1:]  # as it is typed in a shell
        elif "-m" in arguments[1:2] and pytest_words(arguments) == 3 and not runner:
            runner, arguments = arguments[:3], arguments[3:]
        suite, argv = Suite("pytest", section.axes, len(runner)), [*(runner or ["pytest"]), *arguments]
    for flag in (word.partition("=")[0] for word in argv):
        if flag in _NOT_FOR_CELLS:
            raise document.error((*here, suite.kind), f"take {flag} out. {_NOT_FOR_CELLS[flag]}")
    for axis in section.axes.keys() & {TEST, "firmware", "board", "workload", "together"}:
        raise document.error((*here, "axes", axis), f"{axis!r} can't be read from a test's id. Choose another name.")
    if section.duration:
        raise document.error((*here, "duration"), "a test ends by itself. For a limit, give `timeouts.total`.")
    return suite, argv


def suite_files(workload: Workload) -> Iterator[str]:
    """Yield what a remote host needs of a pytest suite: the paths that it names, and pytest's files above them."""
    if not (workload.suite and workload.suite.kind == "pytest" and workload.command and workload.cwd.shipped):
        return
    cwd, arguments = Path(workload.cwd.on()), workload.command.argv[max(1, workload.suite.runner_words) :]
    named = (word.partition("::")[0] for word in arguments if word and not word.startswith(("-", "/", "~")))
    paths = [Path(os.path.normpath(cwd / word)) for word in named if os.path.exists(cwd / word)]
    has_own_paths = any(word.startswith("/") or word == "--pyargs" for word in arguments)
    for path in paths or ([] if has_own_paths else [cwd]):
        yield str(path)
        # Pytest's ids are relative to the folder of its settings file, so the host needs the same layout as here.
        root = next((each for each in path.parents if any((each / name).is_file() for name in _SETTINGS)), cwd)
        for folder in (each for each in path.parents if each.is_relative_to(root)):
            found = (folder / name for name in ("conftest.py", "__init__.py", *_SETTINGS))
            yield from (str(file) for file in found if file.is_file())
