"""A pass takes evidence: whole sweeps over programs that do no work, run for ever, fade, or count by chip."""

import json
import os
import subprocess

from tests.support import GRIDSOAK, sh, shell_host

COUNTER = r"it (\d+)"
FOR_EVER = "while echo it $((i += 1)); do sleep 0.1; done"


def verdicts(lab):
    cells = lab.table("cells").set_index("workload")
    return cells["status"].to_dict(), cells["reason"].to_dict()


def test_what_a_commands_output_proves(lab):
    def repeating(line):
        return sh(f"for n in $(seq 25); do {line}; sleep 0.1; done")

    cases = {
        "zero": ("error", {"command": sh("echo it 0; echo it 0; echo OK"), "progress": COUNTER}),
        "skipped": ("error", {"command": sh("echo Skip - All"), "error": "Skip"}),
        "died": ("error", {"command": sh("echo errors: 7 DIED; exit 9"), "error": "DIED", "mismatch": "errors: [1-9]"}),
        "wrong": ("mismatch", {"command": sh("echo FAULTY; echo DIED"), "error": "DIED", "mismatch": "FAULTY"}),
        "silent": ("error", {"command": sh("echo passed: 0"), "success": "passed: [1-9]"}),
        "proved": ("passed", {"command": sh("echo passed: 3"), "success": "passed: [1-9]"}),
        "lifeless": ("error", {"command": ["true"], "alive": "tick"}),
        "countdown": ("passed", {"command": repeating("echo it $((25 - n))"), "progress": COUNTER}),
        "ticks": ("passed", {"command": repeating("echo tick"), "alive": "tick"}),
        "dots": ("passed", {"command": repeating("printf ."), "alive": r"\."}),
        "one_dot": ("hung", {"command": sh("printf .; sleep 99"), "alive": r"\."}),
        "complains": (
            "hung",
            {"command": sh("trap 'echo fatal' TERM; echo it 1; sleep 99"), "progress": COUNTER, "error": "fatal"},
        ),
    }
    lab.experiment(workloads={name: keys for name, (_, keys) in cases.items()}, timeouts={"stall": "1.5s"})
    lab.run(code=1)
    statuses, reasons = verdicts(lab)
    assert statuses == {name: status for name, (status, _) in cases.items()}
    assert "never left 0" in reasons["zero"]
    assert lab.column("iterations_done", "workload")["countdown"] == 24


def test_a_duration_passes_only_what_was_alive_until_then(lab):
    source = """
        import itertools, time
        def endless(job):
            try:
                for done in itertools.count(1):
                    time.sleep(0.05)
                    job.progress(done)
            finally:
                job.note("axis", job.params["duration"])
        def stuck(job):
            while True:
                job.progress(1)
                time.sleep(0.05)
    """
    lab.write("w.py", source)
    cases = {
        "endless": ("passed", {"command": sh(FOR_EVER), "progress": COUNTER}),
        "stalls": ("hung", {"command": sh("echo it 1; sleep 99"), "progress": COUNTER}),
        "idle": ("error", {"command": sh("while echo it 0; do sleep 0.1; done"), "progress": COUNTER, "alive": "it"}),
        "mute": ("error", {"command": ["sleep", "99"]}),
        "stopped": ("hung", {"command": sh("kill -STOP $$")}),
        "dies": ("crashed", {"command": ["false"]}),
        "function": ("passed", {"function": "w.py:endless"}),
        "stuck": ("hung", {"function": "w.py:stuck"}),
    }
    workloads = {name: keys | {"duration": "1s"} for name, (_, keys) in cases.items()}
    lab.experiment(workloads=workloads, matrix={"duration": ["mine"]}, timeouts={"stall": "3s"})
    assert "mute has no `progress` or `alive` pattern" in lab.run(code=1).stdout
    assert verdicts(lab)[0] == {name: status for name, (status, _) in cases.items()}
    assert lab.column("notes", "workload", "attempts")["function"] == '{"axis": "mine"}'


def test_the_hour_of_a_command_without_a_counter_is_said_before_it_runs(lab):
    lab.experiment(
        workloads={"soak": {"command": ["true"]}, "told": {"command": ["true"], "timeouts": {"total": "9h"}}}
    )
    said = lab.run().stdout
    assert said.index("soak has no `progress` or `alive` pattern, so it counts as hung") < said.index("results go to")
    assert "told has no" not in said
    assert "unless it ends within 1h" in lab("plan", "e.yaml").stderr
    short = ("--set", "workloads.told.duration=10h")
    assert "`timeouts.total` ends it first, after 9h" in lab("plan", "e.yaml", *short, code=2).stderr


def test_a_command_names_its_chips(lab):
    stuck = "while :; do echo chip 0 it $((i += 1)); echo chip 1 it $((i < 3 ? i : 3)); sleep 0.1; done"
    workloads = {
        "stuck": {"command": sh(stuck), "progress": r"chip (?P<chip>\d+) it (\d+)"},
        "wrong": {"command": sh("echo shard 21 differs"), "mismatch": r"shard (?P<chip>\d+) differs"},
    }
    host = {"backend": "shell", "devices": [{"id": "g", "board": "glx", "chips": 32}]}
    lab.experiment(hosts={"h": host}, workloads=workloads, timeouts={"stall": "2s"})
    said = lab.run(code=1).stdout
    assert lab.column("faulty_chips", "workload", "attempts") == {"stuck": "1", "wrong": "21"}
    assert "chip 1: no progress for 2s after iteration 3" in said
    assert "# try chip 21 again" in said


