"""JUnit XML: a suite per device, and a case per cell and further finding. It is green where the run exits 0."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from orchestrator.analysis.axes import records
from orchestrator.judge.basis import KNOWN
from orchestrator.judge.findings import Findings
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.cell import IN_RUN
from orchestrator.model.finding import OF_FAILED_CELLS, Kind, Severity
from orchestrator.model.status import Status
from orchestrator.model.words import one_line
from orchestrator.report.sections import summary
from orchestrator.results.run import Run

_TAGS = {Severity.FAIL: "failure", Severity.INCOMPLETE: "error", Severity.NOTE: "skipped"}
_OF_CELLS = (*OF_FAILED_CELLS, Kind.NO_VERDICT)  # these are told by their cells' own cases
_CASE_COLUMNS = ["cell_id", "device", "repeat", "status", "reason", "failed_at_iteration", "device_lost", "host", "log"]
_TOTALS = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def to_junit(run: Run, findings: Findings) -> str:
    suites: dict[str, list[ElementTree.Element]] = defaultdict(list)

    def add(
        suite: str, name: str, tag: str | None, kind: str, message: str, seconds: float = 0, details: Sequence[str] = ()
    ) -> None:
        case = ElementTree.Element("testcase", classname=one_line(suite), name=one_line(name))
        case.set("time", f"{seconds:.3f}")
        if tag:
            result = ElementTree.SubElement(case, tag, type=kind, message=one_line(message))
            if tag != "skipped":  # GitLab shows the body, and not the message
                result.text = "\n".join(map(one_line, [message, *details]))
        suites[suite].append(case)

    attempts = run.attempts[~run.attempts["void"]]
    taken = (attempts["ended_at"] - attempts["started_at"]).dt.total_seconds().clip(lower=0)
    seconds = taken.groupby(attempts["cell_id"]).sum().to_dict()
    axes = peer_axes(run)
    tags = {cell_id: _TAGS[each.severity] for each in findings.of(*_OF_CELLS) for cell_id in each.cell_ids}
    for row in records(findings.cells[[*axes, *_CASE_COLUMNS, KNOWN]]):
        passed, message, details = row["status"] == Status.PASSED, "it passed this time", []
        if not passed:
            message = f"{summary.outcome(row)}: {row['reason']} [{row['cell_id']}]"
            message = f"{message} {findings.second_tries.get(row['cell_id'], '')}".rstrip()
            details = [f"on {row['host']}", *([f"log: {row['log']}"] if row["log"] else [])]
        tag = tags.get(row["cell_id"], None if passed and not row[KNOWN] else "skipped")
        name = summary.cell_name(row, axes) + "".join(row["cell_id"].partition(IN_RUN)[1:])
        message = f"known ({row[KNOWN]}): {message}" if row[KNOWN] else message
        add(row["device"], name, tag, row["status"], message, seconds.get(row["cell_id"], 0), details)

    notes, numbers = defaultdict(list), Counter[tuple[str, str]]()
    for each in (each for each in findings if each.kind not in (*_OF_CELLS, Kind.SHARED_FAULT)):
        suite = next((names[0] for names in (each.devices, each.hosts) if len(names) == 1), "lab")
        if each.severity is Severity.NOTE:
            notes[suite if suite in suites else next(iter(suites), "lab")].append(one_line(each.text))
            continue
        name = f"speed: {each.figures['name']}" if "name" in each.figures else str(each.kind)
        numbers[suite, name] += 1  # a CI server tells cases by their names
        add(
            suite,
            f"{name} {n}" if (n := numbers[suite, name]) > 1 else name,
            _TAGS[each.severity],
            each.kind,
            each.text,
        )

    simulated = " (SIMULATED)" if summary.simulated_notice(run) else ""
    root = ElementTree.Element("testsuites", name=one_line(run.experiment.name + simulated))
    for name, cases in suites.items():
        (element := ElementTree.SubElement(root, "testsuite", _totals(cases), name=one_line(name))).extend(cases)
        if name in notes:
            ElementTree.SubElement(element, "system-out").text = "\n".join(notes[name])
    root.attrib |= _totals([case for cases in suites.values() for case in cases])
    del root.attrib["skipped"]  # the schema of Jenkins's xUnit plug-in allows it on a suite alone
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "us-ascii").decode()}\n'


def _totals(cases: list[ElementTree.Element]) -> dict[str, str]:
    tags = Counter(result.tag for case in cases for result in case)
    seconds = sum(float(case.attrib["time"]) for case in cases)
    return {"tests": str(len(cases)), "time": f"{seconds:.3f}"} | {
        total: str(tags[tag]) for tag, total in _TOTALS.items()
    }
