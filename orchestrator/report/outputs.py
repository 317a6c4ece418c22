"""Digests that differ, in words."""

from orchestrator.analysis.axes import Row
from orchestrator.analysis.digests import Dispute, OddOutput
from orchestrator.model.plural import count
from orchestrator.report.words import listing


def odd_sentence(odd: OddOutput) -> str:
    device = odd.cell.device
    who = f"Host {device.host}" if device.id == device.host else f"{device.id} on {device.host}"
    return (
        f"{who} gives another output on {odd.cell}: {odd.digest or 'no further digest'}, where "
        f"{count(odd.peers, 'peer')} give {odd.expected or 'no further digest'}"
    )


def dispute_sentence(dispute: Dispute) -> str:
    devices = listing((cell.device.id for cell in dispute.cells), 4)
    if not dispute.outputs:
        return f"{dispute.cells[0]} gave no digest on {devices}, though it did on peers"
    return (
        f"{dispute.cells[0]} gave {dispute.outputs} different outputs on {devices}, with no majority, so none is "
        "blamed. Add peers, or check that its output repeats"
    )


def odd_record(odd: OddOutput) -> Row:
    cell, device = odd.cell, odd.cell.device
    own = {"device": device.id, "host": device.host, "board": device.board, "workload": cell.workload}
    return own | {"cell_id": cell.id, "digest": odd.digest, "expected": odd.expected, "peers": odd.peers}
