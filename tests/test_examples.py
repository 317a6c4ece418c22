"""The ready experiments. test_install.py runs the quickstart, and tests/ttnn the mock."""

import json

import jsonschema
import pytest
from ruamel.yaml import YAML

from orchestrator.api import examples
from orchestrator.spec.schema import ExperimentFile, LabFile, json_schema
from tests.report.reading import assert_is_brief


def test_the_demo_shows_the_studys_pattern(lab):
    lab("init", "simulated-lab")
    said = lab("run", "simulated-lab.yaml", "--flash", "--out", "run", code=1).stdout
    assert "SIMULATED" in said
    assert_is_brief(lab("status", "run").stdout)
    report = json.loads(lab("report", "run", "--format", "json").stdout)
    limits = {(each["board"], each["cores"], each["cores_excluding_lost"]) for each in report["safe_grids"]}
    assert limits == {("n150", 56, 56), ("n300", 40, 48), ("t3k", 48, 48)}
    exceptions = [cell for each in report["safe_grids"] for cell in each["exceptions"]]
    assert {(cell["device"], cell["workload"], cell["grid"]) for cell in exceptions} == {("n300-07", "lm_head", "6x8")}
    flagged = {(each["device"], each["verdict"]) for each in report["outliers"] if each["verdict"] != "ok"}
    assert flagged - {("t3k-1", "unassessed")} == {("n300-10", "slow")}
    for each in report["safe_grids"]:  # every 8x8 cell hung, and had a speed until it did
        (cost,) = each["throughput_costs"]
        assert (cost["against"], cost["share"]) == (64, pytest.approx(1 - each["cores"] / 64, abs=0.01))
    assert lab.table("cells").simulated.all()


@pytest.mark.parametrize("name", examples.summaries())
def test_each_passes_the_schema_for_editors(name):
    tree = YAML(typ="safe").load(examples.FOLDER / f"{name}.yaml")
    jsonschema.validate(tree, json_schema(ExperimentFile if "matrix" in tree else LabFile))


def test_the_schema_refuses_an_unknown_key(lab):
    schema = json.loads(lab("schema", "experiment").stdout)
    with pytest.raises(jsonschema.ValidationError, match="iteratons"):
        jsonschema.validate({"matrix": {"workload": "ff1"}, "iteratons": 5}, schema)


def test_init_brings_the_lab_file_along_and_overwrites_nothing(lab):
    lab("init", "tenstorrent-grid-sweep")
    assert (lab.folder / "tenstorrent-lab.yaml").exists()
    assert "there already" in lab("init", "tenstorrent-grid-sweep", code=2).stderr
    assert "Did you mean 'quickstart'" in lab("init", "quickstrat", code=2).stderr
    assert all(name in lab("init", "list").stdout for name in ("quickstart", "gpu-health"))


@pytest.mark.parametrize("name", ["quickstart", "simulated-delivery"])
def test_the_next_step_that_init_names_works(lab, name):
    step = lab("init", name).stdout.partition("Next: gridsoak ")[2]
    assert "device" in lab(*step.split()).stdout
