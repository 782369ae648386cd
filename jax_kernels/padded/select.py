"""Kernels that pick positions out of a vector: the true ones, or the first of each value."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_kernels.padded import dispatch, repeatable
from jax_kernels.padded.operands import Count, length, positions_of, prefix, require, widest_int
from jax_kernels.padded.reorder import sorting_order

_NATIVE_KEYS = (np.int32, np.int64, np.float32, np.float64)


def true_positions(mask: ArrayLike, count: Count = None) -> tuple[Array, Array]:
    """The positions where `mask` is true, in order, and how many there are."""
    mask = _vector("mask", mask).astype(bool)
    return dispatch.run(_true_positions, _native_true_positions, mask, length(count, len(mask)))


def unique(x: ArrayLike, count: Count = None) -> tuple[Array, Array, Array]:
    """Where each distinct value first appears, each element's place in that list, and its length.

    Each NaN is distinct, and -0 equals 0.
    """
    x = lax.stop_gradient(_vector("x", x))
    require(x.dtype.kind != "c", f"unique takes real values, not {x.dtype}")
    on_cpu = _native_unique if x.dtype in _NATIVE_KEYS else None
    return dispatch.run(_unique, on_cpu, x, length(count, len(x)))


def _vector(name: str, array: ArrayLike) -> Array:
    array = jnp.asarray(array)
    require(array.ndim == 1, f"{name} must have rank 1, not shape {array.shape}")
    return array


def _integers(*shapes: tuple[int, ...]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(shape, widest_int()) for shape in shapes]


def _native_true_positions(mask: Array, count: Array) -> tuple[Array, ...]:
    return dispatch.call("true_positions", _integers(mask.shape, ()), mask, count)


def _native_unique(x: Array, count: Array) -> tuple[Array, ...]:
    return dispatch.call("unique", _integers(x.shape, x.shape, ()), x, count)


def _true_positions(mask: Array, count: Array) -> tuple[Array, ...]:
    return _compact(mask & prefix(count, len(mask)))[1:]


def _compact(mask: Array) -> tuple[Array, Array, Array]:
    """Each true element's rank among them, their positions, and their number."""
    numbers = positions_of(len(mask))
    ranks = jnp.cumsum(mask, dtype=numbers.dtype) - 1
    positions = repeatable.set_at(jnp.zeros_like(numbers), (ranks,), mask, numbers)
    found = ranks[-1] + 1 if len(mask) else jnp.zeros((), numbers.dtype)
    return ranks.astype(widest_int()), positions.astype(widest_int()), found.astype(widest_int())


def _unique(x: Array, count: Array) -> tuple[Array, ...]:
    size = len(x)
    if size == 0:
        return jnp.arange(0), jnp.arange(0), jnp.zeros((), widest_int())
    valid, positions = prefix(count, size), positions_of(size)
    keys = _equality_keys(x)
    order = sorting_order(keys[:, None], valid)
    keys = keys[order]
    starts = (keys != jnp.roll(keys, 1)) | jnp.isnan(x)[order]
    # The sort is stable, so each run of equal keys begins with their first appearance.
    leaders = order[lax.cummax(jnp.where(starts, positions, 0))]
    first_seen = jnp.zeros_like(positions).at[order].set(leaders, unique_indices=True)
    ranks, first_positions, found = _compact(valid & (first_seen == positions))
    return first_positions, ranks[first_seen], found


def _equality_keys(x: Array) -> Array:
    """Signed integers that are equal where the values are, NaN aside."""
    if x.dtype.itemsize < 4:
        x = x.astype(jnp.float32 if jnp.issubdtype(x.dtype, jnp.floating) else jnp.int32)
    keys = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
    if jnp.issubdtype(x.dtype, jnp.floating):
        return jnp.where(keys == jnp.iinfo(keys.dtype).min, 0, keys)
    return keys
