"""One thing that a run shows about its machines. Every verdict, exit code and report is derived from a list of them."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from orchestrator.model.columns import FINDINGS


class Severity(StrEnum):
    """How grave a finding is, from worst to mildest."""

    FAIL = "fail"
    INCOMPLETE = "incomplete"
    NOTE = "note"


class Kind(StrEnum):
    """The kinds of finding. `judge/policy.py` gives each its severity."""

    # Cells:
    FAILED_CELL = "failed_cell"
    NO_VERDICT = "no_verdict"
    NEVER_BEGAN = "never_began"
    SEARCH_ENDED = "search_ended"
    UNSUPPORTED = "unsupported"  # a test that the device should have had
    NOT_APPLICABLE = "not_applicable"  # a test that is not for its kind of device
    LEFT_OUT = "left_out"
    NOTHING_TESTED = "nothing_tested"
    VOID = "void"
    SUPERSEDED = "superseded"
    AFTER_FAILED = "after_failed"
    PATTERN = "pattern"
    NOT_BUILT = "not_built"
    PASSED_OVER = "passed_over"  # a value did not build, but the bisection found its answer without it
    BUILDS_KEPT = "builds_kept"
    # Failures that come by chance:
    REFUTED = "refuted"
    UNDECIDED = "undecided"  # a proof or a bisection has no answer yet
    WITHIN_RATE = "within_rate"  # a failure in a proof that has shown its target rate all the same
    FAILED_UNDECIDED = "failed_undecided"  # a failure in a proof that is undecided
    # Jobs:
    CULPRIT = "culprit"
    BY_CHANCE = "by_chance"
    NOT_ISOLATED = "not_isolated"
    # Outputs and speeds:
    ODD_OUTPUT = "odd_output"
    OUTPUT_UNJUDGED = "output_unjudged"
    SLOW = "slow"
    SUSPECT = "suspect"
    NO_SPEED = "no_speed"
    SPEED_UNJUDGED = "speed_unjudged"
    AWAITS_PEERS = "awaits_peers"
    LIMIT_UNCHECKED = "limit_unchecked"
    # A device's health:
    UNHEALTHY = "unhealthy"
    FELL_SICK = "fell_sick"
    RECOVERED = "recovered"
    UNCHECKED = "unchecked"
    REPLACED = "replaced"
    NARROW_LINK = "narrow_link"
    SLOW_LINK = "slow_link"
    POWER_LIMIT = "power_limit"
    SENSOR_ALARM = "sensor_alarm"
    # Hosts:
    FULL_LOAD = "full_load"
    PARTIAL_LOAD = "partial_load"
    SHARED_FAULT = "shared_fault"
    KILLED_HOST = "killed_host"
    HOST_LOST = "host_lost"
    MISSING = "missing"
    DRIVER_DIED = "driver_died"
    # Firmware:
    FLASH_FAILED = "flash_failed"
    NOT_RESTORED = "not_restored"
    FIRMWARE = "firmware"


OF_FAILED_CELLS = (Kind.FAILED_CELL, Kind.WITHIN_RATE, Kind.FAILED_UNDECIDED)  # each names one failed cell


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that a run shows about its `hosts` and `devices`. With no devices, it is about whole hosts."""

    kind: Kind
    text: str
    hosts: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    cell_ids: tuple[str, ...] = ()
    known: str | None = None  # the reason of the entry of `known` that excuses it
    figures: dict[str, Any] = field(default_factory=dict)  # data for reports that lay out this kind specially
    severity: Severity = Severity.INCOMPLETE  # a safe default, until the policy sets it
    unexcused: Severity | None = None  # the severity that it would have without `known`

    def as_row(self) -> dict[str, Any]:
        """Return the finding as a row for the JSON report and findings.parquet."""
        return {name: getattr(self, name) for name in FINDINGS}
