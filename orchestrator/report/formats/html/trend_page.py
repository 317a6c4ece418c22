"""The page of `trend`: its sentences, and a plot of each device's past."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from orchestrator.analysis.trend import FAILURES, Trend
from orchestrator.model.errors import ExitCode
from orchestrator.model.words import printable
from orchestrator.report.formats.html.charts import MAX_SERIES, Curve, LineChart, Tick, place, scale
from orchestrator.report.formats.html.environment import template
from orchestrator.report.sections.section import Section

MAX_CHARTS = 120
MAX_POINTS = 400  # of a line: its newest
When = Callable[[float], str | float]


def trend_page(
    headline: str,
    code: ExitCode,
    notes: Sequence[str],
    sections: Sequence[Section],
    trends: Sequence[Trend],
    when: When,
) -> str:
    groups = list(_groups(trends))
    charts = [_chart(group, when) for group in groups[:MAX_CHARTS]]
    return printable(
        template("trend.html").render(
            headline=headline,
            verdict=code.name.lower(),
            notes=notes,
            sections=sections,
            charts=charts,
            more=len(groups) - len(charts),
        )
    )


def _groups(trends: Sequence[Trend]) -> Iterator[Sequence[Trend]]:
    """Yield the trends of each plot. A trend that has moved gets a plot of its own, and the others share plots."""
    quiet = defaultdict(list)
    for trend in trends:
        if trend.move or trend.earlier:
            yield [trend]
        else:
            quiet[trend.board, trend.metric].append(trend)
    for alike in quiet.values():
        yield from (alike[first : first + MAX_SERIES] for first in range(0, len(alike), MAX_SERIES))


def _chart(trends: Sequence[Trend], when: When) -> LineChart:
    first, lines = trends[0], [(trend.orders[-MAX_POINTS:], trend.shares[-MAX_POINTS:]) for trend in trends]
    orders, shares = (np.concatenate(each) for each in zip(*lines, strict=True))
    orders, failures = np.unique(orders), first.metric == FAILURES and not first.points
    margin = max(1, orders[-1] - orders[0]) / 8  # room for the dates
    x_scale = [orders[0] - margin, orders[-1] + margin]
    y_scale = scale(0, max(0.05, shares.max())) if failures else scale(min(0.98, shares.min()), max(1.02, shares.max()))
    series = []
    for style, (trend, line) in enumerate(zip(trends, lines, strict=True)):
        marked = {line[0][-1], *(move.since for move in trend.earlier)}
        points = [
            (place(x, x_scale), place(y, y_scale), f"{y:.1%} at {when(x)}" if x in marked else "")
            for x, y in zip(*line, strict=True)
        ]
        series.append(Curve(f"{trend.device} ({trend.verdict})", style, points))
    return LineChart(
        first.board or "",
        "attempts that failed, but for known cells" if failures else f"{first.metric}, as a share of its first values",
        "time",
        series,
        [Tick(place(order, x_scale), str(when(order))[:10]) for order in dict.fromkeys(orders[[0, -1]])],
        [Tick(place(share, y_scale), f"{round(100 * share, 1):g}%") for share in y_scale],
        place(first.move.since, x_scale) if first.move else None,
        note=f"A line has its newest {MAX_POINTS} points." if any(len(t.orders) > MAX_POINTS for t in trends) else "",
    )
