"""Passes: each a function from graph to graph that keeps the results and the errors."""

from converter.ir import Graph
from converter.passes.deduplicate import deduplicate
from converter.passes.fold import fold, freeze
from converter.passes.inline import inline
from converter.passes.prune import prune

__all__ = ["deduplicate", "fold", "freeze", "inline", "optimize", "prune"]


def optimize(graph: Graph) -> Graph:
    for step in (prune, inline, fold, deduplicate, prune):
        graph = step(graph)
    return graph
