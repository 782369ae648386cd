"""Kernels on sparse tensors in coordinate form: `indices[n, rank]`, `values[n]` and a shape."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_kernels import padded
from jax_kernels.ops import calling, entries
from jax_kernels.ops.calling import Operand
from jax_kernels.padded.operands import only, require, widest_int
from jax_kernels.padded.status import Code, first_failure
from sparsejit.converter.errors import InputError

_RESHAPING = [code for code in Code if Code.NEGATIVE_SIZE <= code <= Code.ENTRIES_WITHOUT_CELLS]


def sparse_reshape(
    indices: Operand, shape: Operand, new_shape: Operand, *, count: Operand | None = None
) -> tuple[Array, Array]:
    """The coordinates of the same cells in `new_shape`, and that shape with its -1 inferred.

    >>> indices, shape = sparse_reshape([[0, 1], [1, 2]], [2, 3], [-1, 2])
    >>> indices.tolist(), shape.tolist()
    ([[0, 1], [2, 1]], [3, 2])

    As in TensorFlow, entries keep their order, 0 is a size like any other, and coordinates are not
    checked against the shape. Both shapes may be traced. Where traced shapes do not agree, or have
    more cells than a 32-bit program can count, both results are filled with -1.
    """
    indices, shape = calling.as_indices(indices), calling.as_indices(shape)
    operands = indices, _wide_enough(shape), calling.as_indices(new_shape)
    if (
        any(map(calling.is_traced, operands))
        and operands[1] is not shape
        and widest_int() != np.int64
    ):
        raise InputError(
            "sparse_reshape: the shape has more cells than int32 can count: "
            "trace under jax.enable_x64(True)"
        )
    return _sparse_reshape(*operands, *_optional(count))


def _wide_enough(shape: Array | np.ndarray) -> Array | np.ndarray:
    """`shape`, as int64 if it is known to have 2**31 cells or more."""
    if calling.is_traced(shape) or shape.ndim != 1 or shape.dtype.kind != "i":
        return shape
    return np.array(shape, np.int64) if math.prod(shape.tolist()) >= 2**31 else shape


@calling.kernel("sparse_reshape", Code.COUNT, *_RESHAPING)
def _sparse_reshape(
    indices: Array, shape: Array, new_shape: Array, count: Array | None = None
) -> tuple[object, Array]:
    indices, shape, status = padded.sparse_reshape(indices, shape, new_shape, count, on_failure=-1)
    if count is not None:
        valid, counted = entries.present(count, len(indices))
        indices, status = only(valid, indices), first_failure(counted, status)
    return (indices, shape), status


def sparse_reorder(
    indices: Operand, values: Operand, shape: Operand, *, count: Operand | None = None
) -> tuple[Array, Array]:
    """The entries sorted by their coordinates, first axis first. Duplicates keep their order.

    >>> indices, values = sparse_reorder([[1, 0], [0, 2], [0, 1]], [10, 20, 30], [2, 3])
    >>> indices.tolist(), values.tolist()
    ([[0, 1], [0, 2], [1, 0]], [30, 20, 10])

    Only the length of `shape` matters: the order is right for any number of cells, and for
    coordinates outside the shape. `values` may have further axes.
    """
    shape = calling.as_indices(shape)
    operands = calling.as_indices(indices), values, *_optional(count)
    return _sparse_reorder(*operands, shape_of_shape=jnp.shape(shape))


@calling.kernel("sparse_reorder", Code.COUNT)
def _sparse_reorder(
    indices: Array, values: Array, count: Array | None = None, *, shape_of_shape: tuple[int, ...]
) -> tuple[object, Array | None]:
    require(
        shape_of_shape == indices.shape[1:],
        f"indices of shape {indices.shape} need one size per column, not {shape_of_shape}",
    )
    indices, values = padded.sparse_reorder(indices, values, count)
    if count is None:
        return (indices, values), None
    valid, status = entries.present(count, len(indices))
    return (only(valid, indices), only(valid, values)), status


def _optional(count: Operand | None) -> list[Operand]:
    """Without a count there is no padding to clear, which saves a pass over the results."""
    return [] if count is None else [count]
