"""The manual's examples run, and its references leave nothing out."""

import os
import re
import shlex
import subprocess
import sys
import textwrap

import pytest
import typer.main

from orchestrator.cli import app
from orchestrator.model import columns
from orchestrator.model.errors import ExitCode
from orchestrator.model.status import Status
from orchestrator.spec import schema
from orchestrator.spec.document import read_document
from tests.chance.repository import make_repository
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def text_of(*pages):
    return "".join(page.read_text() for page in PAGES if page.stem in pages)


def blocks(text):
    found = re.findall(r"^( *)```(\w+)\n(.*?)^\1```$", text, re.MULTILINE | re.DOTALL)
    return [(language, textwrap.dedent(code)) for _, language, code in found]


def follow(lab, page, heading=""):
    """Saves each block that begins with a file's name, and runs the others. Returns all that they printed."""
    said, text = "", text_of(page)
    for language, code in blocks(text.split(f"## {heading}\n")[1].split("\n## ")[0] if heading else text):
        if named := re.match(r"# (\S+\.\w+)\n", code):
            lab.write(named[1], code)
        elif language == "python":
            said += subprocess.check_output([sys.executable, "-W", "error", "-c", code], cwd=lab.folder, text=True)
        elif language == "sh":
            for line in code.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "gridsoak"
                expected = re.search(r"# exits (\d+)", line)
                said += lab(*arguments, code=int(expected[1]) if expected else 0).stdout
    return said


def test_the_tutorial(lab):
    said = follow(lab, "tutorial")
    assert "safe up to 40 cores" in said and "the output differs" in said
    statuses = lab.table("cells", "runs/tests").groupby("test").status.agg(set)
    assert list(statuses) == [{each} for each in ("passed", "passed", "mismatch", "hung", "unsupported")]
    assert "no progress for 2s after iteration 7" in said
    assert "The whole lab is safe up to 56 cores" in said
    assert set(lab.table("cells", "runs/burn").query("grid == '8x8'").failures) == {2}
    attempts = lab.table("attempts", "runs/firmware")
    assert attempts.groupby("host").void.mean().to_dict() == {"rack-1": 0, "rack-2": 0.5}
    at_8x6 = attempts.query("grid == '8x6'").groupby("device").status.agg(set)
    assert at_8x6.to_dict() == {"left": {"passed"}, "right": {"hung"}}


@pytest.mark.parametrize(
    ("page", "words", "times"),
    [
        ("workloads", "cells passed", 2),
        ("other-tools", "gpu0 is slow", 1),
        ("commands", "cpu", 1),
        ("jobs", "h1, h2 and h3 pass", 2),
    ],
)
def test_a_pages_examples(lab, page, words, times, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    lab("init", "quickstart")
    assert follow(lab, page).replace("cell passed", "cells passed").count(words) >= times


@pytest.mark.parametrize(
    ("heading", "answer"),
    [
        (
            "A hang study that grows",
            "The whole lab is safe up to 48 cores",
        ),
        ("A shmoo", "Cells by mv (down) and mhz (across)"),
        ("A bisection", "The first bad firmware is 19.11"),
        ("Acceptance", "Accept h1. Send back h2"),
    ],
)
def test_a_recipe(lab, heading, answer):
    assert answer in " ".join(follow(lab, "recipes", heading).split())


def test_proving_a_fix(lab):
    said = " ".join(follow(lab, "chance", "Is it fixed?").split())
    assert "A sound n300 takes" in said and "The target is missed" in said and "The target is met" in said
    assert re.search(r"B's failures are at least \S+ times rarer", said)


def test_finding_the_commit(lab):
    commits = make_repository(lab.folder / "project", 12, fails=dict.fromkeys(range(8, 12), 100))
    said = " ".join(follow(lab, "chance", "Which commit began it?").split())
    assert f'The first bad commit is {commits[8][:10]} ("Change 8")' in said


def test_the_nightly_job_is_green_until_something_is_new(lab, monkeypatch):
    def night():
        return subprocess.run(["sh", "nightly.sh"], cwd=lab.folder, check=False).returncode

    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    follow(lab, "recipes", "A nightly job")
    assert (night(), night()) == (0, 0)
    assert "".join(lab.lines("junit.xml")).count("<skipped") == 3 and 'status="hung"} 3' in "".join(
        lab.lines("gridsoak.prom")
    )
    text = (lab.folder / "nightly.yaml").read_text()
    lab.write(
        "nightly.yaml", text.replace("id: b,", "id: b, flaws: {speed: 0.96},")
    )  # too little for its peers to show
    assert night() == 1 and "b: slower since" in "".join(lab.lines("trend.html"))


def test_the_example_back_end():
    exec(next(code for _, code in blocks(text_of("backends")) if code.startswith("# acme_cards.py")), names := {})
    backend = names["AcmeBackend"](schema.HostSection(), None, "")
    assert backend.discover() == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_yaml_examples_have_known_keys_and_links_lead_somewhere(lab, page):
    text = page.read_text()
    for code in (code for language, code in blocks(text) if language == "yaml"):
        document = read_document(lab.write("example.yaml", re.sub(r"\{git: .*\}", "[a, b]", code)))
        schema.validate(schema.LabFile if "hosts" in document.tree else schema.ExperimentFile, document)
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def verbs(group, path=()):
    for name, command in group.commands.items():
        yield from verbs(command, (*path, name)) if hasattr(command, "commands") else [((*path, name), command)]


@pytest.mark.parametrize(("path", "verb"), list(verbs(typer.main.get_command(app))), ids=str)
def test_each_verb_is_documented_and_has_an_example_that_parses(path, verb):
    page = text_of("commands")
    assert f"`{' '.join(path)}" in page
    for option in verb.params:
        flags = [flag for flag in (*option.opts, *option.secondary_opts) if flag.startswith("-")]
        assert not flags or any(flag in page for flag in flags), flags
    example = shlex.split(verb.help.partition("Example: gridsoak ")[2].partition(">")[0])
    assert tuple(example[: len(path)]) == path
    verb.make_context("gridsoak", example[len(path) :])


def test_each_key_column_status_and_exit_code_is_documented():
    sections = [each for each in vars(schema).values() if isinstance(each, type) and issubclass(each, schema.Section)]
    keys = {key for section in sections for key in section.model_fields}
    assert [key for key in keys if f"`{key}`" not in text_of("files", "backends", "suites")] == []
    tables = columns.CELL | columns.CELLS | columns.ATTEMPTS | columns.METRICS | columns.TELEMETRY | columns.DEVICES
    assert [name for name in (*tables, *Status) if f"`{name}`" not in text_of("results")] == []
    assert [code for code in ExitCode if f"| {code:d} |" not in text_of("commands")] == []
