"""`export`, on one real run of several hosts, and on runs that are written from records."""

import gzip
import json
import re
import shlex
import stat
import zipfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow.parquet as pq
import pytest

import gridsoak as package
from orchestrator.export.names import OtherNames
from orchestrator.model.device import Device, Part, Sample
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import Host, Lab
from orchestrator.results.history import read_history
from tests.report.runs import hung, passed, write_run
from tests.support import sh, shell_host
from tests.test_docs import blocks, follow, text_of


def unpacked(path):
    zipfile.ZipFile(path).extractall(folder := Path(path).with_suffix(""))
    return folder


def all_text(folder):
    """By path, what a reader could get out of each file, its name included."""
    found = {}
    for path in folder.rglob("*"):
        content = path.read_bytes() if path.is_file() else b""
        text = (gzip.decompress(content) if path.suffix == ".gz" else content).decode(errors="replace")
        if path.suffix == ".parquet" and content:
            table = pq.read_table(path)
            text = f"{table.schema.metadata} {table.column_names} {table.to_pylist()}"
        found[str(path.relative_to(folder))] = f"{path.relative_to(folder)} {text}"
    return found


def leaks(folder, pattern):
    return {name: found for name, text in all_text(folder).items() if (found := re.findall(pattern, text, re.I))}


def dead_links(folder):
    page = (folder / "report.html").read_text()
    links = re.findall(r'<\w[^<>]* (?:href|src)="([^"]*)"', page) + re.findall(
        r"\]\((.*?)\)", (folder / "README.md").read_text()
    )
    assert len(links) > 4
    inside = [link for link in links if link.startswith("#") and link != "#closed" and f'id="{link[1:]}"' not in page]
    files = (link for link in links if not link.startswith(("#", "data:")))
    return inside + [link for link in files if not (folder / unquote(link)).exists()]


BURN = """
echo "on {device}, beside NODE30 (card-30a) and node4.example.org at 10.1.2.3, with $API_TOKEN"
echo "peers: node30" > {out}/node4-notes.txt
echo "peers: node30" | gzip > {out}/report.txt.gz
printf 'dump\\0of node4\\0' > {out}/named.bin
printf 'dump\\0of {device}\\0' > {out}/plain.bin
tar -cf {out}/all.tar -C {out} plain.bin
test {device} = card-3b && echo "speed 50" || echo "speed 100"
test {device} = card-3c && echo "sum 0bad" || echo "sum 1234"
"""


def test_an_export_has_one_machines_evidence_and_names_no_other(lab, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "open-sesame-1234")
    hosts = {
        "node30": shell_host("card-30a"),
        "node3": shell_host("card-3a", "card-3b", "card-3c"),
        "node4": shell_host("card-4a"),
    }
    workloads = {
        "burn": {"command": sh(BURN), "metrics": {"speed": r"speed (\d+)"}, "digest": r"sum (\w+)"},
        "check": {"command": sh("echo node4 says no; test {device} != card-3a"), "mismatch": "never"},
        "ring": {
            "per": "host_pair",
            "command": sh("echo {hosts} rack$((4+5))-real > {out}/ring; cat {out}/ring; ! (grep node4 {out}/ring)"),
        },
    }
    lab.experiment(hosts=hosts, workloads=workloads, secrets=["API_TOKEN"], timeouts={"total": "1m"}).chmod(0o640)
    lab.run(code=1)
    others = r"node30|node4|card-30a|card-4a|10\.1\.2\.3|sesame"

    said = lab("export", "run", "-k", "host=node3", "--out", "out.zip").stdout
    out = unpacked(lab.folder / "out.zip")
    assert leaks(out, f"{others}|rack9") == {} and dead_links(out) == []
    assert stat.S_IMODE((lab.folder / "out.zip").stat().st_mode) == 0o640
    readme = (out / "README.md").read_text()
    for text in (said, readme):
        assert "2 jobs with other machines" in text and "named.bin" in text and "all.tar" in text
    cells = pd.read_parquet(out / "cells.parquet")
    assert set(cells["device"].dropna()) == {"card-3a", "card-3b", "card-3c"} and len(cells) == 8
    assert set(cells["job_name"].dropna()) == {"other-host-1+node3", "node3+other-host-2"}
    slow = cells.query("device == 'card-3b' and workload == 'burn'").iloc[0]
    log = (out / slow["log"]).read_text()
    assert "on card-3b, beside other-host-1 (other-device-1-1) and other-host-2.example.org at [address]" in log
    assert "speed 50 against 100" in log and "Its peers gave 100; 100; 100; 100." in readme
    assert f'id="cell-{slow["cell_id"]}"' in (out / "report.html").read_text()
    assert "0bad, where 4 peers give 1234" in readme
    files = {path.name for path in (out / f"artifacts/card-3b/{slow['cell_id']}-1").iterdir()}
    assert files == {"other-host-2-notes.txt", "report.txt.gz", "plain.bin"}

    lab("export", "run", "-k", "node3 and burn", "--out", "less.zip")
    assert leaks(unpacked(lab.folder / "less.zip"), f"{others}|rack9") == {}

    lab("export", "run", "-k", "node3", "--out", "more.zip", "--unchecked")
    more = unpacked(lab.folder / "more.zip")
    assert {Path(name).name for name in leaks(more, others)} == {"named.bin"} and dead_links(more) == []
    assert "node3,other-host-2 rack9-real" in "".join(all_text(more).values())

    # The vendor has the one machine, and nothing but the export.
    (command,) = re.findall(r"^gridsoak (run .*workload=check.*)", readme, re.MULTILINE)
    lab.folder = out
    lab(*shlex.split(command), "--out", "again", code=1)
    again = lab.table("cells", "again")
    assert list(again["cell_id"]) == list(cells.query("workload == 'check' and status == 'crashed'")["cell_id"])


