"""A wide matrix that is scattered together, such as a bag of words, stays a list of entries.

The entries follow elementwise steps and concatenations. A sum along its rows then becomes a sum of
segments, and its product with a constant a bag. The dense steps remain for whatever else needs
them, or are pruned.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Array, Graph, Node, Value
from sparsejit.converter.ir.ops.elementwise import ELEMENTWISE
from sparsejit.converter.ir.sizes import Symbols
from sparsejit.converter.passes.deduplicate import deduplicate
from sparsejit.converter.passes.fold import fold
from sparsejit.converter.passes.prune import prune
from sparsejit.converter.passes.rewriting import made_by, rewrite

_NARROWEST = 1024  # columns
_SPARSE_PER_DENSE = 16  # columns, in a concatenation; a dense one has an entry in each row
_DTYPES = (ir.FLOAT32, ir.FLOAT64, ir.BOOL)  # on which no elementwise op raises


class _Entries(NamedTuple):
    """A matrix with `values` in distinct cells, and elsewhere in each row the vector `rest`."""

    rows: Value
    columns: Value
    values: Value
    rest: Array
    height: Value
    # For each row 0, or NaN if a factor such as 0 / 0 has made NaN of some of its other cells.
    spoilt: Value | None = None


def keep_sparse(graph: Graph) -> Graph:
    """For a graph whose weights are constants, since 0 times a weight must be known to be 0."""
    if not any(map(_is_wide_scatter, graph.nodes)):
        return graph
    follower = _Follower(graph)
    rewritten = rewrite(graph, follower.rule)
    return prune(deduplicate(fold(prune(rewritten)))) if follower.has_replaced else graph


def _is_wide_scatter(node: Node) -> bool:
    if node.op != "scatter_nd" or node.attrs != {"reduction": "add", "out_of_range": "skip"}:
        return False
    base, cells, updates = node.inputs
    filled = made_by(base, "broadcast_to")
    fill = (filled.inputs[0] if filled else base).constant
    return (
        fill is not None
        and ir.is_float(base.dtype)
        and (_width(base) or 0) >= _NARROWEST
        and _width(cells) == 2
        and len(updates.shape or ()) == 1
        and not (fill.any() or np.signbit(fill).any())
    )


def _width(x: Value) -> int | None:
    is_matrix = x.shape is not None and len(x.shape) == 2
    return x.dim(1) if is_matrix else None


class _Follower:
    def __init__(self, graph: Graph) -> None:
        self.has_replaced = False
        self._nodes = set(graph.nodes)  # not those in branches and loops
        self._entries: dict[Value, _Entries] = {}  # by the old graph's value
        self._symbols = Symbols()

    def rule(self, node: Node, operands: Sequence[Value]) -> Value | None:
        if node not in self._nodes:
            return None
        self._symbols.visit(node.outputs)
        forms = [self._entries.get(x) for x in node.inputs]
        if not any(forms) and not _is_wide_scatter(node):
            return None
        if len(node.outputs) != 1 or any(x.dtype not in _DTYPES for x in node.outputs):
            return None
        if forms[0] and (result := _reduced(node, forms[0], operands)) is not None:
            self.has_replaced = True
            return result
        if _width(node.outputs[0]) and (entries := self._followed(node, forms, operands)):
            self._entries[node.outputs[0]] = entries
        return None

    def _followed(
        self, node: Node, forms: Sequence[_Entries | None], operands: Sequence[Value]
    ) -> _Entries | None:
        if _is_wide_scatter(node):
            return _scattered(*operands)
        if node.op == "concat":
            return _joined(forms, operands) if node.attrs["axis"] in (1, -1) else None
        if node.op == "reshape":
            if not forms[0] or len(forms[0].rest) != _width(node.outputs[0]):
                return None
            return _reshaped(forms[0], operands[1])
        if node.op not in (*ELEMENTWISE, "cast", "select"):
            return None
        if node.op in ("multiply", "divide") and forms[0] and self._is_by_row(*node.inputs):
            return _scaled(node, forms[0], operands[1])
        return _mapped(node, forms, operands)

    def _is_by_row(self, matrix: Value, factors: Value) -> bool:
        dims = self._symbols.dims(matrix)
        return dims is not None and self._symbols.dims(factors) == (dims[0], 1)


def _scattered(base: Value, cells: Value, updates: Value) -> _Entries:
    ir.require_same_length("indices and updates", cells, updates)
    height, width = ir.dim(base, 0), base.static_dim(1)
    rows, columns = ir.int64(cells[:, 0]), ir.int64(cells[:, 1])
    kept = ir.nonzero_positions((rows >= 0) & (rows < height) & (columns >= 0) & (columns < width))
    firsts, groups = ir.unique(ir.gather(rows * width + columns, kept))
    values = ir.segment_reduce(ir.gather(updates, kept), groups, ir.dim(firsts, 0), "add", 0)
    distinct = ir.gather(kept, firsts)
    rest = np.zeros(width, base.dtype)
    return _Entries(ir.gather(rows, distinct), ir.gather(columns, distinct), values, rest, height)


def _reshaped(x: _Entries, shape: Value) -> _Entries:
    """To a shape of the same width, which must then have the same height."""
    known = shape.known_elements()
    if known is None or known[0] != -1:
        height = ir.int64(shape[0])
        fits = ir.equal(height, x.height) | ir.equal(height, -1)
        ir.check(fits, x.height, height, message="cannot reshape {0} rows to {1} of the same width")
    return x


def _scaled(node: Node, x: _Entries, by_row: Value) -> _Entries | None:
    if x.rest.any():
        return None
    op, factors = ir.OPS[node.op], ir.flatten(by_row)
    others = op(ir.zero(factors.dtype) if x.spoilt is None else x.spoilt, factors)
    return x._replace(
        values=op(x.values, ir.gather(factors, x.rows, out_of_range="zero")),
        spoilt=ir.select(ir.segment_sizes(x.rows, x.height) < len(x.rest), others, 0),
    )


def _mapped(
    node: Node, forms: Sequence[_Entries | None], operands: Sequence[Value]
) -> _Entries | None:
    """Each operand must have the same cells, or else be a constant that is alike in each row."""
    x, op = next(filter(None, forms)), ir.OPS[node.op]
    if x.spoilt is not None and node.op == "atan2":  # a factor may have changed the sign of a zero
        return None
    values, rests = [], []
    for form, operand in zip(forms, operands, strict=True):
        data = operand.constant
        if form and form.rows is x.rows and form.spoilt is x.spoilt:
            values.append(form.values)
            rests.append(form.rest)
        elif data is not None and data.size == 1:
            values.append(ir.constant(data.reshape(())))
            rests.append(data.reshape(()))
        elif data is not None and data.shape in (x.rest.shape, (1, *x.rest.shape)):
            values.append(ir.gather(data.ravel(), x.columns, out_of_range="zero"))
            rests.append(data.ravel())
        else:
            return None
    assert op.evaluate is not None
    with np.errstate(all="ignore"):
        rest = op.evaluate(*rests, **node.attrs)
        if x.spoilt is not None:
            nans = [a * np.nan if form else a for form, a in zip(forms, rests, strict=True)]
            if rest.any() or not np.isnan(op.evaluate(*nans, **node.attrs)).all():
                return None
    spoilt = None if x.spoilt is None else ir.cast(x.spoilt, rest.dtype)
    return x._replace(values=op(*values, **node.attrs), rest=rest, spoilt=spoilt)


def _joined(forms: Sequence[_Entries | None], operands: Sequence[Value]) -> _Entries | None:
    if not all(map(_width, operands)):
        return None
    widths = [x.static_dim(1) for x in operands]
    dense = sum(width for form, width in zip(forms, widths, strict=True) if not form)
    if dense * _SPARSE_PER_DENSE > sum(widths):
        return None
    parts = [form or _every_cell(x) for form, x in zip(forms, operands, strict=True)]
    height = parts[0].height
    for other in (part.height for part in parts[1:]):
        message = "cannot concatenate matrices of {0} and of {1} rows"
        ir.check(ir.equal(height, other), height, other, message=message)
    starts = np.cumsum([0, *widths[:-1]]).tolist()
    spoilt = [part.spoilt for part in parts if part.spoilt is not None]
    return _Entries(
        ir.concat(*(part.rows for part in parts)),
        ir.concat(*(part.columns + start for part, start in zip(parts, starts, strict=True))),
        ir.concat(*(part.values for part in parts)),
        np.concatenate([part.rest for part in parts]),
        height,
        sum(spoilt[1:], spoilt[0]) if spoilt else None,
    )


def _every_cell(x: Value) -> _Entries:
    height, width = ir.dim(x, 0), x.static_dim(1)
    cells = ir.iota(height * width)
    return _Entries(cells // width, cells % width, ir.flatten(x), np.zeros(width, x.dtype), height)


def _reduced(node: Node, x: _Entries, operands: Sequence[Value]) -> Value | None:
    """The node's result, if it sums along the rows."""
    attrs = node.attrs
    if x.rest.any():
        return None
    if node.op == "reduce" and attrs["kind"] == "sum" and attrs["axes"] in ((1,), (-1,)):
        sums = ir.segment_reduce(x.values, x.rows, x.height, "add", 0)
        sums = sums if x.spoilt is None else sums + x.spoilt
        return sums[:, None] if attrs["keepdims"] else sums
    matrix = operands[1].constant if node.op == "matmul" and not attrs["transpose_a"] else None
    if matrix is None or matrix.ndim != 2 or not np.isfinite(matrix).all():
        return None
    table = np.ascontiguousarray(matrix.T) if attrs["transpose_b"] else matrix
    if len(table) != len(x.rest):
        return None
    bags: Value = ir.embedding_bag(table, x.columns, x.rows, x.height, x.values, weighted=True)
    return bags if x.spoilt is None else bags + x.spoilt[:, None]
