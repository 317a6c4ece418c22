"""`outliers`: the slow devices of one run or table, under rules given on the spot."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd
from rich.console import Console

from orchestrator.analysis.axes import Row, records
from orchestrator.analysis.links import SLOW, UNDECIDED, WORST_FIRST, SlowPart, link_values
from orchestrator.judge.link_text import figures_of, slow_part_sentence
from orchestrator.judge.pair_ranking import RankedPairs
from orchestrator.judge.ranking import Ranking
from orchestrator.model.plural import count
from orchestrator.model.words import listing, natural, number
from orchestrator.report.formats import terminal
from orchestrator.report.formats.json import outlier_records
from orchestrator.report.sections import slowness
from orchestrator.report.sections.section import Section, TextTable, cut_all

POINTS = 100


def print_outliers(found: Ranking, console: Console) -> None:
    outliers = found.outliers
    sentences, points = [_pair_headline(found.pairs)] if found.pairs else [], _pair_points(found.pairs)
    sections = list(map(_pair_section, found.pairs))
    if len(outliers):
        sentences.append(slowness.speed_sentence(outliers))
        points += slowness.speed_section(outliers, found.axes).points
        sections += _metric_sections(outliers)
    sentence = " ".join(filter(None, sentences)) or "No speeds were measured, so there is nothing to judge."
    terminal.print_paragraph(console, sentence, terminal.HEADLINE_STYLES[found.exit_code])
    terminal.print_sections(console, cut_all([Section("Findings", points), *sections], POINTS))


def ranking_records(found: Ranking) -> list[Row]:
    of_pairs = [row for ranked in found.pairs for row in ranked.rows]
    return of_pairs + (outlier_records(found.outliers) if len(found.outliers) else [])


def _by_part(ranked: Sequence[RankedPairs]) -> list[list[tuple[SlowPart, RankedPairs]]]:
    """Group the slow parts, the worst first, so that each part is one finding however many metrics show it."""
    found = defaultdict(list)
    shown = ((part, each) for each in ranked for part in each.parts)
    for part, each in sorted(shown, key=lambda item: WORST_FIRST.index(item[0].verdict)):
        found[part.members, each.measured.setting].append((part, each))
    return list(found.values())


def _all_fall_short(ranked: RankedPairs) -> bool:
    """Return whether every pair is slow, as under a floor that no link reaches.

    That is said once, not for each pair.
    """
    links = link_values(ranked.measured.pairs, ranked.measured.better)
    return 1 < len(links) == sum(part.verdict == UNDECIDED for part in ranked.parts)


def _pair_headline(ranked: Sequence[RankedPairs]) -> str:
    links = {link for each in ranked for link in link_values(each.measured.pairs, each.measured.better)}
    among = f"{count(len(links), 'pair')} of {count(len({end for link in links for end in link}), 'member')}"
    named = defaultdict(list)
    for (part, _), *_ in _by_part(ranked):
        noun = "member" if len(part.members) == 1 else "pair" if part.verdict == UNDECIDED else "link"
        named[SLOW if noun == "pair" else part.verdict, noun].append(part)
    if named:
        counts = (count(len(parts), " ".join(words)) for words, parts in named.items())
        return f"Among {among}: {listing(counts, len(named))}."
    if any(row["verdict"] == "ok" for each in ranked for row in each.rows):
        return f"Nothing stands out among {among}. Only --floor or --baseline shows whether all are slow alike."
    return "No pair has another to be compared with. Give --floor or --baseline." if links else "No pair was measured."


def _pair_points(ranked: Sequence[RankedPairs]) -> list[str]:
    whole = [each for each in ranked if _all_fall_short(each)]
    points = [
        f"All {len(each.parts)} pairs are slow, so look at what they share. "
        f"For {' and '.join(each.parts[0].members)}: {figures_of(each.parts[0], each.measured.name)}."
        for each in whole
    ]
    for (part, first), *others in _by_part([each for each in ranked if each not in whole]):
        also = f" It also shows in {listing(each.measured.metric for _, each in others)}." if others else ""
        points.append(f"{slow_part_sentence(part, first.measured.name)}.{also}")
    return points


def _pair_section(ranked: RankedPairs) -> Section:
    figures = ["value", "reference", "ratio"]
    rows = [
        [
            " with ".join(row["members"]),
            row["verdict"],
            number(row["value"]),
            number(row["reference"]),
            "-" if row["ratio"] is None else f"{row['ratio']:.3f}",
            row["reference_kind"] or "-",
        ]
        for row in ranked.rows
    ]
    table = TextTable(["part", "verdict", *figures, "against"], rows, figures).without_empty_columns()
    return Section(f"{ranked.measured.name}, {ranked.measured.better} is better", [], table)


def _metric_sections(outliers: pd.DataFrame) -> list[Section]:
    """Return a table for each metric, with a row for each device at its worst point."""
    ranked = outliers.assign(
        _name=slowness.device_names(outliers),
        _rank=outliers["verdict"].map({verdict.value: rank for rank, verdict in enumerate(slowness.WORST_FIRST)}),
        _merit=outliers["ratio"].where(outliers["better"] == "higher", -outliers["ratio"]),
    )
    figures = ["value", "reference", "ratio", "peers"]
    sections = []
    for (metric, better), found in ranked.groupby(["metric", "better"], sort=False):
        worst = records(found.sort_values(["_rank", "_merit"], kind="stable").drop_duplicates("_name"))
        rows = [
            [
                row["_name"],
                row["board"] or "-",
                row["verdict"],
                number(row["value"]),
                number(row["reference"]),
                "-" if row["ratio"] is None else f"{row['ratio']:.3f}",
                str(row["peers"]),
                row["reference_kind"] or "-",
            ]
            for row in sorted(worst, key=lambda row: (row["_rank"], natural(row["_name"])))
        ]
        table = TextTable(["device", "board", "verdict", *figures, "against"], rows, figures)
        footnote = "Each device at its worst point. --json gives them all." if len(found) > len(rows) else ""
        sections.append(Section(f"{metric}, {better} is better", [], table.without_empty_columns(), footnote))
    return sections
