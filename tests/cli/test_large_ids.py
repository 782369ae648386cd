"""A float that may be a rounded id is refused, by whichever route it comes."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from jax_kernels.runtime.calling.conversion import as_array
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir import INT64, Spec, TensorType
from tests.cli import models
from tests.cli.test_files import npz

ANY_SHAPE = TensorType(INT64, None)
ROUNDED = np.float32([2**24 + 1])


@pytest.mark.parametrize(
    ("given", "bits"),
    [
        (float(2**53 + 1), 53),
        ([[1], [-1e16]], 53),
        ([2**62 + 1, 1e16], 53),
        (np.array([1, 1e16]), 53),
        (np.array([1, 1e16], object), 53),
        (np.array(1e16, object), 53),
        (ROUNDED, 24),
        ([[1], ROUNDED], 24),
        ([2**40, ROUNDED[0]], 24),
        (np.float16([2049]), 11),
        (np.array([257], ml_dtypes.bfloat16), 8),
    ],
)
def test_a_float_that_stands_for_several_integers_is_refused(given, bits):
    with pytest.raises(InputError, match=rf"'id'.*lost digits: from 2\*\*{bits} on"):
        as_array("id", given, ANY_SHAPE)


@pytest.mark.parametrize(
    "given", [[2**53 + 1, 2.0**53 - 1], np.float32([2**24 - 1]), [Fraction(2**60 + 1), 1.0]]
)
def test_exact_numbers_are_kept(given):
    assert as_array("id", given, ANY_SHAPE).tolist() == [int(x) for x in given]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.json", '{"instances": [{"x": [1]}, {"x": [9007199254740993.0]}]}'),
        ("a.jsonl", '{"x": [1]}\n{"x": [1e17]}\n'),
        ("a.csv", "x\n1\n1e+17\n"),
        ("a.csv", "x\n[1]\n[9007199254740993.0]\n"),
        ("a.npz", npz(x=ROUNDED)),
        ("a.npz", npz(x=ROUNDED[None])),
    ],
    ids=["request", "lines", "cell", "list in a cell", "vector", "matrix"],
)
def test_files(score, tmp_path, name, contents, sparse):
    model = models.identity(tmp_path, Spec(INT64, (None, None if sparse else 1), sparse))
    assert "lost digits" in score(model, name, contents).error()


@pytest.mark.parametrize(
    ("name", "contents"),
    [("a.jsonl", '{"item": 1e17}\n'), ("a.npz", npz(item=ROUNDED[None]))],
    ids=["lines", "matrix"],
)
def test_features(score, shop, name, contents):
    assert "lost digits" in score(shop, name, contents).error()
