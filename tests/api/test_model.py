"""The Python interface, on a SavedModel with a sparse input and a sparse output."""

import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from jax.experimental import sparse as jax_sparse

import sparsejit
from tests.runtime.graphs import coo_batch, floats


class Recommender(tf.Module):
    def __init__(self):
        self.table = tf.Variable(floats(100, 8))

    @tf.function(
        input_signature=[
            tf.SparseTensorSpec([None, None], tf.int64),
            tf.TensorSpec([None], tf.float32),
        ]
    )
    def serve(self, items, age):
        bags = tf.nn.safe_embedding_lookup_sparse(self.table, items)
        return {
            "score": tf.reduce_sum(bags, 1) + age,
            "kept": tf.sparse.retain(items, items.values > 4),
        }


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    source, path = Recommender(), tmp_path_factory.mktemp("recommender")
    tf.saved_model.save(source, str(path), signatures=source.serve)
    return source, path


@pytest.fixture(scope="module")
def model(saved):
    return sparsejit.load(saved[1])


PARTS = [[0, 1], [2, 0]], [3, 7], [3, 2]
AGE = [1.0, 2.0, 3.0]
DENSE = np.array([[0, 3], [0, 0], [7, 0]])


@pytest.mark.parametrize(
    "items",
    [
        {"items": sparsejit.SparseTensor(*PARTS)},
        {"items": tf.SparseTensor(*PARTS)},
        {"items": scipy.sparse.csr_array(DENSE)},
        {"items": jax_sparse.BCOO.fromdense(DENSE, nse=4)},
        dict(zip(["items/indices", "items/values", "items/dense_shape"], PARTS, strict=True)),
        dict(zip(["items", "items_1", "items_2"], PARTS, strict=True)),
    ],
)
def test_every_spelling_of_a_sparse_input(model, items):
    out = model(items, age=AGE)
    table = floats(100, 8)
    np.testing.assert_allclose(out["score"], [table[3].sum() + 1, 2, table[7].sum() + 3], rtol=1e-5)
    assert out["kept"].indices.tolist() == [[2, 0]] and out["kept/values"].tolist() == [7]


def test_a_sparse_tensor_fits_a_signature_that_only_kept_its_parts(tmp_path):
    function = tf.function(
        lambda x: tf.sparse.to_dense(x),
        input_signature=[tf.SparseTensorSpec([None, None], tf.int64)],
    )
    tf.saved_model.save(tf.Module(), str(tmp_path), signatures=function)
    out = sparsejit.load(tmp_path)(x=sparsejit.SparseTensor(*PARTS))
    np.testing.assert_array_equal(out["output_0"], DENSE)


def test_specs_describe_the_signature(model):
    assert repr(model.inputs) == "{'age': float32[?], 'items': sparse int64[?, ?]}"
    assert model.outputs["kept"].sparse and model.outputs["score"].dtype == np.float32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Agee": AGE}, "no input 'Agee': did you mean 'age'"),
        ({"age": None}, r"must be float32\[\?\], not NoneType"),
        ({"age": [AGE]}, r"must have shape \[\?\], not \[1, 3\]"),
        ({"age": ["1", "2", "3"]}, r"must be float32\[\?\], not str"),
        ({"age": [[1.0], [2.0, 3.0]]}, "not a rectangular array"),
        ({"age": [1e300, 0, 0]}, "cannot hold 1e"),
        ({"age": AGE[:2]}, "sizes 3 and 2"),
        ({"age": scipy.sparse.coo_array(DENSE)}, "is dense"),
        ({"items_1": [1, 2]}, "given twice"),
        ({"items": sparsejit.SparseTensor(PARTS[0], [3.5, 7], PARTS[2])}, "cannot hold 3.5"),
        (
            {"items": sparsejit.SparseTensor(PARTS[0], np.uint64([2**63, 1]), PARTS[2])},
            "cannot hold 92",
        ),
        ({"items": sparsejit.SparseTensor(PARTS[0], [3], PARTS[2])}, "has 1 values and rank 2"),
        (
            {"items": sparsejit.SparseTensor(PARTS[0], [3, 100], PARTS[2])},
            "index 100 at position 1",
        ),
        ({"items": sparsejit.SparseTensor(*PARTS[:2], [10**12, 2])}, "over the limit"),
    ],
)
def test_bad_input_says_what_is_wrong_and_harms_nothing(model, change, message):
    good = {"items": sparsejit.SparseTensor(*PARTS), "age": AGE}
    with pytest.raises(sparsejit.InputError, match=message):
        model(good | change)
    assert model(good)["score"].shape == (3,)


def test_missing_inputs_are_listed(model):
    with pytest.raises(sparsejit.InputError, match=r"missing input 'age' \(float32\[\?\]\)"):
        model(items=sparsejit.SparseTensor(*PARTS))


def test_mixed_traffic_matches_tensorflow_with_few_compilations(saved):
    compiled = []

    def count(event, seconds, **_):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    model, rng = sparsejit.load(saved[1], outputs=["score"]), np.random.default_rng(0)
    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        for batch in rng.integers(1, 513, 300):
            parts, age = coo_batch(rng, batch, rng.uniform(0, 6), 100), floats(batch)
            want = saved[0].serve(tf.SparseTensor(*parts), age)["score"]
            got = model(items=sparsejit.SparseTensor(*parts), age=age)["score"]
            np.testing.assert_allclose(got, want, 1e-4, 1e-5)
    finally:
        jax.monitoring.unregister_event_duration_listener(count)
    assert 0 < len(compiled) == model.compilations <= 20


def test_loading_and_running_never_import_tensorflow(saved):
    program = (
        "import sys, sparsejit;"
        f"model = sparsejit.load({str(saved[1])!r});"
        f"print(model(items=sparsejit.SparseTensor(*{PARTS}), age={AGE})['score'][1]);"
        "print([name for name in ('tensorflow', 'onnxruntime', 'onnx') if name in sys.modules])"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["2.0", "[]"], done.stderr
