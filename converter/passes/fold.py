"""Folding constants, and dropping nodes that change nothing."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from converter import ir
from converter.ir import Graph, Node, Value
from converter.passes.rewriting import made_by, rewrite


def fold(graph: Graph) -> Graph:
    return rewrite(graph, _rule)


def freeze(graph: Graph) -> Graph:
    """Turn weights into constants, so that work on weights alone is done once."""
    return rewrite(graph, replace=functools.cache(lambda value: ir.constant(value.data)))


def _rule(node: Node, operands: Sequence[Value]) -> Value | None:
    simplify = _SIMPLIFICATIONS.get(node.op)
    return simplify(*operands, **node.attrs) if simplify else None


def _reshape(x: Value, shape: Value) -> Value | None:
    source = made_by(shape, "shape")
    if source is not None and source.inputs[0] is x:
        return x
    target = shape.constant
    if target is None or x.shape is None or target.shape != (len(x.shape),):
        return None
    same = tuple(-1 if dim is None else dim for dim in x.shape) == tuple(target.tolist())
    return x if same and x.shape.count(None) <= 1 and 0 not in x.shape else None


def _cast(x: Value, *, dtype: Any) -> Value | None:
    if x.dtype == dtype:
        return x
    inner = made_by(x, "cast")
    if inner is None or not ir.is_integer(x.dtype) or not ir.is_integer(dtype):
        return None
    origin = inner.inputs[0]
    widened = origin.dtype.kind == x.dtype.kind and origin.dtype.itemsize <= x.dtype.itemsize
    return ir.cast(origin, dtype) if widened else None


def _ensure_shape(x: Value, *, shape: ir.Shape) -> Value | None:
    return x if shape is None or ir.common_shape(x.shape, shape) == shape else None


def _transpose(x: Value, *, perm: tuple[int, ...]) -> Value | None:
    inner = made_by(x, "transpose")
    if inner is not None:
        x, perm = inner.inputs[0], tuple(inner.attrs["perm"][axis] for axis in perm)
    if x.shape is not None and list(perm) == sorted(perm):
        return x
    return None if inner is None else ir.transpose(x, perm=perm)


def _concat(*pieces: Value, axis: int) -> Value | None:
    return pieces[0] if len(pieces) == 1 and pieces[0].shape else None


def _slice(x: Value, start: Value, stop: Value, *, axis: int, step: int) -> Value | None:
    if start.constant is None or stop.constant is None or step != 1 or x.shape is None:
        return None
    length = x.dim(axis)
    reaches_end = stop.constant.item() >= (ir.END if length is None else length)
    return x if start.constant.item() == 0 and reaches_end else None


def _not(x: Value) -> Value | None:
    inner = made_by(x, "not")
    return inner.inputs[0] if inner else None


_SIMPLIFICATIONS: dict[str, Callable[..., Value | None]] = {
    "reshape": _reshape,
    "cast": _cast,
    "ensure_shape": _ensure_shape,
    "transpose": _transpose,
    "concat": _concat,
    "slice": _slice,
    "not": _not,
}
