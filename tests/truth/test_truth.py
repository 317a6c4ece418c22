"""Seeded stories on a lab whose faults are known. `benchmarks/truth.py` plays ten thousand of them."""

import itertools

import pytest

from orchestrator.analysis import outliers, sequential
from orchestrator.judge.safe.frontier import LevelCell
from orchestrator.model.errors import ClusterError
from orchestrator.results import cells, counts, incidents, starts, tracks
from orchestrator.schedule import core, life, preparing
from tests.truth.oracle import holds
from tests.truth.story import Story

SEEDS, BATCH = 300, 25


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_every_verdict_is_true(first):
    codes = [holds(seed) for seed in range(first, first + BATCH)]
    assert {0, 1} <= set(codes)


@pytest.mark.parametrize("seed", [797, 826])
@pytest.mark.parametrize("remote", [False, True])
def test_a_program_that_is_edited_after_one_host_has_finished_blames_no_device(seed, remote):
    assert holds(seed, remote) in (0, 1)


def test_hosts_do_not_wait_for_each_others_jobs_that_a_search_never_asks_for():
    assert holds(1239) == 3  # one of its levels does not build


def nothing(*arguments):
    return ()


def neighbours_yet_to_run(entry):
    return [each for each in entry.peers or () if each is not entry and not (each.attempts or each.closed)]


def _is_plain(story):
    file = story.file
    has_company = file.get("together") or "together" in file["matrix"]
    return len(file["matrix"]["level"]) == 4 and not (
        story.lab.faults or file["search"] or file["spread"] or has_company
    )


def planted(**wanted):
    return lambda story: any(wanted.items() <= vars(fault).items() for fault in story.lab.faults)


# Each is a fault that gridsoak once had, the stories in which it could show, and the oracle's words for it.
OLD_FAULTS = {
    "a cell that runs late runs alone, and its pass counts": (
        [(cells.CellHistory, "neighbours", property(neighbours_yet_to_run))],
        lambda story: planted(full_load=True, level=1)(story) and story.file.get("together"),
        "passes|would fail",
    ),
    "a reflash goes unnoticed": (
        [(tracks.Tracks, "firmware_seen", nothing), (cells, "is_other_firmware", nothing)],
        lambda story: planted(firmware="2.0", level=1)(story) and "firmware" not in story.file["matrix"],
        "passes|would fail|filed under another",
    ),
    "a changed program goes unnoticed": (
        [(cells.CellHistory, "superseded", lambda *_: None)],
        planted(program="echo strict", level=1),
        "passes|would fail",
    ),
    "a card that was sick after an attempt passes": (
        [(incidents, "_sicknesses", nothing)],
        planted(kind="sickens", level=1),
        "passes",
    ),
    "a failed flash is no finding": (
        [(incidents, "firmware_findings", nothing)],
        lambda story: planted(kind="bad_flash")(story) and "restore" in story.file["lab"]["hosts"]["a"],
        "blocked host",
    ),
    "a search calls safe what it only infers": (
        [(LevelCell, "inferred", False)],
        lambda story: story.file["search"],
        "did not run",
    ),
    "the tests that a guard went on to are lost with the driver": (
        [(life, "dropwhile", lambda is_earlier, outcomes: [each for each in outcomes if not is_earlier(each)])],
        lambda story: "pytest" in story.file["workloads"]["load"] and _is_plain(story),
        "a result is lost",
    ),
    "one lucky attempt shows a rate": (
        [(sequential, "_is_shown", lambda target, tally: tally.exposure > 0)],
        lambda story: "prove" in story.file,
        "a rate is shown|passes",
    ),
    "a cell runs before its build is there": (
        [(preparing.Preparer, "begin", lambda *_: False)],
        lambda story: "prepare" in story.file,
        "without its build",
    ),
    "a mended workload keeps its old passes": (
        [(cells.CellHistory, "superseded", lambda *_: None)],
        lambda story: story.chore == "redefine" and not story.lab.faults,
        "former workload",
    ),
    "a cordon is not heeded": (
        [(core.Core, "note_cordons", nothing)],
        lambda story: story.chore == "cordon",
        "gets more work|does not end",
    ),
    "a typo fails every card": ([(starts.Starts, "add", nothing)], lambda story: story.lab.has_typo, "typo"),
    "a pass that stopped short counts": (
        [(counts.Counts, "add", nothing)],
        planted(kind="stops_short"),
        "stopped short",
    ),
    "a rating is not held against a device": (
        [(outliers, "limits", nothing)],
        planted(kind="under_rating", device="a1"),
        "passes",
    ),
}


@pytest.mark.parametrize("fault", OLD_FAULTS)
def test_it_catches_an_old_fault(fault, monkeypatch, tmp_path):
    patches, could_show, words = OLD_FAULTS[fault]
    for patch in patches:
        monkeypatch.setattr(*patch)
    seeds = (seed for seed in range(10_000) if could_show(Story(seed, tmp_path)))
    with pytest.raises((AssertionError, ClusterError), match=rf"^[^\n]*({words})"):
        for seed in itertools.islice(seeds, 40):
            holds(seed)


@pytest.mark.parametrize("seed", [1535, 2468, 3322])
def test_a_job_whose_members_have_changed_leaves_no_question_that_nothing_can_answer(seed):
    assert holds(seed) in (0, 1)


def test_a_faulty_card_beside_a_sound_one_is_no_bad_build():
    assert holds(8139) == 1


def test_a_trial_that_is_planned_again_after_a_reflash_does_not_take_an_earlier_ones_place():
    assert holds(9649) == 1
