import shutil
from collections.abc import Callable, Iterator

import pytest
import typer
from playwright.sync_api import Browser, Page, sync_playwright
from typer.testing import CliRunner, Result

from orchestrator.cli import findings
from orchestrator.results.run import Run
from tests.report.runs import write_study


@pytest.fixture(scope="session")
def study(tmp_path_factory: pytest.TempPathFactory) -> Run:
    return write_study(tmp_path_factory.mktemp("runs") / "di dt study")


@pytest.fixture(scope="module")
def chromium() -> Iterator[Browser]:
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def browser(chromium: Browser) -> Page:
    return chromium.new_page()


@pytest.fixture(scope="session")
def verb() -> Callable[..., Result]:
    """Runs one of the three verbs. A refusal is raised, as `main` would get it."""
    app = typer.Typer()
    for function in (findings.report, findings.outliers, findings.compare):
        app.command()(function)

    def invoke(*arguments: object) -> Result:
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    return invoke
