"""Lengths that are known only when the program runs, as polynomials over unknown integers.

Two lengths that are the same polynomial are the same length. That is how `[batch * 5]` reshapes
back to `[batch, 5]` for free, and how tensors that share a length are known to share it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

_serials = itertools.count()


@dataclass(eq=False)
class Unknown:
    """An integer that the program reads or computes, or an `operation` on other extents."""

    low: int
    high: int
    read: Callable[[], Any] | None = None  # gives it as a traced int64 scalar
    place: int | None = None  # among the sizes of a request, if it is one of them
    operation: str | None = None
    arguments: tuple[Extent, ...] = ()
    serial: int = field(default_factory=lambda: next(_serials))


Monomial = tuple[Unknown, ...]


@dataclass(frozen=True)
class Size:
    """A polynomial that is not a constant. Arithmetic gives a plain int wherever it can."""

    terms: frozenset[tuple[Monomial, int]]

    @staticmethod
    def of(unknown: Unknown) -> Size:
        return Size(frozenset({((unknown,), 1)}))

    @property
    def unknown(self) -> Unknown | None:
        """The unknown that this is, if it is no more than that."""
        (monomial, coefficient), *others = self.terms
        return monomial[0] if not others and coefficient == 1 and len(monomial) == 1 else None

    def unknowns(self) -> set[Unknown]:
        """The unknowns that it rests on, looking through operations."""
        found: set[Unknown] = set()
        for unknown in (u for monomial, _ in self.terms for u in monomial):
            nested = (x.unknowns() for x in unknown.arguments if isinstance(x, Size))
            found.update(*(nested if unknown.operation else [{unknown}]))
        return found

    def __add__(self, other: Extent) -> Extent:
        return _collect([*self.terms, *terms_of(other)])

    def __mul__(self, other: Extent) -> Extent:
        pairs = itertools.product(self.terms, terms_of(other))
        return _collect((_monomial(m + n), c * d) for (m, c), (n, d) in pairs)

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: Extent) -> Extent:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


Extent = int | Size


def terms_of(extent: Extent) -> list[tuple[Monomial, int]]:
    """In a fixed order, so that the same model always gives the same program."""
    if not isinstance(extent, Size):
        return [((), int(extent))]
    return sorted(extent.terms, key=lambda term: [unknown.serial for unknown in term[0]])


def total(extents: Iterable[Extent]) -> Extent:
    """The product."""
    result: Extent = 1
    for extent in extents:
        result = result * extent
    return result


def _monomial(factors: Iterable[Unknown]) -> Monomial:
    return tuple(sorted(factors, key=lambda unknown: unknown.serial))


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Extent:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = frozenset((m, c) for m, c in sums.items() if c)
    return Size(kept) if any(m for m, _ in kept) else sums.get((), 0)


def exact_quotient(dividend: Extent, divisor: Extent) -> Extent | None:
    """`dividend / divisor`, if the divisor is a single term that divides every term."""
    (factors, scale), *others = terms_of(divisor)
    if others or not scale:
        return None
    quotient = []
    for monomial, coefficient in terms_of(dividend):
        rest = list(monomial)
        for factor in factors if coefficient else ():
            if factor not in rest:
                return None
            rest.remove(factor)
        if coefficient % scale:
            return None
        quotient.append((tuple(rest), coefficient // scale))
    return _collect(quotient)


def evaluate(extent: Extent, value_of: Callable[[Unknown], Any]) -> Any:
    """The polynomial at these values: ints, other extents, or traced scalars."""
    terms = []
    for monomial, coefficient in terms_of(extent):
        factors = [*map(value_of, monomial)] + [coefficient] * (coefficient != 1 or not monomial)
        terms.append(math.prod(factors[1:], start=factors[0]))
    return sum(terms[1:], terms[0])


def _wrap(x: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (x + half) % (2 * half) - half


# What each operation means. Conditions are 0 or 1.
OPERATIONS: Mapping[str, Callable[..., int]] = {
    "min": min,
    "max": max,
    "floor_divide": lambda a, b: a // (b or 1),
    "less": lambda a, b: int(a < b),
    "equal": lambda a, b: int(a == b),
    "select": lambda condition, a, b: a if condition else b,
    "wrap": _wrap,
}
