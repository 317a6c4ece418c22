"""How grave each kind of finding is. This table, `known` and `--fail-on` are all that decides an exit code."""

from dataclasses import replace

from orchestrator.model.finding import Finding, Kind, Severity

_FAILS = (
    *(Kind.FAILED_CELL, Kind.ODD_OUTPUT, Kind.SLOW, Kind.FULL_LOAD, Kind.KILLED_HOST),
    *(Kind.UNHEALTHY, Kind.FELL_SICK, Kind.NARROW_LINK, Kind.CULPRIT, Kind.REFUTED),
)
_NOTES = (
    Kind.LEFT_OUT,  # the user's own choice. Its device lacks evidence all the same, and so does not pass
    *(Kind.BY_CHANCE, Kind.WITHIN_RATE),  # the cell is still not called safe
    *(Kind.PASSED_OVER, Kind.BUILDS_KEPT, Kind.REPLACED),
    Kind.HOST_LOST,  # a single loss may be due to the network
    *(Kind.SLOW_LINK, Kind.POWER_LIMIT),  # a link's generation follows its load, and a limit is someone's choice
    *(Kind.SUSPECT, Kind.SPEED_UNJUDGED, Kind.RECOVERED, Kind.SENSOR_ALARM, Kind.NOT_APPLICABLE),
    *(Kind.VOID, Kind.SUPERSEDED, Kind.AFTER_FAILED, Kind.PATTERN, Kind.FIRMWARE),
)
# A kind that is in neither list leaves its machines incomplete.
_SEVERITIES = dict.fromkeys(_FAILS, Severity.FAIL) | dict.fromkeys(_NOTES, Severity.NOTE)


def weighed(finding: Finding, *, fail_on_suspect: bool) -> Finding:
    severity = _SEVERITIES.get(finding.kind, Severity.INCOMPLETE)
    if finding.kind is Kind.SUSPECT and fail_on_suspect:
        severity = Severity.FAIL
    if finding.known:
        return replace(finding, severity=Severity.NOTE, unexcused=severity)
    return replace(finding, severity=severity)
