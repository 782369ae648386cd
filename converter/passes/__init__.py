"""Passes: each a function from graph to graph that keeps the results and the errors."""

from converter.ir import Graph
from converter.passes.deduplicate import deduplicate
from converter.passes.fold import fold, freeze
from converter.passes.fuse import fuse
from converter.passes.inline import inline
from converter.passes.merge_partitions import merge_partitions
from converter.passes.prune import prune

__all__ = [
    "deduplicate",
    "fold",
    "freeze",
    "fuse",
    "inline",
    "merge_partitions",
    "optimize",
    "prune",
]


def optimize(graph: Graph) -> Graph:
    graph = deduplicate(fold(inline(prune(graph))))
    merged = merge_partitions(graph)
    fused = fuse(graph if merged is graph else fold(merged))
    return prune(graph if fused is graph else deduplicate(fold(prune(fused))))
