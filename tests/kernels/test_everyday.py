"""The public kernels against NumPy and SciPy, in every dtype and under every transformation.

`everything` calls each kernel on padded entries, so that one compilation tests them all.
"""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.special

import jax_kernels as jk
from jax_kernels import native
from tests.kernels.support import compiled, pad, quickly

SHAPE, SIZE = (6, 5), 12
ROWS, COLUMNS = SHAPE


def sample(seed, count, index_type=np.int64, dtype=np.float64):
    """Shuffled entries with a duplicate and an empty row, then poison. Sums of them are exact."""
    rng = np.random.default_rng(seed)
    indices = rng.integers(0, SHAPE, (count, 2)).astype(index_type)
    indices[indices[:, 0] == 2, 0] = 3
    indices[-1:] = indices[:1]
    numbers = rng.permutation(SIZE)[:count]
    values = (numbers % 3 > 0 if dtype == np.bool_ else numbers).astype(dtype)
    dense = (rng.integers(0, 4, SHAPE) * rng.integers(0, 2, COLUMNS)).astype(dtype)
    return pad(indices, SIZE), pad(values, SIZE), dense, index_type(count)


def everything(indices, values, dense, count):
    given, padded = (indices, values, SHAPE), {"count": count}
    rows, columns = indices.T
    csr = jk.coo_to_csr(*given, **padded)
    transposed = jk.sparse_transpose(*given, **padded)[:2]
    three_rows = jnp.array([4, 1, 4, -9], indices.dtype)
    out = {
        "to_dense": jk.sparse_to_dense(*given, default=1, **padded),
        "from_dense": jk.dense_to_sparse(dense),
        "transpose": transposed,
        "concat": drop_shape(
            jk.sparse_concat([indices] * 2, [values] * 2, [SHAPE] * 2, -1, counts=[count] * 2)
        ),
        "slice": drop_shape(jk.sparse_slice(*given, (1, 1), (9, 3), **padded)),
        "retain": jk.sparse_retain(indices, values, columns % 2 == 0, **padded, capacity=SIZE + 1),
        "fill": jk.sparse_fill_empty_rows(*given, dense[0, 0], **padded),
        "add": jk.sparse_add(
            indices, values, indices[:3], values[:3], SHAPE, **padded, other_count=count // 4
        ),
        "sum": jk.sparse_reduce(*given, axis=0, **padded),
        "max": jk.sparse_reduce(*given, axis=-1, reduction="max", keepdims=True, **padded),
        "min": jk.sparse_reduce(*given, reduction="min", **padded),
        "unique": jk.unique(values, **padded),
        "csr": csr,
        "coo": jk.csr_to_coo(*csr, SHAPE, **padded),
        "csr_transpose": jk.csr_transpose(*csr, SHAPE, **padded),
        "row_sparse": jk.row_sparse_transpose(three_rows, dense[:4], (7, COLUMNS), count=3),
        "elements": jk.gather_elements(dense, rows[:4].reshape(2, 2) % ROWS - 3, 0),
        "reshape": jk.reshape(dense, (0, -1, 1)),
        "gather_nd": jk.gather_nd(dense, transposed[0][:, ::-1]),
        "reorder": jk.sparse_reorder(*given, **padded),
        "sparse_reshape": jk.sparse_reshape(indices, SHAPE, (-1,), **padded),
    }
    if values.dtype != bool:
        out["matmul"] = jk.sparse_dense_matmul(*given, dense.T, **padded)
        out["bag"] = jk.embedding_bag(dense, rows, columns, COLUMNS, values, **padded)
    if jnp.issubdtype(values.dtype, jnp.floating):
        out["softmax"] = jk.sparse_softmax(*given, **padded)
        out["tall softmax"] = jk.sparse_softmax(indices, values, (10**9, COLUMNS), **padded)
    return out


def drop_shape(results):
    return results[0], results[1], results[3]


