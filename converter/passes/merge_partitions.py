"""Looking rows up in one table, where TensorFlow splits the ids among partitions and stitches."""

import functools
from collections.abc import Sequence

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Graph, Node, Value
from sparsejit.converter.passes.rewriting import made_by, rewrite

# Merging copies the partitions, which a larger table cannot afford.
_MOST_BYTES = 256 << 20


def merge_partitions(graph: Graph) -> Graph:
    merged = functools.cache(
        lambda *tables: ir.constant(np.concatenate([t.static() for t in tables]))
    )

    def rule(node: Node, operands: Sequence[Value]) -> Value | None:
        if node.op != "scatter_nd" or node.attrs["reduction"] != "replace":
            return None
        found = _stitched_lookup(*operands)
        if found is None:
            return None
        tables, partitions, ids = found
        sizes = np.array([table.static_dim(0) for table in tables])
        ids, size = ir.int64(ids), ir.gather(sizes, partitions)
        message = "index {0} at position {position} is not in [0, {1})"
        ir.check((ids >= 0) & (ids < size), ids, size, message=message)
        rows: Value = ir.gather(
            merged(*tables), ir.gather(sizes.cumsum() - sizes, partitions) + ids
        )
        return rows

    stitches = (node for node in graph.walk() if node.attrs.get("reduction") == "replace")
    return rewrite(graph, rule) if any(stitches) else graph


def _stitched_lookup(
    base: Value, indices: Value, updates: Value
) -> tuple[list[Value], Value, Value] | None:
    """The tables, and each entry's partition and id, if that is all that this scatter does."""
    column, data = made_by(indices, "expand_dims"), made_by(updates, "concat")
    places = made_by(column.inputs[0], "concat") if column else None
    if not places or not data or data.attrs["axis"] or len(places.inputs) != len(data.inputs):
        return None
    tables, shared = [], set()
    for number, (place, piece) in enumerate(zip(places.inputs, data.inputs, strict=True)):
        table, ids = _gathered(piece)
        numbering, positions = _gathered(_uncast(place))
        all_ids, same_positions = _gathered(ids)
        partitions = _partitioned(positions, number)
        if (
            table is None
            or table.constant is None
            or partitions is None
            or positions is not same_positions
        ):
            return None
        if numbering is None or not made_by(_uncast(numbering), "iota"):
            return None
        tables.append(table)
        shared.add((partitions, all_ids, table.dims[1:]))
    if len(shared) > 1 or sum(table.static().nbytes for table in tables) > _MOST_BYTES:
        return None
    partitions, all_ids, _ = shared.pop()
    sized_by_places = any(x is places.outputs[0] for x in _sources(base))
    return (tables, partitions, all_ids) if all_ids is not None and sized_by_places else None


def _sources(base: Value) -> list[Value]:
    """What the number of rows is computed from, if it is one more than the highest index."""
    value = base
    for op, operand in (
        ("broadcast_to", 1),
        ("concat", 0),
        ("reshape", 0),
        ("add", 0),
        ("maximum", 0),
        ("reduce", 0),
    ):
        node = made_by(value, op)
        if node is None or (op == "add" and node.inputs[1].known_elements() != (1,)):
            return []
        value = node.inputs[operand]
    return [value]


def _uncast(x: Value) -> Value:
    node = made_by(x, "cast")
    return _uncast(node.inputs[0]) if node and x.dtype in (ir.INT32, ir.INT64) else x


def _gathered(x: Value | None) -> tuple[Value, Value] | tuple[None, None]:
    node = None if x is None else made_by(x, "gather")
    plain = {"axis": 0, "batch_dims": 0, "out_of_range": "error"}
    return (node.inputs[0], node.inputs[1]) if node and node.attrs == plain else (None, None)


def _partitioned(positions: Value | None, number: int) -> Value | None:
    """The vector of partitions, if these are the positions at which it is `number`."""
    node = None if positions is None else made_by(positions, "reshape")
    node = node and made_by(node.inputs[0], "nonzero")
    node = node and made_by(node.inputs[0], "equal")
    if (
        node is None
        or node.inputs[1].known_elements() != (number,)
        or node.inputs[0].shape != (None,)
    ):
        return None
    return node.inputs[0]
