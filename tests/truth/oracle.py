"""What must hold of a story's reports, worked out from its planted faults and its file alone."""

import html
import itertools
import json
import re
import tempfile
from collections import Counter
from pathlib import Path

from orchestrator.api.standing import standing
from orchestrator.judge.assess import assess
from orchestrator.report import render
from orchestrator.report.sections import claims
from orchestrator.report.sections.commands import next_steps
from orchestrator.report.sections.machines import machine_record
from orchestrator.results.run import open_run
from tests.report.reading import long_sentences
from tests.truth.story import Story

MAX_ADVICE = 3
MAX_TRIES_IN_VAIN = 6  # on one device and label: its own three, and as many for its neighbours' sake
SLOW_FORMATS_EVERY = 10  # seeds. The others have JUnit and Prometheus alone
_CODES = {"fail": 1, "incomplete": 3}


def holds(seed, remote=None):
    """Raises AssertionError, with the story, where it does not. Returns the last exit code."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        story = Story(seed, Path(folder), remote)
        try:
            with story.in_the_lab():
                story.play()
                _a_typo_costs_little(story)
                _a_cordon_is_a_stated_gap(story)
                return _follow_the_advice(story, every_format=seed % SLOW_FORMATS_EVERY == 0)
        except Exception as error:
            error.add_note(f"seed {seed}: {json.dumps(story.file)}\n{story.lab.faults}\n{story.told}")
            raise


def _follow_the_advice(story, every_format):
    for _ in range(MAX_ADVICE + 1):
        findings = assess(run := open_run(story.run))
        report = json.loads(render(run, findings, "json")) if every_format else _as_the_json_has_it(findings)
        _verdicts_are_true(story, run, report)
        _blame_is_true(story, report)
        _chores_have_their_effect(story, run, report)
        _proofs_are_true(story, findings)
        _first_bad_builds_are_true(story, findings)
        _no_result_is_lost_or_lent(story, run, report)
        _attempts_keep_their_firmware(story, run)
        _only_what_passed_is_safe(story, run, report)
        _formats_agree(story, findings, report, every_format)
        if report["exit_code"] != 3 or story.lab.blocked:  # only a person can mend a flash that failed
            return report["exit_code"]
        if _only_a_person_can_tell(story, report) or any(each["kind"] == "not_built" for each in report["findings"]):
            return report["exit_code"]
        advice = [
            line
            for line, _ in next_steps(findings, str(story.run))
            if re.fullmatch(r"gridsoak re\w+ \S+( --f.*)?", line)
        ]
        if not advice and (_lacks_peers(report) or _has_only_skips(story, report)):
            return report["exit_code"]
        assert advice, f"exit code 3, and no advice: {report['findings']}"
        story.follow(advice[-1])
    raise AssertionError(f"the advice leads nowhere: {report['findings']}")


def _as_the_json_has_it(findings):
    """Without its rates and costs, which take longer than all the rest of a story."""
    return {
        "exit_code": findings.exit_code,
        "findings": [each.as_row() for each in findings],
        "culprits": [each.as_dict() for each in findings.culprits],
        "hosts": list(map(machine_record, findings.hosts)),
        "device_verdicts": list(map(machine_record, findings.devices)),
        "claims": [claim.as_dict() for claim in (*claims.limit_claims(findings), *claims.further_claims(findings))],
    }


def _lacks_peers(report):
    """An output that differs, on a device that is alone with its firmware, takes a peer and no command."""
    return {each["kind"] for each in report["findings"] if each["severity"] == "incomplete"} == {"output_unjudged"}


def _has_only_skips(story, report):
    """A test that one device skips, or a suite that is all skips, stays so however often it is run."""
    kinds = {each["kind"] for each in report["findings"] if each["severity"] == "incomplete"}
    return any(fault.kind == "skip" for fault in story.lab.faults) and kinds <= {"unsupported", "nothing_tested"}


def _only_a_person_can_tell(story, report):
    """A fault that keeps the work from beginning, on the one device that runs it, looks like one of the set-up."""
    planted = {fault.device for fault in story.lab.faults if fault.kind == "never_begins"}
    tried = {launch.device for launch in story.lab.launches if launch.point["workload"] == "load"}
    return any(each["kind"] == "never_began" for each in report["findings"]) and tried <= planted


def _a_typo_costs_little(story):
    faults = itertools.chain(story.lab.faults, *story.lab.replaced.values())  # those cards were there at the time
    excused = {fault.device for fault in faults if fault.kind == "dead" or fault.workload == "job"}
    excused |= set(story.lab.hang_together)  # their fault shows in another workload, which has no typo
    assert {each.device for each in story.verdicts_in_vain if each.verdict == "fail"} <= excused, "a typo fails a card"
    in_vain = (launch for launch in story.launches_in_vain if launch.point["workload"] == "load")
    tries = Counter((launch.device, launch.point.get("firmware")) for launch in in_vain)
    assert max(tries.values(), default=0) <= MAX_TRIES_IN_VAIN, "a night is spent on a typo"


def _a_cordon_is_a_stated_gap(story):
    if not story.under_a_cordon:
        return
    (device,), findings = story.under_a_cordon
    assert story.lab.starts_under_a_cordon <= 1, "a cordoned card gets more work"
    own = findings.cells[findings.cells["members"].str.contains(device)]
    lacks_cells = own["status"].isin(["not_run", "interrupted"]).any() and not story.file["spread"]
    verdict = next(each.verdict for each in findings.devices if each.device == device)
    assert not (lacks_cells and verdict == "pass"), "a cordoned card passes without its cells"
    counted = {
        cell_id for proof in findings.proofs for share in proof.samples.shares.values() for cell_id in share.cell_ids
    }
    failed = findings.new_failures[findings.new_failures["cell_id"].isin(own["cell_id"])]
    hidden = [each for each in failed["cell_id"] if findings.run.closed.get(each) == "cordoned" and each not in counted]
    assert not (findings.run.experiment.prove and hidden), "a cordon takes a card's failures out of a proof"


def _chores_have_their_effect(story, run, report):
    lab = story.lab
    if story.chore == "redefine":
        passed = run.cells[(run.cells["status"] == "passed") & (run.cells["workload"] == "load")]
        assert all(lab.defined_as[each] for each in passed["cell_id"]), "a pass of the former workload counts"
    for old in lab.replaced:
        (entry,) = (each for each in report["device_verdicts"] if each["device"] == old)
        assert entry["replaced_by"] and entry["verdict"] != "pass", "a card that has gone passes"
        assert entry["verdict"] == "fail" or old not in story.failing_when_replaced, "a card has lost its failure"
        is_sound = not (lab.faults or lab.has_lost_a_host or lab.fails_once or set(lab.hang_together) - {old})
        is_its_own = not (any(fault.full_load for fault in lab.replaced[old]) and story.file.get("isolate"))
        assert report["exit_code"] != 1 or not (is_sound and is_its_own), "a replaced card fails its host"


def _points(story):
    matrix = story.file["matrix"]
    return [dict(zip(matrix, map(str, values), strict=True)) for values in itertools.product(*matrix.values())]


def _names(entries, device, point):
    values = point | {"device": device}
    return any(all(values[key] == str(value) for key, value in entry.items()) for entry in entries)


def _shows(story, fault, point, firmware=None):
    """Whether the cell at that point, run as the file asks, would show it."""
    file, card = story.file, story.lab.cards[fault.device]
    others = [d for d in story.devices if story.lab.cards[d].host == card.host and d != fault.device]
    together = point.get("together") == "true" or (file.get("together") and "together" not in point)
    loaded = (
        together and point["workload"] == "load" and any(not _names(file.get("exclude", ()), d, point) for d in others)
    )
    firmware = firmware or point.get("firmware", card.seen_firmware)
    return fault.shows(point, file["iterations"], firmware, story.seen_program, loaded)


def _would_be_found(story, run, fault):
    file = story.file
    asked = [p for p in _points(story) if not _names(file.get("exclude", ()), fault.device, p)]
    if file["spread"]:  # it is asked only what it was the one to take
        own = run.cells[run.cells["members"].str.contains(fault.device) & ~run.cells["cell_id"].isin(run.closed)]
        asked = [p for p in asked if p in own[list(file["matrix"])].to_dict("records")]
    if fault.kind == "dead":
        return True
    if fault.kind in ("skip", "xfail"):  # these are no faults. They only keep their cells from being safe
        return False
    if fault.kind in ("slow", "odd"):  # a search, or a reflash, may leave it without peers at any one point
        return not file["search"] and {card.seen_firmware for card in story.lab.cards.values()} == {"1.0"}
    if fault.kind == "stops_short":  # it does its work when it is asked again
        return False
    if fault.kind in ("under_rating", "fades"):  # a search may end at a known cell
        return any(_shows(story, fault, p) for p in asked) and not file.get("known")
    shown = [p for p in asked if fault.kind != "bad_flash" and _shows(story, fault, p)]
    if file["search"] and fault.only_there:
        return False
    return any(fault.kind == "sickens" or not _names(file.get("known", ()), fault.device, p) for p in shown)


def _attempts_keep_their_firmware(story, run):
    """One that began after a reflash that no check had seen yet is left out."""
    for row in run.attempts[["cell_id", "attempt", "firmware"]].itertuples():
        if version := story.lab.ran_on.get((row.cell_id, row.attempt)):
            assert row.firmware.startswith(version), f"{row.cell_id} ran on {version}, and is filed under another"


def _no_result_is_lost_or_lent(story, run, report):
    launched = {(launch.cell_id, launch.device) for launch in story.lab.launches}
    judged = run.cells[run.cells["status"].isin(["passed", "mismatch", "hung", "crashed"])]
    leads = judged["members"].str.partition(",")[0] if len(judged) else []
    assert set(zip(judged["cell_id"], leads, strict=True)) <= launched, "a device has a result that it did not earn"
    if report["exit_code"] or story.lab.has_lost_a_host or story.lab.replaced:  # nobody asks for a card that has gone
        return
    heard = run.attempts[run.attempts["status"] != "interrupted"]
    rows = Counter(zip(heard["cell_id"], heard["attempt"], strict=True))
    assert Counter(story.lab.finished) <= rows, "a result is lost"
    for point in _points(story) if story.file["spread"] else ():
        if not all(_names(story.file.get("exclude", ()), device, point) for device in story.devices):
            assert point in run.cells.loc[run.cells["attempts"] > 0, list(point)].to_dict("records"), "a point is lost"


def _verdicts_are_true(story, run, report):
    verdicts = {each["device"]: each["verdict"] for each in report["device_verdicts"]}
    hosts = {each["host"]: each["verdict"] for each in report["hosts"]}
    for fault in story.lab.faults:
        assert not (verdicts[fault.device] == "pass" and _would_be_found(story, run, fault)), f"{fault.device} passes"
    faulty = {
        fault.device for fault in story.lab.faults if fault.kind not in ("bad_flash", "stops_short", "skip", "xfail")
    }
    faulty |= {story.lab.fails_once} if run.closed else set()  # no proof speaks for a cell that is closed
    faulty |= {*story.lab.replaced, *story.lab.hang_together, *_loaders_of_a_fault(story)}
    assert {device for device, verdict in verdicts.items() if verdict == "fail"} <= faulty, "a sound device fails"
    assert not any(hosts[host] == "pass" for host in story.lab.blocked), "a blocked host passes"
    for device in story.devices:
        assert verdicts[device] == "pass" or hosts[story.lab.cards[device].host] != "pass", (
            "a host passes for its device"
        )
    for launch in story.lab.launches:
        for device in launch.members or [launch.device]:
            assert not _names(story.file.get("exclude", ()), device, launch.point), "an excluded device was loaded"


def _loaders_of_a_fault(story):
    """Where a fault takes the load of a whole host, that set is its smallest cause."""
    hosts = {story.lab.cards[fault.device].host for fault in story.lab.faults if fault.full_load}
    return [device for device in story.devices if story.lab.cards[device].host in hosts and story.file.get("isolate")]


def _blame_is_true(story, report):
    lab, file = story.lab, story.file
    if "group" not in file["workloads"] or lab.replaced or story.chore == "cordon":
        return
    of_hosts = file["workloads"]["group"]["per"] in ("host_pair", "lab")
    planted = {lab.cards[device].host if of_hosts else device for device in lab.hang_together}
    verdicts = {
        each.get("device", each["host"]): each["verdict"] for each in (*report["hosts"], *report["device_verdicts"])
    }
    if not (file.get("exclude") or file.get("known")):
        assert not any(verdicts[member] == "pass" for member in planted), "a member that hangs its job passes"
    if lab.faults or lab.has_lost_a_host:
        return
    named = [set(each["members"]) for each in report["culprits"]]
    assert all(each == planted for each in named) or file.get("exclude"), "the wrong members are blamed"
    at_fault = {lab.cards[device].host for device in lab.hang_together}
    assert all(verdicts[host] != "fail" or host in at_fault for host in file["lab"]["hosts"]), "a sound host fails"


def _proofs_are_true(story, findings):
    for proof in findings.proofs:
        point, shares = proof.samples.where, proof.samples.shares
        cleared = {device for name in proof.decision.cleared for device in shares[name].devices}
        for fault in (f for f in story.lab.faults if f.kind in ("hang", "crash") and f.device in cleared):
            assert not _shows(story, fault, point), f"a rate is shown for {fault.device}, which always fails"
        assert proof.verdict != "refuted" or story.lab.faults, "a rate is refuted on a sound lab"
        cell_ids = {cell_id for share in shares.values() for cell_id in share.cell_ids}
        worked = {key for key in story.lab.finished if key[0] in cell_ids}
        assert proof.verdict != "shown" or len(worked) >= 9, "a rate is shown by too little"
    assert findings.exit_code or all(each.verdict == "shown" for each in findings.proofs), "exit 0 with no proof"


def _first_bad_builds_are_true(story, findings):
    faults = [fault for fault in story.lab.faults if fault.kind in ("hang", "crash", "never_begins")]
    for found in (each for each in findings.first_bad_builds if each.candidates_confidence >= 0.95):
        levels = {
            str(fault.level) for fault in faults if fault.device in found.devices or found.where["workload"] != "load"
        }
        is_changing = any(fault.firmware or fault.program or fault.least_iterations for fault in faults)
        assert levels & set(found.candidates) or is_changing, "the wrong build is called the first bad one"
    if story.file.get("prepare") and findings.exit_code == 0 and not story.lab.has_lost_a_host:
        assert not story.lab.prepared or story.told[1:] or story.told[0][2], "a build is left behind"


def _only_what_passed_is_safe(story, run, report):
    named = {cell_id for each in report["findings"] if each["severity"] == "fail" for cell_id in each["cell_ids"]}
    safe = {cell_id for claim in report["claims"] if claim["kind"] == "safe" for cell_id in claim["cell_ids"]}
    assert not safe & named, "a cell that a failure names is called safe"
    ran_in_full = {launch.cell_id for launch in story.lab.launches if launch.iterations >= 100}
    assert safe <= ran_in_full, "a cell that did not run is called safe"
    whole = run.attempts[(run.attempts["iterations_done"] >= 100) & run.attempts["other_conditions"].isna()]
    lengths = set(
        whole.loc[~whole["void"] & (whole["status"] == "passed") & (whole["workload"] == "load"), "iterations_asked"]
    )
    if story.file["iterations"] in lengths:  # else nothing has shown how much the whole is
        assert safe - run.closed.keys() <= story.lab.worked, "a cell that stopped short is called safe"
    for row in run.cells[run.cells["cell_id"].isin(safe - run.closed.keys())].to_dict("records"):
        point = {axis: row[axis] for axis in story.file["matrix"]}
        for fault in (
            f
            for f in story.lab.faults
            if f.kind in ("hang", "crash", "skip", "xfail") and f.device in row["members"].split(",")
        ):
            assert not _shows(story, fault, point), f"{row['cell_id']} is called safe, and would fail"


def _headline_tells_the_exit_code(headline, report):
    assert not long_sentences(headline), headline
    if report["exit_code"] == 3:
        assert re.search("incomplete|Nothing ran|ndecided", headline), headline
    if report["exit_code"] == 0:
        assert "The run is incomplete" not in headline and "Send back" not in headline, headline
    if said := re.search(r"(?:^|\. )([\w, ]+) pass(?:es)?\.", headline):
        passing = {each["host"] for each in report["hosts"] if each["verdict"] == "pass"}
        assert set(re.split(", | and ", said[1])) == passing, headline


def _formats_agree(story, findings, report, every_format):
    run, code = findings.run, report["exit_code"]
    severities = {each["severity"] for each in report["findings"]}
    assert code == next((_CODES[each] for each in _CODES if each in severities), 0)
    verdicts = {each["verdict"] for each in (*report["hosts"], *report["device_verdicts"]) if "replaced_by" not in each}
    follows_a_test = any("follows the test" in each["text"] for each in report["findings"])
    # A job across hosts may fail while nothing shows which of them is at fault.
    names_no_host = any(each["severity"] == "fail" and not each["hosts"] for each in report["findings"])
    assert ("fail" in verdicts or follows_a_test or (names_no_host and "group" in story.file["workloads"])) == (
        code == 1
    )
    is_left_out = story.file.get("exclude") or story.file["spread"]
    assert code or verdicts == {"pass"} or is_left_out, "a machine is incomplete, and the exit code 0"
    junit, prometheus = render(run, findings, "junit"), render(run, findings, "prometheus")
    assert code == (1 if "<failure" in junit else 3 if "<error" in junit else 0)
    assert re.search(rf"^gridsoak_exit_code\S* {code}$", prometheus, re.MULTILINE)
    for each in report["device_verdicts"]:
        assert f'device="{each["device"]}",verdict="{each["verdict"]}"}} 1' in prometheus
    if every_format:
        status = standing(story.run)
        assert status["exit_code"] == (130 if status["state"] == "stopped" else code)
        assert report["conclusion"].startswith(status["headline"])
        assert findings.table()["severity"].to_pylist() == [each["severity"] for each in report["findings"]]
        texts = [" ".join(render(run, findings, each).split()) for each in ("text", "md", "html")]
        opening = status["headline"].partition(". ")[0]
        assert all(opening in html.unescape(text).replace("\\", "").replace("\u200b", "") for text in texts)
        _headline_tells_the_exit_code(status["headline"], report)
        assert f'<header class="{findings.exit_code.name.lower()}"' in texts[-1]
