"""Kernels on matrices stored as row numbers `indices[n]` and whole rows `values[n, columns]`."""

import jax.numpy as jnp
from jax import Array

from jax_kernels import padded
from jax_kernels.ops import calling, entries
from jax_kernels.ops.calling import Operand
from jax_kernels.ops.entries import Shape
from jax_kernels.padded.operands import index_array, only, require


def row_sparse_transpose(
    indices: Operand,
    values: Operand,
    shape: Operand,
    *,
    count: Operand | None = None,
    capacity: int | None = None,
) -> tuple[Array, Array, Array]:
    """The row numbers, rows and count of the transpose of a row-sparse matrix of `shape`.

    >>> indices, values, count = row_sparse_transpose([0, 2], [[1, 0, 2], [0, 0, 3]], (3, 3))
    >>> indices.tolist(), values.tolist(), int(count)
    ([0, 2, 0], [[1, 0, 0], [2, 0, 3], [0, 0, 0]], 2)

    As in MXNet, each column that stores something other than zero becomes a row, in ascending
    order. Input rows may come in any order, and repeated ones add up. The default capacity is the
    number of columns.
    """
    sizes = entries.sizes("shape", shape)
    operands = calling.as_indices(indices), values, entries.count_of(count, values)
    return _row_sparse_transpose(*operands, shape=sizes, capacity=entries.static_capacity(capacity))


@calling.kernel("row_sparse_transpose", *entries.RESIZING)
def _row_sparse_transpose(
    indices: Array, values: Array, count: Array, *, shape: Shape, capacity: int | None
) -> tuple[object, Array]:
    require(len(shape) == 2, f"only a matrix has a transpose, not shape {shape}")
    indices = entries.able_to_index(shape, index_array("indices", indices, 1))
    given = entries.checked(indices[:, None], values, count, shape[:1], shape[1:])
    capacity = shape[1] if capacity is None else capacity
    columns, total = padded.true_positions(jnp.any(only(given.usable, values) != 0, axis=0))
    stored = entries.taken(values.T, columns, total, capacity).T
    rows = entries.scattered((shape[0], capacity), given._replace(values=stored)).T
    columns = entries.resized(columns, capacity, total).astype(indices.dtype)
    total, status = entries.counted(total, capacity, given.status)
    return (columns, rows, total), status
