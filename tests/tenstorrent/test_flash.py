import os
import tarfile

import pytest

from orchestrator.backends.base import BackendError
from tests.tenstorrent.standin import make_bundle


def flash(lab, tmp_path, version, build=""):
    backend = lab.backend()
    devices = backend.discover()
    argv = backend.flash_argv(devices, make_bundle(tmp_path / "fw.fwbundle", version, build), version)
    assert lab.run(argv).code == 0
    return backend, devices, argv


@pytest.mark.parametrize(
    ("tool", "running", "wanted", "downgrade"),
    [
        ("4.1.0", "19.5.0.0", "19.6.0.0", False),
        ("4.1.0", "19.5.0.0", "19.4.0.0", False),
        ("4.1.0", "19.5.0.0", "18.12.0.0", True),
        ("4.1.0", "19.5.0.0", "80.10.3.0", True),
        ("4.1.0", "80.10.3.0", "80.9.3.0", True),
        ("4.1.0", "80.10.3.0", "80.13.1.1", False),
        ("4.1.0", "80.10.3.0", "80.10.3.0", False),
        ("3.4.7", "80.17.0.0", "18.3.0.0", True),  # that version takes 80 for the higher one
        ("3.4.6", "80.10.3.0", "80.9.3.0", False),
    ],
)
def test_every_step_between_versions_is_written(host, tmp_path, tool, running, wanted, downgrade):
    lab = host("n300", firmware=running, smi="3.0.38", flash=tool)
    backend, (device,), argv = flash(lab, tmp_path, wanted, "the build")
    assert lab.events("flashed") == [(0, "the build")]
    assert backend.firmware(device) == wanted
    assert ("--allow-major-downgrades" in argv) == downgrade


def test_the_stand_in_skips_a_plain_downgrade_with_success(host, tmp_path):
    lab = host("n300")
    done = lab.run(["tt-flash", "flash", make_bundle(tmp_path / "fw.fwbundle", "19.4.0.0")])
    assert (done.code, done.output.strip(), lab.events("flashed")) == (0, "FLASH SUCCESS", [])


def test_a_downgrade_is_judged_by_what_runs_now_not_by_the_inventory(host, tmp_path):
    lab = host("n300", firmware="18.12.0.0")
    backend, devices, _ = flash(lab, tmp_path, "19.5.0.0")
    bundle = make_bundle(tmp_path / "back.fwbundle", "18.12.0.0")
    assert "--allow-major-downgrades" in backend.flash_argv(devices, bundle, "18.12.0")


def test_a_remote_chip_that_the_flash_did_not_reach_fails_the_read_back(host, tmp_path):
    lab = host("n300")
    lab.change(0, copy_fails=True)
    backend, (device,), _ = flash(lab, tmp_path, "19.6.0.0")
    with pytest.raises(BackendError, match=r"19\.5\.0\.0 and 19\.6\.0\.0"):
        backend.firmware(device)
    (again,) = backend.discover()
    assert again.firmware is None
    assert "different firmware" in again.warnings[0]


def test_a_flash_is_refused_unless_it_meets_exactly_the_leased_cards(host, tmp_path):
    lab = host("n300", "n150")
    backend = lab.backend()
    devices = backend.discover()
    bundle = make_bundle(tmp_path / "fw.fwbundle", "19.6.0.0")
    with pytest.raises(BackendError, match=r"would also write the card at 0000:41:00\.0"):
        backend.flash_argv(devices[:1], bundle, "19.6.0")
    with pytest.raises(BackendError, match="no `bundle`"):
        backend.flash_argv(devices, None, "19.6.0")
    partial = make_bundle(tmp_path / "partial.fwbundle", "19.6.0.0", folders=["NEBULA_X2"])
    with pytest.raises(BackendError, match="no image for an n150"):
        backend.flash_argv(devices, partial, "19.6.0")
    lab.change(1, on_bus=False)
    with pytest.raises(BackendError, match="not on the PCIe bus"):
        backend.flash_argv(devices, bundle, "19.6.0")


def test_a_bundle_must_be_what_its_label_says(host, tmp_path):
    backend = host("n150").backend()
    bundle = make_bundle(tmp_path / "fw.fwbundle", "80.10.3.0")
    backend.check_bundle(bundle, "80.10.3")
    for label in ("80.10.2", "80.10", "10.3.0", "no-ll"):
        with pytest.raises(BackendError, match=r"holds firmware 80\.10\.3\.0, not .*`reports: 80\.10\.3\.0`"):
            backend.check_bundle(bundle, label)


def test_a_damaged_bundle_is_named(host, tmp_path):
    backend, path = host("n150").backend(), tmp_path / "fw.fwbundle"
    make_bundle(path, "19.6.0.0", os.urandom(50_000).hex())
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], whole[:-4], b"<html>Not Found</html>", b""):
        path.write_bytes(content)
        with pytest.raises(BackendError, match=r"fw\.fwbundle is not a firmware bundle"):
            backend.check_bundle(str(path), "19.6.0")
    tarfile.open(path, "w:gz").close()
    with pytest.raises(BackendError, match=r"no \./manifest\.json"):
        backend.check_bundle(str(path), "19.6.0")
