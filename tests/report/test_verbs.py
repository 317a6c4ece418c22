import json
from collections.abc import Callable
from pathlib import Path

import pytest
from typer.testing import Result

from orchestrator.model.errors import InputError
from orchestrator.model.experiment import OutlierRules
from orchestrator.results.run import Run
from tests.report.runs import boards, hung, passed, write_run

Verb = Callable[..., Result]


@pytest.fixture
def table(tmp_path: Path) -> Path:
    path = tmp_path / "burn.csv"
    path.write_text("device,metric,value\n" + "".join(f"g{n},score,{v}\n" for n, v in enumerate([93, *[100] * 4, 120])))
    return path


@pytest.mark.parametrize(
    ("options", "code", "first", "last"),
    [
        ("", 0, "suspect", "ok"),
        ("--fail-on suspect", 1, "suspect", "ok"),
        ("--suspect 8%", 0, "ok", "ok"),
        ("--slow 0.06", 1, "slow", "ok"),
        ("--floor score=95", 1, "slow", "ok"),
        ("--floor 95", 1, "slow", "ok"),
        ("--lower SCORE", 1, "ok", "slow"),
        ("--lower all --rule dcgm --slow 20%", 0, "ok", "ok"),
    ],
)
def test_outliers_options(verb: Verb, table: Path, options: str, code: int, first: str, last: str) -> None:
    result = verb("outliers", table, "--json", *options.split())
    rows = json.loads(result.stdout)
    assert (result.exit_code, rows[0]["verdict"], rows[-1]["verdict"]) == (code, first, last)
    assert {"device", "metric", "value", "reference", "reference_kind", "ratio", "peers"} <= set(rows[0])


