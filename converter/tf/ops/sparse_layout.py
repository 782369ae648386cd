"""COO ops that rearrange entries without computing on their values."""

from converter import ir
from converter.ir import Value
from converter.tf.registry import lowers


@lowers("SparseReshape")
def sparse_reshape(indices: Value, shape: Value, new_shape: Value) -> tuple[Value, Value]:
    reshaped: tuple[Value, Value] = ir.sparse_reshape(indices, shape, new_shape)
    return reshaped


@lowers("SparseReorder")
def sparse_reorder(indices: Value, values: Value, shape: Value) -> tuple[Value, Value]:
    require_rank_agrees(indices, shape)
    if values.dtype == ir.STRING:
        indices, order = ir.sparse_reorder(indices, ir.iota(ir.dim(values, 0)))
        return indices, ir.gather(ir.with_rank(values, 1), order)
    ordered: tuple[Value, Value] = ir.sparse_reorder(indices, values)
    return ordered


def require_rank_agrees(indices: Value, shape: Value) -> None:
    width, rank = ir.dim(ir.with_rank(indices, 2), 1), ir.dim(ir.with_rank(shape, 1), 0)
    message = "indices of width {0} do not fit a shape of rank {1}"
    ir.check(ir.equal(width, rank), width, rank, message=message)


@lowers("SparseFillEmptyRows")
def sparse_fill_empty_rows(
    indices: Value, values: Value, shape: Value, default: Value
) -> tuple[Value, ...]:
    require_rank_agrees(indices, shape)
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
