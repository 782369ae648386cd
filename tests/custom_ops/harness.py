"""Small ONNX models around an op `my.Op`, and ways to register it."""

import numpy as np
import onnx
import scipy.sparse

import sparsejit
from jax_kernels.runtime import CUSTOM_LOWERINGS, Options
from sparsejit import Storage
from sparsejit.converter.onnx.importer import OnnxFrontEnd

DENSE, COO, CSR, ROW_SPARSE = Storage

VECTOR = "(float[?] x) => (float[?] y) { y = my.Op(x) }"
CSR_TO_CSR = """
(int64[?] p, int64[?] i, float[?] v, int64[2] s) => (int64[?] P, int64[?] I, float[?] V, int64[2] S)
{ P, I, V, S = my.Op(p, i, v, s) }
"""


def op(function, x=DENSE, y=DENSE, name="Op", **options):
    return sparsejit.register_op(name, inputs={"x": x}, outputs={"y": y}, **options)(function)


def load(graph=VECTOR, poison=True):
    header = '<ir_version: 10, opset_import: ["": 21, "my": 1, "other": 1]> graph '
    front_end = OnnxFrontEnd(onnx.parser.parse_model(header + graph), custom=CUSTOM_LOWERINGS)
    return sparsejit.Model(front_end, Options(poison=poison, smallest_bucket=8))


def run(model, *arrays):
    return list(model(dict(zip(model.inputs, arrays, strict=True))).values())


def demoted(model):
    return [node.source.op for node in model._session.pipeline_for([]).demoted]


def random_csr(seed, rows, columns, density=0.3):
    matrix = scipy.sparse.random_array(
        (rows, columns), density=density, format="csr", dtype=np.float32, random_state=seed
    )
    return sparsejit.CSRMatrix.from_scipy(matrix)


def assert_transposes(model, matrix):
    result = sparsejit.CSRMatrix(*run(model, *matrix))
    np.testing.assert_array_equal(result.to_dense(), matrix.to_dense().T, strict=True)
    assert len(result.values) == len(matrix.values)
