"""Requests as pytrees, for a model that runs inside the caller's own jit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jax_kernels.ops.calling import is_traced
from jax_kernels.runtime.sizes.kinds import LONGEST_SHAPE
from jax_kernels.runtime.sizes.policy import lasting_room
from jax_kernels.runtime.sizes.polynomials import Extent
from jax_kernels.runtime.staging.context import Context
from jax_kernels.runtime.staging.tensor import Tensor
from sparsejit.converter import ir
from sparsejit.converter.ir import Value

_LARGEST_PADDED_ELEMENT = 1 << 16


class Padded(NamedTuple):
    """A size that varies from batch to batch: its place among the lengths, and its capacity."""

    place: int
    capacity: int


class Form(NamedTuple):
    """What is static about one input."""

    dims: tuple[int | Padded, ...]
    elements: tuple[int | Padded, ...] | None  # of one that gives a shape
    halved: bool  # whether each 64-bit element travels as two uint32


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True)
class Batch:
    """A request after the host stage. It holds no 64-bit array for a 32-bit jit to cut short."""

    data: tuple[Any, ...]
    lengths: Any
    forms: tuple[Form, ...]
    size: int

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.data, self.lengths), (self.forms, self.size)

    @classmethod
    def tree_unflatten(cls, static: Any, leaves: Any) -> "Batch":
        return cls(*leaves, *static)

    def tensors(self, context: Context, values: Sequence[Value]) -> list[Tensor]:
        lengths = lax.convert_element_type(self.lengths, np.int64)
        known: dict[Padded, Extent] = {}

        def extent(size: int | Padded) -> Extent:
            if not isinstance(size, Padded):
                return size
            if size not in known:
                known[size] = context.unknown(lengths[size.place], 0, size.capacity)
            return known[size]

        tensors = []
        for value, form, data in zip(values, self.forms, self.data, strict=True):
            if form.elements is not None:
                elements = np.array([extent(size) for size in form.elements], object)
                tensors.append(context.tracked(elements.reshape(form.dims), value.dtype))
            else:
                convert = lax.bitcast_convert_type if form.halved else lax.convert_element_type
                tensors.append(
                    context.tensor(convert(data, value.dtype), [*map(extent, form.dims)])
                )
        return tensors


class Batcher:
    """Pads only the sizes that it has seen vary. Batches of one size keep their capacities."""

    def __init__(self, values: Sequence[Value], shape_like: Collection[int]) -> None:
        self._values, self._shape_like = values, shape_like
        self._first: dict[Any, tuple[int, bool]] = {}  # a size's first value; was it the batch?
        self._varying: set[Any] = set()
        self._capacities: dict[tuple[Any, int], int] = {}

    def __call__(self, arrays: Sequence[Any], batch: int, pad: bool) -> Batch:
        lengths: list[int] = []

        def describe(key: Any, size: int, leading: bool) -> int | Padded:
            first, was_batch = self._first.setdefault(key, (size, size == batch))
            steady = size == batch if was_batch else size == first and not leading
            if not pad or (steady and key not in self._varying):
                return size
            self._varying.add(key)
            earlier = self._capacities.get((key, batch))
            room = self._capacities[key, batch] = lasting_room(size, leading, earlier)
            lengths.append(size)
            return Padded(len(lengths) - 1, room)

        data: list[Any] = []
        forms = []
        for i, (value, x) in enumerate(zip(self._values, arrays, strict=True)):
            if i in self._shape_like and not is_traced(x) and x.size <= LONGEST_SHAPE:
                elements = tuple(
                    describe((i, "element", j), size, False)
                    if j and 0 <= size <= _LARGEST_PADDED_ELEMENT
                    else size
                    for j, size in enumerate(x.ravel().tolist())
                )
                data.append(None)
                forms.append(Form(x.shape, elements, False))
                continue
            dims = tuple(
                size if value.dim(axis) is not None else describe((i, axis), size, not axis)
                for axis, size in enumerate(x.shape)
            )
            halved = not is_traced(x) and x.itemsize == 8
            data.append(x if is_traced(x) else _padded(x, dims, halved))
            forms.append(Form(dims, None, halved))
        return Batch(tuple(data), np.array(lengths, np.int32), tuple(forms), batch)


def _padded(x: ir.Array, dims: Sequence[int | Padded], halved: bool) -> ir.Array:
    room = np.zeros([dim.capacity if isinstance(dim, Padded) else dim for dim in dims], x.dtype)
    room[tuple(map(slice, x.shape))] = x
    return room[..., None].view(np.uint32) if halved else room
