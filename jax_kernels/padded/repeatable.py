"""Scatters whose results are the same on every run, and gathers whose gradients are.

`add_at` and `read_at` are two linear primitives, each the transpose of the other. `columns` has a
vector of coordinates for each of the leading axes. An absent entry has a negative first coordinate,
and all others are in range. Only a GPU needs a form of its own: other devices add in a fixed order.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad, batching, mlir

from jax_kernels.padded import fixed_point, platforms, primitives
from jax_kernels.padded.fixed_point import STRICTLY
from jax_kernels.padded.operands import along_rows, only, positions_of
from jax_kernels.padded.primitives import Settings
from jax_kernels.padded.reorder import sorting_order

Columns = tuple[Array, ...]

_LARGEST_DIRECT = 1 << 20  # cells; up to here, scratch for them all is cheaper than more launches

add_p, _read_p = primitives.define("add_at"), primitives.define("read_at")


def _is_inexact(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def add_at(base: Array, columns: Columns, terms: Array) -> Array:
    if not _is_inexact(base):
        return _add(base, terms, *columns)
    if platform := platforms.known():
        return (_add_on_gpu if platform == "gpu" else _add)(base, terms, *columns)
    out: Array = add_p.bind(*primitives.varying_like((base, terms, *columns)))
    return out


def read_at(table: Array, columns: Columns) -> Array:
    """An absent entry reads zeros."""
    out: Array = _read_p.bind(*primitives.varying_like((table, *columns)))
    return out


def segment_sum(terms: Array, rows: Array, num_rows: int) -> Array:
    return add_at(jnp.zeros((num_rows, *terms.shape[1:]), terms.dtype), (rows,), terms)


def set_at(base: Array, columns: Columns, present: Array, updates: Array) -> Array:
    """The entries that are `present` must differ. Each other gets a bad index of its own."""
    first = jnp.where(present, columns[0], ~positions_of(len(present)))
    return base.at[first, *columns[1:]].set(updates, unique_indices=True, **STRICTLY)


def multiply_at(base: Array, columns: Columns, factors: Array) -> Array:
    def in_any_order() -> Array:
        return base.at[columns].multiply(factors, **STRICTLY)

    def in_pairs() -> Array:
        order = sorting_order(jnp.stack(columns, 1), columns[0] >= 0)
        places = tuple(column[order] for column in columns)
        starts = functools.reduce(jnp.logical_or, (x != jnp.roll(x, 1) for x in places))
        _, products = lax.associative_scan(_run_product, (starts, factors[order]))
        ends = jnp.roll(starts, -1).at[-1].set(True) & (places[0] >= 0)
        return set_at(base, places, ends, _read(base, *places) * products)

    if not (_is_inexact(base) and base.size and factors.size):
        return in_any_order()
    return platforms.chosen(in_any_order, in_pairs, in_any_order)


def _run_product(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    restarts = along_rows(right[0], right[1])
    return left[0] | right[0], jnp.where(restarts, right[1], left[1] * right[1])


def gathering(
    gather: Callable[[Array, Array], Array], read: Callable[[Array, Array], Array]
) -> Any:
    """`gather(data, indices)`, but differentiated as `read`, which does the same by `read_at`."""
    if platforms.known():
        return gather
    own = jax.custom_jvp(gather)
    own.defjvp(lambda given, dots: (own(*given), read(dots[0], given[1])))
    return lambda data, indices: (own if _is_inexact(data) else gather)(data, indices)


def take_along_axis(data: Array, places: Array, axis: int) -> Array:
    """Places are clipped. On the other axes, the two have one shape."""

    def gather(data: Array, places: Array) -> Array:
        return jnp.take_along_axis(data, places, axis, mode="promise_in_bounds")

    last = min(data.shape[axis] - 1, np.iinfo(places.dtype).max)
    read = functools.partial(read_along_axis, axis=axis)
    out: Array = gathering(gather, read)(data, jnp.clip(places, 0, last))
    return out


def read_along_axis(data: Array, places: Array, axis: int) -> Array:
    """For a tangent, and places that are in range."""
    columns = list(jnp.indices(places.shape, np.int32))
    columns[axis] = places
    return read_at(data, tuple(column.ravel() for column in columns)).reshape(places.shape)


def _add(base: Array, terms: Array, *columns: Array) -> Array:
    return base.at[columns].add(terms, **STRICTLY)


def _add_on_gpu(base: Array, terms: Array, *columns: Array) -> Array:
    if not (base.size and terms.size):
        return base
    count, places = len(terms), base.shape[: len(columns)]
    if len(columns) > 1 and math.prod(places) < 1 << 31:  # XLA would write out their matrix
        flat = jnp.ravel_multi_index([x.astype(np.int32) for x in columns], places, mode="clip")
        rows = lax.collapse(base, 0, len(columns))
        return _add_on_gpu(rows, terms, jnp.where(columns[0] < 0, -1, flat)).reshape(base.shape)
    if count == 1:
        return base.at[columns].add(terms, unique_indices=True, **STRICTLY)
    if base.size <= _LARGEST_DIRECT or math.prod(places) <= 2 * count:
        return fixed_point.added(base, columns, terms)
    # Few of many places are written: the terms of each are summed at the first of them.
    positions, present = positions_of(count), columns[0] >= 0
    firsts = jnp.full(places, count, positions.dtype).at[columns].min(positions, **STRICTLY)
    leaders = jnp.where(present, _read(firsts, *columns), -1)
    sums = fixed_point.added(_read(base, *columns), (leaders,), terms)
    return set_at(base, columns, leaders == positions, sums)


def _read(table: Array, *columns: Array) -> Array:
    if not table.size:
        return jnp.zeros((len(columns[0]), *table.shape[len(columns) :]), table.dtype)
    return only(columns[0] >= 0, table.at[columns].get(mode="clip", wrap_negative_indices=False))


def _lowering(form: Callable[..., Array]) -> Any:
    def traced(*operands: Array) -> Array:
        with Settings.current()._replace(x64=True).entered():
            return form(*operands)

    return mlir.lower_fun(traced, multiple_results=False)


def _push_forward(primitive: Any, floats: int, operands: Any, tangents: Any) -> Any:
    dots = map(ad.instantiate_zeros, tangents[:floats])
    varying = primitives.varying_like((*dots, *operands[floats:]))
    return primitive.bind(*operands), primitive.bind(*varying)


def _transpose_add(cotangent: Any, base: Any, terms: Any, *columns: Array) -> list[Array | None]:
    cotangent = ad.instantiate_zeros(cotangent)
    by_terms = read_at(cotangent, columns) if ad.is_undefined_primal(terms) else None
    return [cotangent if ad.is_undefined_primal(base) else None, by_terms, *[None] * len(columns)]


def _transpose_read(cotangent: Any, table: Any, *columns: Array) -> list[Array | None]:
    zeros = jnp.zeros(table.aval.shape, table.aval.dtype)
    return [add_at(zeros, columns, ad.instantiate_zeros(cotangent)), *[None] * len(columns)]


def _members(operands: Sequence[Array], axes: Sequence[int | None]) -> list[Array]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    return [
        lax.broadcast(x, [size]) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands, axes, strict=True)
    ]


def _with_member(columns: Sequence[Array]) -> Columns:
    """Of a `vmap`: its members' entries end to end, each with its member as a first coordinate."""
    members = jnp.where(columns[0] < 0, -1, lax.broadcasted_iota(np.int32, columns[0].shape, 0))
    return tuple(column.ravel() for column in (members, *columns))


