"""The device-by-grid table of the terminal and of Markdown."""

from collections import Counter, defaultdict

from orchestrator.analysis.axes import records, values_of
from orchestrator.analysis.untested import LEFT_OUT
from orchestrator.model.status import NO_VERDICT, Status
from orchestrator.report.findings import Findings
from orchestrator.report.sections.safety_tables import grid_order
from orchestrator.report.sections.section import Section, TextTable
from orchestrator.report.words import natural
from orchestrator.results.missing import MISSING

FOLD_ABOVE = 24  # devices: from there on, those of one board with the same results share a row
LETTERS = {Status.MISMATCH: "M", Status.HUNG: "H", Status.CRASHED: "C", Status.FLAKY: "F"}  # gravest first
_MARKS: dict[str, str] = {
    **{status.value: letter for status, letter in LETTERS.items()},
    **dict.fromkeys(NO_VERDICT, "?"),
    Status.PASSED: "ok",
    **dict.fromkeys(LEFT_OUT, "out"),
    Status.UNSUPPORTED: "-",
}
_LEGEND = {
    "ok": "ok: passed.",
    **{letter: f"{letter}: {status}." for status, letter in LETTERS.items()},
    "?": "?: no verdict.",
    "out": "out: left out, so not tested.",
    "-": "-: unsupported.",
}


def tally(statuses: Counter[str]) -> str:
    """C 1/8 ? 7/8. Each kind has a count of its own, and passes need none beside a failure."""
    marks = Counter(dict.fromkeys(_MARKS.values(), 0))
    for status, amount in statuses.items():
        marks[_MARKS[status]] += amount
    found, total = list(+marks), statuses.total()
    if total == 1 or found in (["ok"], ["out"], ["-"]):
        return found[0]
    return " ".join(f"{mark} {marks[mark]}/{total}" for mark in found if mark != "ok" or found[0] == "ok")


def overview(findings: Findings) -> Section:
    """A column per grid, or per workload where there is no grid. All other axes are taken together."""
    cells = findings.mapped
    across = "grid" if cells["grid"].notna().any() else "workload"
    counts = cells.groupby(["board", "device", across, "status"], dropna=False, sort=False).size()
    found: dict[tuple[str, str], dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    flat = counts.rename("_cells").reset_index()
    for board, device, column, status, amount in zip(*(values_of(flat[name]) for name in flat), strict=True):
        found[board, device][column or ""][status] = amount
    columns = list(dict.fromkeys(column for row in found.values() for column in row))
    if across == "grid":
        columns.sort(key=grid_order)

    alike = defaultdict(list)
    for board, device in sorted(found, key=lambda key: (natural(key[0]), natural(key[1]))):
        entries = tuple(tally(found[board, device][column]) for column in columns)
        alike[board, entries, device if len(found) <= FOLD_ABOVE else None].append(device)
    rows = [
        [devices[0] if len(devices) == 1 else f"{len(devices)} devices", board, *entries]
        for (board, entries, _), devices in alike.items()
    ]
    if len(found) > FOLD_ABOVE:  # a summary cuts the table, so those that fail soonest go first
        rows.sort(key=lambda row: [entry[:1] not in LETTERS.values() for entry in row[2:]])
    devices_found = findings.run.devices
    missing = records(devices_found[devices_found["health"] == MISSING]) if columns else []
    rows[:0] = [[row["device"], row["board"] or "-", *[MISSING] * len(columns)] for row in missing]
    marks = {word for row in rows for entry in row[2:] for word in entry.split(" ")}
    legend = [text for mark, text in _LEGEND.items() if mark in marks]
    if any("/" in entry for row in rows for entry in row[2:]):
        legend.append("2/6: two of its six cells.")
    return Section(
        f"Devices by {across}", table=TextTable(["device", "board", *columns], rows), footnote=" ".join(legend)
    )
