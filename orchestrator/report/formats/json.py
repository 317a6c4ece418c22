"""Findings for programs. Its keys are a public interface: add to them, and rename none."""

from collections.abc import Sequence
from dataclasses import asdict

import pandas as pd
import pydantic_core

from orchestrator.analysis.axes import Row, records
from orchestrator.judge.findings import Findings
from orchestrator.judge.safe.cost import Cost
from orchestrator.judge.safe.devices import device_limits
from orchestrator.judge.safe.frontier import Frontier, device_table, lab_limit
from orchestrator.judge.speed_text import slow_hosts
from orchestrator.judge.speeds import peer_axes
from orchestrator.model import columns
from orchestrator.model.finding import Finding, Kind, Severity
from orchestrator.report.sections import claims, known, summary
from orchestrator.report.sections.answer import answer
from orchestrator.report.sections.gaps import gap_sentences
from orchestrator.report.sections.machines import machine_record
from orchestrator.results.run import Run

_OUTLIER_KEYS = ["device", "metric", "value", "reference", "reference_kind", "ratio", "peers", "verdict"]


def dumps(document: Row | list[Row]) -> str:
    return pydantic_core.to_json(document, indent=2, ensure_ascii=True, inf_nan_mode="null").decode() + "\n"


def outlier_records(outliers: pd.DataFrame) -> list[Row]:
    known = [name for name in outliers.columns if name not in _OUTLIER_KEYS and outliers[name].notna().any()]
    return records(outliers[[*_OUTLIER_KEYS, *known]])


def _frontiers(frontiers: Sequence[Frontier], costs: Sequence[Sequence[Cost]]) -> list[Row]:
    pairs = zip(frontiers, costs, strict=True)
    return [frontier.as_dict() | {"throughput_costs": list(map(asdict, cost))} for frontier, cost in pairs]


def _hardware(found: Finding) -> Row:
    own: Row = {"kind": found.kind, "host": found.hosts[0], "device": found.devices[0], "text": found.text}
    return own | {"finding": found.severity is Severity.FAIL}


def to_json(run: Run, findings: Findings) -> str:
    cell = ["cell_id", "host", "device", "members", "board", *peer_axes(run), "repeat", "status", "reason"]
    later = [columns.own_name(name, run.cells) for name in (columns.KNOWN, columns.RUN_ID)]
    grids, said = findings.grid_frontiers, answer(findings)
    failures = run.cells.loc[findings.failed_cells.index]
    return dumps(
        {
            "name": run.experiment.name,
            "run_ids": list(run.folders) or [run.run_id],
            "simulated": bool(run.devices["simulated"].any()),
            "exit_code": int(findings.exit_code),
            "conclusion": " ".join([said.headline, *said.conditions]),
            "claims": [claim.as_dict() for claim in (*said.claims, *claims.further_claims(findings))],
            "findings": [each.as_row() for each in findings],
            "culprits": [each.as_dict() for each in findings.culprits],
            "hosts": list(map(machine_record, findings.hosts)),
            "device_verdicts": list(map(machine_record, findings.devices)),
            "untested": [block.as_dict() for block in findings.untested],
            "counts": findings.rates.counts,
            "rates": {"of_ran": findings.rates.of_ran, "of_all": findings.rates.of_all},
            "safe_grids": _frontiers(grids, findings.grid_costs),
            "lab": {"cores": lab_limit(grids), "cores_excluding_lost": lab_limit(grids, excluding_lost=True)},
            "device_safe_grids": records(device_table(grids)),
            "frontiers": _frontiers(findings.axis_frontiers, findings.axis_costs),
            "device_limits": [each.as_dict() for found in findings.frontiers for each in device_limits(found)],
            "first_bad_builds": list(map(asdict, findings.first_bad_builds)),
            "proofs": [each.as_dict() for each in findings.proofs],
            "hang_rates": records(findings.hang_rates),
            "rate_differences": list(map(asdict, findings.rate_differences)),
            "speed_differences": list(map(asdict, findings.speed_differences or ())),
            "outliers": outlier_records(findings.outliers),
            "slow_hosts": [{k: v for k, v in each.items() if k != "worst"} for each in slow_hosts(findings.outliers)],
            "pattern_problems": [each.figures for each in findings.of(Kind.PATTERN)],
            "failures": records(failures[[*cell, "failed_at_iteration", "device_lost", "log", *later]]),
            "known": list(map(asdict, known.by_reason(findings))),
            "lone_failures": records(findings.lone_failures[["cell_id", "device", "peers", "peers_passed"]]),
            "odd_outputs": [each.figures for each in findings.of(Kind.ODD_OUTPUT)],
            "faulty_chips": records(findings.faulty_chips),
            "sensor_alarms": [each.figures for each in findings.of(Kind.SENSOR_ALARM)],
            "hardware": list(map(_hardware, findings.of(*summary.HARDWARE))),
            "quarantined": list(run.devices.loc[run.devices["health"] == "quarantined", "device"]),
            "gaps": gap_sentences(findings),
            "firmware_notes": [each.text for each in findings.of(*summary.FIRMWARE)],
        }
    )
