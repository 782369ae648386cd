"""Matrix products."""

from typing import Any

from converter import ir
from converter.ir import Value
from converter.tf.ops.operands import require_equal
from converter.tf.registry import lowers

_GRADIENT_HINTS = ["grad_a", "grad_b", "grad_x", "grad_y"]


@lowers("MatMul", ignore=_GRADIENT_HINTS)
def mat_mul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    a, b = ir.with_rank(a, 2), ir.with_rank(b, 2)
    return ir.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@lowers("BatchMatMulV2", "BatchMatMulV3", ignore=_GRADIENT_HINTS)
def batch_mat_mul_v2(
    a: Value,
    b: Value,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    Tout: Any = None,
) -> Value:
    if Tout is not None:
        a, b = ir.cast(a, Tout), ir.cast(b, Tout)
    return ir.matmul(a, b, transpose_a=adj_x, transpose_b=adj_y)


@lowers("BatchMatMul", ignore=_GRADIENT_HINTS)
def batch_mat_mul(a: Value, b: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    batches = ir.shape(a)[:-2], ir.shape(ir.with_rank(b, a.rank))[:-2]
    require_equal(*batches, message="the batch axes differ in size: {0} and {1}")
    return batch_mat_mul_v2(a, b, adj_x=adj_x, adj_y=adj_y)


@lowers("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    return ir.einsum(equation, *operands)
