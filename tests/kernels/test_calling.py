"""What all public kernels promise about dtypes, jit and errors."""

import doctest

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import jax_kernels as jk
from jax_kernels.ops import reporting
from sparsejit.converter.errors import InputError

P = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
BAD = np.array([[1, 1], [0, 3]], np.int32)
MESSAGE = "gather_nd: index 3 at position 1 is not in [0, 3)"


@pytest.mark.parametrize("name", jk.__all__)
def test_docstring_examples(name):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(getattr(jk, name), globs=vars(jk) | {"np": np}):
        runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0


def test_64_bit_arrays_stay_64_bit_and_no_setting_changes():
    indices, values = jk.sparse_reorder(np.array([[2**40], [5]]), np.array([0.1, 0.2]), [2**41])
    assert (indices.tolist(), values.tolist()) == ([[5], [2**40]], [0.2, 0.1])
    assert jk.sparse_reorder(indices, values, [2**41])[0].tolist() == [[5], [2**40]]
    assert jnp.zeros(1).dtype == np.float32


def test_python_numbers_get_the_default_dtypes():
    indices, values = jk.sparse_reorder([[1], [0]], [0.5, 1.5], [2])
    assert (indices.dtype, values.dtype) == (np.int32, np.float32)
    assert jk.sparse_dense_matmul([[0, 0]], [0.1], (1, 1), np.ones(1)).tolist() == [0.1]


@pytest.mark.parametrize("params", [["a", "b"], [[1], [2, 3]], [2**70], None])
def test_what_is_not_an_array_of_numbers(params):
    with pytest.raises(InputError, match="gather_nd: "):
        jk.gather_nd(params, [[0]])


def test_a_32_bit_trace_does_not_narrow_an_index():
    with pytest.raises(InputError, match="does not fit int32"):
        jax.jit(lambda params: jk.gather_nd(params, np.array([[2**32, 0]])))(P)


def test_unsigned_indices_are_taken_where_they_fit():
    indices, _ = jk.sparse_reorder(np.uint32([[2**32 - 1], [1]]), [0, 0], [2**32])
    assert indices.tolist() == [[1], [2**32 - 1]]
    with pytest.raises(InputError, match="fit int64, not uint64"):
        jk.sparse_reorder(np.uint64([[2**63], [1]]), [0, 0], [1])


def test_sizes_must_be_static():
    with pytest.raises(InputError, match="num_rows must be known when tracing"):
        jax.jit(jk.embedding_bag)(P, BAD[0], BAD[0], 2)
    with pytest.raises(InputError, match="shape must be known when tracing"):
        jax.jit(jk.sparse_dense_matmul)(BAD, P[:, 0], (2, 2), P)


def test_errors_are_raised_wherever_the_values_are_known(kernels):
    with pytest.raises(InputError, match="index 3"):
        jax.jit(lambda: jk.gather_nd(P, BAD))()
    with pytest.raises(InputError, match="index 3"):
        jax.grad(lambda params: jk.gather_nd(params, BAD).sum())(P)


def gradient(params, indices):
    return jax.grad(lambda params: jk.gather_nd(params, indices).sum())(params)


def batched(params, indices):
    return jax.vmap(jk.gather_nd, (None, 0))(params, jnp.stack([0 * indices, indices]))


def looped(params, indices):
    return jax.lax.map(lambda some: jk.gather_nd(params, some), jnp.stack([0 * indices, indices]))


@pytest.mark.parametrize("hidden", [True, False], ids=["own primitive", "debug_check"])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (jk.gather_nd, [5, 0]),
        (gradient, [[0, 0, 0], [0, 1, 0]]),
        (batched, [[1, 1], [5, 0]]),
        (looped, [[1, 1], [5, 0]]),
    ],
)
def test_under_jit_errors_go_to_checkify(monkeypatch, hidden, function, expected):
    monkeypatch.setattr(reporting, "_HIDDEN", hidden and reporting._HIDDEN)
    jitted = jax.jit(lambda *operands: function(*operands))
    assert jitted(P, BAD).tolist() == expected
    checked = jax.jit(checkify.checkify(jitted))
    assert MESSAGE in checked(P, BAD)[0].get()
    assert checked(P, BAD % 2)[0].get() is None


def test_a_callers_program_stays_free_of_effects():
    assert not jax.make_jaxpr(jk.gather_nd)(P, BAD).effects


def test_public_kernels_compose_in_a_32_bit_program(kernels):
    def loss(values, dense, indices):
        indices, _ = jk.sparse_reshape(indices, (2, 3), (3, -1))
        indices, values = jk.sparse_reorder(indices, values, (3, 2))
        product = jk.sparse_dense_matmul(indices, values, (3, 2), dense)
        bags = jk.embedding_bag(product, [0, 2], [0, 0], 1, combiner="mean")
        return jk.gather_nd(bags, [0, 1])

    values, indices = np.float32([[10, 20], [30, 40]]), np.array([[1, 2], [0, 0]])
    both = jax.vmap(jax.value_and_grad(loss), (0, None, None))
    losses, gradients = jax.jit(both)(values, P, indices)
    assert (losses.tolist(), gradients.tolist()) == ([45, 115], [[2.5, 1], [2.5, 1]])
