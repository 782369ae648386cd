"""Functions of floats. Those that onnxruntime lacks, or lacks in float64, are composed."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import FLOAT32, FLOAT64, Value
from sparsejit.converter.onnx.export.primitives import FLOATS, RULES, carried, pointwise
from sparsejit.converter.onnx.export.rules.arithmetic import native

Function = Callable[..., Value]

_HUGE = 1e30  # fits in a float32, and beyond it 1 is nothing even in a float64


def _composes(
    op: str, float32: str | None = None, at_least: np.dtype = FLOAT32
) -> Callable[[Function], Function]:
    """Register a composition. `float32` names the ONNX op to use where that is wide enough."""

    def register(function: Function) -> Function:
        def rule(*operands: Value) -> Value:
            if float32 is not None and operands[0].dtype != FLOAT64:
                return native(float32, FLOATS, *operands)
            return carried((at_least, FLOAT64), function, *operands)

        RULES[op] = rule
        return function

    return register


for _op in ("sqrt", "exp", "log", "sin", "cos", "tanh"):
    RULES[_op] = functools.partial(native, _op.title(), FLOATS)

_composes("rsqrt")(lambda x: 1.0 / ir.sqrt(x))
# onnxruntime's own Sigmoid has no correct digit below 1e-7, where probabilities still matter.
_composes("sigmoid")(lambda x: 1.0 / (1.0 + ir.exp(-x)))
_composes("tan", "Tan")(lambda x: ir.sin(x) / ir.cos(x))
_composes("asin", "Asin")(lambda x: ir.atan(x / ir.sqrt((1.0 - x) * (1.0 + x))))
_composes("acos", "Acos")(lambda x: 2.0 * ir.atan(ir.sqrt((1.0 - x) / (1.0 + x))))


def _odd(function: Function) -> Function:
    return lambda x: ir.sign(x) * function(ir.absolute(x))


@_composes("log1p")
def _log1p(x: Value) -> Value:
    # The quotient undoes the rounding of 1 + x.
    rounded = 1.0 + x
    corrected = ir.select(ir.equal(rounded, 1), x, ir.log(rounded) * (x / (rounded - 1.0)))
    return ir.select(ir.absolute(x) < 1, corrected, ir.log(rounded))


@_composes("expm1")
def _expm1(x: Value) -> Value:
    rounded = ir.exp(x)
    corrected = ir.select(ir.equal(rounded, 1), x, (rounded - 1.0) * (x / ir.log(rounded)))
    return ir.select(ir.absolute(x) < 1, corrected, rounded - 1.0)


@_composes("atan", "Atan")
def _atan(x: Value) -> Value:
    """From the float32 result, one step that cubes the error."""
    x = ir.clip(x, -_HUGE, _HUGE)
    guess = ir.cast(pointwise("Atan", ir.cast(x, FLOAT32)), FLOAT64)
    sine, cosine = ir.sin(guess), ir.cos(guess)
    return guess + (x * cosine - sine) / (cosine + x * sine)


def _sign_bit(x: Value) -> Value:
    return (x < 0) | (1.0 / x < 0)


@_composes("atan2")
def _atan2(y: Value, x: Value) -> Value:
    slope = ir.select(ir.is_inf(x) & ir.is_inf(y), 1, ir.absolute(y / x))
    angle = ir.atan(ir.select(ir.equal(x, 0) & ir.equal(y, 0), 0, slope))
    angle = ir.select(_sign_bit(x), math.pi - angle, angle)
    return angle * (1.0 - 2.0 * ir.cast(_sign_bit(y), y.dtype))


def _half_exp(x: Value) -> Value:
    """exp(x) / 2, which is finite a little further than exp(x)."""
    root = ir.exp(0.5 * x)
    return 0.5 * root * root


_composes("cosh", "Cosh")(lambda x: _half_exp(x) + _half_exp(-x))


@_composes("sinh", "Sinh")
def _sinh(x: Value) -> Value:
    near_zero = 0.5 * (ir.expm1(x) - ir.expm1(-x))
    return ir.select(ir.absolute(x) < 1, near_zero, _half_exp(x) - _half_exp(-x))


@_composes("asinh", "Asinh")
@_odd
def _asinh(x: Value) -> Value:
    moderate = ir.log1p(x + x * x / (1.0 + ir.sqrt(1.0 + x * x)))
    return ir.select(x < _HUGE, moderate, ir.log(x) + math.log(2))


@_composes("acosh", "Acosh")
def _acosh(x: Value) -> Value:
    moderate = ir.log1p(x - 1.0 + ir.sqrt(x - 1.0) * ir.sqrt(x + 1.0))
    return ir.select(x < _HUGE, moderate, ir.log(x) + math.log(2))


_composes("atanh", "Atanh")(lambda x: 0.5 * (ir.log1p(x) - ir.log1p(-x)))

# For x >= 0, erfc(x) is 2x/pi * exp(-x^2) * the integral of exp(-t^2) / (x^2 + t^2) over t > 0.
# The midpoint rule gives it to exp(-(pi/step)^2), once the pole at t = ix is allowed for.
_STEP = 0.5
_MIDPOINTS = (np.arange(14) + 0.5) * _STEP
_ERFC_UNDERFLOW = 30.0


def _midpoint_sum(x: Value) -> Value:
    x = ir.minimum(x, _ERFC_UNDERFLOW)
    terms = np.exp(-(_MIDPOINTS**2)) / ((x * x)[..., None] + _MIDPOINTS**2)
    return 2 * _STEP / math.pi * x * ir.exp(-(x * x)) * ir.reduce_sum(terms, -1)


@_composes("erf", "Erf")
@_odd
def _erf(x: Value) -> Value:
    rising = ir.expm1(-2 * math.pi / _STEP * x)
    return -rising / (2.0 + rising) - _midpoint_sum(x)


@_composes("erfc", at_least=FLOAT64)
def _erfc(x: Value) -> Value:
    size = ir.absolute(x)
    pole = 2.0 / (1.0 + ir.exp(2 * math.pi / _STEP * size))
    tail = _midpoint_sum(size) + ir.select(size < math.pi / _STEP, pole, 0)
    return ir.select(x < 0, 2.0 - tail, tail)


@_composes("erfinv", at_least=FLOAT64)
@_odd
def _erfinv(y: Value) -> Value:
    """Winitzki's approximation, then Halley's method."""
    a, log = 0.147, -(ir.log1p(y) + ir.log1p(-y))
    middle = 2 / (math.pi * a) - 0.5 * log
    x = ir.sqrt(ir.maximum(ir.sqrt(middle * middle + log / a) - middle, 0))
    for _ in range(3):
        error = ir.select(y < 0.5, ir.erf(x) - y, (1.0 - y) - ir.erfc(x))
        step = error * ir.exp(x * x) * (math.sqrt(math.pi) / 2)
        x = x - step / (1.0 + x * step)
    return ir.select(ir.equal(y, 1), math.inf, x)


# Stirling's series holds for large arguments, so both gamma functions recur down from x + 12.
_SHIFTS = np.arange(12.0)
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = ir.constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _reflected(x: Value) -> tuple[Value, Value]:
    """x or, where it is negative, 1 - x; and pi * x without its whole half-turns."""
    return ir.select(x < 0, 1.0 - x, x), math.pi * (x - ir.rint(x))


@_composes("lgamma", at_least=FLOAT64)
def _lgamma(x: Value) -> Value:
    positive, angle = _reflected(x)
    z = positive + len(_SHIFTS)
    series = _polynomial(1.0 / (z * z), [b / (n * (n - 1)) for n, b in _BERNOULLI.items()]) / z
    stirling = (z - 0.5) * (ir.log(z) - 1.0) + (math.log(2 * math.pi) - 1) / 2 + series
    result = stirling - ir.reduce_sum(ir.log(positive[..., None] + _SHIFTS), -1)
    result = ir.select(
        x < 0, math.log(math.pi) - ir.log(ir.absolute(ir.sin(angle))) - result, result
    )
    infinite = ir.is_inf(x) | ((x < 0) & ir.equal(angle, 0))
    return ir.select(infinite, math.inf, ir.select(ir.equal(x, 1) | ir.equal(x, 2), 0, result))


@_composes("digamma", at_least=FLOAT64)
def _digamma(x: Value) -> Value:
    positive, angle = _reflected(x)
    z = positive + len(_SHIFTS)
    series = _polynomial(1.0 / (z * z), [b / n for n, b in _BERNOULLI.items()]) / (z * z)
    result = ir.log(z) - 0.5 / z - series - ir.reduce_sum(1.0 / (positive[..., None] + _SHIFTS), -1)
    reflection = ir.select(ir.equal(angle, 0), math.nan, math.pi / ir.tan(angle))
    result = ir.select(x < 0, result - reflection, result)
    return ir.select(ir.equal(x, 0), -1.0 / x, result)
