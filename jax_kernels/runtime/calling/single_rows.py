"""One row through a forest, as a native plan: starting a program takes longer than the trees do."""

from collections.abc import Sequence
from typing import NamedTuple

from jax_kernels import native
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.host.plans import Plan
from jax_kernels.runtime.options import Options
from sparsejit.converter.ir import Array, Graph
from sparsejit.converter.ir.interpreter import Binder
from sparsejit.converter.ir.sizes import Symbols

# Their steps are there for this. On many rows, a program does them better.
SCORING_OPS = frozenset({"tree_ensemble", "sigmoid", "softmax", "arg_reduce"})


class SingleRowPlan(NamedTuple):
    plan: Plan
    row_axes: list[tuple[int, int]]  # the inputs, and their axes, that count the forests' rows

    def takes(self, inputs: Sequence[Array]) -> bool:
        return all(inputs[number].shape[axis] == 1 for number, axis in self.row_axes)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return [x.copy() for x in self.plan.run(inputs)]  # a plan may hand back an input


def single_row_plan(
    graph: Graph, symbols: Symbols, bind: Binder, weights: Weights, options: Options
) -> SingleRowPlan | None:
    """None unless the inputs show how many rows the trees get, and each node has a native step."""
    with native.using(options.kernels):
        module = native.module("text")
    if module is None or options.poison or not weights.is_plain_cpu:
        return None
    if (row_axes := _row_axes(graph, symbols)) is None:
        return None
    plan = Plan(module, graph, bind)
    return None if plan.python_nodes else SingleRowPlan(plan, row_axes)


def _row_axes(graph: Graph, symbols: Symbols) -> list[tuple[int, int]] | None:
    """An input of one row tells nothing by itself: it may be a query, or a list of candidates."""
    forests = [node for node in graph.walk() if node.op == "tree_ensemble"]
    if not forests or not set(forests) <= set(graph.nodes):  # a loop may run one many times
        return None
    shapes = [symbols.dims(node.inputs[0]) for node in forests]
    if None in shapes:
        return None
    rows = {size for shape in shapes for size in (shape or ())[:-1]} - {1}
    axes = {
        size: (number, axis)
        for number, x in enumerate(graph.inputs)
        for axis, size in enumerate(symbols.dims(x) or ())
    }
    return [axes[size] for size in rows] if rows <= axes.keys() else None
