"""A small call of each public kernel, on operands drawn by chance. It is smooth in its floats."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import jax_kernels as jk

SHAPE, ENTRIES = (4, 2), 4
STORED = np.float32([[1, 0], [0, 0], [1, 1], [0, 1]])


class Subject(NamedTuple):
    call: Callable
    operands: tuple[Callable, ...]


def subject(call, *operands):
    return Subject(call, operands)


def floats(*shape):
    return lambda rng: rng.uniform(0.5, 2, shape)


def below(limit, *shape):
    return lambda rng: rng.integers(0, limit, shape)


def pointers(rng):
    return np.array([0, *np.sort(rng.integers(0, ENTRIES + 1, SHAPE[0] - 1)), ENTRIES])


indices, values, dense = below(SHAPE, ENTRIES, 2), floats(ENTRIES), floats(*SHAPE)
rows, columns = below(SHAPE[0], ENTRIES), below(SHAPE[1], ENTRIES)


def on_entries(kernel, *arguments, **options):
    return subject(lambda i, v: kernel(i, v, SHAPE, *arguments, **options), indices, values)


def on_csr(kernel):
    return subject(lambda *arrays: kernel(*arrays, SHAPE), pointers, columns, values)


SUBJECTS = {
    "coo_to_csr": on_entries(jk.coo_to_csr),
    "csr_to_coo": on_csr(jk.csr_to_coo),
    "csr_transpose": on_csr(jk.csr_transpose),
    "dense_to_sparse": subject(lambda x: jk.dense_to_sparse(x * STORED), dense),
    "embedding_bag": subject(
        lambda t, i, r, w: [
            jk.embedding_bag(t, i, r, 2, *how) for how in [(w, "sqrtn"), (None, "max")]
        ],
        dense,
        rows,
        columns,
        values,
    ),
    "gather_elements": subject(lambda x, i: jk.gather_elements(x, i, 0), dense, indices),
    "gather_nd": subject(lambda x, i: jk.gather_nd(x, i[:, None]), dense, rows),
    "grouped_bag": subject(
        lambda t, i, w: jk.grouped_bag(
            [t, t[:, :1], 2 * t], i[:, 0], i[:, 1], i[::-1, 0] % 3, 2, w, ["mean", "sum", "mean"]
        ),
        dense,
        indices,
        values,
    ),
    "reshape": subject(lambda x: jk.reshape(x, [2, -1]), dense),
    "row_sparse_transpose": subject(lambda i, x: jk.row_sparse_transpose(i, x, SHAPE), rows, dense),
    "sparse_add": subject(
        lambda i, v, j: jk.sparse_add(i, v, j, v * v, SHAPE), indices, values, indices
    ),
    "sparse_concat": subject(
        lambda i, v: jk.sparse_concat([i, i], [v, v * v], [SHAPE] * 2, 1), indices, values
    ),
    "sparse_dense_matmul": subject(
        lambda i, v, x: jk.sparse_dense_matmul(i, v, SHAPE, x), indices, values, floats(2, 2)
    ),
    "sparse_fill_empty_rows": on_entries(jk.sparse_fill_empty_rows, 7),
    "sparse_reduce": on_entries(jk.sparse_reduce, 0, "max"),
    "sparse_reorder": subject(
        lambda i, v, n: jk.sparse_reorder(i, v, SHAPE, count=n), indices, values, below(ENTRIES + 1)
    ),
    "sparse_reshape": subject(
        lambda i, v: jk.sparse_reshape(i, SHAPE, [2, -1])[0] * v[:, None], indices, values
    ),
    "sparse_retain": subject(
        lambda i, v, keep: jk.sparse_retain(i, v, keep > 0), indices, values, columns
    ),
    "sparse_slice": on_entries(jk.sparse_slice, (1, 0), (3, 2)),
    "sparse_softmax": on_entries(jk.sparse_softmax),
    "sparse_sparse_matmul": subject(
        lambda i, v, j, w: jk.sparse_sparse_matmul(i, v, SHAPE, j[:, ::-1], w, SHAPE[::-1]),
        *(indices, values) * 2,
    ),
    "sparse_sum_duplicates": on_entries(jk.sparse_sum_duplicates),
    "sparse_to_dense": on_entries(jk.sparse_to_dense, 7),
    "sparse_transpose": on_entries(jk.sparse_transpose),
    "top_k": subject(lambda x: jk.top_k(x, 2, 0), dense),
    "unique": subject(lambda x: jk.unique(x[np.array([1, 0, 1, 3])]), values),
}
