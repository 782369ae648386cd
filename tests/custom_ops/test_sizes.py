"""Exact sizes, padded ones, and outputs that the data sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import jax_kernels as jk
import sparsejit
from sparsejit import CSRMatrix, InputError, RowSparseTensor, SparseTensor
from tests.custom_ops.harness import (
    COO,
    CSR,
    CSR_TO_CSR,
    DENSE,
    ROW_SPARSE,
    assert_transposes,
    demoted,
    load,
    op,
    random_csr,
    run,
)

POSITIVES = """(float[?] x) => (float[?] y) <float zero = {0}> {
    keep = Greater(x, zero)
    kept = Compress(x, keep)
    out = my.Op(kept)
    y = Neg(out)
}"""


def transposed(x, **count):
    return CSRMatrix(*jk.csr_transpose(*x, **count), x.shape[::-1])


def test_by_default_the_function_sees_exact_sizes_inside_the_program():
    op(lambda x: {"y": transposed(x)}, CSR, CSR)
    model = load(CSR_TO_CSR)
    for matrix in (random_csr(0, 5, 7), random_csr(1, 5, 7), random_csr(2, 3, 2, density=0)):
        assert_transposes(model, matrix)
    assert model.compilations == 2 and not demoted(model)


def test_after_a_size_from_the_data_an_exact_op_runs_between_programs():
    op(lambda x: {"y": x[::-1] * len(x)})
    model = load(POSITIVES)
    assert run(model, [1, -2, 3, 4])[0].tolist() == [-12, -9, -3]
    assert demoted(model) == ["my::Op"]
    before = model.compilations
    assert run(model, [-1, 5, 6, 7])[0].tolist() == [-21, -18, -15]
    assert model.compilations == before
    assert run(model, [-1, -1, -1, -1])[0].tolist() == []
    assert model.compilations == before + 1


def test_a_padded_op_stays_in_the_program_and_sees_zeros():
    op(lambda x, x_count: {"y": x - x.sum() / x_count.astype(x.dtype), "y_count": x_count})
    model = load(POSITIVES)
    for x, y in (([1, -2, 3], [1, -1]), ([-1], []), ([4] * 7 + [12], [1] * 7 + [-7])):
        assert run(model, x)[0].tolist() == y
    assert model.compilations == 1 and not demoted(model)


def test_a_matrix_padded_in_entries_and_shape_needs_few_programs():
    def transpose(x, x_count, x_shape):
        return {"y": transposed(x, count=x_count), "y_count": x_count, "y_shape": x_shape[::-1]}

    op(transpose, CSR, CSR)
    model = load(CSR_TO_CSR)
    for seed, shape in enumerate([(6, 9), (5, 3), (7, 16), (1, 1), (6, 0), (0, 4), (4, 17)]):
        assert_transposes(model, random_csr(seed, *shape))
    assert model.compilations <= 3 and not demoted(model)


def test_a_dense_input_can_be_padded_on_every_axis():
    op(lambda x, x_shape: {"y": x.T + x.sum(), "y_shape": x_shape[::-1]})
    model = load("(float[?, ?] x) => (float[?, ?] y) { y = my.Op(x) }")
    for rows, columns in ((2, 3), (5, 2), (0, 1)):
        x = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)
        np.testing.assert_array_equal(run(model, x)[0], x.T + x.sum(), strict=True)
    assert model.compilations == 1


def test_equal_lengths_get_equal_capacities():
    @sparsejit.register_op("Op", inputs={"x": COO, "w": DENSE, "b": DENSE}, outputs={"y": DENSE})
    def layer(x, x_count, x_shape, w, b, b_count):
        shape = x.shape[0], len(w)
        product = jk.sparse_dense_matmul(x.indices, x.values, shape, w)
        return {"y": product + b[:, None], "y_count": x_shape[0]}

    model = load(
        "(int64[?, 2] i, float[?] v, int64[2] s, float[5, 3] w, float[?] b) => (float[?, 3] y)"
        "{ y = my.Op(i, v, s, w, b) }"
    )
    w = np.arange(15, dtype=np.float32).reshape(5, 3)
    for rows in (6, 3, 8):
        x, b = random_csr(rows, rows, 5, density=0.8).to_coo(), np.arange(rows)
        np.testing.assert_allclose(run(model, *x, w, b)[0], x.to_dense() @ w + b[:, None], 1e-5)
    assert model.compilations == 1


def test_a_capacity_grows_until_the_result_fits():
    def transpose(x, x_count, capacity):
        *arrays, count = jk.row_sparse_transpose(*x, count=x_count, capacity=capacity)
        return {"y": RowSparseTensor(*arrays, x.shape[::-1]), "y_count": count}

    op(transpose, ROW_SPARSE, ROW_SPARSE)
    model = load(
        "(int64[?] i, float[?, ?] v, int64[2] s) => (int64[?] I, float[?, ?] V, int64[2] S)"
        "{ I, V, S = my.Op(i, v, s) }"
    )
    for columns in (0, 8, 9, 100):
        dense = np.zeros((4, 100), np.float32)
        dense[1, 100 - columns :] = 1 + np.arange(columns)
        result = RowSparseTensor(*run(model, [1], dense[1:2], dense.shape))
        assert result.indices.tolist() == list(range(100 - columns, 100))
        np.testing.assert_array_equal(result.to_dense(), dense.T)
    assert model.compilations > 1


def test_a_count_and_a_traced_shape_size_a_coo_output_for_the_ops_after_it():
    def large_entries(x):
        indices, values, count = jk.dense_to_sparse(jnp.where(x > 2, x, 0), capacity=len(x))
        return {"y": SparseTensor(indices, values, indices.max(0) + 1), "y_count": count}

    op(large_entries, y=COO)
    model = load(
        "(float[?] x) => (int64[?, 1] i, float mean, int64[1] s)"
        "{ i, v, s = my.Op(x) mean = ReduceMean<keepdims = 0>(v) }"
    )
    assert [y.tolist() for y in run(model, [3, 1, 5, 0])] == [[[0], [2]], 4, [3]]


def test_a_count_above_the_arrays_is_an_error():
    op(lambda x: {"y": x, "y_count": x.sum().astype(int)})
    model = load()
    assert run(model, [1, 1, 0])[0].tolist() == [1, 1]
    for first in (4, -1):
        with pytest.raises(InputError, match=f"'Op' gives {first} for 'y_count', not 0 to 3"):
            run(model, [first, 0, 0])


def test_errors_of_kernels_and_of_checkify_reach_the_caller():
    def pick(x, x_count):
        checkify.check(x[0] >= 0, "{} is negative", x[0])
        return {"y": jk.gather_nd(jnp.float32([5, 6]), x.astype(int)[:, None]), "y_count": x_count}

    op(pick)
    model = load()
    with pytest.raises(InputError, match=r"my::Op node .*gather_nd: index 7 at position 1"):
        run(model, [0, 7])
    with pytest.raises(InputError, match=r"my::Op node .*: -0.5 is negative$"):
        run(model, [-0.5])
    assert run(model, [1, 0, 1])[0].tolist() == [6, 5, 6]


def test_malformed_sparse_operands_never_reach_the_function():
    op(lambda x, x_count: {"y": x, "y_count": x_count}, CSR, CSR)
    model = load(CSR_TO_CSR)
    for arrays, message in [
        (([0, 1, 2], [0, 3], [1, 1]), r"index 3 of input 'x' is not in \[0, 3\)"),
        (([1, 1, 2], [0, 1], [1, 1]), "must rise from 0 to 2, but is 1 at position 0"),
        (([0, 3, 2], [0, 1], [1, 1]), "must rise from 0 to 2, but is 2 at position 2"),
        (([0, 1, 1], [0, 1], [1, 1]), "must rise from 0 to 2, but is 1 at position 2"),
        (([0, 2], [0, 1], [1, 1]), "the indptr of input 'x': sizes 2 and 3 differ"),
        (([0, 1, 2], [0, 1], [1]), "the indices of input 'x': sizes 2 and 1 differ"),
    ]:
        with pytest.raises(InputError, match=message):
            run(model, *arrays, [2, 3])


def test_a_malformed_sparse_result_is_an_error():
    op(lambda x: {"y": SparseTensor(x.astype(int)[:, None], x, [3])}, y=COO)
    model = load("(float[?] x) => (float[?] v) { i, v, s = my.Op(x) }")
    with pytest.raises(InputError, match=r"my::Op node .*index 3 of output 'y' is not in"):
        run(model, [3])


def test_an_op_that_no_guess_suits_is_traced_per_request():
    op(lambda x: {"y": x.reshape(-1, 7).sum(1)})
    assert run(load(), np.ones(14))[0].tolist() == [7, 7]


def test_an_op_in_a_loop_grows_its_capacity():
    def twice(x, x_count, capacity):
        return {"y": x[jnp.arange(capacity) // 2], "y_count": 2 * x_count}

    op(twice)
    model = load("""(float[?] x, int64 turns) => (float[?] y) {
        y = Loop(turns, "", x) <body = f (int64 i, bool go, float[?] a) => (bool on, float[?] b) {
            on = Identity(go)
            b = my.Op(a)
        }>
    }""")
    assert run(model, [1, 2], 3)[0].tolist() == [1] * 8 + [2] * 8
    assert not demoted(model)


def test_gradients_flow_through_an_op():
    op(lambda x: {"y": jk.gather_nd(x * x, jnp.array([[1], [1], [0]]))})
    fn, params = load().as_jax({"x": [1.0, 2.0]})
    gradient = jax.grad(lambda x: fn(params, {"x": x})["y"].sum())(jnp.array([3.0, 5.0]))
    assert gradient.tolist() == [6, 20]
