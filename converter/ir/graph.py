"""The intermediate graph: values in single assignment, and the nodes that compute them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from sparsejit.converter.ir.types import INT64, Array, Dim, Shape, TensorType, normalize_axis


class NeedsStatic(Exception):
    """A lowering needs to know something that only the request can tell."""

    def __init__(self, value: Value, what: Literal["rank", "shape", "value"]) -> None:
        super().__init__(f"the {what} of an operand must be known before the model runs")
        self.value, self.what = value, what


class Value:
    """A graph input, a constant, a weight, or one result of a node.

    Arithmetic, ordering and `&`, `|`, `~` emit nodes. `==` stays identity: use `ir.equal`.
    """

    __slots__ = ("data", "index", "partial", "producer", "type", "weight_name")
    __array_ufunc__ = None  # so that `array + value` reaches __radd__

    def __init__(
        self, type: TensorType, data: Array | None = None, weight_name: str | None = None
    ) -> None:
        self.type = type
        self.data = data  # of a constant or a weight
        self.weight_name = weight_name  # a weight can be trained, so it is never folded away
        self.producer: Node | None = None
        self.index = 0
        self.partial: Array | None = None  # the elements that `sizes.Numbers` knows, if any

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The shape, for a lowering that cannot do without the rank."""
        if self.type.shape is None:
            raise NeedsStatic(self, "rank")
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def constant(self) -> Array | None:
        return self.data if self.weight_name is None else None

    def static(self) -> Array:
        """The contents, for a lowering that cannot do without them."""
        if self.data is None:
            raise NeedsStatic(self, "value")
        return self.data

    def static_dim(self, axis: int) -> int:
        """One dimension, for a lowering that cannot do without it."""
        dim = self.dims[normalize_axis(axis, self.rank)]
        if dim is None:
            raise NeedsStatic(self, "shape")
        return dim

    def dim(self, axis: int) -> Dim:
        """One dimension, if it is known."""
        shape = self.type.shape
        return None if shape is None else shape[normalize_axis(axis, len(shape))]

    def known_elements(self) -> Shape:
        """Read as a shape: as many of its elements as are known."""
        elements = self.constant if self.constant is not None else self.partial
        if elements is not None:
            return tuple(None if e is None else int(e) for e in elements.ravel())
        if self.shape is not None and len(self.shape) == 1 and self.shape[0] is not None:
            return (None,) * self.shape[0] if self.shape[0] <= MAX_RANK else None
        return None

    def __iter__(self) -> Iterator[Value]:
        return (self[i] for i in range(self.static_dim(0)))

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth value while the graph is built")

    def __repr__(self) -> str:
        return f"<Value {self.type}>"

    # `syntax` supplies these.
    __add__: ClassVar[Callable[..., Any]]
    __radd__: ClassVar[Callable[..., Any]]
    __sub__: ClassVar[Callable[..., Any]]
    __rsub__: ClassVar[Callable[..., Any]]
    __mul__: ClassVar[Callable[..., Any]]
    __rmul__: ClassVar[Callable[..., Any]]
    __truediv__: ClassVar[Callable[..., Any]]
    __rtruediv__: ClassVar[Callable[..., Any]]
    __floordiv__: ClassVar[Callable[..., Any]]
    __rfloordiv__: ClassVar[Callable[..., Any]]
    __mod__: ClassVar[Callable[..., Any]]
    __rmod__: ClassVar[Callable[..., Any]]
    __lt__: ClassVar[Callable[..., Any]]
    __gt__: ClassVar[Callable[..., Any]]
    __le__: ClassVar[Callable[..., Any]]
    __ge__: ClassVar[Callable[..., Any]]
    __and__: ClassVar[Callable[..., Any]]
    __or__: ClassVar[Callable[..., Any]]
    __xor__: ClassVar[Callable[..., Any]]
    __neg__: ClassVar[Callable[..., Any]]
    __invert__: ClassVar[Callable[..., Any]]
    __getitem__: ClassVar[Callable[[Value, Any], Value]]


MAX_RANK = 32


class Source(NamedTuple):
    """The node of the model file that a node came from."""

    name: str = ""
    op: str = ""

    def __str__(self) -> str:
        return f"{self.op} node '{self.name}'"


@dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: tuple[Value, ...]
    attrs: dict[str, Any]
    outputs: tuple[Value, ...]
    source: Source

    def __post_init__(self) -> None:
        for index, output in enumerate(self.outputs):
            output.producer, output.index = self, index

    @property
    def subgraphs(self) -> list[Graph]:
        return [attr for attr in self.attrs.values() if isinstance(attr, Graph)]


@dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run. They use only inputs, constants and each other."""

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs included."""
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.walk()

    def stored_values(self) -> list[Value]:
        """Every constant and weight, once each, those of subgraphs included."""
        used = [*self.outputs]
        for node in self.walk():
            used += node.inputs
            used += [output for subgraph in node.subgraphs for output in subgraph.outputs]
        return list(dict.fromkeys(value for value in used if value.data is not None))


SPARSE_PARTS = ("indices", "values", "dense_shape")
MAP_PARTS = ("keys", "values")
Keys = tuple[int, ...] | tuple[str, ...]


@dataclass(frozen=True)
class Spec:
    """One named input or output of a model. A sparse one is three values of the graph."""

    dtype: np.dtype
    shape: Shape
    sparse: bool = False
    aliases: tuple[str, ...] = ()  # other names for it, or its three parts, the first also for it
    default: Array | None = field(default=None, compare=False)  # makes an input optional
    dim_names: tuple[str | None, ...] = ()
    keys: Keys | None = None  # of a ZipMap output: the class of each column
    name_in_file: str | None = None  # of an input that TensorFlow numbered, and we name better

    def part_types(self) -> list[TensorType]:
        if not self.sparse:
            return [TensorType(self.dtype, self.shape)]
        rank = None if self.shape is None else len(self.shape)
        return [
            TensorType(INT64, (None, rank)),
            TensorType(self.dtype, (None,)),
            TensorType(INT64, (rank,)),
        ]

    def __repr__(self) -> str:
        return f"{'sparse ' * self.sparse}{TensorType(self.dtype, self.shape)}"


def part_names(specs: Mapping[str, Spec]) -> list[str]:
    """One name per graph value: `x`, or `x/indices`, `x/values` and `x/dense_shape`."""
    return [
        part
        for name, spec in specs.items()
        for part in ([f"{name}/{p}" for p in SPARSE_PARTS] if spec.sparse else [name])
    ]


def as_in_file(specs: Mapping[str, Spec]) -> dict[str, Spec]:
    """The same inputs under the names that their model's file has for them."""
    return {spec.name_in_file or name: spec for name, spec in specs.items()}


def part_names_in_file(specs: Mapping[str, Spec]) -> dict[str, str]:
    return dict(zip(part_names(specs), part_names(as_in_file(specs)), strict=True))


def has_distinct_names(specs: Mapping[str, Spec]) -> bool:
    """Whether they are still as many under their names in the file."""
    return len(set(part_names(as_in_file(specs)))) == len(set(part_names(specs)))


class CompiledPrograms(NamedTuple):
    """Machine code that travels with a module. Only the runtime can read it."""

    stamp: Mapping[str, str]  # what it was compiled for
    code: bytes | memoryview


@dataclass(frozen=True, eq=False)
class Module:
    """A graph with names for its inputs and outputs, in the graph's order."""

    graph: Graph
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    signature: str | None = None  # the one that it was converted from
    programs: CompiledPrograms | None = None
    layer_names: Mapping[str, str] = field(default_factory=dict)  # of weights, by `weight_name`
