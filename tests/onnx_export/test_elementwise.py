import numpy as np
import pytest

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.ops.elementwise import ELEMENTWISE
from tests.onnx_export.harness import (
    ALL,
    FLOATS,
    INTEGERS,
    NUMBERS,
    RUNTIME_ERRORS,
    Case,
    agree,
    both_fail,
    edges,
    sample,
)

DIVISIONS = {"divide", "floor_divide", "floor_mod", "truncate_mod"}
BINARY = DIVISIONS | {
    *("add", "subtract", "multiply", "power", "atan2", "maximum", "minimum", "and", "or", "xor"),
    *("shift_left", "shift_right", "equal", "not_equal", "less", "less_equal"),
}
ROUNDED = {"lgamma", "digamma", "sin", "cos", "tan"}  # beside a zero, only the absolute error holds


def takes(name, dtype):
    try:
        ELEMENTWISE[name].infer(*[ir.Value(ir.TensorType(dtype, ()))] * (1 + (name in BINARY)))
    except ModelError:
        return False
    return True


@pytest.mark.parametrize("name", sorted(set(ELEMENTWISE) - BINARY))
def test_unary(name):
    def operand(dtype):
        if not ir.is_float(dtype):
            return edges(dtype)
        sizes = np.concatenate([np.geomspace(1e-30, 0.1, 12), np.linspace(0.11, 26, 60), [0.9999]])
        x = np.concatenate([edges(dtype), sizes.astype(dtype), -sizes.astype(dtype)])
        return x[~(abs(x) > 300) | np.isinf(x)] if name in ("sin", "cos", "tan") else x

    operands = [operand(dtype) for dtype in ALL if takes(name, dtype)]
    op = ELEMENTWISE[name]
    agree(lambda *xs: [op(x) for x in xs], *operands, knowing=["rank"], absolute=name in ROUNDED)
    agree(op, operands[-1][:0], knowing=["nothing"])


@pytest.mark.parametrize("name", sorted(BINARY))
def test_binary(name):
    operands = []
    for dtype in (dtype for dtype in ALL if takes(name, dtype)):
        x = y = edges(dtype)
        if ir.is_integer(dtype):
            y = y[y != 0] if name in DIVISIONS else y[y >= 0] if name == "power" else y
        operands += [x[:, None], y]
    op = ELEMENTWISE[name]
    agree(lambda *xs: list(map(op, xs[::2], xs[1::2])), *operands, knowing=["rank"])


@pytest.mark.parametrize("name", [*sorted(DIVISIONS), "power", "shift_left", "shift_right"])
def test_constant_right_operand(name):
    rights = (0, 1, 5) if name not in DIVISIONS else (-3, -1, 1, 4)
    op = ELEMENTWISE[name]
    agree(lambda x: [op(x, y) for y in rights], edges(ir.INT64), knowing=["shape"])


@pytest.mark.parametrize("name", [*sorted(DIVISIONS), "power"])
def test_a_bad_right_operand_fails_unless_the_left_is_empty(name):
    bad = np.array([-1 if name == "power" else 0])
    both_fail(ELEMENTWISE[name], [4, 5], bad, match="by zero|negative power")
    agree(ELEMENTWISE[name], np.zeros(0, int), bad)


def test_select():
    def select(condition, *xs):
        return [ir.select(condition, x, ir.flip(x, 0)) for x in xs]

    agree(select, [[True], [False]], *map(edges, ALL), knowing=["rank"], slack=0)


@pytest.mark.parametrize("dtype", [*NUMBERS, ir.BOOL], ids=str)
def test_cast(dtype):
    x = edges(dtype)
    if ir.is_float(dtype):
        with np.errstate(over="ignore"):
            x = np.append(x, np.array([2.0**31, 3e9, 2.0**63, 1e19, -(2.0**31), 4e4]).astype(dtype))
    targets = [*NUMBERS, ir.BOOL]
    agree(lambda x: [ir.convert(x, dtype=to) for to in targets], x, knowing=["rank"], slack=0)


def test_a_cast_down_and_up_again_still_rounds():
    def through(x, n):
        floats = [ir.cast(ir.cast(x, dtype), x.dtype) for dtype in NUMBERS]
        return floats + [ir.cast(ir.cast(n, dtype), n.dtype) for dtype in NUMBERS]

    agree(through, np.float32([1.0001, 300.3, -0.7]), [2**40 + 257, -1], slack=0)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS[::3]], ids=str)
def test_bitcast(dtype):
    x = edges(dtype)
    if ir.is_float(dtype):
        x = np.append(x[1:], sample(np.dtype(f"u{dtype.itemsize}"), 200).view(dtype))
        x = np.append(x[~np.isnan(x)], np.array([-0.0, 1e-7, 1e-40, 5e-324]).astype(dtype))
    x = np.resize(x, (len(x), 8))

    def bitcasts(x):
        for to in (*FLOATS, ir.INT64, np.dtype("u1"), np.dtype("i2"), np.dtype("u4")):
            ratio = to.itemsize // dtype.itemsize
            yield ir.bitcast(x[:, :ratio] if ratio > 1 else x, dtype=to)

    with np.errstate(invalid="ignore"):
        agree(lambda x: list(bitcasts(x)), x, knowing=["rank"], slack=0)


def test_the_bits_of_a_nan_are_not_guessed():
    case = Case(lambda x: ir.bitcast(x, dtype=ir.INT32), [np.float32([np.nan])], "rank")
    with pytest.raises(RUNTIME_ERRORS, match="bits of a NaN"):
        case.in_onnxruntime()
