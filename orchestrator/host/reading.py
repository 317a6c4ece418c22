"""What an attempt's output says: progress, measurements and mismatches, by pattern or by job message."""

import json
import math
import re
import statistics
import time
from collections import defaultdict

from orchestrator.host.output import BoundedLog
from orchestrator.host.watchdog import Watchdog
from orchestrator.model.cell import Measurement
from orchestrator.model.experiment import Better, MetricRule, Workload
from workloads.job import MARK

MAX_SERIES = 1000  # metrics times chips
MAX_ROWS_PER_SERIES = 1000
MAX_MATCHES_KEPT = 100_000  # for a median
MAX_NOTES = 100
_MAX_COUNTER = 2**62
_GROUPED = re.compile(r"\d{1,3}(,\d{3})+(\.\d*)?")


class Series:
    """Any number of values in bounded memory: past `limit`, every second one is dropped."""

    def __init__(self, limit: int) -> None:
        self.values: list[float] = []
        self._limit, self._step, self._count = limit, 1, 0
        self._exact = {"min": math.inf, "max": -math.inf, "sum": 0.0, "last": 0.0}

    def add(self, value: float) -> None:
        if self._count % self._step == 0:
            self.values.append(value)
            if len(self.values) > self._limit:
                self.values, self._step = self.values[::2], self._step * 2
        self._count += 1
        exact = self._exact
        exact.update(min=min(exact["min"], value), max=max(exact["max"], value), last=value)
        exact["sum"] += value

    def reduced(self, how: str) -> float:
        if how == "median":
            return statistics.median(self.values)
        return self._exact["sum"] / self._count if how == "mean" else self._exact[how]


class Reading:
    def __init__(self, workload: Workload, watchdog: Watchdog) -> None:
        self.log = BoundedLog()
        self.mismatch: str | None = None
        self.mismatch_at: int | None = None
        self.faulty_chips: set[int] = set()
        self.notes: dict[str, str] = {}
        self.last_word: tuple[str, ...] = ()  # of a job: began, finished, stopped, crashed or error
        self._rules, self._watchdog = workload.metrics, watchdog
        self._progress = re.compile(workload.progress, re.MULTILINE) if workload.progress else None
        self._mismatch = re.compile(workload.mismatch, re.MULTILINE) if workload.mismatch else None
        self._patterns = {n: re.compile(r.pattern, re.MULTILINE) for n, r in self._rules.items() if r.pattern}
        self._matched: dict[str, Series] = defaultdict(lambda: Series(MAX_MATCHES_KEPT))
        self._reported: dict[tuple[str, int | None, Better], Series] = {}
        self._estimates: dict[str, float] = {}  # each stands only if its metric never comes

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

    def peek(self, unfinished_line: str) -> None:
        """A program that begins each line with a carriage return leaves its latest counter unfinished."""
        for counter in _numbers(self._progress, unfinished_line)[-1:]:
            self._count(counter)

    def measurements(self) -> tuple[Measurement, ...]:
        found = [
            Measurement(name, series.reduced(self._rules[name].reduce), None, self._rules[name].better)
            for name, series in self._matched.items()
        ]
        for (name, chip, better), series in self._reported.items():
            rule = self._rules.get(name, MetricRule(better=better))
            values = series.values if rule.reduce == "median" else [series.reduced(rule.reduce)]
            found += [Measurement(name, value, chip, rule.better) for value in values]
        measured = {m.metric for m in found}
        found += [Measurement(name, value) for name, value in self._estimates.items() if name not in measured]
        return tuple(m for m in found if math.isfinite(m.value))

    def _read_printed(self, text: str) -> None:
        if not text:
            return
        self.log.add(text)
        # One search of the whole text spares most output the slow way, line by line.
        patterns = (self._progress, self._mismatch, *self._patterns.values())
        if any(pattern and pattern.search(text) for pattern in patterns):
            for line in text.split("\n"):
                self._read_line(line)

    def _read_line(self, line: str) -> None:
        for counter in _numbers(self._progress, line):
            self._count(counter)
        if self._mismatch and self._mismatch.search(line):
            self._note_mismatch(f"the output says: {line.strip()[:300]}", None)
        for name, pattern in self._patterns.items():
            for value in _numbers(pattern, line):
                self._matched[name].add(value)

    def _read_message(self, *message: object) -> None:
        match message:
            case "progress", int(done):
                self._count(done)
            case "metric", str(name), float(value), int() | None as chip, "higher" | "lower" | "none" as better:
                key = (name, chip, better)
                if math.isfinite(value) and (key in self._reported or len(self._reported) < MAX_SERIES):
                    self._reported.setdefault(key, Series(MAX_ROWS_PER_SERIES)).add(value)
            case "estimate", str(name), float(value) if len(self._estimates) < MAX_SERIES:
                self._estimates[name] = value
            case "mismatch", str(text), int() | None as chip:
                text = text if chip is None else f"chip {chip}: {text}"
                self.log.add(f"mismatch: {text}\n")
                self._note_mismatch(text, chip)
            case "note", str(name), str(text) if name in self.notes or len(self.notes) < MAX_NOTES:
                self.notes[name] = text
            case "began" | "finished" | "stopped" | "crashed" | "error", *_:
                self.last_word = tuple(map(str, message))

    def _count(self, counter: float) -> None:
        if abs(counter) < _MAX_COUNTER:
            self._watchdog.saw(counter, time.monotonic())

    def _note_mismatch(self, text: str, chip: int | None) -> None:
        if self.mismatch is None:
            self.mismatch, self.mismatch_at = text or "wrong output", self._watchdog.done
        if chip is not None and len(self.faulty_chips) < MAX_SERIES:
            self.faulty_chips.add(chip)


def _numbers(pattern: re.Pattern[str] | None, line: str) -> list[float]:
    numbers = []
    for match in pattern.finditer(line) if pattern else ():
        text = next((group for group in match.groups() if group), "")
        try:
            number = float(text.replace(",", "") if _GROUPED.fullmatch(text) else text)
        except ValueError:
            continue
        if math.isfinite(number):
            numbers.append(number)
    return numbers
