"""Reports on a terminal. Every string goes out as Text, so that no name is read as markup."""

import io
import itertools
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from orchestrator.judge.findings import Findings
from orchestrator.model.errors import ExitCode
from orchestrator.model.words import listing, one_line, printable
from orchestrator.report.sections import summary
from orchestrator.report.sections.brief import MAX_SHMOOS, Brief, bare_answer, brief
from orchestrator.report.sections.commands import next_steps
from orchestrator.report.sections.overview import overview
from orchestrator.report.sections.section import Section, TextTable, cut_all
from orchestrator.report.sections.shmoo_text import drawn_shmoos
from orchestrator.results.run import Run

MAX_SUMMARY_LINES = 45
REPORT_POINTS = 200
MAX_WIDTH = 110
_GAP = "  "
HEADLINE_STYLES = {ExitCode.CLEAN: "bold green", ExitCode.FINDING: "bold red", ExitCode.INCOMPLETE: "bold yellow"}
_ENTRY_STYLES = {
    re.compile(r"ok?|pass"): "green",
    re.compile(r"[MHCF!]( \d.*)?|slow|missing|fail"): "bold red",
    re.compile(r"\?( \d+/\d+.*)?|suspect|no_data|incomplete"): "yellow",
    re.compile(r"[-~x_]|out|unassessed|\((ok|x)\).*"): "dim",
}


def print_summary(run: Run, findings: Findings, console: Console) -> None:
    """Print the closing summary of a run."""
    place = place_of(run.path, listing(run.folders.values()))
    print_brief(console, brief(findings), place, next_steps(findings, str(run.path)))


def place_of(folder: Path, names: str = "") -> str:
    return (names or str(folder)) + ("  (open report.html)" if (folder / "report.html").is_file() else "")


def print_brief(console: Console, whole: Brief, place: str, steps: Sequence[tuple[str, str]]) -> None:
    """Print as much of the brief as fits a screen."""

    def show(console: Console, shown: Brief) -> None:
        _print_answer(console, shown)
        print_sections(console, shown.sections)
        _print_steps(console, place, steps)

    def lines(shown: Brief) -> int:
        return _as_text(lambda trial: show(trial, shown), console.width).count("\n")

    *longer, shortest = whole.ever_shorter()
    show(console, next((each for each in longer if lines(each) <= MAX_SUMMARY_LINES), shortest))


def to_text(run: Run, findings: Findings) -> str:
    return _as_text(lambda console: _print_report(run, findings, console), MAX_WIDTH)


def section_to_text(section: Section) -> str:
    """Return a section as text, with its table in one piece however wide it is."""
    return _as_text(lambda console: print_sections(console, [section]), sys.maxsize).lstrip("\n")


def _as_text(write: Callable[[Console], None], width: int) -> str:
    file = io.StringIO()
    write(Console(file=file, width=width, color_system=None, force_jupyter=False))
    return file.getvalue()


def _print_report(run: Run, findings: Findings, console: Console) -> None:
    _print_answer(console, bare_answer(findings))
    sections = [
        *summary.opening_sections(findings),
        *itertools.islice(drawn_shmoos(findings), MAX_SHMOOS),
        overview(findings),
        *summary.leading_sections(findings),
        summary.failure_section(findings, REPORT_POINTS),
        *summary.detail_sections(findings),
        *summary.closing_sections(findings),
    ]
    print_sections(console, cut_all(sections, REPORT_POINTS))
    _print_steps(console, listing(run.folders.values()) or str(run.path), next_steps(findings, str(run.path)))


def _print_answer(console: Console, shown: Brief) -> None:
    print_paragraph(console, shown.notice, "bold magenta")
    print_paragraph(console, shown.headline, HEADLINE_STYLES[shown.exit_code])
    for condition in (*shown.conditions, shown.tally):
        print_paragraph(console, condition, "", "  - ", "    ")


def _print_steps(console: Console, place: str, steps: Sequence[tuple[str, str]]) -> None:
    console.print()
    _print_line(console, Text.assemble(("Results: ", "bold"), printable(place)))
    for line, purpose in steps:
        # Never wrapped, and the remark is a shell comment, so that the line can be pasted whole.
        remark = f"  # {one_line(purpose)}"
        _print_line(console, Text.assemble("  ", (printable(line), "cyan"), (remark, "dim")))


def _print_line(console: Console, text: Text) -> None:
    text.rstrip()
    console.print(text, soft_wrap=True)


def print_paragraph(console: Console, text: str, style: str = "", first: str = "", rest: str = "") -> None:
    lines = textwrap.wrap(
        one_line(text),
        max(20, min(console.width, MAX_WIDTH)),
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in lines:
        _print_line(console, Text(line, style))


def print_sections(console: Console, sections: Iterable[Section]) -> None:
    for section in sections:
        console.print()
        print_paragraph(console, section.title, "bold")
        if section.table and section.table.rows:
            _print_table(console, section.table)
        print_paragraph(console, section.footnote, "dim", "  ", "  ")
        for point in section.points:
            print_paragraph(console, point, "", "  - ", "    ")


def _print_table(console: Console, table: TextTable) -> None:
    """Print a table. Columns that do not fit go to a further table below, with the keys again. No name is ever cut."""
    lines = [[one_line(entry) for entry in row] for row in (table.header, *table.rows)]
    widths = [max(cell_len(line[column]) for line in lines) for column in range(len(table.header))]
    if table.header[-1] == "devices":  # a list of names, which may run on
        widths[-1] = 0
    keys = max(1, sum(name in table.keys for name in table.header))
    for part, columns in enumerate(_parts(widths, keys, console.width)):
        if part:
            console.print()
        for place, line in enumerate(lines):
            text = Text()
            for column in columns:
                entry = line[column]
                style = next((s for form, s in _ENTRY_STYLES.items() if form.fullmatch(entry)), "")
                fill = " " * (widths[column] - cell_len(entry))
                right = table.header[column] in table.figures
                before, after = (fill, "") if right else ("", fill)
                text.append(_GAP + before).append(entry, style if place else "dim").append(after)
            _print_line(console, text)


def _parts(widths: Sequence[int], keys: int, room: int) -> list[list[int]]:
    parts = [list(range(keys))]
    for column in range(keys, len(widths)):
        if len(parts[-1]) > keys and sum(widths[c] + len(_GAP) for c in (*parts[-1], column)) > room:
            parts.append(list(range(keys)))
        parts[-1].append(column)
    return parts
