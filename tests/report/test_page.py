"""The page in a browser: on paper, on a phone, in the dark, and while its run goes on."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from orchestrator.importers.table_layout import Layout
from orchestrator.judge.assess import assess
from orchestrator.judge.past import read_past
from orchestrator.judge.trends import assess_trends
from orchestrator.model import records
from orchestrator.model.cell import Outcome, Trace
from orchestrator.model.status import Status
from orchestrator.report import render
from orchestrator.report.formats.html import evidence, page
from orchestrator.report.trend import TrendReport, trends_html
from orchestrator.results.run import Run
from tests.history.labs import write_nights
from tests.report.runs import GRIDS, STARTED_AT, Try, boards, cores, hung, passed, write_run

A4_PX = 718  # between the page's margins
VIEWS = {
    "desktop": (1280, "screen", "light"),
    "dark": (1280, "screen", "dark"),
    "phone": (390, "screen", "light"),
    "dark phone": (390, "screen", "dark"),
    "print": (A4_PX, "print", "dark"),
}
RUNS = ["study", "forty grids", "long names", "many workloads", "many axes", "shmoo", "every kind"]
MISMATCH, CRASH = Try(Status.MISMATCH, 7000, reason="wrong sum"), Try(Status.CRASHED, 5, reason="signal 11")

# Each piece of text that is drawn, with its size after any SVG's scaling, and the colours that meet in it.
TEXTS = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range(), found = [];
  while (walker.nextNode()) {
    const node = walker.currentNode, parent = node.parentElement, style = getComputedStyle(parent);
    range.selectNode(node);
    const box = range.getBoundingClientRect(), drawn = parent instanceof SVGTextElement;
    if (!node.data.trim() || !box.width || !parent.checkVisibility()) continue;
    let behind = parent;
    while (getComputedStyle(behind).backgroundColor == "rgba(0, 0, 0, 0)") behind = behind.parentElement;
    found.push({
      text: node.data, left: box.left, right: box.right,
      px: parseFloat(style.fontSize) * (drawn ? parent.getScreenCTM().a : 1),
      ink: drawn ? style.fill : style.color, paper: getComputedStyle(behind).backgroundColor,
    });
  }
  return JSON.stringify(found);
}"""


def long(word: str) -> str:
    return word.ljust(100, "x")


def write_forty_grids(folder: Path) -> Run:
    grids = [f"{x}x{y}" for x in range(9, 14) for y in range(3, 11)]
    script = lambda cell: hung(999_000) if cores(cell) > 90 else passed(cores(cell) * 1e6)  # noqa: E731
    return write_run(folder, boards("p150", 3), script, {"grid": grids})


def write_long_names(folder: Path) -> Run:
    def script(cell):
        if cores(cell) == 64:
            return hung(reason=long("reason"), log=long("log"))
        trace = Trace("tflops", None, "higher", 9, 3, True, (9, 9, 9, 9, 3, 3), (1, 2, 3, 4, 5, 6))
        return passed(cores(cell) / (3 if cell.device.id[-1] == "0" else 1), traces=[trace])

    axes = {"workload": [long("a"), long("b"), long("c")], "grid": GRIDS, "mode": [long("eco"), long("fast")]}
    return write_run(folder, boards(long("board"), 4, host=long("host")), script, axes, name=long("name"))


def write_many_workloads(folder: Path) -> Run:
    axes = {"workload": [long("first"), *(f"workload_{number}" for number in range(12))], "grid": ["8x8"]}
    return write_run(folder, boards("n150", 41), lambda cell: hung(int(cell.id, 16) % 9999), axes)


def write_many_axes(folder: Path) -> Run:
    axes = {long(f"axis{number}"): [long("value")] for number in range(10)}
    axes |= {long("mv"): ["1", "2." + "5" * 98], long("mhz"): [*map(str, range(1, 28)), "28." + "5" * 97]}
    script = lambda cell: hung() if cell.point[long("mv")] == "1" else passed()  # noqa: E731
    return write_run(folder, boards("n150", 1), script, axes, fails_when={long("mhz"): "high"})


def write_shmoo(folder: Path) -> Run:
    def script(cell):
        too_fast = int(cell.point["mhz"]) > int(cell.point["mv"]) + 100
        return passed() if not too_fast else hung() if cell.device.id == "n150-0" else MISMATCH

    axes = {"mv": ["800", "900", "1000"], "mhz": [str(mhz) for mhz in range(700, 1260, 10)]}
    return write_run(folder, boards("n150", 2), script, axes, fails_when={"mv": "low", "mhz": "high"})


