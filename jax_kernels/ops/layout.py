"""Kernels that move, join, pick or insert entries, and do no arithmetic on their values."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_kernels import padded
from jax_kernels.ops import calling, entries
from jax_kernels.ops.calling import Operand
from jax_kernels.ops.entries import Entries, Shape
from jax_kernels.padded.operands import index_array, require, shaped
from jax_kernels.padded.status import Code
from sparsejit.converter import limits


def sparse_transpose(
    indices: Operand,
    values: Operand,
    shape: Operand,
    axes: Sequence[int] | None = None,
    *,
    count: Operand | None = None,
) -> tuple[Array, Array, Shape]:
    """The sorted indices, values and shape with the axes permuted, by default reversed.

    >>> indices, values, shape = sparse_transpose([[0, 2], [1, 0]], [10, 20], (2, 3))
    >>> indices.tolist(), values.tolist(), shape
    ([[0, 1], [2, 0]], [20, 10], (3, 2))
    """
    sizes = entries.sizes("shape", shape)
    rank = len(sizes)
    order = tuple(range(rank))[::-1] if axes is None else entries.axes_of("axes", axes, rank)
    require(len(order) == rank, f"axes {list(order)} are not a permutation of {rank} axes")
    operands = entries.indices_for(sizes, indices), values, entries.count_of(count, values)
    new_indices, new_values = _sparse_transpose(*operands, shape=sizes, axes=order)
    return new_indices, new_values, tuple(sizes[axis] for axis in order)


@calling.kernel("sparse_transpose", *entries.READING)
def _sparse_transpose(
    indices: Array, values: Array, count: Array, *, shape: Shape, axes: Shape
) -> tuple[object, Array]:
    given = entries.checked(indices, values, count, shape)
    moved = given._replace(indices=given.indices[:, np.array(axes, int)])
    return entries.in_order(moved, len(values))[:2], given.status


def sparse_concat(
    indices: Sequence[Operand],
    values: Sequence[Operand],
    shapes: Sequence[Operand],
    axis: int = 0,
    *,
    counts: Sequence[Operand | None] | None = None,
    capacity: int | None = None,
) -> tuple[Array, Array, Shape, Array]:
    """The sorted indices, values, shape and count of several tensors joined along `axis`.

    >>> left, right = SparseTensor([[1, 0]], [10], (2, 1)), SparseTensor([[0, 1]], [20], (2, 2))
    >>> indices, values, shape, count = sparse_concat(*zip(left, right), axis=1)
    >>> indices.tolist(), values.tolist(), shape, int(count)
    ([[0, 2], [1, 0]], [20, 10], (2, 3), 2)

    The default capacity is the sum of the inputs' lengths.
    """
    counts = [None] * len(shapes) if counts is None else counts
    require(
        0 < len(shapes) == len(indices) == len(values) == len(counts),
        "need indices, values, a shape and a count for each of one or more tensors",
    )
    all_sizes = tuple(entries.sizes("shape", shape) for shape in shapes)
    first = all_sizes[0]
    (axis,) = entries.axes_of("axis", calling.static_int("axis", axis), len(first))
    require(
        len({(len(sizes), sizes[:axis], sizes[axis + 1 :]) for sizes in all_sizes}) == 1,
        f"shapes {list(all_sizes)} must be equal on all axes but {axis}",
    )
    shape = (*first[:axis], sum(sizes[axis] for sizes in all_sizes), *first[axis + 1 :])
    new_indices, new_values, total = _sparse_concat(
        *(entries.indices_for(shape, part) for part in indices),
        *entries.alike(values),
        *map(entries.count_of, counts, values),
        shapes=all_sizes,
        shape=shape,
        axis=axis,
        capacity=entries.static_capacity(capacity),
    )
    return new_indices, new_values, shape, total


@calling.kernel("sparse_concat", *entries.RESIZING)
def _sparse_concat(
    *operands: Array, shapes: tuple[Shape, ...], shape: Shape, axis: int, capacity: int | None
) -> tuple[object, Array]:
    offsets = itertools.accumulate((sizes[axis] for sizes in shapes), initial=0)
    parts = []
    for place, (sizes, offset) in enumerate(zip(shapes, offsets, strict=False)):
        indices, values, count = operands[place :: len(shapes)]
        part = entries.checked(indices, values, count, sizes)
        indices = entries.able_to_index(shape, part.indices)
        shift = np.array([offset * (other == axis) for other in range(len(shape))], indices.dtype)
        parts.append(part._replace(indices=indices + shift))
    given = entries.joined(parts)
    capacity = len(given.values) if capacity is None else capacity
    indices, values, total = entries.in_order(given, capacity)
    total, status = entries.counted(total, capacity, given.status)
    return (indices, values, total), status


def sparse_slice(
    indices: Operand,
    values: Operand,
    shape: Operand,
    start: Operand,
    size: Operand,
    *,
    count: Operand | None = None,
    capacity: int | None = None,
) -> tuple[Array, Array, Shape, Array]:
    """The indices, values, shape and count of the box that begins at `start`, in the input's order.

    >>> indices, values, shape, count = sparse_slice(
    ...     [[2, 2], [0, 1], [1, 1]], [10, 20, 30], (3, 3), start=(1, 1), size=(9, 9), capacity=2
    ... )
    >>> indices.tolist(), values.tolist(), shape, int(count)
    ([[1, 1], [0, 0]], [10, 30], (2, 2), 2)

    The box is clipped to the shape. `start` and `size` are static, and not negative.
    """
    sizes = entries.sizes("shape", shape)
    corner, extent = entries.sizes("start", start), entries.sizes("size", size)
    require(len(corner) == len(extent) == len(sizes), f"start and size need {len(sizes)} numbers")
    corner = tuple(map(min, corner, sizes))
    box = tuple(min(n, limit - at) for limit, at, n in zip(sizes, corner, extent, strict=True))
    operands = entries.indices_for(sizes, indices), values, entries.count_of(count, values)
    new_indices, new_values, total = _sparse_slice(
        *operands, shape=sizes, start=corner, box=box, capacity=entries.static_capacity(capacity)
    )
    return new_indices, new_values, box, total


@calling.kernel("sparse_slice", *entries.RESIZING)
def _sparse_slice(
    indices: Array,
    values: Array,
    count: Array,
    *,
    shape: Shape,
    start: Shape,
    box: Shape,
    capacity: int | None,
) -> tuple[object, Array]:
    given = entries.checked(indices, values, count, shape)
    indices = given.indices - np.array(start, given.indices.dtype)
    inside = jnp.all((indices >= 0) & (indices < np.array(box, indices.dtype)), axis=1)
    return _kept(given._replace(indices=indices, usable=given.usable & inside), capacity)


def sparse_retain(
    indices: Operand,
    values: Operand,
    keep: Operand,
    *,
    count: Operand | None = None,
    capacity: int | None = None,
) -> tuple[Array, Array, Array]:
    """The indices, values and count of the entries where `keep` is true, in the input's order.

    >>> indices, values, count = sparse_retain([[0], [3], [5]], [1, 2, 3], [False, True, True])
    >>> indices.tolist(), values.tolist(), int(count)
    ([[3], [5], [0]], [2, 3, 0], 2)

    `values` may have further axes.
    """
    operands = calling.as_indices(indices), values, keep, entries.count_of(count, values)
    return _sparse_retain(*operands, capacity=entries.static_capacity(capacity))


@calling.kernel("sparse_retain", Code.COUNT, Code.CAPACITY)
def _sparse_retain(
    indices: Array, values: Array, keep: Array, count: Array, *, capacity: int | None
) -> tuple[object, Array]:
    indices = index_array("indices", indices, 2)
    shaped("values", values, (len(indices), *values.shape[1:]))
    shaped("keep", keep, (len(indices),))
    require(keep.dtype == bool or not keep.size, f"keep must be bool, not {keep.dtype}")
    valid, status = entries.present(count, len(indices))
    return _kept(Entries(indices, values, valid & keep.astype(bool), status), capacity)


def _kept(given: Entries, capacity: int | None) -> tuple[object, Array]:
    capacity = len(given.values) if capacity is None else capacity
    indices, values, total = entries.packed(given, capacity)
    total, status = entries.counted(total, capacity, given.status)
    return (indices, values, total), status


def sparse_fill_empty_rows(
    indices: Operand,
    values: Operand,
    shape: Operand,
    default: Operand = 0,
    *,
    count: Operand | None = None,
    capacity: int | None = None,
) -> tuple[Array, Array, Array, Array]:
    """Give each empty row `default` in its first cell: indices, values, which rows, and the count.

    >>> indices, values, empty, count = sparse_fill_empty_rows(
    ...     [[2, 1], [0, 2]], [10, 20], (3, 3), default=-1, capacity=3
    ... )
    >>> indices.tolist(), values.tolist(), empty.tolist(), int(count)
    ([[0, 2], [1, 0], [2, 1]], [20, -1, 10], [False, True, False], 3)

    Entries come out grouped by row, and keep their order within one. The default capacity is the
    input's length plus the number of rows.
    """
    sizes = entries.sizes("shape", shape)
    return _sparse_fill_empty_rows(
        entries.indices_for(sizes, indices),
        values,
        entries.default_for(values, default),
        entries.count_of(count, values),
        shape=sizes,
        capacity=entries.static_capacity(capacity),
    )


@calling.kernel("sparse_fill_empty_rows", *entries.RESIZING)
def _sparse_fill_empty_rows(
    indices: Array,
    values: Array,
    default: Array,
    count: Array,
    *,
    shape: Shape,
    capacity: int | None,
) -> tuple[object, Array]:
    require(len(shape) > 0, "a sparse tensor of rank 0 has no rows to fill")
    require(shape[0] == 0 or 0 not in shape, f"the rows of shape {shape} have no cell to fill")
    given = entries.checked(indices, values, count, shape)
    room = len(values) + shape[0]
    limits.check_allocation((room, len(shape)), given.indices.dtype.itemsize)
    capacity = room if capacity is None else capacity
    indices, values, total = entries.packed(given, len(values))
    default = entries.as_value("default", default, values.dtype)
    indices, values, empty, _, total, _ = padded.fill_empty_rows(
        indices, values, default, shape[0], total
    )
    indices, values = (entries.resized(array, capacity, total) for array in (indices, values))
    total, status = entries.counted(total, capacity, given.status)
    return (indices, values, empty, total), status
