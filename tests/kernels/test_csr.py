"""The CSR transpose at sizes that take each of its C++ paths, and on broken matrices."""

import re

import jax
import numpy as np
import pytest
import scipy.sparse

import jax_kernels as jk
from sparsejit.converter.errors import InputError
from tests.kernels.support import same

MANY = 300_000


def random_matrix(shape, size, index_type, dtype):
    """Unsorted columns, duplicates, stored zeros, empty rows, and one crowded row and column."""
    rng = np.random.default_rng(0)
    rows, columns = (rng.integers(0, limit, size) for limit in shape)
    rows[::3], columns[::5] = shape[0] // 2, shape[1] - 1
    indptr = np.searchsorted(np.sort(rows), np.arange(shape[0] + 1))
    values = rng.integers(0, 100, size).astype(dtype)
    return indptr.astype(index_type), columns.astype(index_type), values


def assert_transposes(arrays, shape):
    csc = scipy.sparse.csr_array(arrays[::-1], shape=shape).tocsc()
    results = jk.csr_transpose(*arrays, shape)
    assert [result.dtype for result in results] == [array.dtype for array in arrays]
    for actual, wanted in zip(results, (csc.indptr, csc.indices, csc.data), strict=True):
        same(actual, wanted)


@pytest.mark.parametrize(
    ("shape", "index_type", "dtype"),
    [
        ((1000, 70_001), np.int32, np.float32),
        ((2**19, 2**21 + 1), np.int64, np.float64),  # A row and a column's low bits need 64 bits.
        ((1, 1), np.int32, np.int8),
        ((5, 129), np.int64, np.complex128),
        ((90_000, 3), np.int32, np.int16),
    ],
)
def test_big_matrices(shape, index_type, dtype):
    assert_transposes(random_matrix(shape, MANY, index_type, dtype), shape)


def test_unsorted_columns(kernels):
    assert_transposes(random_matrix((30, 20), 200, np.int32, np.float32), (30, 20))


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_matrices_without_cells(kernels, shape):
    results = jk.csr_transpose([0] * (shape[0] + 1), [], [], shape)
    assert [result.tolist() for result in results] == [[0] * (shape[1] + 1), [], []]


def test_broken_matrices(kernels):
    traced = jax.jit(lambda *arrays: jk.csr_transpose(*arrays, (3, 4)))
    for indptr, indices, message in [
        ([1, 1, 2, 3], [0, 1, 2], "indptr must rise from 0 to 3, but is 1 at position 0"),
        ([-1, 1, 2, 3], [0, 1, 2], "but is -1 at position 0"),
        ([0, 2, 1, 3], [0, 1, 2], "but is 1 at position 2"),
        ([0, 2**31 - 1, 2, 3], [0, 1, 2], "but is 2147483647 at position 1"),
        ([0, 1, 2, 2], [0, 1, 2], "but is 2 at position 3"),
        ([0, 1, 2, 4], [0, 1, 2], "but is 4 at position 3"),
        ([0, 1, 2, 3], [0, 4, -1], "index 4 at position 1 is not in [0, 4)"),
        ([0, 1, 2, 3], [0, 1, -1], "index -1 at position 2"),
    ]:
        arrays = [np.int32(array) for array in (indptr, indices, [7, 8, 9])]
        for kernel in (jk.csr_transpose, jk.csr_to_coo):
            with pytest.raises(InputError, match=re.escape(message)):
                kernel(*arrays, (3, 4))
        assert [result.tolist() for result in traced(*arrays)] == [[0] * 5, [0] * 3, [0] * 3]


def test_the_first_bad_column_of_a_big_matrix_is_named():
    shape = (1000, 70_001)
    indptr, indices, values = random_matrix(shape, MANY, np.int32, np.float32)
    indices[[200_000, 290_000]] = shape[1], -(2**31)
    with pytest.raises(InputError, match="index 70001 at position 200000"):
        jk.csr_transpose(indptr, indices, values, shape)
