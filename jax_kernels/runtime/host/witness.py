"""The NumPy interpreter, run node by node so that every value and the failing node are known."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from jax_kernels.runtime.host.rules import bind_host_op
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir import Array, Graph, Node, Value
from sparsejit.converter.ir.interpreter import Interpreter


@dataclass(frozen=True)
class Evaluation:
    values: dict[Value, Array]
    completed: int  # how many nodes ran; if not all, the next one raised `error`
    error: str | None = None

    def of(self, value: Value) -> Array:
        return self.values[value] if value.data is None else value.data

    def has(self, value: Value) -> bool:
        return value.data is not None or value in self.values


class Witness:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._steps = [
            Interpreter(Graph([*node.inputs], [node], [*node.outputs]), bind_host_op)
            for node in graph.nodes
        ]

    def __call__(self, inputs: Sequence[Array]) -> Evaluation:
        values = dict(zip(self.graph.inputs, inputs, strict=True))
        for number, (node, step) in enumerate(zip(self.graph.nodes, self._steps, strict=True)):
            try:
                results = step([values[x] if x.data is None else x.data for x in node.inputs])
            except InputError as error:
                return Evaluation(values, number, str(error))
            values.update(zip(node.outputs, results, strict=True))
        return Evaluation(values, len(self._steps))


def inner_nodes(node: Node) -> list[Node]:
    """Those of its branches or its loop, at any depth."""
    return [inner for subgraph in node.subgraphs for inner in subgraph.walk()]


def upstream(graph: Graph, last: Node) -> set[Value]:
    """All that a node's work depends on, with the values inside branches and loops."""
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        if node is last or not found.isdisjoint(node.outputs):
            found.update(node.inputs, *(inner.outputs for inner in inner_nodes(node)))
    return found


def downstream(graph: Graph, values: Iterable[Value]) -> set[Value]:
    """These values, and all of the graph's that are computed from them."""
    found = set(values)
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def drawn_at_random(graph: Graph) -> Iterator[Value]:
    for node in graph.nodes:
        if not all(ir.OPS[each.op].pure for each in (node, *inner_nodes(node))):
            yield from node.outputs
