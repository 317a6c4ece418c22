"""A lab with hidden faults, in the place of Ray, the guards and the cards. It runs on a clock of its own."""

import heapq
import itertools
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from orchestrator.model import events, orders
from orchestrator.model.cell import Measurement, Outcome, Rating, Trace
from orchestrator.model.device import Device, Inventory
from orchestrator.model.status import Status
from orchestrator.model.suite import Collected
from orchestrator.programs import hashes

ANSWER_S = 0.01
FAR_HOST = "d"  # its answers come late, when its partners in a job have gone on to the next
MAX_ORDERS = 20_000  # of one story. A scheduler that goes round in circles passes it
MAX_IDLE_S = 100
PROGRAM = "program.sh"
# It fails before its first sign of life; stops after three steps, once a cell; gives 30% of its rating; fades to that.
WORK_FAULTS = ("never_begins", "stops_short", "under_rating", "fades")
LEVELS = (1, 2, 3, 4, 5)
RATING = Rating(100, least_share=0.45)


class Killed(BaseException):
    """The driver dies where it stands."""


@dataclass(frozen=True)
class Fault:
    """It shows on one device, at `level` and above, and only under the conditions that are given."""

    device: str
    kind: str  # hang, crash, sickens, slow, odd, dead or bad_flash; one of WORK_FAULTS; or a test's skip or xfail
    level: int = 1
    only_there: bool = False  # a hole, which a search may step over
    workload: str = "load"
    full_load: bool = False
    least_iterations: int = 0
    firmware: str | None = None
    program: str | None = None  # its text

    def shows(self, point, iterations, firmware, program, at_full_load):
        level = int(point["level"])
        return (
            (level == self.level if self.only_there else level >= self.level)
            and point["workload"] == self.workload
            and iterations >= self.least_iterations
            and self.firmware in (None, firmware)
            and self.program in (None, program)
            and (at_full_load or not self.full_load)
        )


@dataclass
class Card:
    host: str
    firmware: str = "1.0"
    sick: bool = False
    owes_reset: bool = False
    holder: str | None = None  # the device whose guard has its lease
    running: orders.Launch | None = None
    began_s: float = 0
    was_just_reset: bool = False
    kept: Outcome | None = None
    kept_before: tuple = ()
    seen_firmware: str = "1.0"  # what the run has last been told


