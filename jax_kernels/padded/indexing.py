"""Reading and writing a dense array at a list of coordinates."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_kernels.padded import bilinear, dispatch, repeatable
from jax_kernels.padded.fixed_point import STRICTLY
from jax_kernels.padded.operands import (
    Count,
    Length,
    clamp,
    index_array,
    length,
    lengths,
    only,
    positions_of,
    prefix,
    require,
    require_choice,
    shaped,
    widest_int,
)
from jax_kernels.padded.status import Code, earliest, fine, first_entry, status_type

# The C++ kernels take a choice as its place in these tuples.
_GATHER_POLICIES = ("error", "wrap", "zero")
_SCATTER_POLICIES = ("error", "wrap", "skip")
_REDUCTIONS = ("replace", "add", "mul", "min", "max")
_NATIVE_ARITHMETIC = (np.float32, np.float64, np.int32, np.int64)
# Up to this many updates, comparing every pair is cheaper than a pass over the whole base.
_FEW_UPDATES = 32

Columns = tuple[Array, ...]


def gather_nd(
    params: ArrayLike,
    indices: ArrayLike,
    count: Count = None,
    *,
    limits: Sequence[Count] | None = None,
    out_of_range: str = "error",
) -> tuple[Array, Array]:
    """The slices of `params` at `indices[n, k]`, and a status. A bad index gives zeros.

    `limits` are the valid lengths of the first k axes. Outside them an index is an "error", or
    gives "zero" with no error; "wrap" counts a negative one from the end and is otherwise "error".
    """
    require_choice("out_of_range", out_of_range, _GATHER_POLICIES)
    params = jnp.asarray(params)
    indices, count, bounds = _locations(params.shape, indices, count, limits)
    on_cpu = _native_gather if dispatch.whole_bytes(params) else None
    return dispatch.run(_gather, on_cpu, params, indices, count, bounds, policy=out_of_range)


def scatter_nd(
    base: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    count: Count = None,
    *,
    limits: Sequence[Count] | None = None,
    reduction: str = "replace",
    out_of_range: str = "error",
) -> tuple[Array, Array]:
    """`base` with `updates` combined into it at `indices[n, k]`, and a status.

    With "replace" the last duplicate wins. "min" and "max" propagate NaN. A bad index writes
    nothing, and with "skip" is no error.
    """
    require_choice("reduction", reduction, _REDUCTIONS)
    require_choice("out_of_range", out_of_range, _SCATTER_POLICIES)
    base = jnp.asarray(base)
    indices, count, bounds = _locations(base.shape, indices, count, limits)
    updates = shaped("updates", updates, (len(indices), *base.shape[len(bounds) :]))
    require(updates.dtype == base.dtype, f"updates must be {base.dtype}, not {updates.dtype}")
    moves = reduction == "replace" and dispatch.whole_bytes(base)
    on_cpu = _native_scatter if moves or base.dtype in _NATIVE_ARITHMETIC else None
    operands = (base, indices, updates, count, bounds)
    return dispatch.run(_scatter, on_cpu, *operands, reduction=reduction, policy=out_of_range)


def to_dense(
    indices: ArrayLike,
    values: ArrayLike,
    default: ArrayLike,
    capacities: Sequence[int],
    count: Count = None,
    *,
    limits: Sequence[Count] | None = None,
    ordered: bool,
) -> tuple[Array, Array]:
    """TensorFlow's SparseToDense, and a status. `values` may be one scalar for all entries.

    With `ordered`, indices must strictly increase. Without it the last duplicate wins.
    """
    capacities = tuple(map(int, capacities))
    indices, count, bounds = _locations(capacities, indices, count, limits)
    require(
        len(bounds) == len(capacities),
        f"indices have {len(bounds)} coordinates but the shape has rank {len(capacities)}",
    )
    values = shaped("values", values, (len(indices),) if jnp.ndim(values) else ())
    default = shaped("default", jnp.asarray(default, values.dtype), ())
    on_cpu = _native_to_dense if dispatch.whole_bytes(values) else None
    operands = (indices, values, default, count, bounds)
    return dispatch.run(_to_dense, on_cpu, *operands, shape=capacities, ordered=bool(ordered))


def _locations(
    shape: tuple[int, ...], indices: ArrayLike, count: Count, limits: Sequence[Count] | None
) -> tuple[Array, Length, tuple[Length, ...]]:
    indices = index_array("indices", indices, 2)
    size, depth = indices.shape
    require(depth <= len(shape), f"indices have {depth} coordinates but the rank is {len(shape)}")
    return indices, length(count, size), lengths(limits, shape[:depth])


def _native_gather(
    params: Array, indices: Array, count: Array, limits: Columns, *, policy: str
) -> tuple[Array, ...]:
    out = jax.ShapeDtypeStruct((len(indices), *params.shape[len(limits) :]), params.dtype)
    operands = (params, indices, count, *limits)
    mode = _GATHER_POLICIES.index(policy)
    return dispatch.call("gather_nd", [out, status_type()], *operands, mode=mode)


def _native_scatter(
    base: Array,
    indices: Array,
    updates: Array,
    count: Array,
    limits: Columns,
    *,
    reduction: str,
    policy: str,
) -> tuple[Array, ...]:
    results = [jax.ShapeDtypeStruct(base.shape, base.dtype), status_type()]
    operands = (base, indices, updates, count, *limits)
    mode = _REDUCTIONS.index(reduction) * len(_SCATTER_POLICIES) + _SCATTER_POLICIES.index(policy)
    return dispatch.call("scatter_nd", results, *operands, mode=mode, in_place=True)


def _native_to_dense(
    indices: Array,
    values: Array,
    default: Array,
    count: Array,
    limits: Columns,
    *,
    shape: tuple[int, ...],
    ordered: bool,
) -> tuple[Array, ...]:
    results = [jax.ShapeDtypeStruct(shape, values.dtype), status_type()]
    operands = (indices, values, default, count, *limits)
    return dispatch.call("to_dense", results, *operands, mode=ordered)


def _locate(
    shape: tuple[int, ...], indices: Array, count: Array, limits: Columns, policy: str
) -> tuple[Columns, Array, Array]:
    """Coordinates per axis (0 where unusable), which entries are usable, and a status."""
    usable = valid = prefix(count, len(indices))
    code = Code.WRAPPED_INDEX if policy == "wrap" else Code.INDEX
    columns = []
    bad_value = bad_limit = jnp.zeros((), widest_int())
    for given, limit, size in zip(jnp.unstack(indices, axis=1), limits, shape, strict=False):
        limit = clamp(limit, size)
        column = jnp.where(given < 0, given + limit, given) if policy == "wrap" else given
        inside = (column >= 0) & (column < limit)
        # While an entry is usable, the axis at hand may be its first bad one.
        bad_value, bad_limit = (
            jnp.where(usable, given, bad_value),
            jnp.where(usable, limit, bad_limit),
        )
        usable &= inside
        columns.append(column)
    reports = policy in ("error", "wrap")
    status = first_entry(valid & ~usable, code, bad_value, bad_limit) if reports else fine()
    return tuple(only(usable, column) for column in columns), usable, status


def _gather_tangent(
    results: Any, operands: Any, tangents: Any, *, policy: str
) -> tuple[Array, Array] | None:
    """A gather is a bag with one entry in each row."""
    (out, _), (params, indices, count, limits) = results, operands
    indexed, size = params.shape[: len(limits)], len(indices)
    cells = math.prod(indexed)
    if cells > np.iinfo(widest_int()).max:
        return None
    columns, usable, _ = _locate(params.shape, indices, count, limits, policy)
    ids = jnp.zeros(size, widest_int())
    for column, extent in zip(columns, indexed, strict=True):
        ids = ids * extent + column
    ids, rows = bilinear.places(usable, ids, cells), bilinear.places(usable, jnp.arange(size), size)
    table = tangents[0].reshape(cells, math.prod(out.shape[1:]))
    return out, bilinear.product(ids, rows, table, None, size).reshape(out.shape).astype(out.dtype)


@dispatch.differentiated_by(_gather_tangent)
def _gather(
    params: Array, indices: Array, count: Array, limits: Columns, *, policy: str
) -> tuple[Array, ...]:
    columns, usable, status = _locate(params.shape, indices, count, limits, policy)
    shape = (len(indices), *params.shape[len(limits) :])
    if params.size == 0:
        return jnp.zeros(shape, params.dtype), status
    slices = params.at[columns].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return only(usable, jnp.broadcast_to(slices, shape)), status


def _scatter(
    base: Array,
    indices: Array,
    updates: Array,
    count: Array,
    limits: Columns,
    *,
    reduction: str,
    policy: str,
) -> tuple[Array, ...]:
    columns, usable, status = _locate(base.shape, indices, count, limits, policy)
    if base.size == 0 or updates.size == 0:
        return base, status
    if reduction == "replace":
        usable = _last_duplicates(base.shape, columns, usable)
    return _combine(base, columns, usable, updates, reduction), status


def _combine(base: Array, columns: Columns, usable: Array, updates: Array, reduction: str) -> Array:
    """Scatter the usable updates. For "replace" they must be free of duplicates."""
    if not columns:
        return _combine(base[None], (jnp.zeros(len(usable), int),), usable, updates, reduction)[0]
    if base.dtype == bool:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    updates = only(usable, updates)
    if reduction == "replace":
        return repeatable.set_at(base, columns, usable, updates)
    columns = (jnp.where(usable, columns[0], -1), *columns[1:])
    if reduction == "add":
        return repeatable.add_at(base, columns, updates)
    if reduction == "mul":
        return _multiply(base, columns, updates)
    return _extreme(base, columns, updates, reduction)


def _last_duplicates(shape: tuple[int, ...], columns: Columns, usable: Array) -> Array:
    """The usable entries that no later one overwrites. XLA leaves the winner to chance."""
    positions = positions_of(len(usable))
    if len(usable) <= _FEW_UPDATES:
        overwrites = usable & (positions > positions[:, None])
        for column in columns:
            overwrites &= column == column[:, None]
        return usable & ~jnp.any(overwrites, axis=1)
    nobody = jnp.full(shape[: len(columns)], -1, positions.dtype)
    return _combine(nobody, columns, usable, positions, "max")[columns] == positions


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _extreme(base: Array, columns: Columns, updates: Array, reduction: str) -> Array:
    return getattr(base.at[columns], reduction)(updates, **STRICTLY)


@_extreme.defjvp
def _extreme_jvp(
    reduction: str, primals: tuple[Array, Columns, Array], tangents: tuple[Array, Columns, Array]
) -> tuple[Array, Array]:
    """The mean over those that tie. So is JAX's own, whose sums are not repeatable."""
    (base, columns, updates), (base_dot, _, updates_dot) = primals, tangents
    out = _extreme(base, columns, updates, reduction)
    stays, wins = base == out, updates == repeatable.read_at(out, columns)
    ties = repeatable.add_at(stays.astype(np.int32), columns, wins.astype(np.int32))
    dots = jnp.where(stays, base_dot, 0), columns, jnp.where(wins, updates_dot, 0)
    return out, repeatable.add_at(*dots) / jnp.maximum(ties, 1).astype(out.dtype)


