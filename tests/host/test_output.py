from hypothesis import given
from hypothesis import strategies as st

from orchestrator.host.attempt.output_parser import Series
from orchestrator.host.process.output import BoundedLog, Lines


@given(st.lists(st.integers(0, 40), max_size=6))
def test_lines_are_the_same_wherever_the_reads_fall(cuts):
    data = "\x1b[1;31mGröße 1\x1b[0m\rGröße 2\n\x1b]0;title\x07last".encode()
    edges, lines = [0, *sorted(cuts), len(data)], Lines()
    text = "".join(lines.feed(data[start:end]) for start, end in zip(edges, edges[1:], strict=False))  # noqa: RUF007
    assert text + lines.flush() == "Größe 1\nGröße 2\nlast\n"


def test_a_match_is_not_lost_in_an_endless_line():
    lines = Lines()
    assert "FAULTY" in lines.feed(b"x" * 70_000 + b"FAU") + lines.feed(b"LTY\n")


@given(st.lists(st.text("ab\n", max_size=30), max_size=10))
def test_a_log_keeps_its_head_and_tail(chunks):
    log, whole = BoundedLog(10), "".join(chunks)
    for chunk in chunks:
        log.add(chunk)
    cut = f"{whole[:10]}\n[{len(whole) - 20} characters left out]\n{whole[-10:]}"
    assert log.text() == (whole if len(whole) <= 20 else cut)


def test_a_long_series_is_thinned_but_its_extremes_are_exact():
    series = Series(100)
    for value in range(10_001):
        series.add(float(value))
    assert len(series.values) <= 100
    assert abs(series.reduced("median") - 5000) < 200
    assert [series.reduced(how) for how in ("min", "max", "mean", "last")] == [0, 10_000, 5000, 10_000]
