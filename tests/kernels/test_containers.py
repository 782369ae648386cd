"""The containers as pytrees, and their conversions."""

import pickle
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR

from jax_kernels import CSRMatrix, RowSparseTensor, SparseTensor
from sparsejit.converter.errors import InputError
from tests.kernels.support import same

DENSE = np.float32([[0, 2, 4], [0, 0, 0], [3, 0, 1]])
KINDS = [SparseTensor, CSRMatrix, RowSparseTensor]


def lists(container):
    return [np.asarray(part).tolist() for part in container]


def test_parts_are_kept_as_given():
    indices, values = np.array([[2**40]]), np.array([0.1])
    tensor = SparseTensor(indices, values, [2**41])
    assert tensor.indices is indices
    assert tensor.values is values
    assert lists(pickle.loads(pickle.dumps(tensor))) == [[[2**40]], [0.1], [2**41]]
    assert lists(jax.tree.map(np.copy, tensor)) == [[[2**40]], [0.1], [2**41]]
    empty = SparseTensor([], [], [2, 3])
    assert (empty.indices.shape, empty.indices.dtype) == ((0, 2), np.int64)


def test_strings():
    tensor = SparseTensor([[1, 0], [0, 1]], [b"a\0", b"b"], [2, 2])
    assert tensor.to_dense().tolist() == [[b"", b"b"], [b"a\0", b""]]
    assert CSRMatrix.from_coo(tensor).values.tolist() == [b"b", b"a\0"]
    assert lists(SparseTensor.from_dense(["", "a"])) == [[[1]], ["a"], [2]]


@pytest.mark.parametrize("kind", KINDS)
def test_under_jit_grad_and_vmap(kind):
    container = kind.from_dense(DENSE)
    same(container.to_dense(), DENSE)
    assert isinstance(container.to_dense(), np.ndarray)

    def with_gradient(container):
        loss = jax.grad(lambda given: (given.to_dense() ** 2).sum(), allow_int=True)
        return container.to_dense(), loss(container).values

    batch = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), container)
    dense, gradient = jax.jit(jax.vmap(with_gradient))(batch)
    same(dense, [DENSE, DENSE])
    same(gradient, 2 * batch.values)


def test_a_dense_shape_on_the_device_is_data():
    def grown(tensor):
        return SparseTensor(tensor.indices, tensor.values, tensor.dense_shape + 1)

    tensor = SparseTensor([[0]], [1.0], jnp.array([2]))
    assert jax.jit(grown)(tensor).to_dense().tolist() == [1, 0, 0]
    assert jax.tree.structure(jax.device_get(tensor)) == jax.tree.structure(tensor)
    with pytest.raises(InputError, match="dense_shape must be known when tracing"):
        jax.jit(SparseTensor.to_dense)(tensor)


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "dok", "lil"])
def test_from_scipy(form):
    matrix = scipy.sparse.coo_array(DENSE).asformat(form)
    for kind in (SparseTensor, CSRMatrix):
        assert lists(kind.from_scipy(matrix)) == lists(kind.from_dense(DENSE))


@pytest.mark.parametrize(
    ("container", "library"),
    [
        *(
            (SparseTensor([[0, 1], [0, 1], [1, 0]], [1, 2, 0], (2, 2)), x)
            for x in ("scipy", "bcoo")
        ),
        *(
            (CSRMatrix([0, 2, 3], [1, 1, 0], [1, 2, 0], (2, 2)), x)
            for x in ("scipy", "bcoo", "bcsr")
        ),
    ],
)
def test_round_trips_keep_duplicates_and_stored_zeros(container, library):
    theirs = getattr(container, f"to_{library}")()
    same(theirs.todense(), [[0, 3], [0, 0]])
    assert lists(getattr(container, f"from_{library}")(theirs)) == lists(container)


