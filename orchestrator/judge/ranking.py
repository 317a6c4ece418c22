"""`outliers`: the slow devices of one run or table, under rules given on the spot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from orchestrator.analysis.axes import records
from orchestrator.importers.numbers import Decimal
from orchestrator.importers.pair_set import PairFile, PairSet
from orchestrator.importers.source import read_source
from orchestrator.importers.table_layout import Layout, without_unit
from orchestrator.judge import speeds
from orchestrator.judge.checks.patterns import pattern_findings
from orchestrator.judge.checks.speeds import KINDS, of_row
from orchestrator.judge.matrices import matrices, without_pairs
from orchestrator.judge.pair_ranking import RankedPairs, earlier, rank_set
from orchestrator.judge.policy import weighed
from orchestrator.judge.verdicts import exit_code
from orchestrator.model.errors import ExitCode, InputError, suggest
from orchestrator.model.experiment import OutlierRules
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.words import listing, natural
from orchestrator.results.run import Run
from orchestrator.results.stored import read_run


@dataclass(frozen=True, eq=False)
class Ranking:
    run: Run | None
    outliers: pd.DataFrame
    axes: list[str]
    notes: list[str]
    exit_code: ExitCode
    pairs: list[RankedPairs] = field(default_factory=list)


def assess_outliers(
    source: Path,
    overrides: Mapping[str, Any],
    floors: Mapping[str | None, float],
    lower: Sequence[str] = (),
    axes: Sequence[str] = (),
    decimal: Decimal | None = None,
    layout: Layout = Layout(),
    fail_on_suspect: bool = False,
) -> Ranking:
    """Rank the devices of a run or a table.

    `overrides` replace fields of the run's own rules. A floor under the key None applies to the only metric.
    """
    run = read_run(source) if source.is_dir() else None
    if run and axes:
        raise InputError(f"--axis is for tables. {source} is a run, and knows its own axes.")
    if run and layout != Layout():
        raise InputError(f"--device, --board, --value and --wide are for tables, and {source} is a run.")
    if run:
        measured = speeds.run_speeds(run)
    elif isinstance(table := read_source(source, axes, decimal, layout), PairFile):
        before = _earlier_pairs(overrides["baseline"], axes, decimal, layout) if overrides.get("baseline") else None
        return _assess_pairs(table, before, overrides, floors, lower, fail_on_suspect)
    else:
        measured = speeds.table_speeds(table)
    values, directions = speeds.with_lower(measured.values, lower)
    measured = replace(measured, values=values)
    metrics = list(measured.values["metric"].unique())
    if None in floors and len(metrics) != 1:
        raise InputError(f"--floor needs a metric, as in --floor NAME=100. {suggest('', metrics)}")

    # A typed limit that matches nothing is bad input. One from the run's own file is only a warning.
    typed = OutlierRules(floor={name or metrics[0]: floor for name, floor in floors.items()}, **overrides)
    baseline = _baseline(typed.baseline, axes, decimal, layout) if typed.baseline else None
    if problems := speeds.unusable_limits(measured, typed, baseline):
        raise InputError(" ".join(each.text for each in problems))
    own = run.experiment.outliers if run else OutlierRules()
    inherited, unchecked = speeds.usable_baseline(measured, replace(own, baseline=None) if baseline else own)
    baseline = baseline or inherited
    named = {metric.casefold() for metric in typed.floor}  # a typed floor holds for every board
    by_board = {
        a: {b: v for b, v in f.items() if not named & {a.casefold(), b.casefold()}}
        for a, f in own.floor_by_board.items()
    }
    rules = replace(own, floor=own.floor | typed.floor, floor_by_board=by_board, **overrides)

    notes = [*measured.notes, *(baseline.notes if baseline else []), *(each.text for each in unchecked)]
    if run:
        notes += (
            each.text for each in (*run.incidents, *pattern_findings(run)) if each.kind in (Kind.MISSING, Kind.PATTERN)
        )
        planned = set(run.cells["device"].dropna().unique())
        if unmeasured := sorted(planned - set(measured.values["device"].unique()), key=natural):
            notes.append(f"No speed was measured on {listing(unmeasured, 8)}.")
    notes += directions
    outliers = speeds.rank(measured, rules, baseline, run)
    outliers, pairs = (without_pairs(outliers, run), _pairs_of(run, rules)) if run else (outliers, [])
    gone = list(run.replaced) if run else []
    notes += [f"The exit code leaves out the replaced {listing(gone)}."] if gone else []
    findings = _findings(outliers[~outliers["device"].isin(gone)], measured.axes) + [
        finding for each in pairs for finding in each.findings()
    ]
    if unchecked or (outliers.empty and not pairs) or not measured.complete:
        findings.append(Finding(Kind.LIMIT_UNCHECKED, "Not every speed could be judged"))
    code = exit_code(weighed(each, fail_on_suspect=fail_on_suspect) for each in findings)
    return Ranking(run, outliers, measured.axes, notes, code, pairs)


def _pairs_of(run: Run, rules: OutlierRules) -> list[RankedPairs]:
    ranked, shares = [], {"slow": rules.slow, "suspect": rules.suspect}
    for each in (each for each in matrices(run) if each.pairs):
        measured = PairSet(each.metric, each.better, each.pairs, list(each.question.devices), each.title)
        ranked.append(rank_set(measured, shares, rules.floor_of(each.board, each.metric), None))
    return ranked


def _findings(outliers: pd.DataFrame, axes: list[str]) -> list[Finding]:
    """Return one finding for each kind of verdict, which is enough to decide the exit code."""
    return [of_row(row, axes) for row in records(outliers[outliers["verdict"].isin(KINDS)].drop_duplicates("verdict"))]


def _assess_pairs(
    file: PairFile,
    before: PairFile | None,
    overrides: Mapping[str, Any],
    floors: Mapping[str | None, float],
    lower: Sequence[str],
    fail_on_suspect: bool,
) -> Ranking:
    if overrides.get("rule") == "dcgm":
        raise InputError("--rule dcgm is for devices: a mean of links in several tiers says nothing. Drop it.")
    of_devices = list(file.devices.metrics["metric"].unique()) if file.devices else []
    metrics = list(dict.fromkeys([*(each.metric for each in file.sets), *of_devices]))
    if None in floors and len(metrics) != 1:
        raise InputError(f"--floor needs a metric, as in --floor NAME=100. {suggest('', metrics)}")
    floor_of = {_metric("--floor", name, metrics) if name else metrics[0]: floor for name, floor in floors.items()}
    turned = metrics if "all" in lower else [_metric("--lower", name, metrics) for name in lower]
    shares = {name: overrides[name] for name in ("slow", "suspect") if name in overrides}

    sets = [replace(each, better="lower") if each.metric in turned else each for each in file.sets]
    baselines = [earlier(each, sets, before.sets) if before else None for each in sets]
    ranked = [rank_set(each, shares, floor_of.get(each.metric), old) for each, old in zip(sets, baselines, strict=True)]
    findings = [finding for each in ranked for finding in each.findings()]
    outliers, baseline = pd.DataFrame(), None
    if file.devices:
        measured = speeds.table_speeds(file.devices)
        values, _ = speeds.with_lower(measured.values, [name for name in turned if name in of_devices])
        rules = OutlierRules(floor={name: floor_of[name] for name in of_devices if name in floor_of}, **shares)
        baseline = speeds.table_speeds(before.devices) if before and before.devices else None
        baseline = None if speeds.unusable_limits(measured, rules, baseline) else baseline
        outliers = speeds.rank(replace(measured, values=values), rules, baseline)
        findings += _findings(outliers, [])

    notes = list(file.notes)
    if before and not baseline and not any(baselines):
        raise InputError("The baseline was not applied: it matches no measurement. It needs the same metric and pairs.")
    if before and (unmatched := [each.name for each, old in zip(sets, baselines, strict=True) if not old]):
        notes.append(f"The baseline has nothing for {listing(unmatched)}.")
    if not file.complete or not (ranked or file.devices):
        findings.append(Finding(Kind.LIMIT_UNCHECKED, "Not every speed could be judged"))
    code = exit_code(weighed(each, fail_on_suspect=fail_on_suspect) for each in findings)
    return Ranking(None, outliers, [], notes, code, ranked)


def _metric(option: str, name: str, metrics: Sequence[str]) -> str:
    for metric in metrics:
        if metric.casefold() in (name.casefold(), without_unit(name).casefold()):
            return metric
    raise InputError(f"{option} {name}: no such metric. {suggest(name, metrics)}")


def _earlier_pairs(path: str, axes: Sequence[str], decimal: Decimal | None, layout: Layout) -> PairFile:
    source = Path(path).expanduser()
    if source.is_dir() or not isinstance(found := read_source(source, axes, decimal, layout), PairFile):
        raise InputError(f"{path} can't be a baseline for pairs. Give an earlier matrix, or table of pairs.")
    return found


def _baseline(path: str, axes: Sequence[str], decimal: Decimal | None, layout: Layout) -> speeds.Speeds:
    """Read a baseline with the table's own layout, or with the default layout if that fails."""
    try:
        return speeds.read_baseline(path, tuple(axes), decimal, layout)
    except InputError as error:
        try:
            return speeds.read_baseline(path, tuple(axes), decimal)
        except InputError:
            raise error from None
