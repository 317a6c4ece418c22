"""Why tt-smi, UMD or tt-flash exited with an error: the host's set-up, or a card."""

import re

from orchestrator.backends.base import BackendError, Completed, SetupFault

_NOT_STARTED_CODES = (126, 127)  # from a shell, `env` or the dynamic loader
_SETUP = re.compile(
    "|".join(
        (
            r"^(?:\S+\.)?(?:ModuleNotFound|Import|PackageNotFound|Syntax)Error\b",
            r"error: (?:unrecognized arguments|argument )",
            "No Tenstorrent driver detected",
            "requires (?:KMD|Tenstorrent driver) version",
            "Permission denied",
            "No space left on device",
            "Disk quota exceeded",
            "Read-only file system",
            "board reset on Arm systems",
            r"^bwrap: (?!Can't find source path)",  # that one is of a node that has gone
            # A chip that has stopped answering gives all zeros or all ones for its version.
            r"version (?!0\.0\.0|255\.)\S+ on .* "
            "(?:older than the minimum compatible|newer than the maximum supported)",
        )
    ),
    re.MULTILINE,
)
# Lines that don't explain a failure: UMD's routine log messages, and the numbered frames of its backtrace.
_REMARK = re.compile(r"^(?:.*\| *(?:trace|debug|info|warning) *\|| *\d+\. ).*$", re.MULTILINE)


def succeeded(what: str, completed: Completed) -> str:
    """Return a tool's output, or raise if it failed. The error is a SetupFault only for known faults of set-up."""
    if not completed.code:
        return completed.output
    said = _REMARK.sub("", completed.output)
    if cause := _SETUP.search(said):
        line = said[said.rfind("\n", 0, cause.start()) + 1 :].partition("\n")[0]
        raise SetupFault(f"{what} exited with {completed.code}: {gist(line)}")
    kind = SetupFault if completed.code in _NOT_STARTED_CODES else BackendError
    raise kind(f"{what} exited with {completed.code}: {gist(said.strip() or completed.output)}")


def gist(output: str) -> str:
    text = " ".join(output.split())
    return text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}"
