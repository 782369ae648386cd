"""The few operations on elements in which ops state their arithmetic."""

from typing import Any

import numpy as np

from sparsejit.converter.ir.types import BOOL

Element = Any  # an int, what a tracker uses for a number that it does not know, or None


class Arithmetic:
    """Exact on ints, of any width until `convert`. Truth is 0 or 1, and None is "cannot tell".

    Of other elements this knows only that adding 0 or multiplying by 1 leaves them as they are.
    """

    def add(self, a: Element, b: Element) -> Element:
        return a + b if _ints(a, b) else a if b == 0 else b if a == 0 else None

    def multiply(self, a: Element, b: Element) -> Element:
        return a * b if _ints(a, b) else a if b == 1 else b if a == 1 else None

    def subtract(self, a: Element, b: Element) -> Element:
        return self.add(a, self.multiply(b, -1))

    def floor_divide(self, a: Element, b: Element) -> Element:
        """For a positive `b`."""
        return a // b if _ints(a, b) else a if b == 1 else None

    def floor_mod(self, a: Element, b: Element) -> Element:
        """For a positive `b`."""
        return self.subtract(a, self.multiply(b, self.floor_divide(a, b)))

    def minimum(self, a: Element, b: Element) -> Element:
        return min(a, b) if _ints(a, b) else None

    def maximum(self, a: Element, b: Element) -> Element:
        return max(a, b) if _ints(a, b) else None

    def less(self, a: Element, b: Element) -> Element:
        return int(a < b) if _ints(a, b) else None

    def equal(self, a: Element, b: Element) -> Element:
        return int(a == b) if _ints(a, b) else None

    def select(self, condition: Element, a: Element, b: Element) -> Element:
        return (a if condition else b) if _ints(condition) else None

    def convert(self, a: Element, dtype: np.dtype) -> Element:
        """The element as a tensor of this type holds it: integers wrap."""
        if not _ints(a):
            return None
        if dtype == BOOL:
            return int(a != 0)
        span = 1 << 8 * dtype.itemsize
        lowest = -span // 2 if dtype.kind == "i" else 0
        return (a - lowest) % span + lowest

    def at_least(self, a: Element, bound: int) -> bool:
        """Whether it is sure to be."""
        return _ints(a) and a >= bound


def _ints(*elements: Element) -> bool:
    return all(isinstance(element, int) for element in elements)
