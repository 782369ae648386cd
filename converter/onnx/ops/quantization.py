"""Linear quantisation, on integers of 8 bits or more."""

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import along, wide
from sparsejit.converter.onnx.ops.products import matmul
from sparsejit.converter.onnx.ops.windows import WINDOW_ATTRIBUTES, conv
from sparsejit.converter.onnx.registry import lowers
from sparsejit.converter.onnx.scope import Site
from sparsejit.converter.onnx.tensors import dtype_of


def _spread(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, which is one per tensor, per index of `axis` or per block along it."""
    if block_size:
        return ir.gather(parameter, ir.iota(ir.dim(x, axis)) // block_size, axis=axis)
    if parameter.dims in ((), (1,)):
        return ir.scalar(parameter)
    return along(ir.with_rank(parameter, 1), axis, x.rank)


def _saturate(scaled: Value, zero: Value | None, dtype: np.dtype) -> Value:
    if not ir.is_integer(dtype) or dtype.itemsize > 2:
        raise Unsupported(f"quantising to {ir.dtype_name(dtype)}")
    rounded = ir.rint(wide(scaled))
    rounded = rounded if zero is None else rounded + ir.cast(zero, rounded.dtype)
    return ir.cast(ir.clip(rounded, *ir.finite_range(dtype)), dtype)


def _centred(x: Value, zero: Value | None) -> Value:
    ir.shared_dtype("a quantised tensor", x, kinds="i")
    return ir.cast(x, ir.INT32) if zero is None else ir.cast(x, ir.INT32) - ir.cast(zero, ir.INT32)


@lowers("QuantizeLinear", ignore=["saturate"])  # it steers only the 8-bit floats
def quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Value:
    dtype = zero.dtype if zero is not None else np.dtype(np.uint8)
    dtype = dtype_of(output_dtype) if output_dtype else dtype
    real = dtype_of(precision) if precision else scale.dtype
    real = real if ir.is_float(real) else ir.FLOAT64
    scaled = ir.cast(x, real) / ir.cast(_spread(scale, x, axis, block_size), real)
    return _saturate(scaled, None if zero is None else _spread(zero, x, axis, block_size), dtype)


@lowers("DequantizeLinear")
def dequantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    steps = _centred(x, None if zero is None else _spread(zero, x, axis, block_size))
    factor = wide(_spread(scale, x, axis, block_size))
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    return ir.cast(ir.cast(steps, factor.dtype) * factor, dtype)


@lowers("DynamicQuantizeLinear")
def quantize_by_range(x: Value) -> list[Value]:
    low, high = ir.minimum(ir.reduce_min(x), 0), ir.maximum(ir.reduce_max(x), 0)
    scale = ir.select(ir.equal(low, high), 1, (high - low) / 255)
    zero = _saturate(-low / scale, None, np.dtype(np.uint8))
    return [quantize(x, scale, zero), scale, zero]


def _per_row(parameter: Value | None) -> Value | None:
    """A vector has an element for each row of the left operand."""
    if parameter is None or parameter.rank != 1:
        return parameter
    return ir.scalar(parameter) if parameter.dims == (1,) else parameter[:, None]


@lowers("MatMulInteger")
def integer_matmul(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return matmul(_centred(a, _per_row(a_zero)), _centred(b, b_zero))


@lowers("QLinearMatMul")
def quantized_matmul(*operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    factor = _per_row(wide(a_scale)) * wide(b_scale) / _per_row(wide(scale))
    total = integer_matmul(a, b, a_zero, b_zero)
    return _saturate(ir.cast(total, factor.dtype) * factor, _per_row(zero), zero.dtype)


@lowers("ConvInteger", ignore=WINDOW_ATTRIBUTES)
def integer_conv(
    site: Site,
    x: Value,
    kernel: Value,
    x_zero: Value | None = None,
    kernel_zero: Value | None = None,
    *,
    group: int = 1,
) -> Value:
    x = _centred(x, None if x_zero is None else ir.scalar(x_zero))
    kernel = _centred(kernel, None if kernel_zero is None else _spread(kernel_zero, kernel, 0))
    return conv(site, x, kernel, group=group)


@lowers("QLinearConv", ignore=WINDOW_ATTRIBUTES)
def quantized_conv(site: Site, *operands: Value, group: int = 1) -> Value:
    x, x_scale, x_zero, kernel, kernel_scale, kernel_zero, scale, zero, *bias = operands
    total = integer_conv(site, x, kernel, x_zero, kernel_zero, group=group)
    if bias and bias[0] is not None:
        total = total + _spread(bias[0], total, 1)
    factor = ir.scalar(x_scale) * _spread(kernel_scale, total, 1) / ir.scalar(scale)
    return _saturate(ir.cast(total, factor.dtype) * factor, ir.scalar(zero), zero.dtype)
