"""SparseReorder: a stable sort of entries by their coordinates."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_kernels.padded import dispatch, platforms
from jax_kernels.padded.operands import (
    Count,
    index_array,
    length,
    only,
    positions_of,
    prefix,
    require,
    widest_int,
)
from jax_kernels.padded.primitives import varying_like

_MOST_UNROLLED = 8  # columns; the compiler takes minutes over thousands
_FEWEST_FOR_RADIX = 1 << 15  # rows; for more, a GPU has a radix sort, but only by a single key


def sparse_reorder(
    indices: ArrayLike, values: ArrayLike, count: Count = None
) -> tuple[Array, Array]:
    """Entries in signed lexicographic order, for any coordinates. Duplicates keep their order."""
    indices, values = index_array("indices", indices, 2), jnp.asarray(values)
    require(
        values.shape[:1] == indices.shape[:1],
        f"there are {len(indices)} indices but values of shape {values.shape}",
    )
    if indices.size == 0:
        return indices, values
    on_cpu = _native if dispatch.whole_bytes(values) else None
    return dispatch.run(_portable, on_cpu, indices, values, length(count, len(indices)))


def _native(indices: Array, values: Array, count: Array) -> tuple[Array, ...]:
    results = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in (indices, values)]
    return dispatch.call("sparse_reorder", results, indices, values, count)


def _portable(indices: Array, values: Array, count: Array) -> tuple[Array, ...]:
    valid = prefix(count, len(indices))
    order = sorting_order(indices, valid)

    def permute(array: Array) -> Array:
        return array.at[order].get(mode="promise_in_bounds", unique_indices=True)

    return permute(indices), only(valid, permute(values))


def sorting_order(keys: Array, valid: Array) -> Array:
    """The permutation that sorts the valid rows of `keys` stably, and puts the others last.

    Only the CPU chooses a way by the data. An accelerator would have to stop and tell the host.
    """
    keys, valid = varying_like((keys, valid))
    if keys.shape[1] > _MOST_UNROLLED:
        return _order_column_by_column(keys, valid, unroll=False)
    at_once = functools.partial(_order_at_once, keys, valid)
    by_radix = functools.partial(_order_column_by_column, keys, valid, unroll=True)
    on_gpu = by_radix if len(keys) >= _FEWEST_FOR_RADIX else at_once
    return platforms.chosen(lambda: _order_as_data_allows(keys, valid), on_gpu, at_once)


def _as_they_are(keys: Array) -> Array:
    return varying_like(positions_of(len(keys)), keys)


def _order_at_once(keys: Array, valid: Array) -> Array:
    columns = (~valid, *jnp.unstack(keys, axis=1))
    return lax.sort((*columns, _as_they_are(keys)), num_keys=len(columns))[-1]


def _order_as_data_allows(keys: Array, valid: Array) -> Array:
    """The CPU sorts one operand of plain integers many times faster than several, so where the
    ranges in the data allow it, a row and its position are packed into one word.
    """
    size, unmoved = len(keys), _as_they_are(keys)
    word = jnp.dtype(f"uint{8 * widest_int().itemsize}")
    word_bits, position_bits = 8 * word.itemsize, (size - 1).bit_length()

    packed, total_bits = (~valid).astype(word), jnp.array(1 + position_bits, word)
    for column in jnp.unstack(keys, axis=1):
        low, high = (bound.astype(word) for bound in _range(column, valid))
        bits = word_bits - lax.clz(high - low)
        packed = packed << bits | only(valid, column.astype(word) - low)
        total_bits += bits
    packed = packed << position_bits | jnp.arange(size, dtype=word)

    def one_word() -> Array:
        return (lax.sort(packed, is_stable=False) & (2**position_bits - 1)).astype(unmoved.dtype)

    way = jnp.where(total_bits > word_bits, 2, jnp.any(packed[1:] < packed[:-1]))
    return lax.switch(way, [lambda: unmoved, one_word, lambda: _order_at_once(keys, valid)])


def _order_column_by_column(keys: Array, valid: Array, unroll: bool) -> Array:
    def by(column: Array, order: Array) -> Array:
        return lax.sort((column[order], order), num_keys=1)[1]

    def turn(order: Array, column: Array) -> tuple[Array, None]:
        return by(column, order), None

    order, _ = lax.scan(turn, _as_they_are(keys), keys.T, reverse=True, unroll=unroll)
    return by((~valid).astype(np.uint8), order)


def _range(column: Array, valid: Array) -> tuple[Array, Array]:
    """The lowest and highest valid value, in one pass."""
    extremes = jnp.iinfo(column.dtype)
    neutral = column.dtype.type(extremes.max), column.dtype.type(extremes.min)
    operands = tuple(jnp.where(valid, column, value) for value in neutral)
    return lax.reduce(
        operands, neutral, lambda a, b: (lax.min(a[0], b[0]), lax.max(a[1], b[1])), [0]
    )
