"""report.html: one file that asks the network for nothing. It reads whole without its script."""

import pandas as pd
from markupsafe import Markup

from orchestrator.analysis.axes import Row, records, with_families, with_owner
from orchestrator.analysis.outliers import Verdict
from orchestrator.judge.findings import Findings
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.columns import FAMILY
from orchestrator.model.finding import Kind
from orchestrator.model.plural import count
from orchestrator.model.release import VERSION
from orchestrator.model.status import Status
from orchestrator.model.suite import TEST
from orchestrator.model.words import printable
from orchestrator.report.formats.html import charts
from orchestrator.report.formats.html.environment import script, template
from orchestrator.report.formats.html.evidence import RUN, evidence, file_link
from orchestrator.report.formats.html.heatmap import heat_maps
from orchestrator.report.formats.html.legend import legend
from orchestrator.report.formats.html.links import matrix_html
from orchestrator.report.formats.html.machines import COUNTED, MachineLinks, machine_drawers
from orchestrator.report.formats.html.narrowing import Narrowing
from orchestrator.report.formats.html.shmoo import shmoos
from orchestrator.report.sections import summary
from orchestrator.report.sections.answer import answer
from orchestrator.report.sections.commands import next_steps
from orchestrator.report.sections.safety import safe_cards
from orchestrator.report.sections.section import cut_all
from orchestrator.report.sections.slowness import devices_by_verdict
from orchestrator.report.untested import UntestedWords
from orchestrator.results.missing import MISSING
from orchestrator.results.page import SILENCE_S, sign_of_life
from orchestrator.results.run import Run
from orchestrator.workloads import units

POINTS = 100
MAX_ARTIFACTS = 1000
REFRESH_S = 10
MAX_FAMILIES_MAPPED = 24
MAX_MATRICES = 64
OPEN_MAPS = 6
MAX_MAPS_BESIDE_A_SHMOO = 24


def _artifacts(run: Run) -> list[Row]:
    """Return a row for each cell that has artifacts. The cells that did not pass come first."""
    cells = with_owner(run.cells[run.cells["cell_id"].isin(run.artifacts)])
    rows, axes = (
        records(pd.concat([cells[cells["status"] != Status.PASSED], cells]).drop_duplicates("cell_id")),
        peer_axes(run),
    )
    return [
        {
            "device": row["device"],
            "name": summary.cell_name(row, axes),
            "folders": run.artifacts[row["cell_id"]],
            "log": row["log"],
        }
        for row in rows[:MAX_ARTIFACTS]
    ]


def _pair_matrices(findings: Findings, narrowing: Narrowing) -> tuple[charts.Charts[Markup], set[str]]:
    """Return the matrices of pairs, those with a mark first, and the members that have a mark."""
    drawn = []
    for matrix in findings.basis.matrices:
        own = (each for each in findings if each.figures.get("matrix") is matrix)
        marks = {
            frozenset(pair): "suspect" if each.kind is Kind.SUSPECT else "slow"
            for each in own
            for pair in each.figures["pairs"]
        }
        marks |= {
            frozenset(each.members): each.fault for each in matrix.question.tries if each.fault and not each.round
        }
        if matrix.pairs or marks:
            drawn.append((not marks, f"{matrix.title} {matrix.metric}".strip(), matrix.pairs, marks))
    drawn.sort(key=lambda each: each[0])
    shown, more = drawn[:MAX_MATRICES], drawn[MAX_MATRICES:]
    left_out = [f"There is no room for {count(len(more), 'more table')} of pairs."] if more else []
    marked = {member for *_, marks in shown for ends in marks for member in ends}
    return charts.Charts([matrix_html(*each[1:], narrowing.of_devices) for each in shown], left_out), marked


