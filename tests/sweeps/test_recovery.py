"""A board that a hang takes off the bus, and the ways in which getting it back goes wrong."""

from tests.support import sh, shell_host

# The first attempt on each device hangs, and its board is gone until something removes the file.
WORKLOAD = "echo Iteration 1; [ -e {device}.hung ] && exit; touch {device}.hung {device}.gone; exec sleep 1000"


def host(device, reset, **more):
    commands = {
        "health": sh("test ! -e {device}.gone"),
        "reset": sh(f"echo reset >> {{device}}.calls; {reset}"),
        "triage": sh("kill -0 {pid} && echo still alive at triage"),
    }
    return shell_host(device, commands=commands | more)


def test_recovery_and_quarantine(lab):
    cycle = sh("echo cycle {host} >> {device}.calls; rm {device}.gone")
    shared = host("shared", "true", power_cycle=cycle) | {"only": ["shared"]}
    shared["devices"].append({"id": "theirs", "board": "n300"})
    hosts = {
        "a": host("mends", "rm {device}.gone"),
        "b": host("lies", "exit 0") | {"expect": {"n300": 2}},
        "c": host("blocks", "exec sleep 1000"),
        "d": host("cycled", "true", power_cycle=cycle),
        "e": shared,
    }
    lab.experiment(
        hosts=hosts,
        matrix={"grid": ["8x8", "8x7"]},
        workloads={"w": {"command": sh(WORKLOAD), "progress": r"Iteration (\d+)"}},
        timeouts={"stall": "1s", "reset": "2s"},
    )
    said = lab.run(code=1).stdout
    assert said.index("host b has 1 of 2 n300") < said.index("hung")

    hangs = lab.table("attempts").query("grid == '8x8'")
    assert list(hangs.status) == ["hung"] * 5
    assert hangs.device_lost.all()
    assert all("still alive at triage" in (lab.run_folder / log).read_text() for log in hangs.log)
    later = lab.table("cells").query("grid == '8x7'").set_index("device")
    quarantined = {"lies": "3 resets did not help", "blocks": "did not finish within 2s", "shared": "`only`"}
    assert later.status.to_dict() == {"mends": "passed", "cycled": "passed"} | dict.fromkeys(quarantined, "not_run")
    for device, why in quarantined.items():
        assert "quarantine" in later.reason[device]
        assert why in later.reason[device]
        assert lab.lines(f"{device}.calls") == ["reset"] * 3
        assert lab.column("health", by="device", table="devices")[device] == "quarantined"
    assert lab.lines("mends.calls") == ["reset"]
    assert lab.lines("cycled.calls") == ["reset", "reset", "reset", "cycle d"]

    (lab.folder / "lies.gone").unlink()
    lab("resume", "run", "-k", "lies", code=1)
    assert lab.column("health", by="device", table="devices")["lies"] == "healthy"
    assert list(lab.table("cells").query("device == 'lies'").status) == ["hung", "passed"]


def test_the_simulated_lab_has_each_flaw(lab):
    flaws = {
        "good-1": {},
        "good-2": {},
        "slow": {"speed": 0.33},
        "corrupt": {"corrupt_rate": 0.01},
        "stuck": {"loses_chip": True, "resists_resets": 99},
    }
    devices = [{"id": name, "board": "n300", "flaws": each} for name, each in flaws.items()]
    lab.experiment(
        hosts={"sim": {"backend": "simulated", "devices": devices}},
        matrix={"workload": ["ff1"], "grid": ["8x6", "8x8", "8x5"]},
        iterations=100_000,
        timeouts={"stall": "2s"},
    )
    assert "simulated" in lab.run(code=1).stdout.casefold()
    cells = lab.table("cells")
    assert cells.simulated.all()
    statuses = cells.groupby("device").status.agg(list)
    assert statuses["good-1"] == statuses["good-2"] == statuses["slow"] == ["passed", "hung", "passed"]
    assert statuses["corrupt"][::2] == ["mismatch", "mismatch"]
    assert statuses["stuck"] == ["passed", "hung", "not_run"]
    assert set(lab.table("attempts").query("device_lost").device) == {"stuck"}

    count = len(lab.table("attempts"))
    lab("rerun", "run", "--status", "slow", code=1)
    assert set(lab.table("attempts")[count:].device) == {"slow"}
