"""Gathers and scatters, and the ops that find positions."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_kernels import padded
from jax_kernels.padded import dispatch, repeatable
from jax_kernels.runtime.sizes.polynomials import Extent, Size, total
from jax_kernels.runtime.staging.context import Context
from jax_kernels.runtime.staging.rules.broadcasting import entries
from jax_kernels.runtime.staging.rules.reshape import reshaped
from jax_kernels.runtime.staging.tensor import (
    Tensor,
    positions,
    replaced,
    resized,
    resized_axis,
    rule,
    take_clipped,
)
from jax_kernels.runtime.staging.walker import axis_in
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError

_OUT_OF_RANGE = "index {0} at position {position} is not in [0, {1})"
_NARROWEST_TURN = 64  # numbers; for fewer, a call of the kernel costs more than it saves


def index_data(x: Tensor) -> Any:
    """As int32 or int64, which the kernels take."""
    return x.data if x.dtype in (ir.INT32, ir.INT64) else lax.convert_element_type(x.data, np.int64)


def _resolve(
    context: Context, indices: Tensor, length: Extent, out_of_range: str, applies: Extent = 1
) -> tuple[Any, Any]:
    """Non-negative indices, checked where `applies`, and for "zero" which of them are in range."""
    if indices.constant is not None and not isinstance(length, Size):
        known = indices.constant.astype(np.int64)
        known = np.where(known < 0, known + length, known) if out_of_range == "wrap" else known
        if ((known >= 0) & (known < length)).all():
            return known, None
    given, limit = lax.convert_element_type(indices.data, np.int64), context.facts.value(length)
    data = jnp.where(given < 0, given + limit, given) if out_of_range == "wrap" else given
    inside = (data >= 0) & (data < limit)
    if out_of_range == "zero":
        return data, inside
    ok = inside if applies == 1 else inside | (context.facts.value(applies) == 0)
    context.require_all(Tensor(ir.BOOL, indices.dims, ok), _OUT_OF_RANGE, given, limit)
    return data, None


def _pair_batches(
    context: Context, x: Tensor, indices: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    if count > min(x.rank, indices.rank):
        raise InputError(f"cannot index shape {x} with shape {indices}")
    if not count:
        return x, indices
    batch = context.unify_dims(x.dims[:count], indices.dims[:count], "the batch axes")
    x, indices = (context.tensor(t.data, (*batch, *t.dims[count:])) for t in (x, indices))
    capacities = tuple(map(min, x.capacities[:count], indices.capacities))
    x, indices = (
        Tensor(t.dtype, t.dims, resized(t.data, capacities + t.capacities[count:]))
        for t in (x, indices)
    )
    return x, indices


@rule("gather")
def gather(
    context: Context, x: Tensor, indices: Tensor, *, axis: int, batch_dims: int, out_of_range: str
) -> Tensor:
    axis = axis_in(x, axis)
    if batch_dims > axis:
        raise InputError(f"batch_dims {batch_dims} is past axis {axis}")
    x, indices = _pair_batches(context, x, indices, batch_dims)
    dims = (*x.dims[:axis], *indices.dims[batch_dims:], *x.dims[axis + 1 :])
    shape = (*x.capacities[:axis], *indices.capacities[batch_dims:], *x.capacities[axis + 1 :])
    context.afford(shape, x.dtype)
    others = total(x.dims[:axis] + x.dims[axis + 1 :])
    applies = 1 if out_of_range == "wrap" else context.facts.less(0, others)
    rows_of_table = axis == 0 and applies == 1 and indices.rank and not any(indices.padded_axes)
    if rows_of_table and indices.constant is None and x.row_shards is None:
        data, status = padded.gather_nd(
            x.data,
            lax.reshape(index_data(indices), (math.prod(indices.capacities), 1)),
            context.count(total(indices.dims)),
            limits=[context.count(x.dims[0])],
            out_of_range=out_of_range,
        )
        if out_of_range != "zero":
            context.status(status)
        return context.tensor(lax.reshape(data, shape), dims)
    safe, inside = _resolve(context, indices, x.dims[axis], out_of_range, applies)
    if 0 in x.capacities or 0 in shape:
        return context.tensor(lax.full(shape, 0, x.dtype), dims)
    if x.row_shards is not None and axis == 0:
        data = x.row_shards.gather(x.data, safe)
    elif axis == indices.rank == 0 and indices.constant is None and _is_input_of_turn(context, x):
        row, _ = padded.gather_nd(x.data, lax.reshape(safe, (1, 1)), out_of_range="zero")
        data = lax.reshape(row, shape)
    else:
        data = _take(x.data, safe, axis, batch_dims)
    if inside is not None:
        placed = (*range(batch_dims), *range(axis, axis + indices.rank - batch_dims))
        data = lax.select(lax.broadcast_in_dim(inside, shape, placed), data, jnp.zeros_like(data))
    return context.tensor(data, dims)


def _is_input_of_turn(context: Context, x: Tensor) -> bool:
    """XLA would fuse the slice into a recurrent cell, and then leave the cell unvectorised."""
    wide = math.prod(x.capacities[1:]) >= _NARROWEST_TURN
    return context.looping and wide and ir.is_float(x.dtype) and dispatch.is_native()


def _take(data: Any, indices: Any, axis: int, batch_dims: int) -> Any:
    if batch_dims:
        return jax.vmap(lambda x, i: _take(x, i, axis - 1, batch_dims - 1))(data, indices)
    if indices.ndim:
        return take_clipped(data, indices, axis)
    if isinstance(indices, np.ndarray):
        return lax.index_in_dim(data, int(indices), axis, keepdims=False)
    return lax.dynamic_index_in_dim(data, indices, axis, keepdims=False)


def _coordinates(context: Context, x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """`indices` as a matrix with a row per lookup, its batch coordinates made explicit."""
    if indices.rank <= batch_dims:
        raise InputError(f"indices of shape {indices} have no axis of coordinates")
    depth = batch_dims + context.exact(indices.dims[-1])
    if depth > x.rank:
        raise InputError(f"cannot index shape {x} with shape {indices}")
    data = index_data(indices)
    if batch_dims:
        batch = [positions((*data.shape[:-1], 1), axis) for axis in range(batch_dims)]
        data = lax.concatenate([*batch, lax.convert_element_type(data, np.int64)], indices.rank - 1)
    explicit = Tensor(np.dtype(data.dtype), (*indices.dims[:-1], depth), data)
    return reshaped(context, explicit, [total(indices.dims[:-1]), depth])


@rule("gather_nd")
def gather_nd(
    context: Context, x: Tensor, indices: Tensor, *, batch_dims: int, out_of_range: str
) -> Tensor:
    x, indices = _pair_batches(context, x, indices, batch_dims)
    rows = _coordinates(context, x, indices, batch_dims)
    count, depth = rows.dims[0], rows.capacities[1]
    context.afford((rows.capacities[0], *x.capacities[depth:]), x.dtype)
    if x.row_shards is not None and depth:
        return _gather_nd_sharded(context, x, indices, rows, out_of_range)
    data, status = padded.gather_nd(
        x.data,
        rows.data,
        context.count(count),
        limits=[context.count(dim) for dim in x.dims[:depth]],
        out_of_range=out_of_range,
    )
    if out_of_range != "zero":
        context.status(status)
    found = context.tensor(data, (count, *x.dims[depth:]))
    return reshaped(context, found, (*indices.dims[:-1], *x.dims[depth:]))


def _gather_nd_sharded(
    context: Context, x: Tensor, indices: Tensor, rows: Tensor, out_of_range: str
) -> Tensor:
    """Whole rows from the devices that hold them, then the rest of each index within its row."""
    first = Tensor(rows.dtype, rows.dims[:1], rows.data[:, 0])
    found = gather(context, x, first, axis=0, batch_dims=0, out_of_range=out_of_range)
    rest = Tensor(rows.dtype, (rows.dims[0], rows.capacities[1] - 1), rows.data[:, 1:])
    found = gather_nd(context, found, rest, batch_dims=1, out_of_range=out_of_range)
    return reshaped(context, found, (*indices.dims[:-1], *found.dims[1:]))


@rule("gather_elements")
def gather_elements(
    context: Context, x: Tensor, indices: Tensor, *, axis: int, out_of_range: str
) -> Tensor:
    axis = axis_in(x, axis)
    if x.rank != indices.rank:
        raise InputError(f"cannot index shape {x} with shape {indices}")
    for other in set(range(x.rank)) - {axis}:
        have, want = x.dims[other], indices.dims[other]
        message = f"on axis {other}, indices of size {{0}} reach past size {{1}}"
        context.require(1 - context.facts.less(have, want), message, want, have)
    safe, inside = _resolve(context, indices, x.dims[axis], out_of_range)
    if 0 in x.capacities or 0 in indices.capacities:
        return context.tensor(lax.full(indices.capacities, 0, x.dtype), indices.dims)
    data = resized(x.data, replaced(indices.capacities, axis, x.capacities[axis]))
    data = repeatable.take_along_axis(data, jnp.asarray(safe), axis)
    if inside is not None:
        data = lax.select(inside, data, jnp.zeros_like(data))
    return context.tensor(data, indices.dims)


@rule("scatter_nd")
def scatter_nd(
    context: Context,
    base: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    reduction: str,
    out_of_range: str,
) -> Tensor:
    rows = _coordinates(context, base, indices)
    depth, what = rows.capacities[1], "the updates must match the indices and the slices"
    dims = context.unify_dims((*indices.dims[:-1], *base.dims[depth:]), updates.dims, what)
    slices = dims[indices.rank - 1 :]
    updates = reshaped(context, context.tensor(updates.data, dims), (rows.dims[0], *slices))
    count, (coordinates, data) = entries(context, what, rows, updates)
    data = resized(data, (len(data), *base.capacities[depth:]))
    if (
        count == 1
        and depth == 1
        and reduction == "replace"
        and out_of_range != "skip"
        and base.capacities[0]
    ):
        # One item of a list, set on each turn of a loop: XLA does this in place.
        row = _resolve(
            context, Tensor(rows.dtype, (), coordinates[0, 0]), base.dims[0], out_of_range
        )[0]
        return context.tensor(lax.dynamic_update_slice_in_dim(base.data, data, row, 0), base.dims)
    data, status = padded.scatter_nd(
        base.data,
        coordinates,
        data,
        context.count(count),
        limits=[context.count(dim) for dim in base.dims[:depth]],
        reduction=reduction,
        out_of_range=out_of_range,
    )
    if out_of_range != "skip":
        context.status(status)
    return context.tensor(data, base.dims)


def counted(context: Context, data: Any, count: Any, dims: tuple[Extent, ...] = ()) -> Tensor:
    """The rows that a kernel found, which are as many as its capacity at most."""
    length = context.unknown(count, 0, len(data))
    return context.tensor(resized_axis(data, 0, context.capacity(length)), (length, *dims))


@rule("nonzero")
def nonzero(context: Context, mask: Tensor) -> Tensor:
    cells = math.prod(mask.capacities)
    if not cells:
        return Tensor(ir.INT64, (0, mask.rank), np.zeros((0, mask.rank), np.int64))
    flat = lax.reshape(context.masked(mask, False, range(1, mask.rank)), (cells,))
    count = total((*mask.dims[:1], *mask.capacities[1:]))
    found = counted(context, *padded.true_positions(flat, context.count(count)))
    rest, columns = lax.expand_dims(found.data, [1]), []
    for capacity in mask.capacities[:0:-1]:
        columns.append(lax.rem(rest, np.int64(capacity)))
        rest = lax.div(rest, np.int64(capacity))
    data = resized_axis(lax.concatenate([rest, *columns[::-1]], 1), 1, mask.rank)
    return Tensor(ir.INT64, (*found.dims, mask.rank), data)


@rule("unique")
def unique(context: Context, x: Tensor) -> tuple[Tensor, Tensor]:
    if x.rank != 1:
        raise InputError(f"unique needs a vector, not shape {x}")
    first, inverse, count = padded.unique(x.data, context.count(x.dims[0]))
    return counted(context, first, count), Tensor(ir.INT64, x.dims, inverse)
