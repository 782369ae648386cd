"""Which sizes of a graph are the same size, whatever the request.

Each dimension, and each element of a small integer tensor, is traced back to an int or to the
place where it first appears.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparsejit.converter.ir.graph import MAX_RANK, Node, Value
from sparsejit.converter.ir.op import OPS
from sparsejit.converter.ir.sizes.arithmetic import Element
from sparsejit.converter.ir.sizes.tracking import Tracker, element_array
from sparsejit.converter.ir.types import INT32, INT64, Array, TensorType


class Symbol(NamedTuple):
    """The length of an axis of `value`, or else one of its elements, in row-major order."""

    value: Value
    position: int
    is_length: bool


Token = int | Symbol


class NewSize:
    """In the answer of a rule for dims: a length that first appears here, in several places."""


class Symbols(Tracker):
    """Ask about values in the order of the graph, so that no question recurses far."""

    def __init__(self) -> None:
        self._dims: dict[Value, tuple[Token, ...]] = {}
        self._elements: dict[Value, Array] = {}

    def visit(self, values: Iterable[Value]) -> None:
        for value in values:
            self.dims(value)
            self.elements(value)

    def dims(self, x: Value) -> tuple[Token, ...] | None:
        if x.shape is None or None not in x.shape:
            return x.shape  # type: ignore[return-value]
        if x not in self._dims:
            results = x.producer.outputs if x.producer else (x,)
            found = (x.producer and self._derived_dims(x.producer)) or [None] * len(results)
            new: dict[NewSize, Token] = {}
            for result, dims in zip(results, found, strict=True):
                self._dims[result] = _named_dims(result, dims, new)
        return self._dims[x]

    def _derived_dims(self, node: Node) -> Sequence[Any] | None:
        op = OPS[node.op]
        if op.copies_dims:
            types = op.infer(*map(self._with_symbols, node.inputs), **node.attrs)
            return [types.shape] if isinstance(types, TensorType) else [t.shape for t in types]
        return op.derive_dims(self, *node.inputs, **node.attrs) if op.derive_dims else None

    def _with_symbols(self, x: Value) -> Value:
        dims: Any = self.dims(x)
        return x if dims is x.shape else Value(TensorType(x.dtype, dims))

    def elements(self, x: Value) -> Array | None:
        """An object array of tokens, for a scalar or a short vector of integers."""
        if x in self._elements or not _is_followed(x):
            return self._elements.get(x)
        if (node := x.producer) is None:
            self._elements[x] = _own_elements(x)
            return self._elements[x]
        types = [result.type for result in node.outputs]
        found = self.results(OPS[node.op], node.inputs, node.attrs, types)
        for result, elements in zip(node.outputs, found, strict=True):
            if _is_followed(result):
                self._elements[result] = _named_elements(result, elements)
        return self._elements[x]

    def convert(self, a: Element, dtype: np.dtype) -> Element:
        if not isinstance(a, Symbol):
            return super().convert(a, dtype)
        # TensorFlow itself refuses a length that does not fit an int32.
        return a if dtype == INT64 or a.is_length or a.value.dtype == INT32 else None

    def at_least(self, a: Element, bound: int) -> bool:
        return a.is_length and bound <= 0 if isinstance(a, Symbol) else super().at_least(a, bound)


class _OneStep(Symbols):
    """Looks no further back than the operands of the node that it is asked about."""

    def _derived_dims(self, node: Node) -> None:
        return None

    def elements(self, x: Value) -> Array | None:
        return _own_elements(x) if _is_followed(x) else None


def size_origin(sizes: Value, index: int) -> tuple[Value, int] | None:
    """The tensor and the axis whose unknown length this element of a vector is, if any.

    It follows that element alone, so a lowering can ask it of a graph that is still being built.
    """
    step = _OneStep()
    token: Element = Symbol(sizes, index, False)
    while isinstance(token, Symbol) and not token.is_length:
        x, node = token.value, token.value.producer
        if node is None or not _is_followed(x):
            return None
        types = [result.type for result in node.outputs]
        found = step.results(OPS[node.op], node.inputs, node.attrs, types)[x.index]
        if found is None or token.position >= found.size:
            return None
        token = found.flat[token.position]
    return (token.value, token.position) if isinstance(token, Symbol) else None


def _is_followed(x: Value) -> bool:
    if x.dtype not in (INT32, INT64) or x.shape is None or len(x.shape) > 1:
        return False
    return all(dim is not None and dim <= MAX_RANK for dim in x.shape)


def _named_dims(
    x: Value, found: Sequence[Token | NewSize | None] | None, new: dict[NewSize, Token]
) -> tuple[Token, ...]:
    """What its type or else a rule says of each axis. The rest first appear here."""
    shape = x.shape or ()
    if found is None or len(found) != len(shape):
        found = [None] * len(shape)
    named: list[Token] = []
    for axis, (static, token) in enumerate(zip(shape, found, strict=True)):
        own = Symbol(x, axis, True) if static is None else static
        if isinstance(token, NewSize):
            token = new.setdefault(token, own)
        named.append(own if token is None or static is not None else token)
    return tuple(named)


def _own_elements(x: Value) -> Array:
    return _named_elements(x, None) if x.constant is None else x.constant.astype(object)


def _named_elements(x: Value, found: Array | None) -> Array:
    count = x.static_dim(0) if x.shape else 1
    tokens = [None] * count if found is None or found.size != count else found.flat
    named = (Symbol(x, i, False) if token is None else token for i, token in enumerate(tokens))
    return element_array(named, x.shape)
