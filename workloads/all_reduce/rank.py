"""One rank's loop, and what it asks of a back end."""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import torch
import torch.distributed as dist

from .group import Group, Rank
from .post import Post
from .settings import WORD_BYTES, Settings
from .store import Client
from .words import Fault, Patterns

MAX_GROWTH = 16  # from one piece to the next, since the first few say little of the pace
NEVER = timedelta(days=20)  # torch needs a timeout. In milliseconds, this still fits 32 bits


@dataclass(frozen=True)
class Seat:
    """All that a rank is given."""

    rank: Rank
    group: Group
    settings: Settings
    iterations: int
    post: Post

    @property
    def words(self) -> int:
        return self.settings.size_bytes // WORD_BYTES

    def patterns(self) -> Patterns:
        return Patterns(self.rank.number, self.group.size)


class Piece(NamedTuple):
    busy_s: float  # the time spent in the collectives
    bad_share: Fault | None  # the first bad word in what this rank was about to contribute
    bad_sum: Fault | None


class Engine(ABC):
    backend: str  # as torch.distributed names it
    device: torch.device
    piece_s = 0.25

    @abstractmethod
    def run(self, iterations: range) -> Piece:
        """For each iteration, write this rank's share, read it back, sum it over the ranks, and check the sum."""


class Report(NamedTuple):
    """What each rank tells all others after a piece. They all decide from the same reports, and so alike."""

    busy_ns: int
    piece_ns: int
    is_wrong: int
    is_stopping: int
    is_due: int


def work(engine: Engine, seat: Seat) -> None:
    post, group = seat.post, seat.group
    post.tell("ready")
    with post.waiting():
        store = Client(group)
        store.meet("start", group.size)
        post.tell("met")
        dist.init_process_group(
            engine.backend, store=store, rank=seat.rank.number, world_size=group.size, timeout=NEVER
        )
    was_stopped = _loop(engine, seat)
    with post.waiting():
        store.part(group)
    post.tell("ended", was_stopped)


def _loop(engine: Engine, seat: Seat) -> bool:
    """Run the iterations in pieces, and return whether a request to stop, on any host, cut them short."""
    done, count, ends_s = 0, 1, math.inf  # the first iteration makes the connections, and is a piece by itself
    while True:
        began_s = time.monotonic()
        piece = engine.run(range(done, done + count))
        now_s = time.monotonic()
        if not done:
            ends_s = now_s + (seat.settings.duration_s or math.inf)
        done += count
        if (reports := _compare(engine, seat, piece, now_s - began_s, is_due=now_s >= ends_s)) is None:
            return False
        seat.post.tell("piece", done, count, sum(each.busy_ns for each in reports) / len(reports) / 1e9)
        if done >= seat.iterations or any(each.is_due for each in reports):
            return False
        if any(each.is_stopping for each in reports):
            return True
        fitting = int(count * engine.piece_s * 1e9) // max(1, *(each.piece_ns for each in reports))
        count = max(1, min(fitting, count * MAX_GROWTH, seat.iterations - done))


def _compare(engine: Engine, seat: Seat, piece: Piece, piece_s: float, *, is_due: bool) -> list[Report] | None:
    """Exchange reports on a piece. Return those of all ranks, or None if any rank has found a fault."""
    post, rank, is_wrong = seat.post, seat.rank, bool(piece.bad_share or piece.bad_sum)
    # Told before the exchange, which a faulty device may never finish.
    if fault := piece.bad_share:
        post.tell("wrong", f"{rank} gave wrong data: {fault.describe(seat.patterns().given(fault.iteration))}", True)
    elif fault := piece.bad_sum:
        post.tell("wrong", f"{rank} got a wrong sum: {fault.describe(seat.patterns().summed(fault.iteration))}", False)
    own = Report(int(piece.busy_s * 1e9), int(piece_s * 1e9), is_wrong, post.is_asked_to_stop, is_due)
    if (reports := _exchange(engine, seat, own)) is None:
        post.tell("wrong", f"{rank} got damaged reports from the other ranks", False)
        return None
    wrong = sum(each.is_wrong for each in reports)
    # Damage on the way reaches every rank behind it, so only a rank that is wrong alone is to blame.
    if wrong == 1 and not piece.bad_share and (fault := piece.bad_sum):
        text = fault.describe(seat.patterns().summed(fault.iteration))
        post.tell("wrong", f"{rank} alone got a wrong sum: {text}", True)
    return None if wrong else reports


def _exchange(engine: Engine, seat: Seat, own: Report) -> list[Report] | None:
    """Gather all ranks' reports, or return None if one arrives damaged.

    Reports cross the links that are under test, so each is sent together with its complement.
    """
    sent = torch.tensor([*own, *(~value for value in own)], dtype=torch.int64, device=engine.device)
    table = torch.empty(seat.group.size, len(sent), dtype=torch.int64, device=engine.device)
    with seat.post.waiting():
        dist.all_gather(list(table), sent)
        rows = table.tolist()
    reports = [Report(*row[: len(own)]) for row in rows]
    is_whole = all(row[len(own) :] == [~value for value in each] for row, each in zip(rows, reports, strict=True))
    return reports if is_whole else None
