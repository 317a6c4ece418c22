import pytest

from orchestrator.spec.ranges import with_ranges


def values(first, last, step=None):
    return with_ranges({"from": first, "to": last} | ({"step": step} if step else {}))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (("1800", "1770", "10"), "1800 1790 1780 1770"),
        (("1800", "1780", "-10"), "1800 1790 1780"),
        (("0.7", "1.0", "0.1"), "0.7 0.8 0.9 1"),
        (("1", "10", "4"), "1 5 9 10"),
        (("-1", "1"), "-1 0 1"),
        (("5", "5"), "5"),
        (("800mV", "820mV", "10mV"), "800mV 810mV 820mV"),
        (("1e3", "2_000", "500"), "1000 1500 2000"),
    ],
)
def test_a_range_has_both_its_ends(given, expected):
    assert values(*given) == expected.split()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (("1", "9", "0"), "is 0"),
        (("1", None), "missing"),
        (("1,5", "9"), "no number"),
        (("1V", "9mV"), "units"),
        (("1", "1e9"), "over"),
    ],
)
def test_a_bad_range_is_refused(given, words):
    with pytest.raises(ValueError, match=words):
        values(*given)
