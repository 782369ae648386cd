"""What the lowerings of ragged and CSR ops share: row i is the items splits[i] to splits[i + 1]."""

from collections.abc import Sequence
from typing import NamedTuple

from sparsejit.converter import ir
from sparsejit.converter.ir import Value


def checked(splits: Value, items: Value, *, exact: bool = True) -> Value:
    """The splits as int64. They must cover all `items`, or unless `exact`, stay within them."""
    splits = ir.int64(ir.with_rank(splits, 1))
    ir.check(ir.dim(splits, 0) > 0, message="row splits must not be empty")
    ir.require_sorted("row splits", splits)
    first, last = splits[0], splits[-1]
    starts, ends = (
        (ir.equal(first, 0), ir.equal(last, items)) if exact else (first >= 0, last <= items)
    )
    message = "row splits from {0} to {1} do not fit {2} values"
    ir.check(starts & ends, first, last, items, message=message)
    return splits


def checked_levels(levels: Sequence[Value], values: Value, *, exact: bool = True) -> list[Value]:
    """`checked` for nested splits, outermost first."""
    counts = [*map(row_count, levels[1:]), ir.dim(values, 0)]
    return [checked(splits, n, exact=exact) for splits, n in zip(levels, counts, strict=True)]


def row_count(splits: Value) -> Value:
    count: Value = ir.dim(splits, 0) - 1
    return count


def row_lengths(splits: Value) -> Value:
    lengths: Value = splits[1:] - splits[:-1]
    return lengths


def longest_row(splits: Value) -> Value:
    longest: Value = ir.maximum(ir.reduce_max(row_lengths(splits)), 0)
    return longest


def row_ids(splits: Value, items: Value) -> Value:
    """The row of each item."""
    rows: Value = ir.search_sorted(splits[1:], ir.iota(items), side="right")
    return rows


def from_row_ids(ids: Value, rows: Value) -> Value:
    """`ids` must be sorted."""
    splits: Value = ir.search_sorted(ids, ir.iota(rows + 1), side="left")
    return splits


def from_lengths(lengths: Value) -> Value:
    return ir.vector(0, ir.cumulative(lengths, kind="sum"))


class Layout(NamedTuple):
    splits: Value
    rows: Value  # of each item
    offsets: Value  # of each item within its row


def laid_out(lengths: Value) -> Layout:
    """The items of rows with these lengths."""
    splits = from_lengths(lengths)
    items = splits[-1]
    rows = row_ids(splits, items)
    return Layout(splits, rows, ir.iota(items) - ir.gather(splits, rows))


def narrowed(splits: Value, dtype: object) -> Value:
    """int64 splits in the type that an op gives them, which must hold them."""
    if dtype == ir.INT64:
        return splits
    ir.check(splits < 2**31, splits, message="{0} values are too many for int32 row splits")
    return ir.cast(splits, ir.INT32)
