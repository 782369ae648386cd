"""Arithmetic, comparisons, activations, selections and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.lists import TensorList
from sparsejit.converter.tf.ops.operands import (
    along,
    operand_behind,
    require_equal,
    require_same_shape,
    size_along,
)
from sparsejit.converter.tf.registry import lowers

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _is_finite(x: Value) -> Value:
    return ir.absolute(x) < math.inf


def _truncate_div(x: Value, y: Value) -> Value:
    quotient = x / y
    if ir.is_integer(x.dtype):
        return quotient
    return ir.select(quotient < 0, ir.ceil(quotient), ir.floor(quotient))


def _zero_where_zero(x: Value, result: Value) -> Value:
    return ir.select(ir.equal(x, 0), 0, result)


def _elu(x: Value) -> Value:
    # The unused side is kept finite, or the gradient would be NaN.
    return ir.select(x < 0, ir.expm1(ir.minimum(x, 0)), x)


def _selu(x: Value) -> Value:
    return ir.select(x < 0, _SELU_ALPHA * ir.expm1(ir.minimum(x, 0)), x) * _SELU_SCALE


def _softplus(x: Value) -> Value:
    larger = ir.maximum(x, 0)
    return larger + ir.log1p(ir.exp(ir.minimum(x, 0) - larger))


def _ndtri(p: Value) -> Value:
    """The normal quantile. Far in the lower tail, 2p - 1 has lost p, so Newton steps restore it."""
    wide = ir.cast(p, ir.FLOAT64)
    tail = ir.minimum(wide, 1 - wide)
    far = tail < 1e-6
    log_tail = ir.log(ir.select(far, tail, 1e-6))
    z = ir.sqrt(-log_tail - ir.log(-4 * math.pi * log_tail) / 2)
    for _ in range(3):
        log_reached = ir.log(ir.erfc(z) / 2)
        z += (log_reached - log_tail) * math.sqrt(math.pi) * ir.exp(log_reached + z * z)
    z = ir.select(far & (tail > 0), z, ir.erfinv(1 - 2 * tail))
    return ir.cast(ir.select(wide < 0.5, -z, z) * math.sqrt(2), p.dtype)


def _shift_count(count: Value) -> Value:
    return ir.clip(count, 0, 8 * count.dtype.itemsize - 1)


def _population_count(x: Value) -> Value:
    """Sums neighbouring bits, then pairs, then nibbles, then all the bytes."""
    ones = int.from_bytes(b"\1" * 8)
    bits = ir.cast(ir.cast(x, np.dtype(f"u{x.dtype.itemsize}")), np.dtype(np.uint64))
    for width, mask in ((1, 0x55), (2, 0x33), (4, 0x0F)):
        bits = (bits & mask * ones) + (ir.shift_right(bits, width) & mask * ones)
    return ir.cast(ir.shift_right(bits * ones, 56), np.dtype(np.uint8))


_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": ir.absolute,
    "Acos": ir.acos,
    "Acosh": ir.acosh,
    "Asin": ir.asin,
    "Asinh": ir.asinh,
    "Atan": ir.atan,
    "Atanh": ir.atanh,
    "Ceil": ir.ceil,
    "Cos": ir.cos,
    "Cosh": ir.cosh,
    "Digamma": lambda x: ir.select(ir.equal(x, 0), -math.inf, ir.digamma(x)),
    "Elu": _elu,
    "Erf": ir.erf,
    "Erfc": ir.erfc,
    "Erfinv": ir.erfinv,
    "Exp": ir.exp,
    "Expm1": ir.expm1,
    "Floor": ir.floor,
    "Inv": lambda x: 1 / x,
    "Invert": ir.not_,
    "IsFinite": _is_finite,
    "IsInf": ir.is_inf,
    "IsNan": ir.is_nan,
    "Lgamma": ir.lgamma,
    "Log": ir.log,
    "Log1p": ir.log1p,
    "LogicalNot": ir.not_,
    "Ndtri": _ndtri,
    "Neg": ir.negative,
    "PopulationCount": _population_count,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: ir.maximum(x, 0),
    "Relu6": lambda x: ir.clip(x, 0, 6),
    "Rint": ir.rint,
    "Round": lambda x: x if ir.is_integer(x.dtype) else ir.rint(x),
    "Rsqrt": ir.rsqrt,
    "Selu": _selu,
    "Sigmoid": ir.sigmoid,
    "Sign": ir.sign,
    "Sin": ir.sin,
    "Sinh": ir.sinh,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (ir.absolute(x) + 1),
    "Sqrt": ir.sqrt,
    "Square": lambda x: x * x,
    "Tan": ir.tan,
    "Tanh": ir.tanh,
}

_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Atan2": ir.atan2,
    "BitwiseAnd": ir.and_,
    "BitwiseOr": ir.or_,
    "BitwiseXor": ir.xor,
    "Div": ir.divide,
    "DivNoNan": ir.divide_no_nan,
    "FloorDiv": lambda x, y: x // y if ir.is_integer(x.dtype) else ir.floor(x / y),
    "FloorMod": ir.floor_mod,
    "Greater": lambda x, y: x > y,
    "GreaterEqual": lambda x, y: x >= y,
    "LeftShift": lambda x, y: ir.shift_left(x, _shift_count(y)),
    "Less": ir.less,
    "LessEqual": ir.less_equal,
    "LogicalAnd": ir.and_,
    "LogicalOr": ir.or_,
    "Maximum": ir.maximum,
    "Minimum": ir.minimum,
    "Mod": ir.truncate_mod,
    "Mul": ir.multiply,
    "MulNoNan": lambda x, y: _zero_where_zero(y, x * y),
    "Pow": ir.power,
    "RealDiv": ir.divide,
    "RightShift": lambda x, y: ir.shift_right(x, _shift_count(y)),
    "SquaredDifference": lambda x, y: _UNARY["Square"](x - y),
    "Sub": ir.subtract,
    "TruncateDiv": _truncate_div,
    "TruncateMod": ir.truncate_mod,
    "Xdivy": lambda x, y: _zero_where_zero(x, x / y),
    "Xlog1py": lambda x, y: _zero_where_zero(x, x * ir.log1p(y)),
    "Xlogy": lambda x, y: _zero_where_zero(x, x * ir.log(y)),
}

# The wrappers fix the number of operands, which a core op leaves open.
for _op, _unary in _UNARY.items():
    lowers(_op)((lambda function: lambda x: function(x))(_unary))
for _op, _binary in _BINARY.items():
    lowers(_op)((lambda function: lambda x, y: function(x, y))(_binary))


@lowers("Add", "AddV2")
def add(x: Value, y: Value) -> Value:
    if x.dtype != ir.STRING:
        return x + y
    if () not in (x.shape, y.shape):
        shape = ir.shape(ir.broadcast_to(False, ir.shape(x)) | ir.broadcast_to(False, ir.shape(y)))
        x, y = ir.broadcast_to(x, shape), ir.broadcast_to(y, shape)
    return ir.text.join(x, y, separator=b"")


@lowers("AddN")
@lowers("AccumulateNV2", ignore=["shape"])
def add_n(*terms: Any) -> Any:
    if isinstance(terms[0], TensorList):
        return functools.reduce(TensorList.plus, terms)
    require_same_shape("the terms", *terms)
    return functools.reduce(ir.add, terms)


@lowers("BiasAdd", "BiasAddV1")
def bias_add(x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    axis, bias = {"NHWC": -1, "NCHW": 1}[data_format], ir.with_rank(bias, 1)
    require_equal(size_along(x, axis), size_along(bias, 0), "{0} channels, but {1} biases")
    return x + (bias if axis == -1 else along(bias, axis, x.rank))


@lowers("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.2) -> Value:
    return ir.select(x > 0, x, x * float(np.float32(alpha)))


@lowers("ClipByValue")
def clip_by_value(x: Value, low: Value, high: Value) -> Value:
    require_same_shape("a tensor and its bounds", x, *(b for b in (low, high) if b.shape))
    # By comparison, so that a bound that is NaN clips nothing.
    capped = ir.select(high < x, high, x)
    return ir.select(capped < low, low, capped)


def _never_broadcast(x: Value, y: Value) -> bool:
    """Whether the static shapes clash. A clash that only a request shows is always an error."""
    pairs = zip((x.shape or ())[::-1], (y.shape or ())[::-1], strict=False)
    return any(len({a, b} - {1, None}) > 1 for a, b in pairs)


@lowers("Equal")
def equal(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    differ = not incompatible_shape_error and _never_broadcast(x, y)
    return ir.constant(False) if differ else ir.equal(x, y)


@lowers("NotEqual")
def not_equal(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    differ = not incompatible_shape_error and _never_broadcast(x, y)
    return ir.constant(True) if differ else ir.not_equal(x, y)


@lowers("ApproximateEqual")
def approximate_equal(x: Value, y: Value, *, tolerance: float = 1e-5) -> Value:
    require_same_shape("the operands", x, y)
    return ir.absolute(x - y) <= tolerance


@lowers("Select")
def select(condition: Value, on_true: Value, on_false: Value) -> Value:
    """The condition is a scalar, has the shape of the rest, or picks whole rows."""
    # A tensor that is masked with a filler shaped after it needs no check.
    is_masking = any(operand_behind(x, "broadcast_to") is not None for x in (on_true, on_false))
    if not is_masking:
        require_same_shape("the alternatives", on_true, on_false)
    ranked = on_false if on_true.shape is None else on_true
    if condition.rank == 1 and ranked.rank > 1:
        lengths = size_along(condition, 0), size_along(ranked, 0)
        require_equal(*lengths, message="{0} conditions, but {1} rows")
        condition = along(condition, 0, ranked.rank)
    elif condition.rank and not is_masking:
        require_same_shape("the condition and the alternatives", condition, ranked)
    return ir.select(condition, on_true, on_false)


@lowers("SelectV2")
def select_v2(condition: Value, on_true: Value, on_false: Value) -> Value:
    return ir.select(condition, on_true, on_false)


def real_dtype(dtype: Any) -> np.dtype:
    if not isinstance(dtype, np.dtype) or dtype not in ir.DTYPES.values():
        raise Unsupported(f"tensors of type {dtype}")
    return dtype


@lowers("Cast", ignore=["SrcT"])
def cast(x: Value, *, DstT: Any, Truncate: bool = False) -> Value:
    dtype = real_dtype(DstT)
    if Truncate and ir.is_float(x.dtype) and ir.is_float(dtype):
        x = _without_low_bits(x, mantissa_bits(x.dtype) - mantissa_bits(dtype))
    return ir.cast(x, dtype)


def mantissa_bits(dtype: np.dtype) -> int:
    return 7 if dtype == ir.BFLOAT16 else int(np.finfo(dtype).nmant)


def _without_low_bits(x: Value, count: int) -> Value:
    if count <= 0 or x.dtype.itemsize == 2:
        return x
    bits = ir.bitcast(x, dtype=np.dtype(f"i{x.dtype.itemsize}"))
    return ir.select(ir.is_nan(x), x, ir.bitcast(bits & -(1 << count), dtype=x.dtype))


@lowers("Bitcast")
def bitcast(x: Value, *, type: Any) -> Value:
    if real_dtype(type) in (ir.BOOL, ir.STRING):
        raise Unsupported(f"a bitcast to {ir.dtype_name(type)}")
    return x if x.dtype == type else ir.bitcast(x, dtype=type)


@lowers("CheckNumerics", "CheckNumericsV2")
def check_numerics(x: Value, *, message: str = "") -> Value:
    ir.check(_is_finite(x), x, message=f"{message}: the tensor holds {{0}} at {{position}}")
    return x


@lowers("GuaranteeConst")
@lowers("Print", ignore=["U", "message", "first_n", "summarize"])
def pass_through(x: Value, *shown: Value) -> Value:
    """Nothing is printed."""
    return x
