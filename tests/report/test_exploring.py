"""What a reader does with the page, in Chromium and in Firefox."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from orchestrator.judge.assess import assess
from orchestrator.model import records
from orchestrator.model.cell import Measurement, Trace
from orchestrator.model.status import Status
from orchestrator.report import render
from orchestrator.report.formats.html import charts, evidence, page
from orchestrator.results.history import read_history
from orchestrator.results.page import SILENCE_S, LivePage
from orchestrator.results.run import Run
from tests.report.browsers import ChromiumTab, Tab, firefox
from tests.report.runs import Try, boards, cores, hung, passed, write_run

pytestmark = pytest.mark.xdist_group("exploring")  # so that each browser starts once

HASHES = ["1a2b3c4d5e" + "f" * 30, "9f8e7d6c5b" + "0" * 30]
AWKWARD = """</script><img src=x onerror="document.title='run'">'&{{ 7*7 }}"""
# A page does not reload under a reader's hands. This keeps them on it, so that no click of a test races a reload.
# A page that has begun to reload has a state in its history, and it is too late to hold that one.
HOLD_STILL = """history.state === null && dispatchEvent(new Event('wheel'))
    && (document.body.dataset.timer = setInterval(() => dispatchEvent(new Event('wheel')), 50))"""
ROWS, TILES, FAILURES = ".map th[scope=row]", ".map tbody td", "#failures tbody tr"


def tab_of(request: pytest.FixtureRequest, *, scripts: bool) -> Iterator[Tab]:
    if request.param == "chromium":
        with closing(ChromiumTab(request.getfixturevalue("chromium"), scripts=scripts)) as opened:
            yield opened
        return
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("neither firefox-esr nor firefox is on PATH")
    with firefox(program, request.getfixturevalue("tmp_path_factory").mktemp("profile"), scripts=scripts) as found:
        yield found


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request: pytest.FixtureRequest) -> Iterator[Tab]:
    yield from tab_of(request, scripts=True)


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab_without_scripts(request: pytest.FixtureRequest) -> Iterator[Tab]:
    yield from tab_of(request, scripts=False)


def long_log(name: str) -> str:
    return f"start of {name}\n" + "".join(f"line {number}\n" for number in range(2000)) + f"end of {name}\n"


def write_lab(folder: Path, more_hosts: int = 0) -> Run:
    """a-1 hangs twice on one cell, b-0 gives wrong sums at 8x8, and b-1 is slow."""

    def script(cell):
        at = (cell.device.id, cell.workload, cell.point["grid"], cell.point["build"])
        if at == ("a-1", "conv", "8x8", HASHES[1]):
            return [hung(900, log=long_log("the first")), hung(31_000, log=long_log("the second"))]
        if at[:3] == ("b-0", "ff1", "8x8"):
            return Try(Status.MISMATCH, 1200 if at[3] == HASHES[0] else 50, reason="wrong sum", log="wrong\n")
        return passed(cores(cell) / (3 if cell.device.id == "b-1" else 1))

    hosts = ["a", "b", "c", *(f"A{number}" for number in range(more_hosts))]
    devices = [replace(each, board="n150") for host in hosts for each in boards(host, 2, host=f"rack-{host}")]
    return write_run(folder, devices, script, {"workload": ["ff1", "conv"], "grid": ["8x8", "8x7"], "build": HASHES})


def write_page(run: Run, folder: Path | None = None) -> str:
    """At one stroke, as a driver does it: a browser may be reloading it."""
    path = (folder or run.path) / "report.html"
    path.with_suffix(".new").write_text(render(run, assess(run), "html"), encoding="utf-8")
    return path.with_suffix(".new").replace(path).as_uri()


@pytest.fixture(scope="module")
def lab(tmp_path_factory: pytest.TempPathFactory) -> Run:
    return write_lab(tmp_path_factory.mktemp("a lab"))


