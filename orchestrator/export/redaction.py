"""An excerpt of a run's findings, with other machines and secrets taken out before any format is made of it."""

import os
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from typing import Any, TypeVar

import pandas as pd

from orchestrator.analysis.axes import by_member
from orchestrator.analysis.outliers import Verdict
from orchestrator.export.names import OtherNames
from orchestrator.judge.excerpt import Choice
from orchestrator.judge.findings import Findings
from orchestrator.model import columns
from orchestrator.model.finding import Finding, Kind, Severity
from orchestrator.model.secrecy import Secrets
from orchestrator.model.status import Status
from orchestrator.results.history import History
from orchestrator.results.run import Run

T = TypeVar("T")
UNSAID = "what the job printed is left out, since other machines took part"
# The columns and fields that hold nothing but names of machines.
_NAMING = {"host", "hosts", "device", "devices", "members", "job_name", "beside_devices", "faulty_members"}
_NAMING |= {"a", "b", "pairs", "cell_ids"}  # of a matrix of pairs
_QUOTING = (Kind.NEVER_BEGAN, Kind.AFTER_FAILED, Kind.PATTERN)  # their texts have lines from any of their machines
_OWN_WORDS = {
    *(columns.CELL | columns.CELLS | columns.ATTEMPTS | columns.METRICS | columns.DEVICES | columns.TRACES),
    *(*Status, *Kind, *Severity, *Verdict, "pass", "lab", "link", "set", "higher", "lower", "none", "low", "high"),
    *("median", "mean", "best", "baseline", "floor", "rating", "healthy", "faulty", "logs", "a", "name", "test"),
}


class Redaction:
    def __init__(self, history: History, run: Run, whole: Findings, choice: Choice, with_job_output: bool) -> None:
        """Prepare to redact for the chosen hosts. `run` must be the whole run, with its trials."""
        experiment, own = run.experiment, run.devices[run.devices["host"].isin(choice.hosts)]
        words = [*_OWN_WORDS, *experiment.axes, *experiment.workloads, *run.metrics["metric"].unique()]
        versions = [*experiment.firmware, *own["versions"].dropna(), *run.attempts["versions"].dropna().unique()]
        versions += [*own["firmware"].dropna(), *run.cells["firmware"].dropna().unique()]
        self.names = OtherNames(history, choice.hosts, [*words, *own["board"].dropna()], versions)
        self.secrets = Secrets(experiment, os.environ)
        rows = by_member(run.cells[["cell_id", "device", "members"]])
        # The jobs that other machines took part in. Their output may name those in ways that the run does not know.
        # Jobs that were not chosen count too, since a machine's verdict quotes reasons from all its cells.
        is_own = rows["device"].isin(own["device"])
        self.shared = set(rows.loc[is_own, "cell_id"]) & set(rows.loc[~is_own, "cell_id"])
        self.unsaid = set() if with_job_output else self.shared
        said = pd.concat(
            [frame.loc[frame["cell_id"].isin(self.unsaid), "reason"] for frame in (run.cells, run.attempts)]
        )
        self._reasons = sorted(set(said.dropna()), key=len, reverse=True)
        names = {*choice.hosts, *own["device"]}
        quoting = whole.of(*_QUOTING)
        self._of_others = {
            each.text for each in quoting if not names.issuperset(each.figures.get("devices", each.devices))
        }
        self._done: dict[int, tuple[Any, Any]] = {}

    def text(self, text: str) -> str:
        return self.names.hide(self.secrets.hide(text))

    def of(self, value: T) -> T:
        """Return a redacted copy of any of gridsoak's values. It visits every field, so a new one is not overlooked."""
        hidden: T = self._hidden(value, "")
        return hidden

    def _hidden(self, value: Any, field: str) -> Any:
        if isinstance(value, str) and not isinstance(value, Enum):
            return self.names.hide_names(value) if field in _NAMING else self._name(value)
        if isinstance(value, pd.DataFrame):
            return self._frame(value)
        if isinstance(value, dict):
            keep_keys = field == "figures"  # those are gridsoak's own words
            return {
                key if keep_keys else self._hidden(key, field): self._hidden(each, key if keep_keys else field)
                for key, each in value.items()
            }
        if hasattr(value, "_fields"):
            value = value._replace(reason=UNSAID) if getattr(value, "cell_id", None) in self.unsaid else value
            return value._make(map(self._hidden, value, value._fields))
        if isinstance(value, list | tuple | set | frozenset):
            return type(value)(self._hidden(each, field) for each in value)
        if not is_dataclass(value) or isinstance(value, type):
            return value
        if id(value) not in self._done:  # copy each object only once: a finding refers to its matrix by identity
            source = self._without_quotes(value) if isinstance(value, Finding) else value
            changes = {each.name: self._hidden(getattr(source, each.name), each.name) for each in fields(source)}
            self._done[id(value)] = value, replace(source, **changes)
        return self._done[id(value)][1]

    def _name(self, text: str) -> str:
        """Redact a text, unless it is one of gridsoak's own words: a password `test` must not hide that column."""
        return text if text in _OWN_WORDS else self.text(text)

    def _without_quotes(self, finding: Finding) -> Finding:
        is_shared = not self.unsaid.isdisjoint(finding.cell_ids)
        if finding.kind in _QUOTING and (is_shared or finding.text in self._of_others):
            text = f"A finding of the kind {finding.kind} is left out here, since it quotes other machines too"
            return replace(finding, text=text, figures={})
        text = finding.text
        for reason in self._reasons if is_shared else ():
            text = text.replace(reason, "\0")
        figures = {key: value for key, value in finding.figures.items() if key != "reason"}
        return replace(finding, text=text.replace("\0", UNSAID), figures=figures)

    def _frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.copy()
        if "cell_id" in frame and self.unsaid:
            is_unsaid = frame["cell_id"].isin(self.unsaid)
            if "reason" in frame:
                frame["reason"] = frame["reason"].mask(is_unsaid & frame["reason"].notna(), UNSAID)
            for name in frame.columns.intersection(["notes", "artifacts"]):
                frame[name] = frame[name].mask(is_unsaid)
        for name in frame.columns:
            column = frame[name]
            if not (isinstance(column.dtype, pd.StringDtype) or pd.api.types.is_object_dtype(column)):
                continue
            texts = {each for each in column.dropna() if isinstance(each, str)}
            if changes := {old: new for old in texts if (new := self._hidden(old, name)) != old}:
                frame[name] = column.mask(column.isin(list(changes)), column.map(changes))
        frame.attrs = self._hidden(frame.attrs, "")
        return frame.rename(columns=self._name)
