"""Draws an experiment, its lab's faults and what people do to it, and plays that through gridsoak's real verbs."""

import contextlib
import itertools
import json
import random
import shlex
from unittest import mock

from orchestrator.api import amend, drive, extension
from orchestrator.api import lab as lab_api
from orchestrator.cluster.contact import Contact
from orchestrator.judge.assess import assess
from orchestrator.model.errors import InputError
from orchestrator.results import live
from orchestrator.results.recorder import Recorder
from orchestrator.results.run import open_run
from orchestrator.sweep import loop
from tests.truth.lab import LEVELS, PROGRAM, WORK_FAULTS, Card, Fault, Killed, Lab

VERBS = ("resume", "rerun", "extend", "extend", "void", "reflash", "edit")
MISHAPS = (None, None, None, "kill", "stop", "stop a device", "lose a host", "reflash", "edit")


class Story:
    def __init__(self, seed, folder, remote=None):
        self.rng, self.folder, self.run = random.Random(seed), folder, folder / "run"
        self.launches_in_vain, self.verdicts_in_vain = [], []  # of a first driver whose workload had a typo
        self.under_a_cordon = None  # the devices, and the findings of the driver that met it
        self.told = []  # what has happened, for a failure's message
        self.file, self.options = self._draw_experiment()
        if remote is None:
            remote = seed % 3 == 0
        for name, host in self.file["lab"]["hosts"].items() if remote else ():
            host["ssh"] = name  # the driver then can't know that its hosts share their files
        cards = {f"{host}{n}": Card(host) for host in self.file["lab"]["hosts"] for n in range(1, 5)}
        faults = self._draw_faults()
        has_speed = self._maybe(0.25) or any(fault.kind == "slow" for fault in faults)
        self.lab = Lab(folder, cards, faults, "digest" in self.file["workloads"]["load"], has_speed)
        self._draw_work_faults(random.Random(f"work {seed}"))
        self._draw_suite(random.Random(f"suite {seed}"))
        self._draw_group(random.Random(f"group {seed}"))
        self._draw_chance(random.Random(f"chance {seed}"))
        self._chores = random.Random(f"chores {seed}")
        self.chore = self._chores.choice(["redefine", "replace", "cordon", *[None] * 7])
        self.seen_program = "echo lenient"  # as the last driver found it
        self.edit(self.seen_program)

    @property
    def devices(self):
        return [device["id"] for host in self.file["lab"]["hosts"].values() for device in host["devices"]]

    def _maybe(self, share):
        return self.rng.random() < share

    def _draw_experiment(self):
        rng, maybe = self.rng, self._maybe
        sizes = rng.choice([{"a": 1}, {"a": 2}, {"a": 3}, {"a": 2, "b": 1}, {"a": 2, "b": 2}, {"a": 3, "b": 1}])
        commands = {"flash": ["flash"], "reset": ["reset"]}
        hosts = {
            host: {"backend": "shell", "commands": commands, "devices": [_device(host, n + 1) for n in range(size)]}
            for host, size in sizes.items()
        }
        command = ["sh", PROGRAM, "{level}", "{iterations}"]
        file = {
            "lab": {"hosts": hosts},
            "matrix": {"workload": ["load"], "level": list(LEVELS[: rng.choice([1, 2, 4])])},
            "workloads": {"load": {"command": command}, "job": {"command": command, "per": "host"}},
            "iterations": 100,
            "timeouts": {"lost": "20s", "together": "3s", "total": "1h"},
            "fails_when": {"level": "high"},
            "repeats": rng.choice([1, 1, 1, 2]),
        }
        self.file, options = file, {"flash": maybe(0.7)}
        file["search"] = len(file["matrix"]["level"]) > 1 and maybe(0.4)
        if maybe(0.3):
            file["together"] = True
        elif maybe(0.2):
            file["matrix"]["together"] = ["false", "true"]
        if maybe(0.3):
            file["matrix"]["workload"].append("job")
        if maybe(0.25):
            file["matrix"]["firmware"] = ["1.0", "2.0"]
            hosts["a"] |= {"restore": "1.0"} if maybe(0.5) else {}
        if maybe(0.3):
            file["workloads"]["load"]["digest"] = "sum (.*)"
        if maybe(0.25) and self.devices[1:]:
            file["exclude"] = [{"device": rng.choice(self.devices), **rng.choice([{}, {"level": 1}])}]
        if maybe(0.25):
            file["known"] = [{"device": rng.choice(self.devices), "level": rng.choice(file["matrix"]["level"])}]
        options |= {"budget": rng.choice([1, 3])} if maybe(0.15) else {}
        options |= {"max_failures": 1} if maybe(0.1) else {}
        options |= {"fail_on": "suspect"} if maybe(0.1) else {}
        return file, options

    def _draw_faults(self):
        rng, file, faults = self.rng, self.file, []
        if len(self.devices) >= 3 and "exclude" not in file and self._maybe(0.25):  # these take peers to show
            return [Fault(rng.choice(self.devices), "odd" if "digest" in file["workloads"]["load"] else "slow")]
        conditions = [
            {},
            {"only_there": True},
            {"full_load": True},
            {"full_load": True, "least_iterations": 100},
            {"least_iterations": 200},
            {"firmware": "2.0"},
            {"program": "echo strict"},
            {"workload": "job"},
        ]
        if file.get("together") or "together" in file["matrix"]:
            conditions += [{"full_load": True}] * 4
        for device in rng.sample(self.devices, min(len(self.devices), rng.choice([0, 1, 1, 1, 2]))):
            kind = rng.choice(["hang", "hang", "crash", "crash", "sickens", "dead", "bad_flash"])
            faults.append(Fault(device, kind, rng.choice(LEVELS[:3]), **rng.choice(conditions)))
        return faults

    def _draw_work_faults(self, rng):
        lab, kind = self.lab, rng.choice([*WORK_FAULTS, "typo", "pair", *[None] * 14])
        if kind == "typo":
            lab.has_typo = True
        elif kind == "pair" and len(self.devices) > 1 and "exclude" not in self.file:
            lab.has_speed, lab.faults = True, [Fault(each, "slow") for each in self.devices[1:]]  # or a bad majority
        elif kind in WORK_FAULTS:
            lab.has_rating = kind in ("under_rating", "fades")
            chosen = self.devices if lab.has_rating and rng.random() < 0.3 else [rng.choice(self.devices)]
            lab.faults = [Fault(each, kind, 1 if lab.has_rating else rng.choice(LEVELS[:2])) for each in chosen]

    def _draw_suite(self, rng):
        """The load may be a pytest suite with a test for each level, and any load may be spread."""
        file, lab = self.file, self.lab
        if rng.random() < 0.3:
            load = file["workloads"]["load"]
            del load["command"]
            load |= {"pytest": [PROGRAM, "--iterations={iterations}"], "axes": {"level": r"\d"}}
            if not lab.faults and not lab.has_typo and rng.random() < 0.6:
                kind, level = rng.choice(["skip", "xfail"]), rng.choice(LEVELS[:2])
                chosen = self.devices if rng.random() < 0.6 else [rng.choice(self.devices)]
                lab.faults = [Fault(each, kind, level, only_there=True) for each in chosen]
        may_spread = not (file["search"] or file.get("together") or "together" in file["matrix"])
        needs_peers = any(fault.kind in ("slow", "odd", "stops_short", "never_begins") for fault in lab.faults)
        file["spread"] = may_spread and not needs_peers and rng.random() > 0.7

    def _draw_group(self, rng):
        """A job of pairs, of a host or of the lab, with some members that can't work together. Or `isolate` alone."""
        file, lab, hosts = self.file, self.lab, self.file["lab"]["hosts"]
        if file["spread"] or len(file["matrix"]["level"]) > 2 or rng.random() > 0.3:
            return
        file["isolate"] = rng.random() < 0.6
        if not (per := rng.choice(["host", "device_pair", "host_pair", "lab", "lab", None])):
            return
        file["workloads"]["group"] = {"command": ["sh", PROGRAM, "{level}", "{iterations}"], "per": per}
        file["matrix"]["workload"].append("group")
        if per in ("host", "device_pair"):
            hosts["a"]["devices"] = [_device("a", n + 1) for n in range(4)]
            members = ["a1", "a2", "a3", "a4"]
        else:
            for name in "bcd":
                hosts.setdefault(
                    name, hosts["a"] | {"devices": [_device(name, 1)]} | ({"ssh": name} if "ssh" in hosts["a"] else {})
                )
                lab.cards |= {f"{name}{n}": Card(name) for n in range(1, 5)}
            file["workloads"]["group"]["launch"] = rng.choice(["all", "all", "first"])
            members = ["a1", "b1", "c1", "d1"]
        lab.hang_together = tuple(rng.sample(members, rng.choice([0, 1, 1, 2, 2, 2 if "pair" in per else 3])))

    def _draw_chance(self, rng):
        """A rate to prove; or levels that are builds, of which one may not compile, and which a search bisects."""
        file, lab, draw = self.file, self.lab, rng.random()
        is_suite = "pytest" in file["workloads"]["load"]
        if draw < 0.2 and not (file["search"] or file["spread"] or file.get("isolate") or "group" in file["workloads"]):
            file["prove"] = rng.choice(["1 in 3 attempts", "1 in 3 resets", "1 in 3s"])
            if not (lab.faults or lab.has_typo or lab.hang_together) and rng.random() < 0.7:
                lab.fails_once = rng.choice(self.devices)
        elif draw > 0.6 and not is_suite and (file["search"] or draw > 0.9):
            file["prepare"] = ["build", "{level}", "{prepared}"]
            lab.broken_level = rng.choice([None, None, None, "1", "2", "3"])

    @contextlib.contextmanager
    def in_the_lab(self):
        """Only the cluster and the clock are replaced. Tables and the page are left for whoever reads the run."""
        lab = self.lab

        def first_contact(settings, cluster, hosts, notice, planned=()):
            return Contact(cluster, list(lab.inventories(settings.experiment, hosts)), [])

        def take_inventory(experiment, address, select):
            found = list(lab.inventories(experiment, experiment.lab.hosts))
            for card in (card for card in lab.cards.values() if card.host not in lab.down):
                card.seen_firmware = card.firmware
            return experiment, found

        with (
            mock.patch.object(lab_api, "Cluster", lab.open),
            mock.patch.object(extension, "take_inventory", take_inventory),
            mock.patch.multiple(drive, first_contact=first_contact, time=lab, _finish=lambda *_, **__: None),
            mock.patch.object(amend, "publish", lambda *_: None),
            mock.patch.object(loop, "time", lab),
            mock.patch.multiple(Recorder, _repeat=lambda *_: None, _refresh=lambda _: 0, _flush_telemetry=lambda _: 0),
        ):
            yield

    def play(self):
        """Left to chance alone, a story would seldom come to the conditions that its faults need."""
        faults = [fault for fault in self.lab.faults if self._maybe(0.7)]
        for fault in (fault for fault in faults if fault.full_load):
            card = self.lab.cards[fault.device]
            if neighbours := [d for d in self.devices if self.lab.cards[d].host == card.host and d != fault.device]:
                self.lab.busy_until_s[neighbours[0]] = 10
        if self.chore == "cordon":
            device = self._chores.choice(self.devices)
            self.lab.later(self._chores.uniform(0, 3), lambda: self.lab.cordon(device))
            self.lab.cordoned |= {device} if self._chores.random() < 0.4 else set()
        self._drive(drive.run, self._written(), self.run, **self.options)
        if self.lab.cordoned:
            self.under_a_cordon, self.lab.cordoned = (self.lab.cordoned, assess(open_run(self.run))), set()
        if self.lab.has_typo:
            self.launches_in_vain, self.lab.has_typo = list(self.lab.launches), False
            self.verdicts_in_vain = assess(open_run(self.run)).devices
        for fault in faults:
            if fault.firmware:
                self._reflash(fault.device)
                self._extend()
            elif fault.program:
                self._edit()
                self._resume()
        for _ in range(self.rng.choice([0, 1, 1, 2, 3])):
            getattr(self, f"_{self.rng.choice(VERBS)}")()
        if self.chore:
            self.told.append(self.chore)
            gone = {"redefine": self._redefine, "replace": self._replace}.get(self.chore, list)()
            self._drive(drive.extend, self.run, self._written(), flash=self.options["flash"], replaced=gone or ())

    def follow(self, advice):
        """A command as a report printed it, on a lab that stays up."""
        _, verb, _, *flags = shlex.split(advice)
        values = dict(itertools.pairwise(flags))
        options = {"flash": "--flash" in flags, "fail_on": values.get("--fail-on", "slow")}
        self._drive(getattr(drive, verb), self.run, mishaps=False, **options)

    def edit(self, text):
        (self.folder / PROGRAM).write_text(text)

    def _written(self):
        (path := self.folder / "experiment.yaml").write_text(json.dumps(self.file))
        return path

    def _drive(self, verb, *arguments, mishaps=True, **options):
        mishap, after_s = self.rng.choice(MISHAPS) if mishaps else None, self.rng.uniform(0, 4)
        self.told.append((verb.__name__, options, mishap, round(after_s, 2)))
        if mishap:
            self.lab.later(after_s, lambda: self._befall(mishap))
        program = (self.folder / PROGRAM).read_text()
        with contextlib.suppress(Killed):
            verb(*arguments, **options)
        self.seen_program = program
        self.lab.close()
        self.lab.down.clear()

    def _befall(self, mishap):
        lab, device = self.lab, self.rng.choice(self.devices)
        match mishap:
            case "kill":
                lab.kill_the_driver()
            case "stop" | "stop a device":
                live.request_stop(self.run, live.StopRequest(device if "device" in mishap else None, self._maybe(0.5)))
            case "lose a host":
                lab.lose(host := lab.cards[device].host)
                lab.later(self.rng.choice([1, 8, 60]), lambda: lab.down.discard(host))
            case "reflash":
                self._reflash()
            case "edit":
                self._edit()

    def _resume(self):
        self._drive(drive.resume, self.run, flash=self.options["flash"])

    def _rerun(self):
        chosen = self.rng.choice([{}, {"status": "any", "select": self.rng.choice(self.devices)}, {"times": 2}])
        with contextlib.suppress(InputError):  # that device has no cell
            self._drive(drive.rerun, self.run, flash=self.options["flash"], **chosen)

    def _extend(self):
        file, matrix = self.file, self.file["matrix"]
        self.told.append(growth := self.rng.choice(["level", "repeats", "iterations", "device", "firmware", None]))
        if growth == "level":
            matrix["level"] = list(LEVELS[: len(matrix["level"]) + 1])
        elif growth == "repeats":
            file["repeats"] = 2
        elif growth == "iterations":
            file["iterations"] *= 2
        elif growth == "device" and len(devices := file["lab"]["hosts"]["a"]["devices"]) < 4:
            devices.append(_device("a", len(devices) + 1))
        elif growth == "firmware":
            matrix["firmware"] = ["1.0", "2.0"]
        self._drive(drive.extend, self.run, self._written(), flash=self.options["flash"])

    def _redefine(self):
        self.file["workloads"]["load"]["env"] = {"MENDED": "yes"}
        if not self.file["spread"] and self._chores.random() < 0.5:  # which changes the shape of its cells
            self.file["together"] = not self.file.get("together")

    def _replace(self):
        """A faulty card, where there is one that the file does not name."""
        lab, named = self.lab, json.dumps([self.file.get("exclude"), self.file.get("known")])
        faulty = [*(fault.device for fault in lab.faults if fault.kind != "bad_flash"), *lab.hang_together]
        if not (old := next((each for each in (*faulty, *self.devices) if each not in named), None)):
            return []
        self.failing_when_replaced = {m.device for m in assess(open_run(self.run)).devices if m.verdict == "fail"}
        host = lab.cards[old].host
        listed = self.file["lab"]["hosts"][host]["devices"]
        listed[listed.index({"id": old, "board": "n1"})] = _device(host, 9)
        lab.cards[f"{host}9"] = Card(host, lab.cards[old].firmware)
        lab.replaced[old] = [fault for fault in lab.faults if fault.device == old]
        lab.faults = [fault for fault in lab.faults if fault.device != old]
        return [old]

    def _void(self):
        self.told.append(("void", select := self.rng.choice([*self.devices, "level=1"])))
        with contextlib.suppress(InputError):  # those cells have no attempt
            amend.void(self.run, select, "a loose cable", undo=False)

    def _reflash(self, device=None):
        if "firmware" not in self.file["matrix"]:
            self.told.append(("reflash", device := device or self.rng.choice(self.devices)))
            self.lab.cards[device].firmware = "2.0"

    def _edit(self):
        self.told.append("edit")
        self.edit("echo strict")


def _device(host, number):
    return {"id": f"{host}{number}", "board": "n1"}