@jax.custom_jvp
def _multiply(base: Array, columns: Columns, updates: Array) -> Array:
    return repeatable.multiply_at(base, columns, updates)


@_multiply.defjvp
def _multiply_jvp(
    primals: tuple[Array, Columns, Array], tangents: tuple[Array, Columns, Array]
) -> tuple[Array, Array]:
    """JAX differentiates a scattered product only where no index repeats."""
    (base, columns, updates), (base_dot, _, updates_dot) = primals, tangents
    zero = updates == 0
    factors = jnp.where(zero, 1, updates)
    zeros = repeatable.add_at(jnp.zeros(base.shape, np.int32), columns, zero.astype(np.int32))
    product = _multiply(jnp.ones_like(base), columns, factors)
    without_own = repeatable.read_at(base * product, columns) / factors
    others = jnp.where(zeros[columns] == zero, without_own, 0)
    tangent = base_dot * jnp.where(zeros == 0, product, 0)
    tangent = repeatable.add_at(tangent, columns, others * updates_dot)
    return _multiply(base, columns, updates), tangent


def _to_dense(
    indices: Array,
    values: Array,
    default: Array,
    count: Array,
    limits: Columns,
    *,
    shape: tuple[int, ...],
    ordered: bool,
) -> tuple[Array, ...]:
    base, values = jnp.broadcast_to(default, shape), jnp.broadcast_to(values, len(indices))
    dense, status = _scatter(
        base, indices, values, count, limits, reduction="replace", policy="error"
    )
    return dense, earliest(status, _check_order(indices, count)) if ordered else status


def _check_order(indices: Array, count: Array) -> Array:
    size = len(indices)
    before, same = jnp.zeros(size, bool), jnp.ones(size, bool)
    for column in jnp.unstack(indices, axis=1):
        previous = jnp.roll(column, 1)
        before |= same & (column < previous)
        same &= column == previous
    bad = (before | same) & prefix(count, size) & (jnp.arange(size) > 0)
    return first_entry(bad, jnp.where(same, int(Code.REPEATED), int(Code.UNSORTED)))
