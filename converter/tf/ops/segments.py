"""Reductions over segments of rows."""

import functools

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.ir.ops.reductions import accumulator
from sparsejit.converter.tf.ops.coo import SCATTERS, reduce_segments
from sparsejit.converter.tf.ops.operands import along
from sparsejit.converter.tf.registry import lowers


def _sorted_ids(ids: Value, count: Value | None) -> tuple[Value, Value]:
    """The ids, which must be sorted, and the number of rows of the result."""
    ids = ir.with_rank(ids, 1)
    ir.require_sorted("segment ids", ids)
    if count is None:
        return ids, ir.maximum(ir.reduce_max(ir.int64(ids)), -1) + 1
    return ids, _segment_count(count)


def _segment_count(count: Value) -> Value:
    count = ir.int64(ir.scalar(count))
    ir.check(count >= 0, count, message="the number of segments is {0}")
    return count


def _require_below(ids: Value, count: Value) -> None:
    ir.check(ir.int64(ids) < count, ids, count, message="segment id {0} is not in [0, {1})")


def _segment_rows(ids: Value, count: Value | None) -> tuple[Value, Value]:
    ids, rows = _sorted_ids(ids, count)
    ir.check(ids >= 0, ids, message="segment id {0} is negative")
    if count is not None:
        _require_below(ids, rows)
    return ids, rows


def _per_row(vector: Value, data: Value) -> Value:
    """One number for each row, shaped to broadcast against `data`."""
    if data.shape is not None:
        return along(vector, 0, data.rank)
    ones = ir.full_like(ir.shape(data)[1:], 1)
    shaped: Value = ir.reshape(vector, ir.vector(ir.dim(vector, 0), ones))
    return shaped


def _unsorted_initial(kind: str, data: Value) -> object:
    lowest, highest = ir.finite_range(data.dtype)
    return {"sum": 0, "prod": 1, "max": lowest, "min": highest}[kind]


def segment(kind: str, data: Value, ids: Value) -> Value:
    ids, rows = _segment_rows(ids, None)
    reduced = reduce_segments(kind, data, ids, rows)
    if kind in ("sum", "prod"):
        return reduced
    filled: Value = ir.select(_per_row(ir.segment_sizes(ids, rows) > 0, data), reduced, 0)
    return filled


def segment_v2(kind: str, data: Value, ids: Value, count: Value) -> Value:
    """Unlike the first version, it leaves an empty segment as the unsorted ops do."""
    ids, rows = _segment_rows(ids, count)
    return ir.segment_reduce(data, ids, rows, SCATTERS[kind], _unsorted_initial(kind, data))


@lowers("SegmentMean")
def segment_mean(data: Value, ids: Value) -> Value:
    ids, rows = _segment_rows(ids, None)
    wide = accumulator(data.dtype) if ir.is_float(data.dtype) else f"{data.dtype.kind}8"
    sums = ir.segment_reduce(ir.cast(data, np.dtype(wide)), ids, rows, "add", 0)
    sizes = ir.cast(ir.maximum(ir.segment_sizes(ids, rows), 1), sums.dtype)
    return ir.cast(sums / _per_row(sizes, data), data.dtype)


def unsorted_segment(kind: str, data: Value, ids: Value, count: Value) -> Value:
    """`ids` may have any rank. A negative one drops its slice."""
    rows = _segment_count(count)
    _require_below(ids, rows)
    dims = ir.vector(rows, ir.shape(data)[ir.dim(ir.shape(ids), 0) :])
    base = ir.broadcast_to(ir.as_value(_unsorted_initial(kind, data), data.dtype), dims)
    reduced: Value = ir.scatter_nd(
        base, ids[..., None], data, reduction=SCATTERS[kind], out_of_range="skip"
    )
    return reduced


def sparse_segment(
    combiner: str, data: Value, indices: Value, ids: Value, count: Value | None = None
) -> Value:
    ids, rows = _sorted_ids(ids, count)
    bags: Value = ir.embedding_bag(data, ir.with_rank(indices, 1), ids, rows, combiner=combiner)
    return bags


for _kind in SCATTERS:
    lowers(f"Segment{_kind.title()}")(functools.partial(segment, _kind))
    lowers(f"Segment{_kind.title()}V2")(functools.partial(segment_v2, _kind))
    lowers(f"UnsortedSegment{_kind.title()}")(functools.partial(unsorted_segment, _kind))

for _name in ("Sum", "Mean", "SqrtN"):
    _ops = f"SparseSegment{_name}", f"SparseSegment{_name}WithNumSegments"
    lowers(*_ops, ignore=["sparse_gradient"])(functools.partial(sparse_segment, _name.lower()))
