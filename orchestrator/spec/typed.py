"""The experiment that a command after `--` stands for."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from orchestrator.model.errors import InputError
from orchestrator.model.suite import pytest_words
from orchestrator.spec.document import Document

_PLACE = "the command after --"
_HEADING = "# What was typed after --, as a file. Edit it, and give it to `gridsoak run` or `gridsoak extend`.\n"


def typed_document(argv: Sequence[str]) -> Document:
    if not (argv and argv[0].strip()):
        raise InputError("nothing follows --. Give a command, such as: gridsoak run -- pytest tests")
    workload: dict[str, Any]
    if words := pytest_words(argv):
        name, runner = "pytest", list(argv[:words])
        workload = {"pytest": list(argv[words:])} | ({} if runner == ["pytest"] else {"runner": runner})
    else:
        name, workload = re.sub(r"[^\w-]", "_", Path(argv[0]).stem)[:60] or "command", {"command": list(argv)}
    tree = {"name": name, "folder": os.getcwd(), "matrix": {"workload": [name]}, "workloads": {name: workload}}
    return Document(_PLACE, Path.cwd(), tree)


def as_file(document: Document, lab: Path | None) -> bytes:
    """Return the typed experiment as the content of a file, with the changes that `--set` has made."""
    return (_HEADING + as_yaml(document.tree | ({"lab": os.path.abspath(lab)} if lab else {}))).encode()


def as_yaml(tree: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = None, 120
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(tree, text)
    return text.getvalue()
