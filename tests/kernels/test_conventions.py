"""Capacities and counts, shapes too big for 32 bits, and the public kernels' refusals."""

import doctest
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import jax_kernels as jk
from sparsejit.converter.errors import InputError
from tests.kernels.support import compiled, quickly

INDICES, VALUES, SHAPE = np.int32([[1, 2], [0, 1], [1, 0]]), np.float32([1, 2, 3]), (2, 3)
GIVEN = INDICES, VALUES, SHAPE
STRAY = np.int32([[1, 2], [0, 3], [-1, 0]]), VALUES, SHAPE
DENSE = np.float32([[0, 2, 0], [3, 0, 1]])


def lists(results):
    return jax.tree.map(lambda leaf: np.asarray(leaf).tolist(), results)


def test_the_manual():
    page = Path(__file__).parents[2] / "docs" / "kernels.md"
    failed, attempted = doctest.testfile(str(page), module_relative=False)
    assert attempted > 0
    assert failed == 0
    assert [name for name in jk.__all__ if f"| `{name}" not in page.read_text()] == []


def test_too_small_a_capacity():
    with pytest.raises(InputError, match="dense_to_sparse: the result has 3 entries, more than"):
        jk.dense_to_sparse(DENSE, capacity=2)

    @quickly
    def counts(indices, values, dense):
        given, small = (indices, values, SHAPE), {"capacity": 1}
        results = [
            jk.dense_to_sparse(dense, **small),
            jk.sparse_concat(*zip(given, given, strict=True), **small),
            jk.sparse_slice(*given, (1, 0), (1, 3), **small),
            jk.sparse_retain(indices, values, values > 1, **small),
            jk.sparse_fill_empty_rows(indices, values, (4, 3), **small),
            jk.sparse_add(indices, values, *given, **small),
            jk.sparse_sum_duplicates(*given, **small),
            jk.unique(indices[:, 0], **small),
            jk.row_sparse_transpose(indices[:2, 0], dense, SHAPE, **small),
        ]
        assert {len(result[0]) for result in results} == {1}
        return [result[-1] for result in results]

    assert lists(counts(INDICES, VALUES, DENSE)) == [3, 6, 2, 2, 5, 3, 3, 2, 3]


def test_an_overflow_shows_in_the_last_count_of_a_chain():
    def chain(dense):
        indices, values, count = jk.dense_to_sparse(dense, capacity=3)
        indices, values, count = jk.sparse_add(
            *STRAY[:2], indices, values, SHAPE, other_count=count
        )
        return jk.sparse_retain(indices, values, values > 0, count=count, capacity=10)[-1]

    checked = compiled(checkify.checkify(chain), DENSE)
    assert checked(DENSE)[1] == 3
    error, count = checked(DENSE + 1)
    assert count > 10
    assert "the result has 6 entries, more than the capacity of 3" in error.get()


def test_under_jit_stray_entries_are_left_out():
    @quickly
    def results(indices, values):
        given = indices, values, SHAPE
        return [
            jk.sparse_to_dense(*given),
            jk.sparse_transpose(*given)[1],
            jk.sparse_softmax(*given),
            jk.coo_to_csr(*given)[0],
            jk.sparse_fill_empty_rows(*given)[-1],
            jk.gather_elements(values, indices[:, 1] * 2 - 4, 0),
        ]

    wanted = [[[0, 0, 0], [0, 0, 1]], [1, 0, 0], [1, 0, 0], [0, 0, 1], 2, [1, 3, 0]]
    assert lists(results(*STRAY[:2])) == wanted


def test_no_entries_and_no_axes(kernels):
    @quickly
    def results(indices, values):
        given = indices[:0], values[:0], SHAPE
        scalar = indices[:, :0], values, ()
        return [
            jk.sparse_to_dense(*given, default=4)[0],
            jk.sparse_transpose(*given)[0],
            jk.sparse_add(*given[:2], *given, capacity=1),
            jk.sparse_softmax(*given),
            jk.sparse_reduce(*given, axis=1, reduction="max"),
            jk.sparse_fill_empty_rows(*given)[0],
            jk.coo_to_csr(*given),
            jk.unique(values[:0]),
            jk.dense_to_sparse(indices[:0], capacity=1),
            jk.row_sparse_transpose(indices[:0, 0], indices[:0], (1, 2)),
            jk.sparse_to_dense(*scalar, default=4),
            jk.sparse_sum_duplicates(*scalar, capacity=1),
            jk.dense_to_sparse(values[1]),
        ]

    assert lists(results(INDICES, VALUES)) == [
        [4, 4, 4],
        [],
        ([[0, 0]], [0], 0),
        [],
        [0, 0],
        [[0, 0], [1, 0]],
        ([0, 0, 0], [], []),
        ([], [], [], 0),
        ([[0, 0]], [0], 0),
        ([0, 0], [[0], [0]], 0),
        6,
        ([[]], [6], 1),
        ([[]], [2], 1),
    ]


