"""`trend`: each device against its own past, and what changed when it moved."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console

from orchestrator.analysis.axes import Row
from orchestrator.analysis.trend import FAILURES, ORDER, Course, Move, Trend
from orchestrator.importers.table_layout import TEMPERATURE
from orchestrator.judge.speed_text import flagged_sentence
from orchestrator.judge.trends import Trends
from orchestrator.model.plural import count
from orchestrator.model.words import listing, point
from orchestrator.report.formats import terminal
from orchestrator.report.formats.html.trend_page import trend_page
from orchestrator.report.sections.rates import ratio_words
from orchestrator.report.sections.section import Section, cut_all

WARMER_C = 5  # a smaller change of temperature is not named
FROM_ZERO = 1e6  # a ratio above this is worded as "up from zero"
POINTS = 30
_SCOPES = {
    "fleet": "Its whole fleet moved",
    "host": "Its host's other devices moved too, and the rest did not",
    "device": "Its peers did not follow",
}


@dataclass(frozen=True)
class TrendReport(Trends):
    """The trends, with the methods that put them into words."""

    @property
    def notes(self) -> list[str]:
        simulated = ["SIMULATED: these results come from a model, not from hardware."] if self.past.simulated else []
        return [*simulated, *self.past.notes]

    def as_records(self) -> list[Row]:
        return [self._record(trend) for trend in self.trends]

    def headline(self) -> str:
        worst = {trend.device: trend.verdict for trend in reversed(self.trends)}
        counts = Counter(worst.values())
        parts = [f"{counts[verdict]:,} {verdict}" for verdict in Course if counts[verdict]]
        of = (
            f" in {self.past.runs[-1].path}, the newest of {count(len(self.past.runs), 'run')}"
            if self.past.runs
            else ""
        )
        if not worst:
            return "Nothing was measured."
        remarks = {
            "Still slow": [t.device for t in self.trends if (t.lasting or t.behind) and t.verdict is not Course.SLOWER],
            "Vanished": [t.device for t in self.trends if t.vanished],
        }
        said = "".join(f" {remark}: {listing(devices)}." for remark, devices in remarks.items() if devices)
        return f"{count(len(worst), 'device')}{of}: {listing(parts, 9)}.{said}"

    def sections(self) -> list[Section]:
        now = [(trend, trend.move) for trend in self.trends if trend.move]
        earlier = sorted(((t, move) for t in self.trends for move in t.earlier), key=lambda pair: -pair[1].since)
        lasting = [(trend, trend.lasting) for trend in self.trends if trend.lasting]
        behind = [t for t in self.trends if t.behind and not t.lasting and t.verdict is not Course.SLOWER]
        assessed = {trend.device for trend in self.trends if trend.verdict is not Course.UNASSESSED}
        unassessed = {trend.device: trend.absent for trend in self.trends if trend.device not in assessed}
        reasons = {True: "no newest value", False: "too short or too unsteady a past"}
        unassessed_points = [
            f"{listing((device for device, absent in unassessed.items() if absent == kind), 12)}: {reasons[kind]}."
            for kind in dict.fromkeys(unassessed.values())
        ]
        limits = sorted(trend.threshold for trend in self.trends if trend.verdict is Course.STEADY and trend.threshold)
        steady = []
        if limits:
            sizes = listing((f"{limit:.1%}" for limit in (limits[0], limits[-1])), joint="to")
            steady = [f"At their scatter, one measurement shows a step of {sizes}."]
        return [
            Section("Now", list(self._sentences(now, "since"))),
            Section("Still slow", [*self._sentences(lasting, "since"), *map(self._behind, behind)]),
            Section("Earlier changes", list(self._sentences(earlier, "from"))),
            Section("Steady", steady),
            Section("Unassessed", unassessed_points),
        ]

    def _behind(self, trend: Trend) -> str:
        assert trend.behind
        return f"{trend.device}: {flagged_sentence(trend.behind, self.past.axes)}."

    def _record(self, trend: Trend) -> Row:
        rise = self.rises.get(trend.device) if trend.metric == FAILURES and trend.move else None
        return {
            "device": trend.device,
            "board": trend.board,
            "metric": trend.metric,
            **self._of_move(trend, trend.move),
            "ratio_low": rise and rise.rates["rate_ratio_low"],
            "threshold": trend.threshold and round(trend.threshold, 4),
            "points": trend.points,
            "points_moved": trend.points_moved,
            "newest": self.past.when(trend.orders[-1]),
            "simulated": self.past.simulated,
            "still_slow": self._still_slow(trend),
            "vanished": trend.vanished,
            "changes": [self._of_move(trend, move) | {"once": move.once} for move in trend.earlier],
        }

    def _still_slow(self, trend: Trend) -> Row | None:
        if move := trend.lasting:
            return {"against": "its_past", "ratio": move.ratio, "since": self.past.when(move.since)}
        return trend.behind and {
            "against": trend.behind["reference_kind"],
            "ratio": trend.behind["ratio"],
            "since": None,
        }

    def _of_move(self, trend: Trend, move: Move | None) -> Row:
        return {
            "verdict": move.verdict if move else trend.verdict,
            "since": move and self.past.when(move.since),
            "run_id": self.past.runs[int(move.since)].facts.run_id if move and self.past.runs else None,
            "ratio": move.ratio if move else trend.ratio,
            "point": move and move.point,
            "scope": move and move.scope,
            "peers_ratio": move and move.peers_ratio,
            "changed": self._changed(trend.device, move) if move else [],
        }

    def _changed(self, device: str, move: Move) -> list[Row]:
        before, found = self.past.conditions(device, move.last_before), {}
        for after in (self.past.conditions(device, order) for order in (move.since, move.until)):
            for name, value in ((n, v) for n, v in after.items() if v is not None and before.get(n) not in (None, v)):
                if isinstance(name, tuple):  # the key is a part of a workload's definition
                    if move.point.get("workload", name[0]) == name[0]:
                        found[name] = {"name": f"{name[1]} of {name[0]}", "before": None, "after": None}
                elif name != TEMPERATURE or abs(value - before[name]) >= WARMER_C:
                    found[name] = {"name": name, "before": before[name], "after": value}
        return list(found.values())

    def _sentences(self, moves: Sequence[tuple[Trend, Move]], word: str) -> Iterator[str]:
        """Yield a sentence for each move. A move of a whole fleet or host is said only once."""
        alike = defaultdict(list)
        for trend, move in moves:
            host = self.past.conditions(trend.device, move.since).get("host")
            who = {"fleet": trend.board, "host": host}.get(move.scope or "", trend.device)
            alike[move.scope, who, trend.metric, move.verdict, move.since, move.once].append((trend, move))
        for found in alike.values():
            trend, move = sorted(found, key=lambda pair: pair[1].ratio)[len(found) // 2]
            when = str(self.past.when(move.since)).replace("T", " ").replace("+00:00", " UTC")
            when += f" ({self.past.runs[int(move.since)].path})" if self.past.runs else ""
            names = listing((each.device for each, _ in found), 6)
            parts = [f"{names}: {move.verdict} {'only on' if move.once else word} {when}, {self._size(trend, move)}"]
            if move.scope:
                parts.append(f"{_SCOPES[move.scope]} (their median: {(move.peers_ratio or 0) - 1:+.1%})")
            changes = dict.fromkeys(
                _change(each) for trend, move in found for each in self._changed(trend.device, move)
            )
            yield ". ".join([*parts, *([f"Changed then: {listing(changes, 6)}"] if changes else [])]) + "."

    def _size(self, trend: Trend, move: Move) -> str:
        where = f" at {point(move.point, list(move.point))}" if move.point else ""
        if move.verdict is Course.FLAKIER:
            rates = self.rises[trend.device].rates
            sizes = (rates[f"rate_ratio{end}"] for end in ("", "_low", "_high"))
            return f"with {count(int(rates['failures_b']), 'failure')}{where}: {ratio_words(*sizes)} as before"
        if move is trend.move and trend.points > 1:
            where += (
                f" ({trend.points_moved:,} of {trend.points:,} points show it)"
                if move.point
                else f" over its {trend.points:,} points"
            )
        if move is trend.move and trend.orders[-1] < self.past.speeds[ORDER].max():
            where += f", last measured {self.past.when(trend.orders[-1])}"
        return f"{trend.metric} {'up from zero' if move.ratio > FROM_ZERO else f'{move.ratio - 1:+.1%}'}{where}"


def _change(change: Row) -> str:
    name, before, after = change.values()
    if name == TEMPERATURE:
        return f"{before:.0f} C to {after:.0f} C"
    return str(name) if after is None else f"{name} {before} to {after}"


def print_trends(report: TrendReport, console: Console) -> None:
    terminal.print_paragraph(console, report.headline(), terminal.HEADLINE_STYLES[report.exit_code])
    terminal.print_sections(console, cut_all(report.sections(), POINTS))


def trends_html(report: TrendReport) -> str:
    sections = cut_all(report.sections(), 10 * POINTS)
    return trend_page(report.headline(), report.exit_code, report.notes, sections, report.trends, report.past.when)
