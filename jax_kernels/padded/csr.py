"""Compressed sparse rows: between pointers and row numbers, and the transpose."""

import jax
import jax.numpy as jnp
from jax import Array

from jax_kernels.padded import dispatch
from jax_kernels.padded.operands import clamp, only, prefix
from jax_kernels.padded.reorder import sorting_order
from jax_kernels.padded.status import Code, first_entry, first_failure, status_type


def csr_transpose(
    indptr: Array, indices: Array, values: Array, count: Array, num_columns: int
) -> tuple[Array, Array, Array, Array]:
    """The transpose's three arrays, and a status. Padding, and all after a failure, is zeros.

    `indptr` and `indices` have one dtype, which holds both sizes of the matrix.
    """
    on_cpu = _native if dispatch.whole_bytes(values) else None
    return dispatch.run(_portable, on_cpu, indptr, indices, values, count, num_columns=num_columns)


def validate(indptr: Array, indices: Array, count: Array, num_columns: int) -> Array:
    """The status of a matrix whose pointers must rise from 0 to `count`."""
    count, places = clamp(count, len(indices)), jnp.arange(len(indptr))
    bad = jnp.where(places == 0, indptr != 0, indptr < jnp.roll(indptr, 1)) | (indptr > count)
    bad |= (places == len(indptr) - 1) & (indptr != count)
    stray = prefix(count, len(indices)) & ((indices < 0) | (indices >= num_columns))
    return first_failure(
        first_entry(bad, Code.POINTER, indptr, count),
        first_entry(stray, Code.INDEX, indices, num_columns),
    )


def rows_of(indptr: Array, size: int, rising: bool = False) -> Array:
    """The row of each of `size` entries. `rising` promises that no pointer falls."""
    zeros = jnp.zeros(size, indptr.dtype)
    starts = zeros.at[indptr[1:]].add(1, mode="drop", indices_are_sorted=rising)
    return jnp.cumsum(starts, dtype=indptr.dtype)


def pointers_of(rows: Array, usable: Array, num_rows: int) -> Array:
    """Where each row would begin if the usable entries were grouped by row."""
    sizes = jax.ops.segment_sum(usable.astype(rows.dtype), only(usable, rows), num_rows)
    return jnp.cumulative_sum(sizes, dtype=rows.dtype, include_initial=True)


def _native(
    indptr: Array, indices: Array, values: Array, count: Array, *, num_columns: int
) -> tuple[Array, ...]:
    results = [
        jax.ShapeDtypeStruct((num_columns + 1,), indptr.dtype),
        jax.ShapeDtypeStruct(indices.shape, indices.dtype),
        jax.ShapeDtypeStruct(values.shape, values.dtype),
        status_type(),
    ]
    return dispatch.call("csr_transpose", results, indptr, indices, values, count)


def _portable(
    indptr: Array, indices: Array, values: Array, count: Array, *, num_columns: int
) -> tuple[Array, ...]:
    size = len(indices)
    status = validate(indptr, indices, count, num_columns)
    usable = prefix(count, size) & (status[0] == Code.OK)
    rows = rows_of(indptr, size)
    if size:
        order = sorting_order(indices[:, None], usable)
        rows, values = (
            array.at[order].get(mode="promise_in_bounds", unique_indices=True)
            for array in (rows, values)
        )
    new_indptr = pointers_of(indices, usable, num_columns)
    return new_indptr, only(usable, rows), only(usable, values), status
