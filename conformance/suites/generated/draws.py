"""The random choices of a generator, which is run once for each request of a graph.

What shapes the graph (`pick`, `flag`, `number`, `dtype`, `fixed`) comes out the same each time, as
long as no such choice depends on the request. Everything else is drawn anew.
"""

import copy
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Array

_T = TypeVar("_T")
Shape = Sequence[int]

_KINDS = {
    "f": "float32 float32 float32 float64 float16 bfloat16",
    "F": "float32 float32 float64",
    "i": "int32 int32 int64 int64 int8 int16",
    "I": "int32 int64",
    "u": "uint8 uint16 uint32 uint64",
    "b": "bool",
    "s": "string string",
}
_WORDS = ["", "a", "b", "ab", "A b", " a,b ", "a,,c", "12", "é", "日本語 x", "a\tb\n", "long " * 9]
_SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, 100.0, -100.0, math.inf, -math.inf, math.nan]
_FEW_ENTRIES = 64  # so many may be drawn for a sparse tensor with fewer cells


class Size(int):
    """The length of a dynamic axis. Arithmetic gives a plain int, which is a static one."""


@dataclass(frozen=True)
class Fed:
    """An operand that the request gives. Any other operand is a constant of the graph."""

    array: Array
    shape: tuple[int | None, ...]
    tidied: Array | None = None  # as it was before its entries were shuffled

    def holding(self, array: Any) -> "Fed":
        return replace(self, array=np.asarray(array, self.array.dtype))


@dataclass(frozen=True)
class Call:
    """What a generator gives. With no `function`, it is a call of the op under test."""

    operands: tuple[Any, ...]
    attrs: Mapping[str, Any]
    function: Callable[..., Any] | None = None
    reference: Callable[..., Sequence[Array]] | None = None  # the oracle, if not TensorFlow


def call(*operands: Any, **attrs: Any) -> Call:
    return Call(operands, attrs)


def through(function: Callable[..., Any], *operands: Any) -> Call:
    return Call(operands, {}, function)


def fed(array: Any, shape: Shape | None = None, dtype: Any = None) -> Fed:
    """With no shape, the first axis is dynamic."""
    array = np.asarray(array, dtype)
    if shape is None:
        return Fed(array, (None, *array.shape[1:]) if array.ndim else ())
    return Fed(array.reshape(shape), tuple(None if isinstance(n, Size) else n for n in shape))


def scalar(value: Any, dtype: Any = "int32") -> Fed:
    return fed(value, (), dtype)


def vector(values: Sequence[Any], dtype: Any = "int64") -> Fed:
    return fed(values, [len(values)], dtype)


def derived(size: int, *sources: int) -> int:
    """Dynamic if any of the sizes that it was computed from is."""
    return Size(size) if any(isinstance(n, Size) for n in sources) else size


def _distinct_rows(rows: Array) -> Array:
    """As `np.unique` along the first axis, which is far slower."""
    rows = rows[np.lexsort(rows.T[::-1])] if rows.size else rows
    return rows[np.append(True, (rows[1:] != rows[:-1]).any(axis=1))[: len(rows)]]


