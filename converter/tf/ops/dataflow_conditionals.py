"""TensorFlow 1's conditionals. Each Merge branches, and lowers each side in its own region."""

from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Refused
from sparsejit.converter.tf.dataflow import Side
from sparsejit.converter.tf.files import Ref, TfNode
from sparsejit.converter.tf.frames import Deferred, Frame, Task, each
from sparsejit.converter.tf.ops.branches import join
from sparsejit.converter.tf.registry import structural

_DEAD = "an output that was asked for lies on the side of a conditional that was not taken"


@structural("Switch", "RefSwitch")
def switch(frame: Frame, node: TfNode) -> Task:
    if len(node.inputs) != 2:
        return Refused(frame.source(node), "malformed node: it needs a tensor and a predicate")
    blocked = yield frame.effects(node.controls)
    data, predicate = yield frame.tensors(node.inputs)
    predicate = frame.decided(node, predicate)

    def output(user: Frame, index: int) -> Task:
        yield from ()
        side = frame.dataflow.side(node, index)
        checked = None
        if side not in user.guards and isinstance(predicate, Value):
            checked = user.attempt(node, lambda: _require(predicate, side.taken))
            # No check is run at load, so what lies on a dead side must not be lowered.
            if frame.state.loading and not _is_known_to_be(predicate, side.taken):
                checked = Refused(frame.source(node), "it lies on a side that may not be taken")
        return Refused.among([blocked, predicate, checked, data]) or data

    return blocked or Deferred(2, output)


def _is_known_to_be(predicate: Value, taken: bool) -> bool:
    return predicate.constant is not None and bool((predicate.constant == taken).all())


def _require(predicate: Value, taken: bool) -> list[Any]:
    ir.check(predicate if taken else ~predicate, message=_DEAD)
    return []


@structural("Merge", "RefMerge")
def merge(frame: Frame, node: TfNode) -> Task:
    flow = frame.dataflow
    if node.name in flow.loops or not node.inputs:
        return Refused(frame.source(node), "it is used from outside its loop, or has no input")
    blocked = yield frame.effects(node.controls)
    # What is still to be decided, for each input that may be alive here.
    alive: dict[int, set[Side]] = {}
    for index, ref in enumerate(node.inputs):
        sides = {guard for guard in flow.tensor_guards(ref) if isinstance(guard, Side)}
        if not any(side.opposite in frame.guards for side in sides):
            alive[index] = sides - frame.guards
    index = min(alive, key=lambda i: len(alive[i]), default=0)
    if len(alive) < 2 or not alive[index]:
        value = yield frame.tensor(node.inputs[index])
        return blocked or [value, ir.constant(index, ir.INT32)]
    # The outermost predicate, since an inner one may not exist until that is decided.
    predicates = {side.predicate for sides in alive.values() for side in sides}
    predicate = min(predicates, key=lambda ref: (len(flow.tensor_guards(ref) - frame.guards), ref))
    together = flow.merged_with(node, predicate)
    names = [node.name, *(name for name in together if name not in frame.lowered)]
    results = yield _conditional(frame, node, predicate, names)
    for position, name in enumerate(names):
        frame.lowered[name] = results[2 * position : 2 * position + 2]
    return blocked or frame.lowered[node.name]


def _conditional(frame: Frame, node: TfNode, ref: Ref, merges: list[str]) -> Task:
    """Both outputs of each of the merges."""
    predicate = frame.decided(node, (yield frame.tensor(ref)))

    def arm(taken: bool, builder: ir.Builder) -> Task:
        region = frame.region(Side(ref, taken), builder, merges)
        results = yield region.tensors([(name, index) for name in merges for index in (0, 1)])
        # A variable stays one, for the initialiser that goes on to read or assign it.
        return builder, results if builder is frame.builder else [
            region.read(node, x) for x in results
        ]

    if isinstance(predicate, Value) and predicate.constant is not None and predicate.shape == ():
        return (yield arm(bool(predicate.constant), frame.builder))[1]
    arms = yield each([arm(taken, frame.builder.nested()) for taken in (True, False)])
    if isinstance(predicate, Refused):
        joined: Any = Refused.among([predicate, *(x for _, results in arms for x in results)])
    else:
        joined = frame.attempt(node, lambda: join(predicate, *arms))
    return [joined] * (2 * len(merges)) if isinstance(joined, Refused) else joined
