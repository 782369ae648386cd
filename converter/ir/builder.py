"""Declaring core ops, and emitting them into the graph under construction."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from sparsejit.converter import limits
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir.graph import MAX_RANK, Graph, Node, Source, Value
from sparsejit.converter.ir.types import (
    DTYPES,
    STRING,
    Array,
    TensorType,
    is_float,
    is_integer,
    product,
)

# Folding may make a constant this much larger than its operands, in elements.
FOLD_GROWTH = 4096

ALL = slice(None)
FIRST = slice(1)

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(eq=False)
class Op:
    """A core op. Calling it emits a node: operands by position, attributes by keyword.

    The call returns a Value, or a tuple of them where `infer` returns a tuple of types.
    """

    name: str
    infer: Callable[..., TensorType | tuple[TensorType, ...]]
    # Operands whose elements it only moves. These may be strings, or partly known integers.
    moves: slice | None = None
    # Python numbers among these operands take the dtype of the others.
    same_dtype: slice | None = None
    effect: bool = False  # runs even if nothing uses its results
    pure: bool = True  # the same operands give the same results
    evaluate: Callable[..., Any] | None = None  # in NumPy: the definition of what it does

    def evaluator(self, function: _Function) -> _Function:
        self.evaluate = function
        return function

    def __call__(self, *operands: Any, **attrs: Any) -> Any:
        like = None
        typed = range(len(operands))[self.same_dtype] if self.same_dtype else range(0)
        if typed:
            like = next((operands[i].dtype for i in typed if isinstance(operands[i], Value)), None)
        inputs = tuple(as_value(x, like if i in typed else None) for i, x in enumerate(operands))
        attrs = {**(self.infer.__kwdefaults__ or {}), **{k: _plain(v) for k, v in attrs.items()}}
        types = self.infer(*inputs, **attrs)
        if isinstance(types, TensorType):
            return current().emit(self, inputs, attrs, (types,))[0]
        return current().emit(self, inputs, attrs, types)


OPS: dict[str, Op] = {}


def core_op(name: str | None = None, **traits: Any) -> Callable[[Callable[..., Any]], Op]:
    """Declare a core op by the function that gives its result types."""

    def declare(infer: Callable[..., Any]) -> Op:
        op = Op(name or infer.__name__, infer, **traits)
        OPS[op.name] = op
        return op

    return declare


def _plain(attr: Any) -> Any:
    """Attributes are compared, hashed and stored, so they hold no lists and no NumPy scalars."""
    if isinstance(attr, list | tuple | range):
        return tuple(_plain(item) for item in attr)
    return attr.item() if isinstance(attr, np.generic) else attr


def constant(data: Any, dtype: np.dtype | type | None = None) -> Value:
    """A constant. Python integers become int64 and Python floats float32, unless told."""
    if dtype is None and not isinstance(data, np.ndarray | np.generic):
        probe = np.asarray(data)
        dtype = {"S": STRING, "f": np.float32 if probe.size else np.int64}.get(probe.dtype.kind)
    array = np.asarray(data, dtype)
    if array.dtype not in DTYPES.values():
        raise ModelError(f"tensors of type {array.dtype} are not supported")
    return Value(TensorType(array.dtype, array.shape), array)


def weight(data: Array, name: str) -> Value:
    """A trained tensor. Only floats can be trained further; the rest are plain constants."""
    value = constant(data)
    value.weight_name = name if is_float(value.dtype) else None
    return value


def as_value(operand: Any, dtype: np.dtype | None = None) -> Value:
    """A Value as it is; a list that holds scalar Values, stacked; anything else as a constant."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, list | tuple) and any(isinstance(item, Value) for item in operand):
        from sparsejit.converter.ir.compose import vector

        return vector(*operand)
    if dtype is not None and not is_float(dtype) and isinstance(operand, float):
        raise ModelError(f"a fraction cannot be combined with a tensor of type {dtype}")
    return constant(operand, None if isinstance(operand, np.ndarray) else dtype)


