"""One metric that a pattern reads from the output, and what is wrong with that pattern."""

import re
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.host.attempt.capture import Capture, chip_number, read_capture
from orchestrator.host.attempt.pattern import Pattern
from orchestrator.host.attempt.series import Series
from orchestrator.model.better import inferred_better, is_time
from orchestrator.model.cell import Measurement, Problem, Trace
from orchestrator.model.experiment import MetricRule
from orchestrator.model.quantity import Comma, comma_of
from orchestrator.model.untrusted import measured

MAX_CHIPS = 1000
MAX_MATCHES_KEPT = 100_000  # for a median, over all chips
MIN_MISSES = 3
# tqdm switches from it/s to s/it once a step takes more than a second, which is just when the device is slow.
_RATE, _PERIOD = "it/s", "s/it"
_MAX_STEM_CHARS = 200


class PatternMetric:
    def __init__(self, name: str, rule: MetricRule) -> None:
        assert rule.pattern
        self.name, self.key, self._rule = name, f"metrics.{name}", rule
        self.problems: dict[Problem, str] = {}  # with the first text that showed each
        self.alike: re.Pattern[str] | None = None  # matches lines that begin like the first matching line
        units = [unit for unit in (_RATE, _PERIOD) if unit in rule.pattern]
        self._unit = units[0] if len(units) == 1 else None
        text = rule.pattern.replace(self._unit, f"(?:{_RATE}|{_PERIOD})") if self._unit else rule.pattern
        self.pattern = Pattern(text)
        self._series: dict[int | None, Series] = {}
        self._scale: float | None = None
        self._comma: Comma | None = None
        self._is_time = False
        self._matches = self._misses = self._most_misses = 0
        self._periodic = False
        self._missed_line = ""

    @property
    def has_value(self) -> bool:
        return bool(self._series)

    def read(self, line: str, matches: Sequence[re.Match[str]], at_s: float, advanced: bool | None) -> None:
        """Take in one line, and the pattern's matches in it.

        `advanced` is None if the line is no sign of life, and False if its counter stands still.
        """
        for match in matches:
            self._add(match, at_s, stale=advanced is False)
            self.alike = self.alike or _alike(match)
        if matches:
            self._matches += 1
            self._periodic |= self._matches > 1 or advanced is not None
            self._misses, self._most_misses = 0, max(self._misses, self._most_misses)
        elif (advanced and self._periodic) or (self.alike and self.alike.match(line)):
            self._misses, self._missed_line = self._misses + 1, line

    def measurements(self) -> list[Measurement]:
        rule = self._rule
        return [
            Measurement(self.name, series.reduced(rule.reduce), chip, rule.better, self._scale or 1.0, self._comma)
            for chip, series in self._series.items()
        ]

    def traces(self) -> list[Trace | None]:
        return [series.trace(self.name, chip, self._rule.better) for chip, series in self._series.items()]

    def problems_at_end(self) -> dict[Problem, str]:
        if not self._matches:
            return {} if self.pattern.given_up else {Problem.NEVER_MATCHED: ""}
        stopped = self._misses >= max(MIN_MISSES * (self._most_misses + 1), self._matches / 10)
        return ({Problem.STOPPED_MATCHING: self._missed_line} if stopped else {}) | self.problems

    def _add(self, match: re.Match[str], at_s: float, stale: bool) -> None:
        capture, chip_text = read_capture(match)
        if capture.value is None or (value := measured(capture.value)) is None:
            self.problems.setdefault(Problem.NO_NUMBER, capture.text)
            return
        if capture.cut_from:
            self.problems.setdefault(Problem.CUT_SHORT, capture.cut_from)
        if (chip := chip_number(chip_text)) is None and chip_text:
            self.problems.setdefault(Problem.NO_CHIP_NUMBER, chip_text)
        if self._scale is None:
            self._scale, unit = capture.scale, capture.unit or capture.word_after
            self._is_time = is_time(self.name, unit)
            if self._rule.is_inferred:
                self._rule = replace(self._rule, better=inferred_better(self.name, unit))
        value = self._with_its_comma(value, capture) * capture.scale / self._scale
        if value and self._is_inverse(capture, match):
            value = 1 / value
        series = self._series.get(chip)
        if series is None and len(self._series) >= MAX_CHIPS:
            return
        # Tools print 0 until they have measured, and then repeat that first figure, which has the start-up in it.
        # Among counts, 0 is a measurement like any other.
        is_count = self._rule.better != "higher" and not self._is_time
        if series is None or (value and not is_count and not series.reduced("max") and not series.reduced("min")):
            series = self._series[chip] = Series(MAX_MATCHES_KEPT // (1 if chip is None else 100))
        if not (stale and series.values == [value]):
            series.add(value, at_s)

    def _with_its_comma(self, value: float, capture: Capture) -> float:
        """Return the value, corrected if the program turns out to use a decimal comma.

        A program that prints 0,987 means 1.012 by 1,012. Values that came before that was known are corrected too.
        """
        comma = comma_of(capture.text)
        if self._comma == "decimal":
            return value / 1000 if comma == "either" else value
        if comma == "decimal" and self._comma == "either":
            for series in self._series.values():
                series.rescale(1 / 1000)
        if comma == "decimal" or not self._series or (comma is None and value):
            self._comma = comma
        return value

    def _is_inverse(self, capture: Capture, match: re.Match[str]) -> bool:
        if capture.unit:
            if self._rule.better == "higher":
                return bool(re.match(r"\w?s(ec)?/", capture.unit))
            return self._rule.better == "lower" and capture.unit == _RATE
        other = _PERIOD if self._unit == _RATE else _RATE
        if turned := self._unit is not None and self._unit not in match[0] and other in match[0]:
            self.problems.setdefault(Problem.UNIT_TURNED, match[0])
        return turned


def _alike(match: re.Match[str]) -> re.Pattern[str] | None:
    stem = match.string[: match.start(match.lastindex or 0)]
    if len(stem) > _MAX_STEM_CHARS or not any(map(str.isalpha, stem)):
        return None
    return re.compile("^" + r"[\d\s.,]+".join(map(re.escape, re.split(r"[\d\s.,]+", stem))), re.MULTILINE)
