"""Ctrl-C, `stop`, --detach, and sharing a host with other runs."""

import json
import os
import signal

import psutil

from tests.support import processes_of, sh, shell_host, wait_for

PIECES = """
    import os, time

    def soak(job):
        for done in range(1, job.iterations):
            time.sleep(0.05)
            job.progress(done)
            open(job.params["device"] + ".running", "w").close()
            if os.path.exists("finish"):
                return job.progress(job.iterations)
            while os.path.exists("stick"):
                open("stuck", "w").close()
                time.sleep(0.05)
"""


def soak(lab, *devices, name="e.yaml", only=None, **keys):
    lab.write("w.py", PIECES)
    host = shell_host(*devices, commands={"reset": sh("echo {device} >> resets")}, only=only or list(devices))
    workloads = {"soak": {"function": "w.py:soak"}}
    lab.experiment(name, hosts={"bench": host}, workloads=workloads, **{"iterations": "1e9", **keys})


def test_the_first_ctrl_c_waits_for_the_piece_and_the_second_does_not(lab):
    soak(lab, "A1", repeats=2)
    lab.write("stick", "")
    driver = lab.start(start_new_session=True)
    lab.wait_for_file("stuck")
    assert f"pid {driver.pid}" in lab("resume", "run", code=2).stderr
    os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
    wait_for(lambda: "stopping at the next piece" in lab.said())
    assert "Still running" in lab("status", "run").stdout
    os.killpg(driver.pid, signal.SIGINT)
    lab.finish(driver, 130)
    assert list(lab.table("cells").status) == ["interrupted", "not_run"]


def test_the_watchdog_stays_on_while_a_stop_waits(lab):
    soak(lab, "A1", timeouts={"stall": "4s"})
    lab.write("stick", "")
    driver = lab.start()
    lab.wait_for_file("stuck")
    driver.send_signal(signal.SIGINT)
    lab.finish(driver, 130)
    assert list(lab.table("cells").status) == ["hung"]
    assert lab.lines("resets") == ["A1"]


def test_resume_runs_only_the_iterations_still_owed(lab):
    host = {"backend": "simulated", "devices": [{"id": "S", "board": "n150"}], "options": {"cell_time": "8s"}}
    lab.experiment(hosts={"sim": host}, matrix={"workload": ["ff1"], "grid": ["4x4"]}, iterations=1000)
    driver = lab.start()
    live = lab.run_folder / "live.json"
    wait_for(lambda: live.exists() and '"done": null' not in live.read_text() and '"done"' in live.read_text())
    driver.send_signal(signal.SIGTERM)
    lab.finish(driver, 130)
    lab("resume", "run")
    attempts = lab.table("attempts")
    assert list(attempts.status) == ["interrupted", "passed"]
    assert attempts.iterations_done.min() > 0
    assert list(lab.table("cells").iterations_done) == [1000]
    assert (lab.table("telemetry").power_w > 0).sum() > 1


def test_a_detached_run_gives_one_device_to_a_colleague_who_was_waiting(lab):
    soak(lab, "A1", "A2")
    assert "gridsoak status run --watch" in lab.run("--detach").stdout
    lab.wait_for_file("A1.running")
    lab.wait_for_file("A2.running")
    watcher = lab.start("status", "run", "--watch")

    soak(lab, "A1", "A2", name="other.yaml", only=["A1"], iterations=3)
    lab("run", "other.yaml", "--out", "impatient", "--set", "timeouts.busy=1s", code=3)
    assert f"held by gridsoak run {lab.run_folder}" in lab.table("cells", "impatient").reason[0]
    other = lab.start("run", "other.yaml", "--out", "other")
    wait_for(lambda: "A1 is busy" in lab.said())
    assert "Did you mean 'A1'?" in lab("stop", "run", "--device", "a1", code=2).stderr
    assert "A1 is free" in lab("stop", "run", "--device", "A1").stdout
    lab.finish(other)
    assert [record["outcome"]["status"] for record in lab.journal("AttemptEnded")] == ["interrupted"]

    lab("stop", "run")
    lab.finish(watcher)
    attempts = lab.table("attempts").set_index("device")
    assert set(attempts.reason) == {"stopped on request"}
    colleague = lab.table("attempts", "other").iloc[0]
    assert attempts.ended_at["A1"] <= colleague.started_at < colleague.ended_at < attempts.ended_at["A2"]
    assert lab.lines("resets") == []
    assert "not running" in lab("stop", "run").stdout


def test_a_killed_raylet_actor_or_guard_costs_an_attempt_and_not_the_run(lab):
    soak(lab, "A1", repeats=2)
    driver = lab.start()

    def kill(is_victim):
        lab.wait_for_file("A1.running")
        started = len(lab.journal("AttemptStarted"))
        next(process for process in processes_of(lab.state_dir) if is_victim(process)).kill()
        wait_for(lambda: len(lab.journal("AttemptStarted")) > started)
        (lab.folder / "A1.running").unlink()

    kill(lambda process: process.name() == "raylet")
    kill(lambda process: any(c.name().startswith("python") for c in process.children()) and is_guard(process))
    kill(lambda process: is_actor(process, driver))
    lab.write("finish", "")
    lab.finish(driver, 3)
    assert list(lab.table("attempts").status) == ["error", "error", "error", "passed"]
    assert lab.table("cells").host_losses.sum() == 0
    assert "a process of gridsoak's own was lost" in lab.table("cells").reason[0]
    assert "its raylet died" in (lab.run_folder / "logs/gridsoak.log").read_text()


def is_guard(process):
    return "orchestrator.host.guard" in " ".join(process.cmdline())


def is_actor(process, driver):
    """By descent: Ray overwrites an actor's environment with its title."""
    return process.name().startswith("ray::Device") and psutil.Process(driver.pid) in process.parents()


def test_the_time_left_of_a_timed_cell_follows_its_duration(lab):
    workload = {"command": sh("while echo Iteration $((i += 1)); do sleep 0.1; done"), "progress": r"Iteration (\d+)"}
    lab.experiment(workloads={"w": workload | {"duration": "1h"}, "brief": workload | {"duration": "100s"}}, repeats=2)
    driver = lab.start()
    wait_for((lab.folder / "run/devices.parquet").exists)

    def status():
        return json.loads(lab("status", "run", "--json").stdout)

    wait_for(lambda: any(device["done"] for device in status()["devices"]))
    left_s = status()["left_s"]
    lab("stop", "run", "--now")
    lab.finish(driver, 130)
    assert 7100 < left_s <= 7400
