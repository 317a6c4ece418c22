"""The actor's end of a guard, with the test in the guard's place."""

import os
import select
import threading
import time
from dataclasses import replace
from multiprocessing.connection import Pipe

import pytest

from orchestrator.host import client
from orchestrator.model.cell import Outcome
from orchestrator.model.events import Progress
from orchestrator.model.status import Status

HOUR_S = 3600


@pytest.fixture
def ends():
    actor = client.GuardClient.__new__(client.GuardClient)
    (actor._connection, guard), actor._wake_fd, actor._failure = Pipe(), os.eventfd(0), None
    actor._done = None
    yield actor, guard
    actor.close()
    guard.close()


def test_progress_becomes_one_event_and_a_failure_ends_the_wait_once(ends):
    actor, guard = ends
    hang = Outcome("c", 1, Status.HUNG)
    guard.send(Progress("d", "c", 1, 5, log_tail="tail", samples=("a",)))
    guard.send(Progress("d", "c", 1, 9, hang, samples=("b",)))
    assert actor.exchange(None, HOUR_S) == [Progress("d", "c", 1, 9, hang, "tail", ("a", "b"))]
    guard.send(Progress("d", "c", 1, 9, hang))
    guard.send("the answer")
    assert actor.exchange(None, HOUR_S)[1:] == ["the answer"]


@pytest.mark.parametrize("news", [{"done": 6}, {"log_tail": "tail"}, {"samples": ("a",)}], ids=str)
def test_progress_that_says_nothing_new_is_held_back_until_there_is_news(ends, news):
    actor, guard = ends
    guard.send(known := Progress("d", "c", 1, 5))
    assert actor.exchange(None, 0, HOUR_S) == [known]
    guard.send(known)
    threading.Timer(0.1, guard.send, [replace(known, **news)]).start()
    assert actor.exchange(None, 0, HOUR_S) == [replace(known, **news)]


def test_a_stop_does_not_wait_for_a_long_poll(ends):
    threading.Timer(0.1, ends[0].wake).start()
    assert ends[0].exchange(None, HOUR_S) == []


def test_an_actor_that_is_held_up_past_its_deadline_returns(ends, monkeypatch):
    real = select.select
    monkeypatch.setattr(select, "select", lambda *arguments: time.sleep(0.4) or real(*arguments[:3], 0))
    assert ends[0].exchange(None, 0.3) == []
