"""Which arguments of a command line are run as code, so that text printed by a workload is never put there."""

import os
import re
from collections.abc import Sequence

_INTERPRETERS = re.compile(
    r"(?:r?ba|da|z|m?k|t?c|a|fi|pw|tcl)?sh|(?:python|pypy|perl|ruby|lua|php)[\d.]*|node(?:js)?|[gmn]?awk|sed"
    r"|Rscript|julia|expect"
)
# These join their arguments into a script for a shell or a database, or have a flag anywhere that takes one.
_JOINERS = re.compile(
    r"[sr]sh|pdsh|clush|p(?:arallel-)?ssh|ansible|su|sg|runuser|flock|script|eval|watch|tmux|screen|parallel"
    r"|sbatch|sqlite3|psql|mysql|mariadb|duckdb|gdb"
)
_TAKES_A_VALUE = re.compile(r"[-+][a-z]*o|[-+]O|-[WXFI]|--(?:rc|init-)file")
_MAY_COME_AGAIN = re.compile(r"-[A-Za-z]*[eE]|--e(?:val|xpression)")


def code_positions(argv: Sequence[str]) -> set[int]:
    """Return the indices of the arguments that are run as code.

    The program itself is always one. What follows a script, such as a shell's `$1`, is data.
    """
    for index, argument in enumerate(argv):
        name, after = os.path.basename(argument), range(index + 1, len(argv))
        opens_a_shell = name == "sudo" and {"-i", "-s"}.intersection(argv[index + 1 : index + 4])
        if _JOINERS.fullmatch(name) or opens_a_shell or (name == "env" and "-S" in argv[index + 1 : index + 3]):
            return {0, *after}
        if _INTERPRETERS.fullmatch(name):
            return {0, *_script_positions(argv, after, name)}
    return {0}


def script_file(argv: Sequence[str]) -> str | None:
    """Return the file that a shell or a Python is told to run, as in `sh tools/flash.sh`, or None."""
    runs_a_file = len(argv) > 1 and re.fullmatch(r"(?:ba|da|z)?sh|python[\d.]*", os.path.basename(argv[0]))
    # A bare name is not returned, because Bash also looks for it on the PATH.
    return argv[1] if runs_a_file and not argv[1].startswith(("-", "+")) and re.search(r"/|\.py$", argv[1]) else None


def _script_positions(argv: Sequence[str], after: range, interpreter: str) -> list[int]:
    """Return the indices of an interpreter's own options and of its first operand, the script or its file."""
    found = []
    for index in after:
        flag = argv[index - 1]
        if flag == "-v" and interpreter.endswith("awk"):
            continue
        found.append(index)
        is_operand = not argv[index].startswith(("-", "+")) and not _TAKES_A_VALUE.fullmatch(flag)
        more_follows = _MAY_COME_AGAIN.fullmatch(flag) and flag in argv[index + 1 :]
        if is_operand and not more_follows:
            break
    return found


def program_positions(argv: Sequence[str]) -> list[int]:
    """Return a list with the index of the program that a command runs: an interpreter's script, or else 0."""
    for index, argument in enumerate(argv):
        if _INTERPRETERS.fullmatch(name := os.path.basename(argument)):
            return _script_positions(argv, range(index + 1, len(argv)), name)[-1:]
    return [0]
