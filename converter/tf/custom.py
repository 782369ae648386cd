"""Letting a registered op take and give TensorFlow's CSR variants, in place of four tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.custom import CustomLowering, Storage, grouped
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Lowering, Unsupported
from sparsejit.converter.tf.ops import coo, row_splits
from sparsejit.converter.tf.ops.csr import CsrMatrix


def with_variants(custom: Mapping[str, Lowering]) -> dict[str, Lowering]:
    return {
        name: _WithVariants(lowering) if isinstance(lowering, CustomLowering) else lowering
        for name, lowering in custom.items()
    }


class _WithVariants(Lowering):
    def __init__(self, inner: CustomLowering) -> None:
        self.inner, self.wants_site = inner, False

    def __call__(
        self,
        site: Any,
        operands: Sequence[Any],
        attrs: Mapping[str, Any],
        implied: Callable[[str], bool] = lambda name: False,
    ) -> list[Any]:
        flat, position = list(operands), 0
        for storage in self.inner.inputs.values():
            match flat[position : position + 1]:
                case [CsrMatrix() as matrix] if storage is Storage.CSR:
                    flat[position : position + 1] = _components(matrix)
            position += len(storage.value)
        results = self.inner(site, flat, attrs, implied)
        packed = self._count_with_variants()
        recorded = len(attrs.get("_output_shapes", ()))
        takes_variant = len(flat) > len(operands)
        if not (recorded == packed if recorded else takes_variant):
            return results
        return [
            result
            for name, parts in grouped(self.inner.outputs, results).items()
            for result in ([_variant(*parts)] if self.inner.outputs[name] is Storage.CSR else parts)
        ]

    def _count_with_variants(self) -> int:
        storages = self.inner.outputs.values()
        return sum(1 if storage is Storage.CSR else len(storage.value) for storage in storages)


def _components(x: CsrMatrix) -> list[Value]:
    if x.shape.dim(0) == 3:
        raise Unsupported("a CSR input is one matrix, not a batch of them")
    shape = ir.ensure_shape(x.shape, shape=(2,))
    return [row_splits.from_row_ids(x.cells[:, 1], shape[0]), x.cells[:, 2], x.values, shape]


def _variant(indptr: Value, indices: Value, values: Value, shape: Value) -> CsrMatrix:
    ir.check(shape < 2**31, shape, message="a CSR matrix cannot have size {0}")
    rows = row_splits.row_ids(ir.int64(indptr), ir.dim(values, 0))
    return CsrMatrix(coo.columns(ir.full_like(rows, 0), rows, ir.int64(indices)), values, shape)
