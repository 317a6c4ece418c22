"""A run's findings in words, and in each format. It lays out what the judge has decided, and decides nothing."""

from orchestrator.judge.findings import Findings
from orchestrator.model.errors import InputError, suggest
from orchestrator.report.formats.json import to_json
from orchestrator.report.formats.junit import to_junit
from orchestrator.report.formats.markdown import to_markdown
from orchestrator.report.formats.prometheus import to_prometheus
from orchestrator.report.formats.terminal import print_summary, to_text
from orchestrator.results.run import Run

__all__ = ["print_summary", "render"]


def _to_html(run: Run, findings: Findings) -> str:
    from orchestrator.report.formats.html.page import to_html  # slow to import, and `status` and `table` do without

    return to_html(run, findings)


_FORMATS = {
    "text": to_text,
    "md": to_markdown,
    "html": _to_html,
    "json": to_json,
    "junit": to_junit,
    "prometheus": to_prometheus,
}


def render(run: Run, findings: Findings, format: str) -> str:
    """Return the report in this format. The same run always gives the same text."""
    if format not in _FORMATS:
        raise InputError(f"{format!r} is not a report format. {suggest(format, _FORMATS)}")
    return _FORMATS[format](run, findings)
