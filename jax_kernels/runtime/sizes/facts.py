"""What a trace has established about its sizes, and the arithmetic that this can simplify.

A fact may rest on a check that the program has already made: if that check fails, its error is
reported first and nothing computed after it is used.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_kernels.runtime.sizes.polynomials import (
    OPERATIONS,
    Extent,
    Size,
    Unknown,
    evaluate,
    exact_quotient,
    terms_of,
)

Interval = tuple[int, int]

_LONGEST_POLYNOMIAL = 24  # terms and factors

_TRACED: Mapping[str, Callable[..., Any]] = {
    "min": lax.min,
    "max": lax.max,
    "floor_divide": lambda a, b: jnp.floor_divide(a, jnp.where(b == 0, 1, b)),
    "less": lambda a, b: lax.convert_element_type(lax.lt(a, b), np.int64),
    "equal": lambda a, b: lax.convert_element_type(lax.eq(a, b), np.int64),
    "select": lambda condition, a, b: lax.select(lax.ne(condition, np.int64(0)), a, b),
    "wrap": lambda x, bits: jnp.asarray(x).astype(f"int{bits}").astype(np.int64),
}


class Facts:
    def __init__(self) -> None:
        self._bounds: dict[Size, Interval] = {}
        self._equal_to: dict[Unknown, Extent] = {}
        self._operations: dict[tuple[str, tuple[Extent, ...]], Size] = {}
        self._traced: dict[Size, Any] = {}
        self._intervals: dict[Unknown, Interval] = {}  # a cache, dropped with each new fact

    def nested(self) -> Facts:
        """A copy for a branch or a loop's body, whose findings and tracers must stay inside it."""
        inner = copy.copy(self)
        inner._bounds, inner._equal_to = dict(self._bounds), dict(self._equal_to)
        inner._traced, inner._intervals = dict(self._traced), {}
        return inner

    def assume(self, extent: Extent, low: int, high: int) -> None:
        if isinstance(extent, Size):
            old_low, old_high = self.bounds(extent)
            if low > old_low or high < old_high:
                self._bounds[extent] = max(low, old_low), max(min(high, old_high), low, old_low)
                self._intervals = {}

    def identify(self, a: Extent, b: Extent) -> Extent:
        """Record that two extents are equal, and give the one that now stands for both."""
        a, b = sorted((self.resolve(a), self.resolve(b)), key=_preference)
        self.assume(a, *self.bounds(b))
        unknown = b.unknown if isinstance(b, Size) and a != b else None
        if unknown is not None and not (isinstance(a, Size) and _mentions(a, unknown)):
            self._equal_to[unknown] = a
        return a

    def resolve(self, extent: Extent) -> Extent:
        """The extent in terms of the unknowns that stand for their equals."""
        if not self._equal_to or not isinstance(extent, Size):
            return extent
        resolved: Extent = evaluate(extent, self._resolve_unknown)
        if resolved != extent and extent in self._bounds:
            self.assume(resolved, *self._bounds[extent])
        return resolved

    def _resolve_unknown(self, unknown: Unknown) -> Extent:
        if unknown in self._equal_to:
            return self.resolve(self._equal_to[unknown])
        arguments = tuple(map(self.resolve, unknown.arguments))
        if unknown.operation is None or arguments == unknown.arguments:
            return Size.of(unknown)
        rebuilt = self._operation(unknown.operation, *arguments)
        self.assume(rebuilt, *self.bounds(Size.of(unknown)))
        return self.resolve(rebuilt)

    def same(self, a: Extent, b: Extent) -> bool:
        return a == b or self.resolve(a) == self.resolve(b)

    def bounds(self, extent: Extent) -> Interval:
        if not isinstance(extent, Size):
            return extent, extent
        low = high = 0
        for monomial, coefficient in extent.terms:
            term = functools.reduce(_times, map(self._interval, monomial), (coefficient,) * 2)
            low, high = low + term[0], high + term[1]
        known_low, known_high = self._bounds.get(extent, (low, high))
        return max(low, known_low), min(high, known_high)

    def _interval(self, unknown: Unknown) -> Interval:
        if unknown not in self._intervals:
            low, high = unknown.low, unknown.high
            if unknown.operation is not None:
                low, high = _image(unknown.operation, *map(self.bounds, unknown.arguments))
            known_low, known_high = self._bounds.get(Size.of(unknown), (low, high))
            self._intervals[unknown] = max(low, known_low), min(high, known_high)
        return self._intervals[unknown]

    def value(self, extent: Extent) -> Any:
        """The extent as an int64 scalar of the program."""
        if not isinstance(extent, Size):
            return np.int64(OPERATIONS["wrap"](extent, 64))
        if extent not in self._traced:
            self._traced[extent] = self._trace(extent)
        return self._traced[extent]

    def _trace(self, size: Size) -> Any:
        unknown = size.unknown
        if unknown is None:
            terms = [
                functools.reduce(lax.mul, map(self.value, _factors(monomial, coefficient)))
                for monomial, coefficient in terms_of(size)
            ]
            return functools.reduce(lax.add, terms)
        if unknown.read is not None:
            return unknown.read()
        assert unknown.operation is not None
        return _TRACED[unknown.operation](*map(self.value, unknown.arguments))

    def _operation(self, name: str, *arguments: Extent) -> Extent:
        if not any(isinstance(argument, Size) for argument in arguments):
            return OPERATIONS[name](*arguments)
        if name in ("min", "max", "equal"):
            arguments = tuple(sorted(arguments, key=_preference))
        if (name, arguments) not in self._operations:
            unknown = Unknown(0, 0, operation=name, arguments=arguments)
            self._operations[name, arguments] = Size.of(unknown)
        return self._operations[name, arguments]

    def _order(self, a: Extent, b: Extent) -> Interval:
        """Bounds on a - b."""
        (low, high), (a_low, a_high), (b_low, b_high) = map(self.bounds, (a - b, a, b))
        return max(low, a_low - b_high), min(high, a_high - b_low)

    def minimum(self, a: Extent, b: Extent) -> Extent:
        low, high = self._order(a, b)
        return a if high <= 0 else b if low >= 0 else self._operation("min", a, b)

    def maximum(self, a: Extent, b: Extent) -> Extent:
        low, high = self._order(a, b)
        return b if high <= 0 else a if low >= 0 else self._operation("max", a, b)

    def less(self, a: Extent, b: Extent) -> Extent:
        low, high = self._order(a, b)
        return 1 if high < 0 else 0 if low >= 0 else self._operation("less", a, b)

    def equal(self, a: Extent, b: Extent) -> Extent:
        low, high = self._order(a, b)
        if self.same(a, b):
            return 1
        return 0 if low > 0 or high < 0 else self._operation("equal", a, b)

    def select(self, condition: Extent, a: Extent, b: Extent) -> Extent:
        if not isinstance(condition, Size) or self.same(a, b):
            return a if condition else b
        return self._operation("select", condition, a, b)

    def floor_divide(self, a: Extent, b: Extent) -> Extent:
        """Unspecified where `b` is 0."""
        quotient = exact_quotient(a, b)
        return self._operation("floor_divide", a, b) if quotient is None else quotient

    def wrap(self, extent: Extent, bits: int) -> Extent:
        """The extent as an integer of this width holds it."""
        low, high = self.bounds(extent)
        short = sum(len(monomial) + 1 for monomial, _ in terms_of(extent)) <= _LONGEST_POLYNOMIAL
        fits = -(1 << (bits - 1)) <= low and high < 1 << (bits - 1)
        return extent if fits and short else self._operation("wrap", extent, bits)


