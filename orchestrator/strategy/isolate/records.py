"""What the search for a culprit is told, and what it answers."""

from typing import NamedTuple


class Trial(NamedTuple):
    """One job, and how it ended.

    The trials of one round ran side by side, except in round 0: that holds the user's own jobs, and nothing is known
    of what ran beside them.
    """

    members: frozenset[str]
    failed: bool
    round: int
    named: frozenset[str] = frozenset()
    """Members that the job itself named as wrong or standing still. That is strong evidence, but not certain."""


class Limits(NamedTuple):
    """The jobs that may be asked for."""

    smallest: int = 2
    largest: int | None = None
    side_by_side: bool = True


class Culprit(NamedTuple):
    members: tuple[str, ...]
    """One member, the two ends of a link, or a set that fails only together."""
    confidence: float
    trials: tuple[int, ...]
    """The indices of the failed trials that it explains."""


class Conclusion(NamedTuple):
    culprits: tuple[Culprit, ...]
    cleared: frozenset[str]
    """Members that were shown to be sound."""
    by_chance: tuple[int, ...]
    """The indices of the failed trials that are put down to chance."""
    chance_rate: float
    doubt: str | None
    """Why no conclusion can be drawn, or not yet."""
    next_round: tuple[tuple[str, ...], ...]
    """The jobs to run next, which share no member. Empty once the search is done or has given up."""
