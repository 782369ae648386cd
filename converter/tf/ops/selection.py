"""Ops that pick elements by their values, so that the size of the result depends on the data."""

import numpy as np

from sparsejit.converter import ir, limits
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.tf.ops import coo
from sparsejit.converter.tf.registry import lowers


@lowers("Where")
def where(condition: Value) -> Value:
    found: Value = ir.nonzero(ir.to_bool(condition))
    return found


def _distinct_slices(x: Value, axis: int) -> tuple[Value, Value]:
    """`ir.unique` for the slices along an axis."""
    if x.rank == 1:
        first, inverse = ir.unique(x)
        return first, inverse
    slices = ir.move_axis(x, axis, 0)
    count, width = ir.dim(slices, 0), ir.reduce_prod(ir.shape(slices)[1:])
    # Number the elements, so that slices of any type compare as rows of integers.
    codes = ir.reshape(ir.unique(ir.flatten(slices))[1], [count, width])
    codes, order = ir.sparse_reorder(codes, ir.iota(count))
    classes = ir.scatter_nd(ir.zeros([count], ir.INT64), order[:, None], coo.runs_of(codes).ids)
    first, inverse = ir.unique(classes)
    return first, inverse


def _unique(x: Value, axis: Value | None) -> tuple[Value, Value]:
    """The distinct elements or slices in order of first sight, and which of them each one is."""
    axes = [] if axis is None else ir.with_rank(axis, 1).static().tolist()
    if len(axes) > 1:
        raise ModelError(f"unique takes at most one axis, not {axes}")
    x = x if axes else ir.with_rank(x, 1)
    along = ir.normalize_axis(axes[0] if axes else 0, x.rank)
    first, inverse = _distinct_slices(x, along)
    return ir.gather(x, first, axis=along), inverse


@lowers("Unique", "UniqueV2")
def unique(
    x: Value, axis: Value | None = None, *, out_idx: np.dtype = ir.INT32
) -> tuple[Value, Value]:
    distinct, inverse = _unique(x, axis)
    return distinct, ir.cast(inverse, out_idx)


@lowers("UniqueWithCounts", "UniqueWithCountsV2")
def unique_with_counts(
    x: Value, axis: Value | None = None, *, out_idx: np.dtype = ir.INT32
) -> tuple[Value, Value, Value]:
    distinct, inverse = _unique(x, axis)
    along = 0 if axis is None else next(iter(axis.static().tolist()), 0)
    counts = ir.segment_sizes(inverse, ir.dim(distinct, along))
    return distinct, ir.cast(inverse, out_idx), ir.cast(counts, out_idx)


@lowers("ListDiff")
def list_diff(x: Value, y: Value, *, out_idx: np.dtype = ir.INT32) -> tuple[Value, Value]:
    x, y = ir.with_rank(x, 1), ir.with_rank(y, 1)
    first, inverse = ir.unique(ir.concat(y, x))
    excluded = ir.dim(y, 0)
    kept = ir.nonzero_positions(ir.gather(first, inverse[excluded:]) >= excluded)
    return ir.gather(x, kept), ir.cast(kept, out_idx)


def _trailing_dims(what: str, data: Value, ids: Value) -> Value:
    """The shape of `data` after that of `ids`, with which it must begin."""
    rank = ir.dim(ir.shape(ids), 0)
    coo.require_same_shape(f"data and {what}", ir.shape(data)[:rank], ir.shape(ids))
    return ir.shape(data)[rank:]


@lowers("DynamicPartition")
def dynamic_partition(data: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    if num_partitions > limits.max_nodes():
        raise ModelError(f"{num_partitions:,} partitions are too many (SPARSEJIT_MAX_NODES)")
    _trailing_dims("partitions", data, partitions)
    message = f"partition {{0}} at position {{position}} is not in [0, {num_partitions})"
    ir.check((partitions >= 0) & (partitions < num_partitions), partitions, message=message)
    masks = [ir.equal(partitions, number) for number in range(num_partitions)]
    if partitions.shape is not None and partitions.rank == 1:
        return [ir.gather(data, ir.nonzero_positions(mask)) for mask in masks]
    return [ir.gather_nd(data, ir.nonzero(mask)) for mask in masks]


@lowers("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(*operands: Value) -> Value:
    """A row that no index names is zero, and of two that name one row the later wins."""
    count = len(operands) // 2
    pieces = []
    for indices, data in zip(operands[:count], operands[count:], strict=True):
        inner = _trailing_dims("indices", data, indices)
        is_flat = indices.shape is not None and indices.rank == 1
        pieces.append(data if is_flat else ir.reshape(data, ir.vector(ir.size(indices), inner)))
    rows, updates = ir.vector(*operands[:count]), ir.concat(*pieces)
    dims = ir.vector(ir.maximum(ir.reduce_max(rows), -1) + 1, ir.shape(updates)[1:])
    stitched: Value = ir.scatter_nd(ir.zeros(dims, updates.dtype), rows[:, None], updates)
    return stitched
