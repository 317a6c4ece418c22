"""Each check takes a run's `Basis`, and yields findings. It says what it saw: the policy says how grave that is."""

from collections.abc import Callable, Iterable

from orchestrator.judge.basis import Basis
from orchestrator.judge.checks import (
    cells,
    chance,
    coverage,
    culprits,
    full_load,
    hardware,
    outputs,
    pairs,
    patterns,
    speeds,
)
from orchestrator.model.finding import Finding

CHECKS: tuple[Callable[[Basis], Iterable[Finding]], ...] = (
    culprits.culprits,
    chance.proofs,
    chance.bisections,
    pairs.slow_parts,
    full_load.under_full_load,
    cells.failures,
    cells.host_losses,
    cells.without_verdict,
    cells.inferred_failures,
    hardware.incidents,
    hardware.health,
    hardware.links,
    outputs.digests,
    speeds.ranks,
    speeds.limits,
    speeds.unjudged,
    coverage.unsupported,
    coverage.skipped_here_alone,
    coverage.uncollected,
    coverage.left_out,
    coverage.awaited_peers,
    full_load.partial_loads,
    hardware.sensors,
    patterns.problems,
)
