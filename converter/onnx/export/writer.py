"""Turning graphs into lists of ONNX nodes."""

import contextlib
import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, ValueInfoProto, helper

from sparsejit.converter import ir
from sparsejit.converter.errors import UnsupportedOpError
from sparsejit.converter.ir import Array, Graph, NeedsStatic, Node, Source, TensorType, Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.export.primitives import ONNX_NODE
from sparsejit.converter.onnx.export.rules import REFUSALS, RULES
from sparsejit.converter.onnx.export.rules.text import require_utf8

_LARGEST_COMPARED = 256  # elements; larger constants are shared only if they are one object
_FLAG = TensorType(ir.BOOL, ())
_COUNT = TensorType(ir.INT64, ())


@dataclass
class Scope:
    """One ONNX graph under construction."""

    # In a subgraph: a flag that is true whenever it runs, which no optimiser can know beforehand.
    reached: Value | None = None
    nodes: list[NodeProto] = field(default_factory=list)
    # A zero that cannot be computed unless every check so far has passed. None without checks.
    passed: str | None = None
    seen: dict[Hashable, list[str]] = field(default_factory=dict)

    def needed_for(self, outputs: Iterable[str]) -> list[NodeProto]:
        live = {*outputs, self.passed}
        kept = []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.output):
                kept.append(node)
                live.update(names_used([node]))
        return kept[::-1]


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from walk(attribute.g.node)


def names_used(nodes: Iterable[NodeProto]) -> set[str]:
    return {name for node in walk(nodes) for name in node.input}


