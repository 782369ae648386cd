"""How a kernel reports bad input from inside a program: (code, position, value, limit)."""

import enum
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_kernels.padded.operands import positions_of, widest_int


class Code(enum.IntEnum):
    """What is wrong. The C++ kernels declare the same numbers."""

    OK = 0
    INDEX = 1
    WRAPPED_INDEX = 2
    ROW = 3
    UNSORTED = 4
    REPEATED = 5
    NEGATIVE_SIZE = 6
    NEGATIVE_NEW_SIZE = 7
    TWO_INFERRED = 8
    TOO_MANY_CELLS = 9
    ZERO_AND_INFERRED = 10
    INDIVISIBLE = 11
    CELLS_DIFFER = 12
    ENTRIES_WITHOUT_CELLS = 13
    POINTER = 14
    COUNT = 15
    CAPACITY = 16
    SLOT = 17
    REJECTED = 100  # by a whole model, which the C++ never reports


MESSAGES = {
    Code.REJECTED: "the input is rejected: call the function outside jit to see why",
    Code.INDEX: "index {value} at position {position} is not in [0, {limit})",
    Code.WRAPPED_INDEX: "index {value} at position {position} is not in [-{limit}, {limit})",
    Code.ROW: "row {value} at position {position} is not in [0, {limit})",
    Code.SLOT: "slot {value} at position {position} is not in [0, {limit})",
    Code.UNSORTED: "the index at position {position} is out of order",
    Code.REPEATED: "the index at position {position} is repeated",
    Code.NEGATIVE_SIZE: "size {value} on axis {position} of the shape is negative",
    Code.NEGATIVE_NEW_SIZE: "size {value} on axis {position} of the new shape is below -1",
    Code.TWO_INFERRED: "the new shape has a second -1 on axis {position}",
    Code.TOO_MANY_CELLS: "a shape has more than {limit} cells, the most that its indices can count",
    Code.ZERO_AND_INFERRED: "the -1 in the new shape cannot be inferred beside a 0",
    Code.INDIVISIBLE: "the -1 in the new shape cannot be inferred: {limit} does not divide {value}",
    Code.CELLS_DIFFER: "the shape has {value} cells but the new shape has {limit}",
    Code.ENTRIES_WITHOUT_CELLS: "a shape with no cells cannot hold entries, and there are {value}",
    Code.POINTER: "indptr must rise from 0 to {limit}, but is {value} at position {position}",
    Code.COUNT: "a count of {value} does not fit arrays of {limit} entries",
    Code.CAPACITY: "the result has {value} entries, more than the capacity of {limit}",
}


def describe(status: Sequence[int]) -> str:
    """The message for a status."""
    code, position, value, limit = map(int, status)
    if code == Code.OK:
        return "no error"
    return MESSAGES[Code(code)].format(position=position, value=value, limit=limit)


def status_type() -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((4,), widest_int())


def fine() -> Array:
    return jnp.zeros(4, widest_int())


def failure(
    failed: ArrayLike,
    code: ArrayLike,
    position: ArrayLike = 0,
    value: ArrayLike = 0,
    limit: ArrayLike = 0,
) -> Array:
    """The given status if `failed`, else a fine one."""
    fields = [jnp.asarray(field, widest_int()) for field in (code, position, value, limit)]
    return jnp.where(failed, jnp.stack(fields), 0)


def first_entry(bad: Array, code: ArrayLike, values: ArrayLike = 0, limit: ArrayLike = 0) -> Array:
    """The status of the first bad entry. `code`, `values` and `limit` are scalars or per entry."""
    if len(bad) == 0:
        return fine()
    # Not an argmax: XLA merges the plain reductions of many checks, and needs no copy of `bad`.
    first = jnp.min(jnp.where(bad, positions_of(len(bad)), len(bad)))

    def at_first(field: ArrayLike) -> ArrayLike:
        return jnp.take(field, first, mode="clip") if jnp.ndim(field) else field

    return failure(first < len(bad), at_first(code), first, at_first(values), at_first(limit))


def earliest(*statuses: Array) -> Array:
    """The failure at the lowest position; of two at one position, the one listed first."""
    best = statuses[0]
    for other in statuses[1:]:
        wins = (other[0] != 0) & ((best[0] == 0) | (other[1] < best[1]))
        best = jnp.where(wins, other, best)
    return best


def first_failure(*statuses: Array) -> Array:
    """The first status listed that is a failure."""
    best = statuses[-1]
    for other in reversed(statuses[:-1]):
        best = jnp.where(other[0] != 0, other, best)
    return best
