"""Ragged tensors: flat values, and the row splits of each ragged axis, outermost first."""

from collections.abc import Sequence

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.ops import coo, row_splits
from sparsejit.converter.tf.ops.operands import require_equal
from sparsejit.converter.tf.registry import lowers

_LONGEST_RANGE = 2**40  # more than fits in memory, and small enough to add up


def _uniform_levels(dims: Sequence[Value]) -> list[Value]:
    """The splits that describe all but the first of these dense axes as ragged ones."""
    levels, rows = [], dims[0]
    for length in dims[1:]:
        levels.append(ir.iota(rows + 1) * length)
        rows = rows * length
    return levels


@lowers("RaggedGather")
def ragged_gather(
    *operands: Value, PARAMS_RAGGED_RANK: int, OUTPUT_RAGGED_RANK: int
) -> list[Value]:
    *given, values, indices = operands
    rank = OUTPUT_RAGGED_RANK - PARAMS_RAGGED_RANK + 1
    if rank < 1:
        raise Unsupported("a scalar index")
    indices = ir.with_rank(indices, rank)
    levels = _uniform_levels([ir.dim(indices, axis) for axis in range(rank)])
    rows = ir.flatten(indices)
    for splits in row_splits.checked_levels(given, values, exact=False):
        starts = ir.gather(splits[:-1], rows)
        layout = row_splits.laid_out(ir.gather(splits[1:], rows) - starts)
        levels.append(layout.splits)
        rows = ir.gather(starts, layout.rows) + layout.offsets
    return [*(row_splits.narrowed(s, given[0].dtype) for s in levels), ir.gather(values, rows)]


@lowers("RaggedTensorToSparse", ignore=["RAGGED_RANK"])
def ragged_to_sparse(*operands: Value) -> coo.Coo:
    *given, values = operands
    levels = row_splits.checked_levels(given, values)
    at, coordinates = ir.iota(ir.size(values)), []
    for axis in range(values.rank - 1, 0, -1):
        size = ir.maximum(ir.dim(values, axis), 1)
        coordinates.append(at % size)
        at = at // size
    for splits in reversed(levels):
        rows = ir.search_sorted(splits[1:], at, side="right")
        coordinates.append(at - ir.gather(splits, rows))
        at = rows
    widths = map(row_splits.longest_row, levels)
    shape = ir.vector(row_splits.row_count(levels[0]), *widths, ir.shape(values)[1:])
    return coo.Coo(coo.columns(at, *reversed(coordinates)), ir.flatten(values), shape)


def _as_splits(kinds: Sequence[str], partitions: Sequence[Value], values: Value) -> list[Value]:
    """Each level is given by its row splits or by its items' row ids, whatever the others are."""
    counted = kinds[0] == "FIRST_DIM_SIZE"
    known = set(kinds[counted:]) <= {"ROW_SPLITS", "VALUE_ROWIDS"}
    if not known or len(kinds) == counted or kinds[0] == "VALUE_ROWIDS":
        raise Unsupported(f"row partitions {list(kinds)}")
    levels: list[Value] = []
    rows = ir.int64(ir.scalar(partitions[0])) if counted else None
    for place in range(counted, len(kinds)):
        given = ir.int64(ir.with_rank(partitions[place], 1))
        if place + 1 == len(kinds):
            items = ir.dim(values, 0)
        elif kinds[place + 1] == "ROW_SPLITS":
            items = row_splits.row_count(partitions[place + 1])
        else:  # row ids do not say how many rows they have
            items = given[-1] if kinds[place] == "ROW_SPLITS" else ir.dim(given, 0)
        if kinds[place] == "ROW_SPLITS":
            levels.append(row_splits.checked(given, items, exact=False))
            require_equal(given[0], 0, "row splits must begin with 0, not {0}")
        else:
            assert rows is not None
            ir.require_sorted("row ids", given)
            coo.require_inside(given, rows)
            require_equal(ir.dim(given, 0), items, "there are {0} row ids for {1} items")
            levels.append(row_splits.from_row_ids(given, rows))
        rows = items
    return levels


