"""`report -k`, and each device's own limit."""

import json

import pytest

from orchestrator.model.errors import InputError
from tests.report.runs import boards, hung, passed, write_run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Alone, east would have no peer. It is slow, and fails 8x6 though it passes 8x7. North fails 8x7."""

    def script(cell):
        if cell.point["grid"] == ("8x6" if cell.host == "east" else "8x7"):
            return hung()
        return passed(50 if cell.host == "east" else 100)

    devices = [*boards("n300", 1, host="east"), *boards("n300", 4, host="north")[1:]]
    return write_run(tmp_path_factory.mktemp("excerpt"), devices, script, {"grid": ["8x5", "8x6", "8x7"]}).path


@pytest.mark.parametrize("format", ["text", "md", "html", "json", "junit", "prometheus"])
def test_each_format_shows_one_host_as_the_whole_run_judges_it(gridsoak, run, format):
    said = gridsoak("report", run, "-k", "host=east", "--format", format)
    assert "n300-0" in said and "slow" in said
    assert not [word for word in ("north", "n300-1", "the whole lab") if word in said]


def test_no_verdict_or_limit_passes_over_a_failure_that_is_not_shown(gridsoak, run):
    report = json.loads(gridsoak("report", run, "-k", "not 8x6", "--format", "json"))
    assert report["counts"] == {"passed": 5, "hung": 3} and report["lab"]["cores"] == 40
    report = json.loads(gridsoak("report", run, "-k", "north and 8x5", "--format", "json"))
    assert (report["counts"], report["findings"], report["lab"]["cores"]) == ({"passed": 3}, [], 48)
    assert [(each["host"], each["verdict"]) for each in report["hosts"]] == [("north", "fail")]


def test_several_runs_are_narrowed_too(gridsoak, run):
    other = write_run(run.parent / "other", boards("n300", 1, host="east"), axes={"grid": ["8x5"]}, night=1).path
    report = json.loads(gridsoak("report", run, other, "-k", "east and 8x5", "--format", "json"))
    assert report["counts"] == {"passed": 2}
    with pytest.raises(InputError, match="Did you mean 'east'"):
        gridsoak("report", run, "-k", "easts")


@pytest.fixture(scope="module")
def shmoo(tmp_path_factory):
    def script(cell):
        least_mv = {"n150-0": 800, "n150-1": 850}[cell.device.id] + (int(cell.point["mhz"]) - 900) // 2
        return passed() if int(cell.point["mv"]) >= least_mv else hung()

    axes = {"mv": ["900", "850", "800"], "mhz": ["900", "1000", "1100"]}
    folder = tmp_path_factory.mktemp("shmoo")
    return write_run(folder, boards("n150", 2), script, axes, fails_when={"mv": "low", "mhz": "high"}).path


def test_each_devices_vmin_at_each_clock(gridsoak, shmoo):
    table = "device,900,1000,1100\nn150-0,800,850,900\nn150-1,850,900,\n"
    assert gridsoak("table", shmoo, "--limit", "mv", "--format", "csv") == table
    assert gridsoak("table", shmoo, "--limit", "mv", "--format", "csv", "-k", "mv=900") == table
    turned = gridsoak("table", shmoo, "--limit", "MV", "--rows", "mhz", "-k", "n150-1 and not 1100", "--format", "csv")
    assert turned == "mhz,n150-1\n900,850\n1000,900\n"
    said = " ".join(gridsoak("report", shmoo).split())
    assert "lowest safe mv, by mhz device 900 1000 1100 n150-0 800* 850 900 n150-1 850 900 none" in said
    assert all("highest safe mhz, by mv" in gridsoak("report", shmoo, "--format", each) for each in ("md", "html"))
    limits = json.loads(gridsoak("report", shmoo, "--format", "json"))["device_limits"]
    own = [(e["mhz"], e["limit"], e["bound"]) for e in limits if (e["axis"], e["device"]) == ("mv", "n150-0")]
    assert own == [("900", 800, "hardest_tried"), ("1000", 850, "failed"), ("1100", 900, "failed")]


def test_a_shmoo_with_hidden_cells_gives_its_rows_no_limit(gridsoak, shmoo):
    assert "| limit |" in gridsoak("report", shmoo, "-k", "n150-0", "--format", "md")
    assert "| limit |" not in gridsoak("report", shmoo, "-k", "not mhz=1000", "--format", "md")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--limit volts", "limits along mv and mhz"),
        ("--limit mv --rows mv", "Take it out"),
        ("--limit mv --value x", "one of them"),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(gridsoak, shmoo, flags, words):
    with pytest.raises(InputError, match=words):
        gridsoak("table", shmoo, *flags.split())
