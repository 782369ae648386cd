"""Arithmetic, comparisons and logic. Integers never pass through a float."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.onnx.export.primitives import (
    FLOATS,
    NUMBERS,
    RULES,
    UINT64,
    WIDE,
    carried,
    dtypes,
    exports,
    pointwise,
    widened,
)

_MIN_MAX = (*dtypes("uint8 int8 uint32 uint64"), *WIDE)
_WHERE = (ir.STRING, *dtypes("uint8"), *WIDE)


def native(op_type: str, kernels: Sequence[np.dtype], *operands: Value, **attrs: Any) -> Value:
    return carried(kernels, functools.partial(pointwise, op_type, **attrs), *operands)


def _test(op_type: str, *operands: Value) -> Value:
    kernels = (ir.BOOL, ir.STRING, *NUMBERS)
    return pointwise(op_type, *(widened(x, kernels) for x in operands), dtype=ir.BOOL)


def _logic(op_type: str, *operands: Value) -> Value:
    return pointwise(op_type if operands[0].dtype == ir.BOOL else f"Bitwise{op_type}", *operands)


RULES.update(
    {
        "add": functools.partial(native, "Add", NUMBERS),
        "subtract": functools.partial(native, "Sub", NUMBERS),
        "multiply": functools.partial(native, "Mul", NUMBERS),
        "absolute": functools.partial(native, "Abs", NUMBERS),
        "sign": functools.partial(native, "Sign", NUMBERS),
        "maximum": functools.partial(native, "Max", _MIN_MAX),
        "minimum": functools.partial(native, "Min", _MIN_MAX),
        "negative": functools.partial(native, "Neg", WIDE),
        "floor": functools.partial(native, "Floor", FLOATS),
        "ceil": functools.partial(native, "Ceil", FLOATS),
        "rint": functools.partial(native, "Round", FLOATS),
        "equal": functools.partial(_test, "Equal"),
        "not_equal": lambda x, y: ~ir.equal(x, y),
        "less": functools.partial(_test, "Less"),
        "less_equal": functools.partial(_test, "LessOrEqual"),
        "is_nan": functools.partial(_test, "IsNaN"),
        "is_inf": functools.partial(_test, "IsInf"),
        "not": functools.partial(_logic, "Not"),
        "and": functools.partial(_logic, "And"),
        "or": functools.partial(_logic, "Or"),
        "xor": functools.partial(_logic, "Xor"),
    }
)


@exports("select")
def _select(condition: Value, on_true: Value, on_false: Value) -> Value:
    def where(a: Value, b: Value) -> Value:
        return pointwise("Where", condition, a, b, dtype=a.dtype)

    return carried(_WHERE, where, on_true, on_false)


def _is_positive(x: Value) -> bool:
    return x.constant is not None and bool((x.constant > 0).all())


def _require_each(ok: Value, x: Value, message: str) -> None:
    """A condition on the second operand of an op, which matters only if the first has elements."""
    if x.shape is None or not all(x.shape):
        ok = ok | ir.equal(ir.size(x), 0)
    ir.check(ok, message=message)


def _safe_divisor(x: Value, y: Value) -> Value:
    """`y` with 1 for 0 and for -1. The processor traps on both, the second for the lowest `x`."""
    if _is_positive(y):
        return y
    trap = ir.equal(y, 0)
    _require_each(~trap, x, "integer division by zero")
    return ir.select(trap | ir.equal(y, -1) if y.dtype.kind == "i" else trap, 1, y)


@exports("divide")
def _divide(x: Value, y: Value) -> Value:
    if ir.is_float(x.dtype):
        return native("Div", FLOATS, x, y)
    quotient = pointwise("Div", x, _safe_divisor(x, y))
    if x.dtype.kind == "u" or _is_positive(y):
        return quotient
    return ir.select(ir.equal(y, -1), -quotient, quotient)


def _against_sign(rest: Value, y: Value) -> Value:
    if _is_positive(y):
        return rest < 0
    return ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))


@exports("floor_divide")
def _floor_divide(x: Value, y: Value) -> Value:
    quotient = x / y
    return ir.select(_against_sign(x - quotient * y, y), quotient - 1, quotient)


@exports("truncate_mod")
def _truncate_mod(x: Value, y: Value) -> Value:
    return native("Mod", FLOATS, x, y, fmod=1) if ir.is_float(x.dtype) else x - x / y * y


@exports("floor_mod")
def _floor_mod(x: Value, y: Value) -> Value:
    if ir.is_integer(x.dtype):
        return pointwise("Mod", x, _safe_divisor(x, y))
    rest = ir.truncate_mod(x, y)
    return ir.select(_against_sign(rest, y), rest + y, rest)


@exports("power")
def _power(x: Value, y: Value) -> Value:
    """onnxruntime's integer Pow goes through a double, so integers are raised by squaring."""
    if ir.is_float(x.dtype):
        return native("Pow", FLOATS, x, y)
    _require_each(y >= 0, x, "an integer cannot be raised to a negative power")
    largest = ir.finite_range(y.dtype)[1] if y.constant is None else y.constant.max(initial=1)
    result = ir.constant(1, x.dtype)
    for bit in range(int(largest).bit_length()):
        result = ir.select(ir.equal(y & (1 << bit), 0), result, result * x)
        x = x * x
    return result


def _shift(direction: str, x: Value, count: Value) -> Value:
    """BitShift takes unsigned types only, and says nothing of counts past the width."""
    wide, steps = ir.cast(x, UINT64), ir.cast(count, UINT64)
    shifted = pointwise("BitShift", wide, ir.minimum(steps, 63), direction=direction)
    return ir.cast(ir.select(steps < 64, shifted, 0), x.dtype)


RULES["shift_left"] = functools.partial(_shift, "LEFT")


@exports("shift_right")
def _shift_right(x: Value, count: Value) -> Value:
    if x.dtype.kind == "u":
        return _shift("RIGHT", x, count)
    sign_bits = -ir.cast(x < 0, x.dtype)
    return _shift("RIGHT", x ^ sign_bits, count) ^ sign_bits
