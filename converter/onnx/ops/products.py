"""Matrix products."""

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import wide
from sparsejit.converter.onnx.registry import lowers
from sparsejit.converter.onnx.scope import dense
from sparsejit.converter.onnx.tensors import Sparse


@lowers("MatMul")
def matmul(a: Value, b: Value) -> Value:
    """As in NumPy, a vector counts as a row on the left and as a column on the right."""
    product = ir.matmul(a[None] if a.rank == 1 else a, b[:, None] if b.rank == 1 else b)
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1]
    return ir.squeeze(product, axes=added) if added else product


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    if not ir.is_float(x.dtype) and not factor.is_integer():
        raise Unsupported(f"scaling integers by {factor}")
    return x * (factor if ir.is_float(x.dtype) else int(factor))


@lowers("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    is_vector = a.rank == 1
    product = ir.matmul(
        wide(a[None] if is_vector else a),
        wide(ir.with_rank(b, 2)),
        transpose_a=bool(transA) and not is_vector,
        transpose_b=bool(transB),
    )
    result = _scaled(ir.squeeze(product, axes=(0,)) if is_vector else product, alpha)
    if c is not None and beta != 0:
        sizes = c.shape
        widens = (
            sizes is None
            or len(sizes) > result.rank
            or any(
                n != 1 and (n is None or n != result.dim(i - len(sizes)))
                for i, n in enumerate(sizes)
            )
        )
        # C may not widen the product, as plain broadcasting would let it.
        c = ir.broadcast_to(c, ir.shape(result)) if widens else c
        result = result + _scaled(wide(c), beta)
    return ir.cast(result, a.dtype)


@lowers("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    return ir.einsum(equation, *operands)


@lowers("com.microsoft::SparseToDenseMatMul", any_operands=True)
def sparse_dense_matmul(
    a: Sparse | Value, b: Value, *, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Value:
    b = ir.with_rank(dense(b), 2)
    if not isinstance(a, Sparse):
        return gemm(ir.with_rank(a, 2), b, alpha=alpha, transA=transA, transB=transB)
    table = ir.transpose(b, perm=(1, 0)) if transB else b
    indices = ir.ensure_shape(a.indices, shape=(None, 2))
    outer, inner = (1, 0) if transA else (0, 1)
    sizes = a.dense_shape[inner], ir.dim(table, 0)
    ir.check(ir.equal(*sizes), *sizes, message="the inner sizes differ: {0} and {1}")
    rows, columns = indices[:, outer], indices[:, inner]
    product = ir.embedding_bag(table, columns, rows, a.dense_shape[outer], a.values, weighted=True)
    return _scaled(product, alpha)
