"""The device-by-grid table of the terminal and of Markdown."""

from collections import Counter, defaultdict

from orchestrator.analysis.axes import values_of
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status
from orchestrator.report.safety import grid_order
from orchestrator.report.section import Section, Table
from orchestrator.report.words import natural
from orchestrator.results.run import Run

FOLD_ABOVE = 24  # devices: from there on, those of one board with the same results share a row
LETTERS = {Status.MISMATCH: "M", Status.HUNG: "H", Status.CRASHED: "C", Status.FLAKY: "F"}  # gravest first
_LEGEND = {
    "ok": "ok: all passed.",
    **{letter: f"{letter}: {status}." for status, letter in LETTERS.items()},
    "?": "?: no verdict.",
    "-": "-: unsupported.",
}


def _entry(statuses: Counter[str]) -> str:
    supported = statuses.total() - statuses[Status.UNSUPPORTED]
    if failed := sum(statuses[status] for status in FAILED_CELL):
        mark, amount = next(letter for status, letter in LETTERS.items() if statuses[status]), failed
    elif open_cells := sum(statuses[status] for status in NO_VERDICT):
        mark, amount = "?", open_cells
    else:
        return "ok" if supported else "-" if statuses else ""
    return f"{mark} {amount}/{supported}" if supported > 1 else mark


def overview(run: Run) -> Section:
    """A column per grid, or per workload where there is no grid. All other axes are taken together."""
    across = "grid" if run.cells["grid"].notna().any() else "workload"
    counts = run.cells.groupby(["board", "device", across, "status"], dropna=False, sort=False).size()
    found: dict[tuple[str, str], dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    flat = counts.rename("_cells").reset_index()
    for board, device, column, status, amount in zip(*(values_of(flat[name]) for name in flat), strict=True):
        found[board, device][column or ""][status] = amount
    columns = list(dict.fromkeys(column for row in found.values() for column in row))
    if across == "grid":
        columns.sort(key=grid_order)

    alike = defaultdict(list)
    for board, device in sorted(found, key=lambda key: (natural(key[0]), natural(key[1]))):
        entries = tuple(_entry(found[board, device][column]) for column in columns)
        alike[board, entries, device if len(found) <= FOLD_ABOVE else None].append(device)
    rows = [
        [devices[0] if len(devices) == 1 else f"{len(devices)} devices", board, *entries]
        for (board, entries, _), devices in alike.items()
    ]
    if len(found) > FOLD_ABOVE:  # a summary cuts the table, so those that fail soonest go first
        rows.sort(key=lambda row: [entry[:1] not in LETTERS.values() for entry in row[2:]])
    marks = {entry.split(" ")[0] for row in rows for entry in row[2:]}
    legend = [text for mark, text in _LEGEND.items() if mark in marks]
    if any("/" in entry for row in rows for entry in row[2:]):
        legend.append("2/6: two of its six cells.")
    return Section(f"Devices by {across}", table=Table(["device", "board", *columns], rows), footnote=" ".join(legend))
