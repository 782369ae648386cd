"""Lowering the nodes of a graph, and through them its subgraphs and the functions it calls."""

from __future__ import annotations

import dataclasses
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparsejit.converter import ir, limits
from sparsejit.converter.custom import Stated
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Source, Value
from sparsejit.converter.lowering import Lowering, Refused, Unsupported, attempt, with_own_fault
from sparsejit.converter.onnx import registry, standard
from sparsejit.converter.onnx.graphs import (
    Function,
    OnnxGraph,
    OnnxModel,
    OnnxNode,
    Opsets,
    Reference,
)
from sparsejit.converter.onnx.tensors import DTYPES, Sparse, Unreadable


class Blocked(Exception):
    """Carries what a subgraph refused out through the lowering that asked for its results."""

    def __init__(self, refused: Refused) -> None:
        self.refused = refused


class TooLarge(Exception):
    """Ends the whole lowering, where a ModelError would refuse only the current node."""


@dataclass(eq=False)
class Conversion:
    """One lowering of a model: what all its scopes share."""

    model: OnnxModel
    custom: Mapping[str, Lowering]
    nodes_left: int = field(default_factory=limits.max_nodes)

    def count_nodes(self, count: int) -> None:
        self.nodes_left -= count
        if self.nodes_left < 0:
            raise TooLarge("the model has too many nodes once inlined (see SPARSEJIT_MAX_NODES)")


@dataclass(frozen=True, eq=False)
class Site:
    """A node, and where it stands."""

    node: OnnxNode
    scope: Scope

    def wants(self, output: int) -> bool:
        return output < len(self.node.outputs) and bool(self.node.outputs[output])

    def stated_results(self) -> list[Stated]:
        return [Stated() if type is None else _stated(type.tensor_type) for type in self.node.types]

    def run(self, graph: OnnxGraph, arguments: Sequence[Any]) -> list[Any]:
        """Lower one of the node's subgraphs into the current builder."""
        if len(arguments) != len(graph.inputs):
            raise ModelError(f"its subgraph takes {len(graph.inputs)} inputs, not {len(arguments)}")
        inner = self.scope.nested(values=self.scope.values.new_child())
        return [dense(result) for result in inner.results(graph, arguments)]


