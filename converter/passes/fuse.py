"""Turning a whole embedding lookup into one `embedding_bag`, with the same results and errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.ir import Graph, Node, Value
from sparsejit.converter.passes.entry_views import Distinct, Filled, Kept, Views
from sparsejit.converter.passes.rewriting import holds, made_by, materialize, rewrite


@dataclass(frozen=True)
class _Bag:
    table: Value
    ids: Value
    rows: Value
    count: Value
    weights: Value | None = None
    keep: Value | None = None
    combiner: str = "sum"

    @property
    def entries(self) -> dict[str, Value]:
        names = ("ids", "rows", "weights", "keep")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def fuse(graph: Graph) -> Graph:
    lookups = holds(graph, "embedding_bag", "scatter_nd", "unique")
    return rewrite(graph, _Fuser().rule) if lookups else graph


class _Fuser:
    def __init__(self) -> None:
        self.views = Views()
        self.symbols = self.views.symbols
        self.emptiness: dict[Filled, Value] = {}
        # For a bag over filled rows: which rows were empty, and the bag with zeros in those.
        self.unfilled: dict[Value, tuple[Value, Value]] = {}

    def rule(self, node: Node, operands: Sequence[Value]) -> Any:
        self.symbols.visit(operands)
        if node.subgraphs:
            return None
        special = getattr(self, f"_on_{node.op}", None)
        fused = special(*operands, **node.attrs) if special else None
        return self.views.emit(node.op, operands, node.attrs) if fused is None else fused

    # What is known of filled rows

    def _filled_rows(self, x: Value) -> Filled | None:
        """If x is the column of rows of filled entries: sorted, and with every row in it."""
        view = self.views.get(x)
        if view and isinstance(view.step, Filled) and view.added is None and x.shape == (None,):
            return view.step
        return None

    def _on_check(self, ok: Value, *details: Value, message: str) -> Any:
        if compared := made_by(ok, "less_equal"):
            low, high = compared.inputs
            if low.constant is not None and (low.constant <= 0).all() and self._filled_rows(high):
                return ()
            earlier, later = _sliced(low, 0, -1), _sliced(high, 1, ir.END)
            if earlier is later and earlier is not None and self._filled_rows(earlier):
                return ()
        views = [self.views.get(x) for x in (ok, *details) if x.shape != ()]
        if views and all(view and isinstance(view.step, Distinct) for view in views):
            spread = [x if x.shape == () else self.views[x].before for x in (ok, *details)]
            if len({view.step for view in views if view}) == 1:
                return ir.check(*spread, message=message)
        return None

    def _on_maximum(self, a: Value, b: Value) -> Value | None:
        highest = made_by(a, "reduce")
        if (
            highest
            and highest.attrs["kind"] == "max"
            and a.shape == b.shape == ()
            and b.constant == -1
        ):
            filled = self._filled_rows(highest.inputs[0])
            return None if filled is None else ir.cast(ir.scalar(filled.count), a.dtype) - 1
        return None

    def _on_add(self, a: Value, b: Value) -> Value | None:
        lowered = made_by(a, "subtract")
        undoes = (
            lowered
            and b.shape == ()
            and self.symbols.tokens(lowered.inputs[1]) == self.symbols.tokens(b) is not None
        )
        return lowered.inputs[0] if lowered and undoes and lowered.inputs[1].shape == () else None

    def _counts(self, count: Value, filled: Filled) -> bool:
        return self.symbols.tokens(count) == self.symbols.tokens(filled.count) is not None

    def _on_sparse_fill_empty_rows(self, *operands: Value) -> Any:
        results = self.views.emit("sparse_fill_empty_rows", operands, {})
        view = self.views.get(results[0])
        if view is None or not isinstance(view.step, Filled) or operands[1].dtype == ir.STRING:
            return results
        return results[0], results[1], self._empty_rows(view.step), results[3]

    def _on_sparse_reshape(self, *operands: Value) -> Any:
        """The new shape is the same for the unfiltered entries, and needs no filtering."""
        indices, shape = self.views.emit("sparse_reshape", operands, {})
        view = self.views.get(indices)
        twin = view and view.before.producer
        return indices, twin.outputs[1] if twin else shape

    def _empty_rows(self, filled: Filled) -> Value:
        if filled not in self.emptiness:
            attrs = {"axis": 1, "batch_dims": 0, "out_of_range": "wrap"}
            rows = self.views.emit("gather", [filled.indices, ir.constant(0)], attrs)
            sizes = self._emit(
                _Bag(ir.constant([1.0]), self.views.zeros_like(rows), rows, filled.count)
            )
            self.emptiness[filled] = ir.equal(sizes, 0)
        return self.emptiness[filled]

    def _on_select(self, condition: Value, on_true: Value, on_false: Value) -> Value | None:
        """Zeroing the rows that were filled is the same as never filling them."""
        empty, bag = self.unfilled.get(on_false, (None, None))
        if bag is None or bag.shape is None or len(bag.shape) != 2 or not _is_zero(on_true):
            return None
        if self.symbols.dims(on_true) not in ((), self.symbols.dims(bag)):
            return None
        if (tiled := made_by(condition, "tile")) and tiled.inputs[1].known_elements() == (
            1,
            bag.dim(1),
        ):
            condition = tiled.inputs[0]
        return bag if _vector_of(condition) is empty else None

    # Finding bags

    def _on_reduce(self, x: Value, *, kind: str, axes: Any, keepdims: bool) -> Value | None:
        """An assertion over the kept entries of a list can look at the list itself."""
        view = self.views.get(x)
        if not view or not isinstance(view.step, Kept) or x.shape != (None,) or x.dtype != ir.BOOL:
            return None
        masked = ir.select(view.step.mask, view.before, ir.identity_of(kind, x.dtype))
        reduced: Value = ir.reduce(masked, kind=kind, axes=axes, keepdims=keepdims)
        return reduced

    def _spread(self, x: Value, indices: Value) -> Value | None:
        """x[indices], if x was computed for each distinct entry and `indices` undo that."""
        view = self.views.get(x)
        while (cast := made_by(indices, "cast")) and indices.dtype in (ir.INT32, ir.INT64):
            indices = cast.inputs[0]
        return view.before if view and view.step == Distinct(indices) else None

    def _on_gather(self, x: Value, indices: Value, *, axis: int, batch_dims: int, **_: Any) -> Any:
        return self._spread(x, indices) if axis == batch_dims == 0 else None

    def _on_embedding_bag(
        self, *operands: Value, combiner: str, weighted: bool, masked: bool
    ) -> Value:
        table, ids, rows, count, *extras = operands
        spread = self._spread(table, ids)
        if spread is not None and (lookup := _lookup(spread)):
            table, ids = lookup
        weights, keep = extras[0] if weighted else None, extras[-1] if masked else None
        return self._emit(_Bag(table, ids, rows, count, weights, keep, combiner))

    def _on_scatter_nd(
        self, base: Value, indices: Value, updates: Value, *, reduction: str, out_of_range: str
    ) -> Value | None:
        """A segment sum of looked-up rows, weighted or not."""
        rows, length = _vector_of(indices), self.symbols.length(base)
        if reduction != "add" or out_of_range == "wrap" or rows is None or not _is_zero(base):
            return None
        if not ir.is_float(base.dtype) or base.shape is None or updates.shape is None:
            return None
        if None in base.shape[1:] or base.shape[1:] != updates.shape[1:]:
            return None
        if length is None:
            return None
        count = materialize(length)
        filled = self._filled_rows(rows)
        bag = self._summed(updates, rows, count)
        if bag is None or (filled is None and bag.table.shape == (1, 1)):
            return None
        if out_of_range == "skip" and (filled is None or not self._counts(count, filled)):
            # A skipped entry still had its id checked, by the gather.
            keep, size = (ir.int64(rows) >= 0) & (ir.int64(rows) < count), ir.dim(bag.table, 0)
            ids = ir.int64(bag.ids)
            message = "index {0} at position {position} is not in [0, {1})"
            ir.require_same_length("the data and the segment ids", ids, rows)
            ir.check(keep | ((ids >= 0) & (ids < size)), ids, size, message=message)
            bag = replace(bag, keep=keep)
        return self._emit(bag)

    def _summed(self, updates: Value, rows: Value, count: Value) -> _Bag | None:
        if lookup := _lookup(updates):
            return _Bag(*lookup, rows, count)
        product = made_by(updates, "multiply")
        for looked_up, column in (product.inputs, product.inputs[::-1]) if product else ():
            lookup, weights = _lookup(looked_up), self._flat(column)
            # Their lengths must be known to agree, since a product would also broadcast one of 1.
            if (
                lookup
                and weights is not None
                and looked_up.rank == 2
                and self._agree(lookup[1], weights)
            ):
                return _Bag(*lookup, rows, count, weights)
        if (weights := self._flat(updates)) is not None:
            return _Bag(
                ir.constant([[1]], updates.dtype), self.views.zeros_like(rows), rows, count, weights
            )
        return None

    def _agree(self, a: Value, b: Value) -> bool:
        views = self.views.get(a), self.views.get(b)
        if views[0] is not None and views[1] is not None and views[0].step == views[1].step:
            return True
        return self.symbols.length(a) == self.symbols.length(b)

    def _flat(self, column: Value) -> Value | None:
        if column.shape != (None, 1):
            return None
        flat: Value = self.views.emit("reshape", [column, ir.constant([-1])], {})
        return flat

    # Emitting them

    def _emit(self, bag: _Bag) -> Value:
        """Step back through every filter and fill that all of the bag's entries share."""
        views = {name: self.views.get(x) for name, x in bag.entries.items()}
        steps = {view and view.step for view in views.values()}
        step = steps.pop() if len(steps) == 1 else None
        before = {name: view.before for name, view in views.items() if view}
        if isinstance(step, Kept):
            keep = step.mask
            if "keep" in before:
                keep = self.views.emit("and", [keep, before["keep"]], {})
            return self._emit(replace(bag, **{**before, "keep": keep}))  # type: ignore[arg-type]
        if isinstance(step, Filled) and (default := self._default_row(bag, step)) is not None:
            empty = self._empty_rows(step)
            unfilled = self._emit(replace(bag, **before, count=step.count))  # type: ignore[arg-type]
            column = ir.expand_dims(empty, axes=range(1, bag.table.rank))
            result: Value = ir.select(column, default, unfilled)
            self.unfilled[result] = empty, unfilled
            return result
        table, ids, rows, *extras = bag.table, *bag.entries.values()
        flags = {"weighted": bag.weights is not None, "masked": bag.keep is not None}
        return ir.embedding_bag(
            table, ids, rows, bag.count, *extras, combiner=bag.combiner, **flags
        )

    def _default_row(self, bag: _Bag, filled: Filled) -> Value | None:
        """What the bag makes of an added entry, if that is sure to be valid."""
        if bag.keep is not None or not self._filled_rows(bag.rows) or bag.table.shape is None:
            return None
        added_id = self.views[bag.ids].added
        known = None if added_id is None else added_id.constant
        if (
            known is None
            or not 0 <= known < (bag.table.dim(0) or 0)
            or not self._counts(bag.count, filled)
        ):
            return None
        if bag.weights is None:
            return bag.table[int(known)]
        weight = self.views[bag.weights].added
        return (
            bag.table[int(known)] * weight if bag.combiner == "sum" and weight is not None else None
        )