def element_type(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def declaration(name: str, dtype: np.dtype, shape: Sequence[Any] | None = None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


class Writer:
    """Names values, collects constants, and notes what it cannot write instead of stopping."""

    def __init__(self, reserved: Iterable[str], weights: Iterable[Value]) -> None:
        self.scope = Scope()
        self.constants: dict[str, Array] = {}
        self._names: dict[Value, str] = {}
        self._constant_names: dict[Hashable, str] = {}
        self._taken = set(reserved)
        self._numbers = itertools.count()
        self._source = Source()
        self._refused: dict[str, dict[str, None]] = {}
        self._reasons: dict[str, str] = {}
        for weight in weights:
            name = self._names[weight] = self._fresh(weight.weight_name or "weight")
            self.constants[name] = weight.static()

    def graph(self, graph: Graph, inputs: Sequence[str]) -> list[str]:
        """Write the nodes into the current scope, and give the names of the results."""
        self._names.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            self._node(node)
        return [self._name(value) for value in graph.outputs]

    def after_checks(self, name: str, dtype: np.dtype) -> str:
        """The same tensor, made to depend on the checks so that nothing can drop them as unused."""
        if self.scope.passed is None:
            return name
        axis = -1 if dtype == ir.STRING else 0  # onnxruntime gathers strings only one by one
        (stacked,) = self.add("Unsqueeze", [name, self._name(ir.constant([axis]))])
        return self.add("Gather", [stacked, self.scope.passed], axis=axis)[0]

    def refusal(self) -> UnsupportedOpError | None:
        ops = {op: list(nodes) for op, nodes in self._refused.items()}
        return UnsupportedOpError(ops, self._reasons) if ops else None

    def _node(self, node: Node) -> None:
        outer = self._source
        source = self._source = Source(node.source.name or node.op, node.source.op or node.op)
        try:
            results = self._results(node)
        except (Unsupported, NeedsStatic) as reason:
            self._refused.setdefault(source.op, {})[source.name] = None
            self._reasons.setdefault(source.op, f"cannot be written as ONNX: {reason}")
            results = [self._fresh("refused") for _ in node.outputs]
        self._names.update(zip(node.outputs, results, strict=True))
        self._source = outer

    def _results(self, node: Node) -> list[str]:
        if node.op == ONNX_NODE.name:
            attrs = {key: attr for key, attr in node.attrs.items() if key != "results"}
            operands = [self._name(value) for value in node.inputs]
            return self.add(attrs.pop("op_type"), operands, len(node.outputs), **attrs)
        if node.op in CONTROL:
            return CONTROL[node.op](self, node)
        if node.op not in RULES:
            raise Unsupported(REFUSALS.get(node.op, f"there is no rule for {node.op}"))
        return self._expand(lambda: RULES[node.op](*node.inputs, **node.attrs))

    def _expand(self, build: Callable[[], Value | Sequence[Value]]) -> list[str]:
        with ir.Builder(self._source).active() as builder:
            results = build()
        return self.graph(builder.finish([results] if isinstance(results, Value) else results), [])

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}:{next(self._numbers)}"
        self._taken.add(name)
        return name

    def _name(self, value: Value) -> str:
        if value in self._names:
            return self._names[value]
        data = value.static()
        key: Hashable = value
        if data.dtype == ir.STRING:
            require_utf8(data)
        elif data.size <= _LARGEST_COMPARED:
            key = (value.type, data.tobytes())
        if key not in self._constant_names:
            self._constant_names[key] = self._fresh("constant")
            self.constants[self._constant_names[key]] = data
        return self._constant_names[key]

    def _value(self, name: str, type: TensorType) -> Value:
        value = Value(type)
        self._names[value] = name
        return value

    def add(
        self, op_type: str, inputs: Sequence[str], count: int = 1, label: str = "", **attrs: Any
    ) -> list[str]:
        """Append a node, unless the scope has one that must give the same results."""
        key = (op_type, *inputs, *attrs.items())
        reusable = op_type not in ("If", "Loop") and not op_type.startswith("Random")
        if reusable and key in self.scope.seen:
            return self.scope.seen[key]
        stem = label or f"{self._source.name}/{op_type}".lstrip("/")
        outputs = [self._fresh(stem) for _ in range(count)]
        self.scope.nodes.append(helper.make_node(op_type, inputs, outputs, outputs[0], **attrs))
        if reusable:
            self.scope.seen[key] = outputs
        return outputs

    def _check(self, node: Node) -> list[str]:
        """ONNX has no assertion, but a Gather out of range is an error, which names the node."""
        ok, reached = node.inputs[0], self.scope.reached

        def operands() -> list[Value]:
            failed = ~(ok if ok.shape == () else ir.reduce_min(ok))
            # Constant folding must not meet the failure in a branch that is never taken.
            return [ir.constant([0]), ir.int64(failed if reached is None else failed & reached)]

        message = re.sub(r"\{(position|\d+)\}", "?", node.attrs["message"])
        self._passed(*self.add("Gather", self._expand(operands), 1, f"{self._source}: {message}"))
        return []

    def _passed(self, zero: str) -> None:
        so_far = self.scope.passed
        self.scope.passed = zero if so_far is None else self.add("Add", [so_far, zero])[0]

    @contextlib.contextmanager
    def _inside(self, scope: Scope) -> Iterator[Scope]:
        outer, self.scope = self.scope, scope
        try:
            yield scope
        finally:
            self.scope = outer

    def _subgraph(
        self, scope: Scope, inputs: Sequence[Value], outputs: Sequence[str], like: Sequence[Value]
    ) -> Any:
        # Each result needs a node of its own: it may be an input, or come from further out.
        names = [self._fresh("result") for _ in outputs]
        scope.nodes += [
            helper.make_node("Identity", [output], [name])
            for output, name in zip(outputs, names, strict=True)
        ]
        return helper.make_graph(
            scope.needed_for(names),
            self._fresh("subgraph"),
            [declaration(self._name(value), value.dtype, value.shape) for value in inputs],
            [declaration(name, value.dtype) for name, value in zip(names, like, strict=True)],
        )

    def _branch(self, node: Node) -> list[str]:
        flag = self._value(self._expand(lambda: ir.scalar(node.inputs[0]))[0], _FLAG)
        opposite = self._value(self._expand(lambda: ~flag)[0], _FLAG)
        operands = [self._name(value) for value in node.inputs[1:]]
        arms = []
        for key, reached in (("on_true", flag), ("on_false", opposite)):
            with self._inside(Scope(reached)) as scope:
                arms.append((scope, self.graph(node.attrs[key], operands)))
        zero, like = ir.constant(0), [*node.outputs]
        if checked := any(scope.passed for scope, _ in arms):
            like.append(zero)
            arms = [(scope, [*names, scope.passed or self._name(zero)]) for scope, names in arms]
        if not like:
            return []
        on_true, on_false = (self._subgraph(scope, [], names, like) for scope, names in arms)
        results = self.add(
            "If", [self._name(flag)], len(like), then_branch=on_true, else_branch=on_false
        )
        if checked:
            self._passed(results.pop())
        return results

    def _loop(self, node: Node) -> list[str]:
        """ONNX tests the condition before the first turn and at the end of each."""
        condition, count = node.attrs["condition"], len(node.outputs)
        operands = [self._name(value) for value in node.inputs]
        initial, captured = operands[:count], operands[count:]

        def test(state: list[str]) -> str:
            self.graph(condition, state + captured)
            return self._expand(lambda: ir.scalar(condition.outputs[0]))[0]

        # The first variable carries the checks' zero, so a loop always has a result.
        types = [_COUNT, _FLAG, _COUNT, *(value.type for value in node.outputs)]
        inputs = [self._value(self._fresh("state"), type) for type in types]
        _, _, passed, *state = map(self._name, inputs)
        with self._inside(Scope(inputs[1], passed=passed)) as scope:
            updated = self.graph(node.attrs["body"], state + captured)
            again = test(updated)
        body = self._subgraph(scope, inputs, [again, scope.passed or passed, *updated], inputs[1:])
        start = ["", test(initial), self._name(ir.constant(0)), *initial]
        zero, *results = self.add("Loop", start, count + 1, body=body)
        if scope.passed != passed:
            self._passed(zero)
        return results


CONTROL = {"check": Writer._check, "if": Writer._branch, "while": Writer._loop}
