"""One supervised process with all its descendants. Only a guard may use this: it adopts their orphans."""

import contextlib
import fcntl
import os
import signal
import struct
import subprocess
import termios
import tty
from collections.abc import Callable, Iterator

from orchestrator.host.channel import Channel
from orchestrator.host.clock import CLOCK
from orchestrator.host.process import tree
from orchestrator.host.process.output import BoundedLog, Lines
from orchestrator.host.process.program import Program
from orchestrator.host.process.setup_faults import MemoryKills
from orchestrator.host.process.template import Template

UNKILLABLE_S = 30.0
_WINDOW = struct.pack("HHHH", 50, 200, 0, 0)  # rows and columns: programs cut their lines to fit
_READS_PER_PUMP = 64  # a flood of output must not keep the watchdog waiting
_TERMINAL_BUFFER_READS = 256
_ORPHAN_CODES_KEPT = 1000


class Process:
    """A process whose output goes to a pseudo-terminal, so that the program does not hold lines back in a buffer."""

    def __init__(self, channel: Channel, on_text: Callable[[str], None]) -> None:
        self.code: int | None = None
        self.orphaned = False  # its template died, so `code` is the template's
        self.orphan_codes: dict[int, int] = {}  # by process id, for the latest orphaned descendants that failed
        self._channel, self._on_text = channel, on_text
        self._lines = Lines()
        self._memory = MemoryKills(CLOCK.now_s())
        self._others = set(tree.own_children())  # the guard's earlier children, which are no part of this tree
        self._child: subprocess.Popen[bytes] | None = None
        self._template: Template | None = None
        self._stop_fd: int | None = None
        self._ending = False  # what dies from now on is the guard's doing
        self._output_fds: list[int] = []
        self._open = contextlib.ExitStack()

    @property
    def pid(self) -> int | None:
        if self._template:
            return self._template.child_pid
        return self._child.pid if self._child else None

    @property
    def killed_for_memory_at_s(self) -> float | None:
        """Return when the kernel last killed one of its processes for want of memory."""
        return self._memory.killed_at_s

    def start(self, program: Program, *, stoppable: bool = False) -> None:
        with self._streams(stoppable) as (stdin, stdout):
            self._child = program.start(stdin, stdout)

    def fork(self, template: Template, request: str) -> None:
        self._template = template
        with self._streams(stoppable=True) as (stdin, stdout):
            template.fork(request, stdin, stdout)

    @contextlib.contextmanager
    def _streams(self, stoppable: bool) -> Iterator[tuple[int, int]]:
        # The guard keeps the program's end of the terminal open too. Where the last writer closes it, Linux can
        # report the end of the output before the last line has come through, and that line may be the verdict.
        with contextlib.ExitStack() as kept, contextlib.ExitStack() as passed:
            (ours, stdout), (stdin, stop_fd) = os.openpty(), os.pipe()
            for stack, fd in ((kept, ours), (kept, stdout), (passed, stdin), (kept if stoppable else passed, stop_fd)):
                stack.callback(os.close, fd)
            tty.setraw(stdout, termios.TCSANOW)
            fcntl.ioctl(stdout, termios.TIOCSWINSZ, _WINDOW)
            os.set_blocking(ours, False)
            yield stdin, stdout
            self._output_fds, self._stop_fd, self._open = [ours], stop_fd if stoppable else None, kept.pop_all()

    def ask_to_stop(self) -> None:
        self.tell("stop")

    def tell(self, word: str) -> None:
        """Send one line to the process's standard input, if it was started as stoppable."""
        if self._stop_fd is not None:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._stop_fd, f"{word}\n".encode())

    def copy_output_to(self, log: BoundedLog) -> None:
        self._lines.uncut = log

    def close_input(self) -> None:
        if self._stop_fd is not None:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stop_fd, inheritable=False)  # the number stays ours to close

    def disown(self, pid: int) -> None:
        """Exclude a later child of the guard from this process's tree, so that it is not ended with it."""
        self._others.add(pid)

    @property
    def unfinished_line(self) -> str:
        return self._lines.partial

    def pump(self, timeout_s: float) -> bool:
        """Wait for output, for the process's end or for a message from the driver. Return whether output came."""
        was_running = self.code is None
        forked = self._template if was_running else None
        ready = self._channel.wait([*self._output_fds, *([forked.fileno()] if forked else [])], timeout_s)
        printed = self._drain(_READS_PER_PUMP)
        if forked and forked.fileno() in ready:
            self.code = forked.receive()
            self.orphaned = forked.closed
        elif forked and not ready:
            forked.wake()
        if self._child:
            self.code = self._child.poll()
        if self._channel.child_ended and self.code is None:
            self._channel.child_ended = False
            self._reap_orphans()
        if was_running and self.code is not None:  # it may have printed its last words since the read above
            printed |= self._drain(_TERMINAL_BUFFER_READS)
        if was_running and self.code != 0 and not self._ending:
            self._memory.look(CLOCK.now_s(), self._at_work, ended=self.code is not None)
        return printed

    def end(self, grace_s: float) -> list[int]:
        """End whatever is left of the tree. Returns the processes that outlived SIGKILL."""
        self._ending = True
        if self._template and self.code is None and self._template.child_pid is None:
            self._drop_template()  # it is still importing, and would start the job later
        living = self._living()
        for numbers, limit_s in (((signal.SIGTERM, signal.SIGCONT), grace_s), ((signal.SIGKILL,), UNKILLABLE_S)):
            deadline = CLOCK.now_s() + limit_s
            signalled: set[int] = set()
            while living and CLOCK.now_s() < deadline:
                for number in numbers:
                    tree.signal_all(set(living) - signalled, number)
                signalled.update(living)
                self.pump(0.02)
                living = self._living()
        deadline = CLOCK.now_s() + grace_s
        while self._template and self.code is None and not living and CLOCK.now_s() < deadline:
            self.pump(0.02)  # for the exit code, which the template passes on
        if self._template and self.code is None:
            self._drop_template()
        self.detach()
        return living

    def is_stopped(self) -> bool:
        """Return whether a signal has stopped any of its processes."""
        return any(map(tree.is_stopped, self._living()))

    def _drop_template(self) -> None:
        assert self._template
        self._template.close()
        self._template = None

    def detach(self) -> None:
        """Take the last of the output and stop listening. What the process left behind runs on."""
        self._drain(_TERMINAL_BUFFER_READS)
        self.finish_line()
        self._open.close()
        self._output_fds, self._stop_fd = [], None

    def finish_line(self) -> None:
        """Pass on a last line that the process has left without a newline."""
        if text := self._lines.flush():
            self._on_text(text)

    def _drain(self, reads: int) -> bool:
        chunks: list[bytes] = []
        with contextlib.suppress(BlockingIOError):
            while self._output_fds and len(chunks) < reads:
                chunks.append(os.read(self._output_fds[0], 65536))
        if chunks and (text := self._lines.feed(b"".join(chunks))):
            self._on_text(text)
        return bool(chunks)

    def _at_work(self) -> Iterator[int]:
        own = set(tree.own_children()) - self._others - Template.pids
        return filter(tree.is_living, tree.with_descendants([*own, *([self._template.pid] if self._template else [])]))

    def _living(self) -> list[int]:
        return tree.with_descendants(self.tops())

    def tops(self) -> list[int]:
        """Return the roots of the tree: the process itself, and those of its descendants whose parents have ended."""
        if self._child:
            self.code = self._child.poll()
        forked = tree.children(self._template.pid) if self._template and self.code is None else []
        return [*self._reap_orphans(), *forked]

    def _reap_orphans(self) -> list[int]:
        """Reap the orphans that have ended, and return the guard's living children that belong to this process."""
        reaped = True
        while reaped:  # look again: the children of one that has died have become ours
            ours = set(tree.own_children()) - self._others - Template.pids
            main = self._child.pid if self._child else None
            living = [pid for pid in ours if pid == main or not self._reap(pid)]
            reaped = len(living) < len(ours)
        return living

    def _reap(self, pid: int) -> bool:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended and status:
            self.orphan_codes[pid] = os.waitstatus_to_exitcode(status)
            if len(self.orphan_codes) > _ORPHAN_CODES_KEPT:
                del self.orphan_codes[next(iter(self.orphan_codes))]
        return bool(ended)


def is_signal(code: int) -> bool:
    """Return whether an exit code means death by a signal. A shell or a container reports that as 128 + its number."""
    return code < 0 or code - 128 in (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGKILL, signal.SIGSEGV)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exit code {code}"
    return f"signal {-code} ({signal.strsignal(-code)})"
