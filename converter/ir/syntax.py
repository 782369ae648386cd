"""What Python's own syntax means on Values and Graphs.

Ops are written in terms of Values, so a Value cannot import the ops behind `x + 1` or `x[0]`. Its
class declares those methods, and this module, which comes after both, supplies them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparsejit.converter.ir import compose
from sparsejit.converter.ir.builder import as_value
from sparsejit.converter.ir.graph import Graph, Value
from sparsejit.converter.ir.op import Op
from sparsejit.converter.ir.ops import elementwise
from sparsejit.converter.ir.printing import format_graph


def _direct(op: Op) -> Callable[..., Any]:
    return lambda *operands: op(*operands)


def _reflected(op: Op) -> Callable[..., Any]:
    return lambda right, left: op(left, right)


_VALUE_METHODS = {
    "__add__": _direct(elementwise.add),
    "__radd__": _reflected(elementwise.add),
    "__sub__": _direct(elementwise.subtract),
    "__rsub__": _reflected(elementwise.subtract),
    "__mul__": _direct(elementwise.multiply),
    "__rmul__": _reflected(elementwise.multiply),
    "__truediv__": _direct(elementwise.divide),
    "__rtruediv__": _reflected(elementwise.divide),
    "__floordiv__": _direct(elementwise.floor_divide),
    "__rfloordiv__": _reflected(elementwise.floor_divide),
    "__mod__": _direct(elementwise.floor_mod),
    "__rmod__": _reflected(elementwise.floor_mod),
    "__lt__": _direct(elementwise.less),
    "__gt__": _reflected(elementwise.less),
    "__le__": _direct(elementwise.less_equal),
    "__ge__": _reflected(elementwise.less_equal),
    "__and__": _direct(elementwise.and_),
    "__or__": _direct(elementwise.or_),
    "__xor__": _direct(elementwise.xor),
    "__neg__": _direct(elementwise.negative),
    "__invert__": _direct(elementwise.not_),
    "__getitem__": compose.subscript,
}

for _name, _method in _VALUE_METHODS.items():
    setattr(Value, _name, _method)
Graph.__str__ = format_graph  # type: ignore[method-assign, assignment]


@as_value.register(list)
@as_value.register(tuple)
def _(items: list[Any] | tuple[Any, ...], dtype: np.dtype | None = None) -> Value:
    """`[batch, 8]` is an int64 vector, if it holds any Value."""
    if any(isinstance(item, Value) for item in items):
        return compose.vector(*items)
    return as_value.dispatch(object)(items, dtype)