def write_every_kind(folder: Path) -> Run:
    tries = {
        "8x8": [[hung(), MISMATCH], passed(), passed()],
        "8x7": [CRASH, hung(2000), MISMATCH],
        "7x8": [[hung(), passed()], passed(), passed()],
        "8x6": [hung(lost=True), passed(), passed()],
        "6x8": [Try(Status.ERROR, None, reason="no such file"), "busy", passed()],
        "8x5": [CRASH, CRASH, CRASH],
        "5x8": [passed(), passed(), passed()],
    }
    script = lambda cell: tries[cell.point["grid"]][cell.repeat - 1]  # noqa: E731
    return write_run(folder, boards("n150", 1), script, {"grid": GRIDS}, repeats=3)


def write_page(run: Run) -> str:
    path = run.path / "report.html"
    path.write_text(render(run, assess(run), "html"), encoding="utf-8")
    return path.as_uri()


@pytest.fixture(scope="module")
def pages(study: Run, tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    writers = (
        write_forty_grids,
        write_long_names,
        write_many_workloads,
        write_many_axes,
        write_shmoo,
        write_every_kind,
    )
    runs = [study, *(write(tmp_path_factory.mktemp("run")) for write in writers)]
    return dict(zip(RUNS, map(write_page, runs), strict=True))


def view(browser: Page, address: str, name: str = "desktop") -> None:
    width, media, scheme = VIEWS[name]
    browser.set_viewport_size({"width": width, "height": 900})
    browser.emulate_media(media=media, color_scheme=scheme)
    browser.goto(address)
    if media == "screen":  # paper must do without
        browser.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")


def texts(browser: Page) -> list[dict]:
    return json.loads(browser.evaluate(TEXTS))


def luminance(colour: str) -> float:
    shares = [int(part) / 255 for part in re.findall(r"\d+", colour)]
    red, green, blue = (each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in shares)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def contrast(*colours: str) -> float:
    """As WCAG defines it, which asks 4.5 of text and 3 of a graphic."""
    dark, light = sorted(map(luminance, colours))
    return (light + 0.05) / (dark + 0.05)


def assert_readable(browser: Page) -> None:
    found = texts(browser)
    assert {each["text"] for each in found if each["px"] < 11} == set()
    assert {pair for pair in {(each["ink"], each["paper"]) for each in found} if contrast(*pair) < 4.5} == set()


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("run", RUNS)
def test_all_is_there_and_can_be_read(browser: Page, pages: dict[str, str], run: str, name: str) -> None:
    view(browser, pages[run], name)
    assert_readable(browser)
    assert browser.evaluate("document.documentElement.scrollWidth") <= VIEWS[name][0]
    assert browser.evaluate("[...document.querySelectorAll('main :is(th, td)')].every(e => e.checkVisibility())")
    paper = browser.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (luminance(paper) < 0.1) == ("dark" in name)


@pytest.mark.parametrize("name", ["phone", "dark", "print"])
def test_the_trend_page(browser: Page, tmp_path: Path, name: str) -> None:
    def script(night, cell):
        own = int(cell.device.id[-1])
        return hung() if own == night == 1 else passed(90 if own == 0 and night > 3 else 100)

    runs = write_nights(tmp_path, 6, script, lambda night: boards(long("<b>"), 4))
    (file := tmp_path / "trend.html").write_text(
        trends_html(TrendReport(**vars(assess_trends(read_past(runs, [], None, Layout(dated=True))))))
    )
    view(browser, file.as_uri(), name)
    assert_readable(browser)
    assert browser.evaluate("document.documentElement.scrollWidth") <= VIEWS[name][0]
    assert [browser.locator(each).count() for each in ("figure", "polyline", ".limit", "b b")] == [3, 5, 1, 0]


@pytest.mark.parametrize("run", RUNS)
def test_print_cuts_nothing_off(browser: Page, pages: dict[str, str], run: str) -> None:
    view(browser, pages[run], "print")
    assert [each["text"] for each in texts(browser) if each["left"] < 0 or each["right"] > A4_PX + 0.5] == []
    cut = "all => all.filter(e => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight + 1).length"
    assert browser.locator(".scroll").evaluate_all(cut) == 0


@pytest.mark.parametrize("name", ["print", "phone", "dark"])
def test_a_split_map_keeps_every_column_with_its_names(browser: Page, pages: dict[str, str], name: str) -> None:
    view(browser, pages["forty grids"], name)
    assert len(set(browser.locator(".map th[scope=col]:visible").all_inner_texts())) == 40
    assert browser.locator(".map tbody td:visible").count() == 3 * 40
    assert browser.locator(".map th[scope=row]:visible").all_inner_texts() == ["p150-0", "p150-1", "p150-2"] * 2
    view(browser, pages["shmoo"], name)
    overlay = browser.locator("details", has_text="all 2 devices")
    assert overlay.locator("th[scope=col] span:visible").all_inner_texts() == [str(n) for n in range(700, 1260, 10)]
    assert overlay.locator("th[scope=row]:visible").all_inner_texts() == ["800", "900", "1000"] * 2
    assert overlay.locator(".row-limit:visible").all_inner_texts() == ["900", "1000", "1100"]


def test_print_keeps_captions_with_what_they_name(browser: Page, pages: dict[str, str]) -> None:
    view(browser, pages["study"], "print")
    styles = "(all, name) => [...new Set(all.map(e => getComputedStyle(e)[name]))]"
    assert browser.locator("h2, summary, figcaption, h2 + p").evaluate_all(styles, "breakAfter") == ["avoid"]
    assert browser.locator("figure, tr, h2, summary").evaluate_all(styles, "breakInside") == ["avoid"]


def test_an_open_drawer_covers_nothing_in_print(browser: Page, pages: dict[str, str]) -> None:
    view(browser, pages["study"])
    browser.locator("td.lost a").first.click()
    browser.emulate_media(media="print")
    main = browser.locator("main").bounding_box()
    assert browser.locator("aside:visible").bounding_box()["y"] >= main["y"] + main["height"] - 1


@pytest.mark.parametrize("run", ["study", "long names", "shmoo"])
def test_names_stay_in_view_as_a_map_scrolls(browser: Page, pages: dict[str, str], run: str) -> None:
    view(browser, pages[run], "phone")
    box = browser.locator(".scroll:has(.map)").first
    assert box.evaluate("e => { e.scrollLeft = e.scrollWidth; return e.scrollLeft }") > 0
    name, last = (box.locator(each).last.bounding_box() for each in ("th[scope=row]", "tbody td"))
    assert name["x"] >= 0 and name["x"] + name["width"] <= last["x"] <= 390 - last["width"]


@pytest.mark.parametrize("name", ["desktop", "phone"])
def test_a_long_name_leaves_the_hangs_in_view(browser: Page, pages: dict[str, str], name: str) -> None:
    view(browser, pages["long names"], name)
    tiles = browser.locator(".map tr:has(.hung)").first.locator("td")
    tile = (tiles.last if name == "desktop" else tiles.nth(3)).bounding_box()
    assert tile["x"] + tile["width"] <= VIEWS[name][0]


def test_lines_show_in_the_dark(browser: Page, pages: dict[str, str]) -> None:
    view(browser, pages["study"], "dark")
    paper = browser.evaluate("getComputedStyle(document.body).backgroundColor")
    inks = set(browser.locator("polyline").evaluate_all("all => all.map(e => getComputedStyle(e).stroke)"))
    assert len(inks) == 6 and min(contrast(ink, paper) for ink in inks) >= 3


@pytest.mark.parametrize("name", VIEWS)
def test_a_drawer_can_be_read(browser: Page, pages: dict[str, str], name: str) -> None:
    view(browser, pages["long names"])
    view(browser, pages["long names"] + browser.locator(".map td a").first.get_attribute("href"), name)
    assert_readable(browser)
    assert browser.locator("aside:visible").evaluate("e => e.scrollWidth <= e.clientWidth")


def test_a_tile_shows_each_kind_in_the_gravest_ones_colour(browser: Page, pages: dict[str, str]) -> None:
    view(browser, pages["every kind"])
    tiles = browser.locator(".map td:has(a)").evaluate_all("all => all.map(e => [e.innerText, e.className])")
    assert dict(tiles) == {
        "H 1k 1/3\n+M": "mismatch",
        "M 7k 1/3\nH 2k 1/3\nC 5 1/3": "mismatch",
        "F 1k 1/3\n+H": "flaky",
        "H 1k 1/3\N{DAGGER}": "lost",
        "C 5 3/3": "crashed",
        "?": "open",
    }


def test_a_shmoos_tile_shows_each_kind(browser: Page, tmp_path: Path) -> None:
    script = lambda cell: [hung(), MISMATCH] if cell.device.id == "n150-0" else CRASH  # noqa: E731
    view(browser, write_page(write_run(tmp_path, boards("n150", 2), script, {"mv": ["1", "2"], "mhz": ["1", "2"]})))
    tiles = browser.locator(".shmoo tbody td").evaluate_all("all => all.map(e => [e.innerText, e.className])")
    assert dict(tiles) == {"2\nMHC": "mismatch", "MH": "mismatch", "C": "crashed"}


@pytest.mark.parametrize("drawers", [1000, 4, 0])
@pytest.mark.parametrize("kind", [".shmoo", ".map:not(.shmoo)"])
def test_every_failed_cell_can_be_reached_from_its_tile(
    browser: Page, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, kind: str, drawers: int
) -> None:
    monkeypatch.setattr(evidence, "MAX_DRAWERS", drawers)
    script = lambda cell: replace([CRASH, MISMATCH, hung()][cell.repeat - 1], log="said")  # noqa: E731
    run = write_run(tmp_path, boards("n150", 2), script, {"mv": ["1", "2"], "mhz": ["1", "2"]}, repeats=3)
    view(browser, write_page(run))
    targets = "all => all.map(e => e.dataset.href ?? e.getAttribute('href'))"
    links = browser.locator(f"{kind} td a").evaluate_all(targets)
    for drawer in [link for link in links if link.startswith("#")]:
        links += browser.locator(f"{drawer} a").evaluate_all(targets)
    assert all(f"#cell-{cell.cell_id}" in links or cell.log in links for cell in run.cells.itertuples())


def test_a_drawer_lists_every_attempt(browser: Page, tmp_path: Path) -> None:
    def after(cells):
        yield records.Voided((cells[0].id,), "<b>a loose cable")
        for number, each in enumerate([hung(), MISMATCH, passed()], 2):
            at = None if each.status is Status.PASSED else each.iterations
            times = (STARTED_AT, STARTED_AT + 60)
            yield records.AttemptStarted(cells[0].id, number)
            yield records.AttemptEnded(
                Outcome(cells[0].id, number, each.status, each.reason, *times, each.iterations, at)
            )

    run = write_run(tmp_path, boards("n150", 1), lambda cell: CRASH, after=after)
    for log in run.attempts["log"]:
        (tmp_path / log).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / log).write_text("said")
    view(browser, write_page(run))
    browser.locator(".map td a").click()
    attempts, when = browser.locator("aside:visible ol li"), "2026-09-21 14:13:20 UTC, for 1m"
    logs = list(run.attempts["log"])
    assert attempts.all_inner_texts() == [
        f"crashed at iteration 5 · {when} · {logs[0]}\nsignal 11\nVoid, so not counted: <b>a loose cable",
        f"hung at iteration 1,000 · {when} · {logs[1]}\nno progress for 2m",
        f"mismatch at iteration 7,000 · {when} · {logs[2]}\nwrong sum",
        f"passed, 1,000,000 done · {when} · {logs[3]}",
    ]
    assert attempts.evaluate_all("all => all.map(e => e.value)") == [1, 2, 3, 4]
    expect(attempts.locator("a[href]")).to_have_count(4)
    assert [link.get_attribute("href") for link in attempts.locator("a").all()] == logs
    assert "C" not in browser.inner_text(".map td a")