@pytest.mark.parametrize(
    "text",
    [
        "device,metric,value\na,latency,10\nb,latency,10\nc,latency,20\n",
        "device,value\na,10ms\nb,10ms\nc,20ms\n",
        "device,value [us]\na,10\nb,10\nc,20\n",
        "device,metric,value\na,tokens_per_s,20\nb,tokens_per_s,20\nc,tokens_per_s,10\n",
        "device,metric,better,value\na,time,higher,20\nb,time,higher,20\nc,time,higher,10\n",
        '{"device": "a", "value": 20}\n\n{"value": 20.0, "device": "b", "note": [1]}\n{"device": "c", "value": "10"}',
        "Value of each device\n\nDevice   Model        Value\n------   -----   ----\n"
        "a  H100 PCIe  20 GB/s\nb  H100 PCIe  20 GB/s\n"
        "c  H100 PCIe  10 GB/s\nTotal  50\n",
        "device  value\n     a     20\n     b 20.000\n     c   10.5\n",
    ],
)
def test_tables_as_tools_print_them(verb: Verb, tmp_path: Path, text: str) -> None:
    (tmp_path / "table").write_text(text)
    result = verb("outliers", tmp_path / "table", "--json")
    assert {row["device"]: row["verdict"] for row in json.loads(result.stdout)} == {"a": "ok", "b": "ok", "c": "slow"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"device": "a", "value": 20}\n{"device": "b", "val', "line 2: .* is no JSON object"),
        ('{"device": "a", "speed": 20}', "has no column 'value'"),
        ("device  temp  value\na       60    20\nb             20\n", "line 3: .* does not fit the header"),
    ],
)
def test_a_broken_table_names_its_line(verb: Verb, tmp_path: Path, text: str, message: str) -> None:
    (tmp_path / "table").write_text(text)
    with pytest.raises(InputError, match=message):
        verb("outliers", tmp_path / "table")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--slow 10", "--slow: '10' is not a share"),
        ("--floor scor=1", "Did you mean 'score'"),
        ("--floor score=fast", "'fast' is not a number"),
        ("--lower speed", "no such metric"),
        ("--axis dtype", "has no column 'dtype'"),
        ("--baseline missing.csv", "cannot read missing.csv"),
    ],
)
def test_outliers_refusals(verb: Verb, table: Path, options: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        verb("outliers", table, *options.split())


def test_a_baseline_that_matches_nothing_is_refused(verb: Verb, table: Path, study: Run) -> None:
    with pytest.raises(InputError, match="matches no measurement"):
        verb("outliers", study.path, "--baseline", table)


def test_outliers_of_a_run(verb: Verb, study: Run) -> None:
    result = verb("outliers", study.path)
    assert result.exit_code == 1
    assert result.stdout.startswith("Speed: n300-3 is slow;")


def test_outliers_is_incomplete_with_no_speeds_or_a_lost_baseline(verb: Verb, tmp_path: Path) -> None:
    result = verb("outliers", write_run(tmp_path / "a", boards("n150", 1)).path, "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (3, [])
    rules = OutlierRules(baseline=str(tmp_path / "gone"))
    result = verb("outliers", write_run(tmp_path / "b", boards("n150", 3), lambda c: passed(1), outliers=rules).path)
    assert result.exit_code == 3
    assert "3 devices ok" in result.stdout


def test_report_exits_0_whatever_it_found(verb: Verb, study: Run) -> None:
    result = verb("report", study.path, "--format", "MD")
    assert result.exit_code == 0
    assert result.stdout.startswith("## sweep\n\nN150 is safe up to 56 cores")


def test_compare(verb: Verb, tmp_path: Path) -> None:
    outcomes = {
        "new": (passed(), hung()),
        "flaky": (passed(), [hung(), passed()]),
        "fixed": (hung(1000), passed()),
        "both": (hung(), hung()),
        "short": (hung(5000), passed(iterations=100)),
        "unrun": (hung(), "busy"),
        "slower": (passed(100), passed(70)),
        "same": (passed(100), passed(99)),
    }
    a, b = (
        write_run(
            tmp_path / driver,
            boards("h100", 1, versions={"driver": driver, "torch": "2.11"}),
            lambda cell, side=side: outcomes[cell.workload][side],
            {"workload": list(outcomes)},
        ).path
        for side, driver in enumerate(["550.54", "550.67"])
    )
    result = verb("compare", a, b, "--json")
    found = json.loads(result.stdout)
    lists = ("new_failures", "fixed", "fail_in_both", "undecided", "speed_changes")
    assert [[row["workload"] for row in found[name]] for name in lists] == [
        ["flaky", "new"],
        ["fixed"],
        ["both"],
        ["short", "unrun"],
        ["slower"],
    ]
    assert found["fixed"][0]["by_chance"] == pytest.approx(1000 / 1_001_000)
    assert found["versions"] == [{"name": "driver", "a": "550.54", "b": "550.67", "devices": ["h100-0"]}]
    assert result.exit_code == 1
    text = verb("compare", a, b).stdout
    assert "-30.0% worse" in text and "driver: 550.54 -> 550.67" in text
    assert verb("compare", b, b).exit_code == 3  # no new failure, but one cell has no verdict


def test_compare_across_firmware(verb: Verb, tmp_path: Path) -> None:
    a = write_run(tmp_path / "a", boards("n300", 2), lambda cell: passed(100), {"firmware": ["old"]}).path
    b = write_run(
        tmp_path / "b",
        boards("n300", 2),
        lambda cell: passed(50) if cell.firmware == "new" else "needs --flash",
        {"firmware": ["new", "newer"]},
    ).path
    result = verb("compare", a, b)
    assert result.exit_code == 3
    assert "share no cells" in result.stdout and "--ignore firmware" in " ".join(result.stdout.split())

    result = verb("compare", a, b, "--ignore", "firmware")
    assert result.exit_code == 1
    assert "never failed" in result.stdout and "2 speeds worse" in result.stdout
    assert verb("compare", a, b, "--ignore", "firmware", "--fail-on", "failure").exit_code == 0
    with pytest.raises(InputError, match="Did you mean 'firmware'"):
        verb("compare", a, b, "--ignore", "frimware")


def test_a_fix_on_other_devices_is_called_confounded(verb: Verb, tmp_path: Path) -> None:
    first, second = boards("n300", 2)
    a, b = write_run(tmp_path / "a", [first], lambda cell: hung()), write_run(tmp_path / "b", [second])
    text = verb("compare", a.path, b.path, "--ignore", "device").stdout
    assert "1 fixed" in text and "different devices" in text
