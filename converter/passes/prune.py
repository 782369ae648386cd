"""Dropping what neither a result nor a check depends on."""

from collections.abc import Iterable

from sparsejit.converter import ir
from sparsejit.converter.ir import Graph, Node, Value


def has_effect(node: Node) -> bool:
    inner = (n for subgraph in node.subgraphs for n in subgraph.walk())
    return any(ir.OPS[n.op].effect for n in (node, *inner))


def prune(graph: Graph) -> Graph:
    """Also drops the unused results of branches and the unused variables of loops."""
    return _keep(graph, range(len(graph.outputs)))[0]


def _keep(graph: Graph, wanted: Iterable[int]) -> tuple[Graph, set[int]]:
    """The graph with only these outputs, and the positions of the inputs that it still uses."""
    outputs = [graph.outputs[i] for i in wanted]
    live = set(outputs)
    kept: list[Node] = []
    for node in reversed(graph.nodes):
        used = [i for i, output in enumerate(node.outputs) if output in live]
        if used or has_effect(node):
            narrow = {"if": _narrow_branch, "while": _narrow_loop}.get(node.op)
            kept.append(narrow(node, used) if narrow else node)
            live.update(kept[-1].inputs)
    needed = {i for i, value in enumerate(graph.inputs) if value in live}
    return Graph(graph.inputs, kept[::-1], outputs), needed


def _narrow_branch(node: Node, used: list[int]) -> Node:
    pruned = {name: _keep(graph, used) for name, graph in node.attrs.items()}
    needed = sorted(set().union(*(inputs for _, inputs in pruned.values())))
    operands = [node.inputs[0], *(node.inputs[i + 1] for i in needed)]
    return _narrowed(node, operands, {k: graph for k, (graph, _) in pruned.items()}, needed, used)


def _narrow_loop(node: Node, used: list[int]) -> Node:
    condition, needed = _keep(node.attrs["condition"], [0])
    needed.update(used)
    while True:
        carried = sorted(i for i in needed if i < len(node.outputs))
        body, read = _keep(node.attrs["body"], carried)
        if read <= needed:
            break
        needed |= read
    order = sorted(needed)
    graphs = {"condition": condition, "body": body}
    return _narrowed(node, [node.inputs[i] for i in order], graphs, order, carried)


def _narrowed(
    node: Node, operands: list[Value], graphs: dict[str, Graph], inputs: list[int], used: list[int]
) -> Node:
    attrs = {k: Graph([g.inputs[i] for i in inputs], g.nodes, g.outputs) for k, g in graphs.items()}
    return Node(node.op, tuple(operands), attrs, tuple(node.outputs[i] for i in used), node.source)
