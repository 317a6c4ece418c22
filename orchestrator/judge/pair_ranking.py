"""`outliers` on a matrix or a table of pairs."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.analysis.axes import Row
from orchestrator.analysis.links import SUSPECT, UNDECIDED, SlowPart, link_of, link_paths, link_values, rank_pairs
from orchestrator.analysis.outliers import Verdict
from orchestrator.analysis.speeds import UNNAMED_METRIC
from orchestrator.importers.pair_set import PairSet
from orchestrator.judge.link_text import slow_part_sentence
from orchestrator.model.experiment import OutlierRules
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.words import natural


@dataclass(frozen=True)
class RankedPairs:
    measured: PairSet
    parts: list[SlowPart]
    rows: list[Row]  # one for each member, and one for each link that is named

    def findings(self) -> list[Finding]:
        found = [Finding(_kind(part), slow_part_sentence(part, self.measured.name)) for part in self.parts]
        if any(row["verdict"] == Verdict.NO_DATA for row in self.rows):
            found.append(Finding(Kind.LIMIT_UNCHECKED, "Not every member was measured"))
        return found


def _kind(part: SlowPart) -> Kind:
    """Return the kind of finding for a part.

    An undecided pair is slow either way, but an undecided member may be sound.
    """
    if part.verdict == UNDECIDED and len(part.members) == 1:
        return Kind.LIMIT_UNCHECKED
    return Kind.SUSPECT if part.verdict == SUSPECT else Kind.SLOW


def earlier(measured: PairSet, ours: Sequence[PairSet], theirs: Sequence[PairSet]) -> PairSet | None:
    """Return the baseline's set of the same metric and setting, if the two have a link in common.

    If each side has only one metric, and either has no name, those two match.
    """
    like = [
        each
        for each in theirs
        if each.setting in (measured.setting, "")
        and (
            each.metric.casefold() == measured.metric.casefold()
            or (len(ours) == len(theirs) == 1 and UNNAMED_METRIC in (each.metric, measured.metric))
        )
    ]
    links = {link_of(pair.a, pair.b) for pair in measured.pairs}
    return next((each for each in like if any(p.value and link_of(p.a, p.b) in links for p in each.pairs)), None)


def rank_set(
    measured: PairSet, shares: Mapping[str, Any], floor: float | None, baseline: PairSet | None
) -> RankedPairs:
    if floor is None and not any(pair.value for pair in measured.pairs):  # all zero: nothing was measured
        measured = replace(measured, pairs=[])
    rules = replace(OutlierRules(), **{**measured.shares, **shares})
    parts = rank_pairs(measured.pairs, measured.better, rules, floor, baseline.pairs if baseline else ())
    return RankedPairs(measured, parts, _rows(measured, parts, has_limit=floor is not None or baseline is not None))


def _rows(measured: PairSet, parts: Sequence[SlowPart], has_limit: bool) -> list[Row]:
    values, paths = link_values(measured.pairs, measured.better), link_paths(measured.pairs)
    classes, own = defaultdict(list), defaultdict(list)
    for link in values:
        classes[paths.get(link)].append(link)
        for member in link:
            own[member].append(link)
    compared = {link for links in classes.values() if has_limit or len(links) > 1 for link in links}
    sound = compared.difference(*(part.pairs for part in parts if part.verdict != SUSPECT))

    def row(members: Sequence[str], verdict: str, value: float | None, part: SlowPart | None = None) -> Row:
        return {
            "device": None if len(members) > 1 else members[0],
            "metric": measured.metric,
            "value": value,
            "reference": part and part.reference,
            "reference_kind": part and part.reference_kind,
            "ratio": part.value / part.reference if part and part.reference else None,
            "peers": len(own),
            "verdict": verdict,
            "better": measured.better,
            "setting": measured.setting or None,
            "members": list(members),
            "pairs": [list(pair) for pair in part.pairs] if part else [],
        }

    rows = [row(part.members, part.verdict, part.value, part) for part in parts]
    for member in sorted(set(measured.members).difference(each["device"] for each in rows), key=natural):
        if not (links := own.get(member)):
            rows.append(row([member], Verdict.NO_DATA.value, None))
        else:
            verdict = Verdict.UNASSESSED if sound.isdisjoint(links) else Verdict.OK
            usable = [link for link in links if link in sound] or links
            rows.append(row([member], verdict.value, statistics.median(values[link] for link in usable)))
    return rows
