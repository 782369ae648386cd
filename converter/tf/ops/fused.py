"""What Grappler leaves in an optimised graph: a product, and the ops that followed it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.ops.elementwise import bias_add, leaky_relu
from sparsejit.converter.tf.ops.normalization import fused_batch_norm
from sparsejit.converter.tf.registry import LOWERINGS, is_implied, lowers

_ACTIVATIONS = ("Relu", "Relu6", "Elu", "Tanh", "Sigmoid")
# Grappler's own attributes: the operands show the counts, and the rest tell oneDNN what to cache.
_HINTS = ["num_args", "num_host_args", "is_filter_const"]


def _gelu_exact(x: Value) -> Value:
    return x * 0.5 * (ir.erf(x * math.sqrt(0.5)) + 1.0)


def _gelu_approximate(x: Value) -> Value:
    return x * 0.5 * (ir.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1.0)


def _lower(op: str, *operands: Value, **attrs: Any) -> Value:
    result: Value = LOWERINGS[op](None, operands, attrs, is_implied)[0]
    return result


def _followed(
    y: Value,
    ops: Sequence[str],
    arguments: Sequence[Value],
    epsilon: float,
    alpha: float,
    form: str,
) -> Value:
    def normalized(x: Value, *statistics: Value) -> Value:
        scale, offset, mean, variance = statistics
        return fused_batch_norm(
            x, scale, offset, mean, variance, epsilon=epsilon, data_format=form, is_training=False
        )[0]

    # Each with the number of arguments that it takes.
    steps: dict[str, tuple[Callable[..., Value], int]] = {
        "BiasAdd": (functools.partial(bias_add, data_format=form), 1),
        "Add": (ir.add, 1),
        "FusedBatchNorm": (normalized, 4),
        "LeakyRelu": (functools.partial(leaky_relu, alpha=alpha), 0),
        "GeluExact": (_gelu_exact, 0),
        "GeluApproximate": (_gelu_approximate, 0),
        **{op: (functools.partial(_lower, op), 0) for op in _ACTIVATIONS},
    }
    if not steps.keys() >= set(ops) or sum(steps[op][1] for op in ops) != len(arguments):
        raise Unsupported(f"fused ops {list(ops)} with {len(arguments)} arguments")
    for step, count in map(steps.__getitem__, ops):
        y, arguments = step(y, *arguments[:count]), arguments[count:]
    return y


@lowers("_FusedMatMul", ignore=_HINTS)
def fused_mat_mul(
    a: Value,
    b: Value,
    *arguments: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    fused_ops: tuple[str, ...] = (),
    epsilon: float = 1e-4,
    leakyrelu_alpha: float = 0.2,
) -> Value:
    y = _lower("MatMul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return _followed(y, fused_ops, arguments, epsilon, leakyrelu_alpha, "NHWC")


def _fused_convolution(
    op: str,
    x: Value,
    kernel: Value,
    *arguments: Value,
    strides: tuple[int, ...],
    padding: str,
    explicit_paddings: tuple[int, ...] = (),
    data_format: str = "NHWC",
    filter_format: str = "HWIO",
    dilations: tuple[int, ...] = (),
    fused_ops: tuple[str, ...] = (),
    epsilon: float = 1e-4,
    leakyrelu_alpha: float = 0.2,
) -> Value:
    if filter_format != "HWIO" or not ir.is_float(x.dtype):
        raise Unsupported(f"a {x.dtype} filter in the format {filter_format}")
    geometry = {"strides": strides, "padding": padding, "explicit_paddings": explicit_paddings}
    y = _lower(op, x, kernel, data_format=data_format, dilations=dilations, **geometry)
    return _followed(y, fused_ops, arguments, epsilon, leakyrelu_alpha, data_format)


for _op in ("Conv2D", "DepthwiseConv2dNative"):
    _register = lowers(f"_Fused{_op}", ignore=[*_HINTS, "use_cudnn_on_gpu"])
    _register(functools.partial(_fused_convolution, _op))
