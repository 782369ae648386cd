"""A length in terms of a request's sizes, as plain data that outlives its trace."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jax_kernels.runtime.sizes.polynomials import OPERATIONS, Extent, Size, Unknown, terms_of

_OPERATIONS = {**OPERATIONS, "sum": lambda *x: sum(x), "product": lambda *x: math.prod(x)}


class Place(NamedTuple):
    number: int


class Applied(NamedTuple):
    operation: str
    arguments: tuple["Formula", ...]


Formula = int | Place | Applied


def formula_of(extent: Extent, place_of: Callable[[Unknown], int | None]) -> Formula | None:
    """None if it rests on something that only the program can tell."""
    if isinstance(extent, Size) and None in map(place_of, extent.unknowns()):
        return None

    def factor(unknown: Unknown) -> Formula:
        if unknown.operation is None:
            return Place(place_of(unknown) or 0)
        return Applied(unknown.operation, tuple(map(polynomial, unknown.arguments)))

    def polynomial(extent: Extent) -> Formula:
        terms = [
            _joined("product", [*map(factor, monomial), *[scale] * (scale != 1 or not monomial)])
            for monomial, scale in terms_of(extent)
        ]
        return _joined("sum", terms)

    return polynomial(extent)


def _joined(operation: str, parts: Sequence[Formula]) -> Formula:
    return parts[0] if len(parts) == 1 else Applied(operation, tuple(parts))


def value_of(formula: Formula | None, sizes: Sequence[int | None]) -> int | None:
    if isinstance(formula, Place):
        return sizes[formula.number]
    if not isinstance(formula, Applied):
        return formula
    arguments = [value_of(argument, sizes) for argument in formula.arguments]
    return None if None in arguments else _OPERATIONS[formula.operation](*arguments)
