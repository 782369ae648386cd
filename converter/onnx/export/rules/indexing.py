"""Gathers and scatters, and the ops that find positions.

ONNX's own indices behave as "wrap" does, so the other policies are rewritten to it.
"""

import functools
from collections.abc import Iterable

from sparsejit.converter import ir
from sparsejit.converter.ir import INT64, TensorType, Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.export.primitives import (
    FLOATS,
    WIDE,
    axes_after,
    by_position,
    carried,
    dtypes,
    expanded,
    exports,
    in_order,
    onnx_op,
    onnx_results,
    require_same,
    resized,
    take,
    widened,
    with_trailing,
)

_NEVER_IN_RANGE = -(2**62)
_SCATTER = (*dtypes("uint8"), *WIDE)


def _as_wrapping(indices: Value, out_of_range: str) -> Value:
    """Indices that fail in ONNX exactly where they fail under this policy."""
    indices = ir.int64(indices)
    return indices if out_of_range == "wrap" else ir.select(indices < 0, _NEVER_IN_RANGE, indices)


def in_range(indices: Value, sizes: Value) -> Value:
    return (indices >= 0) & (indices < sizes)


def _not_empty(x: Value, axes: Iterable[int]) -> Value:
    """`x`, grown where needed so that 0 is a good index on these axes."""
    for axis in axes:
        if not x.dim(axis):
            x = ir.concat(x, ir.zeros(resized(x, axis, 1), x.dtype), axis=axis)
    return x


def _zero_unless(good: Value, found: Value) -> Value:
    return ir.select(good, found, ir.zero(found.dtype))


@exports("gather")
def _gather(x: Value, indices: Value, *, axis: int, batch_dims: int, out_of_range: str) -> Value:
    indices = ir.int64(indices)
    if batch_dims:
        axis = ir.normalize_axis(axis, x.rank)
        found = ir.gather_nd(
            ir.move_axis(x, axis, batch_dims),
            indices[..., None],
            batch_dims=batch_dims,
            out_of_range=out_of_range,
        )
        picked, between = range(batch_dims, indices.rank), axis - batch_dims
        after = picked.stop + between
        perm = [*range(batch_dims), *range(picked.stop, after), *picked, *range(after, found.rank)]
        return ir.transpose(found, perm=perm) if between else found
    if out_of_range != "zero":
        if x.dtype == ir.STRING and (x.shape is None or axes_after(x, axis)):
            return by_position(
                lambda x: ir.gather(x, indices, axis=axis, out_of_range=out_of_range), x
            )
        return onnx_op("Gather", x, _as_wrapping(indices, out_of_range), axis=axis)
    good = in_range(indices, ir.dim(x, axis))
    if x.dim(axis):
        found = take(x, ir.select(good, indices, 0), axis)
        return _zero_unless(with_trailing(good, axes_after(x, axis)), found)
    return take(_not_empty(x, [axis]), ir.select(good, indices, -1), axis)


@exports("gather_nd")
def _gather_nd(x: Value, indices: Value, *, batch_dims: int, out_of_range: str) -> Value:
    indices = ir.int64(indices)
    if out_of_range == "zero":
        axes = range(batch_dims, batch_dims + indices.static_dim(-1))
        each = in_range(indices, take(ir.shape(x), ir.vector(list(axes))))
        found = ir.gather_nd(
            _not_empty(x, axes),
            ir.select(each, indices, 0),
            batch_dims=batch_dims,
            out_of_range="wrap",
        )
        return _zero_unless(with_trailing(ir.reduce_min(each, -1), x.rank - axes.stop), found)
    indices = _as_wrapping(indices, out_of_range)
    if batch_dims:
        # Spelled out, because onnxruntime's own batch_dims accepts batches of different sizes.
        batches = (ir.shape(operand)[:batch_dims] for operand in (x, indices))
        require_same("the indices and what they index differ in their batch axes", *batches)
        column = resized(indices, -1, 1)
        counters = [
            expanded(with_trailing(ir.iota(ir.dim(x, axis)), axes_after(indices, axis)), column)
            for axis in range(batch_dims)
        ]
        indices = ir.concat(*counters, indices, axis=-1)
    elif not indices.dim(-1):
        # ONNX needs at least one coordinate.
        x, indices = x[None], ir.concat(ir.zeros(resized(indices, -1, 1), INT64), indices, axis=-1)
    return onnx_op("GatherND", x, indices)


@exports("gather_elements")
def _gather_elements(x: Value, indices: Value, *, axis: int, out_of_range: str) -> Value:
    if out_of_range != "zero":
        return onnx_op("GatherElements", x, _as_wrapping(indices, out_of_range), axis=axis)
    good = in_range(ir.int64(indices), ir.dim(x, axis))
    safe = ir.select(good, ir.int64(indices), 0)
    found = ir.gather_elements(_not_empty(x, [axis]), safe, axis=axis, out_of_range="wrap")
    return _zero_unless(good, found)


