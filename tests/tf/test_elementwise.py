import inspect

import numpy as np
import pytest
import tensorflow as tf

from sparsejit.converter import ir
from sparsejit.converter.errors import UnsupportedOpError
from tests.tf.dense_cases import floats, ints, spec
from tests.tf.harness import assert_matches, lower

raw = tf.raw_ops
SPECIAL = [0, -0.0, 0.3, -0.7, 0.5, 1, -1, 1.5, 2.5, -2.5, 7, -30, 100, np.inf, -np.inf, np.nan]


def each(names, *operands):
    """Raw ops take their operands by keyword only."""
    ops = [getattr(raw, name) for name in names.split()]
    return [op(**dict(zip(inspect.signature(op).parameters, operands, strict=False))) for op in ops]


def pairs(values, dtype):
    return tuple(grid.ravel() for grid in np.meshgrid(*[np.array(values, dtype)] * 2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unary_on_floats(dtype):
    names = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Exp Expm1 Floor Inv
        IsFinite IsInf IsNan Lgamma Log Log1p Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu
        Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh LeakyRelu OnesLike ZerosLike"""

    def function(x):
        # In float64, TensorFlow's erf of infinity is NaN.
        errors = each("Erf Erfc", tf.clip_by_value(x, -1e9, 1e9))
        return [*each(names, x), *errors, tf.math.digamma(x), tf.nn.leaky_relu(x, 1.5)]

    assert_matches(function, (np.array(SPECIAL, dtype),), (np.zeros(0, dtype),))


def test_quantiles_keep_their_tails():
    p = np.array([0, 1e-30, 1e-12, 9e-7, 1e-3, 0.3, 0.5, 0.9, 1 - 1e-7, 1], np.float32)
    assert_matches(lambda p: [tf.math.ndtri(p), tf.math.erfinv(p[4:8] * 2 - 1)], (p,))


def test_binary_on_floats():
    names = """Add AddV2 Atan2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less
        LessEqual Maximum Minimum Mod Mul MulNoNan NotEqual Pow RealDiv SquaredDifference Sub
        TruncateDiv TruncateMod Xdivy Xlog1py Xlogy ApproximateEqual"""
    assert_matches(lambda x, y: each(names, x, y), pairs(SPECIAL, np.float32))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_arithmetic_on_integers(dtype):
    def function(x, y):
        divisor = tf.where(tf.equal(y, 0), tf.ones_like(y), y)
        return [
            *each("Abs Neg Sign Square Round Relu Relu6", x),
            *each("AddV2 Sub Mul Maximum Minimum SquaredDifference Less Equal", x, y),
            *each("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod", x, divisor),
            tf.pow(x, tf.abs(y) % 5),
            tf.clip_by_value(x, -3, 5),
        ]

    assert_matches(function, pairs([0, 1, -1, 2, -3, 7, -8, np.iinfo(dtype).max], dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64])
def test_bitwise(dtype):
    def function(x, y):
        binary = each("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift", x, y)
        return [*binary, *each("Invert PopulationCount", x)]

    values = np.array([0, 1, -1, 5, -100, 7, 8, 63, 64, 2**62 + 3]).astype(dtype)
    assert_matches(function, pairs(values, dtype))


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), ir.BFLOAT16])
def test_half_precision(dtype):
    def function(x):
        unary = each("Relu Sigmoid Tanh Softplus Selu IsFinite LeakyRelu", x)
        return [*unary, tf.math.divide_no_nan(x, tf.floor(x)), tf.reduce_mean(x, 1)]

    assert_matches(function, (floats(3, 5, dtype=dtype),), rtol=2e-2, atol=1e-2)


def test_logic_and_selection():
    def function(x, y):
        a, b = x > 0, y > 0
        return [
            *each("LogicalAnd LogicalOr Equal", a, b),
            ~a,
            raw.Select(condition=a, x=x, y=y),
            raw.Select(condition=a[:, 0], x=x, y=y),
            raw.Select(condition=a, x=tf.zeros_like(y), y=y),
            raw.Select(condition=tf.reduce_any(a), x=x, y=y),
            tf.where(a[:, :1], x, 2.0),
            tf.add_n([x, y, x]),
            raw.ClipByValue(t=x, clip_value_min=y, clip_value_max=y + 0.5),
            raw.ClipByValue(t=x, clip_value_min=0.5, clip_value_max=-0.5),
            tf.nn.bias_add(x, [1.0, 2, 3]),
            tf.nn.bias_add(x[:, :, None, None], [1.0, 2, 3], "NCHW"),
            raw.GuaranteeConst(input=x),
            raw.Print(input=x, data=[], first_n=0),
        ]

    assert_matches(function, *[(floats(n, 3), floats(n, 3, seed=1)) for n in (3, 5, 1, 0)])


def test_casts():
    def function(x):
        small = tf.clip_by_value(tf.where(tf.math.is_nan(x), 0.0, x), -100, 100)
        return [
            *(tf.cast(x, dtype) for dtype in (tf.bool, tf.float16, tf.bfloat16, tf.float64)),
            *(tf.cast(small, dtype) for dtype in (tf.int8, tf.int32, tf.int64)),
            *(raw.Cast(x=x, DstT=dtype, Truncate=True) for dtype in (tf.float16, tf.bfloat16)),
            raw.Cast(x=tf.cast(x, tf.float64) / 3, DstT=tf.float32, Truncate=True),
            tf.cast(x > 0, tf.float32),
            tf.bitcast(x, tf.int32),
            tf.bitcast(tf.bitcast(x, tf.uint8), tf.uint32),
        ]

    assert_matches(function, (np.append(floats(9), np.float32(SPECIAL)),), rtol=0, atol=0)


def test_strings_are_added_and_compared():
    def function(x, y):
        return [x + y, x + "!", x[:, None] + y, tf.equal(x, y), tf.zeros_like(x)]

    assert_matches(function, (["a", "", "b"], ["a", "c", ""]), (["a"], ["b", "c"]))


def test_comparing_shapes_that_do_not_broadcast():
    def function(x, y):
        return [x == y, x != y, x == y[:, :1], x[:, 0] != y[:, 0]]

    assert_matches(function, (floats(4, 2), floats(4, 3)))


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, y: x // y, ints(1, 2), ints(1, 0)),
        (tf.pow, ints(1, 2), ints(1, -1)),
        (tf.add, ints(1), ints(1, 2, 3)),
        (lambda x, y: tf.add_n([x, y]), ints(1, 2), ints(1)),
        (lambda x, y: raw.Select(condition=x > 3, x=x, y=y), ints(1, 2), ints(1)),
        (lambda x, y: tf.nn.bias_add(x[None], y), ints(1, 2), ints(1)),
        (lambda x, y: tf.debugging.check_numerics(x / y, "ratio"), ints(1, 2), ints(1, 0)),
    ],
)
def test_errors(function, good, bad):
    assert_matches(function, (ints(3, 4), good), (ints(3, 4), bad))


def test_complex_numbers_are_refused():
    with pytest.raises(UnsupportedOpError, match="Cast"):
        lower(lambda x: tf.cast(tf.cast(x, tf.complex64), tf.float32), [spec(None)])


def test_a_bound_that_is_nan_clips_nothing():
    def function(x, low, high):
        return tf.raw_ops.ClipByValue(t=x, clip_value_min=low, clip_value_max=high)

    x, nan, one = np.float32([np.nan, -5, 0, 5]), np.float32(np.nan), np.float32(1)
    assert_matches(function, (x, nan, one), (x, -one, nan), (x, one, -one))
