"""Writes all that a driver stores: the journal and logs at once, and the tables and the page later, in threads."""

import errno
import sys
import threading
import time
from collections.abc import Callable

from orchestrator.model.device import file_name
from orchestrator.model.errors import ResultsError
from orchestrator.model.events import LEFT_OUT, Artifacts, Progress
from orchestrator.model.records import ArtifactsStored, Record
from orchestrator.results.cells import log_of
from orchestrator.results.folder import open_in
from orchestrator.results.history import History
from orchestrator.results.journal import Journal, journal_time, writing
from orchestrator.results.page import LivePage
from orchestrator.results.run import Run
from orchestrator.results.tables import build_tables, write_table
from orchestrator.results.telemetry import TelemetryWriter

SYNC_PERIOD_S = 0.5
TABLES_PERIOD_S = 3.0
TABLES_SHARE = 0.02  # of the driver's time at most, however large the run grows
TELEMETRY_SHARE, MAX_TELEMETRY_PERIOD_S = 0.001, 30.0
# While a thread builds a table or the page, the driver's loop waits this long for Python's lock after every system
# call. It makes a dozen between two cells of a device, so Python's own 5 ms would leave that device idle for 60 ms.
SWITCH_INTERVAL_S = 0.0001
FAULT_LOG = "logs/gridsoak.log"
MAX_DEVICE_LOG_BYTES = 16 * 1024**2
_OF_A_NAME = (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ, errno.EEXIST, errno.EISDIR, errno.ENOTDIR)


class Recorder:
    def __init__(self, journal: Journal, history: History, draw: Callable[[Run], str]) -> None:
        self.folder, self.history = journal.folder, history
        self._journal = journal
        self._telemetry = TelemetryWriter(self.folder, history.created.run_id)
        self._changed = True
        self._failure: ResultsError | None = None
        self._closing = threading.Event()
        self._page = LivePage(self.folder, history, draw, self.fault_log)
        jobs = (self._sync, self._refresh, self._flush_telemetry, self._page.refresh, self._page.beat)
        self._threads = [threading.Thread(target=self._repeat, args=(job,)) for job in jobs]

    def __enter__(self) -> "Recorder":
        with writing(self.folder):
            self._page.begin()
        self._switch_interval_s = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._closing.set()
        for thread in self._threads:
            thread.join()
        sys.setswitchinterval(self._switch_interval_s)
        if not isinstance(error, ResultsError):
            self._journal.sync()
            self._changed &= error is not None  # a driver that ends well writes the last tables with its report
            self._refresh()
            self._flush_telemetry()

    def record(self, record: Record) -> None:
        at = journal_time(time.time())
        self._journal.append(record, at)
        self.history.apply(record, at)
        self._changed = True

    def sync(self) -> None:
        self._journal.sync()

    def check(self) -> None:
        """Raise an error if the run's folder has gone, or if a background thread has failed to write."""
        self._journal.require_in_place()
        if self._failure:
            raise self._failure

    def attempt_log(self, device: str, cell_id: str, attempt: int, text: str) -> None:
        self._write(log_of(self.history.cells[cell_id].cell, attempt, device), text, "wb")

    def prepare_log(self, name: str, text: str) -> None:
        self._append_log(name, text)

    def artifacts(self, found: Artifacts) -> None:
        """Store an attempt's artifacts. All become plain files, so that no link leads out of the attempt's folder."""
        folder, remarks = self.history.attempt(found.cell_id, found.attempt).artifacts, [*found.left_out]
        self._journal.require_in_place()
        with writing(self.folder):
            for number, (name, content) in enumerate(found.files.items()):
                if not self._store(f"{folder}/{name}", content, found.modes[name]):
                    self._store(f"{folder}/renamed-{number}", content, found.modes[name])
                    remarks.append(f"{name!r}: it is here as renamed-{number}, since this disk takes no such name")
            if remarks:
                lines = filter(None, (*remarks, found.whereabouts))
                self._write(f"{folder}/{LEFT_OUT}", "".join(f"{line}\n" for line in lines), "wb")
        self.record(ArtifactsStored(found.cell_id, found.attempt))

    def _store(self, name: str, content: bytes, mode: int) -> bool:
        """Write one artifact, and return whether its name could be used."""
        if {"", ".."}.intersection(name.split("/")):
            return False
        try:
            with open_in(self.folder, name, "wb", mode) as file:
                file.write(content)
        except OSError as error:
            if error.errno in _OF_A_NAME:
                return False
            raise
        return True

    def device_log(self, device: str, text: str) -> None:
        """Append what a health check, reset or flash printed to the device's log. One older file is kept."""
        self._append_log(f"logs/{file_name(device)}/device.log", text)

    def fault_log(self, text: str) -> None:
        """Append one of gridsoak's own faults, with its traceback, to the fault log."""
        self._append_log(FAULT_LOG, f"{text.rstrip()}\n")

    def _append_log(self, name: str, text: str) -> None:
        with writing(self.folder):
            if (path := self.folder / name).exists() and path.stat().st_size > MAX_DEVICE_LOG_BYTES:
                path.replace(path.with_suffix(".old.log"))
        self._write(name, f"--- {time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime())} UTC\n{text}", "ab")

    def progress(self, event: Progress) -> None:
        self._telemetry.add(self.history.devices[event.device].device, event)
        if event.log_tail:  # should the host die, this is what is left of the log
            self.attempt_log(
                event.device, event.cell_id, event.attempt, f"[the last lines, while it ran]\n{event.log_tail}"
            )

    def _write(self, name: str, text: str, how: str) -> None:
        self._journal.require_in_place()
        with writing(self.folder), open_in(self.folder, name, how) as file:
            file.write(text.encode(errors="replace"))

    def _repeat(self, job: Callable[[], float]) -> None:
        try:
            while not self._closing.wait(job()):
                pass
        except ResultsError as error:
            self._failure = error

    def _sync(self) -> float:
        self._journal.sync()
        return SYNC_PERIOD_S

    def _refresh(self) -> float:
        """Write the tables if the run has changed, and return how long to wait before the next time."""
        began_s = time.thread_time()
        self._journal.require_in_place()
        with writing(self.folder):
            if self._changed:
                self._changed = False
                for name, table in build_tables(self.history).items():
                    write_table(table, self.folder, f"{name}.parquet")
        return max(TABLES_PERIOD_S, (time.thread_time() - began_s) / TABLES_SHARE)

    def _flush_telemetry(self) -> float:
        began_s = time.thread_time()
        self._journal.require_in_place()
        with writing(self.folder):
            self._telemetry.flush()
        return min(MAX_TELEMETRY_PERIOD_S, max(TABLES_PERIOD_S, (time.thread_time() - began_s) / TELEMETRY_SHARE))
