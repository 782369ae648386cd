"""What rules are written in: ONNX nodes, and exact casts round onnxruntime's missing kernels."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import TensorType, Value
from sparsejit.converter.ir.ops.shapes import sizes_of
from sparsejit.converter.lowering import Unsupported

OPSETS = {"": 21, "ai.onnx.ml": 3}
IR_VERSION = 10

# Takes a node's operands and attributes, and gives the values to use in place of its results.
Rule = Callable[..., Value | Sequence[Value]]
RULES: dict[str, Rule] = {}
REFUSALS: dict[str, str] = {}

_Rule = TypeVar("_Rule", bound=Rule)


def exports(op: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES[op] = rule
        return rule

    return register


def refuse(reason: str, *ops: str) -> None:
    REFUSALS.update(dict.fromkeys(ops, reason))


# Stands for one ONNX node. It is no core op, and never outlives the rule that emits it.
ONNX_NODE = ir.Op("onnx", lambda *operands, results, **attrs: results)


def onnx_results(
    op_type: str, *operands: Any, results: Sequence[TensorType], **attrs: Any
) -> tuple[Value, ...]:
    values: tuple[Value, ...] = ONNX_NODE(*operands, op_type=op_type, results=results, **attrs)
    return values


def onnx_op(
    op_type: str,
    *operands: Any,
    dtype: np.dtype | None = None,
    shape: ir.Shape = None,
    **attrs: Any,
) -> Value:
    """An ONNX node with one result, by default of its first operand's dtype and of any shape."""
    result = TensorType(operands[0].dtype if dtype is None else dtype, shape)
    return onnx_results(op_type, *operands, results=[result], **attrs)[0]


def dtypes(names: str) -> tuple[np.dtype, ...]:
    """The types for which an op has kernels, narrowest first."""
    return tuple(ir.DTYPES[name] for name in names.split())


UINT64 = ir.DTYPES["uint64"]
FLOATS = dtypes("float32 float64")
WIDE = (*dtypes("int32 int64"), *FLOATS)
NUMBERS = (*dtypes("uint8 int8 uint16 int16 uint32 uint64"), *WIDE)


def carrier(dtype: np.dtype, kernels: Sequence[np.dtype]) -> np.dtype:
    """The first of `kernels` that holds every value of `dtype`.

    A uint64 may travel as the int64 of the same bits, which keeps all but its order.
    """
    if dtype in kernels:
        return dtype
    for kernel in kernels:
        same_kind = kernel != ir.STRING and ir.is_float(kernel) == ir.is_float(dtype)
        if same_kind and np.can_cast(dtype, kernel):
            return kernel
    if dtype == UINT64 and ir.INT64 in kernels:
        return ir.INT64
    raise Unsupported(f"onnxruntime has no kernel for {ir.dtype_name(dtype)}")


def widened(x: Value, kernels: Sequence[np.dtype]) -> Value:
    return ir.cast(x, carrier(x.dtype, kernels))


def carried(kernels: Sequence[np.dtype], function: Callable[..., Value], *operands: Value) -> Value:
    """`function` of operands of one dtype, computed in a type that has a kernel, and cast back."""
    return ir.cast(function(*(widened(x, kernels) for x in operands)), operands[0].dtype)


def in_order(
    kernels: Sequence[np.dtype], function: Callable[..., Value], *operands: Value
) -> Value:
    """`carried`, for a function that picks elements by comparing them."""
    result = function(*(order_key(x, kernels) for x in operands))
    dtype = operands[0].dtype
    return ir.cast(result + ir.BEFORE_START if _flipped(dtype, kernels) else result, dtype)


def order_key(x: Value, kernels: Sequence[np.dtype]) -> Value:
    """`widened`, keeping the order of a uint64 too."""
    wide = widened(x, kernels)
    return wide + ir.BEFORE_START if _flipped(x.dtype, kernels) else wide


def _flipped(dtype: np.dtype, kernels: Sequence[np.dtype]) -> bool:
    return dtype == UINT64 and UINT64 not in kernels


def pointwise(op_type: str, *operands: Value, dtype: np.dtype | None = None, **attrs: Any) -> Value:
    shape = ir.broadcast_shapes(*(x.shape for x in operands))
    return onnx_op(op_type, *operands, dtype=dtype, shape=shape, **attrs)


def take(x: Any, indices: Any, axis: int = 0) -> Value:
    """A bare Gather, for indices that are known to be good."""
    taken: Value = ir.gather(x, indices, axis=axis, out_of_range="wrap")
    return taken


def rank_of(x: Value) -> Value:
    return ir.dim(ir.shape(x), 0)


def axes_after(x: Value, axis: int) -> int:
    """How many axes follow this one. That needs no rank if it counts from the end."""
    return -1 - axis if axis < 0 else x.rank - 1 - axis


def with_trailing(x: Value, count: int) -> Value:
    """`x` with axes of size 1 at its end, so that it broadcasts against leading axes."""
    return ir.expand_dims(x, axes=range(-count, 0)) if count else x


def resized(x: Value, axis: int, length: Any) -> Value:
    """The shape of `x`, with another length on one axis."""
    dims = ir.shape(x)
    return ir.vector(dims[:axis], length, *([] if axis == -1 else [dims[axis + 1 :]]))


def by_position(move: Callable[[Value], Value], strings: Value) -> Value:
    """Move positions, then look strings up: onnxruntime loses those that it copies in blocks."""
    positions = ir.reshape(ir.iota(ir.size(strings)), ir.shape(strings))
    return take(ir.flatten(strings), move(positions))


def expanded(x: Value, dims: Any) -> Value:
    """A bare Expand, for a shape that is known to fit."""

    def expand(x: Value) -> Value:
        return onnx_op("Expand", x, dims, shape=sizes_of(ir.as_value(dims)))

    if x.dtype == ir.STRING:
        return by_position(expand, x)
    return carried((ir.BOOL, *NUMBERS), expand, x)


def require_same(message: str, a: Value, b: Value) -> None:
    """Fail unless two short vectors of sizes are equal."""
    known = a.known_elements(), b.known_elements()
    if known[0] is None or known[1] is None or len(known[0]) != len(known[1]):
        ir.check(ir.equal(ir.dim(a, 0), ir.dim(b, 0)), message=message)
    if a is not b:
        ir.check(ir.equal(a, b), message=message)
