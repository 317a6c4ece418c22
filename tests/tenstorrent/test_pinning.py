"""Holding a workload to its device, its card or its chip; and what is read from it meanwhile."""

import pytest

from orchestrator.backends.base import BackendError
from orchestrator.host.leases import Held, Lease, shared_folder
from orchestrator.model.device import Sample
from tests.tenstorrent.standin import CELL, make_bundle

OLD = {"firmware": "80.10.3.0", "smi": "3.0.38"}


def test_devices_share_no_address_cache_log_or_port(host):
    lab = host("t3k", "n150")
    backend = lab.backend()
    t3k, n150 = (backend.pin(device, CELL).env for device in backend.discover())
    assert t3k["TT_VISIBLE_DEVICES"] == "0000:01:00.0,0000:41:00.0,0000:81:00.0,0000:c1:00.0"
    assert n150["TT_VISIBLE_DEVICES"] == "0000:e1:00.0"
    for name in ("TT_METAL_CACHE", "TT_METAL_LOGS_PATH", "TT_METAL_INSPECTOR_RPC_SERVER_ADDRESS"):
        assert t3k[name] != n150[name]


def test_a_card_is_found_again_after_a_reset_and_in_another_slot(host):
    lab = host("n300", "n300")
    backend = lab.backend()
    device = backend.discover()[0]
    assert backend.placeholders(device, CELL) == {
        "bdf": "0000:01:00.0",
        "node": "1",
        "mesh": "2chips",
        "inspector_port": "50053",
        "arch_yaml": "wormhole_b0_80_arch_eth_dispatch.yaml",
    }
    backend.reset(device)
    assert backend.placeholders(device, CELL)["node"] == "2"
    lab.change(0, address="0000:ca:00.0")
    assert backend.pin(device, CELL).env["TT_VISIBLE_DEVICES"] == "0000:ca:00.0"


def test_a_lost_card_gets_no_workload_but_the_labs_own_reset_may_run(host):
    lab = host("n300", "n300")
    backend = lab.backend()
    device = backend.discover()[0]
    lab.change(0, on_bus=False)
    with pytest.raises(BackendError, match="not on the PCIe bus"):
        backend.pin(device, CELL)
    assert backend.pin(device, {}).env["TT_VISIBLE_DEVICES"] == "0000:01:00.0"
    assert "node" not in backend.placeholders(device, {})
    lab.change(1, address="0000:01:00.0")
    with pytest.raises(BackendError, match="now holds another card"):
        backend.pin(device, {})


@pytest.mark.parametrize(
    ("params", "buses", "chips", "chip"),
    [
        ({"card": "2"}, ["81"], 2, None),
        ({"card": "010001461190A0C3"}, ["c1"], 2, None),
        ({"card": "all", "chip": "5"}, ["01", "41", "81", "c1"], 8, 5),
        ({"card": "1", "chip": "1"}, ["41"], 2, 1),
    ],
)
def test_the_card_and_chip_axes(host, params, buses, chips, chip):
    backend = host("t3k").backend()
    (device,) = backend.discover()
    pin = backend.pin(device, params)
    assert pin.env["TT_VISIBLE_DEVICES"].split(",") == [f"0000:{bus}:00.0" for bus in buses]
    assert (pin.engine_options["chips"], pin.engine_options["chip"]) == (chips, chip)
    assert backend.placeholders(device, params)["mesh"] == f"{chips}chips"


def test_what_a_device_cannot_run_is_named(host):
    backend = host("t3k").backend()
    (device,) = backend.discover()
    for params, reason in [
        ({"card": "4"}, "it has no card 4"),
        ({"chip": "8"}, "it has no chip 8"),
        ({"chip": "-1"}, "it has no chip -1"),
        ({"card": "0", "chip": "2"}, "card 0 has no chip 2"),
        ({"grid": "9x8"}, "does not fit the device's 8x8"),
        ({"dtype": "fp32"}, "dtype fp32"),
    ]:
        assert reason in backend.unsupported(device, params, builtin=True)
    assert backend.unsupported(device, {"grid": "8x8", "card": "3", "dtype": "x"}, builtin=False) is None


