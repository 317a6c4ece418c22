"""Parses a tool's JSON, YAML or JUnit into plain mappings and lists, even among other lines of output."""

import contextlib
import json
import re
from typing import Any
from xml.etree import ElementTree

_JUNIT_WORDS = {"": "passed", "run": "passed", "notrun": "skipped", "disabled": "skipped"}
_SOUND = ("passed", "skipped")


def parse(kind: str, text: str) -> Any:
    """Return the documents in `text`, which is in the format `kind`. Raise ValueError if they can't be parsed."""
    try:
        return {"json": _json, "yaml": _yaml, "junit": _junit}[kind](text)
    except RecursionError:
        raise ValueError("they are nested too deeply") from None


def _json(text: str) -> list[Any]:
    """Return every JSON value that begins a line, so JSON Lines works too. A value that is cut short is an error."""
    found, end, decoder = [], 0, json.JSONDecoder()
    for start in re.finditer(r"^[ \t]*(?=\{\s*\"|\[\s*\{)", text, re.MULTILINE):
        if start.end() >= end:
            value, end = decoder.raw_decode(text, start.end())
            found.append(value)
    return found


def _yaml(text: str) -> list[Any]:
    from ruamel.yaml import YAML  # slow to import, and few guards need it
    from ruamel.yaml.error import YAMLError

    documents = re.findall(r"^---\s*$(.*?)(?=^(?:\.\.\.|---)\s*$|\Z)", text, re.MULTILINE | re.DOTALL) or [text]
    try:
        return [YAML(typ="base", pure=True).load(each) for each in documents]
    except YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


def _junit(text: str) -> list[dict[str, Any]]:
    """Return a record for each test case, with its attributes, its properties, `test`, `status` and `reason`."""
    if not (whole := re.search(r"<(testsuites?)\b(?:.*</\1>|[^<]*/>)", text, re.DOTALL)):
        return []
    try:
        root = ElementTree.fromstring(whole[0])
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None
    records = []
    for case in root.iter("testcase"):
        record = case.attrib | {each.get("name", ""): each.get("value", "") for each in case.iter("property")}
        record["test"] = ".".join(filter(None, (case.get("classname"), case.get("name"))))
        record["status"] = _JUNIT_WORDS.get(word := case.get("status", ""), word)
        with contextlib.suppress(StopIteration):
            said = next(each for tag in ("failure", "error", "skipped") for each in case.findall(tag))
            record |= {"status": said.tag, "reason": said.get("message") or said.text or ""}
        records.append(record)
    for suite in (each for each in root.iter() if each.tag in ("testsuite", "testsuites")):
        # What went wrong around the tests has no test case. It may show only in the suite's own counts.
        for tag in ("failure", "error"):
            own = suite.find(tag)
            is_counted = suite.get(f"{tag}s", "0").strip("0") and not any(
                each["status"] not in _SOUND for each in records
            )
            if own is not None or is_counted:
                reason = f"it counts {tag}s that no test case has" if own is None else own.get("message") or own.text
                records.append({"test": suite.get("name", "the suite"), "status": tag, "reason": reason or ""})
    return records
