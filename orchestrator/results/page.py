"""Keeps report.html up to date while a driver is at work."""

import contextlib
import html
import re
import time
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.results.folder import open_in, replace_in
from orchestrator.results.history import History
from orchestrator.results.run import Run, open_run

PAGE = "report.html"
PERIOD_S = 3.0
SHARE = 0.02  # the share of a core that drawing the page may use
# The CPU time that it may use beyond that share, so that a small run's page can follow a burst of results.
CREDIT_S = 2.0
SMALL_CELLS = 1000  # a larger run's page would use the credit up at once, and hold up its devices meanwhile
BEAT_S = 20.0
SILENCE_S = 120  # after this long, the page takes its driver for dead. NFS may show an old file for 60 s
_SIGN = re.compile(rb'<time id="alive">[-\d :]{19} UTC</time>')
_TOP_BYTES = 256 * 1024  # the sign stands at the top of the page, after its styles
_FIRST = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><meta http-equiv="refresh" content="3">
<title>{name}: starting</title><h1>{name} is starting</h1><p>This page refreshes itself.</p>
<p>Its driver was last alive at {sign}. If that is more than {minutes} minutes ago, it has died.</p></html>
"""


def sign_of_life(at: datetime) -> str:
    """Return the HTML that says when the driver was last alive.

    Its length is fixed, so it can be overwritten in place.
    """
    return f'<time id="alive">{at:%Y-%m-%d %H:%M:%S} UTC</time>'


def _sign_now() -> bytes:
    return sign_of_life(datetime.now(UTC)).encode()


class LivePage:
    def __init__(self, folder: Path, history: History, draw: Callable[[Run], str], log: Callable[[str], None]) -> None:
        self._folder, self._history, self._draw, self._log = folder, history, draw, log
        self._drawn_at: float | None = None
        self._credit_s, self._credited_s = CREDIT_S, time.monotonic()
        self._waited = self._failed = False

    def begin(self) -> None:
        if not (self._folder / PAGE).exists():
            name, sign = html.escape(self._history.created.experiment.name), _sign_now().decode()
            self._write(_FIRST.format(name=name, sign=sign, minutes=SILENCE_S // 60))

    def beat(self) -> float:
        """Update the page's sign of life, and return how long to wait.

        It writes a few bytes, however large the page.
        """
        with contextlib.suppress(OSError), open_in(self._folder, PAGE, "r+b") as file:
            if old := _SIGN.search(file.read(_TOP_BYTES)):
                file.seek(old.start())
                file.write(_sign_now())
        return BEAT_S

    def refresh(self) -> float:
        """Draw the page if the run has changed, and return how long to wait before the next time.

        This reads the history while the driver adds to it.
        """
        began_s, updated_at, now_s = time.thread_time(), self._history.updated_at, time.monotonic()
        if self._waited and self._history.driving and updated_at != self._drawn_at:
            try:
                page = self._draw(open_run(self._folder, self._history))
                with contextlib.suppress(OSError):  # the journal's own writes will report a bad disk
                    self._write(page)
                self._drawn_at = updated_at
            except Exception:  # a fault in the page must not end the run
                # Otherwise the history changed while it was read.
                if self._history.updated_at == updated_at and not self._failed:
                    self._failed = True
                    self._log(f"{PAGE} could not be brought up to date\n{traceback.format_exc()}")
        most_s = CREDIT_S if len(self._history.cells) <= SMALL_CELLS else 0.0
        self._credit_s = min(most_s, self._credit_s + SHARE * (now_s - self._credited_s))
        self._credit_s -= time.thread_time() - began_s
        self._credited_s, self._waited = now_s, True
        return max(PERIOD_S, -self._credit_s / SHARE)

    def _write(self, page: str) -> None:
        replace_in(self._folder, PAGE, _SIGN.sub(_sign_now(), page.encode(errors="replace"), count=1))