@pytest.fixture(scope="module")
def pages(lab: Run, study: Run, tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    def run(*arguments, **more):
        return write_page(write_run(tmp_path_factory.mktemp("run"), *arguments, **more))

    def shmoo(cell):
        return hung() if int(cell.point["mhz"]) > int(cell.point["mv"]) - 100 * int(cell.device.id[-1]) else passed()

    def kinds(cell):
        tries = [[hung(), passed()], hung(lost=True), Try(Status.ERROR, None), Try(Status.CRASHED), passed()]
        return tries[int(cell.device.id[-1])]

    def awkward(cell):
        return Try(Status.CRASHED, reason=AWKWARD, log=AWKWARD) if cell.device.id[-1] == "0" else passed(1)

    racks = [each for number in range(20) for each in boards(f"h{number}", 2, host=f"h{number}")]
    return {
        "lab": write_page(lab),
        "mailed": write_page(lab, tmp_path_factory.mktemp("inbox")),
        "study": write_page(study, tmp_path_factory.mktemp("study")),
        "shmoo": run(boards("n150", 2), shmoo, {"mv": ["800", "900"], "mhz": ["700", "800", "900"]}),
        "kinds": run(boards("n150", 5), kinds),
        "clean": run(boards("n150", 2)),
        "racks": run(
            [replace(each, board="n150") for each in racks], lambda c: hung() if c.device.id == "h7-1" else passed()
        ),
        "awkward": run(
            [*boards(AWKWARD, 2, host=AWKWARD), *boards("b", 1)], awkward, {"workload": [AWKWARD, "b"]}, name=AWKWARD
        ),
    }


def column(tab: Tab, rows: str, number: int) -> list[str]:
    return tab.each(rows, f"e.cells[{number}].innerText")


def test_maps_group_devices_by_host(tab, pages):
    tab.open(pages["lab"])
    groups = tab.each(".plot:first-child tbody", "[...e.querySelectorAll('th')].map(th => th.innerText)")
    assert groups == [["rack-a n150", "a-0", "a-1"], ["rack-b n150", "b-0", "b-1 slow"], ["rack-c n150", "c-0", "c-1"]]


def test_a_large_lab_folds_its_hosts_and_each_can_still_be_found(tab, pages):
    tab.open(pages["racks"])
    assert tab.each(".map tbody th") == ["19 hosts n150", "38 devices", "h7 n150", "h7-0", "h7-1"]
    tab.choose("device", "h12-1")
    assert tab.each(".map [data-folded=device]", "[e.dataset.among, e.innerText]") == [["h12-1", "38 devices"]]
    assert tab.each(TILES) == ["\N{CHECK MARK}"]


def test_narrowing_by_host_and_by_device(tab, pages):
    tab.open(pages["lab"])
    assert tab.each("select", "e.name") == ["host", "device", "workload", "grid", "build", "status"]
    tab.choose("host", "rack-b")
    assert tab.each(ROWS) == ["b-0", "b-1 slow"] * 2 and tab.each(".map .group") == ["rack-b n150"] * 2
    assert column(tab, FAILURES, 0) == ["b-0", "b-0"] and column(tab, "#devices tbody tr", 0) == ["b-0", "b-1"]
    assert tab.each(".peers span:first-child") == ["b-0", "b-1"]
    assert set(tab.each("main li > a:first-child")) <= {"rack-b", "b-0", "b-1"} and tab.each("main li a")
    tab.choose("device", "b-1")
    assert tab.each(ROWS) == ["b-1 slow"] * 2 and tab.each(".empty h2") == [
        "Devices to look at",
        "Cells that did not pass",
    ]
    tab.choose("host", "rack-a")
    assert "cells" in tab.each(".empty", "e.id") and not tab.each(TILES)
    tab.click("#filters button")
    assert len(tab.each(TILES)) == 48 and not tab.each(".empty") and tab.ask("location.search") == ""


def test_narrowing_by_each_axis(tab, pages):
    tab.open(pages["lab"])
    tab.choose("grid", "8x8")
    assert tab.each(".map th[scope=col]") == ["8x8"] * 4 and len(tab.each(TILES)) == 24
    tab.choose("workload", "conv")
    tab.choose("build", "9f8e7d6c5b")
    assert tab.each(".plot summary") == ["build 9f8e7d6c5b"] and tab.each(".map th.block") == ["conv"]
    assert tab.each(TILES) == ["\N{CHECK MARK}", "H 900", *["\N{CHECK MARK}"] * 4]
    assert column(tab, FAILURES, 1) == ["conv 8x8 build=9f8e7d6c5b"]
    assert (
        tab.each("#cores .legend span") == ["conv build=9f8e7d6c5b"]
        and sum(tab.each("#cores polyline", "e.getBoundingClientRect().width > 0")) == 1
    )
    middles = tab.each(".map :is(th.block, th[scope=col], td.hung)", "e.offsetLeft + e.offsetWidth / 2")
    assert len(middles) == 3 and max(middles) - min(middles) < 2


def test_narrowing_by_status(tab, pages):
    tab.open(pages["lab"])
    tab.choose("status", "hung")
    assert tab.each(ROWS) == ["a-1"] and tab.each(f"{TILES}:not([data-dim])") == ["H 900"]
    assert column(tab, FAILURES, 0) == column(tab, "#devices tbody tr", 0) == ["a-1"]
    tab.choose("status", "any failure")
    assert tab.each(f"{TILES}:not([data-dim])") == ["M 1.2k", "H 900", "M 50"]
    tab.open(pages["kinds"] + "?status=hung")  # its tile has the colour of a lost device
    assert tab.each(ROWS) == ["n150-1"]


def test_narrowing_a_shmoo(tab, pages):
    tab.open(pages["shmoo"] + "?device=n150-1&mv=900")
    assert tab.each(".plot:has(.shmoo) summary") == ["Shmoo of ff1, n150-1"]
    assert tab.each(".shmoo tbody td") == ["\N{CHECK MARK}", "\N{CHECK MARK}", "H"]
    tab.choose("mhz", "900")
    assert tab.each(".shmoo tbody td") == ["H"]


def test_the_address_carries_the_filters(tab, pages):
    tab.open(pages["lab"])
    tab.choose("host", "rack-c")
    tab.click("nav a")
    assert tab.ask("location.search") == "?host=rack-c"
    tab.open(tab.ask("location.href").replace("?", "?device=no-such-device&"))
    assert tab.each(ROWS) == ["c-0", "c-1"] * 2


def test_tables_sort_by_amount_and_back(tab, pages):
    tab.open(pages["lab"])
    before = column(tab, FAILURES, 2)
    ascending = ["hung at iteration 900", "mismatch at iteration 50", "mismatch at iteration 1,200"]
    for expected in (ascending, ascending[::-1], before):
        tab.click("#failures th:nth-child(3) button")
        assert column(tab, FAILURES, 2) == expected
    texts = ["-", "1.2M", "none", "999k", "1,500", "< 1 in 3.3M", "1 in 20", "-12% tflops", "40 (48*)"]
    body = "document.querySelector('#devices tbody')"
    tab.ask(f"{body}.replaceChildren()")
    tab.ask(f"{json.dumps(texts)}.forEach(text => {body}.insertRow().insertCell().append(text))")
    tab.click("#devices th button")
    expected = ["-12% tflops", "< 1 in 3.3M", "1 in 20", "40 (48*)", "1,500", "999k", "1.2M", "none", "-"]
    assert column(tab, "#devices tbody tr", 0) == expected


def test_each_verdict_leads_to_its_evidence(tab, pages):
    tab.open(pages["kinds"])
    assert column(tab, "#devices tbody tr", 3) == ["fail", "fail", "fail", "incomplete", "pass"]
    tab.click("main a.verdict.fail")
    assert tab.each("aside h2") == ["lab-1 fail"]
    tab.click("aside:target li:nth-child(3) a.verdict")
    assert tab.each("aside h2") == ["n150-3 fail"]
    tab.click("aside:target a[href^='#cell-']")
    assert tab.each("aside h2") == ["n150-3: crashed at iteration 1,000,000"]
    tab.press_escape()
    tab.click("#devices a.verdict.pass")
    assert tab.each("aside p")[1].startswith("Its cells: 1 passed.")
    tab.click("aside:target [data-only]")
    assert tab.each(ROWS) == ["n150-4"] and not tab.each("aside")


def test_a_safe_limit_and_a_slow_device_lead_to_theirs(tab, pages):
    tab.open(pages["study"])
    tab.click(".cards a")
    assert set(tab.each(".map .group")) == {"lab-1 n150"}
    tab.click("#filters button")
    tab.click(".map th:has(em) a")
    tab.click("aside:target a[href='#peers']")
    assert tab.each(":target .slow span:first-child") == ["n300-3"]


def test_escape_closes_a_drawer_and_the_reader_is_where_they_were(tab, pages):
    tab.open(pages["lab"])
    tab.click("#failures a")
    tab.until("document.activeElement.matches('aside:target')")
    scrolled = tab.ask("scrollY")
    tab.press_escape()
    tab.until("document.activeElement.matches('#failures a')")
    assert not tab.each("aside") and scrolled > 0
    assert tab.ask("scrollY") == pytest.approx(scrolled, abs=1)  # Firefox rounds a fraction of a pixel


def assert_no_dead_link(tab: Tab) -> list[str]:
    """Returns the files that are linked."""
    targets = tab.ask("[...document.links].map(e => e.getAttribute('href')[0] == '#' ? e.hash : e.href)")
    ids = tab.ask("[...document.querySelectorAll('[id]')].map(e => '#' + e.id)")
    assert len(ids) == len(set(ids)) and {each for each in targets if each[0] == "#"} <= {*ids, "#closed"}
    files = [unquote(urlparse(each).path) for each in targets if each[0] != "#"]
    assert all(Path(file).exists() for file in files)
    return files


def assert_both_logs_are_there(tab: Tab) -> None:
    tab.click("td.hung a")
    lines = tab.each("aside .log", "e.innerText.trim().split('\\n')")
    ends = [lines[0][0], lines[1][-1], lines[2][0], lines[3][-1]]
    assert ends == ["start of the first", "end of the first", "start of the second", "end of the second"]
    assert "bytes between its start and its end are left out" in tab.each("aside")[0]


def test_mailed_alone_it_has_each_failed_attempts_log_and_no_dead_link(tab, pages):
    tab.open(pages["mailed"])
    tab.until("document.body.dataset.files == 'absent'")
    assert assert_no_dead_link(tab) == [] and "do not lie beside this page" in tab.each("footer")[0]
    assert_both_logs_are_there(tab)


def test_beside_its_logs_it_links_to_them(tab, pages, lab):
    tab.open(pages["lab"])
    tab.until("document.body.dataset.files == 'beside'")
    assert sorted(assert_no_dead_link(tab)) == sorted(map(str, lab.path.glob("logs/*/*.log")))


@pytest.mark.parametrize("name", ["study", "shmoo", "kinds", "racks", "clean", "awkward"])
def test_legends_have_the_marks_of_their_maps_and_links_lead_somewhere(tab, pages, name):
    tab.open(pages[name])
    assert_no_dead_link(tab)
    look = "[e.innerText.trim(), getComputedStyle(e).backgroundColor]"
    for legend, tiles in ((".of-shmoos i", ".shmoo tbody td"), (".of-maps i", ".map:not(.shmoo) tbody td")):
        keys, drawn = tab.each(legend, look), tab.each(f"{tiles}:not(.absent)", look)
        assert {mark for mark, _ in keys} == {m for text, _ in drawn for m in re.sub(r"\d[\d./]*[kM]?|[\s+]", "", text)}
        assert {colour for _, colour in keys} - {"rgba(0, 0, 0, 0)"} == {colour for _, colour in drawn}


def test_a_users_text_is_never_markup_or_script(tab, pages):
    tab.open(pages["awkward"])
    tab.choose("workload", AWKWARD)
    tab.choose("host", AWKWARD)
    tab.open(tab.ask("location.href"))
    assert tab.each(ROWS) == [f"{AWKWARD}-0", f"{AWKWARD}-1"] and tab.each(".map th.block") == [AWKWARD]
    tab.click(".map td a")
    assert tab.each("aside .log") == [AWKWARD] and tab.ask("document.title").startswith(AWKWARD)
    assert tab.ask("[document.images.length, document.scripts.length]") == [0, 1]


def test_the_policy_lets_no_other_script_run(tab, lab, tmp_path):
    planted = "<script>document.title = 'run'</script><img src=x onerror=\"document.title = 'run'\"></main>"
    (file := tmp_path / "report.html").write_text(render(lab, assess(lab), "html").replace("</main>", planted), "utf-8")
    tab.open(file.as_uri())
    assert tab.each("#filters") and tab.ask("document.title") != "run"


def test_it_reads_whole_with_scripts_off(tab_without_scripts, pages):
    tab = tab_without_scripts
    tab.open(pages["mailed"])
    assert not tab.each("select, button") and len(tab.each(TILES)) == 48 and len(tab.each(FAILURES)) == 3
    assert tab.ask("[...document.querySelectorAll('[hidden]')].map(e => e.id)") == ["filters"]
    assert assert_no_dead_link(tab) == []
    assert_both_logs_are_there(tab)
    tab.click("aside:target .close")
    tab.click(".map th[scope=row] a")
    assert tab.each("aside h2") == ["a-0"]


def test_with_scripts_off_a_live_page_still_reloads(tab_without_scripts, lab, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "REFRESH_S", 1)
    tab_without_scripts.open(write_page(live(lab), tmp_path))
    tab_without_scripts.until("document.querySelector('.running').innerText.includes('minutes ago, it has died')")
    write_page(lab, tmp_path)
    tab_without_scripts.until("!document.querySelector('.running')")


def live(run: Run, silent_s: float = 0) -> Run:
    return replace(run, driving=True, updated_at=datetime.now(UTC) - timedelta(seconds=silent_s))


def test_a_live_page_keeps_the_readers_place_and_open_log(tab, lab, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "REFRESH_S", 1)
    later = write_lab(tmp_path / "later", more_hosts=3)
    tab.open(write_page(live(lab), tmp_path))
    tab.until(HOLD_STILL)
    tab.choose("workload", "conv")
    tab.click("#devices th button")
    tab.click("#devices th button")
    tab.click(".plot summary")
    tab.click("#failures a")
    tab.ask(
        "[...document.querySelectorAll('aside:target .log')].map(e => e.scrollBy(0, e.matches('.start') ? 70 : -70))"
    )
    tab.ask("document.querySelector('aside:target').scrollTo(0, 150)")
    place = """[
        document.querySelector('aside:target').id, document.querySelector('aside:target').scrollTop,
        [...document.querySelectorAll('aside:target .log')].map(e => e.scrollTop),
        [...document.querySelectorAll('.plot')].map(e => e.open), document.querySelector('[name=workload]').value,
        document.querySelector('#devices td').innerText,
    ]"""
    top = "document.querySelector('#failures a').getBoundingClientRect().top"
    before, top_before, y_before = tab.ask(place), tab.ask(top), tab.ask("scrollY")
    assert before[1:] == [150, [70, -70, 70, -70], [False, True], "conv", "c-1"]

    write_page(later, tmp_path)  # the run has grown above the reader, and ended
    tab.ask("clearInterval(document.body.dataset.timer)")
    tab.until("!document.querySelector('.running') && history.state === null")
    assert tab.ask(place) == before and abs(tab.ask(top) - top_before) < 2 and tab.ask("scrollY") > y_before + 100


def test_a_page_whose_driver_has_died_says_so_until_one_is_back(tab, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "REFRESH_S", 0.2)
    tab.open(write_page(live(write_run(tmp_path, boards("n150", 1)), SILENCE_S + 1)))
    tab.until("document.querySelector('main').innerText.startsWith('The driver has died')")
    tab.until("!document.body.innerText.includes('still going')")
    LivePage(tmp_path, read_history(tmp_path), repr, print).beat()
    tab.until("document.querySelector('main').innerText.startsWith('This run is still going')")
    tab.until("!document.body.innerText.includes('has died')")


def test_an_open_page_notices_when_its_driver_falls_silent(tab, lab, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "REFRESH_S", 0.2)
    monkeypatch.setattr(page, "SILENCE_S", 1)
    tab.open(write_page(live(lab, silent_s=-3600), tmp_path))  # the reader's clock is an hour behind
    tab.until("document.querySelector('main').innerText.startsWith('The driver has died')")


def test_a_page_written_after_the_drivers_death_says_so(tab, tmp_path):
    tab.open(write_page(write_run(tmp_path, boards("b", 1), after=lambda cells: [records.DriverStarted("run", "0")])))
    assert tab.each(".died")[0].startswith("The driver died before the run was finished.")


def test_no_chart_is_dropped_unsaid(tab, tmp_path, monkeypatch):
    def script(cell):
        traces = [Trace("m0", None, "higher", 9, 9, True, (9,) * 6, (1, 2, 3, 4, 5, 6))]
        return Try(measurements=[Measurement(f"m{number}", cores(cell)) for number in range(5)], traces=traces)

    monkeypatch.setattr(charts, "MAX_CHARTS", 1)
    axes = {"grid": ["8x8", "8x7"], "workload": list("abcdefg")}
    tab.open(write_page(write_run(tmp_path, boards("n150", 7), script, axes)))
    assert [len(tab.each(f"#{name} figure", "1")) for name in ("peers", "cores", "over-time")] == [1, 4, 1]
    assert tab.each(".left-out") == [
        "There is no room for the charts of m1, m2, m3 and m4.",
        "There is no room for the charts of m4.",
        *(f"There is no room for 1 more chart of m{number}." for number in range(4)),
        "6 of 7 lines: those that lost the most, and the steadiest.",
        "This leaves out 13 more charts. A device faded in none of them.",
    ]


def test_where_room_is_short_each_device_keeps_a_drawer_and_each_log_both_ends(lab, monkeypatch):
    monkeypatch.setattr(evidence, "MAX_DRAWERS", 2)
    monkeypatch.setattr(evidence, "ALL_LOGS_BYTES", 1000)
    drawers, _ = evidence.evidence(assess(lab))
    assert [each["device"] for each in drawers] == ["a-1", "b-0"]
    first, second, short = (attempt["excerpt"] for each in drawers for attempt in each["attempts"])
    assert first.head.startswith("start of the first") and second.tail.endswith("end of the second")
    assert short.tail == "wrong" and sum(len(each.head + each.tail) for each in (first, second, short)) <= 1000
    assert "There is no room for 1 more cell" in render(lab, assess(lab), "html")


def test_a_drivers_beat_changes_only_the_sign_of_life(tmp_path):
    lab = write_run(tmp_path, boards("n150", 1))
    write_page(replace(lab, driving=True), tmp_path)
    before, driver = (tmp_path / "report.html").read_text(), LivePage(tmp_path, read_history(lab.path), repr, print)
    driver.beat()
    sign = re.compile(r'(?<=<time id="alive">).*?(?= UTC)')
    after = (tmp_path / "report.html").read_text()
    assert sign.sub("", after) == sign.sub("", before)
    assert datetime.now(UTC) - datetime.fromisoformat(sign.search(after)[0] + "Z") < timedelta(minutes=1)
    write_page(lab, tmp_path)
    driver.beat()
    assert (tmp_path / "report.html").read_text() == render(lab, assess(lab), "html")
