"""SparseReorder: TensorFlow's order, and stable where TensorFlow leaves duplicates to chance."""

import numpy as np
import pytest

import jax_kernels as jk
from jax_kernels import padded
from sparsejit.converter.errors import InputError
from tests.kernels.support import counts, head, pad, same

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def order_of(indices):
    return np.lexsort(indices.T[::-1])


def check(indices, capacity=None, count=None):
    size = len(indices)
    capacity = capacity or size
    values = pad(np.arange(size, dtype=np.float32), capacity)
    out, moved = padded.sparse_reorder(pad(indices, capacity), values, count or size)
    assert np.array_equal(head(moved, size), order_of(indices))
    assert np.array_equal(head(out, size), indices[order_of(indices)])


@pytest.mark.parametrize(
    "indices",
    [
        [[1, 0], [0, 2], [0, 1]],
        [[5, 0], [0, 9], [1, 0]],
        [[1, 0], [-1, 2], [0, -4], [0, 0]],
        [[3, 3]] * 17,
        [[2**40 - 1, 0], [0, 2**40 - 1], [2**40 - 1, 0], [0, 0]],
        [[HIGHEST, 0], [LOWEST, 1], [0, HIGHEST], [0, LOWEST], [LOWEST, 0]],
        [[HIGHEST, LOWEST + 1], [HIGHEST - 1, LOWEST], [HIGHEST, LOWEST]],
    ],
)
def test_signed_lexicographic_order(kernels, x64, indices):
    check(np.array(indices), 1000)


def test_duplicates_keep_their_order(kernels, x64):
    rng = np.random.default_rng(0)
    for size in (4, 16, 17, 100, 1000):
        indices = rng.integers(0, 3, (size, 2))
        check(indices, 1000)
        check(indices[order_of(indices)], 1000)


def test_padding(kernels, x64):
    indices = np.random.default_rng(0).integers(-50, 50, (1000, 2))
    for count, valid in counts(1000):
        check(indices[:valid], 1000, count)


def test_a_32_bit_program(kernels):
    rng = np.random.default_rng(0)
    for low, high in [(-5, 5), (0, 10**5), (-(2**31), 2**31)]:
        check(rng.integers(low, high, (90, 3), np.int32), 100)


@pytest.mark.parametrize(("rank", "size"), [(1, 40_000), (3, 5000), (3, 70_001), (5, 40_000)])
def test_every_path_of_the_radix_sort(x64, rank, size):
    rng = np.random.default_rng(0)
    small, shape = rng.integers(0, 1000, (size, rank)), (size, rank)
    outlier, near_top = small.copy(), HIGHEST - small
    outlier[size // 2 + 1, -1] = -7
    near_top[size // 2 + 1, 0] = LOWEST
    almost_sorted = small[order_of(small)]
    almost_sorted[[size - 900, size - 1]] = almost_sorted[[size - 1, size - 900]]
    for indices in [
        small,
        small.astype(np.int32) - 500,
        small % 2,
        small[order_of(small)],
        almost_sorted,
        outlier,
        near_top,
        rng.zipf(1.2, shape),
        rng.integers(LOWEST, HIGHEST, shape),
        rng.choice([LOWEST, -1, 0, 1, HIGHEST], shape),
    ]:
        check(indices)


def test_outputs_too_big_for_the_cache(x64):
    rng = np.random.default_rng(0)
    indices, values = rng.integers(0, 500, (70_001, 3)), rng.random((70_001, 64), np.float32)
    order = order_of(indices)
    for given in ((indices, values), (indices[order], values[order])):
        out, moved = padded.sparse_reorder(*given)
        assert np.array_equal(out, indices[order])
        assert np.array_equal(moved, values[order])


@pytest.mark.parametrize("shape", [[2**40, 2**40], [4096] * 6, [0, 0], [-1, 3], [2] * 7])
def test_only_the_length_of_the_shape_matters(shape):
    indices = np.random.default_rng(0).integers(0, 4096, (9, len(shape)))
    values = np.arange(9) % 2 == 0
    out, moved = jk.sparse_reorder(indices, values, shape)
    same(out, indices[order_of(indices)])
    same(moved, values[order_of(indices)])


def test_no_entries_and_rank_zero():
    assert jk.sparse_reorder(np.zeros((0, 2), int), [], [2, 3])[0].shape == (0, 2)
    assert jk.sparse_reorder([[], []], [7, 5], [])[1].tolist() == [7, 5]


def test_operands_that_disagree():
    with pytest.raises(InputError, match="2 indices but values of shape"):
        jk.sparse_reorder([[0], [1]], [1.0], [2])
    with pytest.raises(InputError, match="one size per column"):
        jk.sparse_reorder([[0], [1]], [1.0, 2.0], [2, 2])


def test_thousands_of_columns(kernels, x64):
    """UniqueV2 along an axis sorts whole slices as rows."""
    indices = np.zeros((9, 3000), np.int64)
    indices[:, [0, 1500, -1]] = np.random.default_rng(0).integers(-1, 1, (9, 3))
    ordered, moved = padded.sparse_reorder(indices, np.arange(9), 8)
    want = np.lexsort(indices[:8].T[::-1])
    np.testing.assert_array_equal(moved[:8], want)
    np.testing.assert_array_equal(ordered[:8], indices[want])
