"""Which sizes of a graph are the same size, whatever the request.

Each dimension, and each element of a small integer tensor, is traced back to an int or to the
place where it first appears. All of it holds only of requests that raise no error.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir import Node, Value
from sparsejit.converter.ir.graph import MAX_RANK


class Symbol(NamedTuple):
    """The length of an axis of `value`, or else one of its elements, in row-major order."""

    value: Value
    position: int
    is_length: bool


Token = int | Symbol
Dims = tuple[Token | None, ...]

_LIKE_FIRST = {"cast", "softmax", "cumulative", "scatter_nd", "ensure_shape", "string_hash"}
_LIKE_LAST = {"search_sorted", "string_index", "gather_elements", "to_string", "to_number"}
_SIZE_DTYPES = (ir.INT32, ir.INT64)


class Symbols:
    """Ask about values in the order of the graph, so that no question recurses far."""

    def __init__(self) -> None:
        self._dims: dict[Value, tuple[Token, ...] | None] = {}
        self._elements: dict[Value, ir.Array | None] = {}
        self._features: dict[Node, list[tuple[ir.records.Feature, int]]] = {}

    def visit(self, values: Sequence[Value]) -> None:
        for value in values:
            self.dims(value)
            self.elements(value)

    def dims(self, x: Value) -> tuple[Token, ...] | None:
        if x.shape is None or None not in x.shape:
            return x.shape  # type: ignore[return-value]
        if x not in self._dims:
            found = self._derive(x.producer, x.index) if x.producer else None
            if found is None or len(found) != len(x.shape):
                found = (None,) * len(x.shape)
            self._dims[x] = tuple(
                static if static is not None else Symbol(x, axis, True) if token is None else token
                for axis, (static, token) in enumerate(zip(x.shape, found, strict=True))
            )
        return self._dims[x]

    def length(self, x: Value) -> Token | None:
        dims = self.dims(x)
        return dims[0] if dims else None

    def elements(self, x: Value) -> ir.Array | None:
        """An object array of tokens, for a scalar or a short vector of integers."""
        if x.dtype not in _SIZE_DTYPES or x.shape is None or len(x.shape) > 1:
            return None
        count = ir.product(x.shape)
        if count is None or count > MAX_RANK:
            return None
        if x not in self._elements:
            found = x.constant if x.producer is None else self._compute(x.producer, x)
            if found is None or np.size(found) != count:
                found = _array([Symbol(x, i, False) for i in range(count)])
            self._elements[x] = np.asarray(found).astype(object).reshape(x.shape)  # type: ignore[arg-type]
        return self._elements[x]

    def tokens(self, x: Value) -> tuple[Token, ...] | None:
        elements = self.elements(x)
        return None if elements is None else tuple(elements.flat)

    def _compute(self, node: Node, result: Value) -> Any:
        op, first = ir.OPS[node.op], node.inputs[0] if node.inputs else None
        if node.op == "sparse_reshape":
            return self._resolved(self.tokens(node.inputs[1]), self.tokens(node.inputs[2]))
        if node.op == "parse_records" and first is not None and first.shape == (None,):
            feature, part = self._feature_of(result)
            rest = [Symbol(result, i, False) for i in range(1, result.dim(0) or 0)]
            is_shape = feature.layout == "sparse" and part == 2
            return _array([self.length(first), *rest]) if is_shape else None
        if first is None or len(node.outputs) != 1:
            return None
        if node.op == "shape":
            dims = self.dims(first)
            return None if dims is None else _array(dims)
        tokens = self.tokens(first)
        if node.op == "cast" and tokens is not None:
            # TensorFlow itself refuses a length that does not fit an int32.
            fits = (result.dtype == ir.INT64 or _fits_int32(token) for token in tokens)
            return _array(
                [
                    t if fit else Symbol(result, i, False)
                    for i, (t, fit) in enumerate(zip(tokens, fits, strict=True))
                ]
            )
        if node.op == "reduce" and tokens is not None:
            kept = [t for t in tokens if t != 1 or node.attrs["kind"] != "prod"] or [1]
            return _array(kept) if tokens and len(kept) == 1 else None
        if node.op not in ("concat", "gather", "slice", "reshape", "expand_dims", "squeeze"):
            return None
        moved = len(node.inputs) if node.op == "concat" else 1
        operands = [
            *map(self.elements, node.inputs[:moved]),
            *(x.constant for x in node.inputs[moved:]),
        ]
        if any(x is None for x in operands) or node.attrs.get("out_of_range") == "zero":
            return None
        assert op.evaluate
        try:
            picked = op.evaluate(*(_numbered(operands[:moved])), *operands[moved:], **node.attrs)
        except InputError:
            return None
        pool = [token for x in operands[:moved] for token in x.flat]  # type: ignore[union-attr]
        return _array([pool[i] for i in np.ravel(picked)])

    def _resolved(self, old: Sequence[Token] | None, new: Sequence[Token] | None) -> Any:
        """The target of a reshape, with its -1 filled in, as far as that can be told."""
        if old is None or new is None:
            return None
        rest = [token for token in old if token != 1]
        for token in new:
            if token in rest:
                rest.remove(token)
            elif token not in (1, -1):
                return _array(new) if _are_sizes(new) else None
        if len(rest) > (-1 in new):
            return None
        return _array([(rest or [1])[0] if token == -1 else token for token in new])

    def _derive(self, node: Node, index: int) -> Dims | None:
        op, attrs = node.op, node.attrs
        if node.subgraphs or not node.inputs:
            return None
        operands = [self.dims(x) for x in node.inputs]
        x = operands[0]
        if op in ir.ELEMENTWISE or op == "select":
            return _broadcast(operands)
        if op in _LIKE_FIRST or op in _LIKE_LAST:
            return operands[0 if op in _LIKE_FIRST else -1]
        if op in ("broadcast_to", "sparse_to_dense", "iota"):
            return self.tokens(node.inputs[-1])
        if op == "reshape":
            target = self.tokens(node.inputs[1])
            found = self._resolved(x, target)
            return tuple(found.flat) if found is not None else None
        if op == "sparse_fill_empty_rows" and index:
            shared = self.dims(node.outputs[0])
            return [shared and shared[:1], self.tokens(node.inputs[3]), x and x[:1]][index - 1]
        if x is None:
            return None
        if op == "parse_records":
            feature, part = self._feature_of(node.outputs[index])
            if feature.layout == "sparse":
                return (self.length(node.outputs[index - 1]),) if part == 1 else None
            dense = feature.layout != "ragged" and len(x) == 1
            return (*x, *[None] * (node.outputs[index].rank - 1)) if dense else None
        if op == "cross" and index == 1 and not attrs["ragged"]:
            return (self.length(node.outputs[0]),)
        if op == "embedding_bag":
            return (*(self.tokens(node.inputs[3]) or [None]), *x[1:])
        if op in ("sparse_reshape", "sparse_reorder", "unique") and (op, index) != ("unique", 0):
            return (*x[:1], *[None] * (node.outputs[index].rank - 1))
        if op == "tile":
            times = self.tokens(node.inputs[1]) or ()
            return tuple(
                d if n == 1 else n if d == 1 else None for d, n in zip(x, times, strict=False)
            )
        if op == "transpose":
            return tuple(x[axis] for axis in attrs["perm"])
        if op == "expand_dims":
            new, old = {axis % node.outputs[0].rank for axis in attrs["axes"]}, iter(x)
            return tuple(1 if axis in new else next(old) for axis in range(node.outputs[0].rank))
        if op in ("squeeze", "reduce", "arg_reduce") and x:
            axes = (attrs["axis"],) if op == "arg_reduce" else attrs["axes"]
            gone = range(len(x)) if axes is None else {axis % len(x) for axis in axes}
            kept = attrs.get("keepdims")
            return tuple(1 if i in gone else d for i, d in enumerate(x) if kept or i not in gone)
        if op in ("concat", "slice") and x:
            return ir.with_dim(x, attrs["axis"], None)  # type: ignore[arg-type]
        other = operands[-1]
        if op == "gather" and other is not None:
            axis = attrs["axis"] % len(x)
            return (*x[:axis], *other[attrs["batch_dims"] :], *x[axis + 1 :])
        if op == "gather_nd" and other:
            return (*other[:-1], *x[len(x) - (node.outputs[0].rank - len(other) + 1) :])
        if op == "matmul" and other is not None and len(other) == 2:
            return (*x[:-2], x[-1 if attrs["transpose_a"] else -2], None)
        return None

    def _feature_of(self, parsed: Value) -> tuple[ir.records.Feature, int]:
        assert parsed.producer is not None
        if parsed.producer not in self._features:
            self._features[parsed.producer] = ir.records.origins(parsed.producer)
        return self._features[parsed.producer][parsed.index]

    def materialize(self, token: Token) -> Value:
        """The token as an int64 scalar, computed from where it first appears."""
        if not isinstance(token, Symbol):
            return ir.constant(token)
        if token.is_length:
            return ir.dim(token.value, token.position)
        return ir.int64(token.value[token.position] if token.value.shape else token.value)


def _array(tokens: Sequence[Token | None]) -> ir.Array:
    array = np.empty(len(tokens), object)
    for i, token in enumerate(tokens):
        array[i] = token
    return array


def _numbered(arrays: Sequence[Any]) -> list[ir.Array]:
    """Stand-ins that number the elements, since NumPy would take a Symbol for a sequence."""
    starts = np.cumsum([0, *(x.size for x in arrays)])
    return [
        np.arange(start, start + x.size).reshape(x.shape)
        for start, x in zip(starts, arrays, strict=False)
    ]


def _are_sizes(tokens: Sequence[Token]) -> bool:
    return all(t.is_length if isinstance(t, Symbol) else 0 <= t < 1 << 31 for t in tokens)


def _fits_int32(token: Token) -> bool:
    if isinstance(token, Symbol):
        return token.is_length or token.value.dtype == ir.INT32
    return -(1 << 31) <= token < 1 << 31


def _broadcast(operands: Sequence[Sequence[Token] | None]) -> Dims | None:
    known = [dims for dims in operands if dims is not None]
    columns = [
        {dims[axis] for dims in known if len(dims) >= -axis} - {1}
        for axis in range(-max(map(len, known), default=0), 0)
    ]
    return tuple(next(iter(column)) if len(column) == 1 else None for column in columns)
