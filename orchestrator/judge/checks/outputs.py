"""Findings about outputs whose digests differ between peers."""

from collections.abc import Iterator

from orchestrator.analysis.digests import Dispute, Doubt, OddOutput, compare_digests
from orchestrator.judge.basis import Basis, shared_fault
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.plural import count
from orchestrator.model.words import listing


def digests(basis: Basis) -> Iterator[Finding]:
    # A replaced card has no vote, or a few with the same fault would outvote the sound ones.
    present = (each for each in basis.run.digests if basis.replaced.keys().isdisjoint(m.id for m in each.cell.members))
    odd_outputs, disputes = compare_digests(present)
    for odd in odd_outputs:
        yield from shared_fault(_odd(odd), (device.id for device in odd.cell.members))
    for dispute in disputes:
        hosts = tuple(dict.fromkeys(cell.host for cell in dispute.cells))
        devices = tuple(device.id for cell in dispute.cells for device in cell.members)
        yield Finding(Kind.OUTPUT_UNJUDGED, _doubt(dispute), hosts, devices, tuple(cell.id for cell in dispute.cells))


def _odd(odd: OddOutput) -> Finding:
    cell = odd.cell
    who = f"Host {cell.host}" if cell.is_job and not cell.job_name else f"{cell.owner} on {cell.host}"
    text = (
        f"{who} gives another output on {cell}: {odd.digest or 'no further digest'}, where "
        f"{count(odd.peers, 'peer')} give {odd.expected or 'no further digest'}"
    )
    figures = {"device": cell.owner, "host": cell.host, "board": cell.board, "workload": cell.workload}
    own = {"cell_id": cell.id, "digest": odd.digest, "expected": odd.expected, "peers": odd.peers}
    devices = () if cell.is_job else (cell.owner,)
    return Finding(
        Kind.ODD_OUTPUT, text, () if len(cell.hosts) > 1 else (cell.host,), devices, (cell.id,), figures=figures | own
    )


def _doubt(dispute: Dispute) -> str:
    cell, devices = dispute.cells[0], listing((cell.owner for cell in dispute.cells), 4)
    if dispute.doubt is Doubt.SILENT:
        return f"{cell} gave no digest on {devices}, though it did on peers"
    if dispute.doubt is Doubt.SHORT:
        return f"{cell} gave far fewer digests on {devices} than on a peer. If its clock ends it, give a `duration`"
    if dispute.doubt is Doubt.OTHER_VERSIONS:
        return (
            f"{cell} gave another digest on {devices} than on all others, but no other has its versions, so it is "
            "not blamed. Give it the same versions, or a peer that has its own"
        )
    return (
        f"{cell} gave {dispute.outputs} different outputs on {devices}, with no majority, so none is "
        "blamed. Add peers, or check that its output repeats"
    )
