"""Kernels that follow a sequence: running reductions, extremes, and searches of a sorted one."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_kernels.padded import dispatch, platforms
from jax_kernels.padded.operands import Count, length, require, widest_int
from jax_kernels.padded.primitives import varying_like

_NATIVE = (np.int32, np.int64, np.float32, np.float64)
_SCANS = {"sum": lax.cumsum, "prod": lax.cumprod, "max": lax.cummax, "min": lax.cummin}


def cumulative(x: ArrayLike, kind: str = "sum", axis: int = 0, count: Count = None) -> Array:
    """A running sum, product, maximum or minimum of the first `count` elements along an axis."""
    x = jnp.asarray(x)
    on_cpu = _native_cumulative if x.dtype in _NATIVE and x.size else None
    steps = length(count, x.shape[axis])
    out: Array = dispatch.run(_cumulative, on_cpu, x, steps, kind=kind, axis=axis % x.ndim)
    return out


def _lines(x: Array, axis: int) -> Array:
    """As [before, along, after]."""
    return x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)


def _native_cumulative(x: Array, steps: Array, *, kind: str, axis: int) -> Array:
    lines = _lines(x, axis)
    result, mode = jax.ShapeDtypeStruct(lines.shape, x.dtype), list(_SCANS).index(kind)
    return dispatch.call("cumulative", [result], lines, steps, mode=mode)[0].reshape(x.shape)


def _cumulative(x: Array, _steps: Array, *, kind: str, axis: int) -> Array:
    out: Array = _SCANS[kind](x, axis)
    if kind in ("sum", "prod") or not jnp.issubdtype(x.dtype, jnp.floating):
        return out
    # XLA's library for the CPU skips NaN.
    return jnp.where(jnp.isnan(x).cumsum(axis, np.int32) > 0, np.asarray(np.nan, x.dtype), out)


def arg_extreme(x: ArrayLike, kind: str, axis: int, count: Count = None) -> Array:
    """Where the first "max" or "min" is among the first `count` along an axis. NaN never wins."""
    x = lax.stop_gradient(jnp.asarray(x))
    on_cpu = _native_extreme if x.dtype in _NATIVE and x.size else None
    steps = length(count, x.shape[axis])
    found: Array = dispatch.run(_extreme, on_cpu, x, steps, kind=kind, axis=axis % x.ndim)
    return found


def _native_extreme(x: Array, steps: Array, *, kind: str, axis: int) -> Array:
    lines = _lines(x, axis)
    result = jax.ShapeDtypeStruct(x.shape[:axis] + x.shape[axis + 1 :], widest_int())
    return dispatch.call("arg_extreme", [result], lines, steps, mode=kind == "max")[0]


def _extreme(x: Array, steps: Array, *, kind: str, axis: int) -> Array:
    places = lax.broadcasted_iota(widest_int(), x.shape, axis)
    lowest, highest = _range(x.dtype)
    loser = np.asarray(lowest if kind == "max" else highest, x.dtype)
    x = jnp.where((places < steps) & ~jnp.isnan(x), x, loser)
    # JAX cannot lower a 64-bit argmax inside a caller's 32-bit program.
    narrowest = np.int32 if x.shape[axis] < 1 << 31 else np.int64
    return (lax.argmax if kind == "max" else lax.argmin)(x, axis, narrowest).astype(widest_int())


def _range(dtype: np.dtype) -> tuple[float, float]:
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.iinfo(dtype).min, jnp.iinfo(dtype).max
    return (False, True) if dtype == np.bool_ else (-math.inf, math.inf)


def precedes(boundary: Any, query: Any, side: str) -> Any:
    return boundary < query if side == "left" else ~(query < boundary)


def search_sorted(
    ordered: ArrayLike, queries: ArrayLike, side: str, size: Count = None, count: Count = None
) -> Array:
    """How many of the first `size` of `ordered` precede each of the first `count` queries.

    Both are vectors, or matrices whose rows go together.
    """
    ordered, queries = (lax.stop_gradient(jnp.asarray(x)) for x in (ordered, queries))
    require(
        ordered.dtype == queries.dtype and ordered.shape[:-1] == queries.shape[:-1],
        f"cannot search {ordered.aval} for {queries.aval}",
    )
    if 0 in (ordered.size, queries.size):
        return jnp.zeros(queries.shape, widest_int())
    matrices = (x.reshape(-1, x.shape[-1]) for x in (ordered, queries))
    counts = length(size, ordered.shape[-1]), length(count, queries.shape[-1])
    on_cpu = _native_search if ordered.dtype in _NATIVE else None
    found: Array = dispatch.run(_search, on_cpu, *matrices, *counts, side=side)
    return found.reshape(queries.shape)


def _native_search(ordered: Array, queries: Array, *counts: Array, side: str) -> Array:
    found = jax.ShapeDtypeStruct(queries.shape, widest_int())
    operands = ordered, queries, *counts
    return dispatch.call("search_sorted", [found], *operands, mode=side == "right")[0]


def _search(ordered: Array, queries: Array, size: Array, _count: Array, *, side: str) -> Array:
    capacity = ordered.shape[1]
    size, largest_step = jnp.minimum(size, capacity), 1 << (capacity.bit_length() - 1)

    def halve(turn: Array, found: Array) -> Array:
        further = found + jnp.right_shift(widest_int().type(largest_step), turn)
        boundaries = jnp.take_along_axis(ordered, further - 1, 1, mode="clip")
        return jnp.where((further <= size) & precedes(boundaries, queries, side), further, found)

    start = varying_like(jnp.zeros(queries.shape, widest_int()), ordered, queries, size)
    return platforms.repeated(capacity.bit_length(), halve, start)
