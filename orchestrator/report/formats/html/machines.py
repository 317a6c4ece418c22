"""A drawer for each host and device: its verdict, the findings behind that, and the way to their evidence."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup, escape

from orchestrator.analysis.axes import Row, records
from orchestrator.judge.findings import Findings
from orchestrator.judge.verdicts import WORST_FIRST, Machine
from orchestrator.model.device import file_name
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status
from orchestrator.model.words import natural, one_line
from orchestrator.report.formats.html.evidence import file_link
from orchestrator.report.formats.html.names import anchor
from orchestrator.report.sections.section import TextTable

MAX_OF_A_KIND = 5  # so that one slow speed is not buried under a hundred hangs
MAX_CELLS = 4  # that one finding links to
MAX_TEXT = 600  # characters
COUNTED = {"passed": {Status.PASSED}, "failed": FAILED_CELL, "no verdict": NO_VERDICT}
_OF_SPEED = (Kind.SLOW, Kind.SUSPECT, Kind.FULL_LOAD)
_CHARTS = {"peers": "its speed against its peers", "over-time": "its speed over time", "pairs": "the matrix of pairs"}


class Reason(NamedTuple):
    text: str
    links: list[tuple[str, str]]  # each an anchor and its words


def machine_drawers(
    findings: Findings, cell_names: Mapping[str, str], charted: Mapping[str, Collection[str]]
) -> tuple[list[Row], list[Row]]:
    """Return the drawers of the hosts and those of the devices, the worst first.

    `cell_names` has the cells that have a drawer, and `charted` the machines that each section of charts shows.
    """
    run = findings.run
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in records(findings.mapped.groupby(["device", "status"]).size().reset_index(name="cells")):
        counts[row["device"]][row["status"]] = row["cells"]
    boards = dict(zip(run.devices["device"], run.devices["board"].fillna(""), strict=True))

    def drawer(kind: str, name: str, machine: Machine, own: Sequence[Finding], statuses: Counter[str]) -> Row:
        shown = _some_of_each_kind(own)
        return {
            "kind": kind,
            "name": name,
            "host": machine.host,
            # Where a run looks for the edge every machine fails somewhere, so that word would mislead.
            "verdict": "" if run.experiment.seeks_an_edge else machine.verdict,
            "reasons": [_reason(each, name, cell_names, charted) for each in shown],
            "reasons_left_out": len(own) - len(shown),
            "statuses": statuses,
            "counts": {title: sum(statuses[each] for each in group) for title, group in COUNTED.items()},
        }

    devices, of_host = [], defaultdict(list)
    for machine in _worst_first(findings.devices):
        name = str(machine.device)
        log = f"logs/{file_name(name)}/device.log"
        more = {"board": boards[name], "log": log, "link": "" if run.folders else file_link(run, log)}
        devices.append(drawer("device", name, machine, machine.findings, counts[name]) | more)
        of_host[machine.host].append(devices[-1])
    hosts = []
    for machine in _worst_first(findings.hosts):
        own = [each for each in machine.findings if len(each.devices) != 1]  # the rest are listed by device
        statuses = sum((each["statuses"] for each in of_host[machine.host]), Counter[str]())
        hosts.append(drawer("host", machine.host, machine, own, statuses) | {"devices": of_host[machine.host]})
    return hosts, devices


def _worst_first(machines: Sequence[Machine]) -> list[Machine]:
    return sorted(machines, key=lambda m: (WORST_FIRST.index(m.verdict), natural(m.host), natural(m.device)))


def _some_of_each_kind(found: Sequence[Finding]) -> list[Finding]:
    seen, kept = Counter[Kind](), []
    for finding in found:
        seen[finding.kind] += 1
        if seen[finding.kind] <= MAX_OF_A_KIND:
            kept.append(finding)
    return kept


def _reason(
    finding: Finding, machine: str, cell_names: Mapping[str, str], charted: Mapping[str, Collection[str]]
) -> Reason:
    cells = [cell_id for cell_id in finding.cell_ids if cell_id in cell_names][:MAX_CELLS]
    links = [(f"cell-{each}", f"the log of {cell_names[each]}" if len(cells) > 1 else "its log") for each in cells]
    if finding.kind in _OF_SPEED or finding.kind is Kind.CULPRIT:
        named = {machine, *finding.devices}
        sections = ["pairs"] if "pairs" in finding.figures or finding.kind is Kind.CULPRIT else ["peers", "over-time"]
        links += [(section, _CHARTS[section]) for section in sections if not named.isdisjoint(charted[section])]
    return Reason(one_line(finding.text.removeprefix(f"{machine}: "), MAX_TEXT), links)


class MachineLinks:
    """Turns the name of a machine, where a section's words have one, into a link to its drawer."""

    def __init__(self, findings: Findings) -> None:
        self._names: dict[str, set[str | None]] = {
            "host": {each.host for each in findings.hosts},
            "device": {each.device for each in findings.devices},
        }

    def leading(self, text: str) -> tuple[str, str] | None:
        """Return the kind and the name of the machine that a sentence begins with, or None.

        Only the first word is looked at, since further on a device's name can't be told from an ordinary word.
        """
        first = text.partition(" ")[0]
        name = first.removesuffix(":")
        if name == first and (len(name) < 2 or name.isdigit()):  # as in "a job" or "2 cells"
            return None
        return next(((kind, name) for kind, names in self._names.items() if name in names), None)

    def point(self, text: str) -> Markup:
        if not (found := self.leading(text)):
            return escape(text)
        rest = text.removeprefix(found[1])
        return _link(*found) + (": " + self.point(rest[2:]) if rest.startswith(": ") else rest)

    def row(self, table: TextTable, row: Sequence[str]) -> list[str]:
        own = {kind: text for kind, text in zip(table.header, row, strict=True) if text in self._names.get(kind, ())}
        if not own:
            return list(row)
        subject = "device" if "device" in own else "host"

        def entry(column: str, text: str) -> str:
            if column == "verdict" and text in WORST_FIRST:
                return Markup('<a class="verdict {}" href="#{}">{}</a>').format(
                    text, anchor(subject, own[subject]), text
                )
            return _link(column, text) if column in own else text

        return list(map(entry, table.header, row))


def _link(kind: str, name: str) -> Markup:
    return Markup('<a href="#{}">{}</a>').format(anchor(kind, name), name)
