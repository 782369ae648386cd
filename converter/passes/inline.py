"""Removing control flow that decides nothing. The front ends have already inlined calls."""

from collections.abc import Sequence

from sparsejit.converter import ir
from sparsejit.converter.ir import Graph, Node, Value
from sparsejit.converter.passes.rewriting import holds, replay, rewrite


def inline(graph: Graph) -> Graph:
    """Flatten branches that are constant or only guard a check; hoist what a loop never changes."""
    return rewrite(graph, _rule) if holds(graph, "if", "while") else graph


def _rule(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
    if node.op == "if" and operands[0].shape == ():
        return _flatten_guard(node, operands)
    return _hoist_invariants(node, operands) if node.op == "while" else None


def _replay(graph: Graph, operands: Sequence[Value]) -> list[Value]:
    return replay(graph, operands, _rule, lambda value: value)


def _flatten_guard(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
    """TensorFlow wraps each assertion in a branch."""
    on_true, on_false = node.attrs["on_true"], node.attrs["on_false"]
    inner = [*on_true.nodes, *on_false.nodes]
    if node.outputs or any(n.op != "check" for n in inner):
        return None
    for graph, untaken in ((on_true, ~operands[0]), (on_false, operands[0])):
        outer = dict(zip(graph.inputs, operands[1:], strict=True))
        for guarded in graph.nodes:
            ir.current().source = guarded.source
            ok, *details = (outer.get(value, value) for value in guarded.inputs)
            ir.check(ok if ok is untaken else ok | untaken, *details, **guarded.attrs)
    return ()


def _hoist_invariants(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
    """TensorFlow passes weights and shapes round a loop as variables, which hides what they are."""
    body = node.attrs["body"]
    changing = [i for i, output in enumerate(body.outputs) if output is not body.inputs[i]]
    if len(changing) == len(body.outputs):
        return None

    def merged(state: Sequence[Value]) -> list[Value]:
        updated = dict(zip(changing, state, strict=True))
        return [updated.get(i, operand) for i, operand in enumerate(operands)]

    def step(*state: Value) -> list[Value]:
        results = _replay(body, merged(state))
        return [results[i] for i in changing]

    final = ir.loop(
        lambda *state: _replay(node.attrs["condition"], merged(state))[0],
        step,
        [operands[i] for i in changing],
    )
    return merged(final)[: len(node.outputs)]
