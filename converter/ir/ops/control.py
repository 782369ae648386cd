"""Checks, branches, loops, and calls of a user's own op."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir.builder import Builder, as_value, current
from sparsejit.converter.ir.graph import Graph, Value
from sparsejit.converter.ir.op import core_op
from sparsejit.converter.ir.ops.elementwise import shared_dtype
from sparsejit.converter.ir.types import Array, TensorType, common_shape


@core_op(effect=True)
def check(ok: Value, *details: Value, message: str) -> tuple[()]:
    """Raise InputError unless all of `ok` holds.

    In `message`, {position} is the first position that fails, and {0}, {1}, ... are the details
    there. Each detail is a number, with the shape of `ok` or as a scalar.
    """
    shared_dtype("check", ok, kinds="b")
    for detail in details:
        shared_dtype("check", detail, kinds="bif")
    return ()


def format_check(message: str, position: int, details: Sequence[Any]) -> str:
    # Not str.format: the message may come from a model file, and that can reach attributes.
    for key, value in (("position", position), *enumerate(details)):
        message = message.replace(f"{{{key}}}", str(value))
    return message


@check.evaluator
def _(ok: Array, *details: Array, message: str) -> tuple[()]:
    if ok.all():
        return ()
    at = int(ok.argmin())
    found = [detail.flat[at % detail.size] if detail.size else "nothing" for detail in details]
    raise InputError(format_check(message, at, found))


def _either(what: str, a: TensorType, b: TensorType) -> TensorType:
    if a.dtype != b.dtype:
        raise ModelError(f"{what} disagree on a type: {a} and {b}")
    return TensorType(a.dtype, common_shape(a.shape, b.shape))


@core_op("if")
def if_node(
    predicate: Value, *operands: Value, on_true: Graph, on_false: Graph
) -> tuple[TensorType, ...]:
    """Run one of two graphs on the operands. Build it with `branch`."""
    shared_dtype("if", predicate, kinds="b")
    if len(on_true.outputs) != len(on_false.outputs):
        raise ModelError("the branches give different numbers of results")
    pairs = zip(on_true.outputs, on_false.outputs, strict=True)
    return tuple(_either("the branches", a.type, b.type) for a, b in pairs)


@core_op("while")
def while_node(*operands: Value, condition: Graph, body: Graph) -> tuple[TensorType, ...]:
    """Both graphs take all operands; the body gives new values for the first few. See `loop`."""
    return tuple(value.type for value in body.inputs[: len(body.outputs)])


@core_op(sizes="shape_operands")
def custom(
    *operands: Value,
    name: str,
    attrs: tuple[tuple[str, Any], ...],
    results: tuple[TensorType, ...],
    signature: str = "",
    shape_operands: tuple[int, ...] = (),
) -> tuple[TensorType, ...]:
    """An op that the user has registered under `name`, with the storages that `signature` lists.

    The operands at `shape_operands` are the dense shapes of its sparse inputs.
    """
    if not set(shape_operands) <= set(range(len(operands))):
        raise ModelError(f"custom op '{name}' has no operands at {list(shape_operands)}")
    return results


@core_op()
def host_custom(
    *operands: Value,
    name: str,
    attrs: tuple[tuple[str, Any], ...],
    results: tuple[TensorType, ...],
    signature: str,
) -> tuple[TensorType, ...]:
    """`custom`, where it takes or gives strings: its function is called on the host."""
    return results


def _build(
    function: Callable[..., Sequence[Any]], types: Sequence[TensorType] = ()
) -> tuple[Builder, list[Value]]:
    with current().nested().active() as builder:
        return builder, [as_value(x) for x in function(*[builder.input(type) for type in types])]


def _close(*parts: tuple[Builder, list[Value]]) -> tuple[list[Value], list[Graph]]:
    """Turn the outer values that the parts use into further inputs of all of them."""
    captured: dict[Value, None] = {}
    for builder, outputs in parts:
        own = {*builder.inputs, *(output for node in builder.nodes for output in node.outputs)}
        used = [*(x for node in builder.nodes for x in node.inputs), *outputs]
        captured.update((x, None) for x in used if x not in own and x.data is None)
    graphs = []
    for builder, outputs in parts:
        inner = {outer: builder.input(outer.type) for outer in captured}
        for node in builder.nodes:
            node.inputs = tuple(inner.get(x, x) for x in node.inputs)
        graphs.append(builder.finish([inner.get(x, x) for x in outputs]))
    return list(captured), graphs


def branch(
    predicate: Value, on_true: Callable[[], Sequence[Any]], on_false: Callable[[], Sequence[Any]]
) -> Sequence[Value]:
    """The results of one function or the other. They may use any value built so far."""
    if predicate.constant is not None and predicate.constant.size == 1:
        return [as_value(x) for x in (on_true() if predicate.constant.item() else on_false())]
    return join_branches(predicate, _build(on_true), _build(on_false))


def join_branches(predicate: Value, *arms: tuple[Builder, list[Value]]) -> Sequence[Value]:
    """`branch`, for two arms that were built in nested builders, each with its results."""
    captured, graphs = _close(*arms)
    results: Sequence[Value] = if_node(predicate, *captured, on_true=graphs[0], on_false=graphs[1])
    return results


def loop(
    condition: Callable[..., Value], body: Callable[..., Sequence[Any]], initial: Sequence[Any]
) -> Sequence[Value]:
    """`while condition(*state): state = body(*state)`. Shapes may change from turn to turn.

    `body` is built again until the types of the state settle.
    """
    state = [as_value(x) for x in initial]
    types = [value.type for value in state]
    while True:
        built = _build(body, types)
        if len(built[1]) != len(state):
            raise ModelError("a loop's body must give one result for each loop variable")
        pairs = zip(types, built[1], strict=True)
        widened = [_either("a loop and its body", old, new.type) for old, new in pairs]
        if widened == types:
            break
        types = widened
    captured, graphs = _close(_build(lambda *state: [condition(*state)], types), built)
    shared_dtype("a loop's condition", *graphs[0].outputs, kinds="b")
    results: Sequence[Value] = while_node(*state, *captured, condition=graphs[0], body=graphs[1])
    return results


def truth(predicate: Array) -> bool:
    if predicate.size != 1:
        raise InputError(f"a condition must be one bool, not of shape {list(np.shape(predicate))}")
    return bool(predicate.item())