def test_only_the_longest_lists_of_attempts_are_cut(
    browser: Page, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(evidence, "MAX_ATTEMPTS", 7)
    run = write_run(tmp_path, boards("n150", 2), lambda cell: [hung()] * (9 if cell.device.id == "n150-0" else 3))
    view(browser, write_page(run))
    numbers = browser.locator("aside ol").evaluate_all("all => all.map(list => [...list.children].map(e => e.value))")
    assert numbers == [[1, 7, 8, 9], [1, 2, 3]]
    assert "no room for 5 attempts" in browser.locator("aside").first.text_content()


@pytest.mark.parametrize("drawer", ["none", "clicked", "#cell-{}", "?#cell-{}"])
def test_the_page_refreshes_until_the_run_ends(
    browser: Page, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, drawer: str
) -> None:
    monkeypatch.setattr(page, "REFRESH_S", 1)
    run = write_run(tmp_path, boards("n150", 1), lambda cell: hung())
    address = write_page(replace(run, driving=True))
    view(browser, "about:blank")  # its script would fail on a page that is just reloading
    browser.goto(address + (drawer.format(run.cells["cell_id"][0]) if "#" in drawer else ""))
    if drawer == "clicked":
        browser.locator(".map td a").click()
    expect(browser.locator("main > :first-child")).to_contain_text("This run is still going")
    with browser.expect_event("load"):  # one reload must leave the next one armed
        pass
    write_page(run)
    expect(browser.locator("body")).not_to_contain_text("still going")
    assert browser.locator("meta[http-equiv=refresh]").count() == 0