@dataclass
class Lab:
    folder: object
    cards: dict[str, Card]
    faults: list[Fault]
    has_digest: bool
    has_speed: bool
    has_rating: bool = False
    has_typo: bool = False  # the workload can't start anywhere, until a person mends that
    hang_together: tuple[str, ...] = ()  # a job of the workload `group` hangs where it has all these devices
    fails_once: str | None = None  # a sound device whose first attempt hangs by chance
    broken_level: str | None = None  # `prepare` fails for it
    prepared: dict = field(default_factory=dict)  # by host and key, the level that a folder holds
    cordoned: set[str] = field(default_factory=set)
    replaced: dict = field(default_factory=dict)  # by each card that was taken out, the faults that went with it
    defined_as: dict = field(default_factory=dict)  # by cell, the `env` of the workload at its last attempt
    starts_under_a_cordon: int = 0  # the guard ends each at once
    now_s: float = 0
    down: set[str] = field(default_factory=set)
    blocked: set[str] = field(default_factory=set)  # by a flash that failed
    busy_until_s: dict = field(default_factory=dict)  # by device, while another user has it
    last_flash: dict = field(default_factory=dict)
    launches: list[orders.Launch] = field(default_factory=list)
    ran_on: dict = field(default_factory=dict)  # by cell and attempt, its first member's firmware
    worked: set = field(default_factory=set)  # the cells of which some attempt did all its work
    finished: list = field(default_factory=list)  # the attempts that ran their course, by cell and number
    has_lost_a_host: bool = False
    connecting = frozenset()

    def __post_init__(self):
        self._due, self._serial, self._arrived, self._orders = [], itertools.count(), [], 0
        self._ordered_s, self._parts_at_work, self._was_unlucky = 0, Counter(), False

    # The clock, as the driver reads it.

    def monotonic(self):
        return self.now_s

    def __getattr__(self, name):
        if name in ("time", "strftime"):
            return getattr(time, name)
        raise AttributeError(name)

    def later(self, delay_s, action):
        heapq.heappush(self._due, (self.now_s + delay_s, next(self._serial), action))

    # The cluster, as the driver sees it.

    def open(self, settings):
        self._settings = settings
        return self

    def inventories(self, experiment, hosts):
        for host in hosts:
            listed = experiment.lab.hosts[host].devices
            devices = [
                Device(
                    d.id,
                    host,
                    d.board,
                    "shell",
                    firmware=self.cards[d.id].firmware,
                    cordon=self._cordons(host).get(d.id),
                )
                for d in listed
            ]
            down = events.Unreachable(host, "no route")
            yield (
                down
                if host in self.down
                else events.InventoryTaken(
                    Inventory(host, tuple(devices), collected=self._collect(experiment, devices))
                )
            )

    def _collect(self, experiment, devices):
        if not experiment.suites:
            return ()
        points = tuple(point for point in experiment.matrix_points() if point["workload"] == "load")
        tests = {f"{PROGRAM}::test_load[{level}]": {"level": str(level)} for level in LEVELS}
        files = hashes([str(self.folder / PROGRAM)])
        return (Collected("load", tuple(device.id for device in devices), points, tests, files=files),)

    def receive(self, timeout_s):
        assert self.now_s < self._ordered_s + MAX_IDLE_S, "the run stands still"
        ends_s = self.now_s + max(timeout_s, 1e-6)
        while not self._arrived and self._due and self._due[0][0] <= ends_s:
            self.now_s, _, action = heapq.heappop(self._due)
            action()
        self.now_s = self.now_s if self._arrived else ends_s
        arrived, self._arrived = self._arrived, []
        return arrived

    def send(self, order):
        self._orders, self._ordered_s = self._orders + 1, self.now_s
        assert self._orders < MAX_ORDERS, "the run does not end"
        card = self.cards[order.device]
        if isinstance(order, orders.Stop):
            self.later(ANSWER_S, lambda launch=card.running and card.order: self._stop(card, launch, order.reason))
        elif card.host in self.down:
            self._say(events.Lost(order.device, "no route"))
        elif answer := self._carry_out(order, card):
            self._say(answer)

    def close(self):
        """With the driver gone, each guard ends its attempt, keeps the outcome, and lets go."""
        for card in self.cards.values():
            for _ in range(2 if card.running and card.running.then else 0):  # quick tests that nobody hears of
                self._end(card.running)
            is_cut = self.now_s - card.began_s < 0.5 or (card.running and self._stands_by(card.running))
            self._end(card.running, stopped=bool(is_cut))
        for card in self.cards.values():
            card.holder = None
        self._due, self._arrived = [], []

    def enroll(self, inventory):
        pass

    def spare(self, device):
        pass

    def tidy(self):
        pass

    # What happens to it from outside.

    def lose(self, host):
        self.down.add(host)
        self.has_lost_a_host = True
        for name, card in self.cards.items():
            if card.host == host:
                if card.running:
                    self._say(events.Lost(name, "no route"))
                card.holder = card.running = None

    def cordon(self, device):
        self.cordoned.add(device)
        for card in self.cards.values():
            if card.running and device in (card.running.members or [card.running.device]):
                self._end(card.running, stopped=True, reason="cordoned")

    def kill_the_driver(self):
        raise Killed

    # Its guards.

    def _say(self, event):
        is_far = self.cards[event.device].host == FAR_HOST
        self.later(ANSWER_S * (20 if is_far else 1), lambda: self._arrived.append(event))

    def _carry_out(self, order, card):
        name = order.device
        if (
            not isinstance(
                order, orders.Acquire | orders.Flash | orders.Release | orders.Discard | orders.NoteQuarantine
            )
            and card.holder != name
        ):
            return events.Lost(name, "its actor is gone")  # with its host, which has come back since
        match order:
            case orders.Acquire() if self.cordoned.intersection(order.members or [name]):
                self._let_go(name)
                return events.Cordoned(name, self._cordons(card.host))
            case orders.NoteQuarantine():
                return events.Released(name)
            case orders.Flash() if self._cordons(card.host):
                return events.Refused(name, "it would disturb a card that is cordoned")
            case orders.Acquire() if card.host in self.blocked:
                return events.Refused(name, "a flash failed")
            case orders.Acquire() if self.now_s < self.busy_until_s.get(name, 0):
                return events.Busy(name, "another user")
            case orders.Acquire():
                for each in map(self.cards.get, order.members or [name]):
                    assert each.holder in (None, name), "two guards of one run want a card"
                    each.holder = name
                return events.Acquired(
                    name, card.firmware, self.last_flash.get(card.host), card.kept, kept_before=card.kept_before
                )
            case orders.Check() | orders.Reset():
                reset = isinstance(order, orders.Reset)
                card.was_just_reset |= reset
                card.sick, card.owes_reset = card.sick and not reset, card.owes_reset and not reset
                if card.sick or self._has(name, "dead"):
                    return events.Checked(name, "it does not answer", reset=reset)
                card.seen_firmware = card.firmware
                return events.Checked(name, None, card.firmware, reset=reset, owes_reset=card.owes_reset)
            case orders.Launch():
                card.order, card.kept_before = order, ()
                return self._start(order, card)
            case orders.Prepare() | orders.Discard():
                return self._prepare(order, card.host)
            case orders.Flash():
                return self._flash(order, card.host)
        self._let_go(name)
        card.kept, card.kept_before = None, ()
        return events.Released(name)

    def _let_go(self, name):
        for each in self.cards.values():
            each.holder = None if each.holder == name else each.holder

    def _cordons(self, host):
        return {name: "cordoned by a test" for name in self.cordoned if self.cards[name].host == host}

    def _prepare(self, order, host):
        in_use = {card.running.prepared for card in self.cards.values() if card.host == host and card.running}
        assert in_use.isdisjoint(order.unneeded), "a build is removed under its attempt"
        for key in order.unneeded:
            self.prepared.pop((host, key), None)
        if isinstance(order, orders.Prepare):
            if order.values["level"] == self.broken_level:
                return events.Prepared(order.device, "exit code 2")
            self.prepared[host, order.key] = order.values["level"]
        return events.Prepared(order.device)

    def _has(self, device, kind):
        return any((fault.device, fault.kind) == (device, kind) for fault in self.faults)

    def _flash(self, order, host):
        own = {name: card for name, card in self.cards.items() if card.host == host}
        assert not any(card.holder for card in own.values()), "a flash beside a lease"
        if any(self._has(name, "bad_flash") for name in own) and order.label == "1.0":
            self.blocked.add(host)
            return events.Flashed(order.device, order.label, "write error")
        for card in own.values():
            card.firmware = order.label
        self.last_flash[host] = events.LastFlash(self._settings.run_id, order.label, None)
        return events.Flashed(order.device, order.label)

    def _start(self, order, card):
        experiment = self._settings.experiment
        for each in map(self.cards.get, order.members or [order.device]):
            assert each.holder == order.device and not each.running, "an attempt on a card that is not free"
            assert not each.owes_reset, "an attempt on a card that needs a reset"
            assert each.was_just_reset or not experiment.resets_each_attempt, "an attempt with no reset before it"
            each.was_just_reset = False
        if experiment.prepare:
            assert self.prepared.get((card.host, order.prepared)) == order.point["level"], (
                "an attempt without its build"
            )
        self.launches.append(order)
        if self.cordoned.intersection(order.members or [order.device]):
            self.starts_under_a_cordon += 1
            self.later(0, lambda: self._end(order, stopped=True, reason="cordoned"))
        card.running, card.began_s, card.program = order, self.now_s, (self.folder / PROGRAM).read_text()
        card.hashes, card.ran_on = hashes([str(self.folder / PROGRAM)]), card.firmware
        key = order.cell_id, order.attempt
        self.ran_on.setdefault(key, card.firmware if card.firmware == card.seen_firmware else None)
        self._parts_at_work[key] += 1
        if not self._stands_by(order):
            self.later(0.2 if order.iterations < 100 else 1, lambda: self._end(order))

    def _stands_by(self, launch):
        is_first = not launch.gathering or launch.members == launch.gathering.members[0]
        return not is_first and self._settings.experiment.workloads[launch.point["workload"]].launch_first

    def _stop(self, card, launch, reason):
        if card.running and card.order is launch:
            is_done = self._stands_by(launch) and reason == orders.JOB_IS_OVER
            self._end(card.running, stopped=not is_done, reason=None if is_done else reason)

    def _end(self, launch, *, stopped=False, reason=None):
        if not launch or (card := self.cards[launch.device]).running is not launch:
            return
        members, card.running = launch.members or (launch.device,), None
        key = launch.cell_id, launch.attempt
        self._parts_at_work[key] -= not stopped
        self.finished += [] if self._parts_at_work[key] else [key]
        outcome = Outcome(
            launch.cell_id,
            launch.attempt,
            Status.INTERRUPTED,
            reason=reason,
            started_at=1 + card.began_s,
            ended_at=1 + self.now_s,
            iterations_done=launch.iterations // 2,
            program=card.hashes,
            worked_s=self.now_s - card.began_s,
        )
        if any(self.cards[name].sick for name in members):
            outcome = replace(outcome, status=Status.ERROR, reason="no device", exit_code=9)
        elif self.has_typo and launch.point["workload"] == "load":
            outcome = _before_any_life(outcome)
        elif not stopped:
            outcome = self._played(launch, card, members, outcome)
        card.kept = outcome
        if launch.then and outcome.status in (Status.PASSED, Status.UNSUPPORTED) and not card.sick:
            card.kept, card.kept_before = None, (*card.kept_before, (outcome, ""))
            self._say(events.WentOn(launch.device, outcome))
            self._start(replace(launch.then[0], then=launch.then[1:]), card)
        else:
            self._say(
                events.Ended(
                    launch.device, outcome, suite_goes_on=outcome.said_by_test, cordons=self._cordons(card.host)
                )
            )

    def _played(self, launch, card, members, outcome):
        at_work = {each.device for each in self.launches[-200:] if each.meeting == launch.meeting}
        full = len(at_work) > 1 and at_work >= self.loaders(card.host, launch)
        conditions = (launch.point, launch.iterations, card.ran_on, card.program, full)
        shown = {f.kind: f for f in self.faults if f.device in members and f.shows(*conditions)}
        in_job = {name for part in (launch.gathering.members if launch.gathering else [members]) for name in part}
        is_stuck = launch.point["workload"] == "group" and self.hang_together and in_job >= set(self.hang_together)
        is_unlucky = launch.device == self.fails_once and not self._was_unlucky
        self._was_unlucky |= is_unlucky
        if "hang" in shown or is_unlucky or (is_stuck and not self._stands_by(launch)):
            for name in members:
                self.cards[name].owes_reset = True
            return replace(outcome, status=Status.HUNG, reason="no progress", needs_reset=True)
        if crash := shown.get("crash"):
            chips = (members.index(crash.device),) if launch.members else ()
            return replace(outcome, status=Status.CRASHED, reason="exit code 1", exit_code=1, faulty_chips=chips)
        if "skip" in shown:
            return replace(outcome, status=Status.UNSUPPORTED, reason="skipped", said_by_test=True)
        if "xfail" in shown:
            return replace(outcome, status=Status.MISMATCH, expected_to_fail="xfail", said_by_test=True)
        if "never_begins" in shown:
            return _before_any_life(outcome)
        if sickens := shown.get("sickens"):
            self.cards[sickens.device].sick = True
        # A time grows with the length, so it ranks wrongly wherever lengths are pooled.
        seconds = launch.iterations * (2 if "slow" in shown else 1) * (3 if "strict" in card.program else 1)
        speeds = [Measurement("seconds", seconds, better="lower")] if self.has_speed else []
        if self.has_rating:
            speeds.append(Measurement("rate", 30 if "under_rating" in shown else 64, rating=RATING))
        is_short = "stops_short" in shown and launch.attempt == 1
        self.defined_as[launch.cell_id] = self._settings.experiment.workloads[launch.point["workload"]].env
        self.worked |= set() if is_short else {launch.cell_id}
        return replace(
            outcome,
            status=Status.PASSED,
            iterations_done=3 if is_short else launch.iterations,
            exit_code=0,
            measurements=tuple(speeds),
            traces=(Trace("rate", None, "higher", 64, 30, True, (64, 64, 64, 30), ()),) if "fades" in shown else (),
            digests=("wrong" if "odd" in shown else card.program,) if self.has_digest and not launch.members else (),
        )

    def loaders(self, host, launch):
        """The devices that the experiment asks to be at work at that point."""
        experiment = self._settings.experiment
        own = {"host": host, "repeat": str(launch.repeat), **launch.point}
        listed = experiment.lab.hosts[host].devices
        return {d.id for d in listed if not experiment.excludes(own | {"device": d.id, "board": d.board})}


def _before_any_life(outcome):
    said = {"reason": "exit code 2: no such option", "last_words": "no such option", "exit_code": 2}
    return replace(outcome, status=Status.CRASHED, iterations_done=None, began=False, **said)
