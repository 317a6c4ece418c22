"""What a driver stores from its own memory is what a replay of its journal gives."""

from unittest import mock

import pytest

from orchestrator.api import drive
from orchestrator.api.result import publish
from tests.results.agreement import assert_both_ways_agree
from tests.truth.story import Story


@pytest.mark.parametrize("seed", range(6))
def test_a_story_reads_the_same_from_its_tables_as_from_its_journal(seed, tmp_path):
    def finish(folder, history, interrupted):
        ends.append(publish(folder, history, interrupted=interrupted))
        assert_both_ways_agree(folder)

    story, ends = Story(seed, tmp_path, None), []
    with story.in_the_lab(), mock.patch.object(drive, "_finish", finish):
        story.play()
        drive.resume(story.run, **story.options)
    assert ends
