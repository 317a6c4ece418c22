"""The pytest plug-in that lists a suite's tests, or runs the ones that its guard asks for. PYTEST_DONT_REWRITE

It stands alone in its folder, which goes on the path of the user's own Python. It needs pytest 7 or later, and nothing
of gridsoak. The guard names one test a line on standard input, and the answers are marked lines on standard output:
those two streams are all that passes through every `wrap`.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
import os
import runpy
import sys
import tempfile
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

sys.dont_write_bytecode = True  # the checkout is the user's, and may be read-only

if __name__ == "__main__":  # as `python -m pytest`, where no PYTHONPATH would reach that Python
    sys.path[:] = [os.getcwd(), *sys.path[1:], os.path.dirname(os.path.abspath(__file__))]
    runpy.run_module("pytest", run_name="__main__", alter_sys=True)

import pytest  # noqa: E402

MARK = "\x1egridsoak-suite "
MAX_TEXT_CHARS = 1000
TIMEOUT_PLUGIN_LEAD_S = 1.0  # for pytest-timeout to speak first, since it prints where the test stands
LOOK_PERIOD_S = 0.25
_OF_UNITTEST_FIXTURES = ("setUp", "tearDown", "asyncSetUp", "asyncTearDown")
# These are taken before any test can redirect or patch them.
_OUTPUT_FD, _os_write, _to_json = os.dup(1), os.write, json.JSONEncoder().encode


def _write(text: str) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):  # a test may have closed or replaced it
            stream.flush()
    data = text.encode(errors="backslashreplace")
    while data:
        data = data[_os_write(_OUTPUT_FD, data) :]


def _send(*message: object) -> None:
    _write(f"{MARK}{_to_json(message)}\n")


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--gridsoak", choices=("list", "serve"), help="What gridsoak's guard wants of this process.")


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: Any) -> Generator[None, Any, None]:
    """Turns off what would run tests elsewhere, write into the checkout, or put a test's output in another's log."""
    for name, value in (("numprocesses", 0), ("dist", "no"), ("tx", []), ("xmlpath", None), ("log_file", os.devnull)):
        if hasattr(config.option, name):
            setattr(config.option, name, value)
    config.option.no_summary, config.option.maxfail = True, 0
    yield


@pytest.hookimpl(trylast=True)
def pytest_configure(config: Any) -> None:
    if hasattr(config, "cache"):
        folder = tempfile.TemporaryDirectory(prefix="gridsoak-pytest-")
        config.add_cleanup(folder.cleanup)
        config.cache._cachedir = Path(folder.name)
    config.addinivalue_line("markers", "timeout(seconds): the test hangs once it has taken this long.")
    config.pluginmanager.register(Server(config), "gridsoak-server")


class Server:
    def __init__(self, config: Any) -> None:
        self._config = config
        self._orders = os.fdopen(os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # so that no test can read an order
        self._uncollected: dict[str, tuple[str, str]] = {}  # by a file's id: error or unsupported, and why
        self._tracebacks: dict[str, str] = {}
        self._collectors: set[str] = set()
        self._has_outcome = self._is_whole_file = False
        self._skips: list[str] = []  # the reasons for skips. A cell is unsupported only if it has no other outcome
        self._subtests: set[str] = set()  # the outcomes of the running test's subtests

    def pytest_collectreport(self, report: Any) -> None:
        name = _plain(report.nodeid or ".")
        self._collectors.add(name)
        if report.skipped:
            self._uncollected[name] = "unsupported", _skip_reason(report)
        elif report.failed:
            lines = report.longreprtext.splitlines() or [""]
            cause = next((line[1:] for line in reversed(lines) if line.startswith("E ")), lines[-1])
            self._uncollected[name] = "error", _line(f"it could not be collected: {cause}")
            self._tracebacks[name] = report.longreprtext

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        items: dict[str, Any] = {}
        for item in session.items:
            # Files outside pytest's root folder may give their tests the same ids.
            is_taken = (other := items.get(_plain(item.nodeid))) is not None and other.path != item.path
            items.setdefault(
                _plain(f"{item.path}::{item.nodeid.partition('::')[2]}" if is_taken else item.nodeid), item
            )
        for path in dict.fromkeys(item.path for item in items.values()):
            _send("file", str(path))
        if self._config.option.gridsoak == "list":
            for name in (*self._uncollected, *items):
                _send("test", name)
            _send("listed")
        else:
            self._serve(session, items)
        return True

    def _serve(self, session: Any, items: dict[str, Any]) -> None:
        following = dict(zip(items.values(), list(items.values())[1:]))  # noqa: B905 (older Pythons have no `strict`)
        if not self._config.getini("log_cli"):  # pytest would keep a test's log lines, and those are signs of life too
            logging.getLogger().addHandler(_LogLines())
        if hasattr(sys.stdout, "reconfigure"):  # a `wrap` may have put a pipe in the place of the guard's terminal
            sys.stdout.reconfigure(line_buffering=True)
        _send("ready")
        for line in iter(self._orders.readline, ""):
            name, next_name, is_last = json.loads(line)
            # A file that could not be collected where the run was planned has one cell, which stands for all its tests.
            own = [items[name]] if name in items else [items[each] for each in items if _is_inside(each, name)]
            _send("began", str(own[0].path) if own else None)
            self._has_outcome, self._skips, self._is_whole_file = False, [], name not in items
            if own:
                # pytest ends the fixtures that the next test does not need. Where that is not known, it is guessed.
                after = None if is_last else items.get(next_name) or following.get(own[-1])
                for item, next_item in zip(own, [*own[1:], after]):  # noqa: B905
                    self._run(session, item, next_item)
            else:
                self._say_why_not(name)
            if not self._has_outcome:
                self._say(*(("unsupported", self._skips[0]) if self._skips else ("error", "pytest gave it no outcome")))
            _send("ended")
        try:
            session._setupstate.teardown_exact(None)
        except (Exception, pytest.fail.Exception) as error:
            _send("late_error", _summary(error))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        """Exit with 0 even if tests failed, as each has had its outcome.

        Any other code then points to a later fault.
        """
        if session.exitstatus in (1, 5):
            session.exitstatus = 0

    def _run(self, session: Any, item: Any, next_item: Any) -> None:
        self._subtests = set()
        try:
            session._setupstate.teardown_exact(item)  # ends fixtures that a wrong guess of the next test has left
        except (Exception, pytest.fail.Exception) as error:
            self._say("error", f"a fixture of the test before failed as it ended: {_summary(error)}")
            return
        if self._is_whole_file:
            _write(f"\n--- {item.nodeid}\n")
            _send("limit", None, 0.0)
        self._send_limit(item, "setup")
        try:
            with _watching_what_is_captured(item):
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
        except pytest.exit.Exception as error:
            self._say("error", f"the test called pytest.exit: {error}")
        for name, value in item.user_properties:
            _send("property", _line(name), _number(value), _line(value))

    def _say_why_not(self, name: str) -> None:
        if holder := next((each for each in self._uncollected if name == each or _is_inside(name, each)), None):
            _write(f"{self._tracebacks.get(holder, '')}\n")
            self._say(*self._uncollected[holder])
        elif name in self._collectors:
            self._say("unsupported", "none of its tests is selected")
        else:
            self._say("error", "pytest no longer collects this test. `gridsoak extend` takes in the tests as they are")

    def _say(self, status: str, reason: str | None = None, expected: str | None = None) -> None:
        self._has_outcome = True
        _send("outcome", status, reason and _line(reason), expected and _line(expected))

    def _send_limit(self, item: Any, phase: str) -> None:
        """Send the test's time limit to the guard, since pytest-timeout's signal can't interrupt native code."""
        limit_s, body_alone = (
            getattr(self._config, "_env_timeout", None),
            getattr(self._config, "_env_timeout_func_only", False),
        )
        if mark := item.get_closest_marker("timeout"):
            limit_s = mark.args[0] if mark.args else mark.kwargs.get("timeout", limit_s)
            body_alone = mark.kwargs.get("func_only", body_alone)
        if (limit_s := _number(limit_s)) and limit_s > 0:
            lead_s = TIMEOUT_PLUGIN_LEAD_S if hasattr(self._config, "_env_timeout") else 0.0
            if phase == ("call" if body_alone else "setup"):
                _send("limit", limit_s, lead_s)
            elif phase == "teardown" and body_alone:
                _send("limit", None, 0.0)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if error := call.excinfo and call.excinfo.value:
            in_fixture = any(entry.name in _OF_UNITTEST_FIXTURES for entry in call.excinfo.traceback)
            kind = _kind_of(error)
            report.gridsoak_failure = "error" if in_fixture and kind != "hung" else kind, _summary(error)
        if report.when != "teardown" and not hasattr(report, "context"):
            self._send_limit(item, "call" if report.when == "setup" else "teardown")

    def pytest_runtest_logreport(self, report: Any) -> None:
        kind, reason = getattr(report, "gridsoak_failure", ("mismatch", report.longreprtext))
        xfail = f"xfail: {report.wasxfail}".rstrip(": ") if hasattr(report, "wasxfail") else None
        if report.skipped and not xfail:
            self._skips.append(_skip_reason(report))
        if hasattr(report, "context"):
            self._subtests.add(report.outcome)
        elif report.passed and report.when == "call" and self._subtests != {"skipped"}:
            self._say("passed", None, xfail)
        if report.passed or (report.skipped and not xfail):
            return
        _write(f"\n{report.longreprtext}\n")
        if reason.startswith("[XPASS(strict)]"):
            self._say("error", f"it passed, but is marked as a strict xfail: {reason.partition(']')[2]}".rstrip(": "))
        elif report.when == "call" or xfail or kind == "hung":
            self._say(kind, f"{report.head_line}: {reason}" if self._is_whole_file else reason, xfail)
        else:
            self._say("error", f"in its {'set-up' if report.when == 'setup' else 'teardown'}: {reason}")


