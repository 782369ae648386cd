"""An ONNX model as plain objects, with every tensor read. Lowerings never see a protobuf."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import AttributeProto

from sparsejit.converter import ir, limits
from sparsejit.converter.errors import DamagedModelError, ModelError
from sparsejit.converter.ir import Array, Value
from sparsejit.converter.onnx.tensors import Sparse, TensorReader, Unreadable
from sparsejit.converter.tf.files.folder import Folder, refuse_other_formats

Opsets = Mapping[str, int]
Stored = Value | Sparse | Unreadable

_PLAIN_ATTRIBUTES = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
}


@dataclass(frozen=True)
class Reference:
    """In a function's body: the value that the caller gives this attribute."""

    name: str


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """`op` is "domain::type", or the type alone in the default domain. An omitted name is ""."""

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, Any]
    overload: str = ""
    types: tuple[onnx.TypeProto | None, ...] = ()  # of its outputs, as the file declares them

    @property
    def domain(self) -> str:
        return self.op.rpartition("::")[0]

    @property
    def op_type(self) -> str:
        return self.op.rpartition("::")[2]

    @property
    def subgraphs(self) -> list[OnnxGraph]:
        return [attr for attr in self.attrs.values() if isinstance(attr, OnnxGraph)]

    def uses(self) -> list[str]:
        """Its inputs, and what its subgraphs take from the enclosing graphs."""
        captured = [name for graph in self.subgraphs for name in graph.captured]
        return [name for name in (*self.inputs, *captured) if name]


