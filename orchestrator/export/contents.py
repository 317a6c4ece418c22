"""All the files of an export, written into a folder."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from orchestrator.analysis.axes import records
from orchestrator.export import faults as evidence
from orchestrator.export import repeat
from orchestrator.export.files import OF_A_JOB, Copies
from orchestrator.export.readme import readme
from orchestrator.export.redaction import Redaction
from orchestrator.judge.assess import assess
from orchestrator.judge.excerpt import Choice, Excerpt, excerpt, narrow_run
from orchestrator.judge.speeds import share_conditions
from orchestrator.model.device import file_name
from orchestrator.model.finding import Kind
from orchestrator.model.plural import count
from orchestrator.model.words import listing, one_line
from orchestrator.report import render
from orchestrator.report.formats.csv import to_csv
from orchestrator.results import telemetry
from orchestrator.results.cells import Attempt, log_of
from orchestrator.results.history import History
from orchestrator.results.page import PAGE
from orchestrator.results.run import Run
from orchestrator.results.tables import FINDINGS
from orchestrator.spec.typed import as_yaml

MAX_NAMED = 20
_TABLES = ("cells", "attempts", "metrics", "traces", "results", "devices")
_OF_PASSES = (Kind.SLOW, Kind.SUSPECT, Kind.ODD_OUTPUT)
_ALWAYS = (
    "All other machines' cells, logs, files and readings, the journal, the lab file, and the logs of hooks.",
    "Their names, ids and serial numbers are replaced, as by other-host-1. Addresses are [address], and secrets ***.",
)


@dataclass(frozen=True)
class Written:
    mode: int  # the widest permissions that a file with all this content may have
    left_out: list[str]  # what was left out, besides what always is
    still_named: list[str]


def write_contents(stage: Path, history: History, run: Run, choice: Choice, with_unchecked: bool) -> Written:
    whole = assess(run)
    part, redaction = excerpt(whole, choice), Redaction(history, run, whole, choice, with_unchecked)
    speeds = evidence.speeds(whole, part)
    faults = evidence.faults(whole, part, choice, speeds)
    part = _redacted(evidence.with_measured_cells(part, faults), redaction, stage)
    shown, faults = _moved(redaction.of(narrow_run(run, choice)), stage), redaction.of(faults)

    copies = Copies(run.path, stage, redaction, with_unchecked)
    _copy_attempts(copies, history, shown, redaction, faults, choice)
    for source in (f"logs/{file_name(device)}/device{age}.log" for device in choice.devices for age in ("", ".old")):
        if (run.path / source).exists():
            copies.file(source, redaction.text(source))
    _write_telemetry(run, stage, choice)
    for name in _TABLES:
        getattr(shown, name).to_parquet(stage / f"{name}.parquet", index=False)
    pq.write_table(part.table(), stage / FINDINGS)

    left_out = list(_left_out(copies, redaction, run, choice))
    texts = {
        PAGE: render(part.run, part, "html"),
        "report.json": render(part.run, part, "json"),
        "speeds.csv": _speeds_csv(redaction.of(list(speeds.values()))),
        **dict(_repeat_files(run, choice, redaction)),
        "README.md": readme(part, shown, faults, [*_ALWAYS, *left_out], redaction.shared),
    }
    for name, text in texts.items():
        copies.write(name, text.encode(errors="replace"))
    return Written(copies.mode, left_out, sorted(redaction.names.ambiguous))


def _redacted(part: Excerpt, redaction: Redaction, stage: Path) -> Excerpt:
    hidden = redaction.of(part)
    run = _moved(hidden.run, stage)
    share_conditions(part.run, run)
    return replace(hidden, basis=replace(hidden.basis, run=run))


def _moved(run: Run, stage: Path) -> Run:
    """Return the run with its folder set to `stage`, so that reports read the redacted copies."""
    artifacts: dict[str, list[str]] = {}
    for row in records(run.attempts[["cell_id", "artifacts"]].dropna()):
        artifacts.setdefault(row["cell_id"], []).append(row["artifacts"])
    return replace(run, path=stage, home=stage, driving=False, artifacts=artifacts)


def _copy_attempts(
    copies: Copies, history: History, shown: Run, redaction: Redaction, faults: Sequence[evidence.Fault], choice: Choice
) -> None:
    remarks = defaultdict(list)
    for fault in (each for each in faults if each.finding.kind in _OF_PASSES):
        for cell_id in fault.cell_ids:
            remarks[cell_id].append(f"held against its peers: {one_line(fault.finding.text)}")
    for row in records(shown.attempts[["cell_id", "attempt", "status", "log", "artifacts"]]):
        attempt = history.attempt(row["cell_id"], row["attempt"])
        if attempt.cell.id in redaction.unsaid:
            copies.log([], row["log"], [f"it is left out: {OF_A_JOB}", *remarks[attempt.cell.id]])
            continue
        leads = _own_leads(attempt, choice)
        logs = [log_of(attempt.cell, attempt.number, lead) for lead in leads]
        copies.log(logs, row["log"], remarks[attempt.cell.id] if row["status"] == "passed" else ())
        if row["artifacts"]:
            parts = (file_name(lead) if attempt.leads else "" for lead in leads)
            copies.folder(attempt.artifacts, row["artifacts"], parts)


def _own_leads(attempt: Attempt, choice: Choice) -> list[str]:
    """Return the devices whose guards ran the attempt's parts on the chosen hosts."""
    leads = attempt.leads or [attempt.cell.members[0].id]
    return [each.id for each in attempt.cell.members if each.id in leads and each.host in choice.hosts]


