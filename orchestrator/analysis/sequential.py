"""Whether a failure rate is under a target, by a test that may be looked at after every attempt.

The counts are compared under the target and under some other rates. If the target is the true rate, the ratio of their
likelihoods has a chance of at most 5% ever to reach 20, however long the run goes on (Ville's inequality).
"""

import math
from collections.abc import Container, Mapping
from enum import StrEnum
from typing import NamedTuple

from orchestrator.model.proof import Tally, Target, total

_SURE = 20.0  # the ratio of likelihoods that decides: 1 / 5%
# Other rates, as multiples of the target, each with its weight. Those near 1 let a close case end too.
_LOWER = {0.1: 0.55, 0.3: 0.3, 0.6: 0.15}
_HIGHER = {1.6: 0.15, 3.0: 0.3, 10.0: 0.55}
_MOST_CHANCE = 0.999
DEVICE_ALLOWANCE = 5  # a device that has failed must show by itself that it is under this many times the target


class Verdict(StrEnum):
    SHOWN = "shown"
    REFUTED = "refuted"
    UNDECIDED = "undecided"


class Decision(NamedTuple):
    verdict: Verdict
    bad: tuple[str, ...]  # the devices that refute the target by themselves
    cleared: tuple[str, ...]  # those for which it is shown
    going_on: tuple[str, ...]  # the devices that must run more


def decide(target: Target, tallies: Mapping[str, Tally], held_back: Container[str] = ()) -> Decision:
    """Decide a proof, from the tallies of one board's devices at one point.

    A device that is `held_back` and has done too little is not cleared. The proof waits for it only if it has failed.
    """
    failing = [name for name, own in tallies.items() if own.failures]
    is_refuted = _is_refuted(target, total(tallies.values()))
    bad = [name for name in failing if _is_refuted(target, tallies[name], _SURE * len(tallies))]
    if is_refuted and len(failing) == 1:
        bad = failing
    rest = {name: own for name, own in tallies.items() if name not in bad}
    # A few bad devices leave the question open for the others. Many say that the fault is the board's.
    are_many = not rest or (len(bad) >= len(rest) and bad != failing)
    if are_many or (is_refuted and not bad) or _is_refuted(target, total(rest.values())):
        return Decision(Verdict.REFUTED, tuple(bad) if bad == failing else (), (), ())
    if _is_shown(target, total(rest.values())):
        lenient = Target(max(target.length / DEVICE_ALLOWANCE, 0 if target.unit == "seconds" else 2), target.unit)
        least = target.length / len(tallies)  # about a quarter of a device's even share of the proof
        going_on = [
            name for name, own in rest.items() if own.exposure < least or (own.failures and not _is_shown(lenient, own))
        ]
    else:
        going_on = list(rest)
    cleared = tuple(name for name in rest if name not in going_on)
    if cleared:
        going_on = [name for name in going_on if name not in held_back or name in failing]
    verdict = Verdict.REFUTED if bad else Verdict.UNDECIDED if going_on else Verdict.SHOWN
    return Decision(verdict, tuple(bad), cleared, tuple(going_on))


def upper_bound(target: Target, tally: Tally) -> float | None:
    """Return the lowest failure rate that these counts prove, per unit of the target. None if they prove none."""
    if not tally.exposure:
        return None
    low, high = 1e-12 * tally.exposure if target.unit == "seconds" else 1 / _MOST_CHANCE, tally.exposure
    if low >= high or not _is_shown(Target(low, target.unit), tally):
        return None
    for _ in range(60):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _is_shown(Target(middle, target.unit), tally) else (low, middle)
    return 1 / low


def exposure_needed(target: Target) -> float:
    """Return the exposure that it takes to show the target if nothing fails."""
    steps = (target.length * hundredths / 100 for hundredths in range(100, 1000))
    needed = next(exposure for exposure in steps if _is_shown(target, Tally(exposure)))
    return needed if target.unit == "seconds" else math.ceil(needed)


def _is_shown(target: Target, tally: Tally) -> bool:
    return _reaches(_SURE, _LOWER, target, tally)


def _is_refuted(target: Target, tally: Tally, level: float = _SURE) -> bool:
    return _reaches(level, _HIGHER, target, tally)


def _reaches(level: float, others: Mapping[float, float], target: Target, tally: Tally) -> bool:
    logs = [math.log(weight) + _log_ratio(times, target, tally) for times, weight in others.items()]
    return max(logs) >= math.log(level) or sum(map(math.exp, logs)) >= level


def _log_ratio(times: float, target: Target, tally: Tally) -> float:
    """Return the log of how much likelier the counts are at `times` the target's rate than at that rate."""
    rate = 1 / target.length
    if target.unit == "seconds":
        return tally.failures * math.log(times) + (1 - times) * rate * tally.exposure
    other, survived = min(times * rate, _MOST_CHANCE), max(0, tally.exposure - tally.failures)
    return tally.failures * math.log(other / rate) + survived * (math.log1p(-other) - math.log1p(-rate))
