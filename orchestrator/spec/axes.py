"""Reads and checks the matrix's axes and exclusions: their names, their values, and that each axis is used."""

import difflib
import math
import re
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any

from orchestrator.model.columns import FAMILY, RESERVED
from orchestrator.model.errors import suggest
from orchestrator.model.experiment import TRUTH, Experiment, Known, Workload
from orchestrator.model.grid import Grid
from orchestrator.model.placeholders import names_in
from orchestrator.model.status import Status
from orchestrator.model.suite import TEST
from orchestrator.model.words import starts_commit
from orchestrator.spec.document import Document, Location
from orchestrator.spec.lab import backend_words
from orchestrator.spec.schema import KnownSection
from orchestrator.spec.workload import function_source
from orchestrator.workloads import all_reduce, matmul

Axes = dict[str, tuple[str, ...]]
_STANDARD = ("firmware", "board", "workload", "grid")
_OF_A_DEVICE = ("host", "device", "board", "repeat")
_TAKEN = RESERVED | {"iterations", "chips", "builtin", "bundle", "pid", "out", FAMILY}


def read_axes(document: Document, matrix: Mapping[str, list[str]], workloads: Sequence[str]) -> Axes:
    axes = {}
    for axis, values in matrix.items():
        here: Location = ("matrix", axis)
        _check_name(document, here, axis, matrix)
        if axis == "together" and not all(value.casefold() in TRUTH for value in values):
            message = "this axis says whether a host's devices run at once: give `true`, `false` or both."
            raise document.error(here, f"{message} For an axis of your own, choose another name.")
        if not values:
            raise document.error(here, "the axis has no values. Give some, or remove it.")
        if axis in _STANDARD and len(values) == 1:  # `grid: 8x8, 8x7`, without the brackets
            values = [value.strip() for value in values[0].split(",")]  # noqa: PLW2901
        seen: dict[str, None] = {}
        for index, text in enumerate(values):
            value = _value(document, (*here, index), axis, text, workloads)
            if value in seen:
                raise document.error((*here, index), f"{text!r} is listed twice. To run it again, use `repeats`.")
            seen[value] = None
        axes[axis] = tuple(seen)
    if "workload" not in axes:
        near = difflib.get_close_matches("workload", [axis.casefold() for axis in axes], n=1)
        hint = f"Did you mean 'workload' for {near[0]!r}?" if near else "Add one, such as `workload: [ff1]`."
        raise document.error(("matrix", *near), f"the matrix has no `workload` axis. {hint}")
    return axes


def _check_name(document: Document, here: Location, axis: str, others: Container[str]) -> None:
    if axis in _TAKEN or (axis.endswith("_num") and axis[:-4] in others):
        message = f"{axis!r} names a result column or a placeholder. Choose another name, such as axis_{axis}."
        raise document.error(here, message)
    if not axis.isidentifier():
        raise document.error(here, f"{axis!r} cannot be a placeholder. Use letters, digits and underscores.")


def open_axes(document: Document, workloads: Collection[Workload], matrix: Axes) -> tuple[str, ...]:
    """Return the axes that come from the suites' tests and that the matrix does not list. `test` comes last."""
    names = []
    for workload in workloads:
        for axis in workload.suite.axes if workload.suite else ():
            _check_name(document, ("workloads", workload.name, "axes", axis), axis, matrix)
            names.append(axis)
    names += [TEST] if any(workload.suite for workload in workloads) else []
    return tuple(axis for axis in dict.fromkeys(names) if axis not in matrix)


def _value(document: Document, location: Location, axis: str, text: str, workloads: Sequence[str]) -> str:
    if axis == "workload":
        matching = [name for name in workloads if name == text] or [
            n for n in workloads if n.casefold() == text.casefold()
        ]
        if not matching:
            raise document.error(
                location, f"{text!r} is neither built in nor in `workloads`. {suggest(text, workloads)}"
            )
        return matching[0]
    try:
        return str(Grid.parse(text)) if axis == "grid" else text.casefold() if axis == "board" else text
    except ValueError as error:
        raise document.error(location, str(error)) from None


def read_exclusions(document: Document, entries: Sequence[Mapping[str, list[str]]], axes: Axes) -> tuple[Axes, ...]:
    for index in (index for index, entry in enumerate(entries) if not entry):
        raise document.error(("exclude", index), "an empty entry would exclude every cell. Remove it.")
    return tuple(_where(document, ("exclude", index), entry, axes) for index, entry in enumerate(entries))


def read_known(document: Document, entries: Sequence[KnownSection], axes: Axes) -> tuple[Known, ...]:
    known = []
    for index, entry in enumerate(entries):
        if not (entry.model_extra or entry.status):
            raise document.error(("known", index), "it would hide every failure. Name the cells, as in `exclude`.")
        where = _where(document, ("known", index), entry.model_extra or {}, axes)
        known.append(Known(where, entry.reason.strip() or "known", tuple(map(Status, entry.status))))
    return tuple(known)


def _where(document: Document, location: Location, entry: Mapping[str, list[str]], axes: Axes) -> Axes:
    where = {}
    for axis, texts in entry.items():
        here: Location = (*location, axis)
        if axis not in (*axes, *_OF_A_DEVICE):
            raise document.error(here, f"{axis!r} is no axis. {suggest(axis, (*axes, *_OF_A_DEVICE))}")
        where[axis] = tuple(_excluded(document, here, axis, text, axes) for text in texts)
    return where


