"""TensorFlow's tensor lists and TensorArrays, held as one dense tensor [items, *element]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.handles import Handle

_UNEVEN = "the items of a tensor list must all have one shape"
_UNLIMITED = -1


@dataclass(frozen=True, eq=False)
class TensorList(Handle):
    """An item that was never set is zeros. Often the first one stored decides the element shape.

    Until then `shaped` is false, and of `items` only the length means anything.
    """

    items: Value
    shaped: Value
    declared: Value  # the element shape as given: -1 for an unknown size, or alone for any shape
    limit: Value  # how far pushing may grow it

    @staticmethod
    def of(items: Value, declared: Value) -> TensorList:
        return TensorList(_fitted(items, declared), ir.constant(True), declared, _no_limit())

    @staticmethod
    def blank(count: Any, declared: Value, dtype: Any) -> TensorList:
        if dtype not in ir.DTYPES.values():
            raise Unsupported(f"a list of items of type {dtype}")
        shaped = _is_complete(declared)
        sizes = ir.vector([]) if _is(shaped, False) else _sizes(declared)
        return TensorList(ir.zeros(ir.vector(count, sizes), dtype), shaped, declared, _no_limit())

    def parts(self) -> list[Value]:
        return [self.items, self.shaped, self.declared, self.limit]

    def with_parts(self, parts: Sequence[Value]) -> TensorList:
        return TensorList(*parts)

    def like(self, other: Any) -> TensorList:
        if not _is(self.shaped, False) or _is(other.shaped, False) or other.items.shape is None:
            return self
        element = other.items.shape[1:]
        if not element or self.element:  # it has axes already, from an earlier call
            return self
        return replace(self, items=self._zeros(self.length, [dim or 0 for dim in element]))

    @property
    def length(self) -> Value:
        return ir.dim(self.items, 0)

    @property
    def is_shaped(self) -> bool:
        """Whether the element shape is sure to have been decided."""
        return _is(self.shaped, True)

    @property
    def element(self) -> ir.Shape:
        return None if self.items.shape is None else self.items.shape[1:]

    def shaped_as(self, sizes: Value) -> TensorList:
        """With this element shape, unless it has one already."""
        wanted = sizes.known_elements()
        items = self.items
        if wanted is None or None in wanted or wanted != self.element:
            blank = lambda: [self._zeros(self.length, sizes)]  # noqa: E731
            (items,) = ir.branch(self.shaped, lambda: [self.items], blank)
        return replace(self, items=items, shaped=ir.constant(True))

    def contents(self, element_shape: Value) -> Value:
        """All items, for an op that reads them and may know more of their shape."""
        self.check_limit()
        if self.is_shaped:
            return _fitted(self.items, element_shape)
        element_shape = self._refined(element_shape)
        complete = _is_complete(element_shape)
        if not _is(complete, True):
            message = "the list holds no item yet, and the shape of its items is not fully known"
            ir.check(self.shaped | complete, message=message)
        if _is(complete, False) and not _is(self.shaped, False):
            return _fitted(self.items, element_shape)
        return _fitted(self.shaped_as(_sizes(element_shape)).items, element_shape)

    def concatenated(self, element_shape: Value) -> tuple[Value, Value]:
        """The items joined on their first axis, and the length of each."""
        element_shape = self._refined(element_shape)
        if not self.is_shaped and (_known(element_shape) or [0])[0] is None:
            # An empty list needs no size for the axis that is joined.
            first = ir.select(self.length > 0, element_shape[0], 0)
            element_shape = ir.vector(ir.select(self.shaped, -1, first), element_shape[1:])
        items = self.contents(element_shape)
        count, each = ir.dim(items, 0), ir.dim(items, 1)
        whole = ir.reshape(items, ir.vector(count * each, ir.shape(items)[2:]))
        return whole, ir.broadcast_to(each, ir.vector(count))

    def check_limit(self) -> None:
        # Not when pushing: a check would keep alive the lists that loops fill for their gradients.
        if not _is(self.limit, _UNLIMITED):
            fits = ir.equal(self.limit, _UNLIMITED) | (self.length <= self.limit)
            ir.check(fits, self.limit, message="over {0} items were pushed onto a list")

    def stored(self, indices: Value, rows: Value, grow: bool = False) -> TensorList:
        """With rows[i] as item indices[i]."""
        rows = _fitted(rows, self.declared)
        target = self._ready_for(rows)
        if target.element is None or None in target.element or None in (rows.shape or [None])[1:]:
            have, given = ir.shape(target.items)[1:], ir.shape(rows)[1:]
            if not _is(self.shaped, False) and have.shape != (0,):
                message = f"{_UNEVEN}, but axis {{position}} has sizes {{0}} and {{1}}"
                ir.check(ir.equal(have, given), have, given, message=message)
        indices = ir.int64(indices)
        if grow:
            target = target.extended(ir.maximum(ir.reduce_max(indices), -1) + 1)
        return replace(target, items=ir.scatter_nd(target.items, indices[:, None], rows))

    def pushed(self, item: Value) -> TensorList:
        rows = _fitted(item[None], self.declared)
        target = self._ready_for(rows)
        return replace(target, items=ir.concat(target.items, rows))

    def extended(self, length: Value) -> TensorList:
        """At least this long."""
        added = self._zeros(ir.maximum(length - self.length, 0), ir.shape(self.items)[1:])
        return replace(self, items=ir.concat(self.items, added))

    def zeroed(self) -> TensorList:
        return replace(self, items=ir.full_like(self.items, ir.zero(self.items.dtype)))

    def plus(self, other: TensorList) -> TensorList:
        """The sum, item by item. Gradients through a loop take it."""
        message = "lists of {0} and {1} items cannot be added"
        ir.check(ir.equal(self.length, other.length), self.length, other.length, message=message)
        a = self.shaped_as(ir.shape(other.items)[1:]).items
        b = other.shaped_as(ir.shape(a)[1:]).items
        have, given = ir.shape(a), ir.shape(ir.with_rank(b, a.rank))
        ir.check(ir.equal(have, given), message=_UNEVEN)
        return replace(self, items=a + b, shaped=self.shaped | other.shaped)

    def _refined(self, element_shape: Value) -> Value:
        mine, given = _known(self.declared), _known(element_shape)
        if element_shape.constant is None or mine is None:
            return element_shape
        return shape_operand(tuple(map(ir.first_known, given or mine, mine)))

    def _ready_for(self, rows: Value) -> TensorList:
        target = self.shaped_as(ir.shape(rows)[1:])
        if rows.shape is not None and not ir.fits(rows.shape[1:], target.element):
            shapes = " and ".join(map(ir.format_shape, (target.element, rows.shape[1:])))
            raise Unsupported(f"{_UNEVEN}, not {shapes}")
        return target

    def _zeros(self, count: Value, sizes: Any) -> Value:
        return ir.zeros(ir.vector(count, sizes), self.items.dtype)


def shape_operand(shape: ir.Shape) -> Value:
    """A partly known shape, as the list ops take it."""
    return ir.constant(-1 if shape is None else [-1 if d is None else d for d in shape])


def divided(x: Value, lengths: Value) -> Value:
    """The items that `x` is the concatenation of."""
    lengths = ir.int64(lengths)
    each, total = ir.maximum(ir.reduce_max(lengths), 0), ir.dim(x, 0)
    message = f"{_UNEVEN}, but they are given lengths {{0}} and {{1}}"
    ir.check(ir.equal(lengths, each), lengths, each, message=message)
    count = ir.dim(lengths, 0)
    message = "the lengths add up to {0}, but the tensor has {1} rows"
    ir.check(ir.equal(count * each, total), count * each, total, message=message)
    return ir.reshape(x, ir.vector(count, each, ir.shape(x)[1:]))


def _no_limit() -> Value:
    return ir.constant(_UNLIMITED)


def _is(value: Value, expected: int) -> bool:
    return value.constant is not None and value.constant.item() == expected


def _known(element_shape: Value) -> ir.Shape:
    dims = element_shape.known_elements() if element_shape.shape else None
    return None if dims is None else tuple(None if d == -1 else d for d in dims)


def _is_complete(element_shape: Value) -> Value:
    if -1 in (element_shape.known_elements() or ()):
        return ir.constant(False)
    return ir.reduce_min(element_shape >= 0)


def _sizes(element_shape: Value) -> Value:
    """With 0 for what is unknown. Sizes that are constant stay so."""
    known = _known(element_shape)
    if known is None:
        return ir.vector([] if element_shape.shape == () else ir.maximum(element_shape, 0))
    return ir.vector([], *(ir.maximum(size, 0) for size in element_shape))


def _fitted(rows: Value, element_shape: Value) -> Value:
    known = _known(element_shape)
    if known is None or ir.common_shape(rows.shape and rows.shape[1:], known) == known:
        return rows
    return ir.ensure_shape(rows, shape=(None, *known))
