"""Descriptors and snapshots that the vendor's tools wrote, and files that only look like them."""

import json

import pytest

from orchestrator.backends.base import BackendError
from orchestrator.backends.tenstorrent import mock, read_cluster_desc
from orchestrator.backends.tenstorrent.cards import Topology
from orchestrator.backends.tenstorrent.grouping import cards_of, devices_of
from orchestrator.backends.tenstorrent.snapshot import parse_snapshot, read_sensors

N150, N300, T3K, P300 = ("n150", 1, "8x8"), ("n300", 2, "8x8"), ("t3k", 8, "8x8"), ("p300", 2, "11x10")
NO_IDS, OUTWARD = "no board ids", "cabled to another host"
# Each file's devices as board, chips and grid, and the one warning that each of them has.
DESCRIPTORS = {
    "current/2x2_n300_cluster_desc": ([("n300x2", 4, "8x8")], None),
    "current/6u_cluster_desc": ([("galaxy-wh", 32, "8x9")], None),
    "current/blackhole_4xP150": ([("p150x4", 4, "11x10")], None),
    "current/blackhole_8xP150": ([("p150x8", 8, "12x10")], OUTWARD),
    "current/blackhole_P100": ([("p100", 1, "11x10")], None),
    "current/blackhole_P150": ([("p150", 1, "11x10")], None),
    "current/blackhole_P300_both_mmio": ([P300], None),
    "current/blackhole_P300_first_mmio": ([P300], None),
    "current/blackhole_P300_second_mmio": ([P300], None),
    "current/blackhole_galaxy": ([("galaxy-bh", 32, "12x10")], OUTWARD),
    "current/t3k_cluster_desc": ([T3K], None),
    "current/wormhole_2xN300_unconnected": ([N300, N300], None),
    "current/wormhole_N150": ([N150], None),
    "current/wormhole_N150_unique_ids": ([N150], None),
    "current/wormhole_N300": ([N300], None),
    "current/wormhole_N300_board_info": ([N300], None),
    "current/wormhole_N300_jtag": ([N300], "JTAG"),
    "current/wormhole_N300_pci_bdf": ([N300], None),
    "current/wormhole_N300_routing_info": ([N300], None),
    "current/wormhole_N300_with_bus_id": ([N300], None),
    "current/wormhole_N300_with_remote_connections": ([N300], OUTWARD),
    "legacy/blackhole_P150": ([("blackhole", 1, "13x10")], NO_IDS),  # its board type is null
    "legacy/galaxy": ([("galaxy-wh", 32, "8x9")], NO_IDS),
    "legacy/wormhole_2xN300_unconnected": ([N300, N300], NO_IDS),
    "legacy/wormhole_4xN300_mesh": ([T3K], NO_IDS),
    "legacy/wormhole_N150": ([N150], NO_IDS),
    "legacy/wormhole_N300": ([N300], NO_IDS),
}


def test_every_descriptor_has_an_expectation(real_files):
    assert {f"{path.parent.name}/{path.stem}" for path in real_files.glob("cluster/*/*")} == set(DESCRIPTORS)


@pytest.mark.parametrize("name", DESCRIPTORS)
def test_descriptor(real_files, name):
    expected, warning = DESCRIPTORS[name]
    devices = read_cluster_desc(real_files / f"cluster/{name}.yaml", "lab")
    assert [(device.board, device.chips, str(device.max_grid)) for device in devices] == expected
    assert len({device.id for device in devices}) == len(devices)
    for device in devices:
        assert [warning in text for text in device.warnings] == ([True] if warning else [])


def test_an_address_is_not_read_as_a_number_and_an_id_is_the_board_id(real_files):
    (device,) = read_cluster_desc(real_files / "cluster/current/wormhole_N300_pci_bdf.yaml", "lab")
    assert int(device.id, 16) == 72058990194901188
    assert cards_of(device)[0].addresses == ("0000:41:00.0",)


def test_a_2024_t3k_is_four_cards_of_two_chips(real_files):
    (device,) = read_cluster_desc(real_files / "cluster/legacy/wormhole_4xN300_mesh.yaml", "lab")
    assert [card.chips for card in cards_of(device)] == [2, 2, 2, 2]


def test_an_id_follows_the_cards_but_a_galaxys_also_its_host(real_files):
    def ids(name):
        return {read_cluster_desc(real_files / f"cluster/current/{name}.yaml", host)[0].id for host in "ab"}

    assert len(ids("t3k_cluster_desc")) == 1
    assert len(ids("6u_cluster_desc")) == 2


