"""Guesses from a metric's name and unit whether higher or lower is better, where the user has not said."""

import re

from orchestrator.model.experiment import Better

_TIME_UNITS = "[mun\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]?s(?:ecs?)?|(?:milli|micro|nano)?seconds?"
_UNIT_OF_TIME = re.compile(f"{_TIME_UNITS}|min|h")
_WORD_FOR_TIME = re.compile(f"{_TIME_UNITS}|latency|lat|duration|elapsed|(?:run|wall)?time|wall|delay")
_WORD_FOR_ERRORS = re.compile("errors?|errs|failures|faults|mismatch(?:es)?|retries|replays")
_WORD_FOR_HEAT = re.compile("temp|temperature")
_PERCENTILE = re.compile(r"p(?:50|9\d+)", re.IGNORECASE)
_WORD_FOR_SPEED = re.compile(r"[kmgt]?(?:bps|flops?|i?ops|hz|i?b|bytes|bits)|fps|tps|factor|speed(?:up)?|bw|bandwidth")


def is_time(metric: str, unit: str = "") -> bool:
    """Return whether the metric is a time, judging by its name and by the `unit` printed after its value."""
    if _UNIT_OF_TIME.fullmatch(unit):
        return True
    is_named = _name_contains(metric, _WORD_FOR_TIME) or bool(_PERCENTILE.fullmatch(metric))
    return "/" not in unit and is_named and not _name_contains(metric, _WORD_FOR_SPEED)


def counts_errors(metric: str) -> bool:
    return _name_contains(metric, _WORD_FOR_ERRORS)


def is_speed(metric: str) -> bool:
    """Return whether the metric's name says that it is a speed or a time.

    A test also records numbers such as a seed, which must never be ranked.
    """
    is_rate = re.search(r"/|(?<![a-z])(per|throughput|rate|score|perf|performance)(?![a-z])", metric.casefold())
    return bool(is_rate or is_time(metric) or _name_contains(metric, _WORD_FOR_SPEED))


def inferred_better(metric: str, unit: str = "") -> Better:
    if _name_contains(metric, _WORD_FOR_HEAT):  # temperature is not a speed, and healthy devices differ widely in it
        return "none"
    return "lower" if is_time(metric, unit) or counts_errors(metric) else "higher"


def _name_contains(metric: str, words: re.Pattern[str]) -> bool:
    """Return whether one of `words` is in the metric's name, before any "per" or "/".

    So `ms_per_token` is a time, and `tokens_per_s` is not.
    """
    found = re.findall(r"[^\W\d_]+|/", metric.casefold())
    head = next((found[:place] for place, word in enumerate(found) if word in ("per", "/")), found)
    # A bare "s" at the end may be all that is left of a "per second", as in `tok_s`.
    ends_in_seconds = head == found and len(head) > 1 and head[-1] in ("s", "sec")
    return any(map(words.fullmatch, head[:-1] if ends_in_seconds else head))
