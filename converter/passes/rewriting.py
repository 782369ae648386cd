"""Rebuilding a graph node by node: the frame that passes share."""

from collections.abc import Callable, Sequence

from sparsejit.converter import ir
from sparsejit.converter.ir import Graph, Node, Value
from sparsejit.converter.ir.sizes import Symbol, Token

# Given a node and its rebuilt operands: the values to use in place of its results, or None.
Rule = Callable[[Node, Sequence[Value]], Sequence[Value] | Value | None]


def rewrite(
    graph: Graph,
    rule: Rule = lambda node, operands: None,
    replace: Callable[[Value], Value] = lambda value: value,
) -> Graph:
    """A copy of the graph, emitted afresh, so types are inferred and constants folded again.

    `replace` maps each constant and weight.
    """
    with ir.Builder().active() as builder:
        inputs = [builder.input(value.type) for value in graph.inputs]
        return builder.finish(replay(graph, inputs, rule, replace))


def replay(
    graph: Graph, inputs: Sequence[Value], rule: Rule, replace: Callable[[Value], Value]
) -> list[Value]:
    """Emit the graph's nodes into the current builder, on these inputs."""
    rebuilt = dict(zip(graph.inputs, inputs, strict=True))

    def use(value: Value) -> Value:
        return rebuilt[value] if value.data is None else replace(value)

    def nested(subgraph: Graph, *operands: Value) -> list[Value]:
        source = ir.current().source
        results = replay(subgraph, operands, rule, replace)
        ir.current().source = source
        return results

    for node in graph.nodes:
        ir.current().source = node.source
        operands = [use(value) for value in node.inputs]
        results = rule(node, operands)
        if results is None:
            results = _emit(node, operands, nested)
        listed = (results,) if isinstance(results, Value) else results
        rebuilt.update(zip(node.outputs, listed, strict=True))
    return [use(value) for value in graph.outputs]


def _emit(
    node: Node, operands: list[Value], nested: Callable[..., list[Value]]
) -> Sequence[Value] | Value:
    attrs, carried = node.attrs, len(node.outputs)
    if node.op == "if":
        return ir.branch(
            operands[0],
            lambda: nested(attrs["on_true"], *operands[1:]),
            lambda: nested(attrs["on_false"], *operands[1:]),
        )
    if node.op == "while":
        return ir.loop(
            lambda *state: nested(attrs["condition"], *state, *operands[carried:])[0],
            lambda *state: nested(attrs["body"], *state, *operands[carried:]),
            operands[:carried],
        )
    results: Sequence[Value] | Value = ir.OPS[node.op](*operands, **attrs)
    return results


def materialize(token: Token) -> Value:
    """The token as an int64 scalar, computed from where it first appears."""
    if not isinstance(token, Symbol):
        return ir.constant(token)
    if token.is_length:
        return ir.dim(token.value, token.position)
    return ir.int64(token.value[token.position] if token.value.shape else token.value)


def holds(graph: Graph, *ops: str) -> bool:
    """Whether a pass that rewrites these ops has anything to do."""
    return any(node.op in ops for node in graph.walk())


def made_by(value: Value, op: str, index: int = 0) -> Node | None:
    """The node behind a value, if the value is this result of this op."""
    node = value.producer
    return node if node is not None and node.op == op and value.index == index else None
