"""The results that a tool writes by itself: a status for each named test and device, and metrics.

A record is a mapping that has a status or a metric. A name that it lacks is looked up in the mappings that hold it.
"""

import os
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from orchestrator.host.attempt import documents
from orchestrator.host.attempt.verdict import StatusAndReason
from orchestrator.model.better import inferred_better
from orchestrator.model.cell import Measurement, ToolResult
from orchestrator.model.device import Device
from orchestrator.model.experiment import ResultsRule
from orchestrator.model.quantity import parse_quantity
from orchestrator.model.status import Status
from orchestrator.model.words import listing, one_line

MAX_RESULTS_CHARS = 16 * 1024**2
MAX_RECORDS, MAX_VALUES, MAX_TEXT_CHARS = 20_000, 2_000_000, 300
# Any other word gives no verdict.
_WORDS = {
    **dict.fromkeys(("pass", "passed", "ok", "success", "succeeded", "true"), Status.PASSED),
    **dict.fromkeys(("fail", "failed", "failure", "false"), Status.MISMATCH),
    **dict.fromkeys(("skip", "skipped", "waived", "not run", "not_run", "disabled"), Status.UNSUPPORTED),
}


class ToolResults:
    def __init__(self, rule: ResultsRule, devices: Sequence[Device], names: Sequence[str] | None) -> None:
        """`names` are what the tool calls the devices, where the rule says so."""
        self.results: list[ToolResult] = []
        self.measurements: list[Measurement] = []
        self.faulty_chips: set[int] = set()
        self._rule, self._devices = rule, devices
        self._problem: str | None = None
        places = list(map(str, range(len(devices))))
        self._places = {name.casefold(): place for place, name in enumerate(names or places)}
        self._places |= {device.id.casefold(): place for place, device in enumerate(devices)}

    def read_file(self, path: str) -> None:
        if os.path.exists(path) and not os.path.isfile(path):  # to open a pipe would block the guard
            self._problem = f"its results {self._rule.file} are no plain file"
            return
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                self.read(file.read(MAX_RESULTS_CHARS + 1))
        except OSError as error:
            self._problem = f"its results {self._rule.file} can't be read: {error.strerror}"

    def read(self, text: str) -> None:
        try:
            if len(text) > MAX_RESULTS_CHARS:
                raise ValueError(f"they are over the limit of {MAX_RESULTS_CHARS // 1024**2} MiB")
            for record in self._records(documents.parse(self._rule.format, text)):
                self._add(record)
        except ValueError as error:
            self._problem = f"its results can't be read as {self._rule.format}: {one_line(error, MAX_TEXT_CHARS)}"

    def amend(self, status: Status, reason: str | None, code: int | None) -> StatusAndReason:
        """Correct a status by the results.

        They override an exit code, but not a hang, a signal or a pattern's match.
        """
        is_by_its_code = status is Status.PASSED or (status in (Status.CRASHED, Status.ERROR) and (code or 0) > 0)
        if is_by_its_code and (failed := self._having(Status.MISMATCH)):
            return Status.MISMATCH, failed
        if is_by_its_code and (error := self._having(Status.ERROR)):
            return Status.ERROR, error
        return self._shortfall() or (status, reason) if status is Status.PASSED else (status, reason)

    def _having(self, status: Status) -> str | None:
        found = [each for each in self.results if each.status is status]
        if not found:
            return None
        where = listing((f"{each.test} on {each.device}" if each.device else each.test for each in found), 6)
        return (
            f"{where} {'failed' if status is Status.MISMATCH else 'gave no verdict'}: {found[0].reason or ''}".rstrip(
                ": "
            )
        )

    def _shortfall(self) -> StatusAndReason | None:
        rule, measured = self._rule, {each.metric.rpartition(".")[2] for each in self.measurements}
        if self._problem:
            return Status.ERROR, self._problem
        if rule.status and not self.results:
            return Status.ERROR, f"its results have no record with {listing(rule.status, joint='or')}"
        tests = [each for each in self.results if each.test.casefold() not in map(str.casefold, rule.setup_tests)]
        # Where records name devices, a test of the whole host shows nothing of any one of them.
        shown = {each.device for each in tests if each.status is Status.PASSED}
        untested = [each.id for each in self._devices if each.id not in shown] if rule.device else []
        if rule.status and (not shown or len(untested) == len(self._devices)):
            return Status.UNSUPPORTED, "every test of its devices was skipped"
        if rule.status and untested:
            return Status.ERROR, f"no test passed on {listing(untested)}"
        if missing := [key for name, key in rule.metrics.items() if name.rpartition(".")[2] not in measured]:
            return Status.ERROR, f"its results have no number under {missing[0]}"
        return None

    def _records(self, tree: Any) -> Iterator[Mapping[str, Any]]:
        rule = self._rule
        unread: list[tuple[Any, bool, ChainMap[str, Any]]] = [(tree, rule.each is None, ChainMap())]
        for _ in range(MAX_VALUES):  # YAML's aliases can make a small file endless
            if not unread:
                return
            value, counts, above = unread.pop()
            if isinstance(value, list):
                unread += [(each, counts, above) for each in reversed(value)]
            elif isinstance(value, dict):
                own = above.new_child(value)
                if counts and any(name in value for name in (*rule.status, *rule.metrics.values())):
                    yield own
                inner = ((name, each) for name, each in reversed(value.items()) if isinstance(each, dict | list))
                unread += [(each, counts or name == rule.each, own) for name, each in inner]
        raise ValueError(f"they have over {MAX_VALUES:,} values")

    def _add(self, record: Any) -> None:
        rule, own = self._rule, record.maps[0]
        if len(self.results) + len(self.measurements) >= MAX_RECORDS:
            raise ValueError(f"they have over {MAX_RECORDS:,} records")
        test, name = _text(record, rule.test), _text(record, rule.device)
        place = self._places.get(name.casefold()) if name else None
        if name and place is None:
            raise ValueError(f"they name the device {name!r}, which is none of {listing(self._places)}")
        device = None if place is None else self._devices[place].id
        has_several = len(self._devices) > 1
        chip = sum(each.chips for each in self._devices[:place]) if place is not None and has_several else None
        status = Status.PASSED
        if any(key in own for key in rule.status):
            word, reason = _text(own, rule.status), _text(own, rule.reason) or None
            status = _WORDS.get(word.casefold(), Status.ERROR)
            if status is Status.ERROR:
                reason = f"its status is {word!r}. {reason or ''}".strip()
            elif status is Status.MISMATCH and test.casefold() in map(str.casefold, rule.setup_tests):
                status = Status.ERROR
            self.results.append(ToolResult(test or "its test", device, status, reason))
            self.faulty_chips.update([chip] if status is Status.MISMATCH and chip is not None else [])
        for metric, key in rule.metrics.items() if status is Status.PASSED else ():
            if key in own and (quantity := parse_quantity(str(own[key]))):
                better = inferred_better(metric, quantity.unit)
                self.measurements.append(
                    Measurement(f"{test}.{metric}" if test else metric, quantity.value, chip, better)
                )


def _text(record: Mapping[str, Any], keys: Sequence[str]) -> str:
    value = next((record[key] for key in keys if record.get(key) is not None), "")
    return one_line(" ".join(_texts(value)), MAX_TEXT_CHARS)


def _texts(value: Any, depth: int = 3) -> list[str]:
    """Return the texts in a value. From a list of messages, take the words and leave out the numeric codes."""
    if not isinstance(value, dict | list):
        return [str(value)]
    inner = list(value.values() if isinstance(value, dict) else value)[:20] if depth else []
    return [text for each in inner if isinstance(each, str | dict | list) for text in _texts(each, depth - 1)]