@dataclass(eq=False)
class Builder:
    """Collects nodes, and folds those whose results are already known."""

    source: Source = field(default_factory=Source)  # stamped on what is emitted
    fold_growth: float = FOLD_GROWTH
    depth: int = 0
    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    def input(self, type: TensorType) -> Value:
        self.inputs.append(Value(type))
        return self.inputs[-1]

    def finish(self, outputs: Sequence[Value]) -> Graph:
        return Graph(self.inputs, self.nodes, list(outputs))

    def nested(self) -> Builder:
        if self.depth >= limits.max_nesting():
            raise ModelError(
                f"branches and loops nest over {self.depth} deep (see SPARSEJIT_MAX_NESTING)"
            )
        return Builder(self.source, depth=self.depth + 1)

    @contextlib.contextmanager
    def active(self) -> Iterator[Builder]:
        """Make this the builder that core ops emit into."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def emit(
        self,
        op: Op,
        inputs: tuple[Value, ...],
        attrs: dict[str, Any],
        types: tuple[TensorType, ...],
    ) -> tuple[Value, ...]:
        folded = self._fold(op, inputs, attrs, types)
        if folded is not None:
            return folded
        outputs = tuple(Value(type) for type in types)
        if len(outputs) == 1 and is_integer(outputs[0].dtype):
            partial = outputs[0].partial = _partial_result(op, inputs, attrs, types[0])
            if partial is not None and None not in partial.ravel().tolist():
                return (constant(partial.astype(types[0].dtype)),)
        self.nodes.append(Node(op.name, inputs, attrs, outputs, self.source))
        return outputs

    def _fold(
        self,
        op: Op,
        inputs: tuple[Value, ...],
        attrs: dict[str, Any],
        types: tuple[TensorType, ...],
    ) -> tuple[Value, ...] | None:
        if op.evaluate is None or not op.pure or any(x.constant is None for x in inputs):
            return None
        operands = [x.static() for x in inputs]
        budget = self.fold_growth + max((operand.size for operand in operands), default=0)
        if any(t.shape is not None and (product(t.shape) or 0) > budget for t in types):
            return None
        try:
            with np.errstate(all="ignore"):
                results = op.evaluate(*operands, **attrs)
        except InputError:
            return None  # the node stays, and raises if it is ever reached
        results = results if isinstance(results, tuple) else (results,)
        return tuple(constant(r, t.dtype) for r, t in zip(results, types, strict=True))


def _partial_result(
    op: Op, inputs: tuple[Value, ...], attrs: dict[str, Any], type: TensorType
) -> Array | None:
    """The known elements of a result, so that `reshape(x, [batch, 8])` keeps its 8."""
    if op.name == "shape":
        return None if inputs[0].shape is None else np.array(inputs[0].shape, object)
    if op.name == "cast":
        known = inputs[0].partial
        limit = np.iinfo(type.dtype)
        exact = known is not None and all(limit.min <= (e or 0) <= limit.max for e in known.flat)
        return known if exact else None
    size = None if type.shape is None else product(type.shape)
    if op.moves is None or op.evaluate is None or size is None or size > 2 * MAX_RANK:
        return None
    moved = range(len(inputs))[op.moves]
    operands = [_elements(x) if i in moved else x.constant for i, x in enumerate(inputs)]
    if any(operand is None for operand in operands) or attrs.get("out_of_range") == "zero":
        return None
    try:
        result = np.asarray(op.evaluate(*operands, **attrs), object)
    except InputError:
        return None
    return result if any(e is not None for e in result.flat) else None


def _elements(value: Value) -> Array | None:
    size = None if value.shape is None else product(value.shape)
    if size is None or size > 2 * MAX_RANK:
        return None
    if value.constant is not None:
        return value.constant.astype(object)
    return (
        np.empty([d or 0 for d in value.dims], object) if value.partial is None else value.partial
    )


_current: contextvars.ContextVar[Builder] = contextvars.ContextVar("builder")


def current() -> Builder:
    return _current.get()
