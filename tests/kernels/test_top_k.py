"""top_k against NumPy's stable sort, on both sides of every threshold in the C++."""

import jax.numpy as jnp
import numpy as np
import pytest

from jax_kernels import native, padded
from jax_kernels.padded import platforms

pytestmark = pytest.mark.usefixtures("kernels", "x64")


def reference(x, k, largest):
    x = x.astype(np.float32) if x.dtype == jnp.bfloat16 else x
    if not largest:
        return np.argsort(x, kind="stable")[:, :k]
    return (x.shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1])[:, :k]


def rows_of(dtype, columns):
    """Extremes among chance values, many ties, one value, rising, and falling."""
    rng = np.random.default_rng(columns)
    if np.dtype(dtype).kind in "iu":
        extremes = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)
        x = rng.integers(extremes[0], extremes[1], (5, columns), dtype)
    else:
        extremes = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]).astype(dtype)
        x = rng.standard_normal((5, columns)).astype(dtype)
    x[0, rng.integers(columns, size=12)] = np.resize(extremes, 12)
    x[1], x[2] = rng.choice(extremes, columns), extremes[0]
    x[3], x[4] = np.sort(x[3]), np.sort(x[4])[::-1]
    return x


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, jnp.bfloat16, np.int32, np.uint64])
def test_every_length_and_k_gives_a_stable_order(dtype, largest):
    x = rows_of(dtype, 700)
    for columns, k in [
        (700, 700),
        (700, 79),
        (700, 80),
        (700, 1),
        (95, 95),
        (96, 7),
        (64, 4),
        (64, 5),
        (65, 1),
        (16, 16),
        (1, 1),
        (9, 0),
    ]:
        got = padded.top_k(x, 700, k, columns=columns, largest=largest)
        np.testing.assert_array_equal(got[:, :k], reference(x[:, :columns], k, largest))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint64])
def test_an_accelerator_ranks_long_rows_block_by_block(dtype):
    x = rows_of(dtype, 5003)
    for columns, k in [(5003, 1), (5003, 70), (4100, 9), (75, 70)]:
        with native.using("portable"), platforms.tracing_for("gpu"):
            got = padded.top_k(x, k, columns=columns)
        np.testing.assert_array_equal(got, reference(x[:, :columns], k, True))


@pytest.mark.parametrize("k", [100, 40_000])
def test_rows_that_are_shared_among_threads(k):
    x = np.tile(rows_of(np.float32, 40_000), (3, 1))
    np.testing.assert_array_equal(padded.top_k(x, k, rows=13)[:13], reference(x[:13], k, True))


@pytest.mark.parametrize("count", [-5, 1 << 40])
def test_counts_outside_their_capacity_stay_in_bounds(count):
    got = np.asarray(padded.top_k(rows_of(np.float32, 200), 5, count, rows=count, columns=count))
    assert got.shape == (5, 5) and ((got >= 0) & (got < 200)).all()
