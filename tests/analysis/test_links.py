"""Slow members and links: the ranking, its words, the page's matrix, and `outliers` on other tools' pairs."""

import csv
import json
import math
import random
from collections.abc import Callable, Sequence
from itertools import combinations, permutations
from pathlib import Path
from typing import Any

import pandas as pd
import pytest

from orchestrator.analysis.links import Pair, link_of, rank_pairs
from orchestrator.importers.table_layout import Layout
from orchestrator.judge.link_text import slow_part_sentence
from orchestrator.judge.ranking import Ranking, assess_outliers
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import OutlierRules
from orchestrator.report.formats.html.links import matrix_html
from orchestrator.report.formats.json import dumps
from orchestrator.report.outliers import ranking_records

PUBLIC = Path(__file__).parents[3] / "shared/data/links"
needs_public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public link tables are not beside this checkout")
# What SOURCES.tsv says of each, as far as its own figures show it.
ANSWERS = {
    "p2p_h100x8_flat.csv": {},
    "nvbandwidth_a6000x6_tiers.csv": {},
    "p2p_rtx6000x8_tiers.csv": {},
    "p2p_4090x6_all_slow.csv": {},
    "p2p_mixed_x6_one_low.csv": {"3": "suspect"},
    "pairs_v100x4_slow_gpu.csv": {"0": "slow", "2-3": "slow"},
    "pairs_hosts_slow_host.csv": {"644": "slow", "284-678": "undecided"},
    "pairs_hosts_bad_route.csv": {"1-2": "undecided"},
    "paths_rtx6000x8_acs_on.csv": {"0-1": "suspect"},
}
MATRICES = list(ANSWERS)[:5]

Speed = Callable[[int, int], float]
DOUBLE = {(0, 3), (0, 4), (1, 2), (1, 5), (2, 3), (4, 7), (5, 6), (6, 7)}


def cube_mesh(a: int, b: int) -> float:
    return 48 if (min(a, b), max(a, b)) in DOUBLE else 24 if a // 4 == b // 4 or a % 4 == b % 4 else 10


