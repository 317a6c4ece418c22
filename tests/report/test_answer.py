"""A headline answers the run's question, and a summary fits a screen."""

import io
import json
import random
import re
from dataclasses import replace

import pytest
from rich.console import Console

from orchestrator.judge.assess import assess
from orchestrator.judge.policy import weighed
from orchestrator.model.finding import Finding, Kind, Severity
from orchestrator.model.status import Status
from orchestrator.report import print_summary, render
from orchestrator.report.sections import faults
from orchestrator.report.sections.answer import answer
from tests.report.reading import assert_is_brief, long_sentences
from tests.report.runs import Try, boards, cores, hung, passed, write_run
from tests.report.test_claims import random_run

SHMOO = {"mhz": ["700", "1000", "1200", "1300"], "mv": ["950", "900", "860", "840"]}
EDGES = {"fails_when": {"mv": "low", "mhz": "high"}}


def headline(run):
    return answer(assess(run)).headline


def summary(run, width=80):
    file = io.StringIO()
    print_summary(run, assess(run), Console(file=file, width=width, color_system=None))
    return file.getvalue()


def delivery(folder, script, hosts=4, **settings):
    devices = [replace(each, board="h100") for n in range(1, hosts + 1) for each in boards(f"SN{n}", 2, host=f"h{n}")]
    return write_run(folder, devices, script, {"workload": ["memory"]}, **{"builtin": "memory", **settings})


def test_an_acceptance_says_what_to_accept_and_what_to_send_back(tmp_path):
    def script(cell):
        stuck = Try(Status.MISMATCH, reason="the word at offset 0x8 reads 0x20000 and should read 0x0: bit 17")
        return {"SN3-1": stuck, "SN4-1": passed(80)}.get(cell.device.id, passed(100))

    run = delivery(tmp_path, script)
    assert headline(run) == (
        "Accept h1 and h2. Send back h3 (SN3-1: reads memory bit 17 wrong) and h4 (SN4-1: 20% slow)."
    )
    entries = summary(run, 200).partition("Devices to look at\n")[2].partition("\n\n")[0]
    assert re.findall(r"^  - (\S+)", entries, re.MULTILINE) == ["SN3-1", "SN4-1"]
    assert "gridsoak export" in summary(run) and "Failures" not in summary(run)


def test_a_failure_of_every_card_sends_none_back(tmp_path):
    said = headline(delivery(tmp_path, lambda cell: hung(), hosts=2))
    assert said == "memory hung on all 4 devices. Do not accept h1 and h2 until that is explained."


def test_a_host_without_a_verdict_is_neither_accepted_nor_sent_back(tmp_path):
    run = delivery(tmp_path, lambda cell: "busy" if cell.device.id == "SN4-0" else passed(100))
    assert headline(run) == "Accept h1, h2 and h3. h4 is incomplete: 1 cell has no verdict."


def test_a_users_own_workload_sends_nothing_back(tmp_path):
    run = delivery(tmp_path, lambda cell: hung() if cell.device.id == "SN2-0" else passed(), 2, builtin=None)
    assert headline(run) == "h2 fails (SN2-0: hung on memory). h1 passes."


def test_a_large_delivery_keeps_its_sentences_short(tmp_path):
    run = delivery(tmp_path, lambda cell: passed(50 if re.match(r"SN\d0-0", cell.device.id) else 100), 99)
    assert headline(run).startswith("Accept 90 hosts. Send back h10, h20, h30,")
    assert_is_brief(summary(run))


def test_the_study(study):
    assert headline(study) == (
        "N150 is safe up to 56 cores and T3K up to 48. "
        "N300 is safe up to 48 cores, except n300-7, which was lost on lm_head 6x8. n300-3 is 67% slow. "
        "Speed was not judged on t3k-0."
    )
    assert_is_brief(summary(study))
    assert len(render(study, assess(study), "md")) <= 4000


