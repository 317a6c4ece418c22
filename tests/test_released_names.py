"""Every name that 0.1.0 offered, in its manual, its notebooks or an `__all__`, called by the path that it had."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
from rich.console import Console

import gridsoak
import orchestrator
from orchestrator import analysis, report
from orchestrator.backends.base import Backend, BackendError, Pin, within
from orchestrator.backends.tenstorrent import TenstorrentBackend, mock, read_cluster_desc
from orchestrator.model.device import Device
from orchestrator.model.experiment import Host, OutlierRules
from tests.support import shell_host
from workloads.job import SetupError
from workloads.matmul.cpu import open_engine
from workloads.matmul.loop import Engine
from workloads.matmul.settings import Settings

OLD_RUN = Path(__file__).parent / "results/format-1"


def test_the_verbs(lab):
    class Watcher(orchestrator.Observer):
        def attempt_ended(self, cell, outcome):
            seen.append(outcome.status)

    seen = []
    path = lab.experiment(hosts={"h": shell_host("A1", backend="simulated")}, matrix={"workload": "ff1", "grid": "2x2"})
    shared = {"select": "ff1", "flash": False, "assume_firmware": None, "max_failures": 5, "address": None}
    shared["observer"] = Watcher()
    first = orchestrator.run(path, lab.run_folder, lab=None, overrides={"iterations": 10}, **shared)
    orchestrator.resume(first.path, **shared)
    orchestrator.rerun(first.path, status="any", times=2, **shared)
    result = orchestrator.load(first.path)
    assert isinstance(result, orchestrator.Result)
    assert (seen, result.exit_code, len(result.findings.safe_grids)) == (["passed"] * 3, 0, 1)
    assert "simulated" in result.log(result.cells["log"][0])
    with pytest.raises(orchestrator.InputError):
        orchestrator.load(lab.folder)
    with pytest.raises(orchestrator.ResultsError) as raised:
        orchestrator.run(path, path / "run")
    assert isinstance(raised.value, orchestrator.GridsoakError)
    said = subprocess.check_output([sys.executable, "-m", "orchestrator", "--version"], text=True)
    assert said == f"gridsoak {orchestrator.__version__}\n"


def test_analysis(lab):
    run = orchestrator.load(OLD_RUN)
    cells, attempts, metrics = run.cells, run.attempts, run.metrics
    frontiers = analysis.find_frontiers(cells, "cores")
    assert isinstance(frontiers[0], analysis.Frontier)
    assert (frontiers[0].safe, analysis.lab_limit(frontiers[:1], excluding_lost=True)) == (16, 16)
    assert len(analysis.throughput_costs(frontiers, metrics)) == len(analysis.safe_grids(cells, per_device=False))
    rates = analysis.pass_rates(cells)
    assert isinstance(rates, analysis.Rates) and rates.failed == 2
    assert analysis.hang_rates(attempts, by=["board"])["hangs"].sum() == 2
    outliers = analysis.find_outliers(metrics, OutlierRules(suspect=0.05, slow=0.10), None)
    assert set(outliers["verdict"]) <= set(analysis.Verdict) and len(outliers) == len(analysis.device_speeds(metrics))
    assert "power_w_observed" in analysis.with_sensors(outliers, metrics, run.telemetry)
    assert analysis.lone_failures(cells).empty and analysis.faulty_chips(attempts).empty
    assert "xids" in analysis.sensor_alarms(run.telemetry, attempts)
    assert analysis.Change.FAILS_IN_BOTH in set(analysis.compare_cells(cells, cells)["change"])
    assert set(analysis.compare_speeds(metrics, metrics)["ratio"]) == {1}
    assert analysis.version_changes(attempts, attempts).empty
    assert analysis.read_table(lab.write("t.csv", "device,value\na,1\n")).metrics["value"].tolist() == [1]


def test_the_report():
    run, printed = orchestrator.load(OLD_RUN), io.StringIO()
    findings = report.assess(run)
    assert isinstance(findings, report.Findings)
    assert json.loads(report.render(run, findings, "json"))["exit_code"] == 1
    report.print_summary(run, findings, Console(file=printed))
    assert "failed" in printed.getvalue()
    assert len(report.read_baseline(str(OLD_RUN)).values)


def test_what_a_back_end_or_a_workload_needs(lab):
    class Acme(Backend):
        name = "acme"

        def discover(self):
            return [Device("serial", self.host.name, "acme-1", self.name)]

    backend = Acme(Host("h"), None, "")
    assert backend.pin(backend.discover()[0], {}) == Pin(env={})
    with pytest.raises(BackendError):
        backend.flash_argv([], None, "1")
    assert within(60, "adding", lambda: 1 + 1) == 2
    assert TenstorrentBackend(Host("h", options={"mock": "n150"}), None, "").discover()[0].board == "n150"
    assert read_cluster_desc(lab.write("d.yaml", json.dumps(mock.descriptor("t3k"))), "h")[0].chips == 8
    job = gridsoak.Job({}, 1, (out := (lab.folder / "out").open("wb")).fileno(), 0)
    with out, open_engine(Settings("ff1", 1, 1), {}, job) as engine:
        assert isinstance(engine, Engine)
    assert SetupError is gridsoak.SetupError


def test_gridsoak_offers_the_same_objects_and_loads_them_late():
    assert gridsoak.analysis is analysis
    assert all(getattr(gridsoak, name) is getattr(orchestrator, name) for name in orchestrator.__all__)
    assert all(getattr(gridsoak, name) for name in gridsoak.__all__)
    code = "import sys; from gridsoak import Backend, Job; print(*{'pandas', 'ray', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
