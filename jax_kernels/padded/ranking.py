"""The positions of the largest or the smallest elements of each row, in order."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_kernels.padded import dispatch, platforms
from jax_kernels.padded.operands import Count, length, prefix, require, widest_int

_SHORTEST_BLOCK = 8


def top_k(
    x: ArrayLike,
    capacity: int,
    k: Count = None,
    *,
    rows: Count = None,
    columns: Count = None,
    largest: bool = True,
) -> Array:
    """The first `k` positions of a stable sort of each row, as a [len(x), capacity] array.

    NaN is the largest value, and -0 equals 0. With `k` all the columns, this is an argsort.
    """
    x = lax.stop_gradient(jnp.asarray(x))
    require(x.ndim == 2 and x.dtype.kind != "c", f"top_k takes a real matrix, not {x.aval}")
    require(0 <= capacity <= x.shape[1], f"k is {capacity}, but a row has {x.shape[1]} elements")
    if x.dtype.itemsize < 4:
        x = x.astype(np.float32 if jnp.issubdtype(x.dtype, jnp.floating) else np.int32)
    if x.dtype.kind == "u":  # as signed integers in the same order
        top_bit = x.dtype.type(1 << (8 * x.dtype.itemsize - 1))
        x = lax.bitcast_convert_type(x ^ top_bit, f"int{8 * x.dtype.itemsize}")
    counts = length(rows, len(x)), length(columns, x.shape[1]), length(k, capacity)
    on_cpu = _native if x.shape[1] < 1 << 32 else None
    positions: Array = dispatch.run(
        portable, on_cpu, x, *counts, capacity=capacity, largest=largest
    )
    return positions


def _native(x: Array, *counts: Array, capacity: int, largest: bool) -> Array:
    positions = jax.ShapeDtypeStruct((len(x), capacity), widest_int())
    return dispatch.call("top_k", [positions], x, *counts, mode=largest)[0]


def portable(
    x: Array, _rows: Array, columns: Array, _k: Array, capacity: int, largest: bool
) -> Array:
    if jnp.issubdtype(x.dtype, jnp.floating):
        x = jnp.where(jnp.isnan(x), np.nan, jnp.where(x == 0, 0, x))
        last = -np.inf if largest else np.nan
    else:
        last = jnp.iinfo(x.dtype).min if largest else jnp.iinfo(x.dtype).max
    keys = jnp.where(prefix(columns, x.shape[1]), x, last)
    if largest and x.size and capacity:
        at_once = functools.partial(_largest, keys, capacity)
        by_blocks = functools.partial(_largest_by_blocks, keys, capacity)
        return platforms.chosen(at_once, by_blocks, by_blocks).astype(widest_int())
    positions = lax.broadcasted_iota(widest_int(), x.shape, 1)
    return lax.sort((keys, positions), 1, is_stable=True, num_keys=1)[1][:, :capacity]


def _largest(keys: Array, k: int) -> Array:
    return lax.top_k(keys, k)[1]


def _largest_by_blocks(keys: Array, k: int) -> Array:
    """An accelerator sorts the whole row. But the k largest lie in the k blocks of highest peak."""
    rows, columns = keys.shape
    block = 1 << math.isqrt(columns // k).bit_length() >> 1
    if block < _SHORTEST_BLOCK or columns >= 1 << 30:
        return _largest(keys, k)
    is_float = jnp.issubdtype(keys.dtype, jnp.floating)
    last = -np.inf if is_float else jnp.iinfo(keys.dtype).min
    blocks = jnp.pad(keys, ((0, 0), (0, -columns % block)), constant_values=last)
    blocks = blocks.reshape(rows, -1, block)
    peaks = blocks.max(2)
    if is_float:  # a NaN that is made may have either sign, and sorts by it
        peaks = jnp.where(jnp.isnan(blocks).any(2), np.nan, peaks)
    chosen = jnp.sort(_largest(peaks, k), 1)  # so that ties still go to the first
    candidates = jnp.take_along_axis(blocks, chosen[..., None], 1, mode="promise_in_bounds")
    among, inside = jnp.divmod(_largest(candidates.reshape(rows, -1), k), block)
    return jnp.take_along_axis(chosen, among, 1, mode="promise_in_bounds") * block + inside
