"""The state of one trace: what is known of sizes, and what the program must report.

A program cannot raise. It returns a few integers for each `Report`, the first of which is not 0
if something is wrong, and the host acts on the earliest such report.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_kernels import padded
from jax_kernels.runtime.sizes.facts import Facts
from jax_kernels.runtime.sizes.polynomials import Extent, Size, Unknown, hint_of
from jax_kernels.runtime.staging.tensor import Tensor, format_dims, positions, resized
from sparsejit.converter import ir, limits
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir import Node
from sparsejit.converter.ir.ops.control import format_check

Site = Hashable  # names one decision of a trace, the same in every trace of the graph

MOST_ELEMENTS_TRACKED = 64


class Plan(Protocol):
    """The decisions that a trace leaves to its caller."""

    largest_bound: int  # a derived bound above this is too loose to allocate
    differentiable: bool

    def capacity(self, site: Site, hint: int | None, leading: bool | None) -> int:
        """`leading` is whether the length is likely to grow with the batch, or None if unclear."""

    def broadcasts(self, site: Site) -> bool:
        """Whether two lengths that meet here have been seen to differ, one of them being 1."""


class NeedsExact(Exception):
    """Trace again with these sizes of the request as constants."""

    node: Node

    def __init__(self, sites: set[int]) -> None:
        self.sites = sites


class NeedsHost(Exception):
    """The node has no padded form here, and must run between programs."""

    node: Node


class TooLarge(InputError):
    """The capacities of this trace would take more memory than is allowed."""


@dataclass(eq=False)
class Report:
    """An "error" is the caller's. On the other two the program is compiled again."""

    kind: Literal["error", "overflow", "broadcast"]
    node: Node
    words: Any  # int64[n]; an overflow's second word is the true length
    describe: Callable[[Sequence[int]], str] = str
    site: Site = None


