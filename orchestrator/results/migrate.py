"""Brings a journal of format 1 up to today's, line by line, as it is read. Nothing on disk is changed.

A run of format 1 that was resumed also has lines of later formats, which pass through unchanged. All other
code can assume that every record is in today's format.
"""

import os
import re
from typing import Any

from orchestrator.model.cell import DIGESTS_KEPT, UP_TO
from orchestrator.model.columns import RESERVED
from orchestrator.model.experiment import TRUTH
from orchestrator.model.scripts import program_positions

Fields = dict[str, Any]  # the fields of one line, as JSON has them
RENAMED = "axis_"  # the prefix for an axis whose name gridsoak has since reserved
# In format 1, only these words tell a fault of the set-up from a sick device.
_NOT_CHECKED = re.compile(
    r"command not found|cannot start|has no value on|exit code 12[67]|gridsoak itself|[Pp]ermission"
)
_SHORTFALLS = {
    "ended_early": "exit code 0, but it ended after {}, long before its duration",
    "chip_stopped": "exit code 0, but chip {} stopped far behind another",
    "chips_unseen": "it ended well, but its output named {} chips",
}


class FromFormat1:
    def __init__(self) -> None:
        self._renamed: dict[str, str] = {}  # the new names of axes, by their old names
        self._jobs: set[str] = set()  # the workloads that are jobs
        self._device_of: dict[str, str] = {}  # by cell id
        self._needs_reset: set[str] = set()  # devices

    def lines(self, line: Fields) -> list[Fields]:
        """Return the line in today's format. A run's first line is followed by one with the programs it began with."""
        match line["record"]:
            case "RunCreated":
                self._experiment(line["experiment"])
                if line.get("selection"):
                    line["selection"] = re.sub(r"\w+(?=\s*!?=)", lambda m: self._name(m[0]), line["selection"])
                return [line, {"record": "ProgramsFound", "at": line["at"], "programs": _programs(line)}]
            case "RunExtended":
                self._experiment(line["experiment"])
                for plan in line["plans"]:
                    self._plan(plan)
            case "HostPlanned":
                self._plan(line)
            case "AttemptEnded":
                self._attempt_ended(line["outcome"])
            case "DeviceChecked":
                self._checked(line)
            case "DeviceQuarantined":
                line.setdefault("sick", not _NOT_CHECKED.search(line["reason"]))
        return [line]

    def _name(self, axis: str) -> str:
        return self._renamed.get(axis, axis)

    def _with_new_names(self, by_axis: Fields) -> Fields:
        return {self._name(axis): value for axis, value in by_axis.items()}

    def _experiment(self, experiment: Fields) -> None:
        axes, workloads = experiment["axes"], experiment["workloads"].values()
        self._jobs = {
            workload["name"] for workload in workloads if workload.get("per_host") or workload.get("per") == "host"
        }
        for workload in workloads:
            workload.setdefault("per", "host" if workload.get("per_host") else "device")
        if "secrets" in experiment and "together_axis" not in experiment:
            return
        # An axis called `together` was the user's own, unless this flag said otherwise.
        ours = experiment.get("together_axis") and all(value.casefold() in TRUTH for value in axes["together"])
        taken = RESERVED | {"out"} | (set() if ours else {"together"})
        self._renamed = {axis: RENAMED + axis for axis in axes if axis in taken}
        for key in ("axes", "fails_when"):
            experiment[key] = self._with_new_names(experiment.get(key, {}))
        experiment["exclude"] = list(map(self._with_new_names, experiment["exclude"]))
        experiment["frontier"] = experiment.get("frontier") and self._name(experiment["frontier"])
        for entry in experiment.get("known", ()):
            entry["where"] = self._with_new_names(entry["where"])
        for workload in workloads:
            workload["aliases"] = self._renamed
            workload["takes_iterations"] = bool(workload.get("takes_iterations") or workload["builtin"])

    def _plan(self, plan: Fields) -> None:
        devices = plan["inventory"]["devices"]
        for device in (*devices, *plan["inventory"].get("left_out", ())):
            _add_parts(device)
        self._device_of |= {row[0]: device for device, rows in plan["cells"].items() for row in rows}
        if "jobs" in plan:
            return
        plan["points"] = points = list(map(self._with_new_names, plan["points"]))
        # In format 1, a host's job was stored as a cell of one device, though it ran on all of them.
        jobs = [row for rows in plan["cells"].values() for row in rows if points[row[1]]["workload"] in self._jobs]
        for device, rows in plan["cells"].items() if jobs else ():
            plan["cells"][device] = [row for row in rows if points[row[1]]["workload"] not in self._jobs]
        plan["jobs"] = [([device["id"] for device in devices], jobs)] if jobs else []

    def _attempt_ended(self, outcome: Fields) -> None:
        device = self._device_of.get(outcome["cell_id"], "")
        (self._needs_reset.add if outcome.get("needs_reset") else self._needs_reset.discard)(device)
        _with_shortfall(outcome)
        if len(digests := outcome.get("digests", [])) > DIGESTS_KEPT:  # the last is one hash of all the rest
            digests[-1] += f"{UP_TO}{outcome.get('iterations_done')}"
        if said := re.search(r"(?:^|; )(`after` failed .*)", outcome.get("reason") or ""):
            outcome.setdefault("after_failed", said[1])

    def _checked(self, check: Fields) -> None:
        if check.get("reset") and not check.get("fault"):
            self._needs_reset.discard(check["device"])
        if check.get("owes_reset") is None:
            check["owes_reset"] = check["device"] in self._needs_reset


def _with_shortfall(outcome: Fields) -> None:
    """Turn a pass that had not done its work into an error. Format 1 only noted that among its pattern problems."""
    problems = outcome.get("pattern_problems", [])
    for each in [each for each in problems if each["problem"] in _SHORTFALLS]:
        problems.remove(each)
        if outcome["status"] == "passed":
            outcome |= {"status": "error", "reason": _SHORTFALLS[each["problem"]].format(each.get("example", ""))}


def _programs(created: Fields) -> dict[str, dict[str, str]]:
    """Return each workload's program files with their hashes. Format 1 hashed them once, when the run began."""
    hashes, programs = created.get("file_hashes", {}), {}
    for name, workload in created["experiment"]["workloads"].items():
        command, file = workload["command"], workload["file"]
        named = [(command["folder"], command["argv"][i]) for i in program_positions(command["argv"])] if command else []
        paths = (
            os.path.normpath(os.path.join(*each)) for each in ([(file["folder"], file["text"])] if file else named)
        )
        programs[name] = {path: hashes[path] for path in paths if path in hashes}
    return programs


def _add_parts(device: Fields) -> None:
    """Fill in the `parts` of a Tenstorrent device, whose cards early runs stored only as text."""
    if device["backend"] == "tenstorrent" and not device.get("parts"):
        rows = [text.split() for name, text in device["details"].items() if name.startswith("card ")]
        device["parts"] = [
            {"id": id_, "board": board, "chips": chips, "addresses": at} for id_, board, chips, *at in rows
        ]
