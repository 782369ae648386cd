"""What the lowerings of COO ops share.

Nothing here needs the rank while the graph is built, and nothing flattens coordinates into one key,
since a shape may have more than 2**63 cells.
"""

from typing import NamedTuple

from converter import ir
from converter.ir import Value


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
    message = "indices of width {0} do not fit a shape of rank {1}"
    ir.check(ir.equal(width, rank), width, rank, message=message)


def require_rank_at_least(shape: Value, least: int) -> None:
    rank = ir.dim(shape, 0)
    ir.check(rank >= least, rank, message=f"the rank must be at least {least}, not {{0}}")


def require_inside(indices: Value, shape: Value) -> None:
    inside = (indices >= 0) & (indices < shape)
    sizes = ir.broadcast_to(shape, ir.shape(indices))
    ir.check(inside, indices, sizes, message="coordinate {0} is not in [0, {1})")


def require_same_shape(what: str, a: Value, b: Value) -> None:
    """`a` and `b` are shapes."""
    ranks = ir.dim(a, 0), ir.dim(b, 0)
    ir.check(ir.equal(*ranks), *ranks, message=f"{what} differ in rank: {{0}} and {{1}}")
    message = f"{what} differ in size on axis {{position}}: {{0}} and {{1}}"
    ir.check(ir.equal(a, b), a, b, message=message)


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


class Runs(NamedTuple):
    """The runs of equal rows in a matrix."""

    starts: Value  # for each row: whether it begins a run
    ids: Value  # for each row: the number of its run

    def spread(self, values: Value, reduction: str, initial: object) -> Value:
        """For each row, the reduction of `values` over its run."""
        totals = ir.segment_reduce(values, self.ids, ir.dim(self.ids, 0), reduction, initial)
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
    """Sorted, with the values at each index reduced to their "sum" or their "max"."""
    indices, values = reordered(indices, values)
    runs = runs_of(indices)
    (distinct,) = retained(runs.starts, indices)
    reduction, initial = {"sum": "add"}.get(kind, kind), ir.identity_of(kind, values.dtype)
    return distinct, ir.segment_reduce(values, runs.ids, ir.dim(distinct, 0), reduction, initial)
