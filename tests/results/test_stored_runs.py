"""Each format-1-* folder was written by a release, from its experiment.yaml. Never write one again.

0.1.0 as first released (124785b) wrote format-1-first-tenstorrent, and as last released (55b8d50) the others.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import gridsoak
from orchestrator.report import render
from tests.tenstorrent.standin import PROGRAMS, StandIn

HERE = Path(__file__).parent
WRITTEN_IN = "/tmp/fx"
NAMES = sorted(path.name.removeprefix("format-1-") for path in HERE.glob("format-1-*"))
OWN_AXES = {axis: f"axis_{axis}" for axis in ("digest", "members", "out")}


def stored(lab, name, format=1):
    """The run, as if it had been made in this test's folder. Returns its journal."""
    shutil.copytree(HERE / f"format-{format}-{name}", lab.run_folder)
    for source, target in (("journal.jsonl", "run/journal.jsonl"), ("experiment.yaml", "experiment.yaml")):
        (lab.folder / target).write_text((lab.run_folder / source).read_text().replace(WRITTEN_IN, str(lab.folder)))
    return (lab.run_folder / "journal.jsonl").read_bytes()


def statuses(lab):
    return lab.table("cells").status.value_counts().to_dict()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("table", ["attempts", "metrics", "devices", "cells"])
def test_it_opens_whole(name, table):
    folder = HERE / f"format-1-{name}"
    then, now = pd.read_parquet(folder / f"{table}.parquet"), getattr(gridsoak.load(folder), table)
    if name == "own-names":
        then = then.rename(columns=OWN_AXES | {f"{old}_num": f"{new}_num" for old, new in OWN_AXES.items()})
    if name == "half-done-together" and "workload" in then:  # a job was filed under its host's first device
        then.loc[then["workload"] == "ring", "device"] = None
    if table == "cells":
        then, now = (each.sort_values("cell_id", ignore_index=True) for each in (then, now))
    if (name, table) == ("extended-search", "cells"):  # these counted the attempts from before it was made longer too
        then = then.drop(columns=["attempts", "iterations_done"])
    if "time" in then:  # the journal rounds it
        assert ((now["time"] - then.pop("time")).abs() <= pd.Timedelta(microseconds=1)).all()
    pd.testing.assert_frame_equal(now[then.columns], then)


@pytest.mark.parametrize("name", NAMES)
def test_it_reports_in_every_format(name):
    findings = gridsoak.load(HERE / f"format-1-{name}").findings
    assert all(render(findings.run, findings, each) for each in ("text", "md", "html", "json", "junit", "prometheus"))
    assert findings.exit_code == {"half-done-together": 3, "own-names": 0}.get(name, 1)


def test_an_extended_search_resumes_and_extends(lab):
    journal = stored(lab, "extended-search")
    lab("resume", "run", code=1)
    assert len(lab.table("attempts")) == len(pd.read_parquet(HERE / "format-1-extended-search/attempts.parquet"))
    lab("extend", "run", "--set", "matrix.mhz=645", code=1)
    assert lab.table("cells").query("mhz == '645'").status.tolist() == ["passed"] * 2
    assert (lab.run_folder / "journal.jsonl").read_bytes().startswith(journal)


def test_a_half_done_together_run_resumes_with_its_neighbours_and_extends(lab):
    stored(lab, "half-done-together")
    lab("resume", "run")
    assert statuses(lab) == {"passed": 14}
    last = lab.table("attempts").query("device == 'b' and n == '2'").iloc[-1]
    assert last.beside_devices == "a"
    lab("extend", "run", "--set", "matrix.n=4")
    assert statuses(lab) == {"passed": 20}
    assert set(lab.table("cells").query("workload == 'ring'").members) == {"a,b", "c,d"}


@pytest.mark.parametrize("name", ["tenstorrent", "first-tenstorrent"])
def test_a_tenstorrent_run_resumes_and_extends(lab, name):
    stored(lab, name)
    StandIn(lab.folder / "host", "n300")
    (lab.folder / "programs").symlink_to(PROGRAMS)
    lab("resume", "run", code=1)
    assert lab.column("status", by="grid") == {"4x4": "passed", "8x8": "crashed", "8x7": "passed"}
    lab("extend", "run", "experiment.yaml", "--set", "matrix.grid=2x2", code=1)
    assert lab.column("status", by="grid")["2x2"] == "passed"


def test_axes_whose_names_are_now_ours_still_reach_their_command(lab):
    stored(lab, "own-names")
    lab.write("firmware", "1.0\n")
    lab("rerun", "run", "--status", "any")
    assert lab.lines("ran") == ["md5 1 o", "md5 2 o"]
    findings = json.loads(lab("report", "run", "--format", "json").stdout)["findings"]
    assert "after_failed" in {each["kind"] for each in findings}
