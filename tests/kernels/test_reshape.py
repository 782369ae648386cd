"""SparseReshape, against what TensorFlow gives."""

import jax
import numpy as np
import pytest
from jax.experimental import checkify

import jax_kernels as jk
from jax_kernels import padded
from sparsejit.converter.errors import InputError
from tests.kernels.support import FINE, head, pad, same

TVM = [[0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 2, 3]]
ROOT = 3037000499  # The largest side of a square with fewer than 2**63 cells.
OUTSIDE = [[0, 5], [-1, 0], [9, 9]]

ANSWERS = [
    ([[0, 1], [1, 2]], [2, 3], [-1, 2], [[0, 1], [2, 1]], [3, 2]),
    ([[1, 2], [0, 1], [0, 1]], [2, 3], [6], [[5], [1], [1]], [6]),
    ([], [2, 3], [3, -1], [], [3, 2]),
    ([], [0, 3], [-1, 3], [], [0, 3]),
    ([], [3, 0], [3, -1], [], [3, 0]),
    ([], [0, 3], [5, 0], [], [5, 0]),
    ([], [0, 3], [-1], [], [0]),
    ([[0, 1]], [0, 3], [0, 3], [[0, 1]], [0, 3]),
    ([[]], [], [1, 1], [[0, 0]], [1, 1]),
    ([[]], [], [-1], [[0]], [1]),
    ([[]], [], [], [[]], []),
    ([[0, 0]], [1, 1], [], [[]], []),
    ([[4]], [6], [2, 3], [[1, 1]], [2, 3]),
    (OUTSIDE, [2, 3], [2, 3], OUTSIDE, [2, 3]),
    (OUTSIDE, [2, 3], [-1, 3], OUTSIDE, [2, 3]),
    ([[0, 5], [2, 0], [9, 9]], [2, 3], [3, 2], [[2, 1], [3, 0], [18, 0]], [3, 2]),
    ([[0, -1], [-1, 0], [1, -1]], [2, 3], [3, 2], [[0, -1], [-1, -1], [1, 0]], [3, 2]),
    ([[-3, -2]], [2, 3], [3, 2], [[-5, -1]], [3, 2]),
    ([[99999, 99999]], [10**5, 10**5], [-1], [[9999999999]], [10**10]),
    ([[ROOT - 1, ROOT - 1]], [ROOT, ROOT], [-1], [[9223372030926249000]], [ROOT**2]),
    ([[2**63 - 2]], [2**63 - 1], [7, -1], [[6, 1317624576693539400]], [7, 1317624576693539401]),
    ([[2**62, 1]], [2, 4], [4, 2], [[0, 1]], [4, 2]),
    (TVM, [2, 3, 6], [9, -1], [[0, 0], [0, 1], [1, 2], [4, 2], [8, 1]], [9, 4]),
]

ERRORS = [
    ([[0, 1]], [2, 3], [-1, -1], "a second -1 on axis 1"),
    ([[0, 1]], [2, 3], [-2, 3], "size -2 on axis 0 of the new shape"),
    ([[0, 1]], [2, -3], [3, 2], "size -3 on axis 1 of the shape"),
    ([[0, 1]], [2, 3], [4, 2], "has 6 cells but the new shape has 8"),
    ([[0, 1]], [2, 3], [4, -1], "4 does not divide 6"),
    ([[0, 1]], [2, 3], [0, 3], "has 6 cells but the new shape has 0"),
    ([], [0, 3], [0, -1], "beside a 0"),
    ([[0, 1]], [0, 3], [3, 0], "no cells cannot hold entries"),
    ([[0, 1]], [2**32, 2**31], [2**32, 2**31], "more than 9223372036854775807 cells"),
    ([[0, 1]], [2, 3], [2**62, 4], "more than 9223372036854775807 cells"),
    (TVM, [2, 3, 4], [9, -1], "9 does not divide 24"),
]


def entries(indices, shape):
    return np.array(indices, np.int64).reshape(len(indices), len(shape))


def operands(indices, shape, new_shape):
    return entries(indices, shape), np.array(shape, np.int64), np.array(new_shape, np.int64)


