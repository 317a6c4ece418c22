"""A summary to paste into an issue or a thread."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from orchestrator.judge.findings import Findings
from orchestrator.model.words import one_line, printable
from orchestrator.report.sections.brief import Brief, Need, Part, brief
from orchestrator.report.sections.commands import next_steps
from orchestrator.report.sections.overview import apart
from orchestrator.report.sections.section import Section
from orchestrator.results.missing import MISSING
from orchestrator.results.run import Run

MAX_POST_CHARS = 4000  # what chat programs show as one message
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


def as_code(lines: Iterable[str]) -> str:
    body = printable("\n".join(lines))
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", body))])
    return f"{fence}sh\n{body}\n{fence}"


def _commands(steps: Sequence[tuple[str, str]]) -> str:
    return "### Next\n\n" + as_code(f"{line}  # {one_line(purpose)}" for line, purpose in steps) if steps else ""


def to_markdown(run: Run, findings: Findings) -> str:
    steps, whole = next_steps(findings, str(run.path)), brief(findings)
    shorter = whole.ever_shorter()
    texts = (_post(run, each, steps) for each in itertools.chain(_with_cell_tables(whole, findings), shorter))
    for text in texts:
        if len(text) <= MAX_POST_CHARS:
            break
    return text


def _with_cell_tables(whole: Brief, findings: Findings) -> list[Brief]:
    """Return the brief with a table for each firmware and workload in place of the map, or nothing if it can't fit."""
    if len(findings.cells) > MAX_POST_CHARS or findings.run.devices["health"].eq(MISSING).any():
        return []
    tables, first = [Part(Need.MAP, each) for each in apart(findings) if each], next(whole.ever_shorter())
    others = [each for each in first.parts if each.need is not Need.MAP]
    return [replace(first, parts=[*tables, *others])] if len(others) < len(first.parts) else []


def _post(run: Run, shown: Brief, steps: Sequence[tuple[str, str]]) -> str:
    blocks = [
        f"## {as_text(run.experiment.name)}",
        as_text(shown.headline),
        shown.notice and f"> {shown.notice}",
    ]
    blocks.append("\n".join(f"- {as_text(each)}" for each in (*shown.conditions, shown.tally)))
    blocks += [block for section in shown.sections for block in _section(section)]
    return "\n\n".join(filter(None, [*blocks, _commands(steps)])) + "\n"
