"""What an attempt's output says: progress, measurements and mismatches, by pattern or by job message."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace

from orchestrator.backends.base import Phrases
from orchestrator.host.attempt.capture import Capture, chip_number, chip_of, read_capture
from orchestrator.host.attempt.digests import Digests
from orchestrator.host.attempt.metric import MIN_MISSES, PatternMetric
from orchestrator.host.attempt.pattern import Pattern
from orchestrator.host.attempt.runner_lines import RunnerLines
from orchestrator.host.attempt.series import MIN_CLOCKED_S, Series, pace_trace
from orchestrator.host.attempt.watchdog import Watchdog
from orchestrator.host.clock import CLOCK
from orchestrator.host.process.output import BoundedLog, last_line
from orchestrator.host.process.setup_faults import LAST_LINES, last_lines, said_no_space
from orchestrator.model.better import inferred_better, is_speed
from orchestrator.model.cell import Measurement, PatternProblem, Problem, Trace
from orchestrator.model.experiment import Better, MetricRule, Workload
from orchestrator.model.status import Status
from orchestrator.model.untrusted import MAX_COUNT, chip_or_none, measured, plain_text
from orchestrator.workloads import job

MAX_SERIES = 1000  # metrics times chips
MAX_ROWS_PER_SERIES = 1000
MAX_TRACES = 64
MAX_NOTES = 100
MAX_EXAMPLE_CHARS = 120
MAX_QUOTE_CHARS, QUOTED_BEFORE_CHARS = 200, 60
SKEWING_PAUSE_S = 2.0
_KEYS = ("progress", "alive", "mismatch", "hung", "error", "success", "digest")
_PHRASES = ("hang", "unopened")
_Found = dict[str, list[re.Match[str]]]  # by a pattern's key, its matches in one line


class OutputParser:
    def __init__(self, workload: Workload, watchdog: Watchdog, phrases: Phrases = Phrases()) -> None:
        self.log = BoundedLog()
        self.mismatch: str | None = None
        self.mismatch_at: int | None = None
        self.error: str | None = None  # the first line that the `error` pattern matched
        self.said_hung: str | None = None  # the first line that the `hung` pattern matched
        self.succeeded = False
        self.printed_at_s: float | None = None
        self.longest_silence_s = 0.0  # between two outputs
        self.ready = False  # a job has warmed up, and waits for the other devices of its host
        self.hang: str | None = None  # the line in which the runtime gave up waiting for the device
        self.worked_since_hang = False
        self.unopened: str | None = None  # the line in which the runtime could not open the device
        self.faulty_chips: set[int] = set()
        self.standing_still: set[int] = set()  # the chips whose ranks keep the rest of a job waiting
        self.digests = Digests()
        self.notes: dict[str, str] = {}
        self.job_state: tuple[str, ...] = ()  # of a job: loading, began, finished, stopped, crashed or error
        self.job_loaded = False
        self.runner_lines = RunnerLines() if workload.command and not workload.suite else None
        self._rules, self._watchdog = workload.metrics, watchdog
        self._metrics = self._pattern_metrics()
        self._patterns = {key: Pattern(text) for key in _KEYS if (text := getattr(workload, key))}
        self._patterns |= {key: Pattern(text) for key in _PHRASES if (text := getattr(phrases, key))}
        self._patterns |= {metric.key: metric.pattern for metric in self._metrics}
        self._before: list[PatternMetric] = []
        self._reported: dict[tuple[str, int | None, Better], Series] = {}
        self._estimates: dict[str, float] = {}  # used only for a metric that is never reported
        self._speeds: dict[str, Series] = {}  # a built-in's speeds, with one value for each piece
        self._iterations = workload.iterations
        self._counter_scale: float | None = None
        self._counts = Series(MAX_ROWS_PER_SERIES)
        self._problems: dict[tuple[str, Problem], str] = {}
        self._lines_unmatched = 0  # since `progress` or `alive` last matched
        # As of the last `peek`: the log's length, the unfinished line, and the signs of life in that line.
        self._peeked = (0, "", 0)
        self._paused_before_s = CLOCK.paused_s
        self._began_s = CLOCK.now_s()

    @property
    def paused_s(self) -> float:
        return CLOCK.paused_s - self._paused_before_s

    @property
    def too_slow_pattern(self) -> str | None:
        """Return the key of a pattern that the verdict needs and that was too slow to apply, if there is one."""
        return next((key for key in _KEYS if key in self._patterns and self._patterns[key].given_up), None)

    @property
    def last_words(self) -> str:
        """Return the last lines of the output, but none from before the last sign of life."""
        since_life = self._lines_unmatched if self._patterns.keys() & {"progress", "alive"} else LAST_LINES
        return last_lines(self.log.text(), min(LAST_LINES, since_life))

    @property
    def has_results(self) -> bool:
        has_speed = any(better != "none" for _, _, better in self._reported)
        return bool(self.succeeded or self.digests.values() or has_speed or any(m.has_value for m in self._metrics))

    def example(self, key: str, problem: Problem) -> str | None:
        return self._problems.get((key, problem))

    def feed(self, text: str) -> None:
        """Read more output, which must consist of whole lines."""
        printed, *messages = text.split(job.MARK)
        self._read_printed(printed)
        for rest in messages:
            message, _, printed = rest.partition("\n")
            try:
                self._read_message(*map(_checked_part, json.loads(message)))
            except (ValueError, TypeError, RecursionError):
                printed = rest
            self._read_printed(printed)

    def read_before(self, text: str) -> None:
        """Read the output of `before`. It supplies any metrics that the workload itself does not give."""
        self._before = self._pattern_metrics()
        for metric in self._before:
            for matches in metric.pattern.scan(text).values():
                metric.read(matches[0].string, matches, 0.0, None)
        self._began_s = CLOCK.now_s()

    def peek(self, unfinished_line: str) -> None:
        """Look for signs of life in a line that has not ended yet.

        A program that begins each line with a carriage return leaves its latest counter in such a line.
        """
        length, before, signs = self._peeked if self._peeked[0] == self.log.length else (self.log.length, "", 0)
        if unfinished_line == before:
            return
        self._note_output(unfinished_line)
        found = self._scan(plain_text(unfinished_line), ("progress", "alive")).get(0, {})
        for chip, capture in {chip: capture for capture, chip in map(read_capture, found.get("progress", ()))}.items():
            if capture.value is not None:
                self._count_printed(capture, chip)
        for match in found.get("alive", [])[signs:]:
            self._watchdog.alive(CLOCK.now_s(), chip_of(match))
        self._peeked = (length, unfinished_line, len(found.get("alive", ())))

    def add_property(self, name: str, value: float | None, text: str) -> None:
        """Add a property that a test has recorded, as a metric if it is a number and otherwise as a note.

        A number is ranked only if its name is that of a speed, or if the experiment file lists it.
        """
        name = plain_text(name)
        if value is None or (value := measured(value)) is None:
            self._read_message("note", name, plain_text(text))
        else:
            self._read_message("metric", name, value, None, None if is_speed(name) or name in self._rules else "none")

    def ignore_errors(self) -> None:
        """Stop looking for errors and hangs, since a program that is being killed may complain of that."""
        for key in ("hung", "error", *_PHRASES):
            self._patterns.pop(key, None)

    def measurements(self) -> tuple[Measurement, ...]:
        found = [each for metric in self._metrics for each in metric.measurements()]
        for (name, chip, better), series in self._reported.items():
            rule = self._rule_for(name, better)
            values = series.values if rule.reduce == "median" else [series.reduced(rule.reduce)]
            found += [Measurement(name, value, chip, rule.better) for value in values]
        if (
            self.paused_s > SKEWING_PAUSE_S
        ):  # a built-in's mean would count the pause, and the median of its pieces does not
            paced = {name: series.reduced("median") for name, series in self._speeds.items()}
            found = [replace(each, value=paced.get(each.metric, each.value)) for each in found]
        named = {m.metric for m in found}
        found += [Measurement(name, value) for name, value in self._estimates.items() if name not in named]
        found += [each for metric in self._before if metric.name not in named for each in metric.measurements()]
        return tuple(found)

    def traces(self) -> tuple[Trace, ...]:
        """Return the time series of each repeated metric. If there is none, return that of the counter's pace."""
        found = [each for metric in self._metrics for each in metric.traces()]
        for (name, chip, better), series in self._reported.items():
            found.append(series.trace(name, chip, self._rule_for(name, better).better))
        found += [s.trace(name, None, "higher") for name, s in self._speeds.items() if s.span_s >= MIN_CLOCKED_S]
        if not (any(found) or self._speeds) and self._watchdog.counts_evenly:
            found.append(pace_trace(self._counts))
        return tuple(sorted(filter(None, found), key=lambda trace: not trace.dropped)[:MAX_TRACES])

    def problems(self, status: Status) -> tuple[PatternProblem, ...]:
        found, counted = dict(self._problems), self._watchdog.advanced_at_s is not None
        life = next((key for key in ("progress", "alive") if key in self._patterns), None)
        if life and status is Status.HUNG and self._lines_unmatched >= MIN_MISSES:
            found[life, Problem.STOPPED_MATCHING if counted else Problem.NEVER_MATCHED] = last_line(self.log.text())
        if "alive" in self._patterns and status is Status.PASSED and not counted:
            found["alive", Problem.NEVER_MATCHED] = ""
        reported = {name for name, _, _ in self._reported}
        before = {metric.name: metric for metric in self._before}
        for metric in self._metrics:
            problems = metric.problems_at_end()
            if Problem.NEVER_MATCHED in problems and metric.name in before:
                problems = before[metric.name].problems_at_end()
            if status is not Status.PASSED or metric.name in reported:  # it may not have come to its last lines
                problems.pop(Problem.NEVER_MATCHED, None)
            found |= {(metric.key, problem): text for problem, text in problems.items()}
        found |= {(key, Problem.TOO_SLOW): "" for key, pattern in self._patterns.items() if pattern.given_up}
        return tuple(PatternProblem(*key, text.strip()[:MAX_EXAMPLE_CHARS]) for key, text in found.items())

    def _rule_for(self, name: str, reported: Better) -> MetricRule:
        """Return the rule for a metric that a job reports. The experiment file's `better` overrides the job's."""
        rule = self._rules.get(name, MetricRule(is_inferred=True))
        return replace(rule, better=reported) if rule.is_inferred else rule

    def _note_output(self, text: str) -> None:
        if text.strip() not in ("", "Terminated"):  # a shell prints "Terminated" when the guard ends its program
            now_s = CLOCK.now_s()
            self.longest_silence_s = max(self.longest_silence_s, now_s - (self.printed_at_s or now_s))
            self.printed_at_s = now_s

    def _pattern_metrics(self) -> list[PatternMetric]:
        return [PatternMetric(name, rule) for name, rule in self._rules.items() if rule.pattern]

    def _scan(self, text: str, keys: Iterable[str]) -> dict[int, _Found]:
        by_line: dict[int, _Found] = {}
        for key in (key for key in keys if key in self._patterns):
            for number, matches in self._patterns[key].scan(text).items():
                by_line.setdefault(number, {})[key] = matches
        return by_line

    def _read_printed(self, text: str) -> None:
        if not text:
            return
        text = plain_text(text)
        if (self.log.length, text.strip()) != (self._peeked[0], self._peeked[1].strip()):  # else `peek` has noted it
            self._note_output(text)
        self.log.add(text)
        if self.runner_lines:
            self.runner_lines.feed(text)
        by_line = self._scan(text, self._patterns)
        if by_line or any(metric.alike and metric.alike.search(text) for metric in self._metrics):
            for number, line in enumerate(text.split("\n")):
                if line:
                    self._read_line(line, by_line.get(number, {}))
        else:
            self._lines_unmatched += text.count("\n")

    def _read_line(self, line: str, found: _Found) -> None:
        advanced = self._read_life(found)
        self._lines_unmatched = self._lines_unmatched + 1 if advanced is None else 0
        if "hang" in found:
            self.hang, self.worked_since_hang = self.hang or _quote(found["hang"][0]), False
        if "unopened" in found:
            self.unopened = self.unopened or _quote(found["unopened"][0])
        for match in found.get("hung", ()):
            self._blame(chip := chip_number(chip_of(match)))
            self.said_hung = self.said_hung or _of_chip(_quote(match), chip)
        if errors := found.get("error") or ("mismatch" in found and said_no_space(line) and found["mismatch"]):
            self.error = self.error or _quote(errors[0])  # the figures in such a line mean nothing
            return
        for match in found.get("mismatch", ()):
            if (chip := chip_number(text := chip_of(match))) is None and text:
                self._problems.setdefault(("mismatch", Problem.NO_CHIP_NUMBER), text)
            self._note_mismatch(_quote(match), chip)
        for match in found.get("digest", ()):
            self.digests.add(" ".join(filter(None, match.groups())) or match[0])
        self.succeeded |= "success" in found
        for metric in self._metrics:
            metric.read(line, found.get(metric.key, ()), CLOCK.now_s() - self._began_s, advanced)

    def _read_life(self, found: _Found) -> bool | None:
        """Return whether the line is a sign of life, or None if neither `progress` nor `alive` matches it."""
        advanced = None
        for match in found.get("progress", ()):
            capture, chip = read_capture(match)
            if capture.value is None:
                self._problems.setdefault(("progress", Problem.NO_NUMBER), capture.text)
                continue
            if capture.cut_from and capture.scale == 1:
                self._problems.setdefault(("progress", Problem.CUT_SHORT), capture.cut_from)
            advanced = self._count_printed(capture, chip) or bool(advanced)
            if abs(capture.value) < MAX_COUNT:
                self._watchdog.printed_by(chip)
        for match in found.get("alive", ()):
            self._watchdog.alive(CLOCK.now_s(), chip_of(match))
            advanced = True
        return advanced

    def _read_message(self, *message: object) -> None:
        match message:
            case "progress", int(done):
                self._count(done)
                if abs(done) < MAX_COUNT:
                    self._watchdog.printed_by(None)
            case "metric", str(name), float(value), int() | None as chip, "higher" | "lower" | "none" | None as better:
                key = (name, chip_or_none(chip), better or inferred_better(name))
                if key in self._reported or len(self._reported) < MAX_SERIES:
                    series = self._reported.setdefault(key, Series(MAX_ROWS_PER_SERIES))
                    series.add(value, CLOCK.now_s() - self._began_s)
            case "estimate", str(name), float(value) if len(self._estimates) < MAX_SERIES:
                self._estimates[name] = value
            case "speed", str(name), float(value), float(at_s) if len(self._speeds) < MAX_SERIES:
                self._speeds.setdefault(name, Series(MAX_ROWS_PER_SERIES)).add(value, at_s)
            case "mismatch", str(text), int() | None as chip:
                self.log.add(f"mismatch: {_of_chip(text, chip)}\n")
                self._note_mismatch(text, chip_or_none(chip))
            case "stands_still", int(chip) if len(self.standing_still) < MAX_SERIES:
                self.standing_still.add(chip)
            case "moves_again", int(chip):
                self.standing_still.discard(chip)
            case ("ready",):
                self.ready = True
            case ("alive",):
                self._watchdog.alive(CLOCK.now_s())
            case "digest", str(text), str(scope):
                self.digests.add(text)
                self.digests.scope = scope
            case "note", str(name), str(text) if name in self.notes or len(self.notes) < MAX_NOTES:
                self.notes[name] = text
            case "loading" | "began" | "finished" | "stopped" | "crashed" | "error", *_:
                self.job_state = tuple(map(str, message[:2]))
                if message[0] == "began":  # its imports are no part of its duration
                    self.job_loaded = True
                    self._watchdog.start_duration(CLOCK.now_s())

    def _count_printed(self, capture: Capture, chip: str | None) -> bool:
        assert capture.value is not None
        self._counter_scale = self._counter_scale or capture.scale  # 900 MB, then 1.1 GB, is 1100
        counter = capture.value * (capture.scale / self._counter_scale)
        total = capture.total and capture.total * (capture.scale / self._counter_scale)
        return self._count(counter, chip, last=counter == self._iterations, total=total)

    def _count(
        self, counter: float, chip: str | None = None, *, last: bool = False, total: float | None = None
    ) -> bool:
        now_s = CLOCK.now_s()
        advanced = abs(counter) < MAX_COUNT and self._watchdog.saw(counter, now_s, chip, last=last, total=total)
        if advanced:
            self.worked_since_hang = True
            self._counts.add(self._watchdog.done or 0, now_s - self._began_s)
        return advanced

    def _note_mismatch(self, text: str, chip: int | None) -> None:
        if self.mismatch is None:
            self.mismatch, self.mismatch_at = _of_chip(text, chip) or "wrong output", self._watchdog.done
        self._blame(chip)

    def _blame(self, chip: int | None) -> None:
        if chip is not None and len(self.faulty_chips) < MAX_SERIES:
            self.faulty_chips.add(chip)


def _checked_part(part: object) -> object:
    """Clean one part of a job's message. A float that is no valid measurement becomes None, and is not recorded."""
    if isinstance(part, str):
        return plain_text(part[: job.MAX_TEXT])
    return measured(part) if isinstance(part, float) else part


def _quote(match: re.Match[str]) -> str:
    """Quote the line that holds the match. Of a long line, quote only the text around the match."""
    before, rest = (
        re.sub(r"\s+", " ", text) for text in (match.string[: match.start()], match.string[match.start() :])
    )
    if len(before) > QUOTED_BEFORE_CHARS and len(before + rest) > MAX_QUOTE_CHARS:
        before = "..." + before[-QUOTED_BEFORE_CHARS:]
    return f"the output says: {(before + rest).strip()[: MAX_QUOTE_CHARS + QUOTED_BEFORE_CHARS]}"


def _of_chip(text: str, chip: int | None) -> str:
    return text if chip is None else f"chip {chip}: {text}"
