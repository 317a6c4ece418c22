"""The page's matrix of pairs: a row and a column for each member."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from markupsafe import Markup

from orchestrator.analysis.links import Pair, directed_values, link_of, link_paths
from orchestrator.model.words import natural, number, one_line

MAX_MEMBERS = 64
FEW_OTHERS = 8  # unmarked members that stand beside the marked ones, for comparison
_UPRIGHT_CHARS = 6  # a longer name is turned, so that it does not widen its column
_TALL_ROWS = 40
_CLASSES = {
    **{word: word for word in ("hung", "mismatch", "crashed", "flaky", "lost", "known")},
    "slow": "hung",  # a failure's dark tile. The word in it tells them apart
    "suspect": "inferred_fail",
}
_LEGEND = {  # the other tiles say in a word what they are
    "passed": ("", "the speed from the row's member to the column's"),
    "unsupported": ("\N{EN DASH}", "not measured"),
}
_UPRIGHT = Markup(' style="margin: auto"')
_TURNED = Markup(' style="writing-mode: vertical-rl; rotate: 180deg; margin: auto; max-height: 200px"')


def matrix_html(
    title: str,
    pairs: Sequence[Pair],
    marks: Mapping[frozenset[str], str],
    tags_of: Callable[[str], str] = lambda member: "",
) -> Markup:
    """Return the matrix as HTML. `marks` has a word for a pair or for a single member. A marked pair needs no value."""
    values, paths = directed_values(pairs), link_paths(pairs)
    members = sorted({end for pair in pairs for end in pair[:2]}.union(*marks), key=lambda name: (natural(name), name))
    if not members:
        return Markup()
    shown = _chosen(members, marks)

    def cell(a: str, b: str) -> Markup:
        if a == b:
            return Markup("<td></td>")
        value, mark = values.get((a, b), values.get((b, a))), marks.get(frozenset((a, b)))
        lines = [] if value is None else [number(value)]
        lines += [Markup("<b>{}</b>").format(mark)] if mark else []
        kind = _CLASSES.get(mark, "open") if mark else "passed" if lines else "unsupported"
        path = paths.get(link_of(a, b))
        hint = Markup(' title="{}"').format(one_line(path)) if path else ""
        return Markup('<td class="{}"{}>{}</td>').format(kind, hint, Markup("<br>").join(lines) or "\N{EN DASH}")

    def row(member: str) -> Markup:
        mark = Markup(" <em>{}</em>").format(marks[own]) if (own := frozenset([member])) in marks else ""
        cells = Markup().join(cell(member, other) for other in shown)
        return Markup('<tr data-of="{}"><th scope="row"><span>{}{}</span></th>{}</tr>\n').format(
            tags_of(member), one_line(member), mark, cells
        )

    rows = Markup().join(map(row, shown))
    keys = (
        Markup('<span><i class="{}">{}</i> {}</span>').format(kind, *key)
        for kind, key in _LEGEND.items()
        if f'<td class="{kind}"' in rows
    )
    turned = _TURNED if max(map(len, shown)) > _UPRIGHT_CHARS else _UPRIGHT
    heads = (Markup('<th scope="col"><span{}>{}</span></th>').format(turned, one_line(name)) for name in shown)
    return Markup(
        '<figure class="pairs" data-of=""><figcaption>{title}</figcaption>\n<div class="scroll{tall}" tabindex="0">'
        '<table class="map" aria-label="{title}">\n<thead><tr><td></td>{heads}</tr></thead>\n'
        '<tbody>\n{rows}</tbody></table></div>\n<p class="legend">{keys}</p>{note}</figure>\n'
    ).format(
        title=one_line(title),
        tall=" tall" if len(shown) > _TALL_ROWS else "",
        heads=Markup().join(heads),
        rows=rows,
        keys=Markup().join(keys),
        note=_note(members, shown, marks),
    )


def _chosen(members: list[str], marks: Mapping[frozenset[str], str]) -> list[str]:
    if len(members) <= MAX_MEMBERS:
        return members
    # One bad member marks a pair with every other, so those with the most marks come first.
    weight = Counter(member for ends in marks for member in ends)
    marked = sorted(filter(weight.get, members), key=lambda name: (frozenset([name]) not in marks, -weight[name]))
    others = [member for member in members if member not in weight]
    kept = {*[*marked, *others[:FEW_OTHERS]][:MAX_MEMBERS]}
    return [member for member in members if member in kept]


def _note(members: list[str], shown: list[str], marks: Mapping[frozenset[str], str]) -> Markup:
    if len(shown) == len(members):
        return Markup()
    if hidden := len(set().union(*marks).difference(shown)):
        which = f"those with the most marks. {hidden:,} more have a mark"
    else:
        which = "all that have a mark, and a few others" if marks else "none has a mark"
    return Markup('<p class="note">{} of {} members are shown: {}.</p>').format(len(shown), f"{len(members):,}", which)
