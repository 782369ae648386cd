"""Ops that look along an axis, and so must not see its padding."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_kernels import padded
from jax_kernels.padded import repeatable
from jax_kernels.padded.scans import precedes
from jax_kernels.runtime.sizes.polynomials import Extent, Size, total
from jax_kernels.runtime.staging.context import Context
from jax_kernels.runtime.staging.rules.broadcasting import entries
from jax_kernels.runtime.staging.rules.fusion_guards import extreme_of_groups
from jax_kernels.runtime.staging.tensor import Tensor, replaced, rule
from jax_kernels.runtime.staging.walker import axis_in
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.ops.reductions import accumulator

# Up to this many, comparing a query with every boundary beats a binary search.
_FEW_BOUNDARIES = 32


def widened(data: Any) -> Any:
    return lax.convert_element_type(data, accumulator(np.dtype(data.dtype)))


@rule("reduce")
def reduce(context: Context, x: Tensor, *, kind: str, axes: Any, keepdims: bool) -> Tensor:
    gone = list(range(x.rank)) if axes is None else sorted({axis_in(x, axis) for axis in axes})
    identity = ir.identity_of(kind, x.dtype)
    data = widened(context.masked(x, identity, gone))
    along = functools.partial(getattr(jnp, kind), data, gone, keepdims=keepdims)
    if kind in ("sum", "prod"):
        data = along(dtype=data.dtype)
    elif 0 in data.shape:
        data = along(initial=identity)
    else:
        data = extreme_of_groups(along(), data, lambda nan: nan.any(gone, keepdims=keepdims))
    dims = [1 if i in gone else dim for i, dim in enumerate(x.dims) if keepdims or i not in gone]
    return Tensor(x.dtype, tuple(dims), lax.convert_element_type(data, x.dtype))


@rule("arg_reduce")
def arg_reduce(context: Context, x: Tensor, *, kind: str, axis: int) -> Tensor:
    axis = axis_in(x, axis)
    message = f"axis {axis} is empty, so it has no {kind}imum"
    context.require(context.facts.less(0, x.dims[axis]), message)
    found = padded.arg_extreme(x.data, kind, axis, context.count(x.dims[axis]))
    return Tensor(ir.INT64, x.dims[:axis] + x.dims[axis + 1 :], found.astype(np.int64))


@rule("cumulative")
def cumulative(context: Context, x: Tensor, *, kind: str, axis: int) -> Tensor:
    axis = axis_in(x, axis)
    data = padded.cumulative(widened(x.data), kind, axis, context.count(x.dims[axis]))
    return Tensor(x.dtype, x.dims, lax.convert_element_type(data, x.dtype))


@rule("softmax")
def softmax(context: Context, x: Tensor, *, axis: int, log: bool) -> Tensor:
    axis = axis_in(x, axis)
    if 0 in x.capacities:
        return x
    data = widened(context.masked(x, -np.inf, [axis]))
    data = (jax.nn.log_softmax if log else jax.nn.softmax)(data, axis)
    return Tensor(x.dtype, x.dims, lax.convert_element_type(data, x.dtype))


def leading_rows(dims: Sequence[Extent], capacities: Sequence[int]) -> Extent:
    """How many rows, of these axes flattened, come before the first axis's padding."""
    return total((*dims[:1], *capacities[1 : len(dims)]))


def room_for_top(context: Context, k: Extent, length: Extent, capacity: int) -> int:
    """Check k against the axis that it chooses from, and give a capacity for it."""
    facts = context.facts
    inside = (1 - facts.less(k, 0)) * (1 - facts.less(length, k))
    context.require(inside, "k is {0}, but the last axis has {1} elements", k, length)
    if isinstance(k, Size):
        facts.assume(k, 0, capacity)
    return max(0, min(context.capacity(k, leading=False) if isinstance(k, Size) else k, capacity))


@rule("top_k")
def top_k(context: Context, x: Tensor, k: Tensor, *, largest: bool) -> tuple[Tensor, Tensor]:
    axis, count = axis_in(x, -1), context.scalar(k)
    capacity = room_for_top(context, count, x.dims[axis], x.capacities[axis])
    order = padded.top_k(
        lax.reshape(x.data, (math.prod(x.capacities[:axis]), x.capacities[axis])),
        capacity,
        context.count(count),
        rows=context.count(leading_rows(x.dims[:axis], x.capacities)),
        columns=context.count(x.dims[axis]),
        largest=largest,
    )
    order = lax.reshape(order, replaced(x.capacities, axis, capacity))
    values = repeatable.take_along_axis(x.data, order, axis)
    dims = replaced(x.dims, axis, count)
    return context.tensor(values, dims), context.tensor(order, dims)


@rule("search_sorted")
def search_sorted(context: Context, ordered: Tensor, queries: Tensor, *, side: str) -> Tensor:
    dims = queries.dims
    if ordered.rank == queries.rank == 2:
        rows, (table, data) = entries(context, "the rows to search", ordered, queries)
        dims = (rows, dims[1])
    elif ordered.rank == 1:
        table, data = ordered.data, queries.data
    else:
        raise InputError(f"cannot search shape {ordered} for {queries}")
    length, capacity = context.facts.value(ordered.dims[-1]), table.shape[-1]
    # Not for row ids: sizes come of those, and XLA copies unrolled code into each user of a size.
    if capacity <= _FEW_BOUNDARIES and not ordered.padded_axes:
        found = lax.full(data.shape, 0, np.int64)
        for i in range(capacity):
            boundary = table[:, i : i + 1] if ordered.rank == 2 else table[i]
            found += jnp.logical_and(precedes(boundary, data, side), i < length)
        return context.tensor(found, dims)
    lined_up, count = data, dims[-1] if dims else 1
    if ordered.rank == 1:
        lined_up, count = data.reshape(-1), total((*dims[:1], *data.shape[1:]))
    found = padded.search_sorted(
        widened(table), widened(lined_up), side, length, context.count(count)
    )
    return context.tensor(lax.reshape(found, data.shape), dims)
