"""The derivative of a bag's maximum: each cell follows the first entry that attains it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_kernels.padded import bilinear, dispatch, repeatable


def max_tangent(
    ids: Array, rows: Array, table: Array, table_dot: Array, out: Array
) -> tuple[Array, Array]:
    """The maxima and their tangent. Entries and tables are as `bilinear` takes them."""
    if 0 in (len(ids), table.size, out.size):
        return out, jnp.zeros_like(out)
    on_cpu = _native if table.dtype in (np.float32, np.float64) else None
    winners = dispatch.run(_portable, on_cpu, ids, rows, *lax.stop_gradient((table, out)))

    def won(matrix: Array) -> Array:
        cells = repeatable.read_along_axis(matrix, jnp.maximum(winners, 0), 0)
        return jnp.where(winners < 0, 0, cells)

    return out if dispatch.register_handlers() else won(table), won(table_dot)


def _native(ids: Array, rows: Array, table: Array, out: Array) -> Array:
    index = jnp.result_type(ids, rows)
    operands = ids.astype(index), rows.astype(index), table, out
    (winners,) = dispatch.call("bag_winners", [jax.ShapeDtypeStruct(out.shape, index)], *operands)
    return winners.astype(ids.dtype)


def _portable(ids: Array, rows: Array, table: Array, out: Array) -> Array:
    """It finds the maxima again, a block at a time, so that the bag's own form can be dropped."""
    size = len(ids)
    drop: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}
    entries = ids, rows, jnp.arange(size)

    def raise_peaks(peaks: Array, block: Any) -> tuple[Array, None]:
        return peaks.at[block[1]].max(table[block[0]], **drop), None

    lowest = jnp.full(out.shape, -np.inf, table.dtype)
    peaks, _ = bilinear.scan_blocks(raise_peaks, lowest, entries, table.shape[1])

    def lower_firsts(firsts: Array, block: Any) -> tuple[Array, None]:
        ids, rows, positions = block
        terms = table[ids]
        wins = (terms == peaks[rows]) | jnp.isnan(terms)
        return firsts.at[rows].min(jnp.where(wins, positions[:, None], size), **drop), None

    nobody = jnp.full(out.shape, size, entries[2].dtype)
    firsts, _ = bilinear.scan_blocks(lower_firsts, nobody, entries, table.shape[1])
    return jnp.where(firsts < size, ids.at[firsts].get(mode="clip"), -1)
