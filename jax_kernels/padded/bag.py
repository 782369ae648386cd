"""Embedding bags: gather rows of a table, weigh them, and reduce them per output row."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_kernels.padded import dispatch, repeatable
from jax_kernels.padded.bag_tangent import bag_tangent
from jax_kernels.padded.operands import (
    Count,
    accumulator,
    along_rows,
    clamp,
    index_array,
    lengths,
    only,
    positions_of,
    prefix,
    require,
    require_choice,
    shaped,
)
from jax_kernels.padded.small_tables import HALVES, wide_shape, widened
from jax_kernels.padded.status import Code, first_entry, status_type

# The C++ kernel takes a combiner as its place in this tuple, with these flags added.
_COMBINERS = ("sum", "mean", "sqrtn", "max")
_HAS_WEIGHTS, _HAS_KEEP, _PAIRED = 4, 8, 16
_MOST_NATIVE_ROWS = (1 << 31) - 1  # of the table, and of the result


def embedding_bag(
    table: ArrayLike,
    ids: ArrayLike,
    rows: ArrayLike,
    row_capacity: int,
    count: Count = None,
    *,
    num_rows: Count = None,
    table_rows: Count = None,
    weights: ArrayLike | None = None,
    keep: ArrayLike | None = None,
    combiner: str = "sum",
    widen: bool = False,
) -> tuple[Array, Array]:
    """`out[rows[i]] += weights[i] * table[ids[i]]`, and a status. Rows may come in any order.

    "mean" divides by the sum of a row's weights and "sqrtn" by the root of the sum of their
    squares; a zero divisor gives 0. Entries where `keep` is False are absent, and go unchecked.
    An entry with a bad id or row adds nothing. Half-precision tables are summed in float32.
    "max" takes no weights, propagates NaN, and gives 0 for a row with no entries.
    With `widen`, the table is one of `small_tables`, and the weights and the result are float32.
    """
    require_choice("combiner", combiner, _COMBINERS)
    ids = index_array("ids", ids, 1)
    rows = shaped("rows", index_array("rows", rows, 1), ids.shape)
    counts = count, num_rows, table_rows
    return _bag(table, ids, rows, row_capacity, counts, weights, keep, combiner, widen)


def sparse_dense_matmul(
    indices: ArrayLike,
    values: ArrayLike,
    dense: ArrayLike,
    row_capacity: int,
    count: Count = None,
    *,
    num_rows: Count = None,
    dense_rows: Count = None,
) -> tuple[Array, Array]:
    """A weighted `embedding_bag` that reads rows and ids straight from `indices[n, 2]`."""
    indices = index_array("indices", indices, 2)
    shaped("indices", indices, (len(indices), 2))
    counts = count, num_rows, dense_rows
    return _bag(dense, indices, indices, row_capacity, counts, values, None, "sum", False)


def _bag(
    table: ArrayLike,
    ids: Array,
    rows: Array,
    row_capacity: int,
    counts: tuple[Count, Count, Count],
    weights: ArrayLike | None,
    keep: ArrayLike | None,
    combiner: str,
    widen: bool,
) -> tuple[Array, Array]:
    table = jnp.asarray(table)
    require(table.ndim > 0, "the table must have rank 1 or more")
    require(row_capacity >= 0, f"the number of rows cannot be negative, as {row_capacity} is")
    require(table.dtype != bool, "the table must hold numbers, not bool")
    dtype = _result_type(table, 0, widen).dtype
    require(
        combiner == "sum" or jnp.issubdtype(dtype, jnp.floating),
        f"combiner {combiner!r} needs a table of floats, not {table.dtype}",
    )
    if weights is not None:
        require(combiner != "max", "combiner 'max' takes no weights")
        weights = shaped("weights", weights, ids.shape[:1])
        require(weights.dtype == dtype, f"weights must be {dtype}, not {weights.dtype}")
    if keep is not None:
        keep = shaped("keep", keep, ids.shape).astype(bool)
    sizes = lengths(counts, (len(ids), row_capacity, len(table)))
    fits = table.size and max(len(table), row_capacity) <= _MOST_NATIVE_ROWS
    on_cpu = _native if fits and dtype in (np.float32, np.float64, *HALVES) else None
    operands = (table, ids, rows, sizes, weights, keep)
    return dispatch.run(
        _portable, on_cpu, *operands, capacity=int(row_capacity), combiner=combiner, widen=widen
    )


def _result_type(table: Array, capacity: int, widen: bool) -> jax.ShapeDtypeStruct:
    shape, dtype = (wide_shape(table), np.float32) if widen else (table.shape, table.dtype)
    return jax.ShapeDtypeStruct((capacity, *shape[1:]), dtype)


def _native(
    table: Array,
    ids: Array,
    rows: Array,
    sizes: tuple[Array, Array, Array],
    weights: Array | None,
    keep: Array | None,
    *,
    capacity: int,
    combiner: str,
    widen: bool,
) -> tuple[Array, ...]:
    results = [_result_type(table, capacity, widen), status_type()]
    weights = None if weights is None else weights.astype(accumulator(weights.dtype))
    ids, rows = (x.astype(jnp.result_type(ids, rows)) for x in (ids, rows))
    mode = _COMBINERS.index(combiner) + _PAIRED * (ids.ndim == 2)
    mode += _HAS_WEIGHTS * (weights is not None) + _HAS_KEEP * (keep is not None)
    optional = [operand for operand in (weights, keep) if operand is not None]
    return dispatch.call("embedding_bag", results, table, ids, rows, *sizes, *optional, mode=mode)


def _tangent(results: Any, operands: Any, tangents: Any, *, widen: bool, **options: Any) -> Any:
    """Only a derivative that reads a small table pays for widening it."""
    if widen:
        operands, tangents = (
            (None if table is None else widened(table), *rest)
            for table, *rest in (operands, tangents)
        )
    return bag_tangent(results, operands, tangents, **options)


@dispatch.differentiated_by(_tangent)
def _portable(
    table: Array,
    ids: Array,
    rows: Array,
    sizes: tuple[Array, Array, Array],
    weights: Array | None,
    keep: Array | None,
    *,
    capacity: int,
    combiner: str,
    widen: bool,
) -> tuple[Array, ...]:
    if ids.ndim == 2:
        ids, rows = ids[:, 1], rows[:, 0]
    count, num_rows, table_rows = map(clamp, sizes, (len(ids), capacity, len(table)))
    present = prefix(count, len(ids)) if keep is None else prefix(count, len(ids)) & keep
    good_id, good_row = (ids >= 0) & (ids < table_rows), (rows >= 0) & (rows < num_rows)
    usable = present & good_id & good_row
    status = first_entry(
        present & ~usable,
        jnp.where(good_id, int(Code.ROW), int(Code.INDEX)),
        jnp.where(good_id, rows, ids),
        jnp.where(good_id, num_rows, table_rows),
    )
    result = _result_type(table, capacity, widen)
    if table.size == 0 or capacity == 0:
        return jnp.zeros(result.shape, result.dtype), status

    rows = jnp.where(usable, rows, -1)
    dtype = accumulator(result.dtype)
    terms = table.at[only(usable, ids)].get(mode="promise_in_bounds", wrap_negative_indices=False)
    terms = widened(terms) if widen else terms.astype(dtype)
    if combiner == "max":
        filled = jax.ops.segment_sum(usable.astype(rows.dtype), rows, capacity) > 0
        out = jax.ops.segment_max(only(usable, terms), rows, capacity)
        return only(filled, out).astype(result.dtype), status
    shares = jnp.ones_like(positions_of(len(ids)))
    if weights is not None:
        weights = only(usable, weights).astype(dtype)
        shares = weights if combiner == "mean" else weights**2
        terms = only(usable, terms) * along_rows(weights, terms)
    out = repeatable.segment_sum(terms, rows, capacity)
    if combiner != "sum":
        total = repeatable.segment_sum(shares, rows, capacity).astype(dtype)
        # The root and the division never see the zero, whose gradient would be NaN.
        divisor = jnp.where(total == 0, 1, total)
        divisor = divisor if combiner == "mean" else jnp.sqrt(divisor)
        out = only(total != 0, out) / along_rows(divisor, out)
    return out.astype(result.dtype), status
