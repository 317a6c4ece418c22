"""A full disk."""

import os
import subprocess

import pytest

from tests.support import sh


@pytest.fixture
def small_disk(lab):
    disk = lab.folder / "disk"
    disk.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]).returncode:
        pytest.skip("needs root, to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_exits_4_and_resume_loses_nothing(lab, small_disk):
    script = "echo {n} >> ran; [ {n} != 2 ] || { cat /dev/zero > disk/filler; exit 9; }"
    lab.experiment(matrix={"n": [1, 2, 3]}, workloads={"w": {"command": sh(script)}})
    assert "No space left on device" in lab("run", "e.yaml", "--out", "disk/run", code=4).stderr
    lab("resume", "disk/run", code=4)
    (small_disk / "filler").unlink()
    lab("resume", "disk/run", code=1)
    assert list(lab.table("attempts", "disk/run").status) == ["passed", "crashed", "passed"]
    assert lab.lines("ran") == ["1", "2", "3"]
