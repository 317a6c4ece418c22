"""Which values are secrets, and taking them out of text before it is stored or shown.

A secret is a variable that the files list under `secrets`, or a value whose variable or flag plainly names a password
or a token. Patterns are matched against a workload's output before this, so hiding never changes a verdict.
"""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar

from orchestrator.model.experiment import Experiment
from orchestrator.model.scripts import code_positions

T = TypeVar("T")
MASK = "***"
SHORTEST_CHARS = 4  # to hide "1" wherever it stands would ruin a log, and tell the reader the secret
WORD_CHARS = 8  # a shorter secret is hidden only where it stands as a word
PIECE_CHARS = 12  # a log that is cut may keep only the start or the end of a secret. This much is recognised

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")
_PASSWORD = re.compile(r"\w*(?:password|passwd|passphrase|secret)|sshpass|(?:api|access|private|auth|license) ?key")
_MAY_BE_ONE = re.compile(r"\w*token|pass|pwd|pw|auth|authorization|credentials?|webhook")
# With one of these in its name, a value is about a secret, or is a language model's token.
_ABOUT = {"file", "path", "dir", "name", "id", "sock", "type", "mode", "count", "limit", "length", "size", "stdin"}
_OF_A_MODEL = {"eos", "bos", "pad", "unk", "mask", "sep", "cls", "stop", "special", "per", "max", "min", "first"}
_SETTING = re.compile(r"[-\d.]{1,7}|true|false|yes|no|on|off|none|[/~].*", re.IGNORECASE)
_VALUE = r"""(?:"([^"]*)"|'([^']*)'|([^\s;&|"')]+))"""
_ASSIGNMENT = re.compile(rf"""(?<![\w-])([\w-]+)["']?(?:=|: ?)(?:(?:Bearer|Basic|token) )?{_VALUE}""")
_SHELL_WORD = re.compile(_VALUE)
_TELLS_ITSELF = re.compile(r"://[^\s/:@]*:([^\s/@]+)@|\b((?:hf_|gh[pousr]_|github_pat_|sk-|xox[a-z]-)[\w-]{20,})")
# The short flags that take a password, by program. `-P` is taken for one in other programs too, bar those below.
_PASSWORD_FLAGS = {
    "ipmitool": ("-P", "-k", "-y"),
    "curl": ("-u", "--user"),
    **dict.fromkeys(("sshpass", "racadm", "redfishtool", "ipmipower", "ipmi-power", "ilorest", "login"), ("-p",)),
}
_OTHER_USE_OF_P = re.compile(r"python[\d.]*|[ef]?grep|cp|cd|df|rsync|find|wget|pip3?|cmake|mvn")
# The fields of events that hold what a program has printed, and those that hold more such fields.
_PRINTED = {"reason", "log", "log_tail", "fault", "failure", "firmware_error", "found_sick", "holder", "text"}
_PRINTED |= {"notes", "example", "digests", "outcome", "kept", "pattern_problems", "after_failed"}
_PRINTED |= {"measurements", "traces", "metric", "last_words", "expected_to_fail", "results", "test"}


class Secrets:
    def __init__(self, experiment: Experiment, environ: Mapping[str, str]) -> None:
        self._values: set[str] = set()
        self._of_variables: set[str] = set()
        named = {*experiment.secrets, *(name for host in experiment.lab.hosts.values() for name in host.secrets)}
        self._add_variables(environ[name] for name in named & environ.keys())
        for variables in (environ, *_variables_in(experiment)):
            self.learn((), variables)
        for command in filter(None, (*experiment.commands(), experiment.on_failure, experiment.on_finish)):
            self.learn(command.argv, {})

    def __bool__(self) -> bool:
        return bool(self._values)

    def learn(self, argv: Sequence[str], variables: Mapping[str, str]) -> None:
        """From a program whose placeholders are filled in."""
        for name, value in variables.items():
            if is_secret(name, value):  # a param that is just called `pass` is too doubtful to alter a file for
                self._add_variables([value], in_files=name not in ("pass", "auth", "token"))
        self._add_variables(each for value in variables.values() for each in _telling_themselves(value))
        self._values.update(value for value in secrets_among(argv) if len(value) >= SHORTEST_CHARS)

    def _add_variables(self, values: Iterable[str], *, in_files: bool = True) -> None:
        lines = {line.strip() for value in values for line in value.splitlines()}  # a key has several
        lines |= {quoted[1:-1] for line in lines for quoted in (repr(line), json.dumps(line))}  # as programs quote it
        self._values |= {line for line in lines if len(line) >= SHORTEST_CHARS}
        self._of_variables |= {line for line in lines if len(line) >= WORD_CHARS and in_files}

    def hide(self, text: str) -> str:
        return _hide(text, self._values)

    def command_line(self, argv: Sequence[str]) -> str:
        """As a log shows it. Here even the shortest password is hidden."""
        self.learn(argv, {})
        return _hide(" ".join(argv), {*self._values, *secrets_among(argv)})

    def hide_in_words(self, argv: Sequence[str]) -> list[str]:
        """Likewise, for a file that has the command as a list."""
        return [_hide(word, {*self._values, *secrets_among(argv)}) for word in argv]

    def hide_in_file(self, content: bytes) -> bytes:
        """Its length stays, so that a dump can still be read. A flag's value is only a guess, and is left."""
        for secret in map(os.fsencode, self._of_variables):
            content = content.replace(secret, b"*" * len(secret))
        return content

    def hide_in(self, event: T) -> T:
        """A copy of an event or an outcome. Ids and names stay as they are."""
        return self._hidden(event) if self else event

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.hide(value)
        if isinstance(value, tuple):
            return tuple(map(self._hidden, value))
        if isinstance(value, dict):
            return {key: self._hidden(each) for key, each in value.items()}
        if not is_dataclass(value) or isinstance(value, type):
            return value
        names = (field.name for field in fields(value) if field.name in _PRINTED)
        return replace(value, **{name: self._hidden(getattr(value, name)) for name in names})


