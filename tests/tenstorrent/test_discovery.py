import json
import os
import shutil
import stat
import subprocess
import sys

import pytest

from orchestrator.backends import make_backend
from orchestrator.backends.base import BackendError
from orchestrator.backends.tenstorrent import mock
from orchestrator.backends.tenstorrent.grouping import cards_of
from orchestrator.host.leases import Lease, shared_folder
from orchestrator.model.experiment import Host
from tests.tenstorrent.standin import REPO


def boards(devices):
    return [(device.board, device.chips) for device in devices]


def test_uncabled_cards_are_devices_of_their_own(host):
    lab = host("n300", "n300", "n150")
    devices = lab.backend().discover()
    assert boards(devices) == [("n300", 2), ("n300", 2), ("n150", 1)]
    assert [device.id for device in devices] == lab.ids  # in lower case, though sysfs has them in upper
    assert {(d.firmware, d.versions["driver"], d.warnings) for d in devices} == {("19.5.0.0", "2.10.0", ())}


def test_four_cabled_n300s_are_a_t3k_with_a_lease_for_each_card(host):
    lab = host("t3k", "n150")
    t3k, n150 = lab.backend().discover()
    assert boards([t3k, n150]) == [("t3k", 8), ("n150", 1)]
    assert list(t3k.locks) == lab.ids[:4]


@pytest.mark.parametrize(
    ("smi", "cards", "expected"),
    [
        ("3.0.0", ["t3k"], [("t3k", 8)]),
        ("3.0.38", ["n300", "n300"], [("n300", 2), ("n300", 2)]),
        ("3.0.38", ["t3k", "n150"], [("t3k", 8), ("n150", 1)]),
    ],
)
def test_on_old_firmware_tt_smi_names_the_cards_and_coordinates_stand_in_for_cables(host, smi, cards, expected):
    devices = host(*cards, firmware="80.10.3.0", smi=smi).backend().discover()
    assert boards(devices) == expected
    assert devices[0].firmware == "80.10.3.0"
    assert "guessed from its coordinates" in devices[0].warnings[0]


def test_cards_that_are_laid_out_in_a_line_from_the_origin_are_one_device(host):
    lab = host("n300", "n300", smi="3.0.38")
    lab.change(1, places=[(2, 0), (3, 0)])
    assert boards(lab.backend().discover()) == [("n300x2", 4)]


def test_old_firmware_under_a_new_tt_smi_says_what_it_needs(host):
    with pytest.raises(BackendError, match=r"minimum compatible.*needs tt-smi 3\.x"):
        host("n300", firmware="80.10.3.0").backend().discover()


def test_a_container_has_only_its_own_nodes(host):
    lab = host("n150", "n150", "n150", "n150")
    for node in "01":
        (lab.hardware.dev / node).unlink()
    backend = lab.backend()
    devices = backend.discover()
    assert [device.id for device in devices] == lab.ids[:2]
    assert [backend.placeholders(device, {})["node"] for device in devices] == ["3", "2"]


def test_a_node_that_a_container_has_renamed_is_known_by_its_minor_number(host):
    lab = host("n150", "n150")
    for node in "01":
        (lab.hardware.dev / node).unlink()
    try:
        os.mknod(lab.hardware.dev / "0", stat.S_IFCHR, os.makedev(240, 1))
    except PermissionError:
        pytest.skip("making a device node takes root")
    (lab.root / "bin/tt-smi").unlink()
    assert [device.id for device in lab.backend().discover()] == [lab.ids[0]]


@pytest.mark.parametrize("value", ["1", "0000:41:00.0", "41:00.0"])
def test_cards_that_the_users_tt_visible_devices_hides_are_left_alone(host, monkeypatch, value):
    lab = host("n150", "n150", "n150", "n150")
    backend = lab.backend()
    assert backend.hidden_by() is None
    monkeypatch.setenv("TT_VISIBLE_DEVICES", value)
    assert [device.id for device in backend.discover()] == [lab.ids[1]]  # rank 1 is node 2
    assert lab.touched("opened") == {1}
    assert backend.hidden_by() == "TT_VISIBLE_DEVICES"


@pytest.mark.parametrize(("value", "message"), [("", "hides every card"), ("0,7", "names '7'")])
def test_a_tt_visible_devices_that_names_no_card_is_refused(host, monkeypatch, value, message):
    monkeypatch.setenv("TT_VISIBLE_DEVICES", value)
    with pytest.raises(BackendError, match=message):
        host("n150").backend().discover()


def test_a_card_in_use_is_listed_but_not_opened(host):
    lab = host("n300", "n300")
    lab.hold(1, 4242)
    free, held = lab.backend().discover()
    assert lab.touched("opened") == {0}
    assert (held.id, held.chips, held.firmware) == (lab.ids[1], 2, "19.5.0.0")
    assert "cabling" not in free.details | held.details


def test_a_tt_smi_that_would_open_every_card_is_not_run_beside_a_card_in_use(host):
    lab = host("n300", "n300", smi="3.0.38")
    lab.hold(1, 4242)
    assert [device.id for device in lab.backend().discover()] == lab.ids
    assert not lab.touched("opened")


