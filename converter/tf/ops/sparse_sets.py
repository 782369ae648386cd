"""Set operations. A tensor holds one set along its last axis for each index of the other axes."""

from collections.abc import Callable

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.ops import coo
from sparsejit.converter.tf.ops.coo import Coo
from sparsejit.converter.tf.registry import lowers

# Whether a member belongs to the result, given whether it is in the first set and in the second.
_OPERATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "a-b": lambda a, b: a & ~b,
    "b-a": lambda a, b: b & ~a,
    "intersection": lambda a, b: a & b,
    "union": lambda a, b: a | b,
}


def _dense_sets(x: Value) -> Coo:
    every_cell = ir.nonzero(ir.broadcast_to(True, ir.shape(x)))
    return Coo(every_cell, ir.flatten(x), ir.shape(x))


def _sparse_sets(*parts: Value, ordered: bool) -> Coo:
    x = coo.checked(*parts)
    coo.require_inside(x.indices, x.shape)
    if ordered:
        coo.require_ordered(x.indices)
    return x


def _sort_keys(values: Value) -> Value:
    """A row of integers for each value, which sorts as the value does."""
    if values.dtype != ir.STRING:
        return ir.int64(values)[:, None]
    lengths = ir.int64(ir.text.string_length(values))
    longest = ir.maximum(ir.reduce_max(lengths), 1)
    # Words of four bytes; the length tells a trailing NUL from padding.
    words = ir.text.decode_raw(
        values, (longest + 3) // 4 * 4, dtype=np.dtype(np.uint32), little_endian=False
    )
    keys: Value = ir.concat(ir.int64(words), lengths[:, None], axis=1)
    return keys


def _members(indices: Value, values: Value) -> tuple[Value, coo.Runs]:
    """The order that sorts entries by set and then by value, and the runs that are one member."""
    keys = ir.concat(indices[:, :-1], _sort_keys(values), axis=1)
    keys, order = ir.sparse_reorder(keys, coo.positions(values))
    return order, coo.runs_of(keys)


def _operate(operation: str, a: Coo, b: Coo) -> Coo:
    if operation.lower() not in _OPERATIONS:
        raise Unsupported(f"set operation '{operation}'")
    coo.require_rank_at_least(a.shape, 2)
    coo.require_same_shape("the operands", a.shape[:-1], b.shape[:-1])
    indices, values = ir.concat(a.indices, b.indices), ir.concat(a.values, b.values)
    order, runs = _members(indices, values)
    in_a = order < ir.dim(a.values, 0)  # at the start of a run, since the sort is stable
    belongs = _OPERATIONS[operation.lower()](in_a, runs.spread("max", ~in_a))
    (chosen,) = coo.retained(runs.starts & belongs, order)
    sets = ir.gather(indices[:, :-1], chosen)
    places = coo.runs_of(sets).offsets()
    shape = ir.vector(a.shape[:-1], ir.maximum(ir.reduce_max(places), -1) + 1)
    return Coo(ir.concat(sets, places[:, None], axis=1), ir.gather(values, chosen), shape)


@lowers("DenseToDenseSetOperation", ignore=["validate_indices"])
def dense_with_dense(a: Value, b: Value, *, set_operation: str) -> Coo:
    return _operate(set_operation, _dense_sets(a), _dense_sets(b))


@lowers("DenseToSparseSetOperation")
def dense_with_sparse(
    a: Value, *b: Value, set_operation: str, validate_indices: bool = True
) -> Coo:
    return _operate(set_operation, _dense_sets(a), _sparse_sets(*b, ordered=validate_indices))


@lowers("SparseToSparseSetOperation")
def sparse_with_sparse(*operands: Value, set_operation: str, validate_indices: bool = True) -> Coo:
    a, b = (_sparse_sets(*x, ordered=validate_indices) for x in (operands[:3], operands[3:]))
    return _operate(set_operation, a, b)


@lowers("SetSize")
def set_size(*operands: Value, validate_indices: bool = True) -> Value:
    indices, values, shape = _sparse_sets(*operands, ordered=validate_indices)
    coo.require_rank_at_least(shape, 2)
    order, runs = _members(indices, values)
    sets, counted = ir.gather(indices[:, :-1], order), ir.cast(runs.starts, ir.INT32)
    sizes: Value = ir.scatter_nd(ir.zeros(shape[:-1], ir.INT32), sets, counted, reduction="add")
    return sizes
