"""Function calls, If and Case."""

from collections.abc import Callable, Sequence
from typing import Any

from converter import ir
from converter.ir import Value
from converter.lowering import Refused
from converter.tf.files import TfNode
from converter.tf.frames import Frame, Task
from converter.tf.handles import Handle, flatten, unflatten
from converter.tf.registry import lowers, structural

Arm = Callable[[], list[Any]]


@structural("PartitionedCall", "StatefulPartitionedCall")
def call(frame: Frame, node: TfNode) -> Task:
    function = frame.attempt(node, lambda: [node.attrs["f"].name])
    return function if isinstance(function, Refused) else (yield frame.call(node, function[0]))


def with_operands(frame: Frame, node: TfNode, lower: Callable[..., list[Any]]) -> Task:
    """For a control-flow node: lower all its inputs, then call `lower(apply, *operands)`.

    `apply(function, operands)` lowers one of its functions into the current builder.
    """
    refusals = [(yield frame.effects(node.controls))]
    operands = [frame.read(node, x) for x in (yield frame.tensors(node.inputs))]
    if blocked := Refused.among([*refusals, *operands]):
        return Refused(causes=[blocked, *frame.unsupported_within(node)])

    def apply(function: Any, arguments: Sequence[Any]) -> list[Any]:
        results, refused = frame.apply(node, function, arguments)
        refusals.append(refused)
        return results

    outputs = frame.attempt(node, lambda: lower(apply, *operands))
    if any(refusals) or isinstance(outputs, Refused):
        return Refused.among([*refusals, *(outputs if isinstance(outputs, list) else [outputs])])
    return outputs


def choose(predicate: Value, on_true: Arm, on_false: Arm) -> list[Any]:
    """`ir.branch` for arms that may give handles. An output that cannot merge is Refused."""
    if predicate.constant is not None:
        return on_true() if predicate.constant.item() else on_false()
    builders = [ir.current().nested(), ir.current().nested()]
    arms = []
    for builder, arm in zip(builders, (on_true, on_false), strict=True):
        with builder.active():
            arms.append(arm())
    merged = [_merge(a, b) for a, b in zip(*arms, strict=True)]
    true_side, false_side = ([pair[side] for pair in merged] for side in (0, 1))
    parts = zip(builders, (flatten(true_side), flatten(false_side)), strict=True)
    return unflatten(true_side, ir.join_branches(predicate, *parts))


def _merge(a: Any, b: Any) -> tuple[Any, Any]:
    if isinstance(a, Value) and isinstance(b, Value):
        return a, b
    refused = Refused.among([a, b])
    if refused is None and type(a) is type(b) and (a is b or 0 < len(a.parts()) == len(b.parts())):
        return a, b
    reason = "its branches give different resources or variants"
    refused = refused or Refused(ir.current().source, reason)
    return refused, refused


def truthy(condition: Value) -> Value:
    """As TensorFlow reads a condition: a scalar by its value, anything else by being non-empty."""
    return ir.to_bool(condition) if condition.shape in ((), None) else ir.size(condition) > 0


@structural("If", "StatelessIf")
def if_(frame: Frame, node: TfNode) -> Task:
    def lower(apply: Callable[..., list[Any]], condition: Value, *operands: Any) -> list[Any]:
        return choose(
            truthy(condition),
            lambda: apply(node.attrs["then_branch"], operands),
            lambda: apply(node.attrs["else_branch"], operands),
        )

    return with_operands(frame, node, lower)


@structural("Case", "StatelessCase")
def case(frame: Frame, node: TfNode) -> Task:
    def lower(apply: Callable[..., list[Any]], index: Value, *operands: Any) -> list[Any]:
        functions = node.attrs["branches"]
        last = len(functions) - 1
        chosen = ir.select((index < 0) | (index > last), last, index)

        def among(low: int, high: int) -> list[Any]:
            if low == high:
                return apply(functions[low], operands)
            middle = (low + high) // 2
            halves = lambda: among(low, middle), lambda: among(middle + 1, high)
            return choose(chosen <= middle, *halves)

        return among(0, last)

    return with_operands(frame, node, lower)


@lowers("OptionalFromValue", "OptionalNone")
def optional(*components: Any) -> Handle:
    """Branches export these for their gradients. No op that we lower takes one."""
    return Handle()