@dataclass(eq=False)
class OnnxGraph:
    """A graph, or the body of a function, for which `stored` is empty."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: list[OnnxNode]
    stored: dict[str, Stored] = field(default_factory=dict)
    types: dict[str, onnx.TypeProto] = field(default_factory=dict)  # as the file declares them
    encoded: bytes = b""  # kept only for an op whose standard body is made from this graph

    @functools.cached_property
    def live_nodes(self) -> list[OnnxNode]:
        return self.nodes_for(self.outputs)

    @functools.cached_property
    def captured(self) -> list[str]:
        own = {*self.inputs, *self.stored, *(name for node in self.nodes for name in node.outputs)}
        used = [*self.outputs, *(name for node in self.live_nodes for name in node.uses())]
        return [name for name in dict.fromkeys(used) if name not in own]

    def nodes_for(self, outputs: Sequence[str]) -> list[OnnxNode]:
        """The nodes that these tensors need, each after those that it needs."""
        makers: dict[str, OnnxNode] = {}
        given = {*self.inputs, *self.stored}
        for node in self.nodes:
            for name in filter(None, node.outputs):
                if name in makers or name in given:
                    raise ModelError(f"tensor {name!r} is defined twice")
                makers[name] = node
        ordered: dict[OnnxNode, None] = {}
        started: set[OnnxNode] = set()
        pending = [(makers[name], False) for name in reversed(outputs) if name in makers]
        while pending:
            node, ready = pending.pop()
            if ready or node in ordered:
                ordered[node] = None
            elif node in started:
                raise ModelError(f"the graph has a cycle through node {node.name!r}")
            else:
                started.add(node)
                pending.append((node, True))
                pending += [(makers[x], False) for x in reversed(node.uses()) if x in makers]
        return list(ordered)

    def walk(self) -> Iterator[OnnxNode]:
        """The nodes that its outputs need, those of subgraphs included."""
        for node in self.live_nodes:
            yield node
            for graph in node.subgraphs:
                yield from graph.walk()


@dataclass(frozen=True, eq=False)
class Function:
    body: OnnxGraph
    opsets: Opsets
    attrs: dict[str, Any]  # each attribute's default, or None


@dataclass(frozen=True, eq=False)
class OnnxModel:
    graph: OnnxGraph
    opsets: Opsets
    functions: dict[tuple[str, str], Function]  # by op and overload
    ir_version: int
    metadata: dict[str, str]


def read_model(source: Path | onnx.ModelProto) -> OnnxModel:
    if isinstance(source, onnx.ModelProto):
        proto, folder = source, None
    else:
        proto, folder = _parse(Path(source)), Folder(Path(source).parent)
    if not proto.HasField("graph"):
        raise DamagedModelError("this is not an ONNX model: it has no graph")
    reader = GraphReader(folder)
    functions = {
        (_op(f.domain, f.name), _text(f.overload)): reader.function(f) for f in proto.functions
    }
    model = OnnxModel(
        reader.graph(proto.graph),
        _opsets(proto.opset_import),
        functions,
        proto.ir_version,
        {entry.key: entry.value for entry in proto.metadata_props},
    )
    _check_calls(model)
    return model


def external_files(path: Path) -> list[str]:
    """The names of the files that hold its external data, as the model gives them."""
    names = set()
    pending: list[Any] = [_parse(path)]
    while pending:
        message = pending.pop()
        if not isinstance(message, onnx.TensorProto):
            for descriptor, value in message.ListFields():
                if descriptor.message_type is not None:
                    pending += [value] if isinstance(value, Message) else value
        elif message.data_location == onnx.TensorProto.EXTERNAL:
            names |= {_text(x.value) for x in message.external_data if x.key == "location"}
    return sorted(names)


def _parse(path: Path) -> onnx.ModelProto:
    real = Path(os.path.realpath(path))  # the user named it, so it may be a link
    data = Folder(real.parent).read(real.name)
    refuse_other_formats(data, path)
    try:
        return onnx.ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise DamagedModelError(f"{path} is not an ONNX model, or is damaged: {error}") from None


class GraphReader:
    def __init__(self, folder: Folder | None = None) -> None:
        self._tensors = TensorReader(folder)
        self._weight_names: Counter[str] = Counter()
        self._depth = 0

    def graph(self, proto: onnx.GraphProto) -> OnnxGraph:
        self._depth += 1
        if self._depth > limits.max_nesting():
            raise ModelError("subgraphs nest too deep (see SPARSEJIT_MAX_NESTING)")
        stored: dict[str, Stored] = {}
        for tensor in proto.initializer:
            name = _text(tensor.name)
            array = self._tensors.dense(tensor)
            stored[name] = array if isinstance(array, Unreadable) else self._value(array, name)
        for sparse in proto.sparse_initializer:
            stored[_text(sparse.values.name)] = self._sparse(sparse, _text(sparse.values.name))
        types = {
            _text(info.name): _detached(info.type)
            for info in (*proto.value_info, *proto.output, *proto.input)
            if info.type.WhichOneof("value")
        }
        graph = OnnxGraph(
            _names(info.name for info in proto.input),
            _names(info.name for info in proto.output),
            [self._node(node, types) for node in proto.node],
            stored,
            types,
        )
        self._depth -= 1
        return graph

    def function(self, proto: onnx.FunctionProto) -> Function:
        nodes = [self._node(node, {}) for node in proto.node]
        body = OnnxGraph(_names(proto.input), _names(proto.output), nodes)
        defaults = {_text(attr.name): self.attribute(attr) for attr in proto.attribute_proto}
        attrs = {**dict.fromkeys(_names(proto.attribute)), **defaults}
        return Function(body, _opsets(proto.opset_import), attrs)

    def attribute(self, proto: AttributeProto) -> Any:
        """A number, bytes, a tuple of either, an array, Sparse, OnnxGraph or Unreadable."""
        if proto.ref_attr_name:
            return Reference(_text(proto.ref_attr_name))
        if proto.type in _PLAIN_ATTRIBUTES:
            found = getattr(proto, _PLAIN_ATTRIBUTES[proto.type])
            return found if isinstance(found, int | float | bytes) else tuple(found)
        if proto.type == AttributeProto.TENSOR:
            return self._tensors.dense(proto.t)
        if proto.type == AttributeProto.SPARSE_TENSOR:
            return self._sparse(proto.sparse_tensor, None)
        if proto.type == AttributeProto.GRAPH:
            return self.graph(proto.g)
        if proto.type == AttributeProto.TYPE_PROTO:
            return _detached(proto.tp)
        return Unreadable(f"attribute {proto.name!r} is of a kind that is not supported")

    def _node(self, proto: onnx.NodeProto, types: Mapping[str, onnx.TypeProto]) -> OnnxNode:
        outputs, op = _names(proto.output), _op(proto.domain, proto.op_type)
        attrs = {_text(attr.name): self.attribute(attr) for attr in proto.attribute}
        name = _text(proto.name) or next(filter(None, outputs), op)
        if len(attrs) < len(proto.attribute):
            raise ModelError(f"node {name!r} has an attribute twice")
        for attr in proto.attribute if "::" in op else ():
            if isinstance(attrs[attr.name], OnnxGraph):
                attrs[attr.name].encoded = attr.g.SerializeToString()
        inputs, declared = _names(proto.input), tuple(map(types.get, outputs))
        return OnnxNode(name, op, inputs, outputs, attrs, _text(proto.overload), declared)

    def _sparse(self, proto: onnx.SparseTensorProto, name: str | None) -> Sparse | Unreadable:
        parts = self._tensors.sparse(proto)
        if isinstance(parts, Unreadable):
            return parts
        return Sparse(ir.constant(parts[0]), self._value(parts[1], name), ir.constant(parts[2]))

    def _value(self, array: Array, name: str | None) -> Value:
        """Scalars are exponents, epsilons and the like, which are worth folding."""
        if name is None or array.ndim == 0:
            return ir.constant(array)
        repeats = self._weight_names[name]  # sibling subgraphs may use the same name
        self._weight_names[name] += 1
        return ir.weight(np.asarray(array), f"{name}#{repeats}" if repeats else name)


def _detached(proto: onnx.TypeProto) -> onnx.TypeProto:
    """A copy, since any part of a message keeps all of it in memory."""
    return onnx.TypeProto.FromString(proto.SerializeToString())


def _text(name: str | bytes) -> str:
    if isinstance(name, bytes):  # how protobuf hands over a string that is not UTF-8
        raise ModelError(f"the name {name[:64]!r} is not UTF-8, so the file is damaged")
    return name


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(_text, names))


def _domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else _text(domain)


def _op(domain: str, op_type: str) -> str:
    return f"{_domain(domain)}::{_text(op_type)}".removeprefix("::")


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _check_calls(model: OnnxModel) -> None:
    """Refuse recursion, and a small file whose calls multiply into a huge graph."""
    sizes: dict[Function, int] = {}

    def inlined_size(graph: OnnxGraph, callers: Collection[Function]) -> int:
        total = 0
        for node in graph.walk():
            function = model.functions.get((node.op, node.overload))
            if function in callers:
                raise ModelError(f"function {node.op} calls itself")
            if function is not None and function not in sizes:
                if len(callers) >= limits.max_nesting():
                    raise ModelError("calls nest too deep (see SPARSEJIT_MAX_NESTING)")
                sizes[function] = inlined_size(function.body, [*callers, function])
            total += 1 + (0 if function is None else sizes[function])
        return total

    if model.functions and inlined_size(model.graph, []) > limits.max_nodes():
        raise ModelError("the model has too many nodes once inlined (see SPARSEJIT_MAX_NODES)")