def _excluded(document: Document, here: Location, axis: str, text: str, axes: Axes) -> str:
    value = text if axis == "workload" else _value(document, here, axis, text, ())
    # A typo would run the very cells that were meant to be left out. After `--set`, the axis may just be shorter.
    overridden = document.places.get(("matrix", axis), "").startswith("--set")
    if not axes.get(axis) or value in axes[axis]:  # an open axis is checked once the tests are known
        return value
    if same := [each for each in axes[axis] if each.casefold() == value.casefold() or starts_commit(value, each)]:
        return same[0]
    if not overridden:
        raise document.error(here, f"{text!r} is not in the matrix. {suggest(value, axes[axis])}")
    return value


def _names_in_commands_and_hosts(experiment: Experiment) -> set[str]:
    """Return the names that the experiment's commands, variables and back ends read."""
    texts = [argument for command in experiment.commands() for argument in command.argv]
    texts += [
        *experiment.env.values(),
        *(t for workload in experiment.workloads.values() for t in workload.env.values()),
    ]
    read = {*names_in(texts), *backend_words(experiment.lab.hosts.values(), "axis")}
    # Options can name axes.
    return read | {text for host in experiment.lab.hosts.values() for text in host.options.values()}


def names_read(experiment: Experiment) -> set[str]:
    """Return the names that commands, back ends, suites and built-ins read. A function workload may read others."""
    of_suites = (axis for suite in experiment.suites.values() for axis in suite.own_axes)
    return {*_names_in_commands_and_hosts(experiment), "together", *of_suites, *_parsers(experiment)}


def _parsers(experiment: Experiment) -> dict[str, Any]:
    builtins = {workload.builtin for workload in experiment.workloads.values() if workload.builtin}
    return {**matmul.PARSERS, **(all_reduce.PARSERS if all_reduce.NAME in builtins else {})} if builtins else {}


def check_axes_are_read(document: Document, experiment: Experiment) -> None:
    workloads, read = experiment.workloads.values(), names_read(experiment)
    _check_settings(document, experiment, _parsers(experiment))
    sources = [function_source(workload) for workload in workloads if workload.function]
    for axis in experiment.further_axes:
        if axis in read or any(s is None or re.search(rf"\b{axis}\b", s) for s in sources):
            continue
        near = difflib.get_close_matches(axis.casefold(), sorted({*_STANDARD, *read}), n=1, cutoff=0.7)
        if near or not sources:  # a function may hand its `params` on, so only a near miss is refused there
            hint = f"Did you mean {near[0]!r}?" if near else f"Use {{{axis}}} in a command or in `env`, or remove it."
            raise document.error(("matrix", axis), f"nothing reads the axis {axis!r}. {hint}")
    check_order(document, experiment)


def _check_settings(document: Document, experiment: Experiment, parsers: Mapping[str, Any]) -> None:
    for axis in parsers.keys() & experiment.axes.keys():
        for index, text in enumerate(experiment.axes[axis]):
            try:
                parsers[axis][1](text)
            except ValueError as error:
                raise document.error(("matrix", axis, index), str(error)) from None


def check_search(document: Document, experiment: Experiment) -> None:
    may_be_searched = {"grid", *experiment.fails_when}.intersection(a for a, v in experiment.axes.items() if not v)
    if experiment.search and not (experiment.searched_axes or may_be_searched):
        message = "there is nothing to search along. Give several grids, or name an axis in `fails_when: {AXIS: high}`."
        raise document.error(("search",), message)


def check_spread(document: Document, experiment: Experiment) -> None:
    for name, workload in experiment.workloads.items():
        if workload.spread and (workload.per not in ("device", "host") or (workload.is_job and experiment.isolate)):
            here: Location = ("spread",) if "spread" in document.tree else ("workloads", name, "spread")
            raise document.error(here, f"{name} is to show each of its members. Give it `spread: false`.")
        if workload.spread and (experiment.search or workload.together or experiment.together_axis):
            other = "`search` finds the edge of each" if experiment.search else "`together` runs it on all"
            here = ("spread",) if "spread" in document.tree else ("workloads", name, "spread")
            raise document.error(here, f"it gives a point to one device, and {other}. Drop one of the two.")


def check_order(document: Document, experiment: Experiment) -> None:
    """Raise InputError if `fails_when` or `frontier` names an axis that can't be ordered."""
    ordered = [
        axis for axis in (*experiment.axes, "grid") if axis not in ("board", *({TEST} & {*experiment.open_axes}))
    ]
    for name in experiment.fails_when:
        if name not in ordered:
            raise document.error(
                ("fails_when", name), f"{name!r} is no axis that a device can run along. {suggest(name, ordered)}"
            )
    axis = experiment.frontier
    if axis is None or axis in experiment.fails_when:
        return
    if axis not in experiment.further_axes:
        hint = suggest(axis, experiment.further_axes)
        raise document.error(("frontier",), f"{axis!r} is none of the matrix's own axes. {hint}")
    for index, text in enumerate(experiment.matrix.get(axis, ())):
        if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) or not math.isfinite(float(text)):
            hint = f"To go by the matrix's order, add `fails_when: {{{axis}: high}}`."
            raise document.error(("matrix", axis, index), f"{text!r} is not a number, which `frontier` needs. {hint}")
