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
    **{(op, 0): 0 for op in ("ngrams", "to_number", "rewrite_messages")},
    **{(op, 0): 1 for op in ("split_at_any", "split_at_separator", "find_tokens")},
    **{(op, 1): 1 for op in ("sparse_reorder", "sparse_fill_empty_rows")},
    **{(op, 0): 0 for op in ("split_at_matches", "split_at_characters", "split_at_flags")},
    **{(op, 0): 0 for op in ("normalize_utf8", "encode_utf8")},
    ("decode_utf8", 0): 1,
    ("replace_characters", 2): 0,
    ("word_pieces", 1): 0,
    ("sparse_to_dense", 1): 0,
    ("select", 1): 0,
    ("select", 2): 0,
}
_REGROUPING = ("cast", "reshape", "ensure_shape")


@dataclass(eq=False)
class Hints:
    """About the elements of one input, or of one feature or field of the records in it."""

    name: str
    values: list[Value] = field(default_factory=list)  # where the graph first has them
    limit: int | None = None  # the size of the smallest table that they index
    landmarks: list[Any] = field(default_factory=list)  # keys, and what they are compared with
    separator: bytes | None = None  # they are split at it
    numerals: bool = False  # they are parsed as numbers
    coordinates: bool = False  # they are the indices of a sparse tensor
    reordered: bool = False  # the model sorts them, so they need not come sorted
    width: int = 1  # so many of them make one item
    picks_rows: bool = False  # they index a tensor whose rows only a request tells
    shifted_by: list[Value] = field(default_factory=list)  # the origins of what is added to them
    offsets_into: list[str] = field(default_factory=list)  # the inputs that they cut into rows
    lacks_last_offset: bool = False  # the model appends it
    fields: dict[int, tuple[str, bool, "Hints"]] = field(default_factory=dict)  # type, if repeated
    tensor: tuple[ir.TensorType, "Hints"] | None = None  # each is a serialized tensor
    features: dict[tuple[bytes, bool], tuple[Feature, "Hints"]] = field(default_factory=dict)
    sequence: bool = False  # the records are SequenceExamples

    def walk(self) -> Iterator["Hints"]:
        yield self
        for _, inner in self.features.values():
            yield from inner.walk()
        for _, _, inner in self.fields.values():
            yield from inner.walk()
        if self.tensor:
            yield from self.tensor[1].walk()


def input_hints(graph: Graph, names: Sequence[str]) -> dict[str, Hints]:
    flow = _Flow(graph, names)
    return {name: flow.follow(Hints(name), x) for name, x in zip(names, graph.inputs, strict=True)}


