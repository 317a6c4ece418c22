"""What a person in a hurry can take in."""

import re


def long_sentences(text):
    return [each for each in re.split(r"(?<=[.?])\s+", text) if len(each.split()) > 30]


def assert_is_brief(summary):
    lines = summary.splitlines()
    assert len(lines) <= 45, summary
    head, *sections = summary.partition("\nResults: ")[0].split("\n\n")
    points = [point for block in sections for point in block.split("\n  - ")[1:]]
    assert not [each for text in (*head.split("\n  - "), *points) for each in long_sentences(text)]
