"""Reading one element of a dense array for each index."""

from typing import Literal

import jax.numpy as jnp
from jax import Array

from jax_kernels.ops import calling, entries
from jax_kernels.ops.calling import Operand
from jax_kernels.padded import repeatable
from jax_kernels.padded.operands import index_array, require, require_choice
from jax_kernels.padded.status import Code, first_entry


def gather_elements(
    data: Operand,
    indices: Operand,
    axis: int,
    *,
    out_of_range: Literal["error", "wrap", "zero"] = "wrap",
) -> Array:
    """For each index, the element of `data` at the index's own place, but at the index on `axis`.

    >>> gather_elements([[1, 2, 3], [4, 5, 6]], [[-1, 0], [0, 1]], axis=1).tolist()
    [[3, 1], [4, 5]]

    This is ONNX's GatherElements and TVM's gather. The result has the shape of `indices`, which
    may be smaller than `data` on the other axes. `out_of_range` is as in `gather_nd`, but by
    default a negative index counts from the end.
    """
    axis = calling.static_int("axis", axis)
    return _gather_elements(data, calling.as_indices(indices), axis=axis, policy=out_of_range)


@calling.kernel("gather_elements", Code.INDEX, Code.WRAPPED_INDEX)
def _gather_elements(
    data: Array, indices: Array, *, axis: int, policy: str
) -> tuple[Array, Array | None]:
    require_choice("out_of_range", policy, ("error", "wrap", "zero"))
    (axis,) = entries.axes_of("axis", axis, data.ndim)
    given = entries.able_to_index(data.shape, index_array("indices", indices, data.ndim))
    size = data.shape[axis]
    read = (*given.shape[:axis], size, *given.shape[axis + 1 :])
    require(
        all(wanted <= there for wanted, there in zip(read, data.shape, strict=True)),
        f"indices of shape {given.shape} exceed data of shape {data.shape} off axis {axis}",
    )
    places = jnp.where(given < 0, given + size, given) if policy == "wrap" else given
    inside = (places >= 0) & (places < size)
    out = jnp.zeros(given.shape, data.dtype)
    if size:
        data = data[tuple(map(slice, read))]
        found = repeatable.take_along_axis(data, places, axis)
        out = jnp.where(inside, found, out)
    if policy == "zero":
        return out, None
    code = Code.WRAPPED_INDEX if policy == "wrap" else Code.INDEX
    return out, first_entry(~inside.ravel(), code, given.ravel(), size)
