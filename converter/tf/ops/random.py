"""Stateful random ops. Each call gives fresh numbers of the right distribution; seeds go unused."""

import math
from typing import Any

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.ir.ops.reductions import accumulator
from sparsejit.converter.tf.registry import lowers

UINT64 = np.dtype(np.uint64)
_SEEDS = ["seed", "seed2"]


def _uniform(shape: Any, dtype: np.dtype) -> Value:
    numbers: Value = ir.random(ir.int64(shape), dtype=dtype, distribution="uniform")
    return numbers


def into_range(bits: Value, low: Value, high: Value) -> Value:
    """Random uint64 bits, as integers from `low` up to but without `high`."""
    ok = (low < high) | ir.equal(ir.size(bits), 0)
    ir.check(ok, low, high, message="there are no integers from {0} up to {1}")
    span = ir.cast(high, UINT64) - ir.cast(low, UINT64)
    return low + ir.cast(bits % ir.maximum(span, 1), low.dtype)


@lowers("RandomUniform", ignore=_SEEDS)
def random_uniform(shape: Value, *, dtype: np.dtype) -> Value:
    return _uniform(shape, dtype)


@lowers("RandomUniformInt", ignore=_SEEDS)
def random_uniform_int(shape: Value, low: Value, high: Value) -> Value:
    upper, lower = (ir.cast(_uniform(shape, ir.FLOAT64) * 2.0**32, UINT64) for _ in range(2))
    return into_range(ir.shift_left(upper, 32) | lower, low, high)


@lowers("RandomStandardNormal", ignore=_SEEDS)
def random_normal(shape: Value, *, dtype: np.dtype) -> Value:
    return ir.random(ir.int64(shape), dtype=dtype, distribution="normal")


@lowers("TruncatedNormal", ignore=_SEEDS)
def truncated_normal(shape: Value, *, dtype: np.dtype) -> Value:
    """Within two standard deviations, by inverting the distribution function."""
    centred = _uniform(shape, accumulator(dtype)) * 2 - 1
    return ir.cast(ir.clip(ir.erfinv(centred * math.erf(2**0.5)) * 2**0.5, -2, 2), dtype)


@lowers("Multinomial", ignore=_SEEDS)
def multinomial(logits: Value, count: Value, *, output_dtype: np.dtype = ir.INT64) -> Value:
    """A class whose logit is not finite is never drawn."""
    logits = ir.cast(ir.with_rank(logits, 2), ir.FLOAT64)
    ir.check(ir.dim(logits, 1) > 0, message="there are no classes to draw from")
    finite = ir.absolute(logits) < math.inf
    peak = ir.reduce_max(ir.select(finite, logits, -math.inf), 1, keepdims=True)
    totals = ir.scan(ir.select(finite, ir.exp(logits - peak), 0), "sum", 1)
    draws = _uniform(ir.vector(ir.dim(logits, 0), count), ir.FLOAT64) * totals[:, -1, None]
    return ir.cast(ir.search_sorted(totals, draws, side="right"), output_dtype)


@lowers("RandomShuffle", ignore=_SEEDS)
def random_shuffle(x: Value) -> Value:
    if x.shape == ():
        return x
    rows = ir.dim(x, 0)
    return ir.gather(x, ir.top_k(_uniform([rows], ir.FLOAT64), rows)[1])
