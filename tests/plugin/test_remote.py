import contextlib
import json

from tests.cluster.netlab import NEEDS, NetLab
from tests.support import sh

pytestmark = NEEDS


def test_lab_setup_takes_a_plug_in_to_its_host(lab, venv):
    with contextlib.closing(NetLab(lab.folder)) as net:
        host = net.hosts[0]
        (host.disk / "rack/card-far").mkdir(parents=True)
        entry = net.entry(host.name, backend="acme", devices=[], options={"rack": "/mnt/rack"})
        workloads = {"w": {"command": sh("hostname > {slot}/seen")}, "ff1": {"iterations": 5}}
        lab.experiment(hosts={host.name: entry}, workloads=workloads)
        assert "the back end acme 1.0" in lab("lab", "setup", "e.yaml", prefix=net.driver.enter).stdout
        lab("run", "e.yaml", "--out", "run", prefix=net.driver.enter)
        assert lab.column("status", "workload") == {"w": "passed", "ff1": "passed"}
        assert host.lines("rack/card-far/seen") == [host.name]
        assert "pluggy" in json.loads(lab.table("devices")["versions"][0])

        with next(host.disk.glob("gridsoak/venv/lib/*/site-packages/acme_cards/engine.py")).open("a") as file:
            file.write("# another version\n")
        assert "it has the back end acme 1.0 (" in lab("plan", "e.yaml", code=2, prefix=net.driver.enter).stderr
