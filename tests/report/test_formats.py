"""Each format keeps a user's text as text, and the page works in a browser."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt
from playwright.sync_api import Page

from orchestrator.judge.assess import assess
from orchestrator.model.status import Status
from orchestrator.model.words import percent, short
from orchestrator.report import render
from orchestrator.report.formats.html import evidence, logs
from orchestrator.results.run import Run, open_run
from tests.report.runs import GRIDS, Try, boards, hung, passed, write_run

AWKWARD = "<b>x</b> [red]*a*[/] | `c` &amp; [l](u) _e_ @all"


@pytest.fixture(scope="module")
def awkward(tmp_path_factory: pytest.TempPathFactory) -> Run:
    def script(cell):
        text = f"{AWKWARD}\x1b[2J\x00\n# heading"
        return Try(Status.CRASHED, reason=text, log=f"</pre>{text}") if cell.device.id[-1] == "0" else passed(1)

    axes = {"workload": [AWKWARD], "grid": ["8x8"]}
    return write_run(tmp_path_factory.mktemp("run"), boards(AWKWARD, 3), script, axes, name=AWKWARD)


def show(browser: Page, run: Run) -> None:
    path = run.path / "report.html"
    path.write_text(render(run, assess(run), "html"), encoding="utf-8")
    browser.goto(path.as_uri())


def test_a_failed_cell_leads_to_its_log(browser: Page, study: Run) -> None:
    requests = []
    browser.on("request", lambda request: requests.append(request.url))
    show(browser, study)
    lost = study.cells[study.cells["device_lost"]].iloc[0]
    link = browser.locator(".map tr", has_text="n300-7").first.locator("td.lost a")
    assert short(lost["failed_at_iteration"]) in link.inner_text()
    assert "chip 1 does not answer" not in browser.inner_text("body")

    link.click()
    shown = browser.locator("aside:visible").inner_text()
    assert f"Iteration = {lost['failed_at_iteration']}, done\nchip 1 does not answer" in shown
    assert f"gridsoak rerun . --status any -k {lost['cell_id']}" in shown
    browser.locator("aside:visible .close").click()
    assert browser.locator("aside:visible").count() == 0
    page, *looked_for = requests  # whether the logs lie beside it
    assert page == (study.path / "report.html").as_uri()
    assert len(looked_for) == 1 and looked_for[0].startswith((study.path / "logs").as_uri())


def test_text_stays_text_in_the_page(browser: Page, awkward: Run) -> None:
    show(browser, awkward)
    browser.locator(".map td a").click()
    assert f"</pre>{AWKWARD}" in browser.locator("aside:visible .log").inner_text()
    assert browser.title().startswith(AWKWARD)
    assert browser.locator("b:text-is('x')").count() == 0


def test_a_large_lab_folds_its_uneventful_devices(browser: Page, tmp_path: Path) -> None:
    def script(cell):
        return hung() if cell.device.id == "n300-150" else passed(30 if cell.device.id == "n300-9" else 100)

    show(browser, write_run(tmp_path, boards("n300", 200), script, {"grid": GRIDS}))
    assert browser.locator(".map th[scope=row]").all_inner_texts() == ["198 devices", "n300-9 slow", "n300-150"]


def test_cells_past_the_pages_limit_link_to_their_file(study: Run, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(evidence, "MAX_DRAWERS", 3)
    html = render(study, assess(study), "html")
    assert html.count('<aside id="cell-') == 3
    assert all(f'data-href="{log}"' in html for log in study.cells.query("status == 'hung'")["log"])


def test_only_the_start_and_the_end_of_a_log_are_read(tmp_path: Path) -> None:
    size = (tmp_path / "log").write_bytes(b"".join(b"line %d\n" % n for n in range(100_000)))
    head, bytes_left_out, tail = logs.excerpt(tmp_path / "log")
    assert head.startswith("line 0\nline 1\n") and tail.startswith("line ") and tail.endswith("line 99998\nline 99999")
    assert len(head + tail) <= logs.MAX_LOG_BYTES and len(f"{head}\n{tail}\n") + bytes_left_out == size
    (tmp_path / "log").write_text("a" * 9000 + "z" * 9000 + "\n")
    assert logs.excerpt(tmp_path / "log", 300) == ("a" * 100, 17_701, "z" * 199)


def test_text_stays_text_in_markdown(awkward: Run) -> None:
    tokens = MarkdownIt("commonmark").enable("table").parse(render(awkward, assess(awkward), "md"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    texts = [child.content for child in inline]
    assert not any("@all" in text for text in texts)  # or pasting it would notify people
    assert f"{AWKWARD}-0" in [text.replace("\N{ZERO WIDTH SPACE}", "") for text in texts]


def test_text_stays_text_in_the_terminal(awkward: Run) -> None:
    text = render(awkward, assess(awkward), "text")
    assert AWKWARD in text
    assert "\x1b" not in text and "\x00" not in text


def test_junit_is_read_by_another_parser(awkward: Run) -> None:
    report = JUnitXml.fromstring(render(awkward, assess(awkward), "junit").encode())
    assert (report.tests, report.failures, report.errors) == (3, 1, 0)
    (failure,) = [result for suite in report for case in suite for result in case.result]
    assert AWKWARD in failure.message


def test_junit_has_only_attributes_that_the_schema_of_jenkins_allows(awkward: Run) -> None:
    root = ElementTree.fromstring(render(awkward, assess(awkward), "junit").encode())
    assert set(root.attrib) == {"name", "time", "tests", "failures", "errors"}
    assert {name for suite in root for name in suite.attrib} == {*root.attrib, "skipped"}


@pytest.mark.parametrize("format", ["html", "json", "junit"])
def test_a_copy_of_the_run_gives_the_same_report(awkward: Run, tmp_path: Path, format: str) -> None:
    copy = open_run(Path(shutil.copytree(awkward.path, tmp_path / "copy")))
    assert render(copy, assess(copy), format) == render(awkward, assess(awkward), format)


def test_rounding_never_flatters() -> None:
    assert percent(99_999 / 100_000) == "99.99%"
    assert [short(n) for n in (999, 1999, 999_999, 10**6)] == ["999", "1.9k", "999k", "1M"]