def card(host, number):
    details = {"serial": f"SN{len(host)}0{number}77", "part_number": "692-2G520"}
    return Device(f"GPU-{host}-{number}", host, "h100", "cuda", details=details, firmware="80.10.3.0")


@pytest.fixture
def run(tmp_path):
    def script(cell):
        log = "fw 80.10.3.0 next to GPU-hall30-0 SN60077\n"
        if cell.point["grid"] == "8x8" and cell.device.id.endswith("0"):
            return hung(log=log, reason="waited for Hall30")
        return passed(100, log=log, samples=[Sample(power_w=300)])

    devices = [card(host, number) for host in ("hall3", "hall30") for number in range(2)]
    return write_run(tmp_path / "runs" / "one", devices, script, {"grid": ["8x7", "8x8"]}, unreached=["hall7"]).path


def test_serial_numbers_readings_and_versions_stay_and_those_of_others_go(gridsoak, run):
    gridsoak("export", "latest", "-k", "host=hall3")
    out = unpacked("hall3.zip")
    assert leaks(out, "hall30|hall7|SN6") == {} and dead_links(out) == []
    assert "| SN50177 | 692-2G520 |" in (out / "README.md").read_text()
    assert set(pd.read_parquet(out / "telemetry.parquet")["device"]) == {"GPU-hall3-0", "GPU-hall3-1"}
    assert "fw 80.10.3.0 next to other-device-1-1" in (out / "report.html").read_text()
    assert json.loads((out / "report.json").read_text())["hosts"][0]["verdict"] == "fail"


def test_a_machine_that_was_never_reached_has_an_export_too(gridsoak, run):
    found = package.export(run, select="host=hall7")
    assert found.hosts == ["hall7"] and leaks(unpacked(found), "hall3") == {}
    assert "hall7 is incomplete" in (unpacked(found) / "README.md").read_text()


def test_the_zip_and_what_it_holds_are_as_private_as_the_runs_folder(gridsoak, run):
    run.chmod(0o700)
    gridsoak("export", run, "-k", "hall3")
    modes = {each.external_attr >> 16 & 0o077 for each in zipfile.ZipFile("hall3.zip").infolist()}
    assert modes == {0} and stat.S_IMODE(Path("hall3.zip").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("-k host=hal3", "Did you mean 'hall3'"),
        ("-k hall3 --out runs", "there already"),
        ("-k hall3 --out no/a.zip", "cannot write"),
    ],
)
def test_a_refusal_leaves_nothing_behind(gridsoak, run, tmp_path, arguments, words):
    with pytest.raises(InputError, match=words):
        gridsoak("export", run, *arguments.split())
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_each_spelling_of_another_machine_goes_and_nothing_else(tmp_path):
    uuid = "GPU-8f6a1b2c-1111-2222-3333-444455556666"
    devices = [
        Device("own", "h30", "n300", "shell"),
        Device(uuid, "h3", "h100", "cuda", details={"serial": "1650123"}),
        Device("t3k 1", "h3", "t3k", "shell", parts=(Part("010001451170c0cf", "n300", 2),)),
        Device("7", "slow", "n300", "shell"),
    ]
    history = read_history(write_run(tmp_path / "run", devices).path)
    hosts = {
        "h30": Host("h30", ssh="me@thirty.example.org", ssh_options=("-J", "me@gate.example.org:22")),
        "h3": Host("h3", ssh="ssh://root@Mercury.example.org:2222", ssh_options=("-o", "HostName=real-name")),
        "slow": Host("slow"),
    }
    history.created = replace(history.created, experiment=replace(history.created.experiment, lab=Lab(hosts, "boss")))
    names = OtherNames(history, ["h30"], ["slow"], ["80.10.3.0"])
    gone = [
        *(
            "H3",
            "h3.",
            "h3-ib0",
            "h3_log",
            "\x1b[31mh3",
            r"a\nh3",
            "%2Fh3",
            "MERCURY",
            "mercury.example.org",
            "real_name",
        ),
        *(uuid, uuid[4:], uuid[:12], "1650123", "t3k%201", "0x10001451170C0CF", "gate", "boss:6379"),
        *("192.168.0.7:22", "ip-10.0.0.1.", "fe80::1ff:fe23:4567", "[2001:db8::7]:80"),
    ]
    assert [text for text in gone if names.hide(text) == text] == []
    kept = (
        "h30 H30 h31 ssh3 thirty.example.org slow 7 80.10.3.0 96.00.74.00.01 127.0.0.1 0000:3b:00.0 12:30:45 std::bad"
    )
    assert names.hide("cordoned by root@a-laptop.example.org: a fan") == "cordoned by root: a fan"
    assert names.hide(kept) == kept and names.ambiguous == {"slow", "7"}
    assert names.hide_names("h30+slow,7") == "h30+other-host-2,other-device-2-1"


def test_the_manuals_examples(lab):
    said = follow(lab, "day-to-day")
    (table,) = (code for _, code in blocks(text_of("day-to-day")) if code.startswith("Each device's"))
    assert table in said and "card-31 (n150, on h3) is slow" in said
    assert leaks(unpacked(lab.folder / "h3.zip"), "card-41") == {}
