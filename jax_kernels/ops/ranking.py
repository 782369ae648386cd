"""The largest or the smallest elements along an axis."""

import math

import jax.numpy as jnp
from jax import Array

from jax_kernels import padded
from jax_kernels.ops import calling, entries
from jax_kernels.ops.calling import Operand
from jax_kernels.padded import repeatable
from jax_kernels.padded.operands import require


def top_k(x: Operand, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Array, Array]:
    """The `k` largest elements along `axis`, from the largest down, and their positions.

    >>> values, positions = top_k([[3, 9, 3, 1], [0, -2, 5, 7]], 2)
    >>> values.tolist(), positions.tolist()
    ([[9, 3], [7, 5]], [[1, 0], [3, 2]])
    >>> top_k([3, 9, 3, 1], 3, largest=False)[1].tolist()
    [3, 0, 2]

    Of equal elements the earlier comes first. NaN is the largest value, and -0 equals 0. `k` must
    be static, and at most the size of the axis.
    """
    k, axis = calling.static_int("k", k), calling.static_int("axis", axis)
    return _top_k(x, k=k, axis=axis, largest=bool(largest))


@calling.kernel("top_k")
def _top_k(x: Array, *, k: int, axis: int, largest: bool) -> tuple[object, None]:
    require(not jnp.iscomplexobj(x), "complex values have no order")
    (axis,) = entries.axes_of("axis", axis, x.ndim)
    size = x.shape[axis]
    require(0 <= k <= size, f"k must be in [0, {size}], the size of axis {axis}, not {k}")
    x = jnp.moveaxis(x, axis, -1)
    rows = x.reshape(math.prod(x.shape[:-1]), size)
    positions = padded.top_k(rows, k, largest=largest).reshape(*x.shape[:-1], k)
    values = repeatable.take_along_axis(x, positions, -1)
    return (jnp.moveaxis(values, -1, axis), jnp.moveaxis(positions, -1, axis)), None
