"""Ops whose results depend on an order among the values, or whose sizes depend on them."""

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import to_matrix
from sparsejit.converter.onnx.registry import lowers
from sparsejit.converter.onnx.scope import Site


@lowers("NonZero")
def nonzero(x: Value) -> Value:
    return ir.transpose(ir.nonzero(ir.to_bool(x)), perm=(1, 0))


@lowers("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    """The condition may be shorter than the axis. Where it is longer, the rest does not count."""
    x, axis = (ir.flatten(x), 0) if axis is None else (x, axis)
    mask = ir.with_rank(condition, 1)
    mask = mask & (ir.iota(ir.dim(mask, 0)) < ir.dim(x, axis))
    return ir.gather(x, ir.nonzero_positions(mask), axis=axis)


@lowers("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    if axis is None:
        x = keys = ir.flatten(x)
    else:
        keys = _slice_keys(ir.move_axis(x, axis, 0), ordered=bool(sorted))
    first, inverse = _distinct(keys, ordered=bool(sorted))
    counts = ir.segment_sizes(inverse, ir.dim(first, 0))
    return [ir.gather(x, first, axis=axis or 0), first, inverse, counts]


def _distinct(keys: Value, ordered: bool) -> tuple[Value, Value]:
    """`ir.unique`, with the distinct values in ascending order if that is asked for."""
    keys = ir.cast(keys, np.dtype(np.uint8)) if keys.dtype == ir.BOOL else keys
    first, inverse = ir.unique(keys)
    if not ordered:
        return first, inverse
    if keys.dtype == ir.STRING:
        raise Unsupported("sorting strings")
    _, order = ir.top_k(ir.gather(keys, first), ir.dim(first, 0), largest=False)
    return ir.gather(first, order), ir.gather(_undo(order, ir.iota(ir.dim(order, 0))), inverse)


def _undo(order: Value, items: Value) -> Value:
    """Put items that were gathered by a permutation back in their places."""
    return ir.scatter_nd(ir.full_like(items, 0), order[:, None], items)


def _slice_keys(x: Value, ordered: bool) -> Value:
    """An integer for each slice of the first axis, which compares as the slices do."""
    count, width = ir.dim(x, 0), ir.product(x.static_dim(i) for i in range(1, x.rank))
    if x.dtype.kind == "i":
        rows = ir.int64(to_matrix(x, 1))
    else:
        rows = ir.reshape(_distinct(ir.flatten(x), ordered)[1], [count, width])
    rows, order = ir.sparse_reorder(rows, ir.iota(count))
    previous = ir.gather(rows, ir.maximum(ir.iota(count) - 1, 0))
    is_new = ir.reduce_max(ir.not_equal(rows, previous), 1)
    return _undo(order, ir.cumulative(ir.int64(is_new), kind="sum"))


@lowers("TopK", ignore=["sorted"])  # sorted results are also valid unsorted ones
def top_k(
    x: Value, count: Value | None = None, *, k: int = 0, axis: int = -1, largest: int = 1
) -> list[Value]:
    wanted = ir.constant(k) if count is None else ir.scalar(count)
    if axis == -1:
        return list(ir.top_k(x, wanted, largest=bool(largest)))
    results = ir.top_k(ir.move_axis(x, axis, -1), wanted, largest=bool(largest))
    return [ir.move_axis(result, -1, axis) for result in results]


@lowers("ArgMax", "ArgMin")
def arg_reduce(
    site: Site, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    kind = site.node.op[3:].lower()
    found = _last(x, kind, axis) if select_last_index else ir.arg_reduce(x, kind=kind, axis=axis)
    if ir.is_float(x.dtype):
        # onnxruntime starts from the first element, and nothing beats a NaN there.
        found = ir.select(ir.is_nan(ir.gather(x, 0, axis=axis, out_of_range="zero")), 0, found)
    return ir.expand_dims(found, axes=(axis,)) if keepdims else found


def _last(x: Value, kind: str, axis: int) -> Value:
    """The last position of the extreme. A NaN does not tie with an infinity."""
    if ir.is_float(x.dtype):
        numbers = ir.select(ir.is_nan(x), ir.identity_of(kind, x.dtype), x)
        x, kind = ir.equal(x, ir.reduce(numbers, kind=kind, axes=(axis,), keepdims=True)), "max"
    return ir.dim(x, axis) - 1 - ir.arg_reduce(ir.flip(x, axis), kind=kind, axis=axis)