@pytest.mark.parametrize("stack", [{}, {"firmware": "80.10.3.0", "smi": "3.0.38"}])
def test_a_t3k_that_another_run_has_leased_is_still_a_t3k_and_stays_unopened(host, stack):
    lab = host("t3k", **stack)
    (idle,) = lab.backend().discover()
    lab.forget_events()
    lease = Lease(shared_folder(), [lab.ids[2]], "another run")
    (busy,) = lab.backend().discover()
    lease.release()
    assert (busy.id, busy.chips, busy.details) == (idle.id, 8, idle.details)
    assert not lab.touched("opened")


def test_a_t3k_with_a_dead_card_is_still_a_t3k(host):
    lab = host("t3k")
    (healthy,) = lab.backend().discover()
    lab.change(1, answers=False)
    (hung,) = lab.backend().discover()
    assert (hung.id, hung.details) == (healthy.id, healthy.details)
    assert "you should reset the board" in hung.warnings[0]


def test_the_last_reading_is_dropped_once_a_card_is_swapped(host):
    lab = host("t3k")
    lab.backend().discover()
    lab.change(0, id="0100014611900fff")
    lab.hold(0, 4242)
    assert "0100014611900fff" in [device.id for device in lab.backend().discover()]


def test_cards_whose_cables_were_never_seen_are_not_run_or_reset_one_by_one(host):
    lab = host("t3k")
    for index in range(4):
        lab.hold(index, 4242)
    backend = lab.backend()
    device, *_ = backend.discover()
    assert "cables are unknown" in device.warnings[0]
    lab.hold(0)
    with pytest.raises(BackendError, match="may be cabled to a card that is held by pid 4242"):
        backend.reset(device)
    for index in range(4):
        lab.hold(index)
    for step in (backend.check, backend.reset):
        with pytest.raises(BackendError, match=r"cabled to other cards.*start a new run"):
            step(device)
    assert not lab.touched("reset")


def test_cards_that_were_in_use_and_prove_uncabled_are_run(host):
    lab = host("n300", "n300")
    for index in (0, 1):
        lab.hold(index, 4242)
    backend = lab.backend()
    device, _ = backend.discover()
    lab.hold(0)
    backend.check(device)
    assert lab.touched("opened") == {0}


def test_a_card_with_no_id_is_never_used(host):
    lab = host("n300", firmware="80.10.3.0", smi="3.0.38")
    lab.hold(0, 4242)
    backend = lab.backend()
    (device,) = backend.discover()
    assert device.board == "n300"
    with pytest.raises(BackendError, match="has no id"):
        backend.check(device)


@pytest.mark.parametrize("form", ["current", "2024"])
def test_the_labs_own_descriptor_gives_the_cables_of_a_busy_host(host, tmp_path, form):
    lab = host("t3k")
    lab.hold(0, 4242)
    document = mock.descriptor("t3k")
    for board, card_id in zip(document["boards"], lab.ids, strict=True):
        board[0]["board_id"] = int(card_id, 16)
    if form == "2024":
        document |= {"boards": [], "boardtype": dict.fromkeys(range(8), "n300")}
    (tmp_path / "cluster.yaml").write_text(json.dumps(document))
    (device,) = lab.backend(cluster_desc=str(tmp_path / "cluster.yaml")).discover()
    assert (device.board, [card.id for card in cards_of(device)]) == ("t3k", lab.ids)
    assert not lab.touched("opened")


def test_another_hosts_descriptor_is_refused(host, tmp_path):
    lab = host("n300")
    with pytest.raises(BackendError, match=f"does not list card {lab.ids[0]}"):
        lab.backend(cluster_desc=str(mock.write_descriptor("n300", tmp_path))).discover()


def test_a_link_to_another_host_is_warned_of(host):
    lab = host("n300")
    with lab.hardware.state() as state:
        state["cables"].append([lab.ids[0], "elsewhere"])
    assert "a reset or a flash drops those links" in lab.backend().discover()[0].warnings[0]


def test_an_n300_that_has_lost_its_remote_chip_still_counts_two(host):
    lab = host("n300")
    lab.change(0, remote=False)
    (device,) = lab.backend().discover()
    assert device.chips == 2
    assert "remote chip" in device.warnings[0]


def test_auto_takes_this_back_end_only_where_there_is_a_node(host):
    lab = host("n150")
    auto = Host("lab", options={"root": str(lab.root)})
    assert make_backend("auto", auto, lab.run, "").name == "tenstorrent"
    lab.change(0, on_bus=False)
    assert not lab.backend().present()  # the folder by-id is no card
    shutil.rmtree(lab.root / "sys/module")
    with pytest.raises(BackendError, match=r"the driver \(tt-kmd\) is not loaded"):
        lab.backend().discover()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pinning": "wrapp"}, "Did you mean 'wrap'"),
        ({"mock": "p150"}, "options.mock of host lab is 'p150'"),
        ({"cluster_desc": "cluster.yaml"}, "Give its full path"),
    ],
)
def test_a_bad_option_is_named(host, options, message):
    with pytest.raises(BackendError, match=message):
        host("n150").backend(**options).discover()


def test_importing_the_back_end_takes_only_the_standard_library():
    code = "import orchestrator.backends.tenstorrent"
    assert subprocess.run([sys.executable, "-S", "-c", code], cwd=REPO).returncode == 0
