"""Which cells a product has. A cell is named by the head of its row and the rank of its column."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_kernels.padded import dispatch
from jax_kernels.padded.fixed_point import STRICTLY
from jax_kernels.padded.operands import only, prefix, widest_int
from jax_kernels.padded.reorder import sorting_order
from jax_kernels.padded.sparse_product.pairing import Pairing, fold_terms


def offsets(pairing: Pairing) -> Array:
    """The cells of the row with head h are those from offsets[h] to offsets[h + 1].

    The last offset is their number, or the largest integer if that is too small.
    """
    found: Array = dispatch.run(_offsets, _native_offsets, pairing)
    return found


def cells(pairing: Pairing, offsets: Array, capacity: int) -> tuple[Array, Array]:
    """Their heads and ranks, sorted. Padding is zeros."""
    if not capacity:
        return jnp.zeros(0, np.int32), jnp.zeros(0, np.int32)
    heads, ranks = dispatch.run(_cells, _native_cells, pairing, offsets, capacity=capacity)
    return heads, ranks


def _native_offsets(pairing: Pairing) -> Array:
    result = jax.ShapeDtypeStruct((len(pairing.heads) + 1,), widest_int())
    return dispatch.call("sparse_product_offsets", [result], *pairing)[0]


def _native_cells(pairing: Pairing, offsets: Array, *, capacity: int) -> tuple[Array, ...]:
    results = [jax.ShapeDtypeStruct((capacity,), np.int32)] * 2
    return dispatch.call("sparse_product_cells", results, *pairing, offsets)


class _Chunk(NamedTuple):
    cells: Array  # a head and a rank for each term
    is_new: Array  # whether no earlier term has that cell
    last_heads: Array  # for each rank: the last row that has a cell there


def _new_cells(
    pairing: Pairing, last_heads: Array, left: Array, right: Array, count: Array
) -> _Chunk:
    valid = prefix(count, len(left))
    keys = jnp.stack([pairing.heads[left], pairing.ranks[right]], 1)
    keys = keys[sorting_order(keys, valid)]
    heads, ranks = jnp.unstack(keys, axis=1)
    differs = jnp.any(keys != jnp.roll(keys, 1, 0), 1) | (jnp.arange(len(keys)) == 0)
    is_new = valid & differs & (last_heads[ranks] != heads)
    return _Chunk(keys, is_new, last_heads.at[ranks].max(jnp.where(valid, heads, -1)))


def _offsets(pairing: Pairing) -> Array:
    def count(state: tuple[Array, Array], *terms: Array) -> tuple[Array, Array]:
        chunk = _new_cells(pairing, state[0], *terms)
        # The terms are sorted, and padding follows them.
        heads = jnp.where(prefix(terms[-1], len(chunk.cells)), chunk.cells[:, 0], len(state[1]))
        new = chunk.is_new.astype(np.int32)
        return chunk.last_heads, state[1].at[heads].add(new, indices_are_sorted=True, **STRICTLY)

    start = jnp.full_like(pairing.ranks, -1), jnp.zeros_like(pairing.heads)
    sizes = fold_terms(pairing, count, start)[1]
    ends = jnp.cumulative_sum(sizes, dtype=widest_int(), include_initial=True)
    return jnp.where(lax.cummin(ends) < 0, np.iinfo(widest_int()).max, ends)


def _cells(pairing: Pairing, _offsets: Array, *, capacity: int) -> tuple[Array, ...]:
    def append(state: tuple[Array, Array, Array], *terms: Array) -> tuple[Array, Array, Array]:
        last_heads, found, total = state
        chunk = _new_cells(pairing, last_heads, *terms)
        ends = total + jnp.cumsum(chunk.is_new, dtype=widest_int())
        places = jnp.where(chunk.is_new, ends - 1, capacity)
        found = found.at[places].set(chunk.cells, mode="drop", wrap_negative_indices=False)
        return chunk.last_heads, found, total + jnp.minimum(ends[-1] - total, capacity - total)

    nothing = jnp.zeros((capacity, 2), np.int32), jnp.zeros((), widest_int())
    _, found, total = fold_terms(pairing, append, (jnp.full_like(pairing.ranks, -1), *nothing))
    # A row that several chunks share is not yet in order.
    valid = prefix(total, capacity)
    return tuple(jnp.unstack(only(valid, found[sorting_order(found, valid)]), axis=1))
