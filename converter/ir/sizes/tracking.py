"""Following small integer tensors through a node, element by element."""

import abc
import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.graph import MAX_RANK, Value
from sparsejit.converter.ir.op import Op
from sparsejit.converter.ir.sizes.arithmetic import Arithmetic, Element
from sparsejit.converter.ir.types import Array, Shape, TensorType, is_integer, product

MOST_ELEMENTS = 2 * MAX_RANK  # enough for the widths of a `pad`


def element_array(elements: Iterable[Element], shape: Any = -1) -> Array:
    """Unlike `np.array`, this does not look inside an element that is a tuple."""
    return np.fromiter(elements, object).reshape(shape)


class Tracker(Arithmetic, abc.ABC):
    """A kind of element: its arithmetic, and how to read it from an operand.

    An operand is whatever stands for a tensor, so long as it has a `constant`.
    """

    @abc.abstractmethod
    def elements(self, x: Any) -> Array | None:
        """An object array, if this is a tensor that is followed."""

    @abc.abstractmethod
    def dims(self, x: Any) -> Sequence[Element] | None:
        """Its shape, if its rank is known."""

    def length(self, x: Any) -> Element:
        dims = self.dims(x)
        return dims[0] if dims else None

    def tokens(self, x: Any) -> tuple[Element, ...] | None:
        """Its elements in row-major order."""
        elements = self.elements(x)
        return None if elements is None else tuple(elements.flat)

    def follow(
        self, op: Op, operands: Sequence[Any], attrs: Mapping[str, Any], dtype: np.dtype
    ) -> Array | None:
        """The result of an op that `carries_elements`. Raises InputError if it is sure to."""
        if op.moves is not None:
            return self._move(op, operands, attrs)
        arrays = [self.elements(x) for x in operands]
        if op.arithmetic is None or any(array is None for array in arrays):
            return None
        exact = op.arithmetic(self, dtype, *arrays, **attrs)
        if exact is None:
            return None
        return element_array((self.convert(e, dtype) for e in exact.flat), exact.shape)

    def _move(self, op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Array | None:
        """Run the op's evaluator on the elements' serial numbers, and see where they end up."""
        assert op.moves is not None and op.evaluate is not None
        moved = range(len(operands))[op.moves]
        arguments = [x.constant for x in operands]
        if any(argument is None and i not in moved for i, argument in enumerate(arguments)):
            return None
        pool: list[Element] = [0]  # so that a zero which the op fills in stays one
        for i in moved:
            elements = self.elements(operands[i])
            if elements is None:
                return None
            arguments[i] = np.arange(len(pool), len(pool) + elements.size).reshape(elements.shape)
            pool.extend(elements.flat)
        numbers = np.asarray(op.evaluate(*arguments, **attrs))
        return element_array((pool[i] for i in numbers.flat), numbers.shape)

    def results(
        self,
        op: Op,
        operands: Sequence[Any],
        attrs: Mapping[str, Any],
        types: Sequence[TensorType],
    ) -> Sequence[Array | None]:
        """What the op's rules tell of each of its results, before any request."""
        if op.derive_elements is not None:
            found = op.derive_elements(self, *operands, **attrs)
            return [None if items is None else element_array(items) for items in found]
        if op.carries_elements:
            with contextlib.suppress(InputError):  # the node raises it, if it is ever reached
                return [self.follow(op, operands, attrs, types[0].dtype)]
        return [None] * len(types)


class Numbers(Tracker):
    """An element is an int, or None. The builder keeps them in `Value.partial`."""

    @staticmethod
    def follows(type: TensorType) -> bool:
        if type.shape is None or not is_integer(type.dtype):
            return False
        size = product(type.shape)
        return size is not None and size <= MOST_ELEMENTS

    def elements(self, x: Value) -> Array | None:
        if x.partial is not None or not self.follows(x.type):
            return x.partial
        if x.constant is not None:
            return x.constant.astype(object)
        return np.full([dim or 0 for dim in x.dims], None)

    def dims(self, x: Value) -> Shape:
        return x.shape

    def follow(
        self, op: Op, operands: Sequence[Value], attrs: Mapping[str, Any], dtype: np.dtype
    ) -> Array | None:
        # Most nodes have nothing known to pass on, and following them would slow every load.
        known = [x.partial is not None or x.data is not None for x in operands]
        worthwhile = any(known[op.moves]) if op.moves else all(known)
        return super().follow(op, operands, attrs, dtype) if worthwhile else None
