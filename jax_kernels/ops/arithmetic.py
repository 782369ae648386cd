"""Kernels that combine the values of entries."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_kernels import padded
from jax_kernels.ops import calling, entries
from jax_kernels.ops.calling import Operand
from jax_kernels.ops.entries import Entries, Shape
from jax_kernels.padded import repeatable
from jax_kernels.padded.operands import accumulator, only, prefix, require, require_choice

# Up to this many rows for each entry, a slot for every row is cheaper than sorting the entries.
_ROWS_PER_ENTRY = 8


def sparse_add(
    indices: Operand,
    values: Operand,
    other_indices: Operand,
    other_values: Operand,
    shape: Operand,
    *,
    count: Operand | None = None,
    other_count: Operand | None = None,
    capacity: int | None = None,
) -> tuple[Array, Array, Array]:
    """The sorted indices, values and count of the sum of two tensors of one shape.

    >>> indices, values, count = sparse_add([[2], [0]], [1, 2], [[2], [1]], [-1, 5], (3,))
    >>> indices.tolist(), values.tolist(), int(count)
    ([[0], [1], [2], [0]], [2, 5, 0, 0], 3)

    Entries may come in any order. Each cell comes out once, even if its sum is zero. The default
    capacity is the sum of the inputs' lengths.
    """
    sizes = entries.sizes("shape", shape)
    return _sparse_add(
        entries.indices_for(sizes, indices),
        entries.indices_for(sizes, other_indices),
        *entries.alike([values, other_values]),
        entries.count_of(count, values),
        entries.count_of(other_count, other_values),
        shape=sizes,
        capacity=entries.static_capacity(capacity),
    )


@calling.kernel("sparse_add", *entries.RESIZING)
def _sparse_add(*operands: Array, shape: Shape, capacity: int | None) -> tuple[object, Array]:
    sides = operands[0::2], operands[1::2]
    parts = [entries.checked(indices, values, count, shape) for indices, values, count in sides]
    return _merged(entries.joined(parts), capacity)


def sparse_sum_duplicates(
    indices: Operand,
    values: Operand,
    shape: Operand,
    *,
    count: Operand | None = None,
    capacity: int | None = None,
) -> tuple[Array, Array, Array]:
    """The sorted indices, values and count, with the entries of each cell added into one.

    >>> indices, values, count = sparse_sum_duplicates([[4], [1], [4]], [1, 2, 3], (5,))
    >>> indices.tolist(), values.tolist(), int(count)
    ([[1], [4], [0]], [2, 4, 0], 2)

    Leave out a column of `indices` and its size to sum over that axis with a sparse result.
    """
    sizes = entries.sizes("shape", shape)
    operands = entries.indices_for(sizes, indices), values, entries.count_of(count, values)
    return _sum_duplicates(*operands, shape=sizes, capacity=entries.static_capacity(capacity))


@calling.kernel("sparse_sum_duplicates", *entries.RESIZING)
def _sum_duplicates(
    indices: Array, values: Array, count: Array, *, shape: Shape, capacity: int | None
) -> tuple[object, Array]:
    return _merged(entries.checked(indices, values, count, shape), capacity)


def _merged(given: Entries, capacity: int | None) -> tuple[object, Array]:
    size = len(given.values)
    capacity = size if capacity is None else capacity
    indices, values, stored = entries.in_order(given, size)
    starts = entries.run_starts(indices, stored)
    positions, total = padded.true_positions(starts)
    by_cell = Entries(jnp.cumsum(starts)[:, None] - 1, values, prefix(stored, size), given.status)
    indices = entries.taken(indices, positions, total, capacity)
    total, status = entries.counted(total, capacity, given.status)
    return (indices, entries.scattered((capacity,), by_cell), total), status


def sparse_reduce(
    indices: Operand,
    values: Operand,
    shape: Operand,
    axis: int | Sequence[int] | None = None,
    reduction: Literal["sum", "max", "min"] = "sum",
    *,
    keepdims: bool = False,
    count: Operand | None = None,
) -> Array:
    """The dense sum, maximum or minimum of the stored values over `axis`, by default all axes.

    >>> indices, values = [[2, 1], [0, 0], [0, 2]], [-5, -1, -2]
    >>> sparse_reduce(indices, values, (3, 3), axis=1).tolist()
    [-3, 0, -5]
    >>> sparse_reduce(indices, values, (3, 3), axis=1, reduction="max").tolist()
    [-1, 0, -5]

    As in TensorFlow, absent cells take no part, and a group with no entries gives 0.
    """
    sizes = entries.sizes("shape", shape)
    axes = range(len(sizes)) if axis is None else entries.axes_of("axis", axis, len(sizes))
    require_choice("reduction", reduction, ("sum", "max", "min"))
    operands = entries.indices_for(sizes, indices), values, entries.count_of(count, values)
    return _sparse_reduce(
        *operands, shape=sizes, axes=tuple(axes), reduction=reduction, keepdims=bool(keepdims)
    )


@calling.kernel("sparse_reduce", *entries.READING)
def _sparse_reduce(
    indices: Array,
    values: Array,
    count: Array,
    *,
    shape: Shape,
    axes: Shape,
    reduction: str,
    keepdims: bool,
) -> tuple[Array, Array]:
    given = entries.checked(indices, values, count, shape)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    groups = given._replace(indices=given.indices[:, np.array(kept, int)])
    sizes = tuple(shape[axis] for axis in kept)
    if reduction == "sum":
        out = entries.scattered(sizes, groups)
    else:
        require(not jnp.iscomplexobj(values), f"complex values have no {reduction}")
        lowest, highest = _extremes(values.dtype)
        out = entries.scattered(sizes, groups, reduction, lowest if reduction == "max" else highest)
        out = jnp.where(entries.occupied(sizes, groups), out, jnp.zeros((), out.dtype))
    return jnp.expand_dims(out, axes) if keepdims else out, given.status


def _extremes(dtype: np.dtype) -> tuple[Any, Any]:
    if jnp.issubdtype(dtype, jnp.integer):
        return dtype.type(jnp.iinfo(dtype).min), dtype.type(jnp.iinfo(dtype).max)
    return (False, True) if dtype == np.bool_ else (-np.inf, np.inf)


def sparse_softmax(
    indices: Operand, values: Operand, shape: Operand, *, count: Operand | None = None
) -> Array:
    """New values: the softmax over the stored entries that share all but the last coordinate.

    >>> sparse_softmax([[0, 0], [1, 1], [0, 2]], [3.0, 9.0, 3.0], (2, 3)).tolist()
    [0.5, 1.0, 0.5]

    Entries may come in any order, and keep it. Duplicates count separately.
    """
    sizes = entries.sizes("shape", shape)
    operands = entries.indices_for(sizes, indices), values, entries.count_of(count, values)
    return _sparse_softmax(*operands, shape=sizes)


@calling.kernel("sparse_softmax", *entries.READING)
def _sparse_softmax(
    indices: Array, values: Array, count: Array, *, shape: Shape
) -> tuple[Array, Array]:
    require(len(shape) > 0, "a sparse tensor of rank 0 has no axis to normalise")
    require(jnp.issubdtype(values.dtype, jnp.floating), f"needs floats, not {values.dtype}")
    given = entries.checked(indices, values, count, shape)
    rows, num_rows = _row_numbers(given, shape[:-1])
    # Padding gets a row of its own, full of zeros.
    rows = jnp.where(given.usable, rows, num_rows)
    logits = only(given.usable, values).astype(accumulator(values.dtype))
    peaks = jax.ops.segment_max(lax.stop_gradient(logits), rows, num_rows + 1)
    weights = jnp.exp(logits - peaks[rows])
    weights /= repeatable.read_at(repeatable.segment_sum(weights, rows, num_rows + 1), (rows,))
    return only(given.usable, weights).astype(values.dtype), given.status


def _row_numbers(given: Entries, sizes: Shape) -> tuple[Array, int]:
    """Numbers that are equal where the leading coordinates are, and a bound on them."""
    size, leading = len(given.values), given.indices[:, :-1]
    if 0 < math.prod(sizes) <= min(_ROWS_PER_ENTRY * size, 2**30):
        strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        return (leading * np.array(strides, leading.dtype)).sum(axis=1), math.prod(sizes)
    leading, origins = padded.sparse_reorder(only(given.usable, leading), jnp.arange(size))
    numbers = jnp.cumsum(entries.run_starts(leading, jnp.asarray(size))) - 1
    return jnp.zeros_like(numbers).at[origins].set(numbers, unique_indices=True), size
