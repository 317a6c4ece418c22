"""The verbs that look at a run, or act on it, from another terminal."""

import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.model.plural import count

WATCH_PERIOD_S = 0.5
MAX_NEW_TELEMETRY_PARTS = 4


def status(
    folder: o.RunFolder,
    watch: Annotated[bool, typer.Option("--watch", help="Follow the run until it ends.")] = False,
    as_json: o.Json = False,
) -> None:
    """Show how a run stands, while it runs or after.

    Example: gridsoak status runs/monday --watch
    """
    from orchestrator.api import standing
    from orchestrator.cli import live
    from orchestrator.results.journal import require_run, writer_of
    from orchestrator.results.live import read_snapshot

    require_run(folder)
    if as_json:
        from orchestrator.report.formats.json import dumps

        if watch:
            standing.wait_for_end(folder)
        sys.stdout.write(dumps(standing.standing(folder)))
        return
    if watch:
        with live.view() as view:
            while writer_of(folder):
                if snapshot := read_snapshot(folder):
                    view.refresh(snapshot)
                time.sleep(WATCH_PERIOD_S)
    console = live.console()
    if answer := standing.kept_answer(folder):
        from orchestrator.report.kept_summary import print_kept_summary

        print_kept_summary(answer["summary"], folder, console)
        return
    from orchestrator.judge.assess import assess
    from orchestrator.report import print_summary
    from orchestrator.results.stored import read_run

    run = replace(read_run(folder), max_new_parts=MAX_NEW_TELEMETRY_PARTS)
    print_summary(run, assess(run), console)
    if unread := run.sensors[1]:
        console.print(
            f"\nTo be quick, this leaves out {count(unread, 'part')} of the telemetry. `report` reads them all."
        )
    if writer := writer_of(folder):
        console.print(f"\nStill running, as {writer}.", style="bold")
        if snapshot := read_snapshot(folder):
            console.print(live.picture(snapshot, sys.maxsize))


def wait(folder: o.RunFolder) -> None:
    """Wait for a run to end, and exit as it did.

    Example: gridsoak wait runs/monday
    """
    from orchestrator.api import standing
    from orchestrator.model.untrusted import plain_text

    found = {"running": True}
    while found["running"]:  # another driver may have taken it up at once
        standing.wait_for_end(folder)
        found = standing.standing(folder)
    print(plain_text(str(found["headline"])))
    raise typer.Exit(found["exit_code"])


def logs(
    folder: o.RunFolder,
    select: o.Select = None,
    tail: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the last N lines of each.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Without -k: passed attempts too.")] = False,
) -> None:
    """Print attempts' logs: those of the cells that -k selects, or else all that did not pass.

    Example: gridsoak logs runs/monday -k "lm_head and 8x7" --tail 20
    """
    from orchestrator.api.logs import logged_attempts
    from orchestrator.model.untrusted import plain_text

    attempts = logged_attempts(folder, select, everything=everything)
    for attempt in attempts:
        cell, path = attempt.cell, folder / attempt.log
        state = attempt.status + (", void" if attempt.is_void else "") + (", a short try" if attempt.is_short else "")
        print(f"==> {cell.owner} {cell}, attempt {attempt.number}: {state} ({path}) <==")
        text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else "(no output has arrived)"
        print(*plain_text(text).splitlines()[-(tail or 0) :], "", sep="\n")
    if not attempts:
        print("None of these cells has had an attempt yet.")


def stop(
    folder: o.RunFolder,
    device: Annotated[str | None, typer.Option(metavar="D", help="Hand this one over; the rest go on.")] = None,
    now: Annotated[bool, typer.Option("--now", help="At once, not at the next piece.")] = False,
    wait: Annotated[bool, typer.Option(help="Return only once it has stopped.")] = True,
) -> None:
    """Stop a run, or one of its devices, at the next piece.

    Example: gridsoak stop runs/monday --device 010001451170c0cf
    """
    from orchestrator.api import amend

    if wait and sys.stderr.isatty():
        print(f"Waiting for {device or 'the run'}. `gridsoak status` shows what it is doing.", file=sys.stderr)
    if not amend.stop(folder, device, now=now, wait=wait):
        print(f"{folder} is not running.")
    elif wait:
        print(f"{f'{device} is free' if device else 'Stopped'}. To go on later: {_resume(folder)}")
    else:
        print("Asked to stop.")


def void(
    folder: o.RunFolder,
    select: Annotated[str, typer.Option("-k", metavar="EXPR", help="The cells, such as host=lab-25.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Kept with the attempts. Required.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Let their void attempts count again.")] = False,
) -> None:
    """Set cells' attempts so far aside. The rows stay, and the cells become not_run.

    Example: gridsoak void runs/monday -k host=lab-25 --reason "bad cable"
    """
    from orchestrator.api import amend

    attempts, cells = amend.void(folder, select, reason, undo=undo)
    what = f"{count(attempts, 'attempt')} of {count(cells, 'cell')}"
    print(f"Brought back {what}." if undo else f"Set aside {what}. To run them again: {_resume(folder)}")


def _resume(folder: Path) -> str:
    from orchestrator.judge.assess import assess
    from orchestrator.report.sections.commands import resume_command
    from orchestrator.results.stored import read_run

    return resume_command(assess(replace(read_run(folder), max_new_parts=0)), str(folder))
