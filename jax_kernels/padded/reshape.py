"""SparseReshape: the coordinates of the same cells in another shape."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_kernels.padded import dispatch
from jax_kernels.padded.operands import Count, clamp, index_array, length, require
from jax_kernels.padded.status import Code, failure, first_entry, first_failure, status_type


def sparse_reshape(
    indices: ArrayLike,
    shape: ArrayLike,
    new_shape: ArrayLike,
    count: Count = None,
    *,
    on_failure: int = 0,
) -> tuple[Array, Array, Array]:
    """New indices, the new shape with its -1 inferred, and a status.

    The arithmetic is TensorFlow's, done in the widest dtype of the three operands: coordinates are
    not range-checked, division rounds toward zero, and an unchanged shape passes them through.
    After a failure both results are filled with `on_failure`.
    """
    indices = index_array("indices", indices, 2)
    shape = index_array("shape", shape, 1)
    new_shape = index_array("new_shape", new_shape, 1)
    require(
        indices.shape[1] == len(shape),
        f"indices have {indices.shape[1]} coordinates but the shape has rank {len(shape)}",
    )
    dtype = jnp.result_type(indices, shape, new_shape)
    operands = (operand.astype(dtype) for operand in (indices, shape, new_shape))
    return dispatch.run(_portable, _native, *operands, length(count, len(indices)), fill=on_failure)


def _native(
    indices: Array, shape: Array, new_shape: Array, count: Array, *, fill: int
) -> tuple[Array, ...]:
    results = [
        jax.ShapeDtypeStruct((len(indices), len(new_shape)), indices.dtype),
        jax.ShapeDtypeStruct(new_shape.shape, indices.dtype),
        status_type(),
    ]
    return dispatch.call("sparse_reshape", results, indices, shape, new_shape, count, mode=fill)


def _portable(
    indices: Array, shape: Array, new_shape: Array, count: Array, *, fill: int
) -> tuple[Array, ...]:
    cells, new_shape, status = _resolve(shape, new_shape)
    comparable = len(shape) == len(new_shape)
    unchanged = jnp.all(shape == new_shape) if comparable else jnp.array(False)
    count = clamp(count, len(indices))
    homeless = (count > 0) & (cells == 0) & ~unchanged
    status = first_failure(status, failure(homeless, Code.ENTRIES_WITHOUT_CELLS, value=count))

    flat = jnp.zeros(len(indices), indices.dtype)
    for axis in range(len(shape)):
        flat = flat * shape[axis] + indices[:, axis]
    # Selected into place: XLA fuses a stack of the columns into slower code.
    axes = jnp.arange(len(new_shape))
    moved = jnp.zeros((len(indices), len(new_shape)), indices.dtype)
    for axis in range(len(new_shape) - 1, 0, -1):
        size = jnp.maximum(new_shape[axis], 1)
        quotient = lax.div(flat, size)
        moved = jnp.where(axes == axis, (flat - quotient * size)[:, None], moved)
        flat = quotient
    moved = jnp.where(axes == 0, flat[:, None], moved)
    if comparable:
        moved = jnp.where(unchanged, indices, moved)
    passed = status[0] == Code.OK
    return jnp.where(passed, moved, fill), jnp.where(passed, new_shape, fill), status


def _resolve(shape: Array, new_shape: Array) -> tuple[Array, Array, Array]:
    """The number of cells, the new shape with its -1 inferred, and a status."""
    inferred = new_shape == -1
    infers = jnp.any(inferred)
    cells, too_many = _product(shape)
    given, too_many_given = _product(jnp.where(inferred, 1, new_shape))
    missing = lax.div(cells, jnp.maximum(given, 1))
    status = first_failure(
        first_entry(shape < 0, Code.NEGATIVE_SIZE, shape),
        first_entry(new_shape < -1, Code.NEGATIVE_NEW_SIZE, new_shape),
        first_entry(inferred & (jnp.cumsum(inferred) > 1), Code.TWO_INFERRED),
        failure(too_many | too_many_given, Code.TOO_MANY_CELLS, limit=jnp.iinfo(shape.dtype).max),
        failure(infers & (given == 0), Code.ZERO_AND_INFERRED),
        failure(infers & (missing * given != cells), Code.INDIVISIBLE, value=cells, limit=given),
        failure(~infers & (given != cells), Code.CELLS_DIFFER, value=cells, limit=given),
    )
    return cells, jnp.where(inferred, missing, new_shape), status


def _product(sizes: Array) -> tuple[Array, Array]:
    """The product of non-negative sizes, and whether it overflowed on the way."""
    most = jnp.array(jnp.iinfo(sizes.dtype).max, sizes.dtype)
    product, overflowed = jnp.ones((), sizes.dtype), jnp.array(False)
    for size in jnp.unstack(sizes):
        overflowed |= product > lax.div(most, jnp.maximum(size, 1))
        product *= size
    return product, overflowed
