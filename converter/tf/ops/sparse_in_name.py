"""The two dense ops that have "Sparse" in their names."""

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.tf.ops.linear import mat_mul
from sparsejit.converter.tf.registry import lowers


@lowers("SparseMatMul", ignore=["a_is_sparse", "b_is_sparse"])
def sparse_mat_mul(
    a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    a, b = ir.cast(a, ir.FLOAT32), ir.cast(b, ir.FLOAT32)
    return mat_mul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@lowers("SparseSoftmaxCrossEntropyWithLogits")
def sparse_softmax_cross_entropy(logits: Value, labels: Value) -> tuple[Value, Value]:
    """The loss of each row, and its gradient."""
    logits, labels = ir.with_rank(logits, 2), ir.int64(ir.with_rank(labels, 1))[:, None]
    ir.require_same_length("logits and labels", logits, labels)
    classes = ir.dim(logits, 1)
    ir.check(classes > 0, message="there must be at least one class")
    log_probabilities = ir.softmax(logits, log=True)
    loss = -ir.gather_elements(log_probabilities, labels, axis=1)[:, 0]
    one_hot = ir.cast(ir.equal(labels, ir.iota(classes)), logits.dtype)
    return loss, ir.exp(log_probabilities) - one_hot
