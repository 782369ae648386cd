"""Fitting a registered op to a TensorFlow node: its handles, and the outputs in the file."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.custom import CustomLowering, Stated, Storage, grouped, labels
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Lowering, Unsupported
from sparsejit.converter.tf.files.graphs import UNORDERED
from sparsejit.converter.tf.frames import Site
from sparsejit.converter.tf.handles import Variable
from sparsejit.converter.tf.ops import coo, row_splits
from sparsejit.converter.tf.ops.csr import CsrMatrix
from sparsejit.converter.tf.ops.tables import Table

# For some ops, the attribute that is the type of their last operand.
_OPERAND_TYPES = {
    **dict.fromkeys(("Identity", "AddV2", "Sub", "Mul", "Equal", "Less", "Greater", "Pack"), "T"),
    "Cast": "SrcT",
    "TensorListSetItem": "element_dtype",
}


def with_variants(custom: Mapping[str, Lowering]) -> dict[str, Lowering]:
    lowerings = dict(custom)
    for name, lowering in custom.items():
        if isinstance(lowering, CustomLowering):
            lowerings[name] = lowerings[name + UNORDERED] = _WithVariants(lowering)
    return lowerings


class _Results(NamedTuple):
    """`places` has the position, among the registered tensors, of each output that refs number."""

    site: Site
    places: Sequence[int]

    def stated_results(self) -> list[Stated]:
        """A SavedModel does not define an op that only a loop or a branch uses."""
        node = self.site.node
        dtypes = dict(enumerate(self.site.state.model.op_defs.output_dtypes(node)))
        for user in self.site.frame.graph.nodes.values():
            if user.op in _OPERAND_TYPES and user.inputs and user.inputs[-1][0] == node.name:
                for place in self.places[user.inputs[-1][1] :][:1]:
                    if dtypes.get(place) is None:
                        dtypes[place] = user.attrs.get(_OPERAND_TYPES[user.op])
        listed = map(dtypes.get, range(max(dtypes, default=-1) + 1))
        return [
            Stated(
                dtype if isinstance(dtype, np.dtype) else None,
                shape if isinstance(shape, tuple) else None,
            )
            for dtype, shape in itertools.zip_longest(listed, node.attrs.get("_output_shapes", ()))
        ]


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
        operands = [part for x in operands for part in _contents(x)]
        registered, used = labels(self.inner.outputs), site.node.output_names
        if used and {*used} <= {*registered}:
            places = [registered.index(name) for name in used]
            results = self._results(_Results(site, places), operands, attrs, implied)
            if len(results) == len(registered):
                return [results[place] for place in places]
        elif not site.node.op.endswith(UNORDERED):
            return self._results(_Results(site, range(len(registered))), operands, attrs, implied)
        raise Unsupported(f"register it with dense outputs, which include the names {list(used)}")

    def _results(
        self,
        site: _Results,
        operands: Sequence[Any],
        attrs: Mapping[str, Any],
        implied: Callable[[str], bool],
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


def _contents(operand: Any) -> Sequence[Any]:
    if isinstance(operand, Table):
        return operand.entries()
    return [operand.get() if isinstance(operand, Variable) else operand]


def _components(x: CsrMatrix) -> list[Value]:
    if x.shape.dim(0) == 3:
        raise Unsupported("a CSR input is one matrix, not a batch of them")
    shape = ir.ensure_shape(x.shape, shape=(2,))
    return [row_splits.from_row_ids(x.cells[:, 1], shape[0]), x.cells[:, 2], x.values, shape]


def _variant(indptr: Value, indices: Value, values: Value, shape: Value) -> CsrMatrix:
    ir.check(shape < 2**31, shape, message="a CSR matrix cannot have size {0}")
    rows = row_splits.row_ids(ir.int64(indptr), ir.dim(values, 0))
    return CsrMatrix(coo.columns(ir.full_like(rows, 0), rows, ir.int64(indices)), values, shape)
