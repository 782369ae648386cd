"""The distinct values of a vector."""

import jax.numpy as jnp
from jax import Array

from jax_kernels import padded
from jax_kernels.ops import calling, entries
from jax_kernels.ops.calling import Operand
from jax_kernels.ops.entries import Entries
from jax_kernels.padded.operands import only
from jax_kernels.padded.status import Code


def unique(
    x: Operand, *, count: Operand | None = None, capacity: int | None = None
) -> tuple[Array, Array, Array, Array]:
    """The distinct values, each element's place among them, how often each occurs, and their count.

    >>> values, inverse, occurrences, count = unique([7, 3, 7, -1, 3], capacity=3)
    >>> values.tolist(), inverse.tolist(), occurrences.tolist(), int(count)
    ([7, 3, -1], [0, 1, 0, 2, 1], [2, 2, 1], 3)

    As in TensorFlow, values come in the order first seen, each NaN is distinct, and -0 equals 0.
    """
    return _unique(x, entries.count_of(count, x), capacity=entries.static_capacity(capacity))


@calling.kernel("unique", Code.COUNT, Code.CAPACITY)
def _unique(x: Array, count: Array, *, capacity: int | None) -> tuple[object, Array]:
    positions, inverse, total = padded.unique(x, count)
    valid, status = entries.present(count, len(x))
    capacity = len(x) if capacity is None else capacity
    values = entries.taken(x, positions, total, capacity)
    ones = Entries(inverse[:, None], jnp.ones_like(inverse), valid, status)
    total, status = entries.counted(total, capacity, status)
    return (values, only(valid, inverse), entries.scattered((capacity,), ones), total), status