def _write_telemetry(run: Run, stage: Path, choice: Choice) -> None:
    """Copy the chosen telemetry one file at a time, since a week of it is gigabytes."""
    (stage / telemetry.FOLDER).mkdir()
    wanted = {"device": choice.devices, "cell_id": choice.cell_ids}
    for path in sorted((run.path / telemetry.FOLDER).glob("part-*.parquet")):
        samples = pq.read_table(path)
        for name, values in wanted.items():
            samples = samples.filter(pc.is_in(samples[name], pa.array(list(values), pa.string())))
        pq.write_table(samples, stage / telemetry.FOLDER / path.name)


def _repeat_files(run: Run, choice: Choice, redaction: Redaction) -> Iterator[tuple[str, str]]:
    """Yield the name and text of an experiment file for each workload.

    The lab is included only if one host was chosen: a file would take several hosts all for the machine it runs on.
    """
    cells = run.cells[run.cells["cell_id"].isin(choice.cell_ids - redaction.shared)].drop_duplicates("workload")
    for name, host in zip(cells["workload"], cells["host"], strict=True):
        alone = repeat.of_one_workload(run.experiment, name, host)
        tree = repeat.experiment_tree(alone, redaction.secrets, with_lab=len(choice.hosts) == 1)
        yield repeat.file_of(redaction.of(name)), repeat.HEADING + as_yaml(redaction.of(tree))


def _speeds_csv(speeds: Sequence[evidence.Speed]) -> str:
    header = ["device", "where", "metric", "value", "reference", "reference_kind", "ratio", "verdict"]
    rows = (
        [*("" if (v := getattr(each, name)) is None else str(v) for name in header), " ".join(map(str, each.peers))]
        for each in speeds
    )
    return to_csv([[*header, "peers"], *rows])


def _left_out(copies: Copies, redaction: Redaction, run: Run, choice: Choice) -> Iterator[str]:
    if shared := redaction.shared & choice.cell_ids:
        what = "The logs, files and reasons" if redaction.unsaid else "The other hosts' own logs and files"
        yield f"{what} of {count(len(shared), 'job')} with other machines, which may name those in unknown ways."
    for why, names in copies.left_out.items():
        yield f"{listing(names, MAX_NAMED)}: {why}."
    yield from run.notes
    if run.driving:
        yield "All that came later: the run was still going."
