"""Laying many small tensors out in one buffer per dtype: each argument and result has a price."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from sparsejit.converter.ir import Array, is_float

_LARGEST_SHARING = 1 << 12  # elements; a larger tensor is not worth copying into a shared buffer


class _Place(NamedTuple):
    buffer: int
    start: int
    stop: int
    shape: tuple[int, ...]


class Layout:
    def __init__(self, tensors: Sequence[tuple[np.dtype, Sequence[int]]]) -> None:
        self.buffers: list[tuple[np.dtype, int]] = []
        self.places: list[_Place] = []
        shared: dict[np.dtype, int] = {}
        for dtype, shape in tensors:
            size, buffer = math.prod(shape), len(self.buffers)
            if size <= _LARGEST_SHARING:
                buffer = shared.setdefault(dtype, buffer)
            if buffer == len(self.buffers):
                self.buffers.append((dtype, 0))
            start = self.buffers[buffer][1]
            self.buffers[buffer] = dtype, start + size
            self.places.append(_Place(buffer, start, start + size, tuple(shape)))

    def pack(self, arrays: Sequence[Array], poison: bool = False) -> list[Array]:
        """On the host: each array at the start of its place, along every axis."""
        if poison:
            buffers = [np.full(size, poison_of(dtype), dtype) for dtype, size in self.buffers]
        else:
            buffers = [np.zeros(size, dtype) for dtype, size in self.buffers]
        for array, (buffer, start, stop, shape) in zip(arrays, self.places, strict=True):
            if array.ndim == 1:
                buffers[buffer][start : start + len(array)] = array
            elif array.shape[1:] == shape[1:]:
                buffers[buffer][start : start + array.size] = array.ravel()
            else:
                buffers[buffer][start:stop].reshape(shape)[tuple(map(slice, array.shape))] = array
        return buffers

    def view(self, buffers: Sequence[Array], index: int) -> Array:
        """On the host: one tensor, padding and all."""
        buffer, start, stop, shape = self.places[index]
        return buffers[buffer][start:stop].reshape(shape)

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


def poison_of(dtype: np.dtype) -> Any:
    return np.nan if is_float(dtype) else True if dtype.kind == "b" else np.iinfo(dtype).max - 2
