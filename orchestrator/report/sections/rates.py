"""Failure rates and speeds that differ along an axis, in words."""

import math
from collections.abc import Sequence

from orchestrator.analysis.axis_rates import RateDifference
from orchestrator.analysis.firmware_speeds import SpeedDifference
from orchestrator.model.plural import count
from orchestrator.model.words import point
from orchestrator.report.sections.section import Section


def times(ratio: float) -> str:
    return f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}"


def ratio_words(ratio: float, low: float, high: float) -> str:
    """Return the ratio of two rates in words, such as "8 times as often (95%: 3.1 to 21)"."""
    if math.isinf(ratio):
        return f"at least {times(low)} times as often (95%)"
    if ratio == 0:
        return f"at most {times(high)} times as often (95%)"
    return f"{times(ratio)} times as often (95%: {times(low)} to {times(high)})"


def difference_sentence(found: RateDifference) -> str:
    better, worse = (point({found.axis: value}, [found.axis]) for value in (found.better, found.worse))
    where = f"on {found.where['board']}"
    if held := point(found.where, [key for key in found.where if key != "board"]):
        where += f" at {held}"
    subject = f"Firmware {better}" if found.axis == "firmware" else better
    verb = "hangs" if found.all_hangs else "fails"
    if found.failures_better:
        interval = f"95%: {times(found.ratio_low)} to {times(found.ratio_high)}"
        return f"{subject} {verb} {times(found.ratio)} times less than {worse} {where} ({interval})."
    return (
        f"{subject} never {'hung' if found.all_hangs else 'failed'} {where}, and {worse} did {found.failures_worse:,} "
        f"time{'s' if found.failures_worse > 1 else ''}: a rate at least {times(found.ratio_low)} times lower (95%)."
    )


def rate_section(differences: Sequence[RateDifference]) -> Section:
    footnote = "For the work that each did, on the same devices. The number of comparisons is allowed for."
    return Section("Failure rates that differ", list(map(difference_sentence, differences)), footnote=footnote)


def speed_sentence(found: SpeedDifference) -> str:
    size = f"{1 - found.ratio:.0%} slower" if found.ratio < 1 else f"{found.ratio - 1:.0%} worse"
    text = f"Firmware {found.worse} is {size} than {found.better} on {found.board}: {found.metric} of {found.workload}"
    if found.points_differing < found.points:
        most = point(found.where, list(found.where))
        text += f" at {found.points_differing:,} of {found.points:,} points, most at {most}"
    return f"{text}, on {count(found.devices, 'device')}."


def speeds_section(differences: Sequence[SpeedDifference]) -> Section:
    return Section("Speeds that differ", list(map(speed_sentence, differences)), footnote="Each device against itself.")
