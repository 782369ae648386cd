"""Which nodes are a model's real work, as against the light arithmetic that prepares its inputs."""

from collections.abc import Callable

from sparsejit.converter.ir.builder import is_small_table
from sparsejit.converter.ir.graph import Graph, Node, Value
from sparsejit.converter.ir.types import is_float

BAGS = ("embedding_bag", "widening_bag")
_HEAVY_OPS = {"matmul", "einsum", "conv", "pool", "custom", *BAGS, "grouped_bag"}
_HEAVY_OPS |= {"dense", "top_dense", "sparse_product", "tree_ensemble"}
_SMALLEST_HEAVY_WEIGHT = 1024  # elements


def is_heavy(node: Node) -> bool:
    return (
        node.op in _HEAVY_OPS
        or any(map(_is_weighty, node.inputs))
        or any(is_heavy(inner) for subgraph in node.subgraphs for inner in subgraph.nodes)
    )


def _is_weighty(value: Value) -> bool:
    if value.data is None or not (is_float(value.dtype) or is_small_table(value)):
        return False
    return value.weight_name is not None or value.data.size >= _SMALLEST_HEAVY_WEIGHT


def downstream(graph: Graph, starts: Callable[[Node], bool]) -> set[Node]:
    """The nodes that `starts` picks, and all that depend on them."""
    found: set[Node] = set()
    made: set[Value] = set()
    for node in graph.nodes:
        if not made.isdisjoint(node.inputs) or starts(node):
            found.add(node)
            made.update(node.outputs)
    return found