class Draw:
    _special: Sequence[float] = _SPECIAL

    def __init__(
        self,
        op: str,
        seed: Sequence[int],
        request: int,
        largest: int,
        edge: int | None,
        omitted: Collection[int],
        kernel_dtypes: Callable[[str, str], Collection[str]],
    ) -> None:
        self.op, self.largest, self.taken = op, largest, dict[int, str]()
        self._graph = np.random.default_rng([*seed, 0])
        self.random = np.random.default_rng([*seed, 1, request])
        self._edge, self._edge_left, self._omitted = edge, edge is not None, omitted
        self._kernel_dtypes = kernel_dtypes
        # The first request is the largest, so that its program has room for the rest.
        self._full = request == 0

    # For the graph

    def pick(self, *options: _T) -> _T:
        return options[self._graph.integers(len(options))]

    def flag(self) -> bool:
        return self.pick(False, True)

    def number(self, low: int, high: int) -> int:
        return int(self._graph.integers(low, high + 1))

    def axis(self, rank: int) -> int:
        return self.number(-rank, rank - 1)

    def axes(self, rank: int, least: int = 0) -> list[int]:
        chosen = self._graph.permutation(rank)[: self.number(least, rank)]
        return [int(axis) - rank * self.flag() for axis in chosen]

    def dtype(self, kinds: str = "fiubs", attr: str = "T") -> str:
        """One that the op's CPU kernel takes. Capital F and I are the 32- and 64-bit types."""
        allowed = self._kernel_dtypes(self.op, attr)
        return self.pick(*(t for kind in kinds for t in _KINDS[kind].split() if t in allowed))

    def index_type(self) -> str:
        return self.pick("int32", "int64")

    @property
    def fixed(self) -> "Draw":
        """Its request draws are the same for every request, and so can be constants."""
        twin = copy.copy(self)
        twin.random = np.random.default_rng(self.number(0, 1 << 30))
        twin._edge, twin._edge_left, twin._full = None, False, True
        return twin

    def steps(self, table: Mapping[str, _T], low: int, high: int) -> Iterator[tuple[_T, "Draw"]]:
        """Each has choices of its own, so that leaving one out changes no other."""
        for _ in range(self.number(low, high)):
            name, key, own = self.pick(*table), self.number(0, 1 << 30), copy.copy(self)
            own._graph = np.random.default_rng(key)
            if key not in self._omitted:
                self.taken[key] = name
                yield table[name], own

    # For the request

    def one_of(self, *options: _T) -> _T:
        return options[self.random.integers(len(options))]

    def integer(self, low: int, high: int) -> int:
        return int(self.random.integers(low, max(low, high) + 1))

    def rarely(self) -> bool:
        return not self._full and self.random.random() < 0.08

    def mostly(self, valid: _T, *invalid: _T) -> _T:
        return self.one_of(*invalid) if self.rarely() else valid

    def size(self, least: int = 0) -> Size:
        if self._edge_left and self._edge is not None:
            self._edge_left = False
            return Size(max(self._edge, least))
        if self._full:
            return Size(max(self.largest, least))
        return Size(least if self.rarely() else max(self.integer(1, self.largest), least))

    def dim(self, least: int = 0) -> int:
        """Dynamic or static."""
        static = self.number(max(least, 1), max(least, 4))
        return self.size(least) if self.flag() else static

    def shape(self, low: int = 0, high: int = 3, least: int = 0) -> list[int]:
        rank = self.pick(low, *range(max(low, 1), high + 1), *range(max(low, 1), high + 1))
        return [self.dim(least) if axis else self.size(least) for axis in range(rank)]

    def broadcastable(self, shape: Shape) -> list[int]:
        """Some leading axes are left out, and some are 1, always or only in this request."""
        return [
            self.pick(n, n, 1, Size(self.one_of(n, n, 1)) if isinstance(n, Size) else n)
            for n in shape[self.pick(0, 0, self.number(0, len(shape))) :]
        ]

    def values(self, shape: Shape, dtype: str = "float32", wild: bool = False) -> Array:
        """Small and often equal, and exact in every float type. Wild ones reach the extremes."""
        kind, random = ir.DTYPES[dtype], self.random
        if kind == ir.STRING:
            words = np.array([word.encode() for word in _WORDS], object)
            return words[random.integers(len(words), size=math.prod(shape))].reshape(shape)
        if kind == ir.BOOL:
            return np.asarray(random.random(shape) < self.one_of(0.5, 0.5, 0.5, 0.1, 0.9))
        odd = random.random(shape) < wild * self.one_of(0, 0.3, 0.3)
        if ir.is_float(kind):
            usual = random.normal(size=shape) * 2 if wild else random.integers(-8, 9, shape) / 4
            return np.asarray(np.where(odd, random.choice(self._special, shape), usual), kind)
        limits = np.iinfo(kind)
        extremes = np.array([limits.min + 1, limits.max, limits.max // 3, limits.min // 5], kind)
        small = np.asarray(random.integers(max(limits.min, -5), 6, shape), kind)
        return np.asarray(np.where(odd, random.choice(extremes, shape), small), kind)

    def tensor(self, shape: Shape, dtype: str = "float32", wild: bool = False) -> Fed:
        return fed(self.values(shape, dtype, wild), shape)

    def any_tensor(self, low: int = 0, high: int = 3, kinds: str = "fiubs") -> Fed:
        return self.tensor(self.shape(low, high), self.dtype(kinds), wild=True)

    def among(self, shape: Shape, options: Sequence[Any], dtype: Any = object) -> Fed:
        return fed(self.random.choice(np.array(options, dtype), math.prod(shape)), shape)

    def spoiled(self, array: Array, *invalid: Any) -> Array:
        """Rarely, with one element replaced."""
        array = np.array(array)
        if invalid and array.size and self.rarely():
            array.flat[self.integer(0, array.size - 1)] = self.one_of(*invalid)
        return array

    def ids(
        self,
        shape: Shape,
        count: int,
        dtype: str = "int64",
        sort: bool = False,
        valid: bool = False,
    ) -> Fed:
        """Below `count`. One may be negative, too large, or valid only if narrowed to 32 bits."""
        ids = self.random.integers(0, max(count, 1), math.prod(shape))
        invalid = [] if valid else [-1, count, *[1 << 32] * (dtype == "int64")]
        return fed(self.spoiled(np.sort(ids) if sort else ids, *invalid), shape, dtype)

    def coordinates(self, outer: Shape, sizes: Shape, dtype: str = "int64") -> Fed:
        columns = [self.ids(outer, size, dtype).array for size in sizes]
        stacked = np.stack(columns, -1) if columns else np.zeros([*outer, 0])
        return fed(stacked, [*outer, len(sizes)], dtype)

    def coo(self, shape: Shape, dtype: str = "float32", mess: str = "") -> tuple[Fed, Fed, Fed]:
        """Sorted, distinct and in range, but in some requests for each letter of `mess`:
        u for unsorted, d for duplicates, o for a coordinate out of range.
        """
        usual = 2 * self.largest if self._full else self.integer(1, 2 * self.largest)
        count = self._edge or (0 if self.rarely() else usual)
        count = min(count, max(math.prod(shape), _FEW_ENTRIES)) * all(shape)
        drawn = [self.random.integers(0, max(n, 1), 3 * count) for n in shape]
        cells = _distinct_rows(np.array(drawn, np.int64).reshape(len(shape), 3 * count).T)
        repeat = "d" in mess and self._untidy()
        count = count if repeat else min(count, len(cells))
        indices = cells[np.sort(self.random.choice(len(cells), count, repeat))]
        if "o" in mess and indices.size and self.rarely():
            axis, last = self.integer(0, len(shape) - 1), self.one_of(False, True)
            indices[-last, axis] = shape[axis] if last else -1
        parts = fed(indices), self.tensor([Size(count)], dtype)
        if "u" in mess and self._untidy():
            order = self.random.permutation(count)
            parts = tuple(Fed(x.array[order], x.shape, x.array) for x in parts)  # type: ignore[assignment]
        return *parts, vector(shape)

    def _untidy(self) -> bool:
        return self.one_of(False, False, True)

    def vast_shape(self, low: int = 1, high: int = 3) -> list[int]:
        """For a sparse tensor that is never made dense: now and then beyond 32 bits."""
        shape = self.shape(low, high)
        if self.pick(False, False, True) and self.one_of(False, True):
            shape[-1] = (1 << 40) + 6
        return shape

    def splits(self, rows: int, dtype: str = "int64") -> tuple[Fed, Size]:
        """Row splits, and the number of values."""
        longest = 3 if self._full else self.one_of(0, 1, 3, 3, 3, 3)
        splits = np.append(0, self.random.integers(0, longest + 1, rows).cumsum())
        return fed(splits, dtype=dtype), Size(splits[-1])

    def ragged(self, levels: int, dtype: str = "int64") -> tuple[list[Fed], Size]:
        nested, count = [], self.size()
        for _ in range(levels):
            splits, count = self.splits(count, dtype)
            nested.append(splits)
        return nested, count


Generator = Callable[[Draw], Call]
# Keys list ops, or kinds of program, split on white space.
Table = dict[str, Generator]
