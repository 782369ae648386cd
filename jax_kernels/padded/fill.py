"""SparseFillEmptyRows: group entries by row, and give each empty row one entry."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_kernels.padded import dispatch, repeatable
from jax_kernels.padded.operands import (
    Count,
    clamp,
    index_array,
    length,
    only,
    prefix,
    require,
    shaped,
    widest_int,
)
from jax_kernels.padded.reorder import sorting_order
from jax_kernels.padded.status import Code, first_entry, status_type


def fill_empty_rows(
    indices: ArrayLike,
    values: ArrayLike,
    default: ArrayLike,
    row_capacity: int,
    count: Count = None,
    *,
    num_rows: Count = None,
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Indices, values, which rows were empty, where each entry went, the new count, and a status.

    Entries keep their order within a row. An empty row gets `default` at `[row, 0, ...]`. An entry
    with a bad row is dropped, and is said to have gone to 0.
    """
    indices = index_array("indices", indices, 2)
    require(indices.shape[1] > 0, "a sparse tensor of rank 0 has no rows to fill")
    require(
        0 <= row_capacity <= jnp.iinfo(indices.dtype).max,
        f"{indices.dtype} indices cannot number {row_capacity} rows",
    )
    values = shaped("values", values, (len(indices),))
    default = shaped("default", jnp.asarray(default, values.dtype), ())
    sizes = length(count, len(indices)), length(num_rows, row_capacity)
    on_cpu = _native if dispatch.whole_bytes(values) else None
    operands = (indices, values, default, *sizes)
    return dispatch.run(_portable, on_cpu, *operands, capacity=int(row_capacity))


def _native(
    indices: Array, values: Array, default: Array, count: Array, num_rows: Array, *, capacity: int
) -> tuple[Array, ...]:
    size, rank = indices.shape
    results = [
        jax.ShapeDtypeStruct((size + capacity, rank), indices.dtype),
        jax.ShapeDtypeStruct((size + capacity,), values.dtype),
        jax.ShapeDtypeStruct((capacity,), bool),
        jax.ShapeDtypeStruct((size,), widest_int()),
        jax.ShapeDtypeStruct((), widest_int()),
        status_type(),
    ]
    return dispatch.call("fill_empty_rows", results, indices, values, default, count, num_rows)


def _portable(
    indices: Array, values: Array, default: Array, count: Array, num_rows: Array, *, capacity: int
) -> tuple[Array, ...]:
    size, rank = indices.shape
    room = size + capacity
    rows, num_rows = indices[:, 0], clamp(num_rows, capacity)
    valid, inside = prefix(count, size), (rows >= 0) & (rows < num_rows)
    status = first_entry(valid & ~inside, Code.ROW, rows, num_rows)
    usable = valid & inside
    entries = jax.ops.segment_sum(usable.astype(widest_int()), only(usable, rows), capacity)
    empty = (entries == 0) & prefix(num_rows, capacity)
    fillers_so_far = jnp.cumsum(empty, dtype=widest_int())

    filler_slots = jnp.cumsum(entries) + fillers_so_far - 1
    row_numbers = jnp.arange(capacity, dtype=indices.dtype)
    new_rows = repeatable.set_at(
        jnp.zeros(room, indices.dtype), (filler_slots,), empty, row_numbers
    )
    new_indices = jnp.pad(new_rows[:, None], ((0, 0), (0, rank - 1)))
    new_values = jnp.broadcast_to(default, room)
    total = jnp.sum(entries + empty)

    moved_to = jnp.zeros(size, widest_int())
    if size and capacity:
        order = sorting_order(rows[:, None], usable)
        ranks = moved_to.at[order].set(jnp.arange(size), unique_indices=True)
        moved_to = only(usable, ranks + fillers_so_far[only(usable, rows)])
        new_indices = repeatable.set_at(new_indices, (moved_to,), usable, indices)
        new_values = repeatable.set_at(new_values, (moved_to,), usable, values)
    return new_indices, only(prefix(total, room), new_values), empty, moved_to, total, status
