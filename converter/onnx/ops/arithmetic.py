"""Elementwise arithmetic, logic and casts."""

import functools
from collections.abc import Callable

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import choose, wide
from sparsejit.converter.onnx.registry import lowers
from sparsejit.converter.onnx.tensors import dtype_of

_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": ir.absolute,
    "Acos": ir.acos,
    "Acosh": ir.acosh,
    "Asin": ir.asin,
    "Asinh": ir.asinh,
    "Atan": ir.atan,
    "Atanh": ir.atanh,
    "BitwiseNot": ir.not_,
    "Ceil": ir.ceil,
    "Cos": ir.cos,
    "Cosh": ir.cosh,
    "Erf": ir.erf,
    "Exp": ir.exp,
    "Expm1": ir.expm1,
    "Floor": ir.floor,
    "IsNaN": ir.is_nan,
    "Log1p": ir.log1p,
    "Neg": ir.negative,
    "Not": ir.not_,
    "Reciprocal": lambda x: 1 / x,
    "Round": ir.rint,
    "Sigmoid": ir.sigmoid,
    "Sign": ir.sign,
    "Sin": ir.sin,
    "Sinh": ir.sinh,
    "Sqrt": ir.sqrt,
    "Tan": ir.tan,
    "Tanh": ir.tanh,
}
# Max, Min and Sum take any number of operands. The schema holds the others to two.
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": ir.add,
    "And": ir.and_,
    "BitwiseAnd": ir.and_,
    "BitwiseOr": ir.or_,
    "BitwiseXor": ir.xor,
    "Div": ir.divide,
    "Equal": ir.equal,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "Less": ir.less,
    "LessOrEqual": ir.less_equal,
    "Max": ir.maximum,
    "Min": ir.minimum,
    "Mul": ir.multiply,
    "Or": ir.or_,
    "Sub": ir.subtract,
    "Sum": ir.add,
    "Xor": ir.xor,
}
# These steer only conversions to the 8-bit floats, which are refused.
_FLOAT8_ATTRIBUTES = ["saturate", "round_mode"]
_FRACTION = rb"^(\s*[+-]?\d+)\.\d*\s*$"


def _unary(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x)


def _folding(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda *operands: functools.reduce(function, operands)


for _op, _one in _UNARY.items():
    lowers(_op)(_unary(_one))
for _op, _two in _BINARY.items():
    lowers(_op)(_folding(_two))


@lowers("Mean")
def mean(*operands: Value) -> Value:
    return ir.cast(functools.reduce(ir.add, map(wide, operands)) / len(operands), operands[0].dtype)


@lowers("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return choose("fmod", fmod, {0: ir.floor_mod, 1: ir.truncate_mod})(a, b)


@lowers("Pow")
def power(base: Value, exponent: Value) -> Value:
    """The result has the base's type, whatever the exponent's."""
    if exponent.shape == () and exponent.constant is not None and exponent.constant.item() == 2:
        return base * base
    if ir.is_integer(base.dtype) and ir.is_integer(exponent.dtype):
        # A negative power of an integer is a fraction that rounds to 0, except for 1 and -1.
        count = ir.int64(exponent)
        whole = ir.power(ir.int64(base), ir.select(count < 0, count % 2, count))
        kept = (count >= 0) | ir.equal(ir.absolute(base), 1)
        return ir.cast(ir.select(kept, whole, 0), base.dtype)
    if base.dtype == exponent.dtype:
        return ir.power(base, exponent)
    exact = ir.is_integer(base.dtype) or ir.FLOAT64 in (base.dtype, exponent.dtype)
    dtype = ir.FLOAT64 if exact else ir.FLOAT32
    return ir.cast(ir.power(ir.cast(base, dtype), ir.cast(exponent, dtype)), base.dtype)


@lowers("BitShift")
def bit_shift(x: Value, count: Value, *, direction: str) -> Value:
    return choose("direction", direction, {"LEFT": ir.shift_left, "RIGHT": ir.shift_right})(
        x, count
    )


@lowers("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return ir.is_inf(x)
    return ir.is_inf(x) & ir.select(x < 0, bool(detect_negative), bool(detect_positive))


@lowers("Where")
def where(condition: Value, on_true: Value, on_false: Value) -> Value:
    return ir.select(condition, on_true, on_false)


@lowers("Clip")
def clip_by_attributes(x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    lowest, highest = map(float, ir.finite_range(ir.FLOAT32))
    with np.errstate(over="ignore"):  # in float16 the defaults are infinite
        return ir.clip(x, lowest if min is None else min, highest if max is None else max)


@lowers("Clip", since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """A bound that is left out is the type's last finite number, so it clips an infinity."""
    finite = ir.finite_range(x.dtype) if ir.is_float(x.dtype) else (None, None)
    for limit, given, default in zip((ir.maximum, ir.minimum), (low, high), finite, strict=True):
        bound = default if given is None else ir.scalar(given)
        x = x if bound is None else limit(x, bound)
    return x


@lowers("Cast", ignore=_FLOAT8_ATTRIBUTES)
def cast(x: Value, *, to: int) -> Value:
    return _convert(x, dtype_of(to))


@lowers("CastLike", ignore=_FLOAT8_ATTRIBUTES)
def cast_like(x: Value, target: Value) -> Value:
    return _convert(x, target.dtype)


def _convert(x: Value, dtype: np.dtype) -> Value:
    if x.dtype == dtype or ir.STRING not in (x.dtype, dtype):
        return ir.cast(x, dtype)
    if x.dtype == ir.STRING:
        via = ir.FLOAT64 if ir.is_float(dtype) else np.dtype("u8" if dtype.kind == "u" else "i8")
        if not ir.is_float(dtype):  # "100.5" is 100
            x = ir.text.regex_replace(x, pattern=_FRACTION, rewrite=rb"\1", replace_all=False)
        return ir.cast(ir.text.to_number(x, dtype=via), dtype)
    if not ir.is_float(x.dtype):
        return ir.text.to_string(ir.int64(x) if x.dtype == ir.BOOL else x)
    # The standard leaves the digits open. These are onnxruntime's.
    digits = ir.text.to_string(wide(x), notation="g", precision=8)
    infinite = ir.select(x < 0, b"-INF", b"INF")
    return ir.select(ir.is_nan(x), b"NaN", ir.select(ir.is_inf(x), infinite, digits))


@lowers("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = dtype_of(to)
    if dtype.itemsize != x.dtype.itemsize or ir.STRING in (x.dtype, dtype):
        raise Unsupported(f"{ir.dtype_name(x.dtype)} cannot be read as {ir.dtype_name(dtype)}")
    byte = np.dtype(np.uint8)
    x = ir.cast(x, byte) if x.dtype == ir.BOOL else x
    return ir.to_bool(x) if dtype == ir.BOOL else ir.bitcast(x, dtype=dtype)
