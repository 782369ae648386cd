"""One row through a forest, as a native plan: starting a program takes longer than the trees do."""

from collections.abc import Callable, Sequence

from jax_kernels import native
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.host.plans import Plan
from jax_kernels.runtime.options import Options
from sparsejit.converter.ir import Array, Graph
from sparsejit.converter.ir.interpreter import Binder
from sparsejit.converter.passes.rewriting import holds

# Their steps are there for this. On many rows, a program does them better.
SCORING_OPS = frozenset({"tree_ensemble", "sigmoid", "softmax", "arg_reduce"})


def single_row_plan(
    graph: Graph, bind: Binder, weights: Weights, options: Options
) -> Callable[[Sequence[Array]], list[Array]] | None:
    """For requests whose first input has one row. None unless each node has a native step."""
    with native.using(options.kernels):
        module = native.module("text")
    if module is None or options.poison or not weights.is_plain_cpu:
        return None
    if not graph.inputs or not graph.inputs[0].shape or not holds(graph, "tree_ensemble"):
        return None
    plan = Plan(module, graph, bind)
    return None if plan.python_nodes else plan.run
