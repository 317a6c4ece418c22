import pytest
from typer.testing import CliRunner

from orchestrator.cli import app


@pytest.fixture
def gridsoak(tmp_path, monkeypatch):
    """The command line, in this process and in an empty folder. A refusal is raised, as `main` would get it."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, code=0):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done.stdout

    return invoke
