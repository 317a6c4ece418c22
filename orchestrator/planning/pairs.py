"""Schedules every pair of some members in as few rounds as possible."""

from collections.abc import Iterator


def round_robin(count: int) -> Iterator[tuple[int, int]]:
    """Yield every pair, in rounds that use no member twice. One member keeps its seat, and the others rotate."""
    seats = count - 1 + count % 2  # the seats that rotate. With an odd count, the fixed seat is empty
    for turn in range(seats):
        facing = [(turn, seats), *(((turn + n) % seats, (turn - n) % seats) for n in range(1, seats // 2 + 1))]
        yield from ((min(pair), max(pair)) for pair in facing if max(pair) < count)