@lru_cache(4096)
def is_secret(name: str, value: str) -> bool:
    words = [word.casefold() for word in _WORDS.findall(name)]
    if not (words and value) or words[-1] in _ABOUT or words[0] == "no" or value.startswith(("$", "{")):
        return False
    if any(_PASSWORD.fullmatch(each) for each in (*words, " ".join(words[-2:]))):
        return value.casefold() not in ("true", "false", "none")
    doubtful = _SETTING.fullmatch(value) or _OF_A_MODEL.intersection(words)
    return not doubtful and any(map(_MAY_BE_ONE.fullmatch, words))


def secrets_among(argv: Sequence[str]) -> Iterator[str]:
    """Also those inside an argument that is a shell script."""
    yield from _after_flags(argv)
    scripts = code_positions(argv) - {0}
    for index, argument in enumerate(argv):
        name, _, value = argument.partition("=")
        if index not in scripts and " " not in name and is_secret(name, value):
            yield value
        for name, *quoted in _ASSIGNMENT.findall(argument):
            if is_secret(name, value := "".join(quoted)):
                yield value
        yield from _telling_themselves(argument)
        if " " in argument:
            yield from _after_flags(["".join(quoted) for quoted in _SHELL_WORD.findall(argument)])


def _after_flags(words: Sequence[str]) -> Iterator[str]:
    programs = {os.path.basename(word) for word in words}
    known = {flag for program in programs for flag in _PASSWORD_FLAGS.get(program, ())}
    guessing = not any(map(_OTHER_USE_OF_P.fullmatch, programs))
    for word, following in itertools.pairwise((*words, "")):
        joined = word[:2] in known and len(word) > 2  # as in -Pvalue
        flag, value = (word[:2], word[2:]) if joined else (word, following)
        if not value or value.startswith(("-", "$", "{")):
            continue
        guessed = flag == "-P" and guessing and not _SETTING.fullmatch(value)
        if flag in known:
            yield (value.partition(":")[2] if flag in _PASSWORD_FLAGS["curl"] else value) or MASK
        elif guessed or (flag.startswith("-") and is_secret(flag, value)):
            yield value


@lru_cache(4096)
def _telling_themselves(text: str) -> tuple[str, ...]:
    """The password in an address, and tokens that begin with their issuer's mark."""
    found = ("".join(groups) for groups in _TELLS_ITSELF.findall(text))
    return tuple(value for value in found if not value.startswith(("$", "{")))


def _variables_in(experiment: Experiment) -> Iterator[Mapping[str, str]]:
    yield experiment.env
    yield from (firmware.stack.env for firmware in experiment.firmware.values())
    for workload in experiment.workloads.values():
        yield from (workload.env, workload.params)
    for host in experiment.lab.hosts.values():
        yield from (host.stack.env, host.options, *(device.env for device in host.devices))


def _hide(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):  # one may hold another
        if len(secret) < WORD_CHARS:
            text = re.sub(rf"(?:(?<![^\W_])|(?<=-[A-Za-z])){re.escape(secret)}(?![^\W_])", MASK, text)
            continue
        text = _hide_starts(text, secret)
        if secret[-PIECE_CHARS:] in text:
            text = _hide_starts(text[::-1], secret[::-1])[::-1]
    return text


def _hide_starts(text: str, secret: str) -> str:
    """Wherever the secret begins, as far as it goes."""
    first, *later = text.split(secret[:PIECE_CHARS])
    rest = secret[PIECE_CHARS:]
    lengths = (next((i for i, c in enumerate(rest) if part[i : i + 1] != c), len(rest)) for part in later)
    return MASK.join([first, *(part[length:] for part, length in zip(later, lengths, strict=True))])
