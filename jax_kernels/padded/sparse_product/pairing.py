"""Which right entries each left entry multiplies, and a walk over those terms."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_kernels.padded.csr import rows_of
from jax_kernels.padded.indexing import scatter_nd
from jax_kernels.padded.operands import only, prefix
from jax_kernels.padded.primitives import varying_like
from jax_kernels.padded.reorder import sparse_reorder
from jax_kernels.padded.scans import cumulative, search_sorted

_State = TypeVar("_State")
_SMALLEST_CHUNK = 1 << 16  # terms


class Pairing(NamedTuple):
    """All int32. Left padding multiplies nothing, and right padding has rank 0."""

    heads: Array  # for each left entry: the first entry of its row,
    starts: Array  # and the range of right entries that it multiplies
    stops: Array
    ranks: Array  # for each right entry: the place of its column among the distinct ones


def pair(left: Array, left_count: Any, right: Array, right_count: Any) -> tuple[Pairing, Array]:
    """From sorted indices. Also gives the column of each rank."""
    dtype = jnp.result_type(left, right)
    rows, inner = left[:, 0], left[:, 1].astype(dtype)
    bounds = (
        search_sorted(right[:, 0].astype(dtype), inner, side, right_count, left_count)
        for side in ("left", "right")
    )
    starts, stops = (only(prefix(left_count, len(left)), x.astype(np.int32)) for x in bounds)
    heads = cumulative(only(_changes(rows), jnp.arange(len(rows), dtype=np.int32)), "max")

    positions = jnp.arange(len(right), dtype=np.int32)
    columns, order = sparse_reorder(right[:, 1:], positions, right_count)
    ranks = cumulative(_changes(columns[:, 0]).astype(np.int32), count=right_count)
    by_entry, names = (
        scatter_nd(jnp.zeros_like(x), places[:, None], x, right_count)[0]
        for places, x in ((order, ranks), (ranks, columns[:, 0]))
    )
    return varying_like(Pairing(heads, starts, stops, by_entry)), names


def _changes(x: Array) -> Array:
    return x != jnp.concatenate([x[:1], x[:-1]])


def fold_terms(
    pairing: Pairing, step: Callable[[_State, Array, Array, Array], _State], start: _State
) -> _State:
    """`step(state, left, right, count)` for each chunk of terms, in the order of the left entries.

    The first `count` of `left` and `right` are the entries of a term. The rest are 0.
    """
    sizes = len(pairing.heads), len(pairing.ranks)
    chunk = min(sizes[0] * sizes[1], max(*sizes, _SMALLEST_CHUNK))

    def turn(state: tuple[Array, _State]) -> tuple[Array, _State]:
        starts, carried = state
        ends = jnp.cumsum(pairing.stops - starts, dtype=np.int32)
        # Past the end of the chunk, the sums may have wrapped.
        ends = jnp.where(jnp.cumsum(ends >= chunk, dtype=np.int32) > 0, chunk, ends)
        pointers = jnp.pad(ends, (1, 0))
        valid = prefix(ends[-1], chunk)
        left = only(valid, rows_of(pointers, chunk, rising=True))
        right = only(valid, (starts - pointers[:-1])[left] + jnp.arange(chunk, dtype=np.int32))
        return starts + jnp.diff(pointers), step(carried, left, right, ends[-1])

    first = varying_like((pairing.starts, start), pairing)
    return lax.while_loop(lambda state: jnp.any(state[0] < pairing.stops), turn, first)[1]