def scatter_elements(
    base: Value, indices: Value, updates: Value, reduction: str, axis: int
) -> Value:
    """The one scatter used: onnxruntime's ScatterND loses updates when its threads share a row."""

    def scatter(base: Value, updates: Value) -> Value:
        operands = base, indices, updates
        return onnx_op(
            "ScatterElements", *operands, shape=base.shape, reduction=reduction, axis=axis
        )

    if reduction == "none":
        return scatter(base, updates)
    return (carried if reduction in ("add", "mul") else in_order)(_SCATTER, scatter, base, updates)


def scatter_rows(base: Value, rows: Value, updates: Value, reduction: str) -> Value:
    """Combine updates[i] into base[rows[i]], for rows that are in range."""
    if reduction == "replace":
        # ONNX does not say which of two updates wins, so find the last and gather it.
        count = ir.dim(base, 0)
        latest = scatter_rows(ir.iota(count), rows, ir.iota(ir.dim(rows, 0)) + count, "max")
        return take(ir.concat(base, updates), latest)
    indices = (
        expanded(with_trailing(rows, base.rank - 1), ir.shape(updates)) if base.rank > 1 else rows
    )
    result = scatter_elements(base, indices, updates, reduction, 0)
    if reduction in ("min", "max") and ir.is_float(base.dtype):
        any_nan = scatter_elements(ir.is_nan(base), indices, ir.is_nan(updates), "max", 0)
        return ir.select(any_nan, float("nan"), result)
    return result


def flat_positions(indices: Value, dims: Value) -> Value:
    """The row-major position of each row of a matrix of coordinates, wrapping in 64 bits."""
    columns = [take(indices, axis, 1) for axis in range(indices.static_dim(1))]
    if not columns:
        return ir.zeros([ir.dim(indices, 0)], INT64)
    flat = columns[0]
    for axis in range(1, len(columns)):
        flat = flat * dims[axis] + columns[axis]
    return flat


@exports("scatter_nd")
def _scatter_nd(
    base: Value, indices: Value, updates: Value, *, reduction: str, out_of_range: str
) -> Value:
    depth = indices.static_dim(-1)
    if depth > base.rank:
        raise Unsupported("its indices have more coordinates than there are axes")
    dims, rest, leading = ir.shape(base)[:depth], ir.shape(base)[depth:], ir.shape(indices)[:-1]
    require_same("the updates do not fit the indices", ir.shape(updates), ir.vector(leading, rest))
    indices = ir.int64(indices)
    if indices.rank != 2 or updates.shape is None:
        count = ir.reduce_prod(leading)
        indices, updates = ir.reshape(indices, [count, depth]), ir.reshape(updates, [count, rest])
    if out_of_range == "wrap":
        indices = ir.select(indices < 0, indices + dims, indices)
    good, rows = in_range(indices, dims), flat_positions(indices, dims)
    table = base if depth == 1 else ir.reshape(base, [ir.reduce_prod(dims), rest])
    if out_of_range == "skip":
        spare = ir.concat(table, ir.zeros(ir.vector(1, rest), base.dtype))
        rows = ir.select(ir.reduce_min(good, 1), rows, ir.dim(table, 0))
        result = scatter_rows(spare, rows, updates, reduction)[:-1]
    else:
        ir.check(good, message="an index is out of range")
        result = scatter_rows(table, rows, updates, reduction)
    return result if depth == 1 else ir.reshape(result, ir.shape(base))


@exports("nonzero")
def _nonzero(mask: Value) -> Value:
    if not mask.shape:
        # Runtimes disagree on a scalar.
        return _nonzero_rows(mask[None])[:, 1:]
    return _nonzero_rows(mask)


def _nonzero_rows(mask: Value) -> Value:
    rows: Value = ir.transpose(onnx_op("NonZero", mask, dtype=INT64), perm=(1, 0))
    return rows


@exports("unique")
def _unique(x: Value) -> tuple[Value, Value]:
    x = widened(ir.with_rank(x, 1), (ir.STRING, INT64, *FLOATS))
    if not ir.is_float(x.dtype):
        return _first_seen(x)
    nan = ir.is_nan(x)
    groups = _first_seen(ir.select(nan, 0, x))[1]
    return _first_seen(ir.select(nan, -1 - ir.iota(ir.dim(x, 0)), groups))


def _first_seen(x: Value) -> tuple[Value, Value]:
    vector = functools.partial(TensorType, shape=(None,))
    results = [vector(x.dtype), vector(INT64), vector(INT64)]
    _, first, inverse = onnx_results("Unique", x, results=results, sorted=0)
    return first, inverse
