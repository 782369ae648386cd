"""Ensembles of decision trees. The core op `tree_ensemble` describes the tables."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_kernels.padded import dispatch
from jax_kernels.padded.operands import Count, length, require, require_choice

_COMBINE = {"sum": lax.add, "min": lax.min, "max": lax.max}  # in the order of the C++'s modes
_NEUTRAL = {"sum": 0.0, "min": np.inf, "max": -np.inf}
_WALKS_AT_ONCE = 1 << 22
_STEPS_UNROLLED, _TREES_UNROLLED = 4, 32


def tree_ensemble(
    x: ArrayLike,
    splits: ArrayLike,
    roots: ArrayLike,
    leaves: ArrayLike,
    depth: int,
    aggregate: str = "sum",
    rows: Count = None,
) -> Array:
    """[len(x), groups * width]. Tables that are not well formed give junk, and nothing worse."""
    x, splits, roots, leaves = (
        lax.stop_gradient(jnp.asarray(array)) for array in (x, splits, roots, leaves)
    )
    require_choice("aggregate", aggregate, list(_COMBINE))
    require(x.ndim == 2 and x.dtype == np.float32, f"trees take a float32 matrix, not {x.aval}")
    require(splits.shape[1:] == (5,) and roots.ndim == leaves.ndim == 2, "bad tables of trees")
    require(min(x.shape[1], roots.size, leaves.size) > 0, "trees need a feature and a leaf")
    operands = x, splits, roots, leaves, length(rows, len(x))
    scores: Array = dispatch.run(portable, _native, *operands, depth=depth, aggregate=aggregate)
    return scores


def _native(
    x: Array, splits: Array, roots: Array, leaves: Array, rows: Array, depth: int, aggregate: str
) -> Array:
    scores = jax.ShapeDtypeStruct((len(x), len(roots) * leaves.shape[1]), leaves.dtype)
    mode = depth << 2 | list(_COMBINE).index(aggregate)
    return dispatch.call("tree_ensemble", [scores], x, splits, roots, leaves, rows, mode=mode)[0]


def portable(
    x: Array, splits: Array, roots: Array, leaves: Array, _rows: Array, depth: int, aggregate: str
) -> Array:
    """All the trees go down a level at a time, for a block of rows."""

    def score(keys: Array) -> Array:
        reached = _leaves_reached(keys, splits, roots, depth)
        start = jnp.full((*reached.shape[1:], leaves.shape[1]), _NEUTRAL[aggregate], leaves.dtype)

        def add(total: Array, tree: Array) -> tuple[Array, None]:
            return _COMBINE[aggregate](total, _take(leaves, tree)), None

        # In order, since the rounding of a sum decides the label where a forest's votes are tied.
        total, _ = lax.scan(add, start, reached, unroll=_TREES_UNROLLED)
        return total.reshape(len(keys), len(roots) * leaves.shape[1])

    keys = _order_keys(x)
    most_rows = max(1, _WALKS_AT_ONCE // max(roots.size, x.shape[1]))
    if len(x) <= most_rows:
        return score(keys)
    blocks = -(-len(x) // most_rows)
    keys = jnp.pad(keys, [(0, -len(x) % blocks), (0, 0)])
    scores: Array = lax.map(score, keys.reshape(blocks, -1, x.shape[1]))
    return scores.reshape(len(keys), -1)[: len(x)]


def _order_keys(x: Array) -> Array:
    bits, zero = lax.bitcast_convert_type(x, np.uint32), np.uint32(1 << 31)
    magnitude = bits & ~zero
    keys = jnp.where(bits >= zero, zero - magnitude, zero + magnitude)
    return jnp.where(magnitude > 0x7F800000, np.uint32(0), keys)


def _leaves_reached(keys: Array, splits: Array, roots: Array, depth: int) -> Array:
    """[trees, rows, groups]"""
    count, (rows, features) = np.uint32(len(splits)), keys.shape
    places = jnp.broadcast_to(roots.T[:, None], (roots.shape[1], rows, len(roots)))
    row_starts = lax.broadcasted_iota(np.uint32, places.shape, 1) * np.uint32(features)

    def descend(places: Array, _: None) -> tuple[Array, None]:
        feature, low, span, inside, outside = jnp.unstack(_take(splits, places), axis=-1)
        key = _take(keys.ravel(), row_starts + feature)
        below = jnp.where(key - low <= span, inside, outside)
        return jnp.where(places < count, below, places), None

    if count and rows:
        places, _ = lax.scan(descend, places, length=depth, unroll=_STEPS_UNROLLED)
    return places - count


def _take(table: Array, rows: Array) -> Array:
    """Clamped, with indices that stay 32 bits wide."""
    clamped = lax.min(rows, np.uint32(len(table) - 1)).astype(np.int32)
    numbers = lax.GatherDimensionNumbers(
        tuple(range(rows.ndim, rows.ndim + table.ndim - 1)), (0,), (0,)
    )
    return lax.gather(
        table, clamped[..., None], numbers, (1, *table.shape[1:]), mode="promise_in_bounds"
    )
