"""Stateless random ops. Their answer is defined: it is the Philox-4x32-10 stream of their seed.

Each 32-bit word is held in a uint64, so that one multiplication gives both halves of a product.
"""

import math
from collections.abc import Sequence

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.ir.ops.reductions import accumulator
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.ops.elementwise import mantissa_bits
from sparsejit.converter.tf.ops.operands import static_int
from sparsejit.converter.tf.ops.random import UINT64, into_range
from sparsejit.converter.tf.registry import lowers, refuse

_PHILOX, _AUTOMATIC = 1, 3  # TensorFlow's numbers for algorithms; on a CPU these are the same
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_SEEDING_KEY = 0x02461E29_3EC8F720
_LOW = 0xFFFFFFFF


def _halves(x: Value) -> tuple[Value, Value]:
    return x & _LOW, ir.shift_right(x, 32)


def _joined(low: Value, high: Value) -> Value:
    return low | ir.shift_left(high, 32)


def _encrypt(key: Value, counter_low: Value, counter_high: Value) -> Sequence[Value]:
    """The four words of one counter."""
    a, b, c, d = *_halves(counter_low), *_halves(counter_high)
    keys = _halves(key)
    for turn in range(10):
        first, second = ((k + turn * step) & _LOW for k, step in zip(keys, _KEY_STEPS, strict=True))
        (a_low, a_high), (c_low, c_high) = (
            _halves(a * _MULTIPLIERS[0]),
            _halves(c * _MULTIPLIERS[1]),
        )
        a, b, c, d = c_high ^ b ^ first, c_low, a_high ^ d ^ second, a_low
    return a, b, c, d


def _blocks(shape: Value, key: Value, counter: Value, alg: Value, wide: bool) -> Sequence[Value]:
    """Enough of the stream for `shape`, as four vectors. A `wide` number takes two words."""
    if static_int(alg) not in (_PHILOX, _AUTOMATIC):
        raise Unsupported("an algorithm other than Philox")
    per_block = 2 if wide else 4
    count = (ir.reduce_prod(ir.int64(shape)) + (per_block - 1)) // per_block
    start = counter[0]
    low = start + ir.cast(ir.iota(count), UINT64)
    return _encrypt(ir.scalar(key), low, counter[1] + ir.cast(low < start, UINT64))


def _arranged(columns: Sequence[Value], shape: Value) -> Value:
    shape = ir.int64(shape)
    return ir.reshape(ir.flatten(ir.stack(columns, 1))[: ir.reduce_prod(shape)], shape)


def _fractions(words: Sequence[Value], dtype: np.dtype) -> list[Value]:
    """Floats in [0, 1), whose mantissas are the low bits."""
    if dtype == ir.FLOAT64:
        words = [_joined(words[1], words[0]), _joined(words[3], words[2])]
    steps = 2 ** mantissa_bits(dtype)
    return [ir.cast(word & steps - 1, dtype) * (1 / steps) for word in words]


@lowers("StatelessRandomGetKeyCounter")
def key_and_counter(seed: Value) -> tuple[Value, Value]:
    seed = ir.cast(ir.ensure_shape(seed, shape=(2,)), UINT64)
    a, b, c, d = _encrypt(ir.constant(_SEEDING_KEY, UINT64), seed[0], seed[1])
    return _joined(a, b)[None], ir.stack([ir.zero(UINT64), _joined(c, d)])


@lowers("StatelessRandomGetAlg")
def algorithm() -> Value:
    return ir.constant(_PHILOX, ir.INT32)


@lowers("StatelessRandomGetKeyCounterAlg")
def key_counter_and_algorithm(seed: Value) -> tuple[Value, Value, Value]:
    return *key_and_counter(seed), algorithm()


@lowers("StatelessRandomUniformV2")
def uniform_v2(
    shape: Value, key: Value, counter: Value, alg: Value, *, dtype: np.dtype = ir.FLOAT32
) -> Value:
    words = _blocks(shape, key, counter, alg, dtype == ir.FLOAT64)
    return _arranged(_fractions(words, dtype), shape)


@lowers("StatelessRandomNormalV2")
def normal_v2(
    shape: Value, key: Value, counter: Value, alg: Value, *, dtype: np.dtype = ir.FLOAT32
) -> Value:
    """The Box-Muller transform."""
    words = _blocks(shape, key, counter, alg, dtype == ir.FLOAT64)
    fractions, columns = _fractions(words, accumulator(dtype)), []
    for first, second in zip(fractions[::2], fractions[1::2], strict=True):
        radius, angle = ir.sqrt(ir.log(ir.maximum(first, 1e-7)) * -2), second * (2 * math.pi)
        columns += [ir.sin(angle) * radius, ir.cos(angle) * radius]
    return ir.cast(_arranged(columns, shape), dtype)


def _bits(shape: Value, key: Value, counter: Value, alg: Value, dtype: np.dtype) -> Value:
    wide = dtype.itemsize == 8
    a, b, c, d = _blocks(shape, key, counter, alg, wide)
    return _arranged([_joined(a, b), _joined(c, d)] if wide else [a, b, c, d], shape)


@lowers("StatelessRandomUniformFullIntV2")
def full_int_v2(
    shape: Value, key: Value, counter: Value, alg: Value, *, dtype: np.dtype = UINT64
) -> Value:
    return ir.cast(_bits(shape, key, counter, alg, dtype), dtype)


@lowers("StatelessRandomUniformIntV2", ignore=["dtype"])
def uniform_int_v2(
    shape: Value, key: Value, counter: Value, alg: Value, low: Value, high: Value
) -> Value:
    return into_range(_bits(shape, key, counter, alg, low.dtype), low, high)


@lowers("StatelessRandomUniform")
def uniform(shape: Value, seed: Value, *, dtype: np.dtype = ir.FLOAT32) -> Value:
    return uniform_v2(shape, *key_counter_and_algorithm(seed), dtype=dtype)


@lowers("StatelessRandomNormal")
def normal(shape: Value, seed: Value, *, dtype: np.dtype = ir.FLOAT32) -> Value:
    return normal_v2(shape, *key_counter_and_algorithm(seed), dtype=dtype)


@lowers("StatelessRandomUniformFullInt")
def full_int(shape: Value, seed: Value, *, dtype: np.dtype = UINT64) -> Value:
    return full_int_v2(shape, *key_counter_and_algorithm(seed), dtype=dtype)


@lowers("StatelessRandomUniformInt", ignore=["dtype"])
def uniform_int(shape: Value, seed: Value, low: Value, high: Value) -> Value:
    return uniform_int_v2(shape, *key_counter_and_algorithm(seed), low, high)


refuse(
    "its seed fixes its answer, and TensorFlow's way of drawing it is not reproduced",
    """StatelessTruncatedNormal StatelessTruncatedNormalV2 StatelessParameterizedTruncatedNormal
    StatelessMultinomial StatelessShuffle StatelessRandomBinomial StatelessRandomPoisson
    StatelessRandomGammaV2 StatelessRandomGammaV3""",
)
