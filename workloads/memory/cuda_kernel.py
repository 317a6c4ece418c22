"""The Triton kernel that checks and writes patterns. Its arithmetic is that of `Pattern.words`."""

import triton
import triton.language as tl

from .patterns import MAX_NAMED, MULTIPLIER, SHIFT

_MULTIPLIER, _MAX_NAMED = tl.constexpr(MULTIPLIER), tl.constexpr(MAX_NAMED)
_SHIFT = tl.constexpr(SHIFT)
NONE, PLAIN, MIXED = range(3)  # for CHECK and WRITE


@triton.jit
def _words(index, step, offset, KIND: tl.constexpr):
    words = index * step + offset
    if KIND == 2:
        words *= _MULTIPLIER
        words ^= words >> _SHIFT
        words *= _MULTIPLIER
    return words


@triton.jit(do_not_specialize=["first", "check_step", "check_offset", "write_step", "write_offset"])
def sweep(
    memory,
    faults,
    first: tl.int64,
    check_step: tl.int64,
    check_offset: tl.int64,
    write_step: tl.int64,
    write_offset: tl.int64,
    CHECK: tl.constexpr,
    WRITE: tl.constexpr,
    DESCENDING: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Check the memory, write it, or both. Its size must be a multiple of BLOCK.

    `faults` holds a count of bad words, and then the index and content of the first few.
    """
    block = tl.program_id(0)
    if DESCENDING:
        block = tl.num_programs(0) - 1 - block
    place = block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    if CHECK != 0:
        found = tl.load(memory + place)
        bad = found != _words(first + place, check_step, check_offset, CHECK)
        if tl.max(bad.to(tl.int32)) > 0:
            slot = tl.atomic_add(faults + place * 0, 1, mask=bad)
            named = bad & (slot < _MAX_NAMED)
            tl.store(faults + 1 + 2 * slot, first + place, mask=named)
            tl.store(faults + 2 + 2 * slot, found, mask=named)
    if WRITE != 0:
        tl.store(memory + place, _words(first + place, write_step, write_offset, WRITE))
