"""Recognises failures that the host caused and not the device: a missing tool, a full disk, or lack of memory."""

import contextlib
import os
import re
import signal
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

NOT_STARTED_CODES = (126, 127)  # how a shell, `env` or the loader says "not executable" and "not found"
KILLED_FOR_MEMORY = "the host ran out of memory, and the kernel killed one of its processes"
FULL_BYTES = 256 * 1024  # a file system refuses writes somewhat before its last block
LOOK_PERIOD_S = 0.2
_LAST_CHARS = 4000  # a program that fails says why at its end
LAST_LINES = 5  # a program may have recovered from what it printed before these
_NO_SPACE = re.compile(r"^.*(?:No space left on device|Disk quota exceeded).*", re.MULTILINE)
# What shells, sudo, Python and the loader print where another exit code hides theirs, as at the end of a pipe.
_COULD_NOT_RUN = re.compile(
    r"^(?:.*: (?:line )?\d+: .+: not found"
    r"|.*command not found.*"
    r"|\S*sh: 0: (?:cannot|Can't) open .*"  # its own script. At another line, a card's file may be missing
    r"|.*: can't open file .*"
    r"|.*: No module named .*"
    r"|(?:ModuleNotFound|Import)Error: .*"
    r"|.*error while loading shared libraries.*"
    r"|sudo: a (?:password|terminal) is required.*"
    r"|.*(?:Permission denied|Insufficient Permissions).*)$",
    re.MULTILINE,
)
# What a program prints for a mistake in its command line or script. If only some devices show it, they may be at fault.
_MISTAKE = re.compile(
    r"^\s*usage:|--help\b|syntax ?error|No such file or directory|^(?:Name|Indentation|Attribute|Type|Key)Error\b"
    r"|\b(?:unrecogni[sz]ed|unknown|invalid|illegal|bad|missing) (?:\w+ )?(?:option|flag|command|choice|parameter)"
    r"|\b(?:unrecogni[sz]ed|unknown|unexpected) argument"
    r"|\bfailed (?:parsing|to parse)|\bparse error|\b(?:is|are) required\b",
    re.MULTILINE | re.IGNORECASE,
)


def sounds_like_a_mistake(output: str) -> bool:
    return bool(_MISTAKE.search(output[-_LAST_CHARS:]))


def could_not_run(code: int, output: str) -> bool:
    """Return whether a tool that exited with `code` may never have got as far as its device."""
    return code in NOT_STARTED_CODES or bool(code and said_could_not_run(output))


def said_could_not_run(output: str) -> str | None:
    match = _COULD_NOT_RUN.search(output[-_LAST_CHARS:])
    return match[0].strip()[:300] if match else None


def said_no_space(output: str) -> str | None:
    match = _NO_SPACE.search(last_lines(output))
    return f"a disk is full: {match[0].strip()[:300]}" if match else None


def last_lines(output: str, count: int = LAST_LINES) -> str:
    return "\n".join(output[-_LAST_CHARS:].strip().split("\n")[-count:]) if count else ""


def disk_is_full(folder: str) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    no_inode_left = disk.f_files > 0 and disk.f_favail == 0
    return no_inode_left or (disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < FULL_BYTES)


class MemoryKills:
    """Notices when the kernel kills one of a program's processes for want of memory.

    The kernel only counts such kills. A kill is taken to be this program's if the count rose between two looks, and a
    process of the program ended between the same two. So another job's kill excuses no failure.
    """

    def __init__(self, now_s: float) -> None:
        self.killed_at_s: float | None = None
        self._count, self._looked_s = _count_kills(), now_s
        self._pids: set[int] = set()

    def look(self, now_s: float, living: Callable[[], Iterable[int]], *, ended: bool = False) -> None:
        """Check for a new kill, if a check is due. `ended` says that the program itself has just ended."""
        if not ended and now_s - self._looked_s < LOOK_PERIOD_S:
            return
        pids, count = set(living()), _count_kills()
        if count > self._count and (ended or self._pids - pids):
            self.killed_at_s = now_s
        # A process that has been counted may take a while to die, if it is large.
        if count == self._count or self.killed_at_s == now_s or not any(map(_is_being_killed, pids)):
            self._count = count
        self._pids, self._looked_s = pids, now_s


def _is_being_killed(pid: int) -> bool:
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text(errors="replace")
        pending = re.findall(r"^(?:Shd|Sig)Pnd:\s+(\w+)", status, re.MULTILINE)
        return any(int(mask, 16) >> (signal.SIGKILL - 1) & 1 for mask in pending)
    return True


def _count_kills() -> int:
    total = 0
    for path in _counter_files():
        with contextlib.suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:
            total += int(file.read().partition(b"\noom_kill ")[2].partition(b"\n")[0])
    return total


@cache
def _counter_files() -> list[str]:
    """Return the files that count such kills, for the machine and for this cgroup.

    A container may show only its own count.
    """
    found = ["/proc/vmstat"]
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:
                found.append(f"/sys/fs/cgroup{group}/memory.events")
            elif "memory" in controllers.split(","):
                found.append(f"/sys/fs/cgroup/memory{group}/memory.oom_control")
    return list(filter(os.path.exists, found))
