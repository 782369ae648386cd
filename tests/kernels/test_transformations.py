"""Every padded kernel under vmap, grad and export, and at capacity 0."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_kernels import native, padded
from tests.kernels.support import head, pad

COUNT, CAPACITY = 5, 7
INDICES = pad([[2, 1], [0, 2], [2, 1], [0, 0], [3, 2]], CAPACITY)
VALUES = pad([0.0, -1.5, 2.0, 0.75, 3.0], CAPACITY)
DENSE = np.arange(1.0, 13).reshape(4, 3) / 5
KERNELS = 9


def everything(indices, values, dense, count):
    """The valid part of each kernel's results, and zeros for the rest."""

    def valid(array, length=count):
        mask = jnp.arange(len(array)) < length
        return jnp.where(mask.reshape(-1, *[1] * (array.ndim - 1)), array, 0)

    rows, columns, default = indices[:, 0], indices[:, 1], dense[0, 0]
    reshaped = padded.sparse_reshape(indices, np.array([4, 3]), np.array([2, -1]), count)
    positions, trues = padded.true_positions(rows > 0, count)
    firsts, inverse, distinct = padded.unique(rows, count)
    _, filled, _, _, total, _ = padded.fill_empty_rows(indices, values, default, 4, count)
    return [
        valid(reshaped[0]),
        *map(valid, padded.sparse_reorder(indices, values, count)),
        valid(padded.gather_nd(dense, indices, count)[0]),
        *(
            padded.scatter_nd(dense, indices, values, count, reduction=reduction)[0]
            for reduction in ("replace", "add", "mul", "max")
        ),
        *(
            padded.embedding_bag(dense, columns, rows, 4, count, weights=values, combiner=how)[0]
            for how in ("mean", "sqrtn")
        ),
        valid(positions, trues),
        valid(firsts, distinct),
        valid(inverse),
        valid(filled, total),
        padded.to_dense(indices, values, default, (4, 3), count, ordered=False)[0],
    ]


@pytest.fixture(scope="module")
def unbatched():
    with jax.enable_x64(True):
        return jax.jit(everything).lower(INDICES, VALUES, DENSE, COUNT).compile()


def test_vmap(kernels, x64, unbatched):
    indices, counts = np.stack([INDICES, INDICES[[4, 3, 2, 1, 0, 5, 6]]]), np.array([COUNT, 2])
    batched = jax.jit(jax.vmap(lambda i, n: everything(i, VALUES, DENSE, n)))(indices, counts)
    for member in range(2):
        expected = unbatched(indices[member], VALUES, DENSE, int(counts[member]))
        for actual, wanted in zip(batched, expected, strict=True):
            np.testing.assert_allclose(np.asarray(actual)[member], wanted, rtol=1e-12)


def test_gradients_match_finite_differences_and_skip_padding(kernels, x64, unbatched):
    rng = np.random.default_rng(0)
    mixers = [rng.random(out.shape) for out in unbatched(INDICES, VALUES, DENSE, COUNT)]

    def mixed(outputs):
        return sum((out * mixer).sum() for out, mixer in zip(outputs, mixers, strict=True))

    def numeric(values, dense):
        return mixed(map(np.asarray, unbatched(INDICES, values, dense, COUNT)))

    gradient = jax.grad(lambda *x: mixed(everything(INDICES, *x, COUNT)), argnums=(0, 1))
    by_values, by_dense = jax.jit(gradient)(VALUES, DENSE)
    steps = 1e-6 * np.eye(CAPACITY)[:COUNT]
    slopes = [numeric(VALUES + step, DENSE) - numeric(VALUES - step, DENSE) for step in steps]
    np.testing.assert_allclose(head(by_values, COUNT), np.array(slopes) / 2e-6, atol=1e-6)
    assert np.asarray(by_values)[COUNT:].tolist() == [0, 0]
    steps = 1e-6 * np.eye(DENSE.size).reshape(-1, *DENSE.shape)
    slopes = [numeric(VALUES, DENSE + step) - numeric(VALUES, DENSE - step) for step in steps]
    np.testing.assert_allclose(np.ravel(by_dense), np.array(slopes) / 2e-6, atol=1e-6)


