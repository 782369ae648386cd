"""Following small integer tensors as polynomials, so that rules see through shape arithmetic."""

import math
from collections.abc import Sequence

import numpy as np

from jax_kernels.runtime.sizes.polynomials import Extent, Size
from jax_kernels.runtime.staging.context import Context
from jax_kernels.runtime.staging.tensor import Tensor
from sparsejit.converter import ir
from sparsejit.converter.ir import Node
from sparsejit.converter.ir.sizes import MOST_ELEMENTS, SIZE_DTYPES, Tracker

_LARGEST_REPEAT = 8  # along one axis; a tensor that is grown further is data


def track(context: Context, node: Node, operands: Sequence[Tensor], wanted: bool) -> Tensor | None:
    """The node's result as extents, if it is `wanted` as a size or comes from sizes alone."""
    op = ir.OPS[node.op]
    if not op.carries_elements or node.outputs[0].dtype not in SIZE_DTYPES:
        return None
    if not all(x.dtype in SIZE_DTYPES and _is_small(x) for x in operands):
        return None
    if not wanted and any(x.constant is None and x.elements is None for x in operands):
        return None
    if op.grows and not all(map(_is_few, op.size_operands(operands, node.attrs))):
        return None
    result = _Extents(context).follow(op, operands, node.attrs, node.outputs[0].dtype)
    if result is None or result.size > MOST_ELEMENTS:
        return None
    return context.tracked(result, node.outputs[0].dtype)


def _is_small(x: Tensor) -> bool:
    return not x.padded_axes and math.prod(x.capacities) <= MOST_ELEMENTS


def _is_few(sizes: Tensor) -> bool:
    return sizes.constant is not None and sizes.constant.max(initial=0) <= _LARGEST_REPEAT


class _Extents(Tracker):
    """An element is an int or a polynomial, simplified by the facts of the trace."""

    def __init__(self, context: Context) -> None:
        self._context, self._facts = context, context.facts

    def elements(self, x: Tensor) -> ir.Array:
        return self._context.elements(x)

    def dims(self, x: Tensor) -> Sequence[Extent]:
        return x.dims

    def add(self, a: Extent, b: Extent) -> Extent:
        return a + b

    def multiply(self, a: Extent, b: Extent) -> Extent:
        return a * b

    def floor_divide(self, a: Extent, b: Extent) -> Extent:
        return self._facts.floor_divide(a, b)

    def minimum(self, a: Extent, b: Extent) -> Extent:
        return self._facts.minimum(a, b)

    def maximum(self, a: Extent, b: Extent) -> Extent:
        return self._facts.maximum(a, b)

    def less(self, a: Extent, b: Extent) -> Extent:
        return self._facts.less(a, b)

    def equal(self, a: Extent, b: Extent) -> Extent:
        return self._facts.equal(a, b)

    def select(self, condition: Extent, a: Extent, b: Extent) -> Extent:
        return self._facts.select(condition, a, b)

    def convert(self, a: Extent, dtype: np.dtype) -> Extent:
        if dtype != ir.BOOL:
            return self._facts.wrap(a, 8 * dtype.itemsize)
        low, high = self._facts.bounds(a)
        return a if isinstance(a, Size) and low >= 0 and high <= 1 else 1 - self.equal(a, 0)

    def at_least(self, a: Extent, bound: int) -> bool:
        return self._facts.bounds(a)[0] >= bound
