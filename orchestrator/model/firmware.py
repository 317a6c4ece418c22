"""Which label a device is running, and in what order a host takes the others."""

from collections.abc import Collection, Mapping

from orchestrator.model.experiment import Experiment, Firmware
from orchestrator.model.versions import same_firmware


def running_label(firmwares: Mapping[str, Firmware], observed: str | None, trusted: str | None) -> str | None:
    """Return the label of the firmware that a device runs, or None if that is uncertain.

    `trusted` is the label that this run flashed, or that the user vouches for. It never overrules the `observed`
    version.
    """
    if observed is None:
        return trusted
    matching = [label for label, each in firmwares.items() if same_firmware(each.reports, observed)]
    if trusted in matching:
        return trusted
    return matching[0] if len(matching) == 1 else None


def twins(firmwares: Mapping[str, Firmware], label: str) -> list[str]:
    """Return the other labels that read back the same version, such as builds with and without load line."""
    reports = firmwares[label].reports
    return [other for other, each in firmwares.items() if other != label and same_firmware(each.reports, reports)]


def flash_order(experiment: Experiment, host: str, wanted: Collection[str | None]) -> list[str]:
    """Return the wanted labels in the matrix's order, but with the label to restore last, which saves a flash."""
    restore = experiment.lab.hosts[host].restore
    labels = [label for label in experiment.axes.get("firmware", ()) if label in wanted]
    return sorted(labels, key=lambda label: label == restore)


def why_flash_is_needed(firmwares: Mapping[str, Firmware], label: str, observed: str | None) -> str:
    vouch = f"use --flash, or --assume-firmware {label} if you know that it is running"
    if observed is None:
        return f"the running firmware cannot be read, so it may not be {label}: {vouch}"
    if same_firmware(observed, firmwares[label].reports) and (others := twins(firmwares, label)):
        return f"firmware {label} and {others[0]} both read back as {observed}: {vouch}"
    return f"needs firmware {label}, and {observed} is running: resume with --flash"