def test_the_slow_device_is_found_whatever_units_the_tool_takes_and_whenever_it_slows(lab):
    script = """
        case $1 in c) echo "IOPS=4477, BW=980MiB/s";; *) echo "IOPS=10.4k, BW=2.1GiB/s";; esac
        for n in $(seq 20); do ms=63; [ $1 = c ] && [ $n -gt 11 ] && ms=94; echo "it $n: $ms ms"; done
    """
    lab.write("tool.sh", script)
    source = """
        def w(job):
            for n in range(20):
                job.metric("tflops", 250 if n > 14 and job.params["device"] == "c" else 720)
    """
    lab.write("w.py", source)
    metrics = {"iops": r"IOPS=([\d.]+)", "bw": r"BW=([\d.]+)", "ms": {"pattern": r"(\d+) ms", "better": "lower"}}
    volts = {
        "mv": {"pattern": r"readback (\d+)", "better": "none"},
        "typo": {"pattern": r"nope (\d+)", "better": "none"},
    }
    workloads = {
        "tool": {"command": ["sh", "tool.sh", "{device}"], "progress": COUNTER, "metrics": metrics},
        "function": {"function": "w.py:w", "metrics": volts},
    }
    lab.experiment(hosts={"h": shell_host("a", "b", "c")}, workloads=workloads, before=["echo", "readback 850 mV"])
    said = " ".join(lab.run(code=1).stdout.split())
    report = json.loads(lab("report", "run", "--format", "json").stdout)
    flagged = {
        (o["device"], o["metric"], o["value"], o["reference"]) for o in report["outliers"] if o["verdict"] != "ok"
    }
    assert flagged == {
        ("c", "iops", 4477, 10400),
        ("c", "bw", 980, 2150.4),
        ("c", "ms", 94, 63),
        ("c", "tflops", 250, 720),
    }
    assert "fading from 720 to 250" in said and "iops cuts a number short" in said and "typo never matched" in said
    assert set(lab.table("cells").query("workload == 'function'")["mv"]) == {850}
    assert "c (faded)" in (lab.run_folder / "report.html").read_text()


def test_firmware_that_reads_as_na_is_unknown_and_a_missing_device_has_a_row(lab):
    hosts = {
        "good": shell_host("y0", commands={"firmware": ["echo", "80.13.2.0"]}, expect={"n300": 2}),
        "na": shell_host("y1", commands={"firmware": ["echo", "N/A"]}),
    }
    lab.experiment(hosts=hosts, workloads={"w": {"command": sh("test {device} = y0")}})
    said = lab.run(code=1).stdout
    devices = lab.table("devices").fillna({"firmware": "null"})
    assert devices[["host", "firmware", "health"]].to_numpy().tolist() == [
        ["good", "80.13.2.0", "healthy"],
        ["na", "null", "healthy"],
        ["good", "null", "missing"],
    ]
    assert "Host and firmware are confounded on n300" in said
    assert "good-n300-missing-1" in said and "good-n300-missing-1" in (lab.run_folder / "report.html").read_text()


def test_each_command_of_a_report_works_as_pasted(lab):
    host = {"backend": "simulated", "devices": [{"id": "a", "board": "n300"}]}
    workloads = {"w": {"command": sh("test {firmware} = 80.10.3")}}
    lab.experiment(hosts={"h": host}, matrix={"firmware": ["80.10.2", "80.10.3"]}, workloads=workloads)

    def paste(said, purpose):
        (line,) = (line for line in said.splitlines() if f"# {purpose}" in line)
        path = f"{os.path.dirname(GRIDSOAK[0])}:{os.environ['PATH']}"
        return subprocess.run(
            sh(line), cwd=lab.folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
        ).stdout

    said = paste(lab.run(code=1).stdout, "run what has no verdict")
    assert "left on firmware 80.10.3" in said
    said = paste(said, "repeat that cell")
    assert lab.column("attempts", "firmware") == {"80.10.2": 2, "80.10.3": 1}
    assert "--flash" not in said  # the host is on that cell's firmware now


def test_a_closed_pipe_changes_no_exit_code(lab):
    lab.experiment(workloads={"w": {"command": ["echo", "5 fps"], "metrics": {"fps": r"(\d+) fps"}}})
    lab.write("ok.csv", "device,value,note\na,58.8,x\nb,58.8,y\n")
    lab.write("slow.csv", "device,value\na,9\nb,9\nc,1\n")
    verbs = {"run e.yaml --out run": 0, "outliers ok.csv": 0, "outliers slow.csv --json": 1, "compare run run": 0}
    verbs |= {"report run": 0, "status run": 0, "logs run": 0, "plan e.yaml": 0, "report nowhere": 2, "--help": 0}
    reader, writer = os.pipe()
    os.close(reader)
    codes = {
        v: subprocess.run([*GRIDSOAK, *v.split()], cwd=lab.folder, stdout=writer, stderr=writer).returncode
        for v in verbs
    }
    os.close(writer)
    assert codes == verbs
