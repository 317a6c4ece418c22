"""The device-by-grid table of the terminal and of Markdown."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from orchestrator.analysis.axes import group_numbers, records, values_of
from orchestrator.judge.findings import Findings
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.words import natural, point, short
from orchestrator.report.sections.marks import LETTERS, legend, tally
from orchestrator.report.sections.pivot import pivot
from orchestrator.report.sections.safety_tables import grid_order
from orchestrator.report.sections.section import Section, TextTable
from orchestrator.results.missing import MISSING

FOLD_ABOVE = 24  # with more devices than this, those of one board with the same results share a row
MAX_NAMED_IN_A_ROW = 2


def overview(findings: Findings, fold_above: int = FOLD_ABOVE, mark: Callable[[Counter[str]], str] = tally) -> Section:
    """Return a table with a column per grid, or per workload if there is no grid. All other axes are taken together."""
    cells = findings.mapped
    across = "grid" if "grid" in findings.run.experiment.axes and cells["grid"].notna().any() else "workload"
    if cells["cell_id"].hasnans:  # a point that no device was given is said in words, and tells no devices apart
        points = group_numbers(cells, peer_axes(findings.run))
        cells = cells[points.isin(points[cells["cell_id"].notna()])]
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
        entries = tuple(mark(found[board, device][column]) for column in columns)
        alike[board, entries, device if len(found) <= fold_above else None].append(device)
    rows = [
        [", ".join(devices) if len(devices) <= MAX_NAMED_IN_A_ROW else f"{len(devices)} devices", board, *entries]
        for (board, entries, _), devices in alike.items()
    ]
    if len(found) > fold_above:  # a summary cuts the table, so those that fail soonest go first
        rows.sort(key=lambda row: [entry[:1] not in (*LETTERS.values(), "!") for entry in row[2:]])
    devices_found = findings.run.devices
    missing = records(devices_found[devices_found["health"] == MISSING]) if columns else []
    rows[:0] = [[row["device"], row["board"] or "-", *[MISSING] * len(columns)] for row in missing]
    notes = legend(entry for row in rows for entry in row[2:])
    return Section(
        f"Devices by {across}",
        table=TextTable(["device", "board", *(column or "no grid" for column in columns)], rows),
        footnote=notes,
    )


def apart(findings: Findings) -> Iterator[Section]:
    """Yield a table for each firmware and workload, of devices by grid, with each failure's iteration."""
    run, cells = findings.run, findings.mapped
    held = [axis for axis in ("firmware", "workload") if axis in peer_axes(run)]
    if "grid" not in run.experiment.axes:
        keys, held = (["board", "device", *held[:-1]], ["workload"]), []
    else:
        keys = (["board", "device"], ["grid"])
    for _, group in cells.groupby(group_numbers(cells, held)):
        yield pivot(group, run.experiment, *keys).section(point(records(group.head(1))[0], held) or "Cells", short)
