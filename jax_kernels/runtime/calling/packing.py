"""Laying many small tensors out in one buffer per dtype: each argument and result has a price.

`Packer` and `Unpacker` have twins in C++, which take the same arguments.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jax_kernels.runtime.narrowing.inputs import is_within
from sparsejit.converter.ir import Array

_LARGEST_SHARING = 1 << 12  # elements; a larger tensor is not worth copying into a shared buffer


class Place(NamedTuple):
    buffer: int
    start: int
    stop: int
    shape: tuple[int, ...]

    def view(self, buffers: Sequence[Array]) -> Array:
        """On the host: the tensor, padding and all."""
        return buffers[self.buffer][self.start : self.stop].reshape(self.shape)


@dataclass(frozen=True)
class Layout:
    buffers: tuple[tuple[np.dtype, int], ...]
    places: tuple[Place, ...]

    @classmethod
    def of(cls, tensors: Sequence[tuple[np.dtype, Sequence[int]]]) -> "Layout":
        buffers: list[tuple[np.dtype, int]] = []
        places = []
        shared: dict[np.dtype, int] = {}
        for dtype, shape in tensors:
            size, buffer = math.prod(shape), len(buffers)
            if size <= _LARGEST_SHARING:
                buffer = shared.setdefault(dtype, buffer)
            if buffer == len(buffers):
                buffers.append((dtype, 0))
            start = buffers[buffer][1]
            buffers[buffer] = dtype, start + size
            places.append(Place(buffer, start, start + size, tuple(shape)))
        return cls(tuple(buffers), tuple(places))

    @property
    def bytes(self) -> int:
        return sum(dtype.itemsize * size for dtype, size in self.buffers)

    def split(self, buffers: Sequence[Any]) -> list[Any]:
        """In the program: the tensors."""
        return [
            lax.reshape(lax.slice(buffers[buffer], (start,), (stop,)), shape)
            for buffer, start, stop, shape in self.places
        ]

    def join(self, tensors: Sequence[Any]) -> list[Any]:
        """In the program: the buffers."""
        pieces: list[list[Any]] = [[] for _ in self.buffers]
        for tensor, (buffer, start, stop, _) in zip(tensors, self.places, strict=True):
            pieces[buffer].append(lax.reshape(tensor, (stop - start,)))
        return [lax.concatenate(group, 0) for group in pieces]


@dataclass(frozen=True)
class Packer:
    """The first place takes the request's sizes, which must lie within bounds, and then a seed."""

    buffers: Sequence[tuple[np.dtype, int]]
    places: Sequence[Place]
    inputs: Sequence[tuple[np.dtype, int, int]]  # dtype, rank and place, which is 0 for a shape
    least: Sequence[int]
    most: Sequence[int]
    paddings: Sequence[bytes]  # for each buffer, the element that it is padded with
    largest_narrow: int  # the size of an int64 that still fits, where its place holds int32

    def fits(self, arrays: Sequence[Array]) -> bool:
        return self._sizes(arrays) is not None

    def __call__(self, arrays: Sequence[Array], seed: int, buffers: Sequence[Array]) -> None:
        """Overwrites all that the buffers held."""
        if (sizes := self._sizes(arrays)) is None:
            raise ValueError("the request does not fit the layout")
        for buffer, padding in zip(buffers, self.paddings, strict=True):
            buffer[...] = np.frombuffer(padding, buffer.dtype)
        self.places[0].view(buffers)[:] = [*sizes, seed]
        for array, (_, _, place) in zip(arrays, self.inputs, strict=True):
            if place:
                corner: Any = (*map(slice, array.shape), ...)
                self.places[place].view(buffers)[corner] = array

    def _sizes(self, arrays: Sequence[Array]) -> list[int] | None:
        if [(x.dtype, x.ndim) for x in arrays] != [given[:2] for given in self.inputs]:
            return None
        sizes = list(itertools.chain.from_iterable(x.shape for x in arrays))
        if not self._within(sizes):
            return None
        for array, (_, _, place) in zip(arrays, self.inputs, strict=True):
            if not place:
                sizes += array.ravel().tolist()
            elif self._narrows(array, place) and not is_within(array, self.largest_narrow):
                return None
        return sizes if len(sizes) == len(self.most) and self._within(sizes) else None

    def _narrows(self, array: Array, place: int) -> bool:
        return bool(array.dtype != self.buffers[self.places[place].buffer][0])

    def _within(self, sizes: Sequence[int]) -> bool:
        return all(map(operator.le, sizes, self.most)) and all(map(operator.le, self.least, sizes))


@dataclass(frozen=True)
class Unpacker:
    """The first place holds the status."""

    buffers: Sequence[tuple[np.dtype, int]]
    places: Sequence[Place]
    flags: Sequence[int]  # the words of the status that must be 0
    lengths: Sequence[
        Sequence[int]
    ]  # for each axis of each output, its word, or -1 if it is static

    def __call__(self, buffers: Sequence[Array]) -> list[Array] | None:
        """The outputs, or None if a flag is set."""
        status = self.places[0].view(buffers).tolist()
        if any(status[flag] for flag in self.flags):
            return None
        outputs = []
        for place, words in zip(self.places[1:], self.lengths, strict=True):
            dims = [n if word < 0 else status[word] for n, word in zip(place.shape, words)]  # noqa: B905
            outputs.append(np.array(place.view(buffers)[tuple(map(slice, dims))], order="C"))
            if list(outputs[-1].shape) != dims:
                raise ValueError("the results do not fit the layout")
        return outputs
