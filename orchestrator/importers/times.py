"""A table's column of times, as people write them."""

import re
import warnings
from collections.abc import Sequence

import pandas as pd

from orchestrator.importers.numbers import NumberError

_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_EIGHT_DIGITS = re.compile(r"\d{8}")
_PAUSES_S = (6 * 3600, 3600, 600, 60, 10)
_LONGEST_ROUND_S = 12 * 3600
_YEAR_LAST = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d{2})\b")
_HAS_A_YEAR = re.compile(r"\d{4}|[a-z]{3}-\d\d\b", re.IGNORECASE)
_ADVICE = "Write times as 2026-03-31 or 2026-03-31 02:00, or number the days."


def parse_times(texts: Sequence[str]) -> "pd.Series[float] | pd.Series[pd.Timestamp]":
    """Parse a column of times. Plain numbers stay numbers, and a time with no zone is taken as UTC."""
    distinct = list(dict.fromkeys(texts))
    if all(map(_NUMBER.fullmatch, distinct)) and not all(map(_EIGHT_DIGITS.fullmatch, distinct)):
        return pd.Series(texts).str.replace(",", ".").astype(float)
    day_first = _day_comes_first(texts, distinct)
    times = {}
    for text in distinct:
        try:
            if not (_YEAR_LAST.match(text) or _HAS_A_YEAR.search(text)) or (
                _NUMBER.fullmatch(text) and not _EIGHT_DIGITS.fullmatch(text)
            ):
                raise ValueError
            with warnings.catch_warnings(action="ignore"):
                first = day_first and bool(_YEAR_LAST.match(text))
                times[text] = pd.to_datetime(
                    text, format="%Y%m%d" if text.isdecimal() else "mixed", dayfirst=first, utc=True
                ).as_unit("us")
        except (ValueError, OverflowError):
            raise NumberError(texts.index(text), f"{text!r:.60} is no date with a year. {_ADVICE}") from None
    return pd.Series(texts).map(times)


def in_rounds(times: "pd.Series[pd.Timestamp]") -> "pd.Series[pd.Timestamp]":
    """Where rows come in bursts with longer pauses between, give each row the time at which its burst began."""
    distinct = times.drop_duplicates().sort_values()
    gaps_s = distinct.diff().dt.total_seconds()
    for pause_s in _PAUSES_S:
        begins = distinct.groupby((pauses := gaps_s >= pause_s).cumsum()).transform("first")
        if pauses.any() and (distinct - begins).dt.total_seconds().max() < min(_LONGEST_ROUND_S, gaps_s[pauses].min()):
            return times.map(begins.set_axis(distinct))
    return times


def _day_comes_first(texts: Sequence[str], distinct: Sequence[str]) -> bool:
    dates = [match for text in distinct if (match := _YEAR_LAST.match(text))]
    short = [each for each in dates if len(each[4]) == 2]
    if len({each[4] for each in short}) > len({each[1] for each in short}):
        raise NumberError(texts.index(short[0].string), f"{short[0][0]!r} may have the year first or last. {_ADVICE}")
    day_first = next((each for each in dates if int(each[1]) > 12 or each[2] == "."), None)
    month_first = next((each for each in dates if int(each[3]) > 12), None)
    if day_first and month_first:
        raise NumberError(
            texts.index(month_first.string),
            f"{month_first[0]!r} and {day_first[0]!r} can't both have the day first. {_ADVICE}",
        )
    if not (day_first or month_first) and (doubtful := next((e for e in dates if int(e[1]) != int(e[3])), None)):
        raise NumberError(
            texts.index(doubtful.string), f"{doubtful[0]!r} may have the day or the month first. {_ADVICE}"
        )
    return bool(day_first)
