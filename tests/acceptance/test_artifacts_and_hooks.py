"""`{out}`, `on_failure`, `on_finish`, and `after` with `{status}`."""

import os
import signal

from tests.support import sh, shell_host, wait_for


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if not path.is_dir()}


def test_files_come_back_after_a_hang_and_links_and_giants_do_not(lab):
    script = """cd "$0"; ls -A > ../listing; mv ../listing .; mkdir -p a/b; echo x > 'a/b/c d'
        ln -s /etc etc; ln -s /etc/passwd link; mkfifo pipe; truncate -s 65M giant; sleep 99"""
    lab.write("w.py", "def write(job):\n    (job.out / 'f').write_text('y')\ndef idle(job):\n    pass")
    workloads = {"hang": {"command": [*sh(script), "{out}"], "timeouts": {"total": "2s"}}}
    workloads |= {name: {"function": f"w.py:{name}"} for name in ("write", "idle")}
    host = shell_host("A1", commands={"triage": sh("echo t > {out}/triage")})
    lab.experiment(hosts={"h": host}, workloads=workloads)
    assert "did not come back" in lab.run(code=1).stdout
    paths = lab.table("attempts").dropna(subset="artifacts").set_index("workload")["artifacts"].to_dict()
    assert paths.keys() == {"hang", "write"} and files(lab.run_folder / paths["write"]) == {"f": "y"}
    found = files(lab.run_folder / paths["hang"])
    assert {line.split("'")[1] for line in found.pop("LEFT-OUT.txt").splitlines()} == {"etc", "link", "pipe", "giant"}
    assert found == {"listing": "", "a/b/c d": "x\n", "triage": "t\n"}
    assert all(f'href="{path}/"' in (lab.run_folder / "report.html").read_text() for path in paths.values())
    assert not list(lab.state_dir.rglob("giant"))


def test_files_wait_on_the_host_for_a_driver_that_was_killed(lab):
    script = "echo {attempt} > {out}/n; test {attempt} = 2 || (touch began; sleep 99)"
    lab.experiment(workloads={"w": {"command": sh(script)}})
    driver = lab.start()
    lab.wait_for_file("began")
    driver.kill()
    driver.wait()
    lab("resume", "run")
    assert [files(lab.run_folder / path) for path in lab.table("attempts")["artifacts"]] == [{"n": "1\n"}, {"n": "2\n"}]


def test_the_users_own_names_win(lab):
    work = {"command": sh("echo {out} {devices} >> ran"), "params": {"status": "mine"}}
    matrix = {"out": ["o"], "devices": ["d"], "digest": ["g"], "beside": ["b"]}
    lab.experiment(matrix=matrix, workloads={"w": work}, after=sh("echo {status} {digest} {beside} >> ran"))
    lab.run()
    assert lab.lines("ran") == ["o d", "mine g b"]
    assert lab.table("attempts")[["digest", "beside"]].to_numpy().tolist() == [["g", "b"]]


def test_hooks_get_their_values_as_text_and_a_slow_one_holds_up_nothing(lab):
    lab.experiment(
        matrix={"n": [1, 2]},
        workloads={"w": {"command": sh("test {n} = 2 || (echo '$(touch owned)'; false)")}},
        after=sh("echo {status} >> after"),
        on_failure=[
            *sh('cat "$2" > log; echo "$0: $1" >> failures; echo $$ > pid; exec sleep 600'),
            "{n} {status}",
            "{reason}",
            "{log}",
        ],
        on_finish=[*sh('ls "$0/report.html" > finished; false'), "{run}"],
    )
    said = lab.run(code=1).stdout
    wait_for(lambda: lab.lines("pid"))
    os.kill(int(lab.lines("pid")[0]), signal.SIGKILL)
    assert "`on_finish` ended with exit code 1" in said and "left running" in said
    assert lab.lines("after") == ["crashed", "passed"]
    assert lab.lines("failures") == ["1 crashed: exit code 1: $(touch owned)"] and "$(touch owned)" in lab.lines("log")
    assert lab.lines("finished") == [str(lab.run_folder / "report.html")]