def test_a_constant_infinity_does_not_reach_the_gradient(kernels):
    def first_row(weights):
        table, places = np.float32([[2], [np.inf]]), np.arange(2)
        return padded.embedding_bag(table, places, places, 2, 1, weights=weights)[0][0, 0]

    assert jax.jit(jax.grad(first_row))(np.ones(2, np.float32)).tolist() == [2, 0]


def test_capacity_zero(kernels, x64, unbatched):
    empty = jax.jit(lambda *x: everything(*x))(INDICES[:0], VALUES[:0], DENSE, 3)
    for actual, wanted in zip(empty, unbatched(INDICES, VALUES, DENSE, 0), strict=True):
        np.testing.assert_array_equal(actual, head(wanted, len(actual)))


def test_no_rows_to_read_or_write(kernels):
    nothing, zero = np.zeros((0, 2), np.float32), np.zeros(1, np.int32)

    @jax.jit
    def statuses():
        return [
            padded.embedding_bag(nothing, zero, zero, 1)[-1],
            padded.embedding_bag(np.ones((1, 2), np.float32), zero, zero, 0)[-1],
            padded.scatter_nd(nothing, zero[None], np.ones((1, 2), np.float32))[-1],
            padded.to_dense(zero[None], zero, 0, (0,), ordered=True)[-1],
            padded.fill_empty_rows(zero[None], zero, 0, 0)[-1],
        ]

    for status in statuses():
        assert padded.describe(status).endswith("0 at position 0 is not in [0, 0)")


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, jnp.bfloat16, np.complex64])
def test_values_of_any_width_are_moved_intact(dtype):
    indices, values = np.array([[2], [0]]), np.array([1, 0], dtype)

    @jax.jit
    def moved(values):
        return [
            padded.sparse_reorder(indices, values)[1],
            padded.gather_nd(values, indices // 2)[0],
            padded.to_dense(indices, values, 1, (3,), ordered=False)[0],
            padded.fill_empty_rows(indices, values, 1, 3)[1][:3],
        ]

    assert [out.tolist() for out in moved(values)] == [[0, 1], [0, 1], [0, 1, 1], [0, 1, 1]]
    assert {out.dtype for out in moved(values)} == {values.dtype}


def custom_calls(text):
    return re.findall(r"custom_call @(\w+)", text)


def test_each_kernel_is_one_custom_call_on_the_cpu(kernels, x64):
    if kernels == "native" and native.module("kernels") is None:
        pytest.skip("the C++ kernels are not built")
    text = jax.jit(lambda *x: everything(*x)).lower(INDICES, VALUES, DENSE, COUNT).as_text()
    assert len(set(custom_calls(text))) == (KERNELS if kernels == "native" else 0)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_get_plain_xla(x64, platform):
    export = jax.export.export(jax.jit(everything), platforms=[platform])
    assert custom_calls(export(INDICES, VALUES, DENSE, COUNT).mlir_module()) == []


@pytest.mark.parametrize(
    ("handler", "results"),
    [
        ("gather_nd", [((CAPACITY - 1,), np.float64), ((4,), np.int64)]),
        ("gather_nd", [((CAPACITY,), np.float64), ((3,), np.int64)]),
        ("embedding_bag", [((4, 3), np.float64), ((4,), np.int64)]),
        ("sparse_reorder", [((4, 3), np.float64)]),
    ],
)
def test_a_malformed_custom_call_fails_cleanly(x64, handler, results):
    if native.module("kernels") is None:
        pytest.skip("the C++ kernels are off")
    padded.gather_nd(DENSE, INDICES)  # The first use registers the handlers.
    types = [jax.ShapeDtypeStruct(*result) for result in results]
    with pytest.raises(Exception, match="wrong shapes or types"):
        jax.block_until_ready(padded.dispatch.call(handler, types, DENSE, INDICES, 7, 4, 3))