@dataclass(frozen=True, eq=False)
class Scope:
    """The tensors that a graph's nodes can name, and how to read those nodes."""

    conversion: Conversion
    opsets: Opsets
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    attrs: Mapping[str, Any] = field(default_factory=dict)  # of the call being inlined
    prefix: str = ""  # of node names
    expanding: Source | None = None  # the node whose standard body this is
    depth: int = 0

    def nested(self, **changes: Any) -> Scope:
        if self.depth >= limits.max_nesting():
            raise TooLarge("calls, branches and loops nest too deep (see SPARSEJIT_MAX_NESTING)")
        return dataclasses.replace(self, depth=self.depth + 1, **changes)

    def lower(self, nodes: Iterable[OnnxNode]) -> None:
        for node in nodes:
            self.conversion.count_nodes(1)
            results = self._lower_node(node)
            for i, name in enumerate(node.outputs):
                if name:
                    self.values[name] = results if isinstance(results, Refused) else results[i]

    def lookup(self, name: str) -> Any:
        if name and name not in self.values:
            raise ModelError(f"tensor {name!r} is used but never defined")
        return self.values[name] if name else None

    def results(self, graph: OnnxGraph, arguments: Sequence[Any]) -> list[Any]:
        source = ir.current().source
        self.values.update({**graph.stored, **dict(zip(graph.inputs, arguments, strict=True))})
        self.lower(graph.live_nodes)
        ir.current().source = source
        results = [self.lookup(name) for name in graph.outputs]
        if refused := Refused.among(results):
            raise Blocked(refused)
        return results

    def _source(self, node: OnnxNode) -> Source:
        return self.expanding or Source(self.prefix + node.name, node.op)

    def _lower_node(self, node: OnnxNode) -> list[Any] | Refused:
        blocked = Refused.among(self.values.get(name) for name in node.uses())
        missing = self.missing([node], set() if blocked else None)
        if blocked and not missing:
            return self._with_own_fault(node, blocked)
        if refused := Refused.among([blocked, *missing]):
            return refused
        try:
            return attempt(self._source(node), lambda: self._apply(self._bound(node)))
        except Blocked as stop:
            return stop.refused

    def _with_own_fault(self, node: OnnxNode, blocked: Refused) -> Refused:
        opset = self.opsets.get(node.domain, 0)
        entry = registry.find(node.op, opset)
        is_call = (node.op, node.overload) in self.conversion.model.functions
        if entry is None or is_call or self._custom(node) or node.subgraphs:
            return blocked

        def lower(operands: list[Any]) -> None:
            bound = self._bound(node)
            standard.check_node(bound, operands, opset)
            entry.lowering(Site(bound, self), operands, bound.attrs)

        given = [self.values.get(name) for name in node.inputs]
        # Only a tensor is passed as it is: the rest would first have to be made into one.
        operands = [x if x is None or isinstance(x, Value) else blocked for x in given]
        return with_own_fault(blocked, self._source(node), operands, lower)

    def missing(self, nodes: Iterable[OnnxNode], seen: set[Function] | None) -> list[Refused]:
        """The nodes whose op is unknown. With `seen`, also those in their subgraphs and callees."""
        found = []
        for node in nodes:
            function = self.conversion.model.functions.get((node.op, node.overload))
            if function is None and not self._is_known(node):
                reason = registry.REFUSALS.get(node.op, "")
                if self.expanding:
                    reason = f"its definition uses {node.op}{reason and ': '}{reason}"
                found.append(Refused(self._source(node), reason))
            if seen is None:
                continue
            for graph in node.subgraphs:
                found += self.missing(graph.live_nodes, seen)
            if function is not None and function not in seen:
                seen.add(function)
                found += self._callee(node, function).missing(function.body.live_nodes, seen)
        return found

    def _custom(self, node: OnnxNode) -> Lowering | None:
        custom = {} if self.expanding else self.conversion.custom
        return custom.get(node.op) or custom.get(node.op_type)

    def _is_known(self, node: OnnxNode) -> bool:
        if node.op in registry.LOWERINGS or self._custom(node):
            return True
        schema = standard.schema_of(node.op_type, node.domain, self.opsets.get(node.domain, 0))
        return node.op not in registry.REFUSALS and standard.has_body(schema)

    def _bound(self, node: OnnxNode) -> OnnxNode:
        """With the caller's attributes in place of references to them."""
        attrs = {}
        for name, attr in node.attrs.items():
            attr = self.attrs.get(attr.name) if isinstance(attr, Reference) else attr
            if isinstance(attr, Unreadable):
                raise Unsupported(attr.reason)
            if attr is not None:
                attrs[name] = attr
        return dataclasses.replace(node, attrs=attrs) if node.attrs else node

    def _apply(self, node: OnnxNode) -> list[Any]:
        operands = [self.lookup(name) for name in node.inputs]
        for operand in operands:
            if isinstance(operand, Unreadable):
                raise Unsupported(operand.reason)
        results = self._dispatch(node, operands)
        for i, name in enumerate(node.outputs):
            if name and (i >= len(results) or results[i] is None):
                raise Unsupported(f"output {i}")
        return results

    def _dispatch(self, node: OnnxNode, operands: list[Any]) -> list[Any]:
        site = Site(node, self)
        if custom := self._custom(node):
            return custom(site, [part for x in operands for part in _parts(x)], node.attrs)
        if function := self.conversion.model.functions.get((node.op, node.overload)):
            if node.subgraphs:
                raise Unsupported("passing a graph to a function")
            return self._callee(node, function)._call(function, node, operands)
        if node.domain not in self.opsets:
            raise ModelError(f"the model imports no opset of {node.domain or 'ai.onnx'}")
        opset = self.opsets[node.domain]
        standard.check_node(node, operands, opset)
        if entry := registry.find(node.op, opset):
            given = operands if entry.any_operands else [_tensor(x) for x in operands]
            return entry.lowering(site, given, node.attrs)
        if not standard.has_body(standard.schema_of(node.op_type, node.domain, opset)):
            raise Unsupported(f"opset {opset}")
        operands = [_tensor(x) for x in operands]
        function = standard.body_of(node, operands, opset)
        inner = self._callee(node, function, expanding=self._source(node))
        return inner._call(function, node, operands)

    def _callee(self, node: OnnxNode, function: Function, **changes: Any) -> Scope:
        return self.nested(
            opsets={**self.opsets, **function.opsets},
            values=ChainMap(),
            attrs={**function.attrs, **node.attrs},
            prefix=f"{self.prefix}{node.name}/",
            **changes,
        )

    def _call(self, function: Function, node: OnnxNode, operands: Sequence[Any]) -> list[Any]:
        """Lower as much of the body as the node's outputs need."""
        body = function.body
        for name in node.attrs.keys() - function.attrs.keys():
            raise Unsupported(f"attribute '{name}'")
        if len(operands) > len(body.inputs):
            raise Unsupported(f"malformed node: {len(operands)} inputs")
        wanted = tuple(a and b for a, b in zip(node.outputs, body.outputs, strict=False))
        if wanted != body.outputs:
            body = dataclasses.replace(body, outputs=wanted)
        return self.results(body, [*operands, *[None] * (len(body.inputs) - len(operands))])


def _stated(tensor: Any) -> Stated:
    """Without the length of the first axis, which files often misstate."""
    dims = [d.dim_value if i and d.dim_value > 0 else None for i, d in enumerate(tensor.shape.dim)]
    return Stated(DTYPES.get(tensor.elem_type), tuple(dims) if tensor.HasField("shape") else None)


def dense(operand: Any) -> Any:
    return operand.dense() if isinstance(operand, Sparse) else operand


def _tensor(operand: Any) -> Value | None:
    if operand is not None and not isinstance(operand, Value | Sparse):
        raise Unsupported("an operand is a sequence or an optional")
    tensor: Value | None = dense(operand)
    return tensor


def _parts(operand: Any) -> list[Any]:
    """A custom op takes a model's sparse input as three operands, as it would in TensorFlow."""
    is_sparse_input = isinstance(operand, Sparse) and operand.values.data is None
    return operand.parts() if is_sparse_input else [_tensor(operand)]
