"""Checking a kernel's operands at trace time, and masking their padding."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejit.converter.errors import InputError

Length = np.integer | Array
Count = Length | int | None


def widest_int() -> np.dtype:
    """int64, or int32 in a 32-bit program."""
    return jax.dtypes.canonicalize_dtype(np.int64)


def accumulator(dtype: np.dtype) -> np.dtype:
    """The dtype in which to add: sums of half-precision floats would stall."""
    narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if narrow else dtype


def require(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(message)


def require_choice(name: str, choice: str, choices: Sequence[str]) -> None:
    require(choice in choices, f"{name} must be one of {', '.join(choices)}, not {choice!r}")


def shaped(name: str, array: ArrayLike, shape: Sequence[int]) -> Array:
    array = jnp.asarray(array)
    require(
        array.shape == tuple(shape), f"{name} must have shape {tuple(shape)}, not {array.shape}"
    )
    return array


def index_array(name: str, array: ArrayLike, rank: int) -> Array:
    """`array` as int32 or int64, after checking its rank and that its dtype fits one of them."""
    array = jnp.asarray(array)
    require(array.ndim == rank, f"{name} must have rank {rank}, not shape {array.shape}")
    if array.dtype in (np.int32, np.int64):
        return array
    fits = array.dtype.kind in "iu" and np.can_cast(array.dtype, widest_int())
    require(fits, f"{name} must be integers that fit {widest_int()}, not {array.dtype}")
    return array.astype(np.promote_types(array.dtype, np.int32))


def length(count: Count, capacity: int) -> Length:
    """A valid length as an integer scalar. It is not clamped yet: that would cost an op."""
    if count is None:
        return widest_int().type(capacity)
    if isinstance(count, int | np.integer):
        return widest_int().type(min(max(count, 0), capacity))
    return index_array("a count", count, 0)


def lengths(limits: Sequence[Count] | None, capacities: Sequence[int]) -> tuple[Length, ...]:
    limits = [None] * len(capacities) if limits is None else limits
    require(len(limits) == len(capacities), f"need {len(capacities)} limits, not {len(limits)}")
    return tuple(map(length, limits, capacities))


def clamp(count: Array, capacity: int) -> Array:
    return jnp.clip(count.astype(widest_int()), 0, capacity)


def positions_of(size: int) -> Array:
    """0 to size - 1, in 32 bits if `size` itself fits them."""
    return jnp.arange(size, dtype=np.int32 if size < 1 << 31 else widest_int())


def prefix(count: Array, capacity: int) -> Array:
    """True at the valid positions."""
    return jnp.arange(capacity) < count


def along_rows(per_row: Array, like: Array) -> Array:
    """`per_row` with axes added so that it broadcasts over the rows of `like`."""
    return per_row.reshape(per_row.shape + (1,) * (like.ndim - 1))


def only(keep: Array, rows: Array) -> Array:
    """`rows`, zeroed where not kept. It selects, since NaN would survive a multiplication."""
    return jnp.where(along_rows(keep, rows), rows, jnp.zeros((), rows.dtype))