def test_a_shmoo_says_what_each_clock_needs_and_is_drawn(tmp_path):
    def script(cell):
        least_mv = {"700": 860, "1000": 900, "1200": 950, "1300": 999}[cell.point["mhz"]]
        return passed() if int(cell.point["mv"]) >= least_mv else hung()

    run = write_run(tmp_path, boards("n150", 1), script, SHMOO, **EDGES)
    assert headline(run) == "700 MHz needs 860 mV, and 1200 MHz needs 950 mV. Nothing above 1200 MHz is safe."
    assert ["1000", "o", "o", "H", "H", "900"] in map(str.split, summary(run).splitlines())
    assert "inferred" not in summary(run)


def test_a_row_that_needs_more_than_both_ends_is_named(tmp_path):
    def script(cell):
        return passed() if int(cell.point["mv"]) >= (950 if cell.point["mhz"] == "1000" else 860) else hung()

    run = write_run(tmp_path, boards("n150", 1), script, SHMOO, fails_when={"mv": "low"})
    assert headline(run) == "700 MHz needs 860 mV, 1000 MHz needs 950 mV, and 1300 MHz needs 860 mV."


def test_a_shmoo_of_any_size_fits(tmp_path):
    def script(cell):
        return passed() if int(cell.point["mv"]) > int(cell.point["mhz"]) else hung()

    axes = {"mv": list(map(str, range(800, 845))), "mhz": list(map(str, range(780, 850)))}
    text = summary(write_run(tmp_path, boards("n150", 1), script, axes, **EDGES))
    assert_is_brief(text)
    assert "ooooHHHH" in text and "It shows 15 of 45 rows" in " ".join(text.split())


def test_a_limit_says_when_the_run_is_incomplete(tmp_path):
    def script(cell):
        return "busy" if cores(cell) > 48 else passed()

    assert headline(write_run(tmp_path, boards("n150", 1), script, {"grid": ["8x6", "8x7"]})) == (
        "N150 is safe up to 48 cores (no verdict at 56 cores). The run is incomplete: 1 cell has no verdict."
    )


def test_a_run_that_has_barely_begun_has_no_pass_rate(tmp_path):
    run = write_run(tmp_path, boards("b", 1), lambda c: {1: hung(), 2: passed()}.get(c.repeat, "busy"), repeats=50)
    assert "Pass rate" not in summary(run) and "48 not_run" in summary(run)


@pytest.mark.parametrize("seed", range(2))
def test_any_run_has_a_brief_summary_whose_headline_tells_of_its_exit_code(tmp_path, seed):
    rng = random.Random(100 + seed)
    for number in range(12):
        run, _ = random_run(tmp_path / str(number), rng)
        findings = assess(run)
        said = answer(findings)
        assert not long_sentences(" ".join([said.headline, *said.conditions]))
        assert len(summary(run).splitlines()) <= 45
        assert json.loads(render(run, findings, "json"))["conclusion"].startswith(said.headline)
        if findings.exit_code == 3:
            assert re.search("incomplete|Nothing ran", said.headline)


def test_a_limit_that_one_card_sets_is_not_blamed_on_its_board(tmp_path):
    def script(cell):
        return hung() if cores(cell) > (0 if cell.device.id == "n300-1" else 48) else passed()

    assert headline(write_run(tmp_path, boards("n300", 3), script, {"grid": ["8x5", "8x6", "8x7"]})) == (
        "N300 is safe on no grid. n300-1 sets that limit: other N300 devices are safe up to 48 cores."
    )


def test_a_part_of_a_run_says_that_its_machine_fails_elsewhere(verb, tmp_path):
    write_run(
        tmp_path, boards("b", 2), lambda c: hung() if c.workload == "bad" else passed(), {"workload": ["a", "bad"]}
    )
    assert verb("report", tmp_path, "-k", "workload=a").stdout.startswith(
        "All that is shown here passed. lab-1 fails in another part of the run."
    )


def test_every_kind_of_failure_has_words_for_a_headline():
    failing = {kind for kind in Kind if weighed(Finding(kind, ""), fail_on_suspect=True).severity is Severity.FAIL}
    assert failing == set(faults._FAULTS)
