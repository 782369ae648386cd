"""Conversions of values, and of bits."""

import ml_dtypes
import numpy as np
from onnx import helper

from sparsejit.converter import ir
from sparsejit.converter.ir import FLOAT64, Value
from sparsejit.converter.ir.ops.elementwise import float_to_integer_via
from sparsejit.converter.onnx.export.primitives import (
    FLOATS,
    UINT64,
    exports,
    pointwise,
    take,
    widened,
)


def _cast_node(x: Value, dtype: np.dtype) -> Value:
    if x.dtype == dtype:
        return x
    return pointwise("Cast", x, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))


@exports("cast")
def _cast(x: Value, *, dtype: np.dtype) -> Value:
    if ir.is_float(x.dtype) and ir.is_integer(dtype):
        # ONNX leaves the result undefined where it does not fit.
        via, x = float_to_integer_via(dtype), widened(x, FLOATS)
        low, high = float(np.iinfo(via).min), float(np.iinfo(via).max + 1)
        x = _cast_node(ir.select((x >= low) & (x < high), x, low), via)
    return _cast_node(x, dtype)


@exports("bitcast")
def _bitcast(x: Value, *, dtype: np.dtype) -> Value:
    """This opset has no such op, so the bits are worked out by arithmetic."""
    if x.dtype == dtype:
        return x
    old, new = x.dtype.itemsize, dtype.itemsize
    bits = _bits_of(x) if ir.is_float(x.dtype) else ir.cast(ir.cast(x, np.dtype(f"u{old}")), UINT64)
    offsets = np.arange(0, 8 * max(old, new), 8 * min(old, new), dtype=UINT64)
    if new < old:
        bits = ir.shift_right(bits[..., None], offsets) & ((1 << 8 * new) - 1)
    elif new > old:
        fits = ir.equal(ir.dim(x, -1), len(offsets))
        ir.check(fits, message=f"the last axis does not make one {dtype}")
        bits = ir.reduce_sum(ir.shift_left(bits, offsets), -1)
    return _float_from(bits, dtype) if ir.is_float(dtype) else ir.cast(bits, dtype)


def _layout(dtype: np.dtype) -> tuple[int, int, ir.Array]:
    """The bits of the fraction and of the exponent, and for each exponent its last bit's worth."""
    info = ml_dtypes.finfo(dtype)
    exponents = np.arange(1 << info.nexp).clip(1, (1 << info.nexp) - 2)
    return info.nmant, info.nexp, np.ldexp(1.0, exponents - 1 + info.minexp - info.nmant)


def _float_from(bits: Value, dtype: np.dtype) -> Value:
    fraction_bits, exponent_bits, units = _layout(dtype)
    fraction = ir.cast(bits & ((1 << fraction_bits) - 1), FLOAT64)
    exponent = ir.int64(ir.shift_right(bits, fraction_bits)) & (len(units) - 1)
    leading = ir.cast(exponent > 0, FLOAT64) * 2.0**fraction_bits
    special = ir.select(fraction > 0, np.array(np.nan), np.array(np.inf))
    finite = (leading + fraction) * take(units, exponent)
    magnitude = ir.select(exponent < len(units) - 1, finite, special)
    negative = ir.cast(ir.shift_right(bits, fraction_bits + exponent_bits), FLOAT64)
    return ir.cast(magnitude * (1.0 - 2.0 * negative), dtype)


def _bits_of(x: Value) -> Value:
    fraction_bits, exponent_bits, units = _layout(x.dtype)
    ir.check(~ir.is_nan(x), message="ONNX cannot read the bits of a NaN")
    x = ir.cast(x, FLOAT64)
    size = ir.absolute(x)
    lowest = np.append(units[1:-1] * 2.0**fraction_bits, np.inf)
    exponent = ir.search_sorted(lowest, size, side="right")
    significand = ir.cast(ir.select(ir.is_inf(x), 0, size / take(units, exponent)), UINT64)
    negative = ir.cast((x < 0) | (1.0 / x < 0), UINT64)
    head = ir.shift_left(negative, exponent_bits) | ir.cast(exponent, UINT64)
    return ir.shift_left(head, fraction_bits) | (significand & ((1 << fraction_bits) - 1))
