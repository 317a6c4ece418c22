"""Holds what is read from a run's stored files against a replay of its journal."""

import io
import json
from dataclasses import fields

import pandas as pd
from rich.console import Console

from orchestrator.api import logs
from orchestrator.api.standing import answer_of
from orchestrator.judge.assess import assess
from orchestrator.report import print_summary
from orchestrator.report.kept_summary import print_kept_summary
from orchestrator.results.folder import STANDING
from orchestrator.results.kept import kept
from orchestrator.results.run import Run, open_run
from orchestrator.results.stored import stored_run


def assert_both_ways_agree(folder):
    quick, full = stored_run(folder), open_run(folder)
    assert quick, "the stored tables were not taken"
    for name in (field.name for field in fields(Run)):
        found, expected = getattr(quick, name), getattr(full, name)
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(found, expected, check_exact=True, obj=name)
            assert found.attrs == expected.attrs
        else:
            assert found == expected and type(found) is type(expected), name
    answer, findings = kept(folder, STANDING), assess(full)
    assert answer == json.loads(json.dumps(answer_of(findings)))
    assert _printed(print_kept_summary, answer["summary"], folder) == _printed(print_summary, full, findings)
    assert _as_shown(logs._from_tables(folder, None)) == _as_shown(logs._from_journal(folder, None))


def _printed(function, *arguments):
    function(*arguments, Console(file=(file := io.StringIO()), width=100))
    return file.getvalue()


def _as_shown(attempts):
    return [
        (str(each.cell), each.cell.owner, list(map(each.cell.values, each.cell.members)), *each[1:])
        for each in attempts
    ]
