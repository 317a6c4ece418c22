"""Compares each device's output with its peers'. Only that shows a device that is always wrong in the same way."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from orchestrator.model.cell import DIGESTS_KEPT, UP_TO, Cell, Digest, point_key

LEAST_SHARE = 0.8  # an attempt with less than this share of a peer's number of digests stopped short


@dataclass(frozen=True)
class OddOutput:
    cell: Cell
    digest: str | None  # the first digest that differs. This or `expected` is None if that output had ended
    expected: str | None
    peers: int  # how many devices agree on `expected`


class Doubt(Enum):
    NO_MAJORITY = auto()
    SILENT = auto()  # the cells gave no digest, though their peers did
    SHORT = auto()  # the cells gave far fewer digests than a peer
    OTHER_VERSIONS = auto()  # the output differs from all others, but those ran with other versions


@dataclass(frozen=True)
class Dispute:
    """Outputs that can't be called right or wrong."""

    doubt: Doubt
    cells: tuple[Cell, ...]
    outputs: int = 0  # how many distinct outputs there are


def compare_digests(digests: Iterable[Digest]) -> tuple[list[OddOutput], list[Dispute]]:
    groups: dict[object, dict[str, list[Digest]]] = defaultdict(lambda: defaultdict(list))
    for each in digests:  # a workload may take its seed from the repeat
        point = (each.cell.board, point_key(each.cell.point), each.cell.repeat, each.conditions)
        groups[point][each.versions].append(each)
    found = [each for group in groups.values() for peers in group.values() for each in _compare(peers)]
    found += (each for group in groups.values() for each in _without_peers(list(group.values())))
    return [each for each in found if isinstance(each, OddOutput)], [e for e in found if isinstance(e, Dispute)]


def _without_peers(by_versions: Sequence[Sequence[Digest]]) -> Iterator[Dispute]:
    """Yield a dispute for each device that has no peer with its versions, and agrees with no other device either."""
    for own in (own for own in by_versions if len({each.cell.owner for each in own}) == 1):
        others = [each for group in by_versions for each in group if each.cell.owner != own[0].cell.owner]
        if others and not any(next(_compare([*own, other]), None) is None for other in others):
            yield Dispute(Doubt.OTHER_VERSIONS, (own[0].cell,))


def _common_length(group: Sequence[Digest]) -> int | None:
    """Return how many digests of each attempt can be compared, or None to compare them all."""
    shortest = min(len(each.values) for each in group)
    if shortest == 1 and all(each.constant for each in group if len(each.values) == 1):
        return None  # those attempts kept repeating one value, so a peer's second value is a difference
    if shortest <= DIGESTS_KEPT:
        return shortest
    ends_alike = len({each.values[shortest - 1].partition(UP_TO)[2] for each in group}) == 1
    return shortest if ends_alike else shortest - 1


def _compare(group: Sequence[Digest]) -> Iterator[OddOutput | Dispute]:
    given = {each.cell.id for each in group if each.values}
    if given and (silent := {each.cell.id: each.cell for each in group if each.cell.id not in given}):
        yield Dispute(Doubt.SILENT, tuple(silent.values()))
    if not (group := [each for each in group if each.values]):
        return
    end, longest = _common_length(group), max(len(each.values) for each in group)
    # Unless a `duration` ended them, one with far fewer digests has not done its work, even if those few are right.
    is_fixed = end is not None and not group[0].timed
    if short := {e.cell.id: e.cell for e in group if is_fixed and len(e.values) < LEAST_SHARE * longest}:
        yield Dispute(Doubt.SHORT, tuple(short.values()))
    cells = {each.cell.id: each.cell for each in group}  # one a device, however often it ran
    outputs: dict[str, dict[tuple[str, ...], None]] = defaultdict(dict)
    for each in group:
        outputs[each.cell.id][each.values[:end]] = None
    distinct = dict.fromkeys(values for own in outputs.values() for values in own)
    if len(distinct) == 1:
        return
    votes = {values: sum(list(own) == [values] for own in outputs.values()) for values in distinct}
    usual = max(votes, key=votes.__getitem__)
    if votes[usual] < 2 or 2 * votes[usual] <= len(cells):
        yield Dispute(Doubt.NO_MAJORITY, tuple(cells.values()), len(distinct))
        return
    for cell_id, own in outputs.items():
        if odd := next((values for values in own if values != usual), None):
            pairs = itertools.zip_longest(odd, usual)
            yield OddOutput(cells[cell_id], *next((a, b) for a, b in pairs if a != b), votes[usual])