def _lookup(x: Value) -> tuple[Value, Value] | None:
    """The table and the vector of ids, if x is rows of a table."""
    node = made_by(x, "gather")
    if node is None or node.attrs != {"axis": 0, "batch_dims": 0, "out_of_range": "error"}:
        return None
    table, ids = node.inputs
    sound = table.shape and all(table.shape[1:]) and ids.shape is not None and len(ids.shape) == 1
    return (table, ids) if sound else None


def _sliced(x: Value, start: int, stop: int) -> Value | None:
    node = made_by(x, "slice")
    if node is None or node.attrs != {"axis": 0, "step": 1}:
        return None
    bounds = [bound.known_elements() for bound in node.inputs[1:]]
    return node.inputs[0] if bounds == [(start,), (stop,)] else None


def _vector_of(column: Value) -> Value | None:
    """The vector that this is, with an axis of size 1 added."""
    node = made_by(column, "expand_dims") or made_by(column, "reshape")
    if node is None or column.shape is None or column.shape[1:] != (1,):
        return None
    x = node.inputs[0]
    whole = node.op == "expand_dims" or node.inputs[1].known_elements() in ((-1, 1), column.shape)
    return x if whole and x.shape is not None and len(x.shape) == 1 else None


def _is_zero(x: Value) -> bool:
    node = made_by(x, "broadcast_to")
    known = (node.inputs[0] if node else x).constant
    return known is not None and not known.any()