def padded_reshape(indices, shape, new_shape):
    indices, shape, new_shape = operands(indices, shape, new_shape)
    return padded.sparse_reshape(pad(indices, 6), shape, new_shape, len(indices))


@pytest.mark.parametrize(("indices", "shape", "new_shape", "moved", "resolved"), ANSWERS)
def test_answers(kernels, x64, indices, shape, new_shape, moved, resolved):
    out, out_shape, status = padded_reshape(indices, shape, new_shape)
    same(head(out, len(indices)), entries(moved, resolved))
    assert (out_shape.tolist(), status.tolist()) == (resolved, FINE)


@pytest.mark.parametrize(("indices", "shape", "new_shape", "message"), ERRORS)
def test_errors(kernels, x64, indices, shape, new_shape, message):
    out, out_shape, status = padded_reshape(indices, shape, new_shape)
    assert message in padded.describe(status.tolist())
    assert not head(out, len(indices)).any()
    assert not np.asarray(out_shape).any()


def test_the_public_kernel_gives_the_same():
    for indices, shape, new_shape, moved, resolved in ANSWERS:
        out, out_shape = jk.sparse_reshape(*operands(indices, shape, new_shape))
        assert (out.tolist(), out_shape.tolist()) == (moved, resolved)
    for indices, shape, new_shape, message in ERRORS:
        with pytest.raises(InputError, match=f"sparse_reshape: .*{message}"):
            jk.sparse_reshape(*operands(indices, shape, new_shape))
    with pytest.raises(InputError, match="3 coordinates but the shape has rank 2"):
        jk.sparse_reshape([[0, 0, 0]], [2, 3], [6])


def test_division_is_exact_for_any_divisor(x64):
    rng = np.random.default_rng(0)
    divisors = [1, 2**62, 2**63 - 1] + [2**bits + step for bits in range(1, 62) for step in (-1, 1)]
    for divisor in divisors:
        cells = (2**63 - 1) // divisor * divisor
        flat = np.array([0, divisor - 1, cells - divisor, cells - 1, *rng.integers(0, cells, 60)])
        out = padded.sparse_reshape(flat[:, None], np.array([cells]), np.array([-1, divisor]))[0]
        same(out, np.stack(np.divmod(flat, divisor), axis=1))


@pytest.mark.parametrize("new_shape", [(50, 40, 30, 20), (300, 200, 20), (1200, 1000)])
def test_many_entries(x64, new_shape):
    flat = np.random.default_rng(0).integers(0, 1_200_000, 800_001)
    shape = (300, 200, 20)
    indices = np.stack(np.unravel_index(flat, shape), axis=1)
    out, _ = jk.sparse_reshape(indices, shape, new_shape)
    assert np.array_equal(out, np.stack(np.unravel_index(flat, new_shape), axis=1))


class TestMoreCellsThanInt32Counts:
    INDICES = np.array([[99999, 99999]], np.int32)
    SHAPE = (10**5, 10**5)

    def test_a_concrete_call_widens(self):
        out, shape = jk.sparse_reshape(self.INDICES, self.SHAPE, [-1])
        assert (out.tolist(), shape.tolist()) == ([[9999999999]], [10**10])

    def test_a_known_shape_raises_while_tracing(self):
        with pytest.raises(InputError, match="enable_x64"):
            jax.jit(lambda indices: jk.sparse_reshape(indices, self.SHAPE, [-1]))(self.INDICES)

    def test_constants_raise_inside_a_32_bit_trace(self):
        with pytest.raises(InputError, match="more than 2147483647 cells"):
            jax.jit(lambda: jk.sparse_reshape(self.INDICES, self.SHAPE, [-1]))()

    def test_a_traced_shape_is_marked_and_reported(self, kernels):
        checked = checkify.checkify(jax.jit(lambda *x: jk.sparse_reshape(*x)))
        error, (out, shape) = checked(self.INDICES, np.array(self.SHAPE), np.array([-1]))
        assert "more than 2147483647 cells" in error.get()
        assert (out.tolist(), shape.tolist()) == ([[-1]], [-1])
