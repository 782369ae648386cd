"""Arithmetic on COO tensors."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.ir.ops.reductions import accumulator
from sparsejit.converter.tf.ops import coo
from sparsejit.converter.tf.ops.coo import Coo
from sparsejit.converter.tf.ops.operands import require_count, require_equal, static_ints
from sparsejit.converter.tf.registry import lowers


class _Union(NamedTuple):
    """The entries of two tensors, sorted together, each with the entry that it is paired with."""

    indices: Value
    own: Value
    other: Value  # zero without a partner
    paired: Value
    leads: Value  # false for the second of a pair


def _union(a: Coo, b: Coo) -> _Union:
    """Where an index is repeated, its n-th entry in `a` is paired with its n-th in `b`."""
    coo.require_same_shape("the operands", a.shape, b.shape)
    values = ir.concat(a.values, b.values)
    at = coo.positions(values)
    indices, order = ir.sparse_reorder(ir.concat(a.indices, b.indices), at)
    own, in_a = ir.gather(values, order), order < ir.dim(a.values, 0)
    runs = coo.runs_of(indices)
    # A run holds a's entries and then b's, so partners are as far apart as a has entries in it.
    distance = runs.spread("sum", ir.int64(in_a))
    partner = at + ir.select(in_a, distance, -distance)
    of_partner = functools.partial(ir.gather, out_of_range="zero")
    same_index = ir.equal(of_partner(runs.ids + 1, partner), runs.ids + 1)
    paired = same_index & (in_a ^ of_partner(in_a, partner))
    other = ir.select(paired, of_partner(own, partner), 0)
    return _Union(indices, own, other, paired, in_a | ~paired)


@lowers("SparseAdd")
def sparse_add(*operands: Value) -> Coo:
    """Only a sum of two entries is held to the threshold, which NaN fails."""
    require_count(operands, 7)
    a, b, threshold = coo.checked(*operands[:3]), coo.checked(*operands[3:6]), operands[6]
    coo.require_rank_at_least(a.shape, 1)
    union = _union(a, b)
    sums = union.own + union.other
    large = ir.with_rank(threshold, 0) <= ir.cast(ir.absolute(sums), threshold.dtype)
    indices, sums = coo.retained(union.leads & (large | ~union.paired), union.indices, sums)
    return Coo(indices, sums, a.shape)


def sparse_extreme(choose: Callable[[Value, Value], Value], *operands: Value) -> list[Value]:
    require_count(operands, 6)
    union = _union(coo.checked(*operands[:3]), coo.checked(*operands[3:]))
    return coo.retained(union.leads, union.indices, choose(union.own, union.other))


lowers("SparseSparseMaximum")(functools.partial(sparse_extreme, ir.maximum))
lowers("SparseSparseMinimum")(functools.partial(sparse_extreme, ir.minimum))


@lowers("SparseTensorDenseAdd")
def sparse_dense_add(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    x = coo.checked(indices, values, shape)
    coo.require_same_shape("the operands", ir.int64(x.shape), ir.shape(dense))
    total: Value = ir.scatter_nd(dense, x.indices, x.values, reduction="add")
    return total


def entries_of(dense: Value, x: Coo) -> Value:
    """What `dense`, broadcast to the shape of x, holds at each index of x."""
    dims = ir.shape(dense)
    spare = ir.dim(x.shape, 0) - ir.dim(dims, 0)
    ir.check(spare >= 0, message="the dense operand has more axes than the sparse one")
    sizes = x.shape[spare:]
    fits = (ir.equal(dims, 1) | ir.equal(dims, sizes)) & (dims <= sizes)
    ir.check(fits, dims, sizes, message="a dense size of {0} does not broadcast to {1}")
    coo.require_inside(x.indices, x.shape)
    if dense.shape == ():
        return dense
    found = ir.gather_nd(dense, ir.minimum(x.indices[:, spare:], dims - 1))
    return ir.with_rank(found, 1)


def _divide(values: Value, divisors: Value) -> Value:
    ir.check(ir.not_equal(ir.broadcast_to(divisors, ir.shape(values)), 0), message="division by 0")
    quotients: Value = values / divisors
    return quotients


def sparse_dense_elementwise(
    combine: Callable[[Value, Value], Value],
    indices: Value,
    values: Value,
    shape: Value,
    dense: Value,
) -> Value:
    x = coo.checked(indices, values, shape)
    coo.require_rank_at_least(x.shape, 1)
    return combine(x.values, entries_of(dense, x))


lowers("SparseDenseCwiseAdd")(functools.partial(sparse_dense_elementwise, ir.add))
lowers("SparseDenseCwiseMul")(functools.partial(sparse_dense_elementwise, ir.multiply))
lowers("SparseDenseCwiseDiv")(functools.partial(sparse_dense_elementwise, _divide))


@lowers("SparseTensorDenseMatMul")
def sparse_dense_matmul(
    indices: Value,
    values: Value,
    shape: Value,
    dense: Value,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    x = coo.checked(indices, values, ir.ensure_shape(shape, shape=(2,)))
    dense = ir.transpose(dense, perm=(1, 0)) if adjoint_b else ir.with_rank(dense, 2)
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    require_inner_sizes_agree(x.shape[inner], ir.dim(dense, 0))
    ids, rows = x.indices[:, inner], x.indices[:, outer]
    product: Value = ir.embedding_bag(dense, ids, rows, x.shape[outer], x.values, weighted=True)
    return product


def require_inner_sizes_agree(left: Value, right: Value) -> None:
    require_equal(left, right, "cannot multiply a matrix of {0} columns by one of {1} rows")


def softmax_by_row(indices: Value, values: Value) -> Value:
    """Over the entries that share all but the last coordinate, which must lie side by side."""
    rows, wide = coo.runs_of(indices[:, :-1]), ir.cast(values, accumulator(values.dtype))
    powers = ir.exp(wide - rows.spread("max", wide))
    return ir.cast(powers / rows.spread("sum", powers), values.dtype)


@lowers("SparseSoftmax")
def sparse_softmax(indices: Value, values: Value, shape: Value) -> Value:
    """As in TensorFlow, the results come in the order of the sorted indices."""
    x = coo.checked(indices, values, shape)
    coo.require_rank_at_least(x.shape, 2)
    return softmax_by_row(*coo.reordered(x.indices, x.values))


def _without(x: Value, place: int) -> Value:
    rest: Value = ir.concat(x[..., :place], x[..., place:][..., 1:], axis=-1)
    return rest


def _projected(x: Coo, axes: Value, keep_dims: bool) -> Coo:
    """x without `axes`, or with them at size 1. Entries that are to be reduced share an index."""
    reduced = coo.axis_mask(axes, x.shape)
    if keep_dims:
        return Coo(ir.select(reduced, 0, x.indices), x.values, ir.select(reduced, 1, x.shape))
    listed = None if axes.constant is None else set(static_ints(axes))
    if x.shape.dim(0) is None and listed is not None and len({a < 0 for a in listed}) < 2:
        # By slices, so that the rank of the result follows from sizes and not from data.
        indices, shape = x.indices, x.shape
        for axis in sorted(listed, key=abs, reverse=True):
            indices, shape = (_without(part, axis) for part in (indices, shape))
        return Coo(indices, x.values, shape)
    kept = ir.nonzero_positions(~reduced)
    return Coo(ir.gather(x.indices, kept, axis=1), x.values, ir.gather(x.shape, kept))


def reduce_to_dense(kind: str, *operands: Value, keep_dims: bool = False) -> Value:
    """Absent cells take no part, and a result that no entry reaches is 0."""
    require_count(operands, 4)
    indices, values, shape = _projected(coo.checked(*operands[:3]), operands[3], keep_dims)
    base = ir.zeros(shape, values.dtype)
    if kind == "max":  # start each cell from one of its own entries
        base = ir.scatter_nd(base, indices, values)
    reduced: Value = ir.scatter_nd(base, indices, values, reduction=coo.SCATTERS[kind])
    return reduced


def reduce_to_sparse(kind: str, *operands: Value, keep_dims: bool = False) -> Coo:
    require_count(operands, 4)
    indices, values, shape = _projected(coo.checked(*operands[:3]), operands[3], keep_dims)
    return Coo(*coo.combined(indices, values, kind), shape)


for _kind in ("sum", "max"):
    lowers(f"SparseReduce{_kind.title()}")(functools.partial(reduce_to_dense, _kind))
    lowers(f"SparseReduce{_kind.title()}Sparse")(functools.partial(reduce_to_sparse, _kind))