def _by_family(findings: Findings) -> tuple[pd.DataFrame, list[str], dict[str, Row]]:
    """Return the cells as the maps draw them, the axes that get a map per value, and what each block is about."""
    run, mapped = findings.run, findings.mapped
    axes = [axis for axis in peer_axes(run) if axis not in ("workload", "grid")]
    if FAMILY not in mapped or mapped.empty:
        return mapped, axes, {name: {"workload": name} for name in mapped["workload"].unique()}
    # A map for each test would make thousands. If there are few families, each gets columns. Otherwise they share a
    # tile.
    axes = [axis for axis in axes if axis != TEST or TEST not in run.experiment.open_axes]
    names = mapped["workload"]
    if mapped[FAMILY].nunique() <= MAX_FAMILIES_MAPPED:
        names = (names + " " + mapped[FAMILY].str.rpartition("/")[2]).fillna(names)
    blocks: dict[str, Row] = {}
    for row in records(with_families(mapped)[["workload", TEST]].assign(block=names).drop_duplicates()):
        blocks.setdefault(row["block"], {"workload": row["workload"], TEST: []})[TEST].append(row[TEST])
    return mapped.assign(workload=names), axes, blocks


def to_html(run: Run, findings: Findings) -> str:
    drawers, leads = evidence(findings)
    narrowing = Narrowing(run, with_families(findings.mapped))
    mapped, axes, blocks = _by_family(findings)
    speeds = devices_by_verdict(findings.outliers)
    flagged = {device: verdict.value for verdict in (Verdict.SLOW, Verdict.SUSPECT) for device in speeds[verdict]}
    missing = records(run.devices[run.devices["health"] == MISSING])
    plots, all_plotted = shmoos(findings, leads)
    # A map for each point of a shmoo would be thousands.
    crowded = bool(plots) and mapped.groupby(axes, dropna=False).ngroups > MAX_MAPS_BESIDE_A_SHMOO
    maps = [] if crowded else list(heat_maps(mapped, axes, leads, flagged, missing))
    cards = (safe_cards(frontiers, UntestedWords(run)) for frontiers in reversed(findings.frontiers[findings.told]))
    said = answer(findings)
    telling = sorted(range(len(maps)), key=lambda index: not maps[index].troubled)
    pair_matrices, marked = _pair_matrices(findings, narrowing)
    peer_charts, time_charts = charts.peer_charts(findings), charts.time_charts(findings)
    charted = {
        "pairs": marked,
        "peers": {span.name for chart in peer_charts for span in chart.spans},
        "over-time": {curve.about["device"] for chart in time_charts for curve in chart.series},
    }
    hosts, devices = machine_drawers(findings, {each["cell_id"]: each["name"] for each in drawers}, charted)
    artifacts = _artifacts(run)
    logs = (file_link(run, each["log"]) for each in (*drawers, *artifacts, *devices))
    code, code_hash = script()
    page = template("report.html").render(
        script=code,
        script_hash=code_hash,
        run=run,
        version=VERSION,
        duration=units.format_duration(run.busy_s),
        verdict=findings.exit_code.name.lower(),
        notice=summary.simulated_notice(run),
        headline=said.headline,
        conditions=said.conditions,
        tally=summary.tally(findings),
        opening=cut_all(summary.opening_sections(findings), POINTS),
        leading=cut_all(summary.leading_sections(findings), POINTS),
        details=cut_all([*summary.detail_sections(findings), *summary.closing_sections(findings)], POINTS),
        cards=next(filter(None, cards), []),
        narrowing=narrowing,
        machine_links=MachineLinks(findings),
        hosts=hosts,
        devices=devices,
        host_names={host["name"] for host in hosts},
        counted=[title for title in COUNTED if any(device["counts"][title] for device in devices)],
        maps=maps,
        blocks=blocks,
        cells_left_out=int(mapped[[plots[0].row_axis, plots[0].column_axis]].isna().any(axis=1).sum())
        if crowded
        else 0,
        map_legend=legend({tile for each in maps for tile in each.tiles}),
        open_maps=telling[:OPEN_MAPS],
        shmoos=plots,
        all_plotted=all_plotted,
        shmoo_legend=legend({tile for each in plots for tile in each.tiles}),
        pair_matrices=pair_matrices,
        peer_charts=peer_charts,
        core_charts=charts.core_charts(findings),
        time_charts=time_charts,
        evidence=drawers,
        without_drawer=len(leads) - len(drawers),
        any_log=next(filter(None, logs), ""),  # the script looks for it, to learn whether the files lie beside the page
        refresh_s=REFRESH_S,
        silence_s=SILENCE_S,
        sign_of_life=Markup(sign_of_life(run.updated_at)),
        driver_died=bool(findings.of(Kind.DRIVER_DIED)),
        artifacts=artifacts,
        steps=next_steps(findings, RUN),
    )
    return printable(page)