def test_more_than_2_to_the_31_cells_in_a_32_bit_program(kernels):
    last = 2**17 - 1
    shape = (last + 1,) * 3
    # The first two rows differ by exactly 2**32 in row-major order.
    indices = np.int32([[2**15, 5, last], [0, 5, last], [last, last, 0]])

    @quickly
    def results(indices, values):
        given = indices, values, shape
        return [
            jk.sparse_transpose(*given)[1],
            jk.sparse_reorder(*given)[1],
            jk.sparse_sum_duplicates(*given)[1],
            jk.sparse_softmax(*given),
            jk.sparse_reduce(*given, axis=(0, 1))[last],
            jk.sparse_slice(*given, (1, 0, 0), shape)[1],
            jk.csr_transpose(*jk.coo_to_csr(indices[:, ::2], values, shape[:2]), shape[:2])[1],
        ]

    wanted = [[3, 2, 1], [2, 1, 3], [2, 1, 3], [1, 1, 1], 3, [1, 3, 0], [last, 0, 2**15]]
    assert lists(results(indices, VALUES)) == wanted


def test_a_size_above_2_to_the_31_is_widened_or_refused():
    def joined(indices):
        return jk.sparse_concat([indices] * 2, [[1], [2]], [[2**31 - 1]] * 2)[0]

    assert joined([[5]]).tolist() == [[5], [2**31 + 4]]
    with pytest.raises(InputError, match="int32 cannot index shape"):
        jax.jit(joined)(np.int32([[5]]))
    with pytest.raises(InputError, match="int32 cannot count"):
        jax.eval_shape(jk.dense_to_sparse, jax.ShapeDtypeStruct((2**16, 2**16), bool))


def test_half_precision_sums_do_not_stall():
    ones = np.ones(1000, jnp.bfloat16)
    assert jk.sparse_reduce(np.zeros((1000, 1), np.int32), ones, (1,)) == 1000


def test_transpose_of_rank_3():
    dense = np.random.default_rng(0).integers(0, 3, (2, 3, 4), np.int32)
    indices, values, shape = jk.sparse_transpose(*jk.SparseTensor.from_dense(dense), (1, -1, 0))
    wanted = jk.SparseTensor.from_dense(dense.transpose(1, 2, 0))
    assert lists([indices, values, list(shape)]) == lists(list(wanted))


@pytest.mark.parametrize(
    ("old", "shape", "allowzero", "new"),
    [
        ((2, 1, 2), [0, -1], False, (2, 2)),
        ((2, 3, 4), [-1, 0, 2], False, (4, 3, 2)),
        ((0, 3), [3, 0], True, (3, 0)),
        ((0, 3), [-1, 3], False, (0, 3)),
        ((1,), [], False, ()),
        ((2, 2), [-1, 1], True, (4, 1)),
    ],
)
def test_reshape(old, shape, allowzero, new):
    assert jax.eval_shape(lambda x: jk.reshape(x, shape, allowzero), np.ones(old)).shape == new


def test_the_gradient_of_reshape_keeps_no_array():
    _, pull_back = jax.vjp(lambda x: jk.reshape(x, [-1]), DENSE)
    assert jax.tree.leaves(pull_back) == []
    assert pull_back(DENSE.ravel())[0].tolist() == DENSE.tolist()
    assert jax.tree.leaves(jax.vjp(jnp.sin, DENSE)[1]) != []


def test_gather_elements_with_other_policies():
    assert jk.gather_elements(DENSE, [[-1, 1]], -1, out_of_range="zero").tolist() == [[0, 2]]
    with pytest.raises(InputError, match=re.escape("index -1 at position 0 is not in [0, 3)")):
        jk.gather_elements(DENSE, [[-1, 1]], -1, out_of_range="error")