class Context:
    def __init__(self, plan: Plan, seed: Callable[[], Any]) -> None:
        self.plan = plan
        self.facts = Facts()
        self.reports: list[Report] = []
        self.active: Any = None  # inside a branch: whether it is the one taken
        self.seed = seed
        self.node: Node
        self._sites = 0
        self._draws = 0

    def enter(self, node: Node) -> None:
        self.node, self._sites = node, 0

    def site(self) -> Site:
        self._sites += 1
        return self.node, self._sites

    @contextlib.contextmanager
    def scope(self, **changes: Any) -> Iterator[None]:
        """For a subgraph. What it learns about sizes holds only inside."""
        saved = {name: getattr(self, name) for name in ("facts", "node", "_sites", *changes)}
        vars(self).update(changes, facts=self.facts.nested())
        try:
            yield
        finally:
            vars(self).update(saved)

    def random_key(self) -> Any:
        self._draws += 1
        return jax.random.fold_in(jax.random.key(self.seed(), impl="threefry2x32"), self._draws)

    # Tensors and their sizes

    def tensor(self, data: Any, dims: Sequence[Extent]) -> Tensor:
        """Wrap a result, with no more capacity than its lengths can reach."""
        dims = tuple(map(self.facts.resolve, dims))
        capacities = [
            max(1, min(capacity, self.facts.bounds(dim)[1])) if isinstance(dim, Size) else dim
            for dim, capacity in zip(dims, data.shape, strict=True)
        ]
        for dim, capacity in zip(dims, capacities, strict=True):
            self.facts.assume(dim, 0, capacity)
        return Tensor(np.dtype(data.dtype), dims, resized(data, capacities))

    def tracked(self, elements: Any, dtype: np.dtype) -> Tensor:
        """A small tensor of extents. It enters the program only if something needs its data."""
        elements = np.asarray(elements, object)
        if not any(isinstance(element, Size) for element in elements.flat):
            constant = elements.astype(dtype)
            return Tensor(dtype, constant.shape, constant, constant)

        def data() -> Any:
            values = [self.facts.value(element) for element in elements.flat]
            joined = jnp.stack(values).reshape(elements.shape) if elements.ndim else values[0]
            return lax.convert_element_type(joined, dtype)

        return Tensor(dtype, elements.shape, data, elements=elements)

    def elements(self, x: Tensor) -> ir.Array:
        """The elements of a small integer or bool tensor, as an array of extents."""
        if x.constant is not None:
            return x.constant.astype(np.int64).astype(object)
        if x.elements is None:
            shape = [self.exact(dim) for dim in x.dims]
            if math.prod(shape) > MOST_ELEMENTS_TRACKED:
                raise InputError(f"a tensor of shape {x} is too large to be a shape")
            low, high = map(int, ir.finite_range(x.dtype if x.dtype != np.uint64 else ir.INT64))
            unknowns = [
                self.unknown(functools.partial(_element, x.data, index), low, high)
                for index in np.ndindex(*shape)
            ]
            x.elements = np.array(unknowns, object).reshape(shape)
        return np.asarray(np.frompyfunc(self.facts.resolve, 1, 1)(x.elements), object)

    def sizes(self, x: Tensor) -> list[Extent]:
        if x.rank > 1:
            raise InputError(f"a shape must be a vector, not of shape {x}")
        return list(self.elements(x).flat)

    def scalar(self, x: Tensor) -> Extent:
        elements = self.elements(x)
        if elements.size != 1:
            raise InputError(f"expected a single number, not shape {x}")
        element: Extent = elements.flat[0]
        return element

    def unknown(self, value: Any, low: int, high: int) -> Size:
        """A new extent for a scalar of the program, or for a function that gives one."""
        return Size.of(Unknown(low, high, value if callable(value) else lambda: value))

    def count(self, extent: Extent) -> Any:
        """The extent as the padded kernels take it."""
        return self.facts.value(extent) if isinstance(extent, Size) else extent

    def exact(self, extent: Extent) -> int:
        """The extent as a constant, at the price of a program for each of its values."""
        extent = self.facts.resolve(extent)
        if not isinstance(extent, Size):
            return extent
        sites = {unknown.site for unknown in extent.unknowns()}
        if None in sites:
            raise NeedsHost
        raise NeedsExact({site for site in sites if site is not None})

    def capacity(self, extent: Extent, leading: bool | None = True) -> int:
        """Room for an axis of this length: its bound if it has a useful one, else a guess."""
        self.require(1 - self.facts.less(extent, 0), "a size of {0} is negative", extent)
        if not isinstance(extent, Size):
            return extent
        high = self.facts.bounds(extent)[1]
        if high > self.plan.largest_bound:
            site = self.site()
            high = min(high, self.plan.capacity(site, hint_of(extent), leading))
            self.guard_capacity(site, extent, high)
        self.facts.assume(extent, 0, high)
        return max(high, 1)

    def guard_capacity(self, site: Site, extent: Extent, capacity: int) -> None:
        length = self.facts.value(extent)
        self._report("overflow", [length > capacity, length], site=site)

    def allocate(self, dims: Sequence[Extent], dtype: np.dtype) -> tuple[int, ...]:
        """Capacities for a new tensor."""
        capacities = tuple(self.capacity(dim, leading=not axis) for axis, dim in enumerate(dims))
        self.afford(capacities, dtype)
        return capacities

    def afford(self, capacities: Sequence[int], dtype: np.dtype) -> None:
        limits.check_allocation(capacities, dtype.itemsize, TooLarge)

    def valid(self, x: Tensor, axes: Sequence[int] | None = None) -> Any:
        """True where x is valid along these axes, or None if it has no padding there."""
        masks = [
            lax.lt(positions(x.capacities, axis), self.facts.value(x.dims[axis]))
            for axis in x.padded_axes
            if axes is None or axis in axes
        ]
        return functools.reduce(lax.bitwise_and, masks) if masks else None

    def masked(self, x: Tensor, fill: Any, axes: Sequence[int] | None = None) -> Any:
        """x's data with `fill` in its padding. By select: NaN survives a multiplication."""
        valid = self.valid(x, axes)
        if valid is None:
            return x.data
        return lax.select(valid, x.data, lax.full(x.capacities, fill, x.dtype))

    # Checks

    def unify(self, a: Extent, b: Extent, what: str) -> Extent:
        """The one length of two axes that must have the same."""
        if self.facts.same(a, b):
            return self.facts.resolve(a)
        self.require(self.facts.equal(a, b), f"{what}: sizes {{0}} and {{1}} differ", a, b)
        return self.facts.identify(a, b)

    def unify_dims(self, a: Sequence[Extent], b: Sequence[Extent], what: str) -> list[Extent]:
        if len(a) != len(b):
            raise InputError(f"{what}: shapes {format_dims(a)} and {format_dims(b)} do not fit")
        return [self.unify(x, y, what) for x, y in zip(a, b, strict=True)]

    def expect_no_broadcast(self, site: Site, happens: Extent) -> None:
        if happens != 0:
            self._report("broadcast", [self.facts.value(happens)], site=site)

    def require(self, holds: Extent, message: str, *details: Extent) -> None:
        """A condition on sizes. In `message`, {0}, {1}, ... stand for the details."""
        if holds == 1:
            return
        if holds == 0 and not any(isinstance(detail, Size) for detail in details):
            raise InputError(format_check(message, 0, details))
        words = [self.facts.value(extent) for extent in (1 - holds, *details)]
        self._report("error", words, lambda found: format_check(message, 0, found[1:]))

    def require_all(self, ok: Tensor, message: str, *details: Any) -> None:
        """A condition on data. Each detail is a scalar, or has the capacities of `ok`."""
        cells = math.prod(ok.capacities)
        if not cells:
            return
        good = lax.reshape(self.masked(ok, True), (cells,))
        first = jnp.min(jnp.where(good, cells, positions((cells,), 0))) if cells > 1 else 0
        words = [first < cells if cells > 1 else ~good[0], self._true_position(first, ok)]
        words += [_as_word(_at(detail, first)) for detail in details]
        floats = [ir.is_float(np.dtype(detail.dtype)) for detail in details]

        def describe(found: Sequence[int]) -> str:
            pairs = zip(found[2:], floats, strict=True)
            shown = [np.int32(word).view(np.float32) if real else word for word, real in pairs]
            return format_check(message, found[1], shown)

        self._report("error", words, describe)

    def _true_position(self, position: Any, x: Tensor) -> Any:
        """A position among the cells of the padded data, as one among the valid cells."""
        if not any(x.padded_axes):
            return position
        true = 0
        for coordinate, dim in zip(jnp.unravel_index(position, x.capacities), x.dims, strict=True):
            true = true * self.facts.value(dim) + coordinate
        return true

    def status(self, status: Any, describe: Callable[[Any], str] = padded.describe) -> None:
        """Report the status of a padded kernel, or other words that `describe` can read."""
        self._report("error", status, describe)

    def fail(self, error: InputError) -> None:
        """This point of the program, if it is reached, is an error."""
        self._report("error", [1], lambda _: str(error))

    def _report(self, kind: Any, words: Any, describe: Any = str, site: Site = None) -> None:
        if isinstance(words, list):
            words = [lax.reshape(lax.convert_element_type(w, np.int64), (1,)) for w in words]
            words = lax.concatenate(words, 0)
        if self.active is not None:
            words = jnp.where(self.active, words, 0)
        self.reports.append(Report(kind, self.node, words, describe, site))


def _element(data: Any, index: tuple[int, ...]) -> Any:
    one = lax.slice(data, index, [i + 1 for i in index]) if index else data
    return lax.convert_element_type(lax.reshape(one, ()), np.int64)


def _at(detail: Any, position: Any) -> Any:
    if not np.ndim(detail):
        return detail
    return lax.dynamic_index_in_dim(jnp.ravel(detail), position, keepdims=False)


def _as_word(value: Any) -> Any:
    if not ir.is_float(np.dtype(value.dtype)):
        return value
    return lax.bitcast_convert_type(lax.convert_element_type(value, np.float32), np.int32)
