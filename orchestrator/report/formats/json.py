"""Findings for programs. Its keys are a public interface: add to them, and rename none."""

from collections.abc import Sequence
from dataclasses import asdict

import pandas as pd
import pydantic_core

from orchestrator.analysis.axes import Row, records
from orchestrator.analysis.cost import Cost
from orchestrator.analysis.frontier import Frontier, device_table, lab_limit
from orchestrator.model import columns
from orchestrator.report.findings import Findings
from orchestrator.report.outputs import odd_record
from orchestrator.report.sections import claims, known, summary
from orchestrator.report.sections.machines import machine_verdicts
from orchestrator.report.sections.patterns import pattern_problems
from orchestrator.report.sections.slowness import slow_hosts
from orchestrator.report.speeds import peer_axes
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


def to_json(run: Run, findings: Findings) -> str:
    cell = ["cell_id", "host", "device", "board", *peer_axes(run), "repeat", "status", "reason"]
    later = [columns.own_name(name, run.cells) for name in (columns.KNOWN, columns.RUN_ID)]
    grids, conclusions = findings.grid_frontiers, claims.conclusions(findings)
    hosts, devices = machine_verdicts(findings)
    return dumps(
        {
            "name": run.experiment.name,
            "run_ids": list(run.folders) or [run.run_id],
            "simulated": bool(run.devices["simulated"].any()),
            "exit_code": int(findings.exit_code()),
            "conclusion": " ".join([summary.headline(findings), *(claim.text for claim in conclusions)]),
            "claims": [claim.as_dict() for claim in (*conclusions, *claims.group_claims(findings))],
            "hosts": [{"host": each.host, **each.as_dict()} for each in hosts],
            "device_verdicts": [{"device": each.device, "host": each.host, **each.as_dict()} for each in devices],
            "untested": [block.as_dict() for block in findings.untested],
            "counts": findings.rates.counts,
            "rates": {"of_ran": findings.rates.of_ran, "of_all": findings.rates.of_all},
            "safe_grids": _frontiers(grids, findings.grid_costs),
            "lab": {"cores": lab_limit(grids), "cores_excluding_lost": lab_limit(grids, excluding_lost=True)},
            "device_safe_grids": records(device_table(grids)),
            "frontiers": _frontiers(findings.axis_frontiers, findings.axis_costs),
            "first_bad_builds": list(map(asdict, findings.first_bad_builds)),
            "hang_rates": records(findings.hang_rates),
            "rate_differences": list(map(asdict, findings.rate_differences)),
            "outliers": outlier_records(findings.outliers),
            "slow_hosts": [{k: v for k, v in each.items() if k != "worst"} for each in slow_hosts(findings.outliers)],
            "pattern_problems": pattern_problems(run),
            "failures": records(findings.failed_cells[[*cell, "failed_at_iteration", "device_lost", "log", *later]]),
            "known": list(map(asdict, known.by_reason(findings))),
            "lone_failures": records(findings.lone_failures[["cell_id", "device", "peers", "peers_passed"]]),
            "odd_outputs": list(map(odd_record, findings.odd_outputs)),
            "faulty_chips": records(findings.faulty_chips),
            "sensor_alarms": records(findings.sensor_alarms),
            "hardware": [asdict(remark) | {"finding": remark.is_finding} for remark in findings.remarks],
            "quarantined": list(run.devices.loc[run.devices["health"] == "quarantined", "device"]),
            "gaps": findings.gaps,
            "firmware_notes": run.firmware_notes,
        }
    )