class _Flow:
    def __init__(self, graph: Graph, names: Sequence[str]) -> None:
        pairs = zip(graph.inputs, names, strict=True)
        self._lists = {x: name for x, name in pairs if x.shape == (None,)}
        self._uses: dict[Value, list[tuple[Node, int]]] = defaultdict(list)
        self._aliases: dict[Value, list[Value]] = defaultdict(list)  # across a branch or a loop
        self._stored: dict[Value, Value] = {}  # the operand behind a subgraph's input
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
        if start.shape == (None,):
            hints.width = max(hints.width, self._width(start))
        if start in self._lists and ir.is_integer(start.dtype):
            self._note_offsets(hints, start)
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

    def _width(self, flat: Value) -> int:
        """The size of the widest items that these values are regrouped into."""
        regrouped = [
            node.outputs[0] for node, at in self._uses[flat] if not at and node.op in _REGROUPING
        ]
        widths = [ir.product(x.shape[1:]) or 1 for x in regrouped if x.shape and not x.shape[0]]
        return max([1, *widths, *map(self._width, regrouped)])

    def _divisor(self, splits: Value) -> int:
        """What row splits are divided by, to count items in place of values."""
        found = [1]
        for node, position in self._uses[splits]:
            if node.op == "cast":
                found.append(self._divisor(node.outputs[0]))
            elif node.op == "floor_divide" and not position:
                by = self._data(node.inputs[1])
                if by is not None and by.size == 1:
                    found.append(int(by.item()) * self._divisor(node.outputs[0]))
        return max(found)

    def _shaped(self, value: Value) -> ir.TensorType:
        """The type that the model gives to a value of unknown rank."""
        shaped = (n.outputs[0] for n, at in self._uses[value] if not at and n.op in _REGROUPING)
        return next((x.type for x in shaped if x.dtype == value.dtype), value.type)

    def _origin(self, value: Value) -> Value:
        """Back along first operands, which are what most ops work on, to an input or a parser."""
        while True:
            value = self._stored.get(value, value)
            node = value.producer
            if node is None or not node.inputs or node.op in ("parse_records", "shape"):
                return value
            value = node.inputs[0]

    def _lists_behind(self, value: Value) -> list[str]:
        """The inputs of one axis from whose elements a value is computed."""
        pending, seen = [value], dict[Value, None]()
        while pending:
            value = pending.pop()
            if (value := self._stored.get(value, value)) not in seen:
                seen[value] = None
                if value.producer is not None and value.producer.op != "shape":
                    pending += value.producer.inputs
        return [self._lists[x] for x in seen if x in self._lists]

    def _measured(self, value: Value) -> list[str]:
        """The inputs whose length this is, if it is one."""
        node = self._origin(value).producer
        return self._lists_behind(node.inputs[0]) if node and node.op == "shape" else []

    def _note_offsets(self, hints: Hints, start: Value) -> None:
        """Offsets start slices of a list. In a batched loop, they are cut off at its length."""
        pending, seen, cut, joined = [start], set[Value](), [], False
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            pending += self._aliases[value]
            for node, position in self._uses[value]:
                if node.op == "slice" and position == 1:
                    cut += self._lists_behind(node.inputs[0])
                elif node.op == "minimum":
                    cut += self._measured(node.inputs[1 - position])
                elif node.op == "maximum":
                    pending += node.outputs
                elif node.op == "concat" and not position and node.inputs[-1].shape == (1,):
                    joined = True
                    cut += self._measured(node.inputs[-1])
                pending += [x for x, _ in self._carried(node, position, 0)]
        hints.offsets_into = [name for name in dict.fromkeys(cut) if name != hints.name]
        hints.lacks_last_offset = joined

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
        if position == 1 and op in ("gather", "gather_nd", "scatter_nd", "embedding_bag"):
            table, axis = node.inputs[0].shape, node.attrs.get("axis", 0)
            hints.picks_rows |= bool(table and table[0] is None and axis % len(table) == 0)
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
        elif op.startswith("split_at") or op == "find_tokens":
            hints.separator = (
                node.attrs.get("separator") or node.attrs.get("delimiters", b"")[:1] or b" "
            )
        elif op == "word_pieces" and position == 1:
            self._mark(hints, _compounds(node.inputs[0].static(), node.attrs["suffix_mark"]), 0)
        elif op == "to_number":
            hints.numerals = True
        elif op == "parse_records" and position == 0:
            self._note_features(hints, node)
        elif op == "decode_fields" and position == 0:
            self._note_fields(hints, node)
        elif op == "parse_tensor" and hints.tensor is None:
            inner = self.follow(Hints(f"{hints.name}/tensor"), node.outputs[0])
            hints.tensor = self._shaped(node.outputs[0]), inner
        elif op == "add" and ir.is_integer(node.outputs[0].dtype):
            hints.shifted_by.append(self._origin(node.inputs[1 - position]))

    def _mark(self, hints: Hints, constants: Array | None, offset: int) -> None:
        if constants is not None and constants.size:
            spread = constants.ravel()[:: -(-constants.size // _MOST_LANDMARKS)].tolist()
            hints.landmarks += [x + offset for x in spread] if offset else spread

    def _note_fields(self, hints: Hints, node: Node) -> None:
        for place, (number, type, repeated) in enumerate(node.attrs["fields"]):
            new = type, repeated, Hints(f"{hints.name}/{number}")
            inner = hints.fields.setdefault(number, new)[2]
            self.follow(inner, node.outputs[1 + place])
            inner.values.append(node.outputs[0])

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
            if feature.layout == "ragged":
                inner.width = max(inner.width, self._divisor(results[1]))
            first += count


def _compounds(vocabulary: Array, mark: bytes) -> Array:
    """Words of two pieces."""
    ends = [piece.removeprefix(mark) for piece in vocabulary if piece.startswith(mark)]
    starts = (piece for piece in vocabulary if piece.isalnum())
    return np.array([start + end for start, end in zip(starts, ends, strict=False)], object)


def _table_size(node: Node) -> int | None:
    """How many entries the indices of a gather choose among, if that is known."""
    table, indices = node.inputs[:2]
    if not table.shape:
        return None
    if node.op != "gather_nd":
        return table.dim(node.attrs.get("axis", 0))
    first, depth = node.attrs["batch_dims"], indices.dim(-1) if indices.shape else None
    return min(filter(None, table.shape[first : first + (depth or 1)]), default=None)
