"""Passes: each a function from graph to graph that keeps the results and the errors."""

from sparsejit.converter.ir import Graph, Node
from sparsejit.converter.passes.batching import batch_loops
from sparsejit.converter.passes.deduplicate import deduplicate
from sparsejit.converter.passes.fold import fold, freeze
from sparsejit.converter.passes.fuse import fuse, tabulate_row_functions
from sparsejit.converter.passes.fuse_layers import fuse_layers
from sparsejit.converter.passes.inline import inline
from sparsejit.converter.passes.keep_sparse import keep_sparse
from sparsejit.converter.passes.merge_partitions import merge_partitions, partitioned_weights
from sparsejit.converter.passes.prune import prune
from sparsejit.converter.passes.sideways import fuse_sideways
from sparsejit.converter.passes.small_tables import read_in_place, widen_the_rest

__all__ = [
    "batch_loops",
    "deduplicate",
    "fold",
    "fold_weights",
    "freeze",
    "fuse",
    "fuse_layers",
    "fuse_sideways",
    "inline",
    "keep_sparse",
    "merge_partitions",
    "optimize",
    "prune",
    "read_in_place",
]


def optimize(graph: Graph) -> Graph:
    graph = _batched(deduplicate(fold(inline(prune(graph)))))
    if partitioned_weights(graph):
        return prune(graph)  # fusing now would hide their lookups from `fold_weights`
    graph = _fused(graph)
    # Some bodies can be batched only once their lookups are fused.
    return graph if (batched := _batched(graph)) is graph else _fused(batched)


def _batched(graph: Graph) -> Graph:
    while (batched := batch_loops(graph)) is not graph:  # a loop may have held the last one
        graph = prune(deduplicate(fold(prune(batched))))
    return graph


def _fused(graph: Graph) -> Graph:
    merged = merge_partitions(graph)
    fused = fuse(graph if merged is graph else fold(merged))
    return prune(graph if fused is graph else deduplicate(fold(tabulate_row_functions(fused))))


def fold_weights(graph: Graph) -> Graph:
    """An optimised graph, with what depends on its weights alone computed once."""
    if any(map(_is_foldable, graph.walk())) or partitioned_weights(graph):
        return optimize(widen_the_rest(read_in_place(freeze(graph))))
    return tabulate_row_functions(freeze(graph))


def _is_foldable(node: Node) -> bool:
    """A weight that only fills a tensor may turn out to be a 1 or a 0, which does nothing."""
    fills = node.op == "broadcast_to" and node.inputs[0].weight_name is not None
    return fills or all(x.data is not None for x in node.inputs)
