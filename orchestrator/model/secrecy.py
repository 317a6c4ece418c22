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
SHORTEST_CHARS = 4  # hiding every "1" would ruin a log, and give the secret away
WORD_CHARS = 8  # a shorter secret is hidden only where it stands as a word
PIECE_CHARS = 12  # this much of a secret's start or end is hidden too, since a log may be cut in mid-secret

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")
_PASSWORD = re.compile(r"\w*(?:password|passwd|passphrase|secret)|sshpass|(?:api|access|private|auth|license) ?key")
_MAY_BE_ONE = re.compile(r"\w*token|pass|pwd|pw|auth|authorization|credentials?|webhook")
# A name with one of these words describes a secret (TOKEN_FILE) or a language model's token (EOS_TOKEN).
_ABOUT = {"file", "path", "dir", "name", "id", "sock", "type", "mode", "count", "limit", "length", "size", "stdin"}
_OF_A_MODEL = {"eos", "bos", "pad", "unk", "mask", "sep", "cls", "stop", "special", "per", "max", "min", "first"}
_SETTING = re.compile(r"[-\d.]{1,7}|true|false|yes|no|on|off|none|[/~].*", re.IGNORECASE)
_VALUE = r"""(?:"([^"]*)"|'([^']*)'|([^\s;&|"')]+))"""
_ASSIGNMENT = re.compile(rf"""(?<![\w-])([\w-]+)["']?(?:=|: ?)(?:(?:Bearer|Basic|token) )?{_VALUE}""")
_SHELL_WORD = re.compile(_VALUE)
_SECRET_BY_FORM = re.compile(r"://[^\s/:@]*:([^\s/@]+)@|\b((?:hf_|gh[pousr]_|github_pat_|sk-|xox[a-z]-)[\w-]{20,})")
# The short flags that take a password, by program. Elsewhere `-P` counts too, except in _OTHER_USE_OF_P.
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
        """Remember the secrets in a program's arguments and variables, whose placeholders are already filled in."""
        for name, value in variables.items():
            if is_secret(name, value):  # a bare `pass` may not be a secret, so files are not altered for it
                self._add_variables([value], in_files=name not in ("pass", "auth", "token"))
        self._add_variables(each for value in variables.values() for each in _secrets_by_form(value))
        self._values.update(value for value in secrets_among(argv) if len(value) >= SHORTEST_CHARS)

    def _add_variables(self, values: Iterable[str], *, in_files: bool = True) -> None:
        lines = {line.strip() for value in values for line in value.splitlines()}  # a private key has several lines
        lines |= {quoted[1:-1] for line in lines for quoted in (repr(line), json.dumps(line))}  # as programs quote it
        self._values |= {line for line in lines if len(line) >= SHORTEST_CHARS}
        self._of_variables |= {line for line in lines if len(line) >= WORD_CHARS and in_files}

    def hide(self, text: str) -> str:
        return _hide(text, self._values)

    def command_line(self, argv: Sequence[str]) -> str:
        """Return the command line as a log shows it, with even the shortest password hidden."""
        self.learn(argv, {})
        return _hide(" ".join(argv), {*self._values, *secrets_among(argv)})

    def hide_in_words(self, argv: Sequence[str]) -> list[str]:
        """Return the command as a list of words with secrets hidden, for a file that stores it as a list."""
        return [_hide(word, {*self._values, *secrets_among(argv)}) for word in argv]

    def hide_in_file(self, content: bytes) -> bytes:
        """Return a file's content with secrets starred out. The length is kept, so that a dump can still be read.

        Values that were only guessed to be secrets, such as those after a flag, are left in.
        """
        for secret in map(os.fsencode, self._of_variables):
            content = content.replace(secret, b"*" * len(secret))
        return content

    def hide_in(self, event: T) -> T:
        """Return a copy of an event or an outcome with secrets hidden. Ids and names stay as they are."""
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
    """Yield the secrets in a command's arguments, including those inside an argument that is a shell script."""
    yield from _after_flags(argv)
    scripts = code_positions(argv) - {0}
    for index, argument in enumerate(argv):
        name, _, value = argument.partition("=")
        if index not in scripts and " " not in name and is_secret(name, value):
            yield value
        for name, *quoted in _ASSIGNMENT.findall(argument):
            if is_secret(name, value := "".join(quoted)):
                yield value
        yield from _secrets_by_form(argument)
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
def _secrets_by_form(text: str) -> tuple[str, ...]:
    """Return the secrets that their form gives away: a password in a URL, or a token with a known prefix."""
    found = ("".join(groups) for groups in _SECRET_BY_FORM.findall(text))
    return tuple(value for value in found if not value.startswith(("$", "{")))


def _variables_in(experiment: Experiment) -> Iterator[Mapping[str, str]]:
    yield experiment.env
    yield from (firmware.stack.env for firmware in experiment.firmware.values())
    for workload in experiment.workloads.values():
        yield from (workload.env, workload.params)
    for host in experiment.lab.hosts.values():
        yield from (host.stack.env, host.options, *(device.env for device in host.devices))


def _hide(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):  # longest first, since one may contain another
        if len(secret) < WORD_CHARS:
            text = re.sub(rf"(?:(?<![^\W_])|(?<=-[A-Za-z])){re.escape(secret)}(?![^\W_])", MASK, text)
            continue
        text = _hide_starts(text, secret)
        if secret[-PIECE_CHARS:] in text:
            text = _hide_starts(text[::-1], secret[::-1])[::-1]
    return text


def _hide_starts(text: str, secret: str) -> str:
    """Mask each place where the secret's first PIECE_CHARS appear, for as far as the text goes on matching it."""
    first, *later = text.split(secret[:PIECE_CHARS])
    rest = secret[PIECE_CHARS:]
    lengths = (next((i for i, c in enumerate(rest) if part[i : i + 1] != c), len(rest)) for part in later)
    return MASK.join([first, *(part[length:] for part, length in zip(later, lengths, strict=True))])
