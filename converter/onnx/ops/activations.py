"""Activations. The rarer ones are expanded through their bodies in the standard."""

import math

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.onnx.operands import along, require_choice, to_matrix, wide
from sparsejit.converter.onnx.ops.reductions import log_sum_exp_parts
from sparsejit.converter.onnx.registry import lowers
from sparsejit.converter.onnx.scope import Site


@lowers("Relu")
def relu(x: Value) -> Value:
    return ir.maximum(x, 0)


@lowers("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return ir.select(x < 0, x * alpha, x)


@lowers("PRelu")
def parametric_relu(x: Value, slope: Value) -> Value:
    return ir.select(x < 0, x * slope, x)


@lowers("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return ir.select(x > alpha, x, 0)


@lowers("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    """The standard's body would round both attributes to the type of an integer `x`."""
    real = wide(x) if ir.is_float(x.dtype) else ir.cast(x, ir.FLOAT64)

    def moved(by: float) -> Value:
        if ir.is_float(x.dtype):
            return ir.cast(real + by, x.dtype)
        # In integers, which a float64 may not hold. The sum is rounded towards zero.
        step = ir.select(real + by < 0, math.ceil(by), math.floor(by))
        return ir.cast(ir.int64(x) + step, x.dtype)

    return ir.select(real < -lambd, moved(bias), ir.select(real > lambd, moved(-bias), 0))


@lowers("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    # Masking the exponent too keeps the gradient finite.
    return ir.select(x > 0, x, ir.expm1(ir.minimum(x, 0)) * alpha)


@lowers("Selu")
def selu(
    x: Value, *, alpha: float = 1.67326319217681885, gamma: float = 1.05070102214813232
) -> Value:
    return ir.cast(elu(wide(x), alpha=alpha) * gamma, x.dtype)


@lowers("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ir.clip(x * alpha + beta, 0, 1)


@lowers("Softplus")
def softplus(x: Value) -> Value:
    """The standard's own formula overflows for large x."""
    y = wide(x)
    positive = y > 0
    rest = ir.log1p(ir.exp(ir.select(positive, -y, y)))
    return ir.cast(ir.select(positive, y + rest, rest), x.dtype)


@lowers("Softsign")
def softsign(x: Value) -> Value:
    return x / (ir.absolute(x) + 1)


@lowers("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    require_choice("approximate", approximate, ("none", "tanh"))
    y = wide(x)
    if approximate == "tanh":  # (1 + tanh(z)) / 2 as sigmoid(2z), which does not cancel near -1
        gate = ir.sigmoid((y + y * y * y * 0.044715) * (2 * math.sqrt(2 / math.pi)))
    else:
        gate = (ir.erf(y * math.sqrt(0.5)) + 1) * 0.5
    return ir.cast(y * gate, x.dtype)


def _narrow_softmax(x: Value, axis: int) -> Value:
    """Each step rounds to 16 bits, as in the standard. The sum is scaled so as not to overflow."""
    terms = wide(ir.exp(x - ir.reduce_max(x, axis, True)))
    total = wide(ir.cast(ir.reduce_sum(terms, axis, True) * 2.0**-14, x.dtype)) * 2.0**14
    return ir.cast(terms / total, x.dtype)


@lowers("Softmax", "LogSoftmax", "Hardmax", since=13)
def softmax(site: Site, x: Value, *, axis: int = -1) -> Value:
    if site.node.op == "LogSoftmax":
        highest, rest = log_sum_exp_parts(wide(x), [axis])
        return ir.cast(wide(x) - highest - rest, x.dtype)
    if site.node.op == "Softmax":
        return ir.softmax(x, axis=axis) if x.dtype.itemsize > 2 else _narrow_softmax(x, axis)
    # An empty axis has no winner, and needs none.
    field = x if x.dim(axis) else ir.pad_axis(x, axis, 0, 1, -math.inf)
    winner = ir.expand_dims(ir.arg_reduce(field, kind="max", axis=axis), axes=(axis,))
    return ir.cast(ir.equal(along(ir.iota(ir.dim(x, axis)), axis, x.rank), winner), x.dtype)


@lowers("Softmax", "LogSoftmax", "Hardmax")
def softmax_of_rows(site: Site, x: Value, *, axis: int = 1) -> Value:
    """Before opset 13 these work on `axis` and all later axes together."""
    if axis == -1 or ir.normalize_axis(axis, x.rank) == x.rank - 1:
        return softmax(site, x)
    return ir.reshape(softmax(site, to_matrix(x, axis)), ir.shape(x))