def test_tensorflow():
    tf = pytest.importorskip("tensorflow")
    for kind in (SparseTensor, CSRMatrix):
        same(tf.sparse.to_dense(kind.from_dense(DENSE).to_tf()), DENSE)
        assert lists(kind.from_tf(tf.sparse.from_dense(DENSE))) == lists(kind.from_dense(DENSE))
    words = SparseTensor([[2**40]], [b"a\0"], [2**41])
    assert lists(SparseTensor.from_tf(words.to_tf())) == lists(words)


def test_bcoo_with_padding_batches_and_blocks():
    data = np.arange(1, 13, dtype=np.float32).reshape(2, 3, 2)
    indices = np.int32([[[2], [4], [-4]]])  # Shared by the batch. The 4 is padding.
    bcoo = BCOO((data, indices), shape=(2, 4, 2))
    wanted = np.asarray(bcoo.todense())
    assert lists(SparseTensor.from_bcoo(bcoo)) == lists(SparseTensor.from_dense(wanted))
    same(jax.jit(lambda bcoo: SparseTensor.from_bcoo(bcoo).to_dense())(bcoo), wanted)


def test_bcsr_with_padding():
    arrays = np.float32([2, 4, 3, 1, np.nan]), np.int32([1, 2, 0, 2, 0]), np.int32([0, 2, 2, 4])
    bcsr = BCSR(arrays, shape=(3, 3))
    assert lists(CSRMatrix.from_bcsr(bcsr)) == lists(CSRMatrix.from_dense(DENSE))
    same(jax.jit(lambda bcsr: CSRMatrix.from_bcsr(bcsr).to_bcsr().todense())(bcsr), DENSE)


def test_bcoo_is_wide_in_a_wide_program(x64):
    assert SparseTensor([[2**40]], [1.0], [2**41]).to_bcoo().indices.tolist() == [[2**40]]


REFUSALS = [
    ("int32 cannot index", SparseTensor([[2**40]], [1.0], [2**41]).to_bcoo),
    ("does not fit int32", SparseTensor([[0]], [2**40], [1]).to_bcoo),
    ("index 3 at position 0", SparseTensor([[3]], [1.0], [3]).to_bcoo),
    ("index -1 at position 0", SparseTensor([[-1]], [1.0], [3]).to_dense),
    ("indices must have shape (2, 1)", SparseTensor([[0]], [1, 2], [3]).to_dense),
    ("indices must be integers", SparseTensor([[0.5]], [1], [3]).to_dense),
    ("over the limit", SparseTensor([[0]], [1], [2**40]).to_dense),
    ("two strings", SparseTensor([[0], [0]], ["a", "b"], [1]).to_dense),
    ("cannot hold object", SparseTensor([[0, 0]], ["a"], [1, 1]).to_scipy),
    ("indptr must rise", CSRMatrix([0, 2, 1], [0], [1], (2, 2)).to_scipy),
    ("index 2 at position 0", CSRMatrix([0, 1], [2], [1], (1, 2)).to_bcsr),
    ("index 2 at position 0", RowSparseTensor([2], [[1]], (2, 1)).to_dense),
    ("values must have shape (1, 2)", RowSparseTensor([0], [[1]], (2, 2)).to_dense),
    ("has rank 2", lambda: CSRMatrix.from_dense([1, 2])),
    ("expected a SparseTensor", lambda: CSRMatrix.from_coo(DENSE)),
    ("expected a SciPy", lambda: SparseTensor.from_scipy(DENSE)),
    ("not an array", lambda: SparseTensor([[0], [0, 1]], [1, 2], [2])),
    ("is traced", lambda: jax.jit(SparseTensor.from_dense)(DENSE)),
]


@pytest.mark.parametrize(("message", "call"), REFUSALS, ids=[message for message, _ in REFUSALS])
def test_bad_input_is_refused(message, call):
    with pytest.raises(InputError, match=re.escape(message)):
        call()


def test_importing_the_kernels_loads_no_other_sparse_library():
    heavy = {"scipy.sparse", "jax.experimental.sparse", "tensorflow", "onnx"}
    code = f"import sys, jax_kernels; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
