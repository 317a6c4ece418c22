"""What each matrix of a file measures, and which of them are ranked."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from orchestrator.analysis.links import Pair, link_of
from orchestrator.analysis.speeds import UNNAMED_METRIC
from orchestrator.importers.matrix_text import Matrix
from orchestrator.importers.numbers import Decimal, NumberError, parse_numbers
from orchestrator.importers.pair_set import PairFile, PairSet
from orchestrator.importers.table import Table
from orchestrator.model.better import is_time
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import GROSS_GAP, Better
from orchestrator.model.words import listing, number, one_line

# Chosen from published outputs of healthy hosts, whose latencies differ by half from one GPU to the next.
LATENCY_SHARES = {"suspect": 0.5, "slow": 0.8}
THROUGH_HOST_SHARES = {"suspect": 0.25, "slow": 0.4}
_DISABLED = "_p2p_disabled"
_HALF = re.compile(r"\b(Read|Write)[12]\b")  # one half of a two-way copy. nvbandwidth prints the total next
_TO_HOST = re.compile(r"CPU\(row\) (->|<-) ")
_FAILURE = re.compile(r"^.*(?:\bERROR\b|CUDA_ERROR_|Cuda failure|Invalid value when checking).*", re.MULTILINE)


def read_matrices(path: Path, text: str, matrices: Sequence[Matrix], decimal: Decimal | None) -> PairFile:
    matrices = list(filter(_holds_speeds, matrices))
    square = [each for each in matrices if len(each.rows) > 1]
    direct = [each for each in square if "P2P=Disabled" not in each.title] or square
    # Copies to all GPUs at once share the host's bandwidth unevenly, so tests of one GPU at a time are preferred.
    rows = [each for each in matrices if len(each.rows) <= 1]
    alone = [each for each in rows if _TO_HOST.search(each.title) and "all" not in each.test.split("_")]
    alone = alone if alone or square else rows
    if not direct and not alone:
        raise InputError(f"{path} has no matrix of bandwidths or latencies. Give the tool's whole output.")

    sets = _numbered([_pair_set(path, each, decimal) for each in direct])
    others = [_pair_set(path, each, decimal) for each in square if each not in direct]
    notes = [note for each in sets for note in (*_unmeasured(each), *_slower_than_without(each, others))]
    if passed := [*(each.metric for each in others), *(_metric(each) for each in rows if each not in alone)]:
        notes.append(f"passed over {listing(passed)}, where sound GPUs differ widely. To rank one, give it alone.")
    if not all(each.title for each in direct):
        notes.append("a matrix with no title is taken for speeds. If it holds times, give --lower all.")
    if failure := _FAILURE.search(text):
        notes.append(f"the tool did not end well: {one_line(failure[0], 200)}")
    devices = _devices(path, alone, decimal) if alone else None
    return PairFile(sets, [f"{path}: {note}" for note in notes], not failure, devices)


def is_of_pairs(path: Path, matrix: Matrix, decimal: Decimal | None) -> bool:
    """Return whether a square table is a matrix of pairs, and not, say, four runs on four devices.

    In a matrix of pairs, the diagonal is empty or very unlike the other values.
    """
    if matrix.is_tools:
        return True
    values = _values(path, matrix, decimal)
    links = [value for (a, b), value in values.items() if a != b]
    own = [value for (a, b), value in values.items() if a == b and value]
    if not links or not own:
        return bool(links)
    low, high = sorted([statistics.median(own), statistics.median(links)])
    return low < (1 - GROSS_GAP) * high or "matrix" in matrix.title.casefold()


def _holds_speeds(matrix: Matrix) -> bool:
    """Return False for a matrix of connectivity, of the CPU's time to ask for a copy, or of half a two-way copy."""
    if all(text in ("0", "1") for _, cells in matrix.rows for text in cells):
        return False
    return not (matrix.is_tools and (matrix.corner == "CPU" or _HALF.search(matrix.title)))


