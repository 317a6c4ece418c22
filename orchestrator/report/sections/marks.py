"""The short marks by which a table shows statuses."""

from collections import Counter
from collections.abc import Iterable, Mapping

from orchestrator.judge.safe.untested import LEFT_OUT
from orchestrator.model.status import BLAMED, NO_VERDICT, Status

# The gravest first.
LETTERS: dict[str, str] = {Status.MISMATCH: "M", Status.HUNG: "H", Status.CRASHED: "C", Status.FLAKY: "F"}
_MARKS: dict[str, str] = {
    **LETTERS,
    BLAMED: "!",
    Status.INFERRED_FAIL: "(x)",
    **dict.fromkeys(NO_VERDICT, "?"),
    Status.PASSED: "ok",
    Status.INFERRED_PASS: "(ok)",
    **dict.fromkeys(LEFT_OUT, "out"),
    Status.UNSUPPORTED: "-",
}
_MEANINGS = {
    "ok": "passed",
    "(ok)": "inferred to pass, not run in full",
    **{letter: str(status) for status, letter in LETTERS.items()},
    "!": "it ran to its end, but showed a fault, such as an odd output",
    "(x)": "inferred to fail, not run in full",
    "?": "no verdict",
    "out": "left out, so not tested",
    "-": "unsupported",
}


def tally(statuses: Counter[str]) -> str:
    """Return marks with counts, such as "C 1/8 ? 7/8".

    Passes are left out if there is a failure or a gap beside them.
    """
    marks = Counter(dict.fromkeys(_MARKS.values(), 0))
    for status, amount in statuses.items():
        marks[_MARKS[status]] += amount
    found, total = list(+marks), statuses.total()
    if not found:
        return ""
    if total == 1 or (len(found) == 1 and found[0] not in (*LETTERS.values(), "!", "?")):
        return found[0]
    passes = ("ok", "(ok)")
    return " ".join(f"{mark} {marks[mark]}/{total}" for mark in found if mark not in passes or found[0] in passes)


def legend(entries: Iterable[str], drawn_as: Mapping[str, str] | None = None) -> str:
    """Return a legend of the marks that these entries use, and of no others."""
    words = dict.fromkeys(word for entry in entries for word in entry.split(" "))
    notes = [f"{(drawn_as or {}).get(mark, mark)}: {text}." for mark, text in _MEANINGS.items() if mark in words]
    if share := next((word for word in words if "/" in word), None):
        notes.append(f"{share}: {share.replace('/', ' of its ')} cells.")
    return " ".join(notes)


def gravest(statuses: Counter[str]) -> str:
    """Return the one mark that stands for all these cells. A cell that ran in full counts before an inferred one."""
    marks = {_MARKS[status] for status in statuses}
    return next((mark for mark in _MARKS.values() if mark in marks), "")
