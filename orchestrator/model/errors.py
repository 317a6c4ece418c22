"""Errors that reach a person as a message and an exit code, never as a traceback."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    CLEAN = 0
    FINDING = 1
    BAD_INPUT = 2
    INCOMPLETE = 3
    CANNOT_WRITE = 4
    INTERRUPTED = 130


class GridsoakError(Exception):
    """The message says what is wrong, where, and what to do next."""

    exit_code = ExitCode.BAD_INPUT


class InputError(GridsoakError):
    """A file, flag or lab is not as it must be. Nothing was run."""


class ResultsError(GridsoakError):
    """The run's folder cannot be written."""

    exit_code = ExitCode.CANNOT_WRITE


class ClusterError(GridsoakError):
    """Ray cannot be kept running, or gridsoak itself has failed, so the run is left incomplete."""

    exit_code = ExitCode.INCOMPLETE


def own_fault(error: BaseException) -> str:
    """Return the message for an unexpected exception. Its traceback goes to a log."""
    return f"gridsoak itself failed: {error!r}"[:300]


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a hint for an unknown word: its nearest valid spelling, or else a list of the valid choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    names = list(by_folded.values())
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}." if names else ""