def _size_or(wanted: Value | None, axis: int, natural: Value) -> Value:
    if wanted is None:
        return natural
    size = wanted[axis]
    if size.constant is not None:
        return natural if size.constant < 0 else size
    chosen: Value = ir.select(size < 0, natural, size)
    return chosen


@lowers("RaggedTensorToTensor", ignore=["num_row_partition_tensors"])
def ragged_to_tensor(
    shape: Value,
    values: Value,
    default: Value,
    *partitions: Value,
    row_partition_types: tuple[str, ...],
) -> Value:
    """`shape` cuts or pads each axis. A size of -1, or -1 for the whole, stands for "as needed"."""
    levels, element = _as_splits(row_partition_types, partitions, values), ir.shape(values)[1:]
    wanted = ir.int64(shape) if shape.rank else None
    if wanted is not None:
        inner = wanted[len(levels) + 1 :]
        ir.require_same_length("the shapes of an element", inner, element)
        coo.require_same_shape("shape and values", ir.select(inner < 0, element, inner), element)
    # For each cell, the row of the next level that it shows, or -1 for none.
    at = ir.iota(_size_or(wanted, 0, row_splits.row_count(levels[0])))
    for axis, splits in enumerate(levels, 1):
        start, stop = (ir.gather(s, at, out_of_range="zero") for s in (splits[:-1], splits[1:]))
        at = start[..., None] + ir.iota(_size_or(wanted, axis, row_splits.longest_row(splits)))
        at = ir.select(at < stop[..., None], at, -1)
    filler = ir.broadcast_to(default, ir.vector(1, element))
    dense: Value = ir.gather(ir.concat(filler, values), at + 1)
    return dense


@lowers("RaggedRange")
def ragged_range(*operands: Value, Tsplits: np.dtype = ir.INT64) -> tuple[Value, Value]:
    vectors = [x for x in operands if x.rank]
    for vector in vectors:
        ir.require_same_length("starts, limits and deltas", ir.with_rank(vector, 1), vectors[0])
    rows = ir.shape(vectors[0]) if vectors else [1]
    starts, limits, deltas = (ir.broadcast_to(x, rows) for x in operands)
    ir.check(ir.not_equal(deltas, 0), message="the delta at position {position} is 0")
    if ir.is_float(starts.dtype):
        steps = ir.ceil((limits - starts) / deltas)
        ir.check(steps < _LONGEST_RANGE, steps, message="a range cannot have {0} elements")
        lengths = ir.int64(ir.maximum(steps, 0))
    else:
        lengths = _integer_range_lengths(*map(ir.int64, (starts, limits, deltas)))
    layout = row_splits.laid_out(lengths)
    offsets = ir.cast(layout.offsets, starts.dtype) * ir.gather(deltas, layout.rows)
    return row_splits.narrowed(layout.splits, Tsplits), ir.gather(starts, layout.rows) + offsets


def _integer_range_lengths(starts: Value, limits: Value, deltas: Value) -> Value:
    # Unsigned, because the distance between two int64 may not be one.
    unsigned, rising = np.dtype(np.uint64), deltas > 0
    low, high = ir.select(rising, starts, limits), ir.select(rising, limits, starts)
    steps = (ir.cast(high - low, unsigned) - 1) // ir.cast(ir.absolute(deltas), unsigned) + 1
    steps = ir.select(low < high, steps, 0)
    ir.check(steps < _LONGEST_RANGE, steps, message="a range cannot have {0} elements")
    return ir.int64(steps)


@lowers("RaggedFillEmptyRows")
def ragged_fill_empty_rows(
    row_ids: Value, values: Value, rows: Value, default: Value
) -> tuple[Value, ...]:
    indices = ir.with_rank(row_ids, 1)[:, None]
    indices, *rest = ir.sparse_fill_empty_rows(indices, values, default, ir.with_rank(rows, 0))
    return indices[:, 0], *rest
