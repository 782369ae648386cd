"""Ops that look along an axis: reductions, scans, sorting and searching."""

import functools
import math
from collections.abc import Callable

from sparsejit.converter import ir
from sparsejit.converter.ir import FLOAT64, INT64, TensorType, Value
from sparsejit.converter.ir.ops.shapes import size_of
from sparsejit.converter.onnx.export.primitives import (
    FLOATS,
    WIDE,
    axes_after,
    carried,
    dtypes,
    exports,
    in_order,
    onnx_op,
    onnx_results,
    order_key,
    pointwise,
    resized,
    take,
    widened,
    with_trailing,
)
from sparsejit.converter.onnx.export.rules.indexing import scatter_elements
from sparsejit.converter.onnx.export.rules.shapes import distinct_axes

_COMBINERS = {"sum": ir.add, "prod": ir.multiply, "max": ir.maximum, "min": ir.minimum}
_EXTREMES = (*dtypes("uint8 int8"), *WIDE)
_UNROLLED = 8  # elements; shapes are this short, and stay plain arithmetic for whoever reads them
_COMPARED_AT_ONCE = 32
_LONGEST_AXIS = 2**32 - 1  # of an unknown length that is covered in doubling steps


@exports("reduce")
def _reduce(x: Value, *, kind: str, axes: tuple[int, ...] | None, keepdims: bool) -> Value:
    if axes == () or x.shape == ():
        return x
    if ir.is_integer(x.dtype) and kind in ("sum", "prod"):
        return _reduce_integers(x, kind, axes, keepdims)

    def native(x: Value) -> Value:
        listed = [] if axes is None else [distinct_axes(x, axes)]
        return onnx_op(f"Reduce{kind.title()}", x, *listed, keepdims=int(keepdims))

    if kind in ("sum", "prod"):
        return carried(FLOATS, native, x)
    if ir.is_float(x.dtype):
        any_nan = ir.reduce_max(ir.is_nan(x), axes, keepdims)
        return ir.select(any_nan, math.nan, carried(FLOATS, native, x))
    if x.dtype.kind == "b" or x.dtype in _EXTREMES:
        return carried(_EXTREMES, native, x)
    # In a wider type, reducing nothing gives that type's extreme.
    identity = ir.constant(ir.identity_of(kind, x.dtype))
    return in_order(WIDE, lambda x, bound: _COMBINERS[kind](native(x), bound), x, identity)


def _reduce_integers(x: Value, kind: str, axes: tuple[int, ...] | None, keepdims: bool) -> Value:
    """onnxruntime's ReduceSum and ReduceProd round to a double, and do not wrap."""
    if axes is None and not keepdims:
        x, axes = ir.flatten(x), (0,)
    axes = tuple(range(x.rank)) if axes is None else axes
    if len({axis < 0 for axis in axes}) > 1:
        axes = tuple(ir.normalize_axis(axis, x.rank) for axis in axes)
    # Taken in this order, dropping one axis does not move the others.
    for axis in sorted(set(axes), key=abs, reverse=True):
        x = _reduce_axis(x, kind, axis)
    return ir.expand_dims(x, axes=sorted(set(axes))) if keepdims else x


def _reduce_axis(x: Value, kind: str, axis: int) -> Value:
    length = x.dim(axis)
    if length and length <= _UNROLLED:
        return functools.reduce(_COMBINERS[kind], [take(x, i, axis) for i in range(length)])
    start = ir.broadcast_to(ir.identity_of(kind, x.dtype), resized(x, axis, 1))
    if kind == "sum":
        return take(ir.cumulative(ir.concat(start, x, axis=axis), kind=kind, axis=axis), -1, axis)
    return take(scatter_elements(start, ir.zeros(ir.shape(x), INT64), x, "mul", axis), 0, axis)


@exports("arg_reduce")
def _arg_reduce(x: Value, *, kind: str, axis: int) -> Value:
    ir.check(ir.dim(x, axis) > 0, message=f"axis {axis} is empty, so it has no {kind}imum")
    keys = order_key(x, WIDE)
    if ir.is_float(x.dtype):
        keys = ir.select(ir.is_nan(keys), ir.identity_of(kind, keys.dtype), keys)
    if x.shape is None and axis < 0:
        # On an empty tensor, onnxruntime leaves a negative axis as it is.
        found = onnx_op(f"Arg{kind.title()}", keys, dtype=INT64, axis=axis, keepdims=1)
        return take(found, 0, axis)
    axis = axis if axis >= 0 else ir.normalize_axis(axis, x.rank)
    return onnx_op(f"Arg{kind.title()}", keys, dtype=INT64, axis=axis, keepdims=0)


