"""The live view: a row for each device on a terminal, and plain lines anywhere else."""

import contextlib
import sys
import time
from pathlib import Path
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.model.cell import Cell, Outcome
from orchestrator.model.status import FAILURES, Status
from orchestrator.results.live import DeviceNow, Snapshot
from orchestrator.sweep.observer import Observer
from orchestrator.workloads import units

PLAIN_TOTALS_PERIOD_S = 60
_ROWS_AROUND_TABLE = 5


def console() -> Console:
    # Names and reasons are the user's text, never markup.
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)


def view() -> "PlainView":
    return TerminalView() if sys.stdout.isatty() and console().is_interactive else PlainView()


class PlainView(Observer):
    """Prints plain lines. Output that can no longer be written, to a closed pipe or terminal, never ends a run."""

    def __init__(self) -> None:
        self._totals_s = time.monotonic() + PLAIN_TOTALS_PERIOD_S

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def started(self, folder: Path) -> None:
        self.notice(f"results go to {folder}")

    def notice(self, text: str) -> None:
        with contextlib.suppress(OSError):
            print(time.strftime("%H:%M:%S"), text, flush=True)

    def attempt_ended(self, cell: Cell, outcome: Outcome) -> None:
        self.notice(_attempt_line(cell, outcome))

    def refresh(self, snapshot: Snapshot) -> None:
        if time.monotonic() >= self._totals_s:
            self._totals_s = time.monotonic() + PLAIN_TOTALS_PERIOD_S
            self.notice(totals(snapshot).plain)


class TerminalView(PlainView):
    def __init__(self) -> None:
        self._live = Live(console=console(), auto_refresh=False, transient=True)
        self._lines: list[Text] = []

    def __enter__(self) -> Self:
        self._live.start()
        self._live.update(Text("Finding devices and starting Ray ...", "dim"), refresh=True)
        return self

    def __exit__(self, *error: object) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()
            self._print_lines()

    def notice(self, text: str, style: str = "") -> None:
        self._lines.append(Text.assemble((time.strftime("%H:%M:%S "), "dim"), (text, style)))

    def attempt_ended(self, cell: Cell, outcome: Outcome) -> None:
        if outcome.status is not Status.PASSED:
            self.notice(_attempt_line(cell, outcome), "red" if outcome.status in FAILURES else "yellow")

    def refresh(self, snapshot: Snapshot) -> None:
        with contextlib.suppress(OSError):
            self._print_lines()
            self._live.update(picture(snapshot, self._live.console.height), refresh=True)

    def _print_lines(self) -> None:
        """Print the waiting lines in one batch, since each print draws the table again."""
        lines, self._lines = self._lines, []
        if lines:
            self._live.console.print(Group(*lines))


def _attempt_line(cell: Cell, outcome: Outcome) -> str:
    simulated = " (simulated)" if cell.members[0].simulated else ""
    return f"{outcome.status:<11} {cell.owner}{simulated}  {cell}" + (f": {outcome.reason}" if outcome.reason else "")


def totals(snapshot: Snapshot) -> Text:
    parts = [Text(snapshot.name + (" (simulated)" if snapshot.simulated else ""), "bold")]
    for status, count in snapshot.counts.items():
        parts.append(
            Text(f"{count:,} {status}", "red" if status in FAILURES else "green" if status == "passed" else "yellow")
        )
    parts.append(Text(f"{sum(device.cells_left for device in snapshot.devices):,} to go"))
    parts.append(Text(f"{units.format_duration(round(snapshot.elapsed_s))} so far"))
    if snapshot.left_s is not None:
        parts.append(Text(f"about {units.format_duration(round(snapshot.left_s))} left"))
    elif snapshot.least_left_s and snapshot.least_left_s >= 1:
        parts.append(Text(f"at least {units.format_duration(round(snapshot.least_left_s))} left"))
    if snapshot.awaited_hosts:
        parts.append(Text(f"starting {', '.join(snapshot.awaited_hosts)}"))
    return Text(", ").join(parts)


def picture(snapshot: Snapshot, height: int) -> RenderableType:
    room = max(1, height - _ROWS_AROUND_TABLE)
    devices = snapshot.devices
    if len(devices) > room:  # those that wait or recover first, then those at work, then those that are done
        devices = sorted(devices, key=lambda d: (not d.cells_left, d.iterations is not None))[:room]
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for title in ("host", "device", "board"):
        table.add_column(title, no_wrap=True, max_width=20)
    table.add_column("cell", no_wrap=True, ratio=3)
    table.add_column("", ratio=1)
    table.add_column("iteration", justify="right", no_wrap=True)
    table.add_column("to go", justify="right", no_wrap=True)
    for device in devices:
        table.add_row(*_row(device))
    hidden = len(snapshot.devices) - len(devices)
    return Group(table, *([Text(f"and {hidden} more devices", "dim")] if hidden else []), totals(snapshot))


def _row(now: DeviceNow) -> list[RenderableType]:
    running = now.iterations is not None
    bar = ProgressBar(1, now.share) if running else Text()
    count = "" if now.done is None else f"{now.done:,}"
    activity = Text(now.activity, "" if running else "dim")
    return [Text(now.host), Text(now.device), Text(now.board), activity, bar, count, f"{now.cells_left:,}"]