def test_a_mock_that_was_left_in_the_shell_does_not_pass_for_the_card(host, monkeypatch):
    backend = host("n150").backend()
    (device,) = backend.discover()
    monkeypatch.setenv("TT_METAL_MOCK_CLUSTER_DESC_PATH", "left-over.yaml")
    with pytest.raises(BackendError, match="would not run on the card"):
        backend.pin(device, CELL)


def test_old_firmware_beside_another_card_is_neither_flashed_nor_run_unpinned(host, tmp_path):
    lab = host("n300", "n300", **OLD)
    backend = lab.backend()
    device = backend.discover()[0]
    with pytest.raises(BackendError, match=r"could land on another card.*options\.pinning"):
        backend.pin(device, CELL)
    with pytest.raises(BackendError, match=r"has 2 devices.*options\.pinning"):
        backend.check_bundle(make_bundle(tmp_path / "old.fwbundle", "80.10.2.0"), "80.10.2")


def test_old_firmware_needs_no_pin_where_the_device_is_the_whole_host(host):
    backend = host("t3k", **OLD).backend()
    (device,) = backend.discover()
    assert backend.pin(device, CELL).engine_options["chips"] == 8
    with pytest.raises(BackendError, match="could land on another card"):
        backend.pin(device, {"card": "1"})


@pytest.mark.parametrize(("stack", "options"), [({}, {"pinning": "none"}), ({"smi": "3.0.38"}, {})])
def test_devices_that_cannot_be_kept_apart_take_turns(host, stack, options):
    lab = host("n300", "n300", **stack)
    backend = lab.backend(**options)
    first, second = backend.discover()
    assert "take turns" in first.warnings[-1]
    lease = Lease(shared_folder(), first.locks, "the first")
    with pytest.raises(Held, match="the first"):
        Lease(shared_folder(), second.locks, "the second")
    lease.release()
    lab.hold(1, 4242)
    assert backend.holders(first) == ["pid 4242"]


def test_a_labels_old_tt_smi_does_not_open_the_neighbours(host):
    lab = host("n300", "n300")
    backend = lab.backend()
    device = backend.discover()[0]
    lab.install("bin", smi="3.0.38", flash="4.1.0")
    lab.forget_events()
    with pytest.raises(BackendError, match="opens every card"):
        backend.check(device)
    assert not lab.touched("opened")


def test_with_pinning_by_wrap_an_old_tt_smi_sees_one_node(host, bubblewrap):
    lab = host("n300", "n300", **OLD)
    backend = lab.backend(pinning="wrap")
    _, device = backend.discover()
    assert device.locks == (lab.ids[1],)
    lab.forget_events()
    backend.reset(device)
    backend.check(device)
    assert lab.touched("opened") == lab.touched("reset") == {1}


def test_telemetry_has_a_sample_for_each_chip_on_pcie(host):
    lab = host("t3k")
    backend = lab.backend()
    (device,) = backend.discover()
    lab.calls.clear()
    readings = {"clock_mhz": 1000, "power_w": 83, "temperature_c": 61.5, "voltage_v": 0.912, "pcie_width": 16}
    assert backend.sample(device) == [Sample(chip, **readings) for chip in range(4)]
    assert not lab.calls
    lab.change(0, on_bus=False)
    assert backend.sample(device) == []


@pytest.mark.parametrize("junk", ["0", "4294967295", "-1", "N/A", "", None])
def test_junk_readings_are_dropped_and_a_dead_duplicate_is_passed_over(host, junk):
    lab = host("n150")
    backend = lab.backend()
    (device,) = backend.discover()
    hwmon = lab.root / "sys/bus/pci/devices/0000:01:00.0/hwmon"
    (hwmon / "hwmon3").mkdir()
    for name in ("hwmon4/in0_input", "hwmon4/power1_input", "hwmon3/temp1_input"):
        (hwmon / name).unlink(missing_ok=True)
        if junk is None:
            (hwmon / name).mkdir()  # reading it fails, as it does around a reset
        else:
            (hwmon / name).write_text(junk)
    assert backend.sample(device) == [Sample(0, clock_mhz=1000, temperature_c=61.5, pcie_width=16)]


def test_under_old_firmware_only_the_link_is_read_under_load(host):
    backend = host("n150", **OLD).backend()
    assert backend.sample(backend.discover()[0]) == [Sample(0, pcie_width=16)]
