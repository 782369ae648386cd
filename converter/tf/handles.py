"""What a TensorFlow edge may carry besides a tensor. These exist only while a graph is lowered."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sparsejit.converter import remedies
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Refused, Unsupported

NOT_A_TENSOR = "malformed node: it has a resource or a variant in place of a tensor"


class Handle:
    """A resource or a variant. One that holds tensors lists them, to pass through control flow."""

    def parts(self) -> list[Value]:
        return []

    def with_parts(self, parts: Sequence[Value]) -> Handle:
        return self

    def like(self, other: Any) -> Handle:
        """The same handle, with parts that can merge with those of `other` without losing rank."""
        return self


@dataclass(eq=False)
class Stored(Handle):
    """A tensor of the checkpoint. Most are never needed, so it is read on first use."""

    read: Callable[[], Value]


@dataclass(eq=False)
class Resource(Handle):
    """State that is set while the model loads, and only read afterwards."""

    name: str
    contents: Any = None  # Refused, if setting it was

    def get(self) -> Any:
        if self.contents is None:
            raise Unsupported(f"'{self.name}' {remedies.UNSET}")
        return dereference(self.contents)


@dataclass(eq=False)
class Variable(Resource):
    is_ref: bool = False  # TensorFlow 1: any op may take the variable itself for its value


def dereference(operand: Any) -> Any:
    """The tensor behind an operand that stands for one."""
    if isinstance(operand, Variable) and operand.is_ref:
        return operand.get()
    return operand.read() if isinstance(operand, Stored) else operand


def as_tensor(operand: Any) -> Value:
    """`dereference`, for an operand that has to stand for a tensor."""
    value = dereference(operand)
    if isinstance(value, Refused):
        raise Unsupported(f"it depends on {value.error({})}")
    if not isinstance(value, Value):
        raise Unsupported(NOT_A_TENSOR)
    return value


def same_kind(a: Any, b: Any) -> bool:
    """Whether they are handles that `like` can prepare for each other."""
    return isinstance(a, Handle) and type(a) is type(b)


def interchangeable(a: Any, b: Any) -> bool:
    """Whether control flow can give one result or the other, by choosing among their tensors."""
    if type(a) is not type(b) or isinstance(a, Refused):
        return False
    return a is b or 0 < len(flatten([a])) == len(flatten([b]))


def is_same(a: Value, b: Value) -> bool:
    """Whether two tensors are one, or are equal flags or sizes."""
    if a is b or a.constant is None or b.constant is None:
        return a is b
    return a.type == b.type and a.dtype.kind in "bi" and bool((a.constant == b.constant).all())


def flatten(results: Sequence[Value | Handle | Refused]) -> list[Value]:
    """The tensors in a list of results."""
    nested = (
        [r] if isinstance(r, Value) else r.parts() if isinstance(r, Handle) else [] for r in results
    )
    return [part for parts in nested for part in parts]


def unflatten(like: Sequence[Any], values: Sequence[Value]) -> list[Any]:
    """The results `like`, holding these tensors instead."""
    rest: Iterator[Value] = iter(values)

    def rebuilt(result: Any) -> Any:
        if isinstance(result, Handle):
            return result.with_parts([next(rest) for _ in result.parts()])
        return next(rest) if isinstance(result, Value) else result

    return [rebuilt(result) for result in like]
