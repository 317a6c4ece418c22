"""A YAML file as plain text, lists and mappings, with the line of each.

Every scalar stays text until its field converts it, so 80.10, 0x8 and NO mean what they say.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from orchestrator.model.errors import InputError

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 200_000  # with aliases expanded
Location = tuple[str | int, ...]


@dataclass
class Document:
    name: str
    folder: Path
    tree: Any = None
    places: dict[Location, str] = field(default_factory=dict)

    def error(self, location: Location, message: str) -> InputError:
        """Return an error that points to the line of `location`, or of its nearest parent that is in the file."""
        known = next((location[:n] for n in range(len(location), 0, -1) if location[:n] in self.places), ())
        keys = ".".join(part for part in location if isinstance(part, str))
        return InputError(f"{self.places.get(known, self.name)}: {f'{keys}: ' if keys else ''}{message}")

    def part(self, key: str) -> "Document":
        places = {location[1:]: place for location, place in self.places.items() if location[:1] == (key,)}
        return Document(self.name, self.folder, self.tree[key], places)

    def override(self, assignment: str) -> None:
        """Apply one `--set KEY=VALUE`, where KEY is dotted and VALUE is YAML."""
        place = f"--set {assignment}"
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{place}: write it as KEY=VALUE, such as iterations=1000 or matrix.grid=8x8,8x7.")
        parts, node = key.strip().split("."), self.tree
        axis = _mapping(node.get("matrix")).get(parts[0])
        if axis is not None and parts[0] not in node and (len(parts) == 1 or isinstance(axis, dict)):
            parts.insert(0, "matrix")  # an axis needs no prefix
        location: Location = ()
        while True:
            # A key may hold dots itself, as a firmware label does.
            while location == ("firmware",) and len(parts) > 1 and parts[1][:1].isdigit():
                parts[:2] = [".".join(parts[:2])]
            size = next((n for n in range(len(parts), 1, -1) if ".".join(parts[:n]) in node), 1)
            name, parts = ".".join(parts[:size]), parts[size:]
            location += (name,)
            if not parts:
                break
            self.places.setdefault(location, place)
            node[name] = node = node.get(name) or {}
            if not isinstance(node, dict):
                raise InputError(f"{place}: {name} holds a value, and has no keys to set.")
        if location[0] == "matrix" and len(location) == 2 and not text.lstrip().startswith("["):
            text = f"[{text}]"
        node[name] = _Reader(Document(place, self.folder), numbered=False).read(text) or ""
        self.places = {k: v for k, v in self.places.items() if k[: len(location)] != location} | {location: place}


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def read_document(path: Path) -> Document:
    document = Document(str(path), path.absolute().parent)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 1024**2} MiB. Is it the right file?")
    document.tree = _Reader(document).read(content)
    if not isinstance(document.tree, dict):
        found = "is empty" if document.tree is None else "is not a mapping of `key: value` lines"
        raise InputError(f"{path} {found}. `gridsoak init` writes an example.")
    return document


class _Reader:
    def __init__(self, document: Document, *, numbered: bool = True) -> None:
        self._document, self._numbered = document, numbered
        self._values = 0

    def read(self, content: bytes | str) -> Any:
        try:
            yaml = YAML(typ="base", pure=True)
            yaml.max_depth = MAX_DEPTH
            node = yaml.compose(content)
        except MarkedYAMLError as error:
            raise InputError(self._syntax_message(error)) from None
        except YAMLError as error:
            reason = " ".join(str(error).split())
            raise InputError(f"{self._document.name} is not UTF-8 text ({reason}). Save it as UTF-8.") from None
        return None if node is None else self._convert(node, ())

    def _place(self, line: int) -> str:
        return f"{self._document.name}:{line + 1}" if self._numbered else self._document.name

    def _syntax_message(self, error: MarkedYAMLError) -> str:
        mark = error.problem_mark or error.context_mark
        problem, hint = (" ".join(str(error.problem or error.context).split()), "Check the indentation and brackets.")
        if "depth" in problem:
            problem, hint = f"nested more than {MAX_DEPTH} deep", "Flatten it."
        elif "'\\t'" in problem:
            hint = "Indent with spaces, not tabs."
        elif "\N{NO-BREAK SPACE}" in (text := mark.buffer or ""):
            line = text.partition("\N{NO-BREAK SPACE}")[0].count("\n") + 1
            hint = f"Line {line} has a no-break space, as text from a web page may. Type a plain one."
        elif "escape" in problem:
            hint = "Put a pattern in 'single quotes', where a backslash stays as typed."
        elif error.context_mark and error.context_mark.line != mark.line:
            hint = f"What it reads begins on line {error.context_mark.line + 1}. {hint}"
        return f"{self._place(mark.line)}: not valid YAML: {problem}. {hint}"

    def _convert(self, node: Node, location: Location) -> Any:
        place = self._place(node.start_mark.line)
        self._document.places.setdefault(location, place)
        self._count(node, len(location))
        if isinstance(node, ScalarNode):
            if "\0" in node.value or any("\ud800" <= character <= "\udfff" for character in node.value):
                raise InputError(f"{place}: {node.value!r} holds a character that is not text. Remove it.")
            return node.value
        if not isinstance(node, MappingNode):
            return [self._convert(item, (*location, index)) for index, item in enumerate(node.value)]
        if node.flow_style and len(node.value) == 1 and _is_blank(node.value[0][1]):
            key = node.value[0][0]
            if isinstance(key, ScalarNode) and node.end_mark.index - key.end_mark.index <= 2:
                return f"{{{key.value}}}"  # an unquoted placeholder, which YAML takes for a mapping
        mapping = {}
        for name, (key, value) in self._entries(node, len(location)).items():
            self._document.places[(*location, name)] = self._place(key.start_mark.line)
            mapping[name] = None if _is_blank(value) else self._convert(value, (*location, name))
        return mapping

    def _entries(self, node: Node, depth: int) -> dict[str, tuple[Node, Node]]:
        """Return a mapping's entries, including those merged in with `<<`. Its own entries take precedence."""
        self._count(node, depth)
        if not isinstance(node, MappingNode):
            raise InputError(f"{self._place(node.start_mark.line)}: `<<` merges a mapping, and this is none.")
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            place = self._place(key.start_mark.line)
            if not isinstance(key, ScalarNode):
                raise InputError(f"{place}: a key must be plain text. Put quotes around a value with braces.")
            if key.value == "<<":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self._entries(source, depth + 1) | merged
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise InputError(f"{place}: {key.value!r} is given twice, first on line {first}. Keep one.")
            else:
                own[key.value] = (key, value)
        return merged | own

    def _count(self, node: Node, depth: int) -> None:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            limit = f"nest more than {MAX_DEPTH} deep" if depth > MAX_DEPTH else f"pass {MAX_VALUES:,} values"
            raise InputError(f"{self._place(node.start_mark.line)}: with its aliases the file would {limit}.")


def _is_blank(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and not node.value