REFUSALS = [
    ("index 3 at position 1 is not in [0, 3)", lambda: jk.sparse_to_dense(*STRAY)),
    ("a count of 4 does not fit", lambda: jk.sparse_to_dense(*GIVEN, count=4)),
    ("a count of -1 does not fit", lambda: jk.sparse_to_dense(*GIVEN, count=-1)),
    ("a count of 4 does not fit", lambda: jk.sparse_reorder(*GIVEN, count=4)),
    ("a count of 4 does not fit", lambda: jk.sparse_reshape(INDICES, SHAPE, [6], count=4)),
    ("a count of 4 does not fit", lambda: jk.sparse_dense_matmul(*GIVEN, VALUES, count=4)),
    ("a count of 2 does not fit", lambda: jk.embedding_bag(DENSE, [0], [0], 1, count=2)),
    ("count must be integers", lambda: jk.sparse_to_dense(*GIVEN, count=1.0)),
    ("has a negative size", lambda: jk.sparse_to_dense(INDICES, VALUES, (2, -3))),
    ("over the limit", lambda: jk.sparse_to_dense(INDICES, VALUES, (2**20, 2**20))),
    ("values must have shape (3,)", lambda: jk.sparse_to_dense(INDICES, VALUES[:2], SHAPE)),
    ("indices must be integers", lambda: jk.sparse_to_dense(INDICES * 1.0, VALUES, SHAPE)),
    ("default of 0.5 does not fit", lambda: jk.sparse_to_dense([[0]], [1], [2], 0.5)),
    ("default of 300 does not fit", lambda: jk.sparse_to_dense([[0]], np.int8([1]), [2], 300)),
    ("must be known when tracing", lambda: jax.jit(jk.sparse_to_dense)(*GIVEN)),
    ("capacity must be in", lambda: jk.dense_to_sparse(DENSE, capacity=-1)),
    ("indices must have shape (3, 3)", lambda: jk.sparse_transpose(INDICES, VALUES, (2, 3, 4))),
    ("not a permutation", lambda: jk.sparse_transpose(*GIVEN, [1])),
    ("repeated axis", lambda: jk.sparse_transpose(*GIVEN, [1, -1])),
    ("must be equal", lambda: jk.sparse_concat([INDICES] * 2, [VALUES] * 2, [SHAPE, (2, 4)])),
    ("one or more tensors", lambda: jk.sparse_concat([], [], [])),
    ("of one kind", lambda: jk.sparse_add(INDICES, [1, 2, 3], *GIVEN)),
    ("start [-1, 0] has a negative", lambda: jk.sparse_slice(*GIVEN, (-1, 0), (1, 1))),
    ("need 2 numbers", lambda: jk.sparse_slice(*GIVEN, (0,), (1, 1))),
    ("keep must be bool", lambda: jk.sparse_retain(INDICES, VALUES, [0, 1, 2])),
    ("keep must have shape", lambda: jk.sparse_retain(INDICES, VALUES, [True])),
    ("no cell to fill", lambda: jk.sparse_fill_empty_rows([], [], (2, 0))),
    ("out of bounds", lambda: jk.sparse_reduce(*GIVEN, axis=2)),
    ("reduction must be one of", lambda: jk.sparse_reduce(*GIVEN, reduction="mean")),
    ("needs floats", lambda: jk.sparse_softmax(INDICES, [1, 2, 3], SHAPE)),
    ("must have rank 1", lambda: jk.unique(DENSE)),
    ("indptr must have shape (3,)", lambda: jk.csr_transpose([0, 1], [0], [1], SHAPE)),
    ("values must have shape (1,)", lambda: jk.csr_transpose([0, 1, 1], [0], [1, 2], SHAPE)),
    ("has rank 2", lambda: jk.coo_to_csr([[0]], [1], (2,))),
    ("index 2 at position 1", lambda: jk.row_sparse_transpose([0, 2], DENSE, SHAPE)),
    ("index -4 at position 1", lambda: jk.gather_elements(DENSE, [[2, -4]], 1)),
    ("is not in [-0, 0)", lambda: jk.gather_elements(DENSE[:0], [[0]], 0)),
    ("exceed data", lambda: jk.gather_elements(DENSE, [[0]] * 3, 1)),
    ("must have rank 2", lambda: jk.gather_elements(DENSE, [0], 1)),
    ("has 0 cells but the new shape has 9", lambda: jk.reshape(DENSE[:0], [3, 0])),
    ("beside a 0", lambda: jk.reshape(DENSE[:0], [0, -1])),
    ("beside a 0", lambda: jk.reshape(DENSE[:0], [0, -1], allowzero=True)),
    ("no size to copy", lambda: jk.reshape(DENSE, [6, 1, 0])),
    ("a second -1", lambda: jk.reshape(DENSE, [-1, -1])),
    ("below -1", lambda: jk.reshape(DENSE, [-2, -3])),
    ("4 does not divide 6", lambda: jk.reshape(DENSE, [4, -1])),
]


@pytest.mark.parametrize(("message", "call"), REFUSALS, ids=[message for message, _ in REFUSALS])
def test_bad_input_is_refused(message, call):
    with pytest.raises(InputError, match=re.escape(message)):
        call()
