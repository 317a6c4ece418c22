"""How likely a count of failures and passes is, under a fault or by chance. Likelihoods are natural logarithms.

No rate is known beforehand, so each likelihood is an average over the rates below.
"""

import numpy as np

from orchestrator.strategy.isolate.evidence import Counts, Floats

FAULT_RATES = np.array([0.998, 0.8, 0.5, 0.3])
FAULT_WEIGHTS = np.array([0.55, 0.1, 0.29, 0.06])
# The highest rates stand for a job that is itself broken.
CHANCE_RATES = np.array([0.002, 0.01, 0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 0.995])
CHANCE_WEIGHTS = np.array([0.28, 0.37, 0.18, 0.11, 0.02, 0.003, 0.001, 0.001, 0.001, 0.002, 0.012])


def _terms(rates: Floats, weights: Floats, failures: Counts | int, passes: Counts | int) -> Floats:
    failing = np.multiply.outer(failures, np.log(rates))
    return np.asarray(np.log(weights) + failing + np.multiply.outer(passes, np.log1p(-rates)))


def _mean(rates: Floats, terms: Floats) -> Floats:
    shares = np.exp(terms - terms.max(-1, keepdims=True))
    return np.asarray(shares @ rates / shares.sum(-1))


def log_sum(terms: Floats) -> Floats:
    top = terms.max(-1)
    return np.asarray(top + np.log(np.exp(terms - top[..., None]).sum(-1)))


def by_fault(failures: Counts | int, passes: Counts | int) -> Floats:
    return log_sum(_terms(FAULT_RATES, FAULT_WEIGHTS, failures, passes))


def by_load(failures: Counts | int, passes: Counts | int) -> Floats:
    """Return the likelihood under a fault of load, taken to fail 9 times in 10. A lower rate would fit anything."""
    return np.asarray(failures * np.log(0.9) + passes * np.log(0.1))


def by_chance(failures: Counts | int, passes: int) -> Floats:
    return log_sum(_terms(CHANCE_RATES, CHANCE_WEIGHTS, failures, passes))


def fault_rate(failures: Counts | int, passes: Counts | int) -> Floats:
    return _mean(FAULT_RATES, _terms(FAULT_RATES, FAULT_WEIGHTS, failures, passes))


def chance_rate(failures: int, passes: int) -> float:
    return float(_mean(CHANCE_RATES, _terms(CHANCE_RATES, CHANCE_WEIGHTS, failures, passes)))


def probability(log_odds: float) -> float:
    return float(np.exp(-np.logaddexp(0, -log_odds)))
