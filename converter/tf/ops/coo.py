"""What the lowerings of COO ops share.

Nothing here needs the rank while the graph is built, and nothing flattens coordinates into one key,
since a shape may have more than 2**63 cells.
"""

from typing import NamedTuple

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.tf.ops.operands import require_equal

# What `ir.scatter_nd` calls each kind of reduction.
SCATTERS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


class Coo(NamedTuple):
    indices: Value
    values: Value
    shape: Value


def checked(indices: Value, values: Value, shape: Value) -> Coo:
    """The three parts, which must agree. A rank that one of them knows is passed to the other."""
    indices, values = ir.with_rank(indices, 2), ir.with_rank(values, 1)
    shape = ir.with_rank(shape, 1)
    require_rank_agrees(indices, shape)
    ir.require_same_length("indices and values", indices, values)
    if indices.dim(1) is None and shape.dim(0) is not None:
        indices = ir.ensure_shape(indices, shape=(None, shape.dim(0)))
    elif shape.dim(0) is None and indices.dim(1) is not None:
        shape = ir.ensure_shape(shape, shape=(indices.dim(1),))
    return Coo(indices, values, shape)


def require_rank_agrees(indices: Value, shape: Value) -> None:
    width, rank = ir.dim(ir.with_rank(indices, 2), 1), ir.dim(ir.with_rank(shape, 1), 0)
    require_equal(width, rank, "indices of width {0} do not fit a shape of rank {1}")


def require_rank_at_least(shape: Value, least: int) -> None:
    rank = ir.dim(shape, 0)
    ir.check(rank >= least, rank, message=f"the rank must be at least {least}, not {{0}}")


def require_inside(indices: Value, shape: Value) -> None:
    inside = (indices >= 0) & (indices < shape)
    sizes = ir.broadcast_to(shape, ir.shape(indices))
    ir.check(inside, indices, sizes, message="coordinate {0} is not in [0, {1})")


def require_same_shape(what: str, a: Value, b: Value) -> None:
    """`a` and `b` are shapes."""
    require_equal(ir.dim(a, 0), ir.dim(b, 0), f"{what} differ in rank: {{0}} and {{1}}")
    require_equal(a, b, f"{what} differ in size on axis {{position}}: {{0}} and {{1}}")


def require_ordered(indices: Value) -> None:
    """Sorted, with no index repeated."""
    earlier, later, rank = indices[:-1], indices[1:], ir.dim(indices, 1)
    rises, falls = (
        ir.reduce_min(ir.select(differs, ir.iota(rank), rank), 1)
        for differs in (earlier < later, earlier > later)
    )
    message = "the index after position {position} is repeated or out of order"
    ir.check(rises < falls, message=message)


def axis_mask(axes: Value, shape: Value) -> Value:
    """For each axis of `shape`, whether `axes` names it. Negative ones count from the end."""
    rank, axes = ir.dim(shape, 0), ir.int64(ir.flatten(axes))
    valid = (axes >= -rank) & (axes < rank)
    ir.check(valid, axes, rank, message="axis {0} is out of range for rank {1}")
    named = ir.equal(ir.iota(rank)[:, None], ir.select(axes < 0, axes + rank, axes))
    return ir.reduce_max(named, 1)


def positions(x: Value) -> Value:
    """0, 1, ... for each row of x."""
    return ir.iota(ir.dim(x, 0))


def columns(*vectors: Value) -> Value:
    """Vectors of coordinates, as a matrix of indices."""
    return ir.stack(vectors, 1)


def retained(mask: Value, *tensors: Value) -> list[Value]:
    """The rows of each tensor where `mask` holds."""
    kept = ir.nonzero_positions(mask)
    return [ir.gather(x, kept) for x in tensors]


def reordered(indices: Value, values: Value) -> tuple[Value, Value]:
    """Stably sorted by coordinates."""
    if values.dtype == ir.STRING:
        indices, order = ir.sparse_reorder(indices, positions(values))
        return indices, ir.gather(ir.with_rank(values, 1), order)
    indices, values = ir.sparse_reorder(indices, values)
    return indices, values


def reduce_segments(kind: str, data: Value, ids: Value, count: Value) -> Value:
    return ir.segment_reduce(data, ids, count, SCATTERS[kind], ir.identity_of(kind, data.dtype))


class Runs(NamedTuple):
    """The runs of equal rows in a matrix."""

    starts: Value  # for each row: whether it begins a run
    ids: Value  # for each row: the number of its run

    def spread(self, kind: str, values: Value) -> Value:
        """For each row, the reduction of `values` over its run."""
        totals = reduce_segments(kind, values, self.ids, ir.dim(self.ids, 0))
        return ir.gather(totals, self.ids)

    def offsets(self) -> Value:
        """For each row, its place within its run."""
        at = positions(self.starts)
        return at - ir.cumulative(ir.select(self.starts, at, 0), kind="max")


def runs_of(keys: Value) -> Runs:
    at = positions(keys)
    previous = ir.gather(keys, at - 1, out_of_range="zero")
    starts = ir.reduce_max(ir.not_equal(keys, previous), 1) | ir.equal(at, 0)
    return Runs(starts, ir.cumulative(ir.int64(starts), kind="sum") - 1)


def combined(indices: Value, values: Value, kind: str = "sum") -> tuple[Value, Value]:
    """Sorted, with the values at each index reduced to one."""
    indices, values = reordered(indices, values)
    runs = runs_of(indices)
    (distinct,) = retained(runs.starts, indices)
    return distinct, reduce_segments(kind, values, runs.ids, ir.dim(distinct, 0))
