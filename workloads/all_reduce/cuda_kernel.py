"""The Triton kernel that checks and writes a rank's buffer. Its arithmetic is that of `Pattern.word`."""

import triton
import triton.language as tl

from .words import MULTIPLIER, SHIFT

_MULTIPLIER, _SHIFT = tl.constexpr(MULTIPLIER), tl.constexpr(SHIFT)


@triton.jit
def _words(place, offset, factor):  # type: ignore[no-untyped-def]
    mixed = place.to(tl.uint32) * _MULTIPLIER
    words = ((mixed ^ (mixed >> _SHIFT)) + offset.to(tl.uint32)) * factor.to(tl.uint32)
    return words.to(tl.int32, bitcast=True)


@triton.jit(do_not_specialize=["iteration", "check_offset", "check_factor", "write_offset", "write_factor"])  # type: ignore[untyped-decorator]
def sweep(  # type: ignore[no-untyped-def]
    buffer,
    fault,
    size,
    iteration: tl.int64,
    check_offset: tl.int64,
    check_factor: tl.int64,
    write_offset: tl.int64,
    write_factor: tl.int64,
    CHECK: tl.constexpr,
    WRITE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Check the buffer, write it, or both.

    `fault` holds a count of bad words, and then the iteration, place and content of the first that was seen.
    """
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = place < size
    if CHECK:
        found = tl.load(buffer + place, mask=inside)
        bad = inside & (found != _words(place, check_offset, check_factor))
        if tl.max(bad.to(tl.int32)) > 0:
            slot = fault + place * 0
            first = bad & (tl.atomic_add(slot, 1, mask=bad) == 0)
            tl.store(slot + 1, iteration, mask=first)
            tl.store(slot + 2, place, mask=first)
            tl.store(slot + 3, found, mask=first)
    if WRITE:
        tl.store(buffer + place, _words(place, write_offset, write_factor), mask=inside)
