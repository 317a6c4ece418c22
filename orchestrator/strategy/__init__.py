"""Decides what to run next, from the history alone. Each strategy is a class that follows `base.Strategy`."""

from orchestrator.results.history import History
from orchestrator.strategy.agenda import Agenda
from orchestrator.strategy.base import Strategy, Write
from orchestrator.strategy.bisection import Bisection, BuildInferences
from orchestrator.strategy.edge.strategy import EdgeSearch
from orchestrator.strategy.exhaustive import Exhaustive
from orchestrator.strategy.isolate.strategy import Isolation
from orchestrator.strategy.scout import Scout


def strategies_for(agenda: Agenda, write: Write, *, short_of_time: bool = False) -> list[Strategy]:
    """Return the run's strategies in the order in which they are asked. Cells that `rerun` names come first."""
    history, experiment = agenda.history, agenda.history.created.experiment
    first: list[Strategy] = [Exhaustive(history, agenda.owes_again)] if agenda.again else []
    if experiment.isolate and agenda.again is None:
        first.append(Isolation(history, write, agenda.owes_verdict))
    sampler = [agenda.sampler] if agenda.sampler else []
    if experiment.only_bisects:
        return [*first, *sampler, _inferring(agenda, write)]
    if experiment.search:
        return [*first, Scout(agenda), EdgeSearch(history, write, agenda.may_try, coarse_first=short_of_time), *sampler]
    return [*first, Scout(agenda), *sampler, Exhaustive(history, agenda.owes_verdict)]


def settle_inferences(history: History, write: Write) -> None:
    """Update the journal's inferences to match its attempts."""
    _inferring(Agenda(history), write).settle()


def _inferring(agenda: Agenda, write: Write) -> Strategy:
    if agenda.history.created.experiment.only_bisects and isinstance(agenda.sampler, Bisection):
        return BuildInferences(agenda.history, agenda.sampler.lines, write)
    return EdgeSearch(agenda.history, write)