@contextlib.contextmanager
def _watching_what_is_captured(item: Any) -> Generator[None, None, None]:
    """Report output into `capsys` or `capfd` as a sign of life, since it never reaches the guard's terminal."""
    if not any(name.startswith(("capsys", "capfd")) for name in getattr(item, "fixturenames", ())):
        yield
        return
    is_over = threading.Event()

    def watch() -> None:
        before = None
        while not is_over.wait(LOOK_PERIOD_S):
            with contextlib.suppress(Exception):
                if before != (before := (sys.stdout.buffer.tell(), sys.stderr.buffer.tell())):
                    _os_write(_OUTPUT_FD, f'{MARK}["alive"]\n'.encode())

    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def _is_inside(name: str, holder: str) -> bool:
    return name.startswith((f"{holder}::", f"{holder}/"))


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(Exception):  # pytest's own handler reports a record that can't be formatted
            _write(f"{record.levelname} {record.name}: {self.format(record)}\n")


def _kind_of(error: BaseException) -> str:
    if isinstance(error, pytest.fail.Exception) and str(error).startswith(("Timeout >", "Timeout (>")):
        return "hung"
    if isinstance(error, (AssertionError, pytest.fail.Exception)) or type(error).__module__ == "_pytest.doctest":
        return "mismatch"
    return "mismatch" if type(error).__name__ == "DocTestFailure" else "crashed"


def _summary(error: BaseException) -> str:
    try:
        text = str(error).partition("backtrace:")[0]  # ttnn appends a C++ backtrace
    except Exception:
        text = ""
    return _line(text if text and type(error) is AssertionError else f"{type(error).__name__}: {text}").rstrip(":")


def _skip_reason(report: Any) -> str:
    text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return _line(f"skipped: {text.partition('Skipped: ')[2] or text}")


def _number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except Exception:  # such as the error that an array raises
        return None


def _line(text: object) -> str:
    return " ".join(str(text)[: 4 * MAX_TEXT_CHARS].split())[:MAX_TEXT_CHARS]


def _plain(name: str) -> str:
    """Return a test id that can be stored and printed. Ids that differ still differ afterwards."""
    name = name if name.isprintable() else name.encode("unicode_escape").decode()
    if len(name) <= MAX_TEXT_CHARS:
        return name
    return f"{name[: MAX_TEXT_CHARS - 20]}...{hashlib.sha256(name.encode()).hexdigest()[:16]}"
