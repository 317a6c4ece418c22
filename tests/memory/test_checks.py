"""`memory` and `link` against stand-ins with the classic faults of a RAM."""

import numpy as np
import pytest

from tests.workloads.recording import RecordingJob
from workloads.job import SetupError
from workloads.memory.cpu import HostMemory
from workloads.memory.loop import Link, check_link, check_memory
from workloads.memory.patterns import Faults, compare, random_pattern

WORDS = 256


class Ram(HostMemory):
    """Word by word, so that a write to one can disturb another."""

    def __init__(self, store):
        super().__init__(8 * WORDS)
        self.store = store

    def sweep(self, check, write, descending):
        for index in range(WORDS)[:: -1 if descending else 1]:
            yield compare(self.array[index : index + 1], check.words(index, 1), index) if check else Faults()
            if write:
                self.store(self.array, index, write.words(index, 1)[0])


def sound(array, index, word):
    array[index] = word


def stuck_high(array, index, word):
    array[index] = word | (1 << 40 if index == 9 else 0)


def stuck_low(array, index, word):
    array[index] = word & (2**63 - 1 if index == 9 else -1)


def aliased(array, index, word):
    array[[index, 9] if index == 137 else index] = word


def coupled(array, index, word):
    """A bit that rises in one word sets that bit of a higher one."""
    if index == 3 and word & 2 and not array[3] & 2:
        array[9] |= 2
    array[index] = word


@pytest.mark.parametrize(
    ("store", "bits"), [(stuck_high, "bit 40"), (stuck_low, "bit 63"), (aliased, "bit 10"), (coupled, "bit 1")]
)
def test_a_fault_is_named_by_its_word_and_bit_in_the_first_iteration(store, bits):
    check_memory(Ram(store), job := RecordingJob(1))
    assert "the word at offset 0x48 " in job.mismatches[0] and job.mismatches[0].endswith(f": {bits}")


def test_sound_memory_passes_with_a_speed_and_a_digest():
    check_memory(Ram(sound), job := RecordingJob(3))
    assert job.mismatches == [] and ("progress", 3) in job.messages
    assert {("metric", "memory_gb_per_s"), ("note", "tested")} <= {message[:2] for message in job.messages}
    assert [message[0] for message in job.messages].count("digest") == 1


def test_memory_that_was_not_allocated_is_no_pass():
    memory = HostMemory(89 << 20)
    memory.free_bytes = 100 << 20
    with pytest.raises(SetupError, match="only 89 of 100 free MiB"):
        check_memory(memory, RecordingJob(1))


def test_random_words_use_every_bit_evenly():
    shares = np.unpackbits(random_pattern(3).words(0, 4096).view(np.uint8)).reshape(-1, 64).mean(0)
    assert 0.45 < shares.min() < shares.max() < 0.55


@pytest.mark.parametrize("dropped", [None, *range(6)])
def test_a_copy_that_did_nothing_is_found(dropped):
    class Wire(Link):
        words, copies, arrived = WORDS, 0, dict.fromkeys(("to_device", "to_host"), np.zeros(WORDS, np.int64))

        def copy(self, turn, ways):
            if self.copies != dropped:
                self.arrived |= dict.fromkeys(ways, self.PATTERNS[turn].words(0, WORDS))
            self.copies += 1
            return 1e-6

        def faults(self, turn, way):
            return compare(self.arrived[way], self.PATTERNS[turn].words(0, WORDS), 0)

        def head(self, count):
            return self.arrived["to_host"]

    check_link(Wire(), job := RecordingJob(2))
    assert bool(job.mismatches) == (dropped is not None)
    assert ("metric", "both_gb_per_s", pytest.approx(2 * 8 * WORDS / 1e3), None, "higher") in job.messages
