"""What an attempt's output says: progress, measurements and mismatches, by pattern or by job message."""

import json
import math
import re
import time

from orchestrator.host.capture import chip_number, chip_of, read_capture
from orchestrator.host.metric import MIN_MISSES, PatternMetric
from orchestrator.host.output import BoundedLog, last_line
from orchestrator.host.series import MIN_CLOCKED_S, Series, pace_trace
from orchestrator.host.watchdog import Watchdog
from orchestrator.model.cell import Measurement, PatternProblem, Problem, Trace
from orchestrator.model.experiment import Better, MetricRule, Workload
from orchestrator.model.status import Status
from workloads.job import MARK

MAX_SERIES = 1000  # metrics times chips
MAX_ROWS_PER_SERIES = 1000
MAX_TRACES = 64
MAX_NOTES = 100
MAX_EXAMPLE_CHARS = 120
_MAX_COUNTER = 2**62


class Reading:
    def __init__(self, workload: Workload, watchdog: Watchdog) -> None:
        self.log = BoundedLog()
        self.mismatch: str | None = None
        self.mismatch_at: int | None = None
        self.error: str | None = None  # the first line that the `error` pattern matched
        self.succeeded = False
        self.faulty_chips: set[int] = set()
        self.notes: dict[str, str] = {}
        self.last_word: tuple[str, ...] = ()  # of a job: began, finished, stopped, crashed or error
        self._rules, self._watchdog = workload.metrics, watchdog
        self._progress, self._alive, self._mismatch, self._error, self._success = (
            re.compile(text, re.MULTILINE) if text else None
            for text in (workload.progress, workload.alive, workload.mismatch, workload.error, workload.success)
        )
        self._metrics = self._pattern_metrics()
        self._before: list[PatternMetric] = []
        self._reported: dict[tuple[str, int | None, Better], Series] = {}
        self._estimates: dict[str, float] = {}  # each stands only if its metric never comes
        self._speeds: dict[str, Series] = {}  # a built-in's, piece by piece
        self._counts = Series(MAX_ROWS_PER_SERIES)
        self._problems: dict[tuple[str, Problem], str] = {}
        self._lines_unmatched = 0  # since `progress` or `alive` last matched
        self._peeked = (0, 0)  # the log's length then, and the signs of life in the unfinished line
        self._began_s = time.monotonic()

    def feed(self, text: str) -> None:
        """Whole lines."""
        printed, *messages = text.split(MARK)
        self._read_printed(printed)
        for rest in messages:
            message, _, printed = rest.partition("\n")
            try:
                self._read_message(*json.loads(message))
            except (ValueError, TypeError):
                printed = rest
            self._read_printed(printed)

    def read_before(self, text: str) -> None:
        """What `before` printed. It gives the metrics that the workload itself does not."""
        self._before = self._pattern_metrics()
        for metric in self._before:
            for line in text.split("\n"):
                metric.read(line, 0.0, None)
        self._began_s = time.monotonic()

    def peek(self, unfinished_line: str) -> None:
        """A program that begins each line with a carriage return leaves its latest counter unfinished."""
        if self._progress:
            latest = {chip: capture for capture, chip in map(read_capture, self._progress.finditer(unfinished_line))}
            for chip, capture in latest.items():
                if capture.value is not None:
                    self._count(capture.value, chip)
        if self._alive:
            matches = list(self._alive.finditer(unfinished_line))
            for match in matches[self._peeked[1] if self._peeked[0] == self.log.length else 0 :]:
                self._watchdog.alive(time.monotonic(), chip_of(match))
            self._peeked = (self.log.length, len(matches))

    def ignore_errors(self) -> None:
        """A program that is being killed may complain of that."""
        self._error = None

    def measurements(self) -> tuple[Measurement, ...]:
        found = [each for metric in self._metrics for each in metric.measurements()]
        for (name, chip, better), series in self._reported.items():
            rule = self._rules.get(name, MetricRule(better=better))
            values = series.values if rule.reduce == "median" else [series.reduced(rule.reduce)]
            found += [Measurement(name, value, chip, rule.better) for value in values]
        measured = {m.metric for m in found}
        found += [Measurement(name, value) for name, value in self._estimates.items() if name not in measured]
        found += [each for metric in self._before if metric.name not in measured for each in metric.measurements()]
        return tuple(m for m in found if math.isfinite(m.value))

    def traces(self) -> tuple[Trace, ...]:
        """Of each speed that came again and again. Where none did, of the counter's pace."""
        found = [each for metric in self._metrics for each in metric.traces()]
        for (name, chip, better), series in self._reported.items():
            found.append(series.trace(name, chip, self._rules.get(name, MetricRule(better=better)).better))
        found += [s.trace(name, None, "higher") for name, s in self._speeds.items() if s.span_s >= MIN_CLOCKED_S]
        if not (any(found) or self._speeds):
            found.append(pace_trace(self._counts))
        return tuple(sorted(filter(None, found), key=lambda trace: not trace.dropped)[:MAX_TRACES])

    def problems(self, status: Status, chips: int) -> tuple[PatternProblem, ...]:
        """`chips` is how many the attempt ran on."""
        found, counted = dict(self._problems), self._watchdog.advanced_at_s is not None
        life = "progress" if self._progress else "alive" if self._alive else None
        if life and status is Status.HUNG and self._lines_unmatched >= MIN_MISSES:
            found[life, Problem.STOPPED_MATCHING if counted else Problem.NEVER_MATCHED] = last_line(self.log.text())
        if life and 0 < len(self._watchdog.chips) < chips:
            found[life, Problem.CHIPS_UNSEEN] = f"{len(self._watchdog.chips)} of {chips}"
        if self._alive and status is Status.PASSED and not counted:
            found["alive", Problem.NEVER_MATCHED] = ""
        reported = {name for name, _, _ in self._reported}
        before = {metric.name: metric for metric in self._before}
        for metric in self._metrics:
            problems = metric.problems_at_end()
            if Problem.NEVER_MATCHED in problems and metric.name in before:
                problems = before[metric.name].problems_at_end()
            if status is not Status.PASSED or metric.name in reported:  # it may not have come to its last lines
                problems.pop(Problem.NEVER_MATCHED, None)
            found |= {(f"metrics.{metric.name}", problem): text for problem, text in problems.items()}
        return tuple(PatternProblem(*key, text.strip()[:MAX_EXAMPLE_CHARS]) for key, text in found.items())

    def _pattern_metrics(self) -> list[PatternMetric]:
        return [PatternMetric(name, rule) for name, rule in self._rules.items() if rule.pattern]

    def _read_printed(self, text: str) -> None:
        if not text:
            return
        self.log.add(text)
        # One search of the whole text spares most output the slow way, line by line.
        patterns = [self._progress, self._alive, self._mismatch, self._error, self._success]
        patterns += [pattern for metric in self._metrics for pattern in (metric.pattern, metric.alike)]
        if any(pattern and pattern.search(text) for pattern in patterns):
            for line in filter(None, text.split("\n")):
                self._read_line(line)
        else:
            self._lines_unmatched += text.count("\n")

    def _read_line(self, line: str) -> None:
        advanced = self._read_life(line)
        self._lines_unmatched = self._lines_unmatched + 1 if advanced is None else 0
        if self._error and self._error.search(line):  # so its figures mean nothing, a count of errors least of all
            self.error = self.error or _quote(line)
            return
        for match in self._mismatch.finditer(line) if self._mismatch else ():
            if (chip := chip_number(text := chip_of(match))) is None and text:
                self._problems.setdefault(("mismatch", Problem.NO_CHIP_NUMBER), text)
            self._note_mismatch(_quote(line), chip)
        if self._success and self._success.search(line):
            self.succeeded, self._success = True, None
        for metric in self._metrics:
            metric.read(line, time.monotonic() - self._began_s, advanced)

    def _read_life(self, line: str) -> bool | None:
        """Whether the line is a sign of life. None where neither pattern matches it."""
        advanced = None
        for match in self._progress.finditer(line) if self._progress else ():
            capture, chip = read_capture(match)
            if capture.value is None:
                self._problems.setdefault(("progress", Problem.NO_NUMBER), capture.text)
                continue
            if capture.cut_from and capture.scale == 1:
                self._problems.setdefault(("progress", Problem.CUT_SHORT), capture.cut_from)
            advanced = self._count(capture.value, chip) or bool(advanced)
        for match in self._alive.finditer(line) if self._alive else ():
            self._watchdog.alive(time.monotonic(), chip_of(match))
            advanced = True
        return advanced

    def _read_message(self, *message: object) -> None:
        match message:
            case "progress", int(done):
                self._count(done)
            case "metric", str(name), float(value), int() | None as chip, "higher" | "lower" | "none" as better:
                key = (name, chip, better)
                if math.isfinite(value) and (key in self._reported or len(self._reported) < MAX_SERIES):
                    series = self._reported.setdefault(key, Series(MAX_ROWS_PER_SERIES))
                    series.add(value, time.monotonic() - self._began_s)
            case "estimate", str(name), float(value) if len(self._estimates) < MAX_SERIES:
                self._estimates[name] = value
            case "speed", str(name), float(value), float(at_s) if len(self._speeds) < MAX_SERIES:
                self._speeds.setdefault(name, Series(MAX_ROWS_PER_SERIES)).add(value, at_s)
            case "mismatch", str(text), int() | None as chip:
                self.log.add(f"mismatch: {_of_chip(text, chip)}\n")
                self._note_mismatch(text, chip)
            case "note", str(name), str(text) if name in self.notes or len(self.notes) < MAX_NOTES:
                self.notes[name] = text
            case "began" | "finished" | "stopped" | "crashed" | "error", *_:
                self.last_word = tuple(map(str, message))
                if message[0] == "began":  # the template's imports are no part of it
                    self._watchdog.start_duration(time.monotonic())

    def _count(self, counter: float, chip: str | None = None) -> bool:
        now_s = time.monotonic()
        advanced = abs(counter) < _MAX_COUNTER and self._watchdog.saw(counter, now_s, chip)
        if advanced:
            self._counts.add(self._watchdog.done or 0, now_s - self._began_s)
        return advanced

    def _note_mismatch(self, text: str, chip: int | None) -> None:
        if self.mismatch is None:
            self.mismatch, self.mismatch_at = _of_chip(text, chip) or "wrong output", self._watchdog.done
        if chip is not None and len(self.faulty_chips) < MAX_SERIES:
            self.faulty_chips.add(chip)


def _quote(line: str) -> str:
    return f"the output says: {line.strip()[:300]}"


def _of_chip(text: str, chip: int | None) -> str:
    return text if chip is None else f"chip {chip}: {text}"
