"""Fills in what the journals of earlier releases lack, as they are read."""

from dataclasses import replace

from orchestrator.model.device import Device, Part
from orchestrator.model.records import HostPlanned, Record


def migrated(record: Record) -> Record:
    if not isinstance(record, HostPlanned):
        return record
    found = record.inventory
    devices, left_out = (tuple(map(_with_parts, each)) for each in (found.devices, found.left_out))
    return replace(record, inventory=replace(found, devices=devices, left_out=left_out))


def _with_parts(device: Device) -> Device:
    """0.1.0 kept a Tenstorrent device's cards as text alone."""
    if device.parts or device.backend != "tenstorrent":
        return device
    rows = [text.split() for name, text in device.details.items() if name.startswith("card ")]
    return replace(device, parts=tuple(Part(id_, board, int(chips), tuple(at)) for id_, board, chips, *at in rows))
