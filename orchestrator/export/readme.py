"""README.md of an export: the machine, each fault with its evidence, and what was left out."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from urllib.parse import quote

from orchestrator.analysis.axes import Row, records, with_owner
from orchestrator.export import repeat
from orchestrator.export.faults import Fault, Speed
from orchestrator.judge.excerpt import Excerpt
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.release import VERSION
from orchestrator.model.words import listing, number
from orchestrator.report.formats.markdown import as_code, as_text, section_to_markdown
from orchestrator.report.sections import summary
from orchestrator.report.sections.answer import answer
from orchestrator.report.sections.commands import command, driver_flags
from orchestrator.report.sections.machines import verdict_sentence
from orchestrator.report.sections.section import Section, TextTable, sentence
from orchestrator.results.run import Run

MAX_FAULTS, MAX_CELLS, MAX_PEERS = 200, 8, 24
_CONTENTS = """### What is here

- [report.html](report.html) is the page, and [report.json](report.json) has the same for programs.
- [speeds.csv](speeds.csv) has each speed beside those of its peers.
- `logs/` has the whole logs, and `artifacts/` the files that attempts wrote.
- The `.parquet` files are the tables and the sensors' readings. `pandas.read_parquet` opens them.
- `repeat/` has an experiment file for each workload. The `gridsoak run` commands below use them, on the machine itself.
  They flash nothing, so first bring the firmware to the version that is named.
  The `gridsoak rerun` commands are for whoever has the whole run, in its folder.
"""


def readme(part: Excerpt, run: Run, faults: Sequence[Fault], left_out: Sequence[str], shared: Collection[str]) -> str:
    """Return the text of README.md. `run` includes the trials, and `shared` has the jobs that need other machines."""
    hosts = listing((each.host for each in part.hosts), 8)
    about = f"From the run {run.experiment.name} of {run.started_at:%Y-%m-%d %H:%M} UTC, by gridsoak {VERSION}."
    blocks = [f"## {as_text(hosts)}: {as_text(answer(part).headline)}"]
    blocks += map(as_text, (summary.simulated_notice(run), verdict_sentence(part), about))
    blocks += [section_to_markdown(_devices(part)), _CONTENTS, *_faults(run, faults[:MAX_FAULTS], shared)]
    if len(faults) > MAX_FAULTS:
        blocks.append(f"`findings.parquet` has {len(faults) - MAX_FAULTS:,} more faults.")
    blocks.append(section_to_markdown(Section("What was left out", left_out)))
    return "\n\n".join(block.strip() for block in blocks if block) + "\n"


def _devices(part: Excerpt) -> Section:
    verdicts, rows = {each.device: each.verdict for each in part.devices}, []
    for row in records(part.run.devices):
        details, versions = (json.loads(row[name] or "{}") for name in ("details", "versions"))
        own = [row["host"], row["device"], verdicts[row["device"]], row["board"], details.pop("serial", "")]
        own += [details.pop("part_number", ""), row["firmware"], _pairs(versions), _pairs(details)]
        rows.append([each or "-" for each in own])
    header = ["host", "device", "verdict", "board", "serial", "part number", "firmware", "versions", "details"]
    return Section("Devices", table=TextTable(header, rows).without_empty_columns())


def _pairs(values: Mapping[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in values.items() if key != "paths")


def _faults(run: Run, faults: Sequence[Fault], shared: Collection[str]) -> Iterator[str]:
    named = {cell_id for each in faults for cell_id in each.cell_ids[:MAX_CELLS]}
    cells = {row["cell_id"]: row for row in records(with_owner(run.cells[run.cells["cell_id"].isin(named)]))}
    attempts = defaultdict(list)
    for row in records(run.attempts[run.attempts["cell_id"].isin(named)]):
        aside = ", which does not count" if row["void"] or row["other_conditions"] else ""
        attempts[row["cell_id"]].append(f"[attempt {row['attempt']}, {row['status']}{aside}]({quote(row['log'])})")
    for place, fault in enumerate(faults, 1):
        finding, shown = fault.finding, [cells[cell_id] for cell_id in fault.cell_ids[:MAX_CELLS]]
        yield f"### Fault {place}: {finding.kind.replace('_', ' ')} ({finding.severity})"
        yield as_text(sentence(finding))
        points = [as_text(_beside_its_peers(speed)) for speed in fault.speeds]
        points += [
            f"{as_text(_cell(run, row))}: {', '.join(attempts[row['cell_id']]) or 'it did not run'}." for row in shown
        ]
        if more := len(fault.cell_ids) - len(shown):
            points.append(f"{more:,} more cells are in `cells.parquet`.")
        yield "\n".join(f"- {point}" for point in points)
        if shown and (commands := _commands(run, shown, shared)):
            yield as_code(commands)
        if shown and (expected := finding.figures.get("expected")):
            yield f"With no peer, that run passes. Hold `digest` in its `attempts.parquet` against {as_text(expected)}."
        elif shown and fault.speeds:
            yield "With no peer beside it, that run may pass. Hold the speed that it reports against those above."


def _beside_its_peers(speed: Speed) -> str:
    figures = list(map(number, speed.peers))
    peers = f"from {figures[0]} to {figures[-1]}" if len(figures) > MAX_PEERS else "; ".join(figures)
    own = f"{speed.device} gave {speed.metric} {number(speed.value)} at {speed.where}."
    return f"{own} Its peers gave {peers}." if figures else own


def _cell(run: Run, row: Row) -> str:
    axes = peer_axes(run)
    firmware = f", on firmware {row['firmware']}" if row["firmware"] and "firmware" not in axes else ""
    return f"{row['device']} {summary.cell_name(row, axes)}{firmware}"


def _commands(run: Run, cells: Sequence[Row], shared: Collection[str]) -> list[str]:
    alone = dict.fromkeys(repeat.command(run.experiment, row) for row in cells if row["cell_id"] not in shared)
    if run.notes:  # its card has been replaced, so the run can't reach it
        return list(alone)
    flags = driver_flags(run, {(device, row["firmware"]) for row in cells for device in row["members"].split(",")})
    return [
        *alone,
        command("rerun", ".", "--status", "any", "-k", " or ".join(row["cell_id"] for row in cells), *flags),
    ]