def _factors(monomial: tuple[Unknown, ...], coefficient: int) -> list[Extent]:
    return [*map(Size.of, monomial), *([coefficient] if coefficient != 1 or not monomial else [])]


def _preference(extent: Extent) -> tuple[int, ...]:
    """Constants first, then whatever was known earliest."""
    if not isinstance(extent, Size):
        return (-1,)
    return (max(unknown.serial for monomial, _ in extent.terms for unknown in monomial),)


def _mentions(size: Size, unknown: Unknown) -> bool:
    return any(
        u is unknown or any(isinstance(x, Size) and _mentions(x, unknown) for x in u.arguments)
        for monomial, _ in size.terms
        for u in monomial
    )


def _times(a: Interval, b: Interval) -> Interval:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _image(operation: str, *arguments: Interval) -> Interval:
    """Bounds on an operation's result."""
    if operation in ("less", "equal"):
        return 0, 1
    (a_low, a_high), (b_low, b_high) = arguments[-2:]
    if operation == "select":
        return min(a_low, b_low), max(a_high, b_high)
    if operation == "wrap":
        half = 1 << (b_low - 1)
        return (a_low, a_high) if -half <= a_low and a_high < half else (-half, half - 1)
    if operation == "floor_divide":
        if b_low < 0:
            return -max(-a_low, a_high), max(-a_low, a_high)
        corners = [a // max(b, 1) for a in (a_low, a_high) for b in (b_low, b_high)]
        return min(corners), max(corners)
    return OPERATIONS[operation](a_low, b_low), OPERATIONS[operation](a_high, b_high)
