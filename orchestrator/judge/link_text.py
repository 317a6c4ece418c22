"""The text of a finding about a slow member or link."""

from orchestrator.analysis.links import UNDECIDED, SlowPart
from orchestrator.model.words import listing, number

_REFERENCES = {
    "tier": "the median of like links",
    "path": "the median of its class of path",
    "farther_path": "the median of a longer path",
    "baseline": "its baseline",
    "floor": "the floor",
}


def slow_part_sentence(part: SlowPart, metric: str) -> str:
    """Return a sentence about a slow member or link.

    For example: "6 is slow with 0, 1 and 2: gb_per_s 3.92 against 50.4, the median of like links (ratio 0.08)".
    """
    figures = figures_of(part, metric)
    if len(part.members) == 1:
        partners = listing(end for pair in part.pairs for end in pair if end not in part.members)
        if part.verdict == UNDECIDED:
            return (
                f"The links of {part.members[0]} are slower than the one between {partners}: {figures}. "
                "The figures can't say whether it is at fault, or that link is of a faster kind"
            )
        return f"{part.members[0]} is {part.verdict} with {partners}: {figures}"
    a, b = part.members
    if part.verdict == UNDECIDED:
        return (
            f"The pair of {a} and {b} is slow: {figures}. The figures can't say whether the link or an end is at "
            "fault: measure each end with a sound partner"
        )
    text = f"The link between {a} and {b} is {part.verdict}: {figures}"
    if part.reference_kind == "farther_path":
        text += ". Its whole class of path is so, which points to a setting such as PCIe ACS, and to neither end"
    return text


def figures_of(part: SlowPart, metric: str) -> str:
    is_ceiling = part.reference_kind == "floor" and part.value > part.reference
    reference = "the ceiling" if is_ceiling else _REFERENCES[part.reference_kind]
    ratio = f" (ratio {part.value / part.reference:.2f})" if part.reference else ""
    return f"{metric} {number(part.value)} against {number(part.reference)}, {reference}{ratio}"
