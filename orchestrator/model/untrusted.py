"""Cleans what a workload reports, in this one place, so that it is safe to store, to add up and to print."""

import re
from dataclasses import replace

from orchestrator.model.cell import Outcome

MAX_COUNT = 2**62
MAX_CHIP = 2**31 - 1
MAX_TEXT_CHARS = 4000
# Far beyond any measurement, and far enough inside a float that no sum, product or ratio of two leaves it.
LARGEST, SMALLEST = 1e100, 1e-100
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
# Controls, and the marks that reverse the direction of text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NO_CHARACTERS = re.compile("[\ud800-\udfff\ufffe\uffff]")


def plain_text(text: str) -> str:
    """Return the text without escape codes or control characters other than newline and tab, fit for UTF-8."""
    if text.isprintable():
        return text
    return _NO_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", _CONTROLS.sub(" ", without_escapes(text)))


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text) if "\x1b" in text else text


def measured(value: float) -> float | None:
    """Return a usable measurement: None if the value is NaN or absurdly large, and 0 if it is absurdly small."""
    return None if not abs(value) <= LARGEST else value if abs(value) >= SMALLEST else 0.0


def chip_or_none(chip: int | None) -> int | None:
    return int(chip) if chip is not None and abs(chip) <= MAX_CHIP else None


def checked(outcome: Outcome) -> Outcome:
    """Return the outcome with its texts cleaned and cut short, and with impossible values and chips dropped.

    This is applied to new outcomes, and to those that an earlier release stored unchecked.
    """
    sound = all(
        (SMALLEST <= abs(m.value) <= LARGEST or m.value == 0) and abs(m.chip or 0) <= MAX_CHIP and _is_plain(m.metric)
        for m in outcome.measurements
    )
    sound = sound and all(map(_is_plain, (outcome.reason or "", *outcome.notes, *outcome.notes.values())))
    if sound and not outcome.faulty_chips:
        return outcome
    return replace(
        outcome,
        reason=outcome.reason and _short(outcome.reason),
        measurements=tuple(
            replace(m, metric=_short(m.metric), value=value, chip=chip_or_none(m.chip))
            for m in outcome.measurements
            if (value := measured(m.value)) is not None
        ),
        faulty_chips=tuple(chip for chip in map(chip_or_none, outcome.faulty_chips) if chip is not None),
        notes={_short(name): _short(text) for name, text in outcome.notes.items()},
    )


def _is_plain(text: str) -> bool:
    return len(text) <= MAX_TEXT_CHARS and text.isprintable()


def _short(text: str) -> str:
    return plain_text(text[:MAX_TEXT_CHARS])
