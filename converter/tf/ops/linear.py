"""Matrix products."""

from typing import Any

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.tf.ops.operands import require_equal, require_same_shape, size_along
from sparsejit.converter.tf.registry import lowers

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
    Tout: np.dtype | None = None,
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
    """Only the axes under an ellipsis broadcast."""
    sizes: dict[str, Any] = {}
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    for term, x in zip(terms, operands, strict=True):
        front, _, back = term.partition("...")
        for axis, label in [*enumerate(front), *enumerate(back, -len(back))]:
            size = size_along(x, axis)
            if label in sizes:
                require_equal(sizes[label], size, f"axis '{label}' has sizes {{0}} and {{1}}")
            sizes[label] = size
    return ir.einsum(equation, *operands)


@lowers("Cross")
def cross(a: Value, b: Value) -> Value:
    require_same_shape("the vectors", a, b)
    require_equal(size_along(a, -1), 3, "a cross product needs {1} components, not {0}")
    a_next, b_next = (ir.gather(x, [1, 2, 0], axis=-1) for x in (a, b))
    return ir.gather(a * b_next - a_next * b, [1, 2, 0], axis=-1)
