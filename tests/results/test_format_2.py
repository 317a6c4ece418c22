"""Each format-2-* folder was written by gridsoak 0.2.0, from its experiment.yaml. Never write one again.

In `repaired`, isolation blamed a card, which was then replaced, while another was cordoned and a workload was changed.
`proof` has a pytest suite, `prepare` and `prove`.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import gridsoak
from orchestrator.report import render
from orchestrator.results.run import open_run
from tests.results.test_stored_runs import statuses, stored

HERE = Path(__file__).parent
EXIT_CODES = {"repaired": 0, "proof": 1}


@pytest.mark.parametrize("name", EXIT_CODES)
@pytest.mark.parametrize("table", ["attempts", "metrics", "devices", "cells"])
def test_its_journal_gives_the_tables_that_it_was_stored_with(name, table):
    folder = HERE / f"format-2-{name}"
    then = pd.read_parquet(folder / f"{table}.parquet")
    pd.testing.assert_frame_equal(getattr(open_run(folder), table)[then.columns], then)


@pytest.mark.parametrize("name", EXIT_CODES)
def test_it_has_the_findings_that_it_was_stored_with_in_every_format(name):
    findings = gridsoak.load(folder := HERE / f"format-2-{name}").findings
    then = pd.read_parquet(folder / "findings.parquet")
    assert [(each.kind, each.severity) for each in findings] == list(zip(then.kind, then.severity, strict=True))
    assert all(render(findings.run, findings, each) for each in ("text", "md", "html", "json", "junit", "prometheus"))
    assert findings.exit_code == EXIT_CODES[name]


def test_a_repaired_run_takes_its_cordoned_card_back_and_keeps_the_old_cards_failure(lab):
    journal = stored(lab, "repaired", format=2)
    lab("extend", "run")
    found = json.loads(lab("report", "run", "--format", "json").stdout)
    assert {each["device"]: each["verdict"] for each in found["device_verdicts"]} == {
        "bad": "fail",
        **dict.fromkeys(("a", "b", "c", "new"), "pass"),
    }
    assert (lab.run_folder / "journal.jsonl").read_bytes().startswith(journal)


def test_a_proof_of_a_suite_goes_on_to_a_harder_target(lab, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    stored(lab, "proof", format=2)
    shutil.copy(lab.run_folder / "test_card.py.txt", lab.folder / "test_card.py")
    before = len(lab.table("attempts"))
    lab("extend", "run", "--set", "prove=1 in 3 attempts", code=1)
    assert statuses(lab) == {"passed": 1, "mismatch": 1} and before < len(lab.table("attempts")) < 2 * before
