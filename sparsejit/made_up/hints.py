"""What a graph does with each input and each parsed feature, which says what they should hold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Array, Graph, Node, Value
from sparsejit.converter.ir.ops.records import Feature

_MOST_LANDMARKS = 256  # from one constant
_COMPARISONS = ("equal", "not_equal", "less", "less_equal")
_COORDINATE_OPERANDS = {
    "sparse_reshape": 0,
    "sparse_reorder": 0,
    "sparse_fill_empty_rows": 0,
    "sparse_to_dense": 0,
    "scatter_nd": 1,
    "embedding_bag": 2,
}
# Ops that do more than move elements, but whose results still show what an operand should hold:
# (op, operand) -> result.
_CARRIED = {
    **{(op, 0): 0 for op in ("cast", "string_transform", "regex_replace", "substring")},
    **{(op, 0): 0 for op in ("sparse_reshape", "sparse_reorder", "sparse_fill_empty_rows")},
    **{(op, 0): 0 for op in ("ngrams", "to_number")},
    **{(op, 0): 1 for op in ("split_at_any", "split_at_separator")},
    **{(op, 1): 1 for op in ("sparse_reorder", "sparse_fill_empty_rows")},
    ("select", 1): 0,
    ("select", 2): 0,
}


@dataclass(eq=False)
class Hints:
    """About the elements of one input, or of one feature of the records in an input."""

    name: str
    values: list[Value] = field(default_factory=list)  # where the graph first has them
    limit: int | None = None  # the size of the smallest table that they index
    landmarks: list[Any] = field(default_factory=list)  # keys, and what they are compared with
    separator: bytes | None = None  # they are split at it
    numerals: bool = False  # they are parsed as numbers
    coordinates: bool = False  # they are the indices of a sparse tensor
    reordered: bool = False  # the model sorts them, so they need not come sorted
    features: dict[tuple[bytes, bool], tuple[Feature, "Hints"]] = field(default_factory=dict)
    sequence: bool = False  # the records are SequenceExamples

    def walk(self) -> Iterator["Hints"]:
        yield self
        for _, inner in self.features.values():
            yield from inner.walk()


def input_hints(graph: Graph, names: Sequence[str]) -> dict[str, Hints]:
    flow = _Flow(graph)
    return {name: flow.follow(Hints(name), x) for name, x in zip(names, graph.inputs, strict=True)}


class _Flow:
    def __init__(self, graph: Graph) -> None:
        self._uses: dict[Value, list[tuple[Node, int]]] = defaultdict(list)
        self._aliases: dict[Value, list[Value]] = defaultdict(list)  # across a branch or a loop
        self._stored: dict[Value, Value] = {}  # the constant behind a subgraph's input
        for node in graph.walk():
            for position, operand in enumerate(node.inputs):
                self._uses[operand].append((node, position))
            for name, inner in node.attrs.items():
                if isinstance(inner, Graph):
                    self._link(node, inner, gives_results=name != "condition")

    def _link(self, node: Node, inner: Graph, gives_results: bool) -> None:
        for operand, parameter in zip(node.inputs[::-1], inner.inputs[::-1], strict=False):
            self._aliases[operand].append(parameter)
            self._stored[parameter] = self._stored.get(operand, operand)
        for result, output in zip(inner.outputs * gives_results, node.outputs, strict=False):
            self._aliases[result].append(output)

    def _data(self, value: Value) -> Array | None:
        return self._stored.get(value, value).data

    def follow(self, hints: Hints, start: Value) -> Hints:
        hints.values.append(start)
        pending, seen = [(start, 0)], set[Value]()
        while pending:
            value, offset = pending.pop()  # the value is the elements less the offset
            if value in seen:
                continue
            seen.add(value)
            pending += [(alias, offset) for alias in self._aliases[value]]
            for node, position in self._uses[value]:
                self._note(hints, node, position, offset)
                pending += self._carried(node, position, offset)
        return hints

    def _carried(self, node: Node, position: int, offset: int) -> list[tuple[Value, int]]:
        if (node.op, position) in _CARRIED:
            return [(node.outputs[_CARRIED[node.op, position]], offset)]
        if node.op == "subtract" and position == 0 and ir.is_integer(node.inputs[0].dtype):
            low = self._data(node.inputs[1])  # how a table of dense integer keys is searched
            return (
                [(node.outputs[0], offset + low.item())]
                if low is not None and low.size == 1
                else []
            )
        moves = ir.OPS[node.op].moves
        moved = moves is not None and position in range(len(node.inputs))[moves]
        return [(node.outputs[0], offset)] if moved and node.outputs else []

    def _note(self, hints: Hints, node: Node, position: int, offset: int) -> None:
        op = node.op
        if _COORDINATE_OPERANDS.get(op) == position:
            hints.coordinates = True
            hints.reordered |= node.source.op == "SparseReorder"
        elif op.startswith("gather") or op == "embedding_bag":
            size = _table_size(node) if position == 1 else None
            if size and node.attrs.get("out_of_range") == "zero":
                self._mark(hints, np.arange(0, size, -(-size // _MOST_LANDMARKS)), offset)
            elif size and size + offset > 0:
                hints.limit = min(size + offset, hints.limit or size + offset)
        elif op in _COMPARISONS or (op in ("string_index", "search_sorted") and position == 1):
            self._mark(hints, self._data(node.inputs[1 - position]), offset)
        elif op.startswith("split_at"):
            hints.separator = (
                node.attrs.get("separator") or node.attrs.get("delimiters", b"")[:1] or b" "
            )
        elif op == "to_number":
            hints.numerals = True
        elif op == "parse_records" and position == 0:
            self._note_features(hints, node)

    def _mark(self, hints: Hints, constants: Array | None, offset: int) -> None:
        if constants is not None and constants.size:
            spread = constants.ravel()[:: -(-constants.size // _MOST_LANDMARKS)].tolist()
            hints.landmarks += [x + offset for x in spread] if offset else spread

    def _note_features(self, hints: Hints, node: Node) -> None:
        hints.sequence |= node.attrs["sequence"]
        first = 0
        for feature in ir.records.features_of(node):
            name = f"{hints.name}/{feature.name!r}{'[]' * feature.in_list}"
            key = feature.name, feature.in_list
            known, inner = hints.features.setdefault(key, (feature, Hints(name)))
            if feature.layout == "fixed" and (known.layout != "fixed" or feature.default is None):
                hints.features[key] = feature, inner  # the stricter of two readings
            count = {"sparse": 3, "ragged": 2 + feature.in_list}.get(
                feature.layout, 1 + feature.in_list
            )
            results = node.outputs[first : first + count]
            self.follow(inner, results[feature.layout == "sparse"])
            inner.values += results
            first += count


def _table_size(node: Node) -> int | None:
    """How many entries the indices of a gather choose among, if that is known."""
    table, indices = node.inputs[:2]
    if not table.shape:
        return None
    if node.op != "gather_nd":
        return table.dim(node.attrs.get("axis", 0))
    first, depth = node.attrs["batch_dims"], indices.dim(-1) if indices.shape else None
    return min(filter(None, table.shape[first : first + (depth or 1)]), default=None)
