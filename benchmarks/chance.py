"""Proofs and bisections through the real scheduler, on simulated failures: python -m benchmarks.chance [PART [RUNS]]"""

import random
import statistics
import sys

from benchmarks.sweeps import report
from orchestrator.model.orders import Flash, Launch
from tests.chance import labs

FIRST_SEED = 100_000  # the tests, and the choice of the strategies' constants, use others
RETRIES = (3, 12, 40)


def commits(runs: str = "300", devices: str = "1") -> None:
    frozen, shares, fixed_shares = labs.bisecting([int(devices)]), [], []
    for row, ((good, bad), sketched) in enumerate(labs.ROWS.items()):
        right, attempts, builds, fixed = [], [], [], []
        for seed in range(FIRST_SEED * (row + 1), FIRST_SEED * (row + 1) + int(runs)):
            first_bad = random.Random(-seed).randrange(1, len(labs.COMMITS))
            played = labs.Played(frozen, labs.regression(first_bad, good, bad, seed))
            right.append([each.first_bad for each in played.findings.first_bad_builds] == [labs.COMMITS[first_bad]])
            attempts.append(len(played.of(Launch)))
            builds.append(played.builds)
            fixed.append([labs.with_fixed_retries(n, first_bad, good, bad, seed) == first_bad for n in RETRIES])
        share, tried, built = map(statistics.mean, (right, attempts, builds))
        shares.append(share)
        fixed_shares.append(list(map(statistics.mean, zip(*fixed, strict=True))))
        report(f"good {good:.0%}, bad {bad:.0%}: right", f"{share:.1%}", "90%", share >= 0.9)
        report("  attempts", f"{tried:.1f}", f"{1.3 * sketched:.1f}", tried <= 1.3 * sketched)
        report("  builds", f"{built:.1f}", "10", built <= 10)
        report("  right with 3, 12 and 40 fixed retries", ", ".join(f"{each:.0%}" for each in fixed_shares[-1]))
    report("right over all", f"{statistics.mean(shares):.1%}", "95%", statistics.mean(shares) >= 0.95)
    worst = list(map(min, zip(*fixed_shares, strict=True)))
    report(
        "fixed retries in their worst rows", ", ".join(f"{each:.0%}" for each in worst), "under 50%", max(worst) < 0.5
    )


def firmware() -> None:
    runs = [labs.Played(labs.flashing(), labs.regression(bad, 0, 1, 0, "firmware")) for bad in range(1, 16)]
    is_right = [each.findings.first_bad_builds[0].first_bad for each in runs] == labs.COMMITS[1:16]
    flashes = max(len(each.of(Flash)) for each in runs)
    report("16 builds, at each place: the most flashes", str(flashes), "6", is_right and flashes <= 6)


def proofs(runs: str = "400") -> None:
    for devices in (1, 8):
        frozen = labs.experiment([devices], prove="1 in 2M")
        for times, seeds in ((0, 1), (10, int(runs)), (1, int(runs))):
            found = [labs.Played(frozen, labs.steady(times / 2e6, FIRST_SEED + seed)).proof for seed in range(seeds)]
            lengths = statistics.mean(length for _, length in found)
            shown, refuted = (statistics.mean(each == word for each, _ in found) for word in ("shown", "refuted"))
            what = f"{devices} devices, {times} x the target's rate"
            if times == 1:
                report(f"{what}: shown, refuted", f"{shown:.1%}, {refuted:.1%}", "5% shown", shown <= 0.05)
            else:
                limit, right = (0.5, refuted) if times else (4.5, shown)
                report(f"{what}: right, lengths", f"{right:.1%}, {lengths:.2f}", str(limit), lengths <= limit)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (commits, firmware, proofs)}
    for part in [parts[sys.argv[1]]] if sys.argv[1:] else parts.values():
        part(*sys.argv[2:])
