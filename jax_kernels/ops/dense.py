"""Kernels that go between a dense array and its entries."""

import math

import jax.numpy as jnp
from jax import Array

from jax_kernels import padded
from jax_kernels.ops import calling, entries
from jax_kernels.ops.calling import Operand
from jax_kernels.ops.entries import Shape
from jax_kernels.padded.operands import index_array, require, widest_int
from jax_kernels.padded.status import Code, fine


def sparse_to_dense(
    indices: Operand,
    values: Operand,
    shape: Operand,
    default: Operand | None = None,
    *,
    count: Operand | None = None,
) -> Array:
    """The dense array of these entries. Other cells hold `default`, or zero.

    >>> sparse_to_dense([[0, 1], [1, 2], [0, 1]], [10, 20, 5], (2, 3), default=-1).tolist()
    [[-1, 15, -1], [-1, -1, 20]]

    Entries may come in any order, and duplicates add up. With fewer coordinates than axes, each
    value is a whole slice:

    >>> sparse_to_dense([[1]], [[7, 8]], (2, 2)).tolist()
    [[0, 0], [7, 8]]
    """
    sizes = entries.sizes("shape", shape)
    operands = [entries.indices_for(sizes, indices), values, entries.count_of(count, values)]
    operands += [] if default is None else [entries.default_for(values, default)]
    return _sparse_to_dense(*operands, shape=sizes)


@calling.kernel("sparse_to_dense", *entries.READING)
def _sparse_to_dense(
    indices: Array, values: Array, count: Array, default: Array | None = None, *, shape: Shape
) -> tuple[Array, Array]:
    depth = index_array("indices", indices, 2).shape[1]
    given = entries.checked(indices, values, count, shape[:depth], shape[depth:])
    dense = entries.scattered(shape, given)
    if default is not None:
        stored = entries.occupied(shape[:depth], given)
        stored = jnp.expand_dims(stored, range(depth, len(shape)))
        dense = jnp.where(stored, dense, entries.as_value("default", default, dense.dtype))
    return dense, given.status


def dense_to_sparse(dense: Operand, *, capacity: int | None = None) -> tuple[Array, Array, Array]:
    """The indices and values of the cells that are not zero, in row-major order, and their count.

    >>> indices, values, count = dense_to_sparse([[0, 7], [8, 0]], capacity=3)
    >>> indices.tolist(), values.tolist(), int(count)
    ([[0, 1], [1, 0], [0, 0]], [7, 8, 0], 2)

    The default capacity is the number of cells.
    """
    return _dense_to_sparse(dense, capacity=entries.static_capacity(capacity))


@calling.kernel("dense_to_sparse", Code.CAPACITY)
def _dense_to_sparse(dense: Array, *, capacity: int | None) -> tuple[object, Array]:
    require(
        dense.size < jnp.iinfo(widest_int()).max,
        f"{widest_int()} cannot count {dense.size} cells: call it under jax.enable_x64(True)",
    )
    capacity = dense.size if capacity is None else capacity
    cells = dense.ravel()
    positions, total = padded.true_positions(cells != 0)
    values = entries.taken(cells, positions, total, capacity)
    shape = dense.shape if dense.size else (1,) * dense.ndim
    strides = jnp.array([math.prod(shape[axis + 1 :]) for axis in range(dense.ndim)], widest_int())
    flat = entries.resized(positions, capacity, total)
    indices = flat[:, None] // strides % jnp.array(shape, widest_int())
    total, status = entries.counted(total, capacity, fine())
    return (indices, values, total), status