def _batch_add(operands: Sequence[Array], axes: Any) -> tuple[Array, int]:
    base, terms, *columns = _members(operands, axes)
    return add_at(base, _with_member(columns), lax.collapse(terms, 0, 2)), 0


def _batch_read(operands: Sequence[Array], axes: Any) -> tuple[Array, int]:
    table, *columns = _members(operands, axes)
    if axes[0] is None:
        found = read_at(operands[0], tuple(column.ravel() for column in columns))
    else:
        found = read_at(table, _with_member(columns))
    return found.reshape(*columns[0].shape, *found.shape[1:]), 0


@_read_p.def_abstract_eval
def _read_type(table: Any, *columns: Any) -> Any:
    shape = (*columns[0].shape, *table.shape[len(columns) :])
    return primitives.result_type(table, shape, table.dtype)


add_p.def_abstract_eval(lambda base, *_: primitives.result_type(base, base.shape, base.dtype))
mlir.register_lowering(_read_p, _lowering(_read))
mlir.register_lowering(add_p, _lowering(_add))
for _gpu in platforms.GPUS:
    mlir.register_lowering(add_p, _lowering(_add_on_gpu), platform=_gpu)
ad.primitive_jvps[add_p] = functools.partial(_push_forward, add_p, 2)
ad.primitive_jvps[_read_p] = functools.partial(_push_forward, _read_p, 1)
ad.primitive_transposes[add_p], ad.primitive_transposes[_read_p] = _transpose_add, _transpose_read
batching.primitive_batchers[add_p], batching.primitive_batchers[_read_p] = _batch_add, _batch_read
