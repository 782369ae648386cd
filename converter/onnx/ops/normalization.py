"""Normalisations."""

from collections.abc import Sequence

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import along, require_choice, wide
from sparsejit.converter.onnx.ops.reductions import occupied
from sparsejit.converter.onnx.registry import lowers
from sparsejit.converter.onnx.scope import Site
from sparsejit.converter.onnx.tensors import dtype_of


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, what is left of `x` without it, and the variance."""
    mean = ir.reduce_mean(x, axes, True)
    centred = x - mean
    return mean, centred, ir.reduce_mean(centred * centred, axes, True)


def _from(axis: int, x: Value) -> range:
    axes = range(-1, 0) if axis == -1 else range(ir.normalize_axis(axis, x.rank), x.rank)
    return occupied(x, axes)


def _stashed(x: Value, stash_type: int) -> Value:
    """In the precision that is asked for, but never in less than float32 or than `x` has."""
    return ir.cast(x, ir.FLOAT64) if dtype_of(stash_type) == ir.FLOAT64 else wide(x)


@lowers("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    mean, centred, variance = _moments(_stashed(x, stash_type), _from(axis, x))
    inverse = ir.rsqrt(variance + epsilon)
    y = ir.cast(centred * inverse, x.dtype) * scale
    statistics = (ir.cast(value, dtype_of(stash_type)) for value in (mean, inverse))
    return [y if bias is None else y + bias, *statistics]


@lowers("RMSNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    y = _stashed(x, stash_type)
    y = y * ir.rsqrt(ir.reduce_mean(y * y, _from(axis, x), True) + epsilon)
    return ir.cast(y, scale.dtype) * scale


@lowers("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    _, centred, variance = _moments(wide(x), range(2, x.rank))
    scale, bias = (along(wide(vector), 1, x.rank) for vector in (scale, bias))
    return ir.cast(centred * (ir.rsqrt(variance + epsilon) * scale) + bias, x.dtype)


@lowers("BatchNormalization")
def batch_normalization(
    site: Site,
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    if not training_mode and any(site.node.outputs[1:]):
        raise Unsupported("training outputs without training_mode")
    y = wide(x)
    scale, bias, mean, variance = (ir.cast(parameter, y.dtype) for parameter in parameters)
    running = []
    if training_mode:
        seen_mean, _, seen_variance = _moments(y, [0, *range(2, x.rank)])
        seen = ir.flatten(seen_mean), ir.flatten(seen_variance)
        for old, new in zip((mean, variance), seen, strict=True):
            running.append(ir.cast(old * momentum + new * (1 - momentum), parameters[2].dtype))
        mean, variance = seen
    terms = [mean, scale * ir.rsqrt(variance + epsilon), bias]
    mean, factor, bias = (along(t, 1, max(x.rank, 2)) if spatial else t for t in terms)
    return [ir.cast((y - mean) * factor + bias, x.dtype), *running]


@lowers("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    require_choice("p", p, (1, 2))
    y = wide(x)
    total = ir.reduce_sum(ir.absolute(y) if p == 1 else y * y, axis, True)
    return ir.cast(ir.divide_no_nan(y, total if p == 1 else ir.sqrt(total)), x.dtype)


@lowers("LRN")
def local_response_normalization(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size < 1:
        raise ModelError("size must be positive")
    y, rest = wide(x), x.rank - 2
    ones = (1,) * (rest + 1)
    padding = (((size - 1) // 2, size // 2), *[(0, 0)] * rest)
    window = (size, *ones[1:])
    squares = (y * y)[..., None]
    total = ir.pool(
        squares, kind="sum", window=window, strides=ones, dilations=ones, padding=padding
    )
    divisor = ir.power(ir.squeeze(total, axes=(-1,)) * (alpha / size) + bias, beta)
    return ir.cast(y / divisor, x.dtype)
