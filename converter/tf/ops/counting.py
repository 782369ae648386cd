"""Histograms of integers: one in all, or one for each row of a dense, sparse or ragged tensor."""

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.tf.ops import coo, row_splits
from sparsejit.converter.tf.registry import lowers

# For a histogram per row: the row of each value, and the number of rows.
Rows = tuple[Value, Value] | None


def _weighted(values: Value, weights: Value) -> tuple[Value, Value]:
    """The values as an int64 vector, and a weight for each. Empty `weights` stand for ones."""
    flat = ir.int64(ir.flatten(values))
    ir.check(flat >= 0, flat, message="value {0} at position {position} is negative")
    ones = ir.broadcast_to(ir.constant(1, weights.dtype), ir.shape(flat))
    if weights.shape is not None and 0 in weights.shape:
        return flat, ones
    given, wanted = ir.size(weights), ir.dim(flat, 0)
    absent = ir.equal(given, 0)
    fits = absent | ir.equal(given, wanted)
    ir.check(fits, given, wanted, message="{0} weights do not fit {1} values")
    found = ir.gather(ir.flatten(weights), coo.positions(flat), out_of_range="zero")
    return flat, ir.select(absent, ones, found)


def _rows_of_dense(values: Value) -> Rows:
    """All axes but the last are merged into rows."""
    if values.rank < 2:
        return None
    rows = ir.iota(ir.size(values)) // ir.maximum(ir.dim(values, -1), 1)
    return rows, ir.reduce_prod(ir.shape(values)[:-1])


def _rows_of_sparse(x: coo.Coo) -> Rows:
    coo.require_inside(x.indices, x.shape)
    return None if x.shape.static_dim(0) == 1 else (x.indices[:, 0], x.shape[0])


def _rows_of_ragged(splits: Value, values: Value) -> Rows:
    splits = row_splits.checked(splits, ir.size(values))
    return row_splits.row_ids(splits, ir.size(values)), row_splits.row_count(splits)


def _dense_counts(values: Value, rows: Rows, size: Value, weights: Value, binary: bool) -> Value:
    """Values of `size` or more are left out."""
    size = ir.int64(ir.with_rank(size, 0))
    ir.check(size >= 0, size, message="the number of bins is {0}")
    bins, weights = _weighted(values, weights)
    counts: Value = ir.scatter_nd(
        ir.zeros([size] if rows is None else [rows[1], size], weights.dtype),
        bins[:, None] if rows is None else coo.columns(rows[0], bins),
        ir.full_like(weights, 1) if binary else weights,
        reduction="max" if binary else "add",
        out_of_range="skip",
    )
    return counts


@lowers("Bincount")
def bincount(values: Value, size: Value, weights: Value) -> Value:
    return _dense_counts(values, None, size, weights, binary=False)


@lowers("DenseBincount")
def dense_bincount(
    values: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    ir.check(values.rank <= 2, message=f"the rank must be at most 2, not {values.rank}")
    return _dense_counts(values, _rows_of_dense(values), size, weights, binary_output)


@lowers("SparseBincount")
def sparse_bincount(
    indices: Value,
    values: Value,
    shape: Value,
    size: Value,
    weights: Value,
    *,
    binary_output: bool = False,
) -> Value:
    x = coo.checked(indices, values, shape)
    return _dense_counts(x.values, _rows_of_sparse(x), size, weights, binary_output)


@lowers("RaggedBincount")
def ragged_bincount(
    splits: Value, values: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    return _dense_counts(values, _rows_of_ragged(splits, values), size, weights, binary_output)


def _sparse_counts(
    values: Value, rows: Rows, weights: Value, binary: bool, minlength: int, maxlength: int
) -> coo.Coo:
    """A `maxlength` of 0 or more is the number of bins, and larger values are left out."""
    bins, weights = _weighted(values, weights)
    indices = bins[:, None] if rows is None else coo.columns(rows[0], bins)
    if maxlength >= 0:
        indices, weights = coo.retained(bins < maxlength, indices, weights)
        size = ir.constant(maxlength)
    else:
        size = ir.maximum(ir.maximum(ir.reduce_max(bins), 0) + 1, minlength)
    indices, counts = coo.combined(indices, weights)
    shape = ir.vector(size) if rows is None else ir.vector(rows[1], size)
    return coo.Coo(indices, ir.full_like(counts, 1) if binary else counts, shape)


@lowers("DenseCountSparseOutput", ignore=["output_type"])
def dense_count(
    values: Value, weights: Value, *, binary_output: bool, minlength: int = -1, maxlength: int = -1
) -> coo.Coo:
    ir.check(values.rank in (1, 2), message=f"the rank must be 1 or 2, not {values.rank}")
    rows = _rows_of_dense(values)
    return _sparse_counts(values, rows, weights, binary_output, minlength, maxlength)


@lowers("SparseCountSparseOutput", ignore=["output_type"])
def sparse_count(
    indices: Value,
    values: Value,
    shape: Value,
    weights: Value,
    *,
    binary_output: bool,
    minlength: int = -1,
    maxlength: int = -1,
) -> coo.Coo:
    x = coo.checked(indices, values, shape)
    rows = _rows_of_sparse(x)
    return _sparse_counts(x.values, rows, weights, binary_output, minlength, maxlength)


@lowers("RaggedCountSparseOutput", ignore=["output_type"])
def ragged_count(
    splits: Value,
    values: Value,
    weights: Value,
    *,
    binary_output: bool,
    minlength: int = -1,
    maxlength: int = -1,
) -> coo.Coo:
    rows = _rows_of_ragged(splits, values)
    return _sparse_counts(values, rows, weights, binary_output, minlength, maxlength)
