"""Ops that work element by element, with NumPy's broadcasting and no implicit conversion."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsejit.converter import limits
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir.graph import Value
from sparsejit.converter.ir.op import ALL, Op, core_op
from sparsejit.converter.ir.sizes.rules import (
    broadcast_dims,
    each,
    each_division,
    each_logical,
)
from sparsejit.converter.ir.types import (
    BOOL,
    DTYPES,
    FLOAT32,
    FLOAT64,
    INT32,
    STRING,
    Array,
    TensorType,
    broadcast_shapes,
    dtype_name,
    is_float,
    is_integer,
)

ELEMENTWISE: dict[str, Op] = {}


def shared_dtype(op: str, *operands: Value, kinds: str = "bifs") -> np.dtype:
    """The one dtype of the operands, which must be of these kinds: bool, int, float, string."""
    dtype = operands[0].dtype
    if any(operand.dtype != dtype for operand in operands):
        names = " and ".join(dtype_name(operand.dtype) for operand in operands)
        raise ModelError(f"{op} needs operands of one type, not {names}")
    kind = "f" if is_float(dtype) else {"b": "b", "i": "i", "u": "i", "O": "s"}.get(dtype.kind, "?")
    if kind not in kinds:
        raise ModelError(f"{op} does not take tensors of type {dtype_name(dtype)}")
    return dtype


def _check_broadcast(operands: tuple[Array, ...]) -> None:
    shapes = {operand.shape for operand in operands} - {()}
    if len(shapes) > 1:
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            listed = " and ".join(str(list(operand.shape)) for operand in operands)
            raise InputError(f"shapes {listed} cannot be broadcast together") from None
        limits.check_allocation(shape, operands[-1].itemsize)


def _row(name: str, function: Callable[..., Any], kinds: str, result: np.dtype | None = None) -> Op:
    arity = function.nin if isinstance(function, np.ufunc) else function.__code__.co_argcount

    def infer(*operands: Value) -> TensorType:
        if len(operands) != arity:  # NumPy would write its result into one too many
            raise ModelError(f"{name} is given {len(operands)} operands, not {arity}")
        dtype = shared_dtype(name, *operands, kinds=kinds)
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        return TensorType(dtype if result is None else result, shape)

    def evaluate(*operands: Array) -> Array:
        _check_broadcast(operands)
        return np.asarray(function(*operands), operands[0].dtype if result is None else result)

    ELEMENTWISE[name] = core_op(
        name, same_dtype=ALL, evaluate=evaluate, derive_dims=broadcast_dims
    )(infer)
    return ELEMENTWISE[name]


def _special(name: str) -> Callable[[Array], Array]:
    # SciPy is slow to import, and most models never need it.
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x.astype(FLOAT64))


def _dividing(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    def checked(x: Array, y: Array) -> Array:
        if is_integer(y.dtype) and x.size and not y.all():
            raise InputError("integer division by zero")
        return function(x, y)

    return checked


def _divide(x: Array, y: Array) -> Array:
    return (x - np.fmod(x, y)) // y if is_integer(x.dtype) else x / y


def _power(x: Array, y: Array) -> Array:
    if is_integer(y.dtype) and x.size and (y < 0).any():
        raise InputError("an integer cannot be raised to a negative power")
    return np.power(x, np.maximum(y, 0) if is_integer(y.dtype) else y)


negative = _row("negative", np.negative, "if")
absolute = _row("absolute", np.abs, "if")
sign = _row("sign", np.sign, "if")
floor = _row("floor", np.floor, "f")
ceil = _row("ceil", np.ceil, "f")
rint = _row("rint", np.rint, "f")  # halves go to the even neighbour
sqrt = _row("sqrt", np.sqrt, "f")
rsqrt = _row("rsqrt", lambda x: 1 / np.sqrt(x), "f")
exp = _row("exp", np.exp, "f")
expm1 = _row("expm1", np.expm1, "f")
log = _row("log", np.log, "f")
log1p = _row("log1p", np.log1p, "f")
sin = _row("sin", np.sin, "f")
cos = _row("cos", np.cos, "f")
tan = _row("tan", np.tan, "f")
asin = _row("asin", np.arcsin, "f")
acos = _row("acos", np.arccos, "f")
atan = _row("atan", np.arctan, "f")
sinh = _row("sinh", np.sinh, "f")
cosh = _row("cosh", np.cosh, "f")
tanh = _row("tanh", np.tanh, "f")
asinh = _row("asinh", np.arcsinh, "f")
acosh = _row("acosh", np.arccosh, "f")
atanh = _row("atanh", np.arctanh, "f")
sigmoid = _row("sigmoid", lambda x: 1 / (1 + np.exp(-x.astype(FLOAT64))), "f")
erf = _row("erf", _special("erf"), "f")
erfc = _row("erfc", _special("erfc"), "f")
erfinv = _row("erfinv", _special("erfinv"), "f")
lgamma = _row("lgamma", lambda x: _special("gammaln")(np.where(np.isinf(x), abs(x), x)), "f")
digamma = _row("digamma", _special("digamma"), "f")
is_nan = _row("is_nan", np.isnan, "f", BOOL)
is_inf = _row("is_inf", np.isinf, "f", BOOL)
not_ = _row("not", np.invert, "bi")  # this and the next three: logical on bools, else bitwise
and_ = _row("and", np.bitwise_and, "bi")
or_ = _row("or", np.bitwise_or, "bi")
xor = _row("xor", np.bitwise_xor, "bi")
shift_left = _row("shift_left", np.left_shift, "i")  # a count past the width shifts all out
shift_right = _row("shift_right", np.right_shift, "i")
add = _row("add", np.add, "if")
subtract = _row("subtract", np.subtract, "if")
multiply = _row("multiply", np.multiply, "if")
divide = _row("divide", _dividing(_divide), "if")  # integers round toward zero
floor_divide = _row("floor_divide", _dividing(np.floor_divide), "i")
floor_mod = _row("floor_mod", _dividing(np.mod), "if")  # has the divisor's sign
truncate_mod = _row("truncate_mod", _dividing(np.fmod), "if")  # has the dividend's sign
power = _row("power", _power, "if")
atan2 = _row("atan2", np.arctan2, "f")
maximum = _row("maximum", np.maximum, "if")  # NaN wins, here and in minimum
minimum = _row("minimum", np.minimum, "if")
equal = _row("equal", np.equal, "bifs", BOOL)
not_equal = _row("not_equal", np.not_equal, "bifs", BOOL)
less = _row("less", np.less, "if", BOOL)
less_equal = _row("less_equal", np.less_equal, "if", BOOL)

# The ops that sizes are computed with. `z` is the Arithmetic of whichever tracker asks.
negative.arithmetic = each(lambda z, a: z.subtract(0, a))
absolute.arithmetic = each(lambda z, a: z.maximum(a, z.subtract(0, a)))
add.arithmetic = each(lambda z, a, b: z.add(a, b))
subtract.arithmetic = each(lambda z, a, b: z.subtract(a, b))
multiply.arithmetic = each(lambda z, a, b: z.multiply(a, b))
divide.arithmetic = each_division(lambda z, a, b: z.floor_divide(a, b), truncates=True)
floor_divide.arithmetic = each_division(lambda z, a, b: z.floor_divide(a, b))
floor_mod.arithmetic = each_division(lambda z, a, b: z.floor_mod(a, b))
truncate_mod.arithmetic = each_division(lambda z, a, b: z.floor_mod(a, b), truncates=True)
maximum.arithmetic = each(lambda z, a, b: z.maximum(a, b))
minimum.arithmetic = each(lambda z, a, b: z.minimum(a, b))
equal.arithmetic = each(lambda z, a, b: z.equal(a, b))
not_equal.arithmetic = each(lambda z, a, b: z.subtract(1, z.equal(a, b)))
less.arithmetic = each(lambda z, a, b: z.less(a, b))
less_equal.arithmetic = each(lambda z, a, b: z.subtract(1, z.less(b, a)))
not_.arithmetic = each_logical(lambda z, a: z.subtract(1, a))
and_.arithmetic = each_logical(lambda z, a, b: z.minimum(a, b))
or_.arithmetic = each_logical(lambda z, a, b: z.maximum(a, b))


@core_op(
    same_dtype=slice(1, 3),
    arithmetic=each(lambda z, *operands: z.select(*operands)),
    derive_dims=broadcast_dims,
)
def select(condition: Value, on_true: Value, on_false: Value) -> TensorType:
    shared_dtype("select", condition, kinds="b")
    shape = broadcast_shapes(condition.shape, on_true.shape, on_false.shape)
    return TensorType(shared_dtype("select", on_true, on_false), shape)


@select.evaluator
def _(*operands: Array) -> Array:
    _check_broadcast(operands)
    return np.where(*operands)


@core_op("cast", arithmetic=each(lambda z, a: a), copies_dims=True)
def convert(x: Value, *, dtype: np.dtype) -> TensorType:
    """Integers wrap. Floats round toward zero; see `float_to_integer_via` for those too large."""
    if STRING in (x.dtype, dtype) or dtype not in DTYPES.values():
        raise ModelError(f"cannot cast {dtype_name(x.dtype)} to {dtype_name(dtype)}")
    return TensorType(dtype, x.shape)


def float_to_integer_via(dtype: np.dtype) -> np.dtype:
    """As on x86, a float becomes this type, its lowest value if it does not fit, and then wraps."""
    return INT32 if dtype.itemsize < 4 else np.dtype(np.int64) if dtype == np.uint32 else dtype


@convert.evaluator
def _(x: Array, *, dtype: np.dtype) -> Array:
    if is_float(x.dtype) and is_integer(dtype):
        via = float_to_integer_via(dtype)
        low, high = np.iinfo(via).min, np.iinfo(via).max
        x = np.trunc(x.astype(np.promote_types(FLOAT32, x.dtype)))
        inside = (x >= float(low)) & (x < float(high + 1))
        x = np.where(inside, np.where(inside, x, 0).astype(via), via.type(low))
    return x.astype(dtype)


@core_op(copies_dims=True)
def bitcast(x: Value, *, dtype: np.dtype) -> TensorType:
    """The same little-endian bytes. A narrower type adds a last axis; a wider one consumes it."""
    shared_dtype("bitcast", x, kinds="if")
    if not (is_float(dtype) or is_integer(dtype)):
        raise ModelError(f"bitcast does not give tensors of type {dtype_name(dtype)}")
    if x.shape is None or dtype.itemsize == x.dtype.itemsize:
        return TensorType(dtype, x.shape)
    if dtype.itemsize < x.dtype.itemsize:
        return TensorType(dtype, (*x.shape, x.dtype.itemsize // dtype.itemsize))
    return TensorType(dtype, x.shape[:-1])


@bitcast.evaluator
def _(x: Array, *, dtype: np.dtype) -> Array:
    if dtype.itemsize < x.itemsize:
        return np.ascontiguousarray(x[..., None]).view(dtype)
    if dtype.itemsize == x.itemsize:
        return x.view(dtype)
    if x.shape[-1:] != (dtype.itemsize // x.itemsize,):
        raise InputError(f"the last axis of shape {list(x.shape)} does not make one {dtype}")
    return np.ascontiguousarray(x).view(dtype)[..., 0]
