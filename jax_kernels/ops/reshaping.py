"""Reshaping a dense array by the rules of ONNX and Paddle."""

import math

from jax import Array

from jax_kernels.ops import calling
from jax_kernels.ops.calling import Operand
from jax_kernels.padded.operands import require
from jax_kernels.padded.status import Code, describe
from sparsejit.converter import limits


def reshape(x: Operand, shape: Operand, allowzero: bool = False) -> Array:
    """`x` in a new shape, where 0 copies the size of the same axis of `x` and one -1 is inferred.

    >>> reshape(np.zeros((2, 3, 4)), [0, -1]).shape
    (2, 12)

    With `allowzero`, 0 is a size like any other:

    >>> reshape(np.zeros((0, 3)), [3, 0], allowzero=True).shape
    (3, 0)

    `shape` must be static. Inside a program no data moves, and the gradient keeps only the old
    shape.
    """
    return _reshape(x, shape=calling.static_shape("shape", shape), allowzero=bool(allowzero))


@calling.kernel("reshape")
def _reshape(x: Array, *, shape: tuple[int, ...], allowzero: bool) -> tuple[Array, None]:
    sizes = list(shape)
    for axis, size in enumerate(shape):
        _check(size >= -1, Code.NEGATIVE_NEW_SIZE, axis, size)
        _check(size != -1 or shape.index(-1) == axis, Code.TWO_INFERRED, axis)
        if size == 0 and not allowzero:
            require(axis < x.ndim, f"the 0 on axis {axis} has no size to copy in shape {x.shape}")
            sizes[axis] = x.shape[axis]
    cells = math.prod(size for size in sizes if size != -1)
    if -1 in sizes:
        _check(cells > 0, Code.ZERO_AND_INFERRED)
        _check(x.size % cells == 0, Code.INDIVISIBLE, value=x.size, limit=cells)
        sizes[sizes.index(-1)] = x.size // cells
    else:
        _check(cells == x.size, Code.CELLS_DIFFER, value=x.size, limit=cells)
    if x.size == 0:  # Nothing else bounds the other sizes.
        limits.check_allocation(sizes, x.dtype.itemsize)
    return x.reshape(sizes), None


def _check(holds: bool, code: Code, position: int = 0, value: int = 0, limit: int = 0) -> None:
    require(holds, describe([code, position, value, limit]))
