"""NaN survives at the sizes where XLA gives reductions to a library that skips it."""

import jax
import numpy as np
import pytest

import jax_kernels

SHAPE = (128, 64)
CELLS = np.argwhere(np.ones(SHAPE))


def spoilt():
    x = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)
    x[range(0, 64, 2), range(0, 64, 2)] = np.nan
    return x


@pytest.mark.parametrize("reduction", ["max", "min"])
def test_sparse_reduce(kernels, reduction):
    def reduced(values):
        found = [jax_kernels.sparse_reduce(CELLS, values, SHAPE, axis, reduction) for axis in axes]
        return found, [y.sum() for y in found]

    x, axes = spoilt(), (0, 1, None, ())
    for axis, got, total in zip(axes, *jax.jit(reduced)(x.ravel()), strict=True):
        np.testing.assert_array_equal(got, getattr(np, reduction)(x, axis))
        assert np.isnan(total)


def test_sparse_softmax(kernels):
    x = spoilt()
    got = jax.jit(lambda values: jax_kernels.sparse_softmax(CELLS, values, SHAPE))(x.ravel())
    np.testing.assert_allclose(
        got.reshape(SHAPE), np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-5
    )
