"""Custom ops in TensorFlow graphs: components, CSR variants, and attributes."""

import numpy as np
import pytest
import tensorflow as tf

import jax_kernels as jk
import sparsejit
from sparsejit import CSRMatrix, SparseTensor, UnsupportedOpError
from tests.custom_ops.harness import COO, CSR, DENSE, demoted, op, random_csr

MATRIX = tf.SparseTensorSpec([None, None], tf.float32)


def transpose(x, type, conjugate=False):
    return {"y": CSRMatrix(*jk.csr_transpose(*x), x.shape[::-1])}


def padded_transpose(x, x_count, x_shape, type, conjugate=False):
    y = CSRMatrix(*jk.csr_transpose(*x, count=x_count), x.shape[::-1])
    return {"y": y, "y_count": x_count, "y_shape": x_shape[::-1]}


def through_csr(x):
    variant = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=x.indices, values=x.values, dense_shape=x.dense_shape
    )
    variant = tf.raw_ops.SparseMatrixTranspose(input=variant, type=tf.float32)
    return {"y": tf.raw_ops.CSRSparseMatrixToDense(sparse_input=variant, type=tf.float32)}


@pytest.mark.parametrize("function", [transpose, padded_transpose])
def test_a_csr_variant_is_one_operand(function):
    op(function, CSR, CSR, name="SparseMatrixTranspose", override=True)
    model = sparsejit.from_function(tf.function(through_csr), MATRIX)
    calls = [node for node in model._session.module().graph.nodes if node.op == "custom"]
    x = random_csr(0, 5, 7).to_coo()
    np.testing.assert_array_equal(model(x=x)["y"], through_csr(x.to_tf())["y"])
    assert len(calls) == 1 and not demoted(model)


def test_a_batch_of_csr_matrices_is_refused():
    op(transpose, CSR, CSR, name="SparseMatrixTranspose", override=True)
    with pytest.raises(UnsupportedOpError, match="one matrix, not a batch"):
        sparsejit.from_function(tf.function(through_csr), tf.SparseTensorSpec([2, 3, 4]))


def test_a_saved_model_gives_a_sparse_tensor_as_three_operands(tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda x: {"y": tf.sparse.softmax(x)}, input_signature=[MATRIX])
    tf.saved_model.save(module, tmp_path, signatures=module.f)
    op(lambda x: {"y": -x.values}, COO, DENSE, name="SparseSoftmax", override=True)
    result = sparsejit.load(tmp_path)(x=SparseTensor([[0, 1], [2, 0]], [1, 2], [3, 2]))
    assert result["y"].values.tolist() == [-1, -2]


def test_a_saved_model_tells_that_an_output_is_a_variant(tmp_path):
    def to_csr_and_back(x):
        variant = tf.raw_ops.DenseToCSRSparseMatrix(dense_input=x, indices=tf.where(x > 0))
        return {"y": tf.raw_ops.CSRSparseMatrixToDense(sparse_input=variant, type=tf.float32)}

    @sparsejit.register_op(
        "DenseToCSRSparseMatrix",
        inputs={"x": DENSE, "at": DENSE},
        outputs={"y": CSR},
        override=True,
    )
    def diagonal(x, at):
        return {"y": CSRMatrix([0, 1, 2], [0, 1], x.diagonal(), x.shape)}

    module = tf.Module()
    module.f = tf.function(to_csr_and_back, input_signature=[tf.TensorSpec([2, 2])])
    tf.saved_model.save(module, tmp_path, signatures=module.f)
    assert sparsejit.load(tmp_path)(x=[[1, 2], [3, 4]])["y"].tolist() == [[1, 0], [0, 4]]


def graph_def(path, attr):
    path.write_text(f"""
        node {{ name: "x" op: "Placeholder"
                attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
                attr {{ key: "shape" value {{ shape {{ dim {{ size: -1 }} }} }} }} }}
        node {{ name: "mine" op: "Op" input: "x" attr {{ {attr} }} }}""")
    return path


def test_an_op_that_tensorflow_lacks(tmp_path):
    op(lambda x: {"y": SparseTensor(np.arange(len(x))[:, None], x, [9])}, y=COO)
    path = graph_def(tmp_path / "graph.pbtxt", 'key: "T" value { type: DT_FLOAT }')
    result = sparsejit.load(path, outputs=["mine:1", "mine:2"])(x=[4, 5])
    assert [y.tolist() for y in result.values()] == [[4, 5], [9]]


@pytest.mark.parametrize(
    ("name", "value"), [("Threshold", "f: 0.5"), ("Tout", "type: DT_INT8"), ("axis", "i: 1")]
)
def test_only_an_attribute_that_repeats_a_type_may_go_untaken(tmp_path, name, value):
    op(lambda x: {"y": x})
    path = graph_def(tmp_path / "graph.pbtxt", f'key: "{name}" value {{ {value} }}')
    with pytest.raises(UnsupportedOpError, match=f"Op \\(attribute '{name}'\\) at mine"):
        sparsejit.load(path, outputs=["mine"])
