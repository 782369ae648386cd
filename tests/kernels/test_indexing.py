"""GatherNd, ScatterNd and SparseToDense."""

import jax
import numpy as np
import pytest

import jax_kernels as jk
from jax_kernels import padded
from sparsejit.converter.errors import InputError
from tests.kernels import support
from tests.kernels.support import FINE, counts, head, pad, same

P = [[1, 2, 3], [4, 5, 6]]
CUBE = np.arange(12).reshape(2, 2, 3)


def none(*shape):
    return np.zeros(shape, np.int32)


@pytest.mark.parametrize(
    ("params", "indices", "options", "expected"),
    [
        (P, none(2, 0), {}, [P, P]),
        (P, none(0), {}, P),
        (P, none(0, 2), {}, none(0)),
        (P, none(0, 1), {}, none(0, 3)),
        (none(0, 3), none(0, 1), {}, none(0, 3)),
        (np.full((1,) * 7, 9), none(7), {}, 9),
        (P, [[0, 3], [-1, 0], [1, 1]], {"out_of_range": "zero"}, [0, 0, 5]),
        (P, [[2], [1]], {"out_of_range": "zero"}, [[0, 0, 0], [4, 5, 6]]),
        (P, [[[2], [0]], [[1], [1]]], {"batch_dims": 1}, [[3, 1], [5, 5]]),
        (CUBE, [[[2], [0]], [[1], [1]]], {"batch_dims": 2}, [[2, 3], [7, 10]]),
        (P, [[-1, -3]], {"out_of_range": "wrap"}, [4]),
        (P, [[-1], [0]], {"out_of_range": "wrap", "batch_dims": 1}, [3, 4]),
        (CUBE, [[1, 0], [0, 1]], {"coordinate_axis": 0}, [[6, 7, 8], [3, 4, 5]]),
        (P, [[2, 0]], {"coordinate_axis": 0, "batch_dims": 1}, [3, 4]),
        # TensorFlow refuses these three, though each has a plain answer.
        (np.full((1,) * 8, 9), none(8), {}, 9),
        (none(2, 0), [[1]], {}, none(1, 0)),
        (none(0, 3), [[0]], {"out_of_range": "zero"}, none(1, 3)),
    ],
)
def test_gather_answers(kernels, params, indices, options, expected):
    same(jk.gather_nd(params, indices, **options), expected)


@pytest.mark.parametrize(
    ("params", "indices", "options", "message"),
    [
        (P, 0, {}, "rank 1 or more"),
        (5, [0], {}, "rank 1 or more"),
        (P, [[0, 0, 0]], {}, "3 coordinates for 2 axes"),
        (P, [[2, 0]], {}, r"index 2 at position 0 is not in \[0, 2\)"),
        (P, [[0, 3]], {}, r"index 3 at position 0 is not in \[0, 3\)"),
        (P, [[-1, 0]], {}, r"index -1 at position 0 is not in \[0, 2\)"),
        (P, [[2, 0]], {"out_of_range": "wrap"}, r"index 2 at position 0 is not in \[-2, 2\)"),
        (P, [[0, -4]], {"out_of_range": "wrap"}, r"index -4 at position 0 is not in \[-3, 3\)"),
        (P, [[0, 2**32]], {}, "index 4294967296"),
        (none(0, 3), [[0]], {}, r"not in \[0, 0\)"),
        (P, [[0, 0]], {"out_of_range": "clip"}, "must be one of error, wrap, zero"),
        (P, [[2], [0], [1], [1]], {"batch_dims": 1}, "do not share 1 batch axes"),
        (P, [[0.0, 1.0]], {}, "must be integers"),
    ],
)
def test_gather_errors(kernels, params, indices, options, message):
    with pytest.raises(InputError, match=f"gather_nd: .*{message}"):
        jk.gather_nd(params, indices, **options)


def trials(capacity, depth, dtype):
    """Counts, limits and indices: first all good, then some bad."""
    rng = np.random.default_rng(0)
    for count, valid in counts(capacity):
        for given, limits, spill in [
            ((4, 3), (4, 3), 0),
            ((3, 9), (3, 3), 1),
            ((-1, 2), (0, 2), 2),
        ]:
            high = np.array(limits[:depth], int) + spill
            indices = rng.integers(-high * (spill > 0), high, (valid, depth)).astype(dtype)
            yield count, given[:depth], limits[:depth], indices