@pytest.mark.parametrize(
    ("name", "board", "addresses", "grid", "firmware"),
    [
        ("smi_3.0.38_galaxy_bh_first2", "galaxy-bh", ("0000:c1:00.0", "0000:c2:00.0"), "12x10", "19.5.0.1"),
        ("smi_6.6.0_p300c", "p300", ("0000:01:00.0",), "11x10", "19.15.0.0"),
    ],
)
def test_snapshot(real_files, name, board, addresses, grid, firmware):
    (card,) = parse_snapshot((real_files / f"smi/{name}.json").read_text())
    (device,) = devices_of(Topology((card,)), "lab")
    assert card.addresses == addresses
    assert card.harvested == 13 - int(grid[:2])  # from the file, not from the board's usual count
    assert (device.board, device.chips, str(device.max_grid)) == (board, len(addresses), grid)
    assert device.firmware == firmware


# One chip of the T3K's file has no `aiclk`.
@pytest.mark.parametrize(
    ("name", "cards", "chips", "clocks"), [("smi_3.0.15_n150", 1, 1, 1), ("smi_3.0.20_t3k", 4, 2, 7)]
)
def test_a_wormhole_snapshot_with_short_board_ids(real_files, name, cards, chips, clocks):
    text = (real_files / f"smi/{name}.json").read_text()
    found = parse_snapshot(text)
    assert [(len(card.id), card.chips, card.untrained) for card in found] == [(16, chips, False)] * cards
    samples = read_sensors(text).values()
    assert (len(samples), sum(bool(sample.clock_mhz) for sample in samples)) == (cards * chips, clocks)


@pytest.mark.parametrize("board_id", ["N/A", None, "0", "f" * 16])
def test_an_entry_that_cannot_be_read_is_never_dropped(real_files, board_id):
    snapshot = json.loads((real_files / "smi/smi_3.0.20_t3k.json").read_text())
    snapshot["device_info"][5]["board_info"]["board_id"] = board_id
    with pytest.raises(BackendError, match="chip 5 of tt-smi's snapshot"):
        parse_snapshot(json.dumps(snapshot))


def test_tt_smis_complaint_is_passed_on_without_its_colours(real_files):
    with pytest.raises(BackendError, match="but 'No Tenstorrent driver detected!"):
        parse_snapshot((real_files / "smi/smi_6.8.0_no_driver.stdout.txt").read_text())


def write(tmp_path, document):
    (tmp_path / "cluster.yaml").write_text(json.dumps(document))
    return tmp_path / "cluster.yaml"


def test_cabled_cards_with_clashing_coordinates_need_tt_topology(tmp_path):
    document = mock.descriptor("t3k")
    document["chips"] = {chip: [chip // 4, 0, 0, 0] for chip in range(8)}
    (device,) = read_cluster_desc(write(tmp_path, document), "lab")
    assert device.board == "t3k"
    assert "run tt-topology" in device.warnings[0]


def test_the_chip_that_lacks_most_rows_sets_the_grid(tmp_path):
    document = mock.descriptor("n300")
    document["harvesting"][1]["harvest_mask"] = 0b10101
    assert str(read_cluster_desc(write(tmp_path, document), "lab")[0].max_grid) == "8x7"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "lists no chips"),
        (b"- a list", "lists no chips"),
        (b"arch: {0: x}\nchips: [\n}", r"cluster.yaml:3: not YAML"),
        (b"\xff\xfe\x00", "not YAML"),
        (b"arch: {0: x}\nchips_with_mmio: 3", "not laid out as a cluster descriptor"),
        (b"arch: {0: x, 1: x}\nchips_with_mmio: [0: 0]", "chip 1 is on no board"),
        (b"arch: {0: x}\nchips_with_mmio: [0: 0]\nboards: [[board_type: n150]]", "'board_id' is missing"),
        (b"arch: {0: x}\nchips_with_mmio: [0: 0]\nharvesting: {0: {harvest_mask: 4095}}", "leaves no cores"),
        (None, "No such file"),
    ],
)
def test_a_bad_descriptor_is_named(tmp_path, content, message):
    path = tmp_path / "cluster.yaml"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(BackendError, match=message) as raised:
        read_cluster_desc(path, "lab")
    assert str(path) in str(raised.value)


def test_devices_reads_a_descriptor_on_any_machine(real_files, lab):
    listed = lab("devices", "--cluster-desc", real_files / "cluster/legacy/wormhole_4xN300_mesh.yaml", "--json")
    assert [(device["board"], device["chips"]) for device in json.loads(listed.stdout)] == [("t3k", 8)]
    assert "nowhere.yaml" in lab("devices", "--cluster-desc", "nowhere.yaml", code=2).stderr
