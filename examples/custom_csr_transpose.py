"""Supply two ops that an ONNX model uses and sparsejit lacks: transposes of sparse matrices.

python examples/custom_csr_transpose.py
"""

import tempfile
from pathlib import Path

import onnx

import jax_kernels as jk
import sparsejit
from sparsejit import CSRMatrix, RowSparseTensor, Storage

# In a graph, a sparse matrix is its arrays and then its shape.
GRAPH = """
<ir_version: 10, opset_import: ["": 21, "example": 1]>
transposes (
    int64[?] a_indptr, int64[?] a_indices, float[?] a_values, int64[2] a_shape,
    int64[?] b_indices, float[?, ?] b_values, int64[2] b_shape
) => (
    int64[?] at_indptr, int64[?] at_indices, float[?] at_values, int64[2] at_shape,
    int64[?] bt_indices, float[?, ?] bt_values, int64[2] bt_shape
) {
    at_indptr, at_indices, at_values, at_shape =
        example.CsrTranspose(a_indptr, a_indices, a_values, a_shape)
    bt_indices, bt_values, bt_shape = example.RowSparseTranspose(b_indices, b_values, b_shape)
}
"""


@sparsejit.register_op("CsrTranspose", inputs={"x": Storage.CSR}, outputs={"y": Storage.CSR})
def csr_transpose(x):
    """The plainest form of op. It sees exact sizes, and is compiled for each."""
    return {"y": CSRMatrix(*jk.csr_transpose(*x), shape=x.shape[::-1])}


@sparsejit.register_op(
    "RowSparseTranspose", inputs={"x": Storage.ROW_SPARSE}, outputs={"y": Storage.ROW_SPARSE}
)
def row_sparse_transpose(x, x_count, capacity):
    """Only columns that are not all zero become rows, so the values decide the result's size.

    Taking `x_count` lets the stored rows arrive padded. `capacity` grows until the result fits.
    """
    indices, values, count = jk.row_sparse_transpose(*x, count=x_count, capacity=capacity)
    return {"y": RowSparseTensor(indices, values, x.shape[::-1]), "y_count": count}


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "transposes.onnx")
        onnx.save(onnx.parser.parse_model(GRAPH), path)
        model = sparsejit.load(path)

    matrix = [[1, 0, 2, 0], [0, 0, 0, 0], [0, 0, 3, 0]]
    a, b = CSRMatrix.from_dense(matrix), RowSparseTensor.from_dense(matrix)
    outputs = list(model(dict(zip(model.inputs, [*a, *b], strict=True))).values())
    at, bt = CSRMatrix(*outputs[:4]), RowSparseTensor(*outputs[4:])
    print("CSR transpose:", at.to_dense().tolist())
    print("Row-sparse transpose:", bt.to_dense().tolist())
    print("Its stored rows:", bt.indices.tolist())


if __name__ == "__main__":
    main()
