"""The distances between the rows of two matrices."""

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.onnx.operands import require_choice
from sparsejit.converter.onnx.registry import lowers


def squared_distances(rows: Value, others: Value) -> Value:
    """By a product, in float64 because its terms cancel."""
    x, y = ir.cast(rows, ir.FLOAT64), ir.cast(others, ir.FLOAT64)
    sizes = ir.reduce_sum(x * x, 1, True) + ir.reduce_sum(y * y, 1)
    sums = ir.maximum(sizes - 2 * ir.matmul(x, y, transpose_b=True), 0)
    return ir.cast(ir.select(ir.is_inf(sizes), sizes, sums), rows.dtype)


@lowers("com.microsoft::CDist")
def distances(a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    require_choice("metric", metric, ("euclidean", "sqeuclidean"))
    ir.shared_dtype("CDist", a, b, kinds="f")
    squares = squared_distances(ir.with_rank(a, 2), ir.with_rank(b, 2))
    return ir.sqrt(squares) if metric == "euclidean" else squares