def _metric(matrix: Matrix) -> str:
    title = matrix.title
    if "P2P=" in title:
        kind = "latency" if "Latency" in title else "bidirectional" if "Bidirectional" in title else "unidirectional"
        unit = "_us" if kind == "latency" else "_gb_per_s"
        reads = "_read" if "Reads" in title else ""
        disabled = _DISABLED if "P2P=Disabled" in title else ""
        return kind + reads + unit + disabled
    if matrix.is_tools and matrix.test:
        return matrix.test
    for arrow, word in (("<->", "with"), ("->", "to"), ("<-", "from")):
        title = title.replace(arrow, word)
    words = re.findall(r"\w+", re.sub(r"\((row|column)\)", "", title).replace("/", " per ").casefold())
    return "_".join(words)[:60] or UNNAMED_METRIC


def _better(matrix: Matrix) -> Better:
    unit = re.search(r"[(\[](\w+(?:/\w+)?)[)\]]$", matrix.title)
    return "lower" if is_time(matrix.title.replace("/", " per "), unit[1] if unit else "") else "higher"


def _values(path: Path, matrix: Matrix, decimal: Decimal | None) -> dict[tuple[str, str], float]:
    places = [(a, b, line) for a, (line, _) in zip(matrix.labels, matrix.rows, strict=False) for b in matrix.labels]
    texts = ["" if text in ("X", "x") else text for _, cells in matrix.rows for text in cells]
    try:
        numbers = parse_numbers(texts, matrix.delimiter, decimal)
    except NumberError as error:
        raise InputError(f"{path}, line {places[error.index][2]}: {error}") from None
    values = {}
    for (a, b, line), value in zip(places, numbers, strict=True):
        if value is not None and value < 0:
            raise InputError(f"{path}, line {line}: {value:g} is below zero. Correct it, or write N/A.")
        if value is not None:
            values[a, b] = value
    return values


def _pair_set(path: Path, matrix: Matrix, decimal: Decimal | None) -> PairSet:
    pairs = [Pair(a, b, value) for (a, b), value in _values(path, matrix, decimal).items() if a != b]
    # Zero stands for "not measured" in older nvbandwidth, and in the unused half of a matrix.
    above = {(a, b) for place, a in enumerate(matrix.labels) for b in matrix.labels[place + 1 :]}
    for half in (True, False):
        if "(column)" in matrix.title or not any(each.value for each in pairs if (each[:2] in above) == half):
            pairs = [each for each in pairs if each.value or (each[:2] in above) != half]
    metric, better = _metric(matrix), _better(matrix)
    shares = THROUGH_HOST_SHARES if metric.endswith(_DISABLED) else {}
    shares = LATENCY_SHARES if better == "lower" and matrix.is_tools else shares
    return PairSet(metric, better, pairs, matrix.labels, shares=shares)


def _numbered(sets: list[PairSet]) -> list[PairSet]:
    """Number the sets that share a metric. They may come from different hosts, so each is ranked separately."""
    seen: Counter[str] = Counter()
    every = Counter(each.metric for each in sets)
    numbered = []
    for each in sets:
        seen[each.metric] += 1
        numbered.append(replace(each, setting=f"matrix {seen[each.metric]}") if every[each.metric] > 1 else each)
    return numbered


def _unmeasured(found: PairSet) -> list[str]:
    measured = {link_of(pair.a, pair.b) for pair in found.pairs}
    links = (link_of(a, b) for place, a in enumerate(found.members) for b in found.members[place + 1 :])
    missing = [f"{a}-{b}" for a, b in links if (a, b) not in measured]
    return [f"{found.name} has no value for {listing(missing)}."] if missing else []


def _slower_than_without(found: PairSet, others: Sequence[PairSet]) -> list[str]:
    """Return a note if copies are far slower with P2P than without. If all pairs are slow, nothing else shows it."""
    for other in others:
        if other.metric == found.metric + _DISABLED and found.better == "higher" and found.pairs and other.pairs:
            on, off = (statistics.median(pair.value for pair in each.pairs) for each in (found, other))
            if on < (1 - GROSS_GAP) * off:
                return [f"{found.name} is {number(on)} with P2P, and {number(off)} without. Check ACS and the IOMMU."]
    return []


def _devices(path: Path, matrices: Sequence[Matrix], decimal: Decimal | None) -> Table:
    rows = []
    for matrix in matrices:
        values = _values(path, matrix, decimal)
        rows += [(b, _metric(matrix), _better(matrix), values.get((matrix.labels[0], b))) for b in matrix.labels]
    return Table(pd.DataFrame(rows, columns=["device", "metric", "better", "value"]).astype({"value": float}), [], [])
