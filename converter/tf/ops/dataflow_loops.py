"""TensorFlow 1's while frames. The first Exit that is wanted lowers its whole loop."""

from collections.abc import Sequence
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.lowering import Refused
from sparsejit.converter.tf.dataflow import Loop
from sparsejit.converter.tf.files import Ref, TfNode
from sparsejit.converter.tf.frames import Frame, Task, run
from sparsejit.converter.tf.ops.loops import repeat
from sparsejit.converter.tf.registry import lowers, refuse, structural


@structural("Exit", "RefExit")
def exit_(frame: Frame, node: TfNode) -> Task:
    loop = frame.dataflow.loops.get(node.name)
    if loop is None or not _is_well_formed(loop):
        return Refused(frame.source(node), "its frame is not laid out as tf.while_loop would")
    blocked = yield frame.effects([name for enter in loop.enters for name in enter.controls])
    values = yield frame.tensors([enter.inputs[0] for enter in loop.enters])
    entered = dict(zip((enter.name for enter in loop.enters), values, strict=True))
    position = {merge.name: i for i, merge in enumerate(loop.merges)}
    position |= {switch.name: position[switch.inputs[0][0]] for switch in loop.switches}

    def lowered(refs: Sequence[Ref], state: Sequence[Any]) -> list[Any]:
        region = frame.region(loop, ir.current())
        region.lowered |= {name: [value] for name, value in entered.items()}
        region.lowered |= {merge.name: [state[position[merge.name]]] for merge in loop.merges}
        region.lowered |= {each.name: [state[position[each.name]]] * 2 for each in loop.switches}
        results = [region.read(node, x) for x in run(region.tensors(refs))]
        ir.current().source = frame.source(node)
        return results

    final: Any = frame.attempt(
        node,
        lambda: repeat(
            lambda state: lowered([loop.switches[0].inputs[1]], state)[0],
            lambda state: lowered([merge.inputs[1] for merge in loop.merges], state),
            [frame.read(node, entered[merge.inputs[0][0]]) for merge in loop.merges],
        ),
    )
    refused = Refused.among([blocked, final])
    for each in loop.exits:
        frame.lowered[each.name] = refused or [final[position[each.inputs[0][0]]]]
    return frame.lowered[node.name]


def _is_well_formed(loop: Loop) -> bool:
    starts = {merge.inputs[0][0] for merge in loop.merges}
    return (
        len({switch.inputs[1] for switch in loop.switches}) == 1
        and all(len(merge.inputs) == 2 and not merge.controls for merge in loop.merges)
        and not any(node.controls for node in (*loop.switches, *loop.exits))
        and all(
            len(enter.inputs) == 1
            and bool(enter.attrs.get("is_constant")) != (enter.name in starts)
            for enter in loop.enters
        )
    )


@lowers("LoopCond", "NextIteration", "RefNextIteration")
def passed_on(operand: Any) -> Any:
    return operand


refuse("a tensor inside a loop cannot be used outside it", "Enter RefEnter")
