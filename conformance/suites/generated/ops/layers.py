"""Convolutions, pools, normalisation, resizing and recurrent cells."""

from typing import Any

import numpy as np
import tensorflow as tf

from sparsejit.conformance.suites.generated.draws import (
    Call,
    Draw,
    Table,
    call,
    scalar,
    through,
    vector,
)
from sparsejit.conformance.suites.generated.graphs import raw_op, stand_in


def _window(d: Draw) -> tuple[list[int], list[int], dict[str, Any]]:
    """The shape of an image, that of a window which fits it, and how the window moves."""
    rank, stride = 3 if "3D" in d.op else 2, d.number(1, 2)
    image = [d.size(1), *(d.dim(3) for _ in range(rank)), d.number(1, 3)]
    attrs = {"strides": [1, *[stride] * rank, 1], "padding": d.pick("SAME", "VALID")}
    return image, [d.number(1, 3) for _ in range(rank)], attrs


def _convolution(d: Draw) -> Call:
    (image, window, attrs), dtype = _window(d), d.dtype("F")
    x, kernel = d.tensor(image, dtype), d.fixed.values([*window, image[-1], 2], dtype)
    if d.op == "FusedPadConv2D":
        edges = [[0, 0], [1, 2], [0, 1], [0, 0]]
        return call(x, edges, kernel, mode=d.pick("REFLECT", "SYMMETRIC"), **attrs)
    if d.op == "Conv2D" and attrs["padding"] == "SAME":
        explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0]}
        attrs |= d.pick({}, explicit, {"dilations": [1, 2, 1, 1]})
    if "Backprop" not in d.op:
        return call(x, kernel, **attrs)

    def function(x: Any) -> Any:
        y = raw_op(d.op[:6], x, kernel, **attrs)
        return raw_op(d.op, tf.shape(x), kernel, y, **attrs)

    return through(function, x)


def _fused(d: Draw) -> Call:
    """TensorFlow runs the ops one by one, as its fused kernels differ from build to build."""
    op, bias, activation = d.op.removeprefix("_Fused"), d.fixed.values([2]), d.pick("Relu", "Elu")
    if op == "MatMul":
        shape, kernel, attrs = [d.size(), 3], d.fixed.values([3, 2]), dict[str, Any]()
    else:
        image, window, attrs = _window(d)
        shape, kernel = [*image[:-1], 1], d.fixed.values([*window, 1, 2])

    def function(x: Any) -> Any:
        operands = [x, tf.constant(kernel), tf.constant(bias)]
        y = raw_op(activation, tf.nn.bias_add(raw_op(op, *operands[:2], **attrs), bias))
        return stand_in(y, d.op, operands, fused_ops=["BiasAdd", activation], num_args=1, **attrs)

    return through(function, d.tensor(shape))


def _pool(d: Draw) -> Call:
    image, window, attrs = _window(d)
    x, size = d.tensor(image, d.dtype("F")), [1, *window, 1]
    if d.op == "MaxPoolV2":
        return call(x, size, attrs.pop("strides"), **attrs)
    if d.op == "ExtractImagePatches":
        return call(x, ksizes=size, rates=[1] * 4, **attrs)
    return call(x, ksize=size, **attrs)


def _batch_norm(d: Draw) -> Call:
    shape = d.shape(4, 4, least=1)
    scale, offset, mean, spread = (d.tensor(shape[-1:]) for _ in range(4))
    variance = spread.holding(abs(spread.array) + 0.5)

    def function(x: Any, scale: Any, offset: Any, mean: Any, variance: Any) -> Any:
        if d.op.startswith("Fused"):
            return raw_op(d.op, x, scale, offset, mean, variance, is_training=False)[0]
        y = tf.nn.batch_normalization(x, mean, variance, offset, scale, 0.001)
        attrs = {"variance_epsilon": 0.001, "scale_after_normalization": True}
        return stand_in(y, d.op, [x, mean, variance, offset, scale], **attrs)

    return through(function, d.tensor(shape), scale, offset, mean, variance)


def _quantize(d: Draw) -> Call:
    shape = d.shape(1, least=1)
    x, attrs = d.tensor(shape), {"num_bits": d.pick(8, 4), "narrow_range": d.flag()}
    if d.op.endswith("Args"):
        return call(x, min=d.pick(-1.1, 0.3), max=1.7, **attrs)
    bounds = shape[-1:] if "Channel" in d.op else []
    return call(x, *(d.among(bounds, each, "float32") for each in ([-1.1, 0.3], [1.7])), **attrs)


def _resize(d: Draw) -> Call:
    size = d.pick(vector([d.size(1), d.size(1)], "int32"), [d.number(1, 7), d.number(1, 7)])
    mode = d.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    return call(d.tensor(d.shape(4, 4, least=1), d.dtype("Fiu")), size, **mode)


def _recurrent(d: Draw) -> Call:
    batch, width, cells = d.size(1), d.number(1, 3), d.number(1, 3)
    state = [d.tensor([batch, cells]) for _ in range(2)]

    def weights(*shapes: list[int]) -> list[Any]:
        return [d.fixed.values(shape) / np.float32(2) for shape in shapes]

    if d.op == "GRUBlockCell":
        shapes = [width + cells, 2 * cells], [width + cells, cells], [2 * cells], [cells]
        return call(d.tensor([batch, width]), state[0], *weights(*shapes))
    constants = weights([width + cells, 4 * cells], [cells], [cells], [cells], [4 * cells])
    attrs = {"use_peephole": d.flag(), "cell_clip": d.pick(-1.0, 0.5)}
    if d.op == "LSTMBlockCell":
        return call(d.tensor([batch, width]), *state, *constants, **attrs)
    steps = d.size(1)
    x = d.tensor([steps, batch, width])
    return call(scalar(steps, "int64"), x, *state, *constants, **attrs)


CASES: Table = {
    """Conv Conv2D Conv3D FusedPadConv2D DepthwiseConv2dNative Conv2DBackpropInput
    Conv3DBackpropInputV2""": _convolution,
    "_FusedMatMul _FusedConv2D _FusedDepthwiseConv2dNative": _fused,
    "MaxPool MaxPoolV2 MaxPool3D AvgPool AvgPool3D ExtractImagePatches": _pool,
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 BatchNormWithGlobalNormalization": (
        _batch_norm
    ),
    "LRN": lambda d: call(
        d.tensor(d.shape(4, 4, least=1)), depth_radius=d.number(0, 2), beta=d.pick(0.5, 0.75)
    ),
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel": _quantize,
    "ResizeNearestNeighbor ResizeBilinear": _resize,
    "GRUBlockCell LSTMBlockCell BlockLSTM BlockLSTMV2": _recurrent,
}
