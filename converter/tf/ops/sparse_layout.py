"""COO ops that rearrange entries without computing on their values."""

import itertools

from sparsejit.converter import ir, limits
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.tf.ops import coo
from sparsejit.converter.tf.ops.coo import Coo
from sparsejit.converter.tf.registry import lowers


@lowers("SparseReshape")
def sparse_reshape(indices: Value, shape: Value, new_shape: Value) -> tuple[Value, Value]:
    reshaped: tuple[Value, Value] = ir.sparse_reshape(indices, shape, new_shape)
    return reshaped


@lowers("SparseReorder")
def sparse_reorder(indices: Value, values: Value, shape: Value) -> tuple[Value, Value]:
    coo.require_rank_agrees(indices, shape)
    return coo.reordered(indices, values)


@lowers("SparseFillEmptyRows")
def sparse_fill_empty_rows(
    indices: Value, values: Value, shape: Value, default: Value
) -> tuple[Value, ...]:
    coo.require_rank_agrees(indices, shape)
    filled: tuple[Value, ...] = ir.sparse_fill_empty_rows(indices, values, default, shape[0])
    return filled


@lowers("SparseToDense")
def sparse_to_dense(
    indices: Value, shape: Value, values: Value, default: Value, *, validate_indices: bool = True
) -> Value:
    if indices.shape is None:
        indices = ir.reshape(indices, [-1, ir.dim(shape, 0)])
    elif indices.rank < 2:
        indices = ir.reshape(indices, [-1, 1])
    if values.shape is None or values.shape == ():
        values = ir.broadcast_to(values, [ir.dim(indices, 0)])
    return ir.sparse_to_dense(
        ir.int64(indices), values, default, ir.int64(shape), ordered=validate_indices
    )


@lowers("SparseConcat")
def sparse_concat(*operands: Value, concat_dim: int) -> Coo:
    count = len(operands) // 3
    first, *rest = (coo.checked(*operands[i::count]) for i in range(count))
    joined = coo.axis_mask(ir.constant(concat_dim), first.shape)
    shape, indices = first.shape, [first.indices]
    for piece in rest:
        ir.require_same_length("the shapes", piece.shape, first.shape)
        others = (ir.select(joined, 0, x.shape) for x in (first, piece))
        coo.require_same_shape("the operands", *others)
        indices.append(piece.indices + ir.select(joined, shape, 0))
        shape = shape + ir.select(joined, piece.shape, 0)
    values = ir.concat(first.values, *(piece.values for piece in rest))
    return Coo(*coo.reordered(ir.concat(*indices), values), shape)


def _window(x: Coo, start: Value, size: Value) -> Coo:
    """The entries from `start` on, in their order. The window may reach past either end."""
    shifted = x.indices - start
    inside = ir.reduce_min((x.indices >= start) & (shifted < size), 1)
    indices, values = coo.retained(inside, shifted, x.values)
    return Coo(indices, values, ir.clip(x.shape - start, 0, size))


@lowers("SparseSlice")
def sparse_slice(indices: Value, values: Value, shape: Value, start: Value, size: Value) -> Coo:
    x = coo.checked(indices, values, shape)
    start, size = ir.with_rank(start, 1), ir.with_rank(size, 1)
    ir.require_same_length("shape and start", x.shape, start)
    ir.require_same_length("shape and size", x.shape, size)
    ir.check(size >= 0, size, message="the size on axis {position} is {0}")
    return _window(x, start, size)


@lowers("SparseSplit")
def sparse_split(
    axis: Value, indices: Value, values: Value, shape: Value, *, num_split: int
) -> list[Value]:
    """If the pieces cannot be equal, the first few are one longer."""
    if not 0 < num_split <= limits.max_nodes():
        raise ModelError(f"cannot split a tensor in {num_split:,}")
    x = coo.checked(indices, values, shape)
    coo.require_inside(x.indices, x.shape)
    split = coo.axis_mask(ir.with_rank(axis, 0), x.shape)
    length = ir.reduce_sum(ir.select(split, x.shape, 0))
    ir.check(length >= num_split, length, message=f"cannot split a size of {{0}} in {num_split}")
    each, spare = length // num_split, length % num_split
    starts = [each * i + ir.minimum(spare, i) for i in range(num_split + 1)]
    pieces = [
        _window(x, ir.select(split, start, 0), ir.select(split, stop - start, x.shape))
        for start, stop in itertools.pairwise(starts)
    ]
    return [part for parts in zip(*pieces, strict=True) for part in parts]
