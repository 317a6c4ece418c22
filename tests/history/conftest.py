import pytest
from typer.testing import CliRunner

from orchestrator.cli import app


@pytest.fixture(scope="session")
def verb():
    """In this process. A refusal is raised, as `main` would get it."""
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
