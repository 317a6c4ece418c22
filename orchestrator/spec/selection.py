"""`-k` expressions: words and AXIS=VALUE terms, with and, or, not and brackets."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from orchestrator.model.cell import Cell
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.experiment import Experiment
from orchestrator.model.suite import TEST, is_named, parts_of
from orchestrator.model.words import starts_commit

MAX_TOKENS = 2000
MAX_DEPTH = 50
Test = Callable[[Mapping[str, str]], float]  # 1 for a match, 0 for none, and _MAYBE where a value is not known yet
_MAYBE = 0.5
_UNKNOWN = "\1"
_ATOM = r"""(?:"[^"]*"|'[^']*'|[^\s()=!"']+)"""
_TOKEN = re.compile(rf"\s*(?:([()])|({_ATOM})(?:\s*(!=|==?)\s*({_ATOM}))?)")
_AND = "\0"  # joins the values that one key has for a job
_KEYWORDS = ("and", "or", "not")


class Selection:
    """A parsed `-k` expression. A word matches a whole value or a glob, in any case, so 8x1 never selects 8x10."""

    def __init__(self, expression: str, axes: Iterable[str], *, has_suites: bool = False) -> None:
        """Parse the expression. Unless `has_suites`, an axis called `test` is an ordinary axis of the user's."""
        self.expression, self._test_axis = expression, TEST if has_suites else None
        self._keys = list(dict.fromkeys((*axes, "host", "device", "board", "grid", "repeat", "cell_id")))
        self._terms: list[tuple[str | None, str, Test]] = []
        self._tokens = self._scan(expression.rstrip())[::-1]
        self._test = self._either(0)
        if self._tokens:
            raise self._error(f"expected `and` or `or` before {self._tokens[-1][0].strip()!r}")

    @classmethod
    def of(cls, expression: str, experiment: Experiment) -> "Selection":
        return cls(expression, experiment.axes, has_suites=bool(experiment.suites))

    def matches(self, cell: Cell) -> bool:
        """Return whether the cell is selected.

        A job matches any of its members: `b` selects it, and `not b` doesn't.
        """
        values = cell.values(cell.members[0])
        if len(cell.members) > 1:
            values["device"] = _AND.join(device.id for device in cell.members)
            values["host"] = _AND.join(cell.hosts)
            values["board"] = _AND.join(device.board for device in cell.members)
        return bool(self._test(values))

    def chance(self, values: Mapping[str, str], unknown: Iterable[str]) -> float:
        """Return 1 if cells with these values are selected, 0 if not, and 0.5 if that depends on the `unknown` keys."""
        return self._test({**values, **dict.fromkeys(unknown, _UNKNOWN)})

    def nothing_selected(self, cells: Iterable[Cell]) -> InputError:
        return self.nothing_among(cell.values(device) for cell in cells for device in cell.members)

    def nothing_among(self, cells: Iterable[Mapping[str, str]]) -> InputError:
        values: dict[str, set[str]] = {}
        for cell in cells:
            for name, value in cell.items():
                if name != "cell_id":
                    values.setdefault(name, set()).add(value)
        for key, word, test in self._terms:
            found = [(k, v) for k in values if key in (None, k) and k != "repeat" for v in sorted(values[k])]
            if not any(test({k: v}) for k, v in found):
                return self._error(f"it selects no cell: nothing is {word!r}", suggest(word, [v for _, v in found]))
        return self._error("it selects no cell", "Try its terms one at a time with `gridsoak plan -k`.")

    def _error(self, problem: str, hint: str = 'Write it like "lm_head and 8x7 and not host=lab-25".') -> InputError:
        return InputError(f"-k {self.expression[:200]!r}: {problem}. {hint}".rstrip())

    def _scan(self, text: str) -> list[re.Match[str]]:
        tokens: list[re.Match[str]] = []
        while (position := tokens[-1].end() if tokens else 0) < len(text):
            if not (token := _TOKEN.match(text, position)):
                raise self._error(f"cannot read {text[position:].strip()[:40]!r}")
            if len(tokens) == MAX_TOKENS:
                raise self._error(f"it has over {MAX_TOKENS} words", "Use globs.")
            tokens.append(token)
        return tokens

    def _take(self, word: str) -> bool:
        if found := bool(self._tokens) and self._tokens[-1][0].strip().casefold() == word:
            self._tokens.pop()
        return found

    def _either(self, depth: int) -> Test:
        tests = [self._both(depth)]
        while self._take("or"):
            tests.append(self._both(depth))
        return tests[0] if len(tests) == 1 else lambda values: max(test(values) for test in tests)

    def _both(self, depth: int) -> Test:
        tests = [self._single(depth)]
        while self._take("and"):
            tests.append(self._single(depth))
        return tests[0] if len(tests) == 1 else lambda values: min(test(values) for test in tests)

    def _single(self, depth: int) -> Test:
        if depth > MAX_DEPTH:
            raise self._error(f"it nests more than {MAX_DEPTH} deep")
        if self._take("not"):
            test = self._single(depth + 1)
            return lambda values: 1 - test(values)
        if self._take("("):
            test = self._either(depth + 1)
            if not self._take(")"):
                raise self._error("a bracket is not closed")
            return test
        if not self._tokens:
            raise self._error("it ends where a word should follow")
        token = self._tokens.pop()
        if token[1] or token[0].strip().casefold() in _KEYWORDS:
            raise self._error(f"expected a word, found {token[0].strip()!r}")
        test = (
            self._term(_unquoted(token[2]), _unquoted(token[4])) if token[3] else self._term(None, _unquoted(token[2]))
        )
        return (lambda values: 1 - test(values)) if token[3] == "!=" else test

    def _term(self, name: str | None, word: str) -> Test:
        key = next((key for key in self._keys if name and key.casefold() == name.casefold()), None)
        if name is not None and key is None:
            raise self._error(f"{name!r} is no axis", suggest(name, self._keys))
        spellings = {word.casefold()}
        if re.fullmatch(r"\d+\s*[xX\N{MULTIPLICATION SIGN}]\s*\d+", word):
            spellings.add(re.sub(r"\D+", "x", word))
        glob = re.compile(fnmatch.translate(word.casefold()))

        @lru_cache(4096)  # bounded, since each cell's id is a new value
        def fits(value: str, is_test: bool) -> float:
            if value == _UNKNOWN:
                return _MAYBE
            words = value.casefold().split(_AND) + (parts_of(value.casefold()) if is_test else [])
            return any(each in spellings or glob.match(each) or starts_commit(word, each) for each in words) or (
                is_test and is_named(words[0], spellings)
            )

        def test(values: Mapping[str, str]) -> float:
            if key:
                return key in values and fits(values[key], key == self._test_axis)
            # A bare glob never matches a cell's id or repeat: else 8* would select at random.
            found = (
                fits(value, each == self._test_axis)
                for each, value in values.items()
                if each not in ("cell_id", "repeat")
            )
            return values.get("cell_id") in spellings or max(found, default=0)

        self._terms.append((key, word, test))
        return test


def _unquoted(atom: str) -> str:
    return atom[1:-1] if atom[0] in "\"'" else atom
