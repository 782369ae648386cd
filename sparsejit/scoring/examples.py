"""tf.Example records: what a model expects of them, and reading inputs from them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jax_kernels.runtime import Session, bind_host_op
from jax_kernels.runtime.host.runner import HostRunner
from sparsejit.converter import ir, protos
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir import Graph, Node, Spec, Value
from sparsejit.converter.ir.ops.records import Feature, features_of, parse
from sparsejit.scoring.fields import Field, find_kept

_PARSERS = ("parse_records", "decode_fields", "parse_tensor")


def expected_features(graph: Graph, inputs: Mapping[str, Spec]) -> dict[str, list[Feature]]:
    """For each input that the graph parses as records, the features that it reads."""
    found: dict[str, dict[tuple[bytes, bool], Feature]] = {}
    for name, parsers in _parsers_by_input(graph, inputs).items():
        if all(parser.op == "parse_records" for parser in parsers):
            for feature in (feature for parser in parsers for feature in features_of(parser)):
                found.setdefault(name, {}).setdefault((feature.name, feature.in_list), feature)
    return {name: [features[key] for key in sorted(features)] for name, features in found.items()}


def message_inputs(graph: Graph, inputs: Mapping[str, Spec]) -> list[str]:
    """The inputs that the graph decodes as other messages, such as ranking lists."""
    found = _parsers_by_input(graph, inputs)
    return [name for name in found if any(node.op == "decode_fields" for node in found[name])]


def _parsers_by_input(graph: Graph, inputs: Mapping[str, Spec]) -> dict[str, list[Node]]:
    origins: dict[Value, frozenset[str]] = {
        value: frozenset([name])
        for name, value in zip(ir.part_names(inputs), graph.inputs, strict=True)
        if value.dtype == ir.STRING and name in inputs
    }
    found: dict[str, list[Node]] = {}
    for node in graph.nodes:
        names = frozenset().union(*(origins[x] for x in node.inputs if x in origins))
        if parsers := _parsers(node) if names else []:
            for name in names:
                found.setdefault(name, []).extend(parsers)
        elif names:
            origins.update({x: names for x in node.outputs if x.dtype == ir.STRING})
    return found


def _parsers(node: Node) -> list[Node]:
    nested = [node, *(inner for graph in node.subgraphs for inner in graph.walk())]
    return [each for each in nested if each.op in _PARSERS]


def graph_for_rows(session: Session) -> Graph:
    """The graph as it runs. One that is lowered per request is lowered for a blank row."""
    types = [type for spec in session.inputs.values() for type in spec.part_types()]
    shapes = ([1] if t.shape is None else [1 if d is None else d for d in t.shape] for t in types)
    blanks = [
        np.broadcast_to(np.array(b"" if type.dtype == ir.STRING else 1, type.dtype), shape)
        for type, shape in zip(types, shapes, strict=True)
    ]
    return session.pipeline_for(blanks).graph


def name_of(feature: Feature) -> str:
    return feature.name.decode(errors="backslashreplace")


def is_required(feature: Feature) -> bool:
    fixed = feature.layout == "fixed" or (feature.layout == "padded" and feature.in_list)
    return fixed and feature.default is None


def field_of(feature: Feature) -> Field:
    shape = feature.shape if feature.layout == "fixed" else (None,)
    return Field(name_of(feature), feature.dtype, shape, is_required(feature), is_feature=True)


class Decoder:
    """For a model that does not parse: each input comes from the feature of its name."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._features = {field.name: _feature_for(field) for field in fields}
        with ir.Builder().active() as builder:
            builder.source = ir.Source("inputs", "ParseExample")
            records = builder.input(ir.TensorType(ir.STRING, (None,)))
            groups = parse(records, list(self._features.values()))
        graph = builder.finish([value for group in groups for value in group])
        self._parse = HostRunner(graph, bind_host_op)

    def __call__(self, records: Sequence[Any]) -> dict[str, Any]:
        """Each input's values, by row."""
        results = iter(self._parse([np.array(records, object)]))
        columns: dict[str, Any] = {}
        for name, feature in self._features.items():
            values = next(results)
            is_ragged = feature.layout == "ragged"
            columns[name] = np.split(values, next(results)[1:-1]) if is_ragged else values
        return columns


def _feature_for(field: Field) -> Feature:
    is_float, is_string = ir.is_float(field.dtype), field.dtype == ir.STRING
    dtype = ir.FLOAT32 if is_float else ir.STRING if is_string else ir.INT64
    name, shape = field.name.removesuffix(":0").encode(), field.shape or ()
    if shape == (None,):
        return Feature(name, dtype, "ragged")
    if None in shape:
        raise InputError(f"a tf.Example cannot give input '{field.name}' its shape")
    return Feature(name, dtype, "fixed", tuple(dim or 0 for dim in shape))


class KeptFeatures:
    """The features to keep. One that never has several values in the first records is no list."""

    def __init__(self, source: str, keep: Sequence[str]) -> None:
        self._source, self._keep = source, keep
        self._keys: dict[str, tuple[bytes, bool]] = {}  # its name, and whether it is a list

    def __call__(self, records: Sequence[bytes]) -> dict[str, list[Any]]:
        rows = [*map(_features_in, records)] if self._keep else []
        if rows and not self._keys:
            keys = list({key: None for row in rows for key in row})
            names = [key.decode(errors="backslashreplace") for key in keys]
            for name in self._keep:
                key = keys[find_kept(name, names, self._source)]
                self._keys[name] = key, any(len(_values(row.get(key)) or ()) > 1 for row in rows)
        columns = {}
        for name, (key, is_list) in self._keys.items():
            lists = [_values(row.get(key)) for row in rows]
            columns[name] = [x if is_list or (x and x[1:]) else (x or [None])[0] for x in lists]
        return columns


def _features_in(record: bytes) -> dict[bytes, Any]:
    try:
        message = protos.parse_binary("SequenceExample", record, "it")
    except ModelError:  # the model's parser will say so
        return {}
    return {entry.key: entry.value for entry in message.context.feature}


def _values(feature: Any) -> list[Any] | None:
    kinds = feature.ListFields() if feature is not None else ()
    if not kinds:
        return None
    values = list(kinds[-1][1].value)
    try:
        return [x.decode() if isinstance(x, bytes) else x for x in values]
    except UnicodeDecodeError:
        return values