def _doublings(length: Value) -> list[int]:
    """Powers of two that add up to the length or more, whatever it turns out to be."""
    if length.constant is None:
        ir.check(length <= _LONGEST_AXIS, message="an axis has 2**32 elements or more")
    longest = _LONGEST_AXIS if length.constant is None else int(length.constant)
    return [1 << bit for bit in range(longest.bit_length())]


@exports("cumulative")
def _cumulative(x: Value, *, kind: str, axis: int) -> Value:
    if kind == "sum":
        return carried(WIDE, lambda x: onnx_op("CumSum", x, axis, shape=x.shape), x)

    def by_doubling(x: Value) -> Value:
        positions = ir.iota(ir.dim(x, axis))
        for distance in _doublings(ir.dim(x, axis)):
            earlier = take(x, ir.maximum(positions - distance, 0), axis)
            if kind == "prod":  # a max or a min may meet the first element twice
                exists = with_trailing(positions >= distance, axes_after(x, axis))
                earlier = ir.select(exists, earlier, 1)
            x = _COMBINERS[kind](earlier, x)
        return x

    return carried(FLOATS, by_doubling, x) if ir.is_float(x.dtype) else by_doubling(x)


@exports("softmax")
def _softmax(x: Value, *, axis: int, log: bool) -> Value:
    op_type = "LogSoftmax" if log else "Softmax"
    return carried(FLOATS, functools.partial(pointwise, op_type, axis=axis), x)


def sorting_order(keys: Value, count: Value | None = None, largest: bool = False) -> Value:
    """The first `count` positions of a stable sort along the last axis, of keys with no NaN."""
    count = ir.dim(keys, -1) if count is None else count
    if size_of(count) == 0:  # which ONNX's checker does not let TopK have
        return ir.zeros(resized(keys, -1, 0), INT64)
    keys = order_key(keys, WIDE)
    shape = ir.with_dim(keys.shape, -1, size_of(count))
    results = [TensorType(keys.dtype, shape), TensorType(INT64, shape)]
    return onnx_results("TopK", keys, ir.vector(count), results=results, largest=int(largest))[1]


def _along_last(x: Value, positions: Value) -> Value:
    found: Value = ir.gather_elements(x, positions, axis=-1, out_of_range="wrap")
    return found


@exports("top_k")
def _top_k(x: Value, k: Value, *, largest: bool) -> tuple[Value, Value]:
    if ir.is_integer(x.dtype):
        order = sorting_order(x, k, largest)
    elif x.dtype != FLOAT64:
        # A float64 has room above every narrower infinity, where NaN can go.
        finite = ir.minimum(ir.cast(x, FLOAT64), 1e300)
        order = sorting_order(ir.select(ir.is_nan(x), math.inf, finite), k, largest)
    else:
        nan = ir.is_nan(x)
        by_value = sorting_order(ir.select(nan, 0, x), None, largest)
        order = _along_last(by_value, sorting_order(_along_last(nan, by_value), k, largest))
    return _along_last(x, order), order


@exports("search_sorted")
def _search_sorted(ordered: Value, queries: Value, *, side: str) -> Value:
    if ir.is_float(ordered.dtype):
        ordered, queries = widened(ordered, FLOATS), widened(queries, FLOATS)

    def before(element: Value, query: Value) -> Value:
        if side == "left":
            return element < query
        return (
            (element <= query) | ir.is_nan(query) if ir.is_float(query.dtype) else element <= query
        )

    if ordered.rank > 1:
        ordered, queries = ir.with_rank(ordered, 2), ir.with_rank(queries, 2)
        ir.require_same_length("the sorted rows and the queries", ordered, queries)
    elif 0 < (ordered.dim(0) or 0) <= _COMPARED_AT_ONCE:
        flags = ir.int64(before(ordered, queries[..., None]))
        return onnx_op("ReduceSum", flags, distinct_axes(flags, (-1,)), keepdims=0)
    return _bisect(ordered, queries, before)


def _bisect(ordered: Value, queries: Value, before: Callable[[Value, Value], Value]) -> Value:
    length, count = ir.dim(ordered, -1), ir.zeros(ir.shape(queries), INT64)
    look_up = take if ordered.rank == 1 else _along_last
    if not ordered.dim(-1):
        ordered = ir.pad_axis(ordered, -1, 0, 1, 0)
    for step in reversed(_doublings(length)):
        more = ir.minimum(count + step, length)
        count = ir.select(before(look_up(ordered, more - 1), queries), more, count)
    return count
