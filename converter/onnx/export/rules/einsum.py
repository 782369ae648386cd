"""Einsum as matrix products. onnxruntime's own rounds integers, and crashes on an empty axis."""

from typing import NamedTuple

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.onnx.export.primitives import WIDE, carried, exports


class _Term(NamedTuple):
    """A tensor with a letter for each axis."""

    labels: str
    value: Value

    def sizes(self, labels: str) -> list[Value]:
        return [ir.dim(self.value, self.labels.index(label)) for label in labels]

    def arranged(self, labels: str) -> Value:
        perm = [self.labels.index(label) for label in labels]
        return self.value if labels == self.labels else ir.transpose(self.value, perm=perm)

    def summed_to(self, needed: str) -> "_Term":
        gone = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Term(_among(self.labels, needed), ir.reduce_sum(self.value, gone))


def _among(labels: str, others: str) -> str:
    return "".join(label for label in labels if label in others)


def _outside(labels: str, others: str) -> str:
    return "".join(label for label in labels if label not in others)


@exports("einsum")
def _einsum(*operands: Value, equation: str) -> Value:
    spelled, wanted = equation.split("->")
    labels = spelled.split(",")

    def contract(*operands: Value) -> Value:
        total, *rest = map(_diagonal, labels, operands)
        while rest:
            term = rest.pop(0)
            total = _product(total, term, wanted + "".join(later.labels for later in rest))
        return total.summed_to(wanted).arranged(wanted)

    return carried(WIDE, contract, *operands)


def _diagonal(labels: str, x: Value) -> _Term:
    """The term with each of its labels once."""
    x = ir.with_rank(x, len(labels))
    for label in dict.fromkeys(labels):
        axes = [axis for axis, other in enumerate(labels) if other == label]
        if len(axes) > 1:
            sizes = ir.vector(*(ir.dim(x, axis) for axis in axes))
            ir.check(ir.equal(sizes, sizes[0]), message=f"the axes '{label}' differ in size")
            x = ir.transpose(x, perm=[*axes, *(i for i in range(x.rank) if i not in axes)])
            x = ir.gather_nd(x, ir.stack([ir.iota(sizes[0])] * len(axes), 1), out_of_range="wrap")
            labels = label + _outside(labels, label)
    return _Term(labels, x)


def _product(a: _Term, b: _Term, needed: str) -> _Term:
    a, b = a.summed_to(needed + b.labels), b.summed_to(needed + a.labels)
    shared = _among(a.labels, b.labels)
    batch, inner = _among(shared, needed), _outside(shared, needed)
    rows, columns = _outside(a.labels, shared), _outside(b.labels, shared)
    pairs = zip(a.sizes(inner), b.sizes(inner), strict=True)
    depth = [ir.select(ir.equal(x, 1), y, x) for x, y in pairs]

    def matrices(term: _Term, own: str) -> Value:
        x, leading, kept = term.arranged(batch + own + inner), term.sizes(batch), term.sizes(own)
        if inner and not all(x.constant is not None and x.constant > 1 for x in term.sizes(inner)):
            x = ir.broadcast_to(x, [*leading, *kept, *depth])
        if len(own) == len(inner) == 1:
            return x
        merged: Value = ir.reshape(
            x, [*leading, *(ir.reduce_prod(ir.vector(p)) for p in (kept, depth))]
        )
        return merged

    result = ir.matmul(matrices(a, rows), matrices(b, columns), transpose_b=True)
    if not len(rows) == len(columns) == 1:
        result = ir.reshape(result, [ir.shape(result)[:-2], *a.sizes(rows), *b.sizes(columns)])
    return _Term(batch + rows + columns, ir.with_rank(result, len(batch + rows + columns)))
