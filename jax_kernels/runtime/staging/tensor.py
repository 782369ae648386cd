"""A tensor while a program is traced: padded data, and the lengths that say what is valid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_kernels.padded import repeatable
from jax_kernels.runtime.sizes.polynomials import Extent, Size
from sparsejit.converter.ir import Array, Node, is_float
from sparsejit.converter.ir.heaviness import BAGS


@dataclass(eq=False)
class Tensor:
    """Along each axis the valid data is a prefix, of length `dims[axis]`. The rest is junk.

    An int in `dims` is the whole axis. A Size is at most the axis's capacity, which is at least 1.
    """

    dtype: np.dtype
    dims: tuple[Extent, ...]
    source: Any  # the data, or a function that makes it: most shape arithmetic never needs it
    constant: Array | None = None
    elements: Array | None = None  # of a small integer or bool tensor: an Extent for each
    row_shards: Any = None  # of a table whose rows are spread over devices: how

    @property
    def data(self) -> Any:
        return self.source() if callable(self.source) else self.source

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def capacities(self) -> tuple[int, ...]:
        return self.dims if callable(self.source) else self.source.shape  # type: ignore[return-value]

    @property
    def padded_axes(self) -> list[int]:
        return [axis for axis, dim in enumerate(self.dims) if isinstance(dim, Size)]

    def __str__(self) -> str:
        return format_dims(self.dims)


def reads_rows(node: Node) -> bool:
    """Whether the node only looks up rows of its first operand, which may then be split by rows."""
    if node.op == "gather":
        return node.attrs["axis"] == 0
    if node.op == "gather_nd":
        return not node.attrs["batch_dims"] and bool(node.inputs[1].dim(-1))
    return node.op in BAGS


def format_dims(dims: Sequence[Extent]) -> str:
    return f"[{', '.join('?' if isinstance(dim, Size) else str(dim) for dim in dims)}]"


def resized(data: Any, capacities: Sequence[int]) -> Any:
    """`data` cut, or padded with zeros, at the end of each axis."""
    if tuple(data.shape) == tuple(capacities):
        return data
    kept = [min(old, new) for old, new in zip(data.shape, capacities, strict=True)]
    if kept != list(data.shape):
        data = lax.slice(data, [0] * len(kept), kept)
    if kept == list(capacities):
        return data
    widths = [(0, new - old, 0) for old, new in zip(kept, capacities, strict=True)]
    return lax.pad(data, np.zeros((), data.dtype), widths)


def resized_axis(data: Any, axis: int, capacity: int) -> Any:
    return resized(data, replaced(data.shape, axis, capacity))


def replaced(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def positions(capacities: Sequence[int], axis: int) -> Any:
    """Each cell's own coordinate on one axis."""
    return lax.broadcasted_iota(np.int64, tuple(capacities), axis)


def take_clipped(data: Any, indices: Any, axis: int) -> Any:
    """`jnp.take(mode="clip")`, whose gradient JAX cannot lower for int64 in a 32-bit program."""
    if data.shape[axis] == 0:
        return lax.full(
            (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]), 0, data.dtype
        )
    after = range(axis + indices.ndim, data.ndim + indices.ndim - 1)
    numbers = lax.GatherDimensionNumbers((*range(axis), *after), (axis,), (axis,))
    kind, last = indices.dtype.type, min(data.shape[axis] - 1, np.iinfo(indices.dtype).max)
    sizes = (*data.shape[:axis], 1, *data.shape[axis + 1 :])

    def gather(data: Any, places: Any) -> Any:
        places = lax.expand_dims(places, [places.ndim])
        return lax.gather(data, places, numbers, sizes, mode="promise_in_bounds")

    def read(data: Any, places: Any) -> Any:
        rows = repeatable.read_at(jnp.moveaxis(data, axis, 0), (places.ravel(),))
        shape = (*data.shape[:axis], *places.shape, *data.shape[axis + 1 :])
        return jnp.moveaxis(rows, 0, axis).reshape(shape)

    return repeatable.gathering(gather, read)(data, lax.clamp(kind(0), indices, kind(last)))


def poison_of(dtype: np.dtype) -> Any:
    """What padding holds under test, so that a leak shows."""
    return np.nan if is_float(dtype) else True if dtype.kind == "b" else np.iinfo(dtype).max - 2


Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def rule(*ops: str) -> Callable[[Rule], Rule]:
    """Register how a core op is traced: (context, *operands, **attributes) -> Tensor or several."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register
