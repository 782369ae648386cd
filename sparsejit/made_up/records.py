"""Drawing serialized records and messages, whose fields may hold more of the same."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jax_kernels.host.message_fields import encode_fields
from sparsejit.converter import ir, limits
from sparsejit.converter.ir import Array
from sparsejit.converter.ir.ops.messages import FIELD_DTYPES
from sparsejit.converter.ir.ops.records import Feature
from sparsejit.converter.protos.examples import encode_example, encode_sequence_example
from sparsejit.converter.protos.tensors import encode_tensor
from sparsejit.made_up.hints import Hints
from sparsejit.made_up.sets import ItemSet, Member, members_of

if TYPE_CHECKING:
    from sparsejit.made_up.drawing import Draw

_NODES, _EDGES = (1, 6), (0, 9)  # the fewest and the most in a record
_TENSOR_WIDTH = 6


def messages(draw: Draw, hints: Hints, count: int) -> list[bytes]:
    """With the fields that the model reads."""
    fields, sizes, columns = [], [], []
    for number, (type, repeated, inner) in hints.fields.items():
        if type == "group":
            continue
        lengths = np.ones(count, int)
        if repeated:
            lengths = draw.row_lengths(inner.name, count)
        shape = count, int(lengths.max(initial=0))
        columns.append(draw.elements(inner.name, inner, FIELD_DTYPES[type], shape))
        fields.append((number, type, False))
        sizes.append(lengths)
    by_message = np.array(sizes, int).reshape(len(fields), count).T
    return list(encode_fields(by_message, *columns, fields=tuple(fields)))


def tensors(draw: Draw, type: ir.TensorType, hints: Hints, count: int) -> list[bytes]:
    """TensorProtos, all of one shape."""
    declared = type.shape
    if declared is None:
        declared = (None,) * draw.choose(hints.name, "rank", 1, 2, 0, 3)
    shape = [
        draw.choose(hints.name, f"width {axis}", _TENSOR_WIDTH, 1) if dim is None else dim
        for axis, dim in enumerate(declared)
    ]
    limits.check_allocation([count, *shape], 8)
    drawn = draw.elements(hints.name, hints, type.dtype, (count, *shape))
    return [encode_tensor(drawn[i, ...]).SerializeToString() for i in range(count)]


def _width(draw: Draw, hints: Hints) -> int:
    """How many values make one item."""
    return int(draw.choose(hints.name, "width", *dict.fromkeys([hints.width, 1])))


class Examples:
    """`count` tf.Examples or SequenceExamples, by the spec that the model parses them with."""

    def __init__(self, draw: Draw, hints: Hints, count: int) -> None:
        self._draw, self._hints, self._count = draw, hints, count
        self._members = members_of(hints)

    def serialized(self) -> list[bytes]:
        context: list[dict[bytes, Any]] = [{} for _ in range(self._count)]
        lists: list[dict[bytes, Any]] = [{} for _ in range(self._count)]
        for feature, inner in self._hints.features.values():
            member = self._members.get(inner)
            rows = self._in_set(feature, inner, member) if member else self._alone(feature, inner)
            for record, values in zip(lists if feature.in_list else context, rows, strict=True):
                if len(values):
                    record[feature.name] = values
        if self._hints.sequence:
            return [encode_sequence_example(*pair) for pair in zip(context, lists, strict=True)]
        return [encode_example(record) for record in context]

    def _alone(self, feature: Feature, hints: Hints) -> list[Array]:
        """For each record, the feature's steps on the first axis. With none, it is left out."""
        draw, owner, is_fixed = self._draw, hints.name, feature.layout == "fixed"
        if ir.is_integer(feature.dtype) and math.prod(feature.shape) == 1 and not feature.in_list:
            # It may count the entries of the record's other features, or point among them.
            meaning = draw.choose(owner, "meaning", "ids", "count" if is_fixed else "places")
            if meaning != "ids":
                lengths = draw.row_lengths(owner, self._count)
                return list(lengths[:, None]) if is_fixed else self._places(owner, lengths, lengths)
        if not is_fixed:
            lengths = draw.row_lengths(owner, self._count)
            lengths *= _width(draw, hints) if hints.width > 1 and feature.layout != "padded" else 1
        elif feature.default is None or draw.choose(owner, "missing", True, False) is False:
            lengths = np.ones(self._count, int)
        else:
            lengths = (draw.random("missing", owner).random(self._count) < 0.8).astype(int)
        rows = self._values(feature, hints, lengths)
        if (
            feature.in_list
            and feature.layout != "padded"
            and draw.choose(owner, "steps", "many", "one") == "one"
        ):
            return [row.reshape(1, -1) if len(row) else row for row in rows]
        return rows

    def _values(self, feature: Feature, hints: Hints, lengths: Array) -> list[Array]:
        shape = (int(lengths.sum()), math.prod(feature.shape))
        limits.check_allocation(shape, 8)
        return _split(self._draw.elements(hints.name, hints, feature.dtype, shape), lengths)

    def _places(self, owner: str, lengths: Array, ends: Array) -> list[Array]:
        ends = np.repeat(np.maximum(ends, 1), lengths)
        return _split(self._draw.random("places", owner).integers(0, ends), lengths)

    def _in_set(self, feature: Feature, hints: Hints, member: Member) -> list[Array]:
        counts = self._sizes(member.items)
        if member.role == "size":  # a graph of several components has all its items in the first
            return list(
                np.pad(counts[:, None], [(0, 0), (0, max(math.prod(feature.shape) - 1, 0))])
            )
        if member.role == "index":
            if self._draw.choose(hints.name, "indices", "any", "in order") == "in order":
                return [np.arange(count) for count in counts]
            ends = np.min([*map(self._sizes, member.targets)] or [counts], axis=0)
            return self._places(hints.name, counts, ends)
        if feature.layout == "fixed":
            return self._values(feature, hints, np.ones(self._count, int))
        for level in member.levels:
            counts = np.array([row.sum() for row in self._lengths(level, counts)], int)
        if member.role == "lengths":
            return self._lengths(hints, counts)
        return self._values(feature, hints, counts * _width(self._draw, hints))

    def _lengths(self, level: Hints, counts: Array) -> list[Array]:
        """The row lengths of a ragged axis, for so many items in each record."""
        counts = counts * _width(self._draw, level)
        return _split(self._draw.row_lengths(level.name, int(counts.sum())), counts)

    def _sizes(self, items: ItemSet) -> Array:
        """How many items each record has."""
        if items.count is not None:
            return np.full(self._count, items.count)
        kinds = ["one", "varied"] if items.is_readout else ["varied", "shared", "one"]
        kind = self._draw.choose(items.name, "items", *kinds, *["none"] * items.is_edges)
        if kind in ("one", "none"):
            return np.full(self._count, int(kind == "one"))
        low, high = _EDGES if items.is_edges and kind == "varied" else _NODES
        random = self._draw.random("items", items.name if kind == "varied" else "")
        sizes = random.integers(low, high + 1, self._count)
        sizes[:1], sizes[2:3] = np.maximum(sizes[:1], 2), low  # a lone record is not bare
        return sizes


def _split(flat: Array, lengths: Array) -> list[Array]:
    return np.split(flat, np.cumsum(lengths))[:-1]