BUILDS: dict[str, tuple[int, Speed]] = {
    "flat": (8, lambda a, b: 100),
    "flat four": (4, lambda a, b: 100),
    "two sockets": (8, lambda a, b: 50 if a // 4 == b // 4 else 25),
    "six and two": (8, lambda a, b: 50 if a // 6 == b // 6 else 36),
    "three tiers": (8, lambda a, b: 50 if a // 2 == b // 2 else 36 if a // 4 == b // 4 else 28),
    "bridges": (8, lambda a, b: 270 if a // 2 == b // 2 else 21),
    "shared uplinks": (8, lambda a, b: 20 if a // 2 == b // 2 else 30),
    "cube mesh": (8, cube_mesh),
    "racks": (15, lambda a, b: 48 if a // 5 == b // 5 else 40),
}


def built(members: int, speed: Speed, path: str | None = None, noise: float = 0.005) -> list[Pair]:
    draw = random.Random(members)
    return [Pair(str(a), str(b), speed(a, b) * draw.gauss(1, noise), path) for a, b in permutations(range(members), 2)]


def scaled(pairs: Sequence[Pair], factor: float, *members: str, one_way: bool = False) -> list[Pair]:
    def is_hit(pair: Pair) -> bool:
        return pair[:2] == members if one_way else set(members) <= set(pair[:2])

    return [pair._replace(value=pair.value * factor) if is_hit(pair) else pair for pair in pairs]


def named(pairs: Sequence[Pair], better: Any = "higher", **limits: Any) -> dict[str, str]:
    return {"-".join(part.members): part.verdict for part in rank_pairs(pairs, better, OutlierRules(), **limits)}


def assert_each_halved_link_is_named(pairs: Sequence[Pair]) -> None:
    before = named(pairs)
    for a, b, *_ in pairs:
        for one_way in (True, False):
            assert named(scaled(pairs, 0.5, a, b, one_way=one_way)) == before | {"-".join(link_of(a, b)): "slow"}


def public(name: str, with_paths: bool) -> list[Pair]:
    rows = csv.DictReader((PUBLIC / name).read_text().splitlines())
    return [Pair(r["a"], r["b"], float(r["gb_per_s"]), (with_paths and r["path"]) or None) for r in rows]


def parts_of(found: Ranking) -> dict[str, str]:
    return {"-".join(part.members): part.verdict for ranked in found.pairs for part in ranked.parts}


@needs_public
@pytest.mark.parametrize("name", ANSWERS)
def test_public_tables(name: str) -> None:
    found = assess_outliers(PUBLIC / name, {}, {})
    assert parts_of(found) == ANSWERS[name]
    assert found.exit_code == bool(set(ANSWERS[name].values()) - {"suspect"})


@needs_public
@pytest.mark.parametrize("with_paths", [True, False])
@pytest.mark.parametrize("name", MATRICES)
def test_faults_planted_in_public_matrices(name: str, with_paths: bool) -> None:
    pairs = public(name, with_paths)
    assert named(pairs) == ANSWERS[name]
    assert_each_halved_link_is_named(pairs)
    for member in {pair.a for pair in pairs}:
        assert named(scaled(pairs, 0.5, member)) == ANSWERS[name] | {member: "slow"}


@needs_public
@pytest.mark.parametrize(("name", "slow_tier"), [(MATRICES[1], 22.0), (MATRICES[2], 37.0)])
def test_a_fast_link_that_falls_to_the_slow_tier(name: str, slow_tier: float) -> None:
    pairs = public(name, with_paths=False)
    for a, b, value, _ in pairs:
        if value > 1.15 * slow_tier:
            assert named(scaled(pairs, slow_tier / value, a, b)) == {"-".join(link_of(a, b)): "slow"}


@pytest.mark.parametrize("build", BUILDS)
def test_builds(build: str) -> None:
    pairs = built(*BUILDS[build])
    assert named(pairs) == {}
    assert_each_halved_link_is_named(pairs)
    for member in {pair.a for pair in pairs}:
        assert named(scaled(pairs, 0.1, member)) == {member: "slow"}
        assert list(named(scaled(pairs, 0.5, member))) == [member]


@pytest.mark.parametrize(
    "pairs",
    [
        built(4, cube_mesh),
        built(8, lambda a, b: 270 if a + b == 1 else 21),
        built(8, lambda a, b: 519 if min(a, b) >= 4 else 412),
        built(2, lambda a, b: 10),
        built(4, lambda a, b: 0),
        [Pair("a", "a", 900), Pair("a", "b", math.nan)],
        [],
    ],
)
def test_nothing_to_name(pairs: list[Pair]) -> None:
    assert named(pairs) == {}


def test_what_a_sound_build_could_show_is_not_called_slow() -> None:
    flat = built(8, lambda a, b: 100)
    assert named(scaled(flat, 0.88, "3")) == {"3": "suspect"}
    assert named(built(4, lambda a, b: 38 if 3 in (a, b) else 53)) == {"3": "suspect"}
    assert named(built(3, lambda a, b: 10 if 2 in (a, b) else 50)) == {"2": "undecided"}
    assert named(built(4, lambda a, b: 270 if a + b == 1 else 21)) == {"2-3": "suspect"}
    part_of_a_mesh = [
        Pair(a, b, v) for (a, b), v in zip(combinations("0123", 2), (48, 24, 10, 10, 48, 38), strict=True)
    ]
    assert set(named(part_of_a_mesh).values()) == {"suspect"}


def test_a_class_of_path_settles_it() -> None:
    assert named(scaled(built(8, lambda a, b: 100, "NV18"), 0.88, "3")) == {"3": "slow"}
    assert named(built(3, lambda a, b: 10 if 2 in (a, b) else 50, "NV4")) == {"2": "slow"}


def test_several_faults_at_once() -> None:
    pairs = scaled(scaled(scaled(built(*BUILDS["two sockets"]), 0.3, "1"), 0.2, "6"), 0.5, "2", "3")
    assert named(pairs) == {"1": "slow", "6": "slow", "2-3": "slow"}
    assert named(scaled(built(*BUILDS["flat"]), 0, "4")) == {"4": "slow"}
    assert named(scaled(scaled(built(*BUILDS["flat"]), 0.5, "4", "5"), 0.5, "4", "6")) == {"4-5": "slow", "4-6": "slow"}


def test_small_groups() -> None:
    assert named(scaled(built(6, lambda a, b: 270 if a // 4 == b // 4 else 21), 0.5, "4", "5")) == {"4-5": "slow"}
    assert named(scaled(built(4, lambda a, b: 270 if a // 2 == b // 2 else 21), 0.5, "1")) == {"1": "slow"}


def test_a_noisy_fleet() -> None:
    pairs = built(64, lambda a, b: 100, noise=0.04)
    assert "slow" not in named(pairs).values()
    for planted, part in ((scaled(pairs, 0.8, "7"), "7"), (scaled(pairs, 0.5, "7", "9"), "7-9")):
        assert [name for name, verdict in named(planted).items() if verdict == "slow"] == [part]


def test_one_odd_measurement_of_three_is_outvoted() -> None:
    pairs = built(*BUILDS["flat"])
    assert named([*pairs, *pairs, *scaled(pairs, 0.5, "1", "2")]) == {}


def test_times_floors_and_baselines() -> None:
    pairs = built(*BUILDS["flat four"])
    assert named(scaled(pairs, 2, "1"), "lower") == {"1": "slow"}
    assert named(scaled(pairs, 0.5, "1"), "none") == {}
    assert set(named(pairs, floor=120).values()) == set(named(pairs, "lower", floor=80).values()) == {"undecided"}
    assert named(scaled(pairs, 0.85, "1"), floor=90) == {"1": "slow"}
    assert named(scaled(pairs, 0.85, "1"), baseline=pairs) == {"1": "slow"}


def test_sentences() -> None:
    pairs = scaled(scaled(built(6, lambda a, b: 100, noise=0), 0.5, "1"), 0.25, "2", "3")
    assert [slow_part_sentence(part, "gb_per_s") for part in rank_pairs(pairs, "higher", OutlierRules())] == [
        "1 is slow with 0, 2, 3 and 2 more: gb_per_s 50 against 100, the median of like links (ratio 0.50)",
        "The link between 2 and 3 is slow: gb_per_s 25 against 100, the median of like links (ratio 0.25)",
    ]


def test_the_matrix_keeps_names_as_text_and_marks_pairs_with_no_value() -> None:
    name = '<i onload="x">'
    page = matrix_html(name, [Pair(name, "b", 12.5, name)], {frozenset("bc"): "hung", frozenset([name, "b"]): name})
    assert "<i onload" not in page
    assert page.count('<td class="hung"><b>hung</b></td>') == page.count("12.5") == 2
    assert page.count('scope="row"') == page.count('scope="col"') == 3


def test_a_large_matrix_keeps_its_marked_members() -> None:
    pairs = [Pair(f"h{a}", f"h{b}", 1) for a, b in combinations(range(100), 2)]
    page = matrix_html("hosts", pairs, {frozenset(["h70", "h99"]): "slow"})
    assert "10 of 100 members are shown" in page and page.count("<b>slow</b>") == 2
    page = matrix_html("hosts", pairs, {frozenset([f"h{n}", "h99"]): "slow" for n in range(99)})
    assert "36 more have a mark" in page and "h99" in page


def assess(folder: Path, text: str, floors: Any = None, baseline: str = "", **options: Any) -> Ranking:
    (folder / "now.txt").write_text(text)
    (folder / "before.txt").write_text(baseline)
    overrides = {"baseline": str(folder / "before.txt")} if baseline else {}
    return assess_outliers(folder / "now.txt", overrides, floors or {}, **options)


def p2p_matrix(title: str, corner: str, speed: Speed, own: float) -> str:
    rows = (f"{a:6d} " + "".join(f"{own if a == b else speed(a, b):6.2f} " for b in range(6)) for a in range(6))
    return "\n".join([title, f"   {corner}" + "".join(f"{b:6d} " for b in range(6)), *rows, ""])


def p2p_output(speed: Speed, latency: Speed = lambda a, b: 2.3 + (a == 0)) -> str:
    def scattered(a: int, b: int) -> float:
        return 5 if a + b == 1 else 20

    reach = "".join(f"{a:6d}\t" + "     1" * 6 + "\n" for a in range(6))
    return "".join(
        [
            "[P2P (Peer-to-Peer) GPU Bandwidth Latency Test]\nDevice=0 CAN Access Peer Device=1\n\n",
            f"P2P Connectivity Matrix\n     D\\D     0     1     2     3     4     5\n{reach}",
            p2p_matrix("Unidirectional P2P=Disabled Bandwidth Matrix (GB/s)", "D\\D", scattered, 1500),
            p2p_matrix("Unidirectional P2P=Enabled Bandwidth (P2P Writes) Matrix (GB/s)", "D\\D", speed, 1500),
            p2p_matrix("Bidirectional P2P=Enabled Bandwidth Matrix (GB/s)", "D\\D", speed, 1500),
            p2p_matrix("P2P=Disabled Latency Matrix (us)", "GPU", scattered, 2) + p2p_matrix("", "CPU", scattered, 2),
            p2p_matrix("P2P=Enabled Latency (P2P Writes) Matrix (us)", "GPU", latency, 2),
            p2p_matrix("", "CPU", scattered, 2),
            "\nNOTE: The CUDA Samples are not meant for performance measurements.\n",
        ]
    )


def nvbandwidth_matrix(title: str, rows: Sequence[Sequence[float | None]]) -> str:
    cells = ("".join("N/A".rjust(10) if value is None else f"{value:10.2f}" for value in row) for row in rows)
    header = "  " + "".join(f"{b:10d}" for b in range(len(rows[0])))
    return "\n".join([title, header, *(f"{a:2d}{row}" for a, row in enumerate(cells)), "", "SUM test 1.00", "", ""])


def sound(a: int, b: int) -> float:
    return 50


def slow_link(a: int, b: int) -> float:
    return 25 if {a, b} == {1, 2} else 50


def test_the_whole_of_p2p_bandwidth_latency_test(tmp_path: Path) -> None:
    found = assess(tmp_path, p2p_output(sound))
    assert [(each.measured.metric, each.measured.better) for each in found.pairs] == [
        ("unidirectional_gb_per_s", "higher"),
        ("bidirectional_gb_per_s", "higher"),
        ("latency_us", "lower"),
    ]
    assert (parts_of(found), found.exit_code) == ({}, 0)
    assert parts_of(assess(tmp_path, p2p_output(slow_link), layout=Layout(wide=True))) == {"1-2": "slow"}
    assert parts_of(assess(tmp_path, p2p_output(sound, lambda a, b: 20 if 4 in (a, b) else 2))) == {"4": "slow"}
    assert assess(tmp_path, p2p_output(sound), {"latency_us": 2}).exit_code == 1
    assert assess(tmp_path, p2p_output(sound), baseline=p2p_output(lambda a, b: 60)).exit_code == 1
    assert assess(tmp_path, p2p_output(sound), baseline=p2p_output(sound)).exit_code == 0
    assert assess(tmp_path, p2p_output(sound) + "Cuda failure x.cu:1: 'launch failure'\n").exit_code == 3


@pytest.mark.parametrize("own", [None, 0])
def test_the_whole_of_nvbandwidth(tmp_path: Path, own: float | None) -> None:
    rows = [[own if a == b else slow_link(a, b) for b in range(4)] for a in range(4)]
    both_ways = "memcpy CE GPU(row) <-> GPU(column) {} bandwidth (GB/s)"
    found = assess(
        tmp_path,
        "nvbandwidth Version: v0.8\nDevice 0: NVIDIA H100\n\nRunning host_to_device_memcpy_ce.\n"
        + nvbandwidth_matrix("memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)", [[55, 55, 55, 13]])
        + "Running host_to_all_memcpy_ce.\n"
        + nvbandwidth_matrix("memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)", [[20, 55, 55, 55]])
        + "Running device_to_device_bidirectional_memcpy_read_ce.\n"
        + "".join(nvbandwidth_matrix(both_ways.format(part), rows) for part in ("Read1", "Read2", "Total")),
    )
    records = json.loads(dumps(ranking_records(found)))
    assert [(row["metric"], row["device"], row.get("members")) for row in records if row["verdict"] != "ok"] == [
        ("device_to_device_bidirectional_memcpy_read_ce", None, ["1", "2"]),
        ("host_to_device_memcpy_ce", "3", None),
    ]


def rows_as(pattern: str) -> str:
    return "".join(pattern.format(a=a, b=b, v=slow_link(a, b)) + "\n" for a, b in combinations(range(4), 2))


@pytest.mark.parametrize(
    "text",
    [
        "a,b,value\n" + rows_as("{a},{b},{v}"),
        "Rack 4\n\nSrc GPU;Dst GPU;Bandwidth (GB/s);std\n" + rows_as("{a};{b};{v},5;0,{a}"),
        "| from | to | busbw |\n|--|--|--|\n" + rows_as("| {a} | {b} | {v} GB/s |"),
        "gpu_a  gpu_b  result\n" + rows_as("{a}  {b}  {v}"),
        "pair\tgbps\n" + rows_as("{a}<->{b}\t{v}"),
        "node1,node2,size,gb_per_s\n" + rows_as("{a},{b},1G,{v}") + rows_as("{a},{b},1K,0.1"),
        rows_as('{{"a": {a}, "b": {b}, "gb_per_s": {v}}}'),
        ",0,1,2,3\n0,,50,50,50\n1,50,,25,50\n2,50,25,,50\n3,50,50,50,\n",
        "\t0\t1\t2\t3\n0\t\t50\t50\t50\n1\t50\t\t25\t50\n2\t50\t25\t\t50\n3\t50\t50\t50\t\n",
        "gpu;0;1;2;3\n0;0;50;50;50\n1;0;0;25;50\n2;0;0;0;50\n3;0;0;0;0\n",
        "| |0|1|2|3|\n|-|-|-|-|-|\n|**0**|X|50|50|50|\n|**1**|50|X|25|50|\n|**2**|50|25|X|50|\n|**3**|50|50|50|X|\n",
    ],
)
def test_pairs_as_people_save_them(tmp_path: Path, text: str) -> None:
    found = assess(tmp_path, text)
    assert (parts_of(found), found.exit_code) == ({"1-2": "slow"}, 1)


def test_pairs_in_parquet(tmp_path: Path) -> None:
    pd.DataFrame(built(4, slow_link)).to_parquet(tmp_path / "pairs.parquet")
    assert parts_of(assess_outliers(tmp_path / "pairs.parquet", {}, {})) == {"1-2": "slow"}


def test_a_pair_with_no_value_leaves_the_table_incomplete(tmp_path: Path) -> None:
    assert assess(tmp_path, "a,b,value\n0,1,50\n0,2,50\n1,2,N/A\n").exit_code == 3


def test_a_table_of_devices_stays_one(tmp_path: Path) -> None:
    square = ",0,1,2\n0,50,50,20\n1,50,50,20\n2,50,50,20\n"
    assert not assess(tmp_path, square, layout=Layout(wide=True)).pairs
    assert not assess(tmp_path, "device,peer,value\n0,1,5\n1,0,5\n").pairs
    with pytest.raises(InputError, match="no header"):
        assess(tmp_path, square)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (p2p_output(sound)[:800], {}, "line 1[0-9]: this"),
        (p2p_output(sound).replace("50.00", "fifty", 1), {}, "line 22: the value 'fifty' is not a number"),
        (p2p_output(sound), {"floors": {None: 1}}, "--floor needs a metric"),
        (p2p_output(sound), {"floors": {"latency": 1}}, "Did you mean 'latency_us'"),
        (p2p_output(sound), {"axes": ["size"]}, "is a matrix"),
        (p2p_output(sound), {"baseline": "device,value\n0,5\n"}, "can't be a baseline for pairs"),
        (p2p_output(sound), {"baseline": "a,b,gbps\n0,1,5\n"}, "matches no measurement"),
        ("a,b,x,y\n0,1,2,3\n", {}, "Name the column to rank"),
        ("a,b,value\n0,,2\n", {}, "line 2: .* not the two ends"),
        ("a,b,value\n0,1,-2\n", {}, "line 2: -2 is below zero"),
        ("a,b,value\n", {}, "a header and no rows"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input(tmp_path: Path, text: str, options: dict[str, Any], message: str) -> None:
    with pytest.raises(InputError, match=message):
        assess(tmp_path, text, **options)
