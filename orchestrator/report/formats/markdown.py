"""A report to paste into an issue."""

import re
from collections.abc import Iterable, Sequence

from orchestrator.judge.findings import Findings
from orchestrator.model.words import one_line, printable
from orchestrator.report.sections import summary
from orchestrator.report.sections.commands import next_steps
from orchestrator.report.sections.overview import apart, overview
from orchestrator.report.sections.section import Section, cut_all
from orchestrator.results.missing import MISSING
from orchestrator.results.run import Run

POINTS = 20  # keeps a report well under the 65,536 characters of a GitHub comment
MAX_TABLE_CHARS = 30_000
# An underscore inside a word is no emphasis, so lm_head stays as it is.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?=.)|(?<=^\d)[.)](?= )")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_REFERENCE = re.compile(r"[@#](?=\w)|^#")


def as_text(text: str) -> str:
    escaped = _MARKUP.sub(lambda match: "\\" + match[0], one_line(text)).translate(_ENTITIES)
    # No escape stops GitHub from notifying @name or linking #2. An invisible character does.
    return _REFERENCE.sub(lambda match: match[0] + "&#8203;", escaped)


def _row(entries: Iterable[str]) -> str:
    return f"| {' | '.join(entries)} |"


def _section(section: Section) -> list[str]:
    blocks = [f"### {as_text(section.title)}"]
    if (table := section.table) and table.rows:
        rule = ("--:" if name in table.figures else "---" for name in table.header)
        rows = (_row(map(as_text, row)) for row in table.rows)
        blocks.append("\n".join([_row(map(as_text, table.header)), _row(rule), *rows]))
    blocks.append(as_text(section.footnote))
    return [*blocks, "\n".join(f"- {as_text(point)}" for point in section.points)]


def section_to_markdown(section: Section) -> str:
    return "\n\n".join(filter(None, _section(section))) + "\n"


def _cell_tables(findings: Findings) -> list[Section]:
    """Firmware and workloads apart, as far as a comment has room."""
    tables: list[Section] = []
    room = MAX_TABLE_CHARS
    for section in apart(findings):
        if (room := room - len(section_to_markdown(section))) < 0:
            note = "That takes all other axes together. `gridsoak table` prints any part by itself."
            return [*tables, overview(findings).with_points([note]).cut(POINTS)]
        tables.append(section)
    missing = findings.run.devices["health"].eq(MISSING).any()
    return [*tables, *([overview(findings).cut(POINTS)] if missing else [])]


def as_code(lines: Iterable[str]) -> str:
    body = printable("\n".join(lines))
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", body))])
    return f"{fence}sh\n{body}\n{fence}"


def _commands(steps: Sequence[tuple[str, str]]) -> str:
    return "### Next\n\n" + as_code(f"{line}  # {purpose}" for line, purpose in steps) if steps else ""


def to_markdown(run: Run, findings: Findings) -> str:
    notice = summary.simulated_notice(run)
    blocks = [f"## {as_text(run.experiment.name)}: {as_text(summary.headline(findings))}", notice and f"> {notice}"]
    blocks += map(as_text, (*summary.conclusions(findings), summary.tally(findings)))
    sections = [
        summary.failure_section(findings, POINTS),
        *summary.detail_sections(findings),
        *summary.closing_sections(findings),
    ]
    leading = cut_all([*summary.opening_sections(findings), *summary.leading_sections(findings)], POINTS)
    for section in (*leading, *filter(None, _cell_tables(findings)), *cut_all(sections, POINTS)):
        blocks += _section(section)
    blocks.append(_commands(next_steps(findings, str(run.path))))
    return "\n\n".join(filter(None, blocks)) + "\n"
