"""Matrix products, sliding windows and random numbers."""

import functools
import math

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import FLOAT32, FLOAT64, Value
from sparsejit.converter.ir.ops.linear import Ints, Padding
from sparsejit.converter.onnx.export.primitives import (
    FLOATS,
    WIDE,
    carried,
    exports,
    onnx_op,
    rank_of,
    take,
)


@exports("matmul")
def _matmul(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    ir.check(ir.minimum(rank_of(a), rank_of(b)) >= 2, message="a matrix needs rank 2 or more")
    left = ir.move_axis(a, -1, -2) if transpose_a else a
    right = ir.move_axis(b, -1, -2) if transpose_b else b
    return carried(WIDE, functools.partial(onnx_op, "MatMul"), left, right)


def _window_count(length: Value, window: int, stride: int, dilation: int) -> Value:
    """How many windows fit along an axis that is already padded."""
    reach = length + (stride - (window - 1) * dilation - 1)
    ir.check(reach >= 0, message="the input is too small for the window")
    return ir.maximum(reach, 0) / stride


def _windows(x: Value, axis: int, window: int, stride: int, dilation: int) -> Value:
    """One axis becomes two: the window's position, and the offset in it."""
    starts = ir.iota(_window_count(ir.dim(x, axis), window, stride, dilation)) * stride
    return take(x, starts[:, None] + np.arange(window) * dilation, axis)


def _padded(x: Value, padding: Padding, fill: ir.Array | int) -> Value:
    x = ir.with_rank(x, len(padding) + 2)
    return ir.pad(x, fill, [(0, 0), *padding, (0, 0)]) if any(map(any, padding)) else x


@exports("pool")
def _pool(
    x: Value, *, kind: str, window: Ints, strides: Ints, dilations: Ints, padding: Padding
) -> Value:
    """One axis at a time. onnxruntime's pools drop NaN, and take few types and little padding."""

    def pooled(x: Value) -> Value:
        x = _padded(x, padding, ir.identity_of(kind, x.dtype))
        for axis, geometry in enumerate(zip(window, strides, dilations, strict=True), 1):
            x = ir.OPS["reduce"](_windows(x, axis, *geometry), kind=kind, axes=(axis + 1,))
        return x

    return carried(FLOATS, pooled, x) if ir.is_float(x.dtype) else pooled(x)


@exports("conv")
def _conv(
    x: Value, kernel: Value, *, strides: Ints, dilations: Ints, padding: Padding, groups: int
) -> Value:
    x, kernel = (ir.with_rank(operand, len(strides) + 2) for operand in (x, kernel))
    native = strides and ir.is_float(x.dtype) and x.dtype != FLOAT64
    convolve = functools.partial(
        _native_conv if native else _conv_by_matmul,
        window=tuple(kernel.static_dim(axis) for axis in range(len(strides))),
        strides=strides,
        dilations=dilations,
        padding=padding,
        groups=groups,
    )
    return carried(WIDE, convolve, x, kernel)


def _native_conv(
    x: Value,
    kernel: Value,
    window: Ints,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
    groups: int,
) -> Value:
    space = range(len(window))
    counts = [
        _window_count(ir.dim(x, i + 1) + sum(padding[i]), window[i], strides[i], dilations[i])
        for i in space
    ]
    # onnxruntime cannot give no windows, so where that may happen it gives one more to cut off.
    spare = [count.constant is None or not count.constant for count in counts]
    result = onnx_op(
        "Conv",
        ir.move_axis(x, -1, 1),
        ir.transpose(kernel, perm=(len(window) + 1, len(window), *space)),
        shape=(None,) * x.rank,
        strides=strides,
        dilations=dilations,
        pads=[padding[i][0] for i in space]
        + [padding[i][1] + strides[i] * spare[i] for i in space],
        group=groups,
    )
    return ir.move_axis(result, 1, -1)[:, *(slice(-1 if extra else None) for extra in spare)]


def _conv_by_matmul(
    x: Value,
    kernel: Value,
    window: Ints,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
    groups: int,
) -> Value:
    x, last = _padded(x, padding, 0), 2 * len(window) + 1
    for i, geometry in enumerate(zip(window, strides, dilations, strict=True)):
        x = _windows(x, 2 * i + 1, *geometry)
    x = ir.transpose(x, perm=(0, *range(1, last, 2), *range(2, last, 2), last))
    positions, taps = ir.shape(x)[: len(window) + 1], math.prod(window)
    rows, inner, outer = ir.reduce_prod(positions), ir.dim(kernel, -2), ir.dim(kernel, -1)
    ir.check(ir.equal(ir.dim(x, -1), inner * groups), message="the channels do not fit the kernel")
    patches = ir.transpose(ir.reshape(x, [rows, taps, groups, inner]), perm=(2, 0, 1, 3))
    filters = ir.reshape(kernel, [taps * inner, groups, outer / groups])
    products = ir.matmul(
        ir.reshape(patches, [groups, rows, taps * inner]), ir.move_axis(filters, 1, 0)
    )
    result: Value = ir.reshape(ir.move_axis(products, 0, 1), [positions, outer])
    return result


@exports("random")
def _random(shape: Value, *, dtype: np.dtype, distribution: str) -> Value:
    like = ir.zeros(shape, FLOAT64 if dtype == FLOAT64 else FLOAT32)
    numbers = onnx_op(f"Random{distribution.title()}Like", like)
    if distribution == "uniform":
        # Rounding must not reach 1.
        steps = 2.0 ** {2: 7, 4: 23, 8: 52}[dtype.itemsize]
        numbers = ir.minimum(ir.floor(numbers * steps), steps - 1) / steps
    return ir.cast(numbers, dtype)
