"""`{git: ../repo, from: v1, to: main}` among an axis's values. The repository is only read."""

import os
import subprocess

from orchestrator.model.errors import suggest
from orchestrator.model.experiment import HostPath
from orchestrator.model.words import one_line
from orchestrator.spec.document import Document

MAX_COMMITS = 10_000
MAX_SUBJECT_CHARS = 200
_KEYS = ("git", "from", "to")
_EXAMPLE = "Write it like {git: ../repo, from: v1.0, to: main}."
_LIMIT_S = 120


def expand_commits(document: Document) -> dict[str, str]:
    """Replace each range of commits in the matrix by its hashes, oldest first, and return their subjects by hash."""
    matrix, folder, subjects = document.tree.get("matrix"), document.tree.get("folder"), dict[str, str]()
    base = HostPath(folder, str(document.folder)).on() if isinstance(folder, str) else str(document.folder)
    for axis, values in list(matrix.items()) if isinstance(matrix, dict) else ():
        given = values[0] if isinstance(values, list) and len(values) == 1 else values
        if isinstance(given, dict) and "git" in map(str.casefold, given):
            try:
                found = _history({key.casefold(): value for key, value in given.items()}, base)
            except ValueError as error:
                raise document.error(("matrix", axis), str(error)) from None
            matrix[axis], subjects = list(found), subjects | found
    return subjects


def _history(given: dict[str, object], folder: str) -> dict[str, str]:
    for key in given.keys() - set(_KEYS):
        raise ValueError(f"a range of commits has no key {key!r}. {suggest(key, _KEYS)}")
    texts = {key: value for key, value in ({"to": "HEAD"} | given).items() if isinstance(value, str) and value}
    for key in (key for key in _KEYS if key not in texts):
        raise ValueError(f"the range's `{key}` is missing. {_EXAMPLE}")
    if not os.path.isdir(repository := HostPath(texts["git"], folder).on()):
        raise ValueError(f"there is no folder {repository}. Give a clone on this machine.")
    _git(repository, "rev-parse", "--git-dir")
    first, last = (_commit(repository, texts[key]) for key in ("from", "to"))
    if _git(repository, "rev-list", "--max-count=1", f"{last}..{first}"):
        raise ValueError(f"{texts['from']!r} is not in the history of {texts['to']!r}. `from` is the older, good end.")
    listing = ("log", "--first-parent", "--no-show-signature", "--encoding=UTF-8", "--format=%H %s", "-z")
    later = _git(repository, *listing, f"--max-count={MAX_COMMITS}", f"{first}..{last}", "--")
    entries = (later + _git(repository, *listing, "--max-count=1", first, "--")).split("\0")[:-1]
    found = {commit: one_line(subject, MAX_SUBJECT_CHARS) for commit, _, subject in (e.partition(" ") for e in entries)}
    if len(found) > MAX_COMMITS:
        raise ValueError(f"there are over {MAX_COMMITS:,} commits, which is the limit. Give a later `from`.")
    return dict(reversed(found.items()))


def _commit(repository: str, name: str) -> str:
    try:
        return _git(repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
    except ValueError:
        raise ValueError(f"{repository} has no commit, tag or branch {name!r}. Fetch it, or mend the name.") from None


def _git(repository: str, *arguments: str) -> str:
    # Inside a git hook these variables are set, and would point git at another repository.
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    argv = ["git", "-C", repository, "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(argv, env=env, capture_output=True, stdin=subprocess.DEVNULL, timeout=_LIMIT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ValueError(f"git did not run: {error}") from None
    if done.returncode:
        raise ValueError(f"git cannot read {repository}: {one_line(done.stderr.decode(errors='replace'), 300)}")
    return done.stdout.decode(errors="replace")
