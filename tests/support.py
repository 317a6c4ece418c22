"""A folder in which a test writes experiments and runs gridsoak as a user would."""

import contextlib
import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pandas as pd
import psutil

ROOT = Path(__file__).parents[1]
GRIDSOAK = [str(Path(sys.executable).with_name("gridsoak"))]


def wait_for(condition, limit_s=120):
    """The limit only ends a test that has failed already."""
    deadline = time.monotonic() + limit_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def processes_of(state_dir):
    """All that descends from a test inherits its GRIDSOAK_STATE_DIR, daemons and Ray's processes too."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            ours = process.environ().get("GRIDSOAK_STATE_DIR") == str(state_dir)
            if ours and process.pid != psutil.Process().pid and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def named(state_dir, text):
    found = []
    for process in processes_of(state_dir):
        with contextlib.suppress(psutil.Error):
            if text in (process.cmdline() or [""])[0]:
                found.append(process)
    return found


def end_leftovers(state_dir, limit_s=30):
    """The command lines of the processes that are still there after the limit. They are killed."""
    deadline = time.monotonic() + limit_s
    while (left := processes_of(state_dir)) and time.monotonic() < deadline:
        time.sleep(0.1)
    names = []
    for process in left:
        with contextlib.suppress(psutil.Error):
            names.append(" ".join(process.cmdline())[:200])
            process.kill()
    return names


def shell_host(*ids, **keys):
    return {"backend": "shell", "devices": [{"id": each, "board": "n300"} for each in ids], **keys}


def sh(script):
    return ["sh", "-c", script]


class Lab:
    def __init__(self, folder, state_dir):
        self.folder, self.state_dir = folder, state_dir
        self.run_folder = folder / "run"
        self._drivers = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(0o755)
        return path

    def experiment(self, name="e.yaml", hosts=None, matrix=None, **keys):
        """JSON is YAML. By default every workload runs on one shell device."""
        matrix = {"workload": list(keys.get("workloads", ())), **(matrix or {})}
        lab = {"hosts": hosts or {"bench": shell_host("A1")}}
        return self.write(name, json.dumps({"matrix": matrix, "lab": lab, **keys}, indent=1))

    def __call__(self, *arguments, code=0, prefix=()):
        command = [*prefix, *GRIDSOAK, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=280)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def run(self, *arguments, code=0):
        return self("run", "e.yaml", "--out", "run", *arguments, code=code)

    def start(self, *arguments, prefix=(), **options):
        """A driver in the background. `said` gives its output."""
        with (self.folder / "driver.out").open("a") as output:
            command = [*prefix, *GRIDSOAK, *map(str, arguments or ("run", "e.yaml", "--out", "run"))]
            driver = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output, **options)
        self._drivers.append(driver)
        return driver

    def said(self):
        return (self.folder / "driver.out").read_text()

    def finish(self, driver, code=0):
        assert driver.wait(240) == code, self.said()
        assert "Traceback" not in self.said(), self.said()

    def end_drivers(self):
        for driver in self._drivers:
            driver.kill()
            driver.wait()

    def table(self, name, run="run"):
        return pd.read_parquet(self.folder / run / f"{name}.parquet")

    def column(self, name, by, table="cells", run="run"):
        return self.table(table, run).set_index(by)[name].to_dict()

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def wait_for_file(self, name):
        wait_for((self.folder / name).exists)

    def journal(self, kind=None):
        path = self.run_folder / "journal.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        return [record for record in map(json.loads, lines) if kind in (None, record["record"])]