def zero_padded(capacity, *arrays):
    return tuple(
        np.concatenate([array, np.zeros((capacity - len(array), *array.shape[1:]), array.dtype)])
        for array in map(np.asarray, arrays)
    )


def counted(capacity, *arrays):
    return *zero_padded(capacity, *arrays), len(arrays[0])


def in_order(indices, values):
    order = np.lexsort(indices.T[::-1])
    return indices[order], values[order]


def expected(indices, values, dense, count):
    """What `everything` should give, in float64."""
    logical = values.dtype == np.bool_
    total = (lambda sums: np.minimum(sums, 1)) if logical else (lambda sums: sums)
    raw_rows, dense = indices[:4, 0], dense.astype(float)
    indices, values = indices[:count], values[:count].astype(float)
    rows, columns = indices.T
    summed = scipy.sparse.coo_array((values, (rows, columns)), shape=SHAPE).toarray()
    stored = np.zeros(SHAPE, bool)
    stored[rows, columns] = True
    by_row, by_column = in_order(indices, values), in_order(indices[:, ::-1], values)
    indptr = np.searchsorted(by_row[0][:, 0], np.arange(ROWS + 1))
    csc = scipy.sparse.csr_array((by_row[1], by_row[0][:, 1], indptr), shape=SHAPE).tocsc()

    twice = np.concatenate([indices, indices + np.array([0, COLUMNS])]), np.tile(values, 2)
    boxed, even = (rows >= 1) & (columns >= 1) & (columns < 4), columns % 2 == 0
    empty = ~stored.any(axis=1)
    filled = np.concatenate([indices, np.pad(np.argwhere(empty), ((0, 0), (0, 1)))])
    fillers = np.concatenate([values, np.full(empty.sum(), dense[0, 0])])
    grouped = np.argsort(filled[:, 0], kind="stable")
    added = summed.copy()
    np.add.at(added, tuple(indices[: count // 4].T), values[: count // 4])
    distinct = list(dict.fromkeys(values.tolist()))
    inverse = np.array([distinct.index(value) for value in values], int)
    tall = np.zeros((7, COLUMNS))
    np.add.at(tall, [4, 1, 4], dense[:3])
    used = np.flatnonzero(dense[:3].any(axis=0))
    softmax = np.zeros(SIZE)
    for row in set(rows):
        softmax[:count][rows == row] = scipy.special.softmax(values[rows == row])
    return {
        "to_dense": np.where(stored, total(summed), 1),
        "from_dense": counted(dense.size, np.argwhere(dense), dense[dense != 0]),
        "transpose": zero_padded(SIZE, *by_column),
        "concat": counted(2 * SIZE, *in_order(*twice)),
        "slice": counted(SIZE, indices[boxed] - 1, values[boxed]),
        "retain": counted(SIZE + 1, indices[even], values[even]),
        "fill": (*zero_padded(SIZE + ROWS, filled[grouped], fillers[grouped]), empty, len(filled)),
        "add": counted(SIZE + 3, np.argwhere(stored), total(added[stored])),
        "sum": total(summed.sum(axis=0)),
        "max": np.array([[max(values[rows == row], default=0)] for row in range(ROWS)]),
        "min": min(values, default=0),
        "unique": (*zero_padded(SIZE, distinct, inverse, np.bincount(inverse)), len(distinct)),
        "csr": (indptr, *zero_padded(SIZE, by_row[0][:, 1], by_row[1])),
        "coo": zero_padded(SIZE, *by_row),
        "csr_transpose": (csc.indptr, *zero_padded(SIZE, csc.indices, csc.data)),
        "row_sparse": counted(COLUMNS, used, total(tall.T[used])),
        "elements": np.take_along_axis(dense[:, :2], raw_rows.reshape(2, 2) % ROWS - 3, 0),
        "reshape": dense[..., None],
        "gather_nd": dense[tuple(zero_padded(SIZE, by_column[0])[0].T[::-1])],
        "reorder": zero_padded(SIZE, *by_row),
        "sparse_reshape": (
            *zero_padded(SIZE, rows[:, None] * COLUMNS + columns[:, None]),
            np.array([dense.size]),
        ),
        "matmul": summed @ dense.T,
        "bag": summed.T @ dense,
        "softmax": softmax,
        "tall softmax": softmax,
    }


def assert_right(results, operands):
    dtype, wanted = operands[1].dtype, expected(*operands)
    for name, result in results.items():
        pairs = zip(jax.tree.leaves(result), jax.tree.leaves(wanted[name]), strict=True)
        for actual, right in pairs:
            actual = np.asarray(actual)
            assert actual.shape == np.shape(right), name
            if np.asarray(right).dtype == float and np.size(right) > 1:
                assert actual.dtype == dtype, name
            close = {}
            if "softmax" in name:
                close = {"rtol": 4 * float(jnp.finfo(dtype).eps), "atol": 1e-7}
            np.testing.assert_allclose(actual.astype(float), right, err_msg=name, **close)


# The tests of vmap and grad cover float32 and float64.
@pytest.mark.parametrize(
    ("index_type", "dtype", "wide"),
    [
        (np.int32, np.float16, True),
        (np.int32, jnp.bfloat16, False),
        (np.int64, np.int64, True),
        (np.int32, np.bool_, False),
    ],
)
def test_every_kernel_under_jit(kernels, index_type, dtype, wide):
    with jax.enable_x64(wide):
        run = compiled(everything, *sample(0, SIZE, index_type, dtype))
        for seed, count in enumerate([0, 1, 2, 7, 9, SIZE, SIZE]):
            operands = sample(seed, count, index_type, dtype)
            assert_right(run(*operands), operands)


def test_every_kernel_under_vmap(kernels):
    members = [sample(seed, count, np.int32, np.float32) for seed, count in enumerate([9, 0, SIZE])]
    batch = jax.tree.map(lambda *arrays: np.stack(arrays), *members)
    results = jax.device_get(quickly(jax.vmap(everything))(*batch))
    for place, operands in enumerate(members):
        assert_right(
            jax.tree.map(functools.partial(np.take, indices=place, axis=0), results), operands
        )


def test_every_gradient_matches_finite_differences(kernels, x64):
    indices, values, dense, count = sample(1, 9)
    rng = np.random.default_rng(0)
    values, dense = values / 4, dense + rng.random(SHAPE)
    wanted = expected(indices, values, dense, count)
    mixers = jax.tree.map(lambda leaf: rng.random(np.shape(leaf)), wanted)

    def mixed(kernels, values, dense):
        results = kernels(indices, values, dense, count)
        terms = jax.tree.map(lambda result, mixer: (result * mixer).sum(), results, mixers)
        return sum(jax.tree.leaves(terms)), results

    def slopes(function, array):
        steps = 1e-6 * np.eye(array.size).reshape(-1, *array.shape)
        return [(function(array + step)[0] - function(array - step)[0]) / 2e-6 for step in steps]

    gradient = jax.grad(functools.partial(mixed, everything), argnums=(0, 1), has_aux=True)
    (by_values, by_dense), results = quickly(gradient)(values, dense)
    assert_right(results, (indices, values, dense, count))
    numeric = slopes(lambda moved: mixed(expected, moved, dense), values)
    np.testing.assert_allclose(by_values, numeric, atol=1e-5)
    numeric = slopes(lambda moved: mixed(expected, values, moved), dense)
    np.testing.assert_allclose(np.ravel(by_dense), numeric, atol=1e-5)


def test_every_kernel_lowers_to_plain_xla_for_accelerators():
    with native.using("native"):
        export = jax.export.export(jax.jit(everything), platforms=["cuda", "tpu"])
        text = export(*sample(0, 9, np.int32, np.float32)).mlir_module()
    assert re.findall(r"custom_call @(\w+)", text) == []
