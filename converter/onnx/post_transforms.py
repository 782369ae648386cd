"""What the models of ai.onnx.ml do to their scores, along the last axis, as onnxruntime does."""

import math
from collections.abc import Callable

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.onnx.operands import choose


def _softmax_of_nonzero(scores: Value) -> Value:
    top = ir.reduce_max(scores, -1, True)
    counts = ir.absolute(scores) > 1e-7
    powers = ir.select(counts, ir.exp(scores - top), 0)
    total = ir.reduce_sum(powers, -1, True)
    return ir.select(counts, powers, scores * ir.exp(-top)) / total


def _probit(p: Value) -> Value:
    """By Winitzki's approximation of erfinv, which is off by up to 0.2%."""
    x = ir.cast(p, ir.FLOAT32) * 2 - 1
    log = ir.log((1 - x) * (1 + x))
    middle = 2 / (3.14159 * 0.147) + 0.5 * log
    size = ir.sqrt(ir.sqrt(middle * middle - log * (1 / 0.147)) - middle)
    return ir.cast(ir.select(x < 0, -size, size) * math.sqrt(2), p.dtype)


# In the order of the numbers that onnxruntime gives them. The standard swaps 1 and 2.
POST_TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": ir.sigmoid,
    "SOFTMAX": ir.softmax,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def transformed(scores: Value, post_transform: str) -> Value:
    return choose("post_transform", post_transform, POST_TRANSFORMS)(scores)
