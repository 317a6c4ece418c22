"""Several runs as one."""

import json
import shutil
from dataclasses import replace
from unittest import mock

import pandas as pd
import pytest

import gridsoak
from orchestrator.model import records
from orchestrator.model.cell import Measurement
from orchestrator.results import history
from orchestrator.results.journal import Journal
from tests.history.labs import write_nights
from tests.report.runs import Sample, Try, boards, hung, passed
from tests.support import ROOT

GRIDS = {"grid": ["8x7", "8x8"]}
TABLES = ("cells", "attempts", "metrics", "traces", "devices", "telemetry")


def script(night, cell):
    failing = (night, cell.device.id, cell.point.get("grid")) == (1, "n300-2", "8x8")
    return hung(log="stuck\n") if failing else passed(100 + night, samples=[Sample(power_w=100)])


@pytest.fixture
def runs(tmp_path):
    return write_nights(tmp_path, 3, script, axes=GRIDS)


def test_plain_pandas_stacks_what_load_does(runs):
    loaded = gridsoak.load(runs[::-1])
    for name in TABLES:
        plain = pd.concat([pd.read_parquet(run / f"{name}.parquet") for run in runs], ignore_index=True)
        pd.testing.assert_frame_equal(*(f.drop(columns="log", errors="ignore") for f in (plain, getattr(loaded, name))))
        assert "run_id" in plain
    for frame in (loaded.cells, loaded.metrics):
        assert frame.groupby("run_id")["time"].min().dt.day.tolist() == [21, 22, 23]
    assert loaded.log(loaded.cells.query("status == 'hung'")["log"].item()) == "stuck\n"
    assert (loaded.exit_code, loaded.findings.safe_grids["cores"].tolist()) == (1, [56])


def test_no_journal_is_replayed_unless_its_tables_are_behind(runs):
    late = Journal(runs[1])
    late.append(records.Voided(tuple(gridsoak.load(runs[1]).cells["cell_id"]), "bad cable"), 2e9)
    late.close()
    (runs[2] / "cells.parquet").unlink()
    with mock.patch.object(history, "read_records", wraps=history.read_records) as replay:
        counts = gridsoak.load(runs).cells.groupby(["run_id", "status"]).size().to_dict()
    assert [call.args[0] for call in replay.call_args_list] == list(runs[1:])
    assert counts == {("night0", "passed"): 8, ("night1", "not_run"): 8, ("night2", "passed"): 8}


@pytest.mark.parametrize("format", ["text", "md", "html", "json", "junit", "prometheus"])
def test_a_report_takes_them_together(verb, runs, format):
    said = verb("report", *runs, "--format", format).stdout
    expected = {"junit": 'tests="24"', "prometheus": 'status="passed"} 23'}
    assert expected.get(format, "The whole lab is safe up to 56 cores.") in said
    if format == "html":
        assert f"gridsoak rerun {runs[1]} " in said and "stuck" in said


def test_a_table_by_run(verb, runs):
    said = verb(
        "table", *runs, "--rows", "run", "--cols", "grid", "-k", "n300-2", "--value", "tflops", "--format", "csv"
    )
    assert said.stdout.splitlines() == [
        "run,8x7,8x8",
        f"{runs[0]},100.0,100.0",
        f"{runs[1]},101.0,",
        f"{runs[2]},102.0,102.0",
    ]


def test_what_no_run_tried_is_not_safe(verb, tmp_path):
    runs = write_nights(
        tmp_path,
        2,
        lambda night, cell: passed(),
        lambda night: boards("n300", 2 - night),
        axes=lambda night: {"grid": ["8x7", "8x8"][: night + 1]},
    )
    found = json.loads(verb("report", *runs, "--format", "json").stdout)
    assert found["lab"]["cores"] == 56 and "n300-1 never ran 8x8 (in none of the runs)" in found["conclusion"]


def test_a_copy_counts_once_and_other_axes_are_refused(runs, tmp_path):
    with pytest.warns(UserWarning, match="is the same run as"):
        assert len(gridsoak.load([runs[0], shutil.copytree(runs[0], tmp_path / "copy")]).cells) == 8
    other = write_nights(tmp_path / "other", 4, script, axes={"mv": ["800"]})[-1]
    both = gridsoak.load([runs[0], other])
    assert both.cells.attrs["further_axes"] == ["mv"] and both.cells["mv_num"].count() == 4
    with pytest.raises(gridsoak.InputError, match="has no axis"):
        _ = both.findings


def test_the_users_own_names_win(verb, tmp_path):
    def named(night, cell):
        return Try(measurements=[Measurement(name, 7) for name in ("time", "known")[: 2 * night]])

    runs = write_nights(tmp_path, 2, named, axes={"run_id": ["a"]})
    cells = gridsoak.load(runs).cells
    assert cells.iloc[-1][["time", "known", "run_id", "gridsoak_run_id"]].tolist() == [7, 7, "a", "night1"]
    assert cells["gridsoak_time"].notna().all() and verb("trend", *runs).exit_code == 0
    assert "All 8 cells passed" in verb("report", *runs).stdout


@pytest.mark.parametrize("axis", ["time", "known", "run_id", "run", "rate_ratio", "attempts_a"])
def test_an_axis_may_have_any_new_name(verb, tmp_path, axis):
    runs = write_nights(tmp_path, 2, script, axes={axis: ["a", "b"], **GRIDS})
    assert set(gridsoak.load(runs[1]).cells[axis]) == {"a", "b"}
    assert "Cells: 30 passed, 2 hung." in verb("report", *runs, "--format", "html").stdout
    assert json.loads(verb("report", *runs, "--format", "json").stdout)["counts"] == {"passed": 30, "hung": 2}
    assert verb("table", *runs, "--rows", axis, "--cols", "grid", "--format", "csv").stdout.startswith(
        f"{axis},8x7,8x8\na,ok,H"
    )
    assert "n300-2: flakier" in verb("trend", *runs).stdout
    key = f"axis_{axis}" if axis == "rate_ratio" else axis  # that is a key of that row
    assert {row[key] for row in json.loads(verb("compare", *runs, "--json").stdout)["new_failures"]} == {"a", "b"}


def test_a_moved_device_is_one_device(tmp_path):
    runs = write_nights(tmp_path, 2, script, lambda night: [replace(boards("n300", 1)[0], host=f"h{night}")])
    assert gridsoak.load(runs).findings.outliers[["host", "value"]].to_numpy().tolist() == [["h1", 100.5]]


def test_a_released_run_stacks_with_a_new_one(runs):
    old = ROOT / "tests/results/format-1"
    with pytest.warns(UserWarning, match="The definition of ff1 changed"):
        both = gridsoak.load([old, runs[0]])
    assert both.cells["run_id"].value_counts().tolist() == [len(gridsoak.load(old).cells), 8]
