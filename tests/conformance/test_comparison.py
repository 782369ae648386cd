import numpy as np
import pytest

from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.comparison import Rules, compare, judge, tolerances
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("got", "want", "dtype", "same"),
    [
        ([1.00005, NAN, -INF], [1, NAN, -INF], np.float32, True),
        ([1.001], [1], np.float32, False),
        ([1.00005], [1], np.float64, False),
        ([1.008], [1], ir.BFLOAT16, True),
        ([NAN], [1], np.float32, False),
        ([1], [NAN], np.float32, False),
        ([3e38], [INF], np.float32, False),
        ([INF], [-INF], np.float32, False),
        ([2**62 + 1], [2**62], np.int64, False),
        ([-(2**63)], [2**63 - 1], np.int64, False),
        ([-1], [1], np.int8, False),
        ([b"a\0"], [b"a"], object, False),
        ([True], [False], bool, False),
        ([[1]], [1], np.int32, False),
        ([], [], np.float32, True),
        (b"a", b"a", object, True),
    ],
)
def test_elements(got, want, dtype, same):
    assert (not compare("x", np.array(got, dtype), np.array(want, dtype)).fault) == same


def test_the_worst_element_is_the_furthest_beyond_its_tolerance():
    want = np.array([[1e6, 1], [2, 3]], np.float32)
    found = compare("x", want + np.array([[50, 0], [0.5, 0]], np.float32), want)
    assert found.largest == 50
    assert found.fault == "1 of 4 elements differ; the worst is at [1, 0]: 2.5, expected 2.0"


def test_dtypes_and_names_must_agree():
    assert compare("x", np.int32([1]), np.int64([1])).fault == "it is int32[1], expected int64[1]"
    one, two = (Answer("answered", dict.fromkeys(names, np.ones(1))) for names in ("a", "ab"))
    assert judge(one, two, Rules()).status == judge(two, one, Rules()).status == "mismatch"


@pytest.mark.parametrize(("values", "status"), [([2, 1, 3], "pass"), ([1, 3, 2], "mismatch")])
def test_only_values_at_equal_indices_may_change_places(values, status):
    def answer(values):
        return Answer("answered", {"i": np.array([[0, 1], [0, 1], [0, 2]]), "v": np.array(values)})

    assert judge(answer(values), answer([1, 2, 3]), Rules(unordered={"v": "i"})).status == status
    assert judge(answer(values), answer([1, 2, 3]), Rules()).status == "mismatch"


@pytest.mark.parametrize(
    ("got", "want", "status"),
    [
        ("rejected", "rejected", "pass"),
        ("rejected", "answered", "mismatch"),
        ("answered", "rejected", "mismatch"),
        ("answered", "unavailable", "skipped"),
        ("answered", "crashed", "crashed"),
        ("crashed", "rejected", "error"),
        ("unavailable", "crashed", "error"),
    ],
)
def test_raising_is_part_of_conformance(got, want, status):
    assert judge(Answer(got), Answer(want), Rules()).status == status


def test_tolerances():
    chosen = tolerances(rtol=0, atol={"float16": 0.5})
    assert (chosen["float16"], chosen["float32"]) == ((0, 0.5), (0, 1e-5))
    for bad in (-1, NAN, INF, {"int32": 1}):
        with pytest.raises(InputError):
            tolerances(rtol=bad)
