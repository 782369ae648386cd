"""Running a graph in NumPy: the host stage, and the reference for the jitted program."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from converter.errors import Error, InputError, ModelError
from converter.ir.builder import OPS
from converter.ir.graph import Graph, Node, Value
from converter.ir.ops.control import truth
from converter.ir.types import Array

Step = Callable[..., Any]  # operands in; an array, or a tuple of them, out
Binder = Callable[[Node], Step | None]


class Interpreter:
    """A graph, prepared once so that a run does little but call each node's step.

    `bind` supplies the steps of ops that have no evaluator, and may replace any other.
    """

    def __init__(self, graph: Graph, bind: Binder = lambda node: None) -> None:
        slots: dict[Value, int] = {value: i for i, value in enumerate(graph.inputs)}
        self._stored: list[Array | None] = []

        def slot(value: Value) -> int:
            if value not in slots:
                slots[value] = len(graph.inputs) + len(self._stored)
                self._stored.append(value.data)
            return slots[value]

        self._steps = [
            (_step(node, bind), [*map(slot, node.inputs)], [*map(slot, node.outputs)], node)
            for node in graph.nodes
        ]
        self._outputs = [slot(value) for value in graph.outputs]

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            return self.run(inputs)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values: list[Any] = [*inputs, *self._stored]
        try:
            for step, operands, outputs, node in self._steps:  # noqa: B007
                results = step(*[values[i] for i in operands])
                if type(results) is tuple:
                    for i, result in zip(outputs, results, strict=True):
                        values[i] = result
                else:
                    values[outputs[0]] = results
        except InputError as error:
            raise (error if node.subgraphs else located(error, node)) from None
        return [values[i] for i in self._outputs]


def located(error: Error, node: Node) -> Error:
    """The same error, saying which node of the model raised it."""
    return type(error)(f"{node.source}: {error}") if node.source.name else error


def _step(node: Node, bind: Binder) -> Step:
    step = bind(node)
    if step is not None:
        return step
    graphs = {k: Interpreter(v, bind) for k, v in node.attrs.items() if isinstance(v, Graph)}
    if graphs:
        return functools.partial(_branch if node.op == "if" else _loop, **graphs)
    evaluate = OPS[node.op].evaluate
    if evaluate is None:
        raise ModelError(f"{node.source}: {node.op} cannot be evaluated here")
    return functools.partial(evaluate, **node.attrs) if node.attrs else evaluate


def _branch(
    predicate: Array, *operands: Array, on_true: Interpreter, on_false: Interpreter
) -> tuple[Array, ...]:
    return tuple((on_true if truth(predicate) else on_false).run(operands))


def _loop(*operands: Array, condition: Interpreter, body: Interpreter) -> tuple[Array, ...]:
    state, carried = list(operands), len(body._outputs)
    while truth(condition.run(state)[0]):
        state[:carried] = body.run(state)
    return tuple(state[:carried])