@pytest.mark.parametrize(
    ("policy", "depth", "dtype"),
    [("error", 2, np.int64), ("wrap", 2, np.int32), ("zero", 1, np.int64), ("error", 0, np.int64)],
)
def test_gather_with_padding(kernels, x64, policy, depth, dtype):
    params = np.arange(1.0, 13).reshape(4, 3)
    for count, given, limits, indices in trials(600, depth, dtype):
        out, status = padded.gather_nd(
            params, pad(indices, 600), count, limits=given, out_of_range=policy
        )
        expected, expected_status = support.gather(params, indices, limits, policy)
        same(head(out, len(indices)), expected)
        assert status.tolist() == expected_status


@pytest.mark.parametrize(("width", "size"), [(1, 300_000), (5, 50_000), (64, 70_000)])
def test_a_big_gather_reports_its_first_bad_index(x64, width, size):
    rng = np.random.default_rng(0)
    params, indices = rng.random((1000, width), np.float32), rng.integers(0, 1000, (size, 1))
    expected, bad = params[indices[:, 0]], [size // 3, size // 2, size - 1]
    indices[bad], expected[bad] = 1000, 0
    out, status = padded.gather_nd(params, indices)
    assert np.array_equal(out, expected)
    assert padded.describe(status) == f"index 1000 at position {size // 3} is not in [0, 1000)"


@pytest.mark.parametrize(
    ("reduction", "policy", "depth", "dtype", "capacity"),
    [
        ("replace", "error", 2, np.float32, 600),
        ("replace", "wrap", 1, np.bool_, 8),
        ("replace", "error", 0, np.int8, 40),
        ("add", "skip", 1, np.float64, 600),
        ("add", "error", 2, np.bool_, 8),
        ("mul", "wrap", 2, np.int32, 600),
        ("min", "error", 2, np.float32, 8),
        ("max", "skip", 1, np.float32, 8),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_scatter_with_padding(kernels, x64, reduction, policy, depth, dtype, capacity):
    rng = np.random.default_rng(1)
    choices = [0, 1] if dtype is np.bool_ else [-7, -1, 3, 5, 9]
    if reduction in ("min", "max"):
        choices.append(np.nan)
    for count, given, limits, indices in trials(capacity, depth, np.int64):
        base = rng.choice(choices, (4, 3)).astype(dtype)
        updates = rng.choice(choices, (len(indices), *base.shape[depth:])).astype(dtype)
        expected = support.scatter(base, indices, updates, limits, reduction, policy)
        operands = base, pad(indices, capacity), pad(updates, capacity), count
        out, status = padded.scatter_nd(
            *operands, limits=given, reduction=reduction, out_of_range=policy
        )
        same(out, expected[0])
        assert status.tolist() == expected[1]


def test_scattering_an_array_into_itself(kernels):
    def reverse(x):
        x = x + 1  # A temporary, which XLA is free to update in place.
        return padded.scatter_nd(x, np.arange(5)[::-1, None], x)[0]

    same(jax.jit(reverse)(np.arange(5)), [5, 4, 3, 2, 1])


@pytest.mark.parametrize(
    ("indices", "ordered", "expected"),
    [
        ([], True, [[9, 9], [9, 9]]),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], True, [[1, 2], [3, 4]]),
        ([[1, 0], [0, 1]], False, [[9, 2], [1, 9]]),
        ([[0, 1]] * 3, False, [[9, 3], [9, 9]]),
        ([[0, 0], [1, 0], [0, 1]], True, "the index at position 2 is out of order"),
        ([[0, 1], [0, 1], [5, 0]], True, "the index at position 1 is repeated"),
        ([[1, 1], [-1, 0]], True, "index -1 at position 1 is not in [0, 2)"),
        ([[0, 2]], False, "index 2 at position 0 is not in [0, 2)"),
    ],
)
def test_to_dense(kernels, x64, indices, ordered, expected):
    indices = np.array(indices, int).reshape(-1, 2)
    values = pad(np.arange(1.0, len(indices) + 1), 4)
    out, status = padded.to_dense(
        pad(indices, 4), values, 9, (3, 5), len(indices), limits=(2, 2), ordered=ordered
    )
    if isinstance(expected, str):
        assert padded.describe(status) == expected
    else:
        same(np.asarray(out)[:2, :2], expected)
        assert status.tolist() == FINE


def test_to_dense_with_one_value_for_all_and_with_rank_zero(kernels):
    same(padded.to_dense(np.array([[0], [2]]), True, False, (3,), ordered=True)[0], [1, 0, 1])
    same(padded.to_dense(none(1, 0), np.array([4]), 0, (), ordered=True)[0], 4)
