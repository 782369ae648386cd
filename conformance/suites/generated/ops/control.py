"""Identities, constants, assertions, calls, branches and loops."""

from typing import Any

import tensorflow as tf

from sparsejit.conformance.suites.generated.draws import (
    Call,
    Draw,
    Size,
    Table,
    call,
    scalar,
    through,
)
from sparsejit.conformance.suites.generated.graphs import (
    dataflow_control,
    disguise,
    raw_op,
    stand_in,
    v1,
)


def _constant(d: Draw) -> Call:
    dtype, width = d.dtype(), d.number(1, 3)

    def function(x: Any, value: Any) -> Any:
        row = tf.constant(value)
        if d.op == "HostConst":
            [row] = stand_in(row, d.op, [], value=row.op.get_attr("value"), dtype=row.dtype)
        if d.op == "PlaceholderV2":
            disguise(x.op, d.op, [], dtype=x.dtype, shape=x.shape)
        return tf.concat([x, row], 0)

    row = d.fixed.values([1, width], dtype, wild=True)
    return through(function, d.tensor([d.size(), width], dtype), row)


def _effect(d: Draw) -> Call:
    """The op has no result, and the output waits for it."""

    def function(x: Any) -> Any:
        assertion = raw_op("Assert", tf.reduce_all(x < 2), [x])
        with tf.control_dependencies([assertion]):
            effect = assertion if d.op == "Assert" else raw_op(d.op)
        with tf.control_dependencies([effect]):
            return x + 1

    return through(function, d.tensor(d.shape(0, 2)))


def _stateful(d: Draw, x: Any) -> Any:
    """An assertion makes a function stateful, which picks the op that calls it."""
    if d.op.startswith("Stateless") or d.op == "PartitionedCall":
        return x
    with tf.control_dependencies([raw_op("Assert", tf.size(x) < 30, [x])]):
        return tf.identity(x)


def _branches(d: Draw) -> Call:
    def function(x: Any, index: Any) -> Any:
        arms = [lambda: _stateful(d, x[1:]), lambda: tf.concat([x, x], 0), lambda: x[::-1]]
        if "Call" in d.op:
            return tf.function(arms[0], autograph=False)()
        if "Case" in d.op:
            return tf.switch_case(index, arms)
        with dataflow_control(d.op in ("Switch", "Merge")):
            return v1.cond(index > 0, *arms[:2])

    return through(function, d.any_tensor(1, 2), scalar(d.integer(-1, 3)))


def _loop(d: Draw) -> Call:
    def function(x: Any, turns: Any) -> Any:
        def body(i: Any, y: Any) -> Any:
            return i + 1, tf.concat([_stateful(d, y), x[:1] * tf.cast(i, x.dtype)], 0)

        with dataflow_control("While" not in d.op):
            shapes = [tf.TensorShape([]), x.shape]
            return v1.while_loop(lambda i, _: i < turns, body, [0, x], shapes)

    return through(function, d.tensor(d.shape(1, 2), d.dtype("FI")), scalar(d.integer(0, 3)))


def _loop_over_a_reference(d: Draw) -> Call:
    value = d.fixed.values([2])

    def function(x: Any, turns: Any) -> Any:
        def body(i: Any, y: Any, reference: Any) -> Any:
            return i + 1, y + reference, raw_op("RefIdentity", reference)

        with dataflow_control():
            start = [0, x, v1.Variable(value, use_resource=False)._ref()]
            return v1.while_loop(lambda i, *_: i < turns, body, start)

    return through(function, d.tensor([d.size(), 2]), scalar(d.integer(0, 3)))


def _optional(d: Draw) -> Call:
    """Taking a branch's gradient makes its arms export their inner values as optionals."""

    def function(x: Any, flag: Any) -> Any:
        y = tf.cond(flag, lambda: tf.sin(x * x), lambda: x + 1)
        tf.gradients(y, x)
        return y

    return through(function, d.tensor(d.shape(1, 2)), d.tensor([], "bool"))


def _batched(d: Draw) -> Call:
    batching = tf.nondifferentiable_batch_function(1, 4096, 0, autograph=False)
    return through(batching(lambda x: x * 2), d.tensor([d.size(1), 2]))


def _in_place(d: Draw) -> Call:
    def function(x: Any, row: Any) -> Any:
        return raw_op(d.op, raw_op("DeepCopy", x), [row, 0], tf.stack([x[0] * 2, x[-1]]))

    return through(function, d.tensor([d.size(1), 2]), scalar(d.integer(-3, 9)))


def _print(d: Draw) -> Call:
    def function(x: Any) -> Any:
        disguise(effect := tf.no_op(), d.op, [tf.constant("text")])
        with tf.control_dependencies([effect]):
            return x + 1

    return through(function, d.tensor(d.shape()))


CASES: Table = {
    "PrintV2": _print,
    "BatchFunction": _batched,
    "InplaceUpdate InplaceAdd InplaceSub": _in_place,
    "ToBool": lambda d: call(d.any_tensor(0, 2, "fibs")),
    "FakeParam": lambda d: through(
        lambda x: x + tf.cast(tf.size(raw_op(d.op, dtype=x.dtype, shape=[2, 3])), x.dtype),
        d.tensor(d.shape()),
    ),
    "Const HostConst Placeholder PlaceholderV2": _constant,
    "Identity PreventGradient Snapshot StopGradient DeepCopy GuaranteeConst": lambda d: call(
        d.any_tensor()
    ),
    "IdentityN": lambda d: call([d.any_tensor(), d.any_tensor()]),
    "PlaceholderWithDefault": lambda d: through(
        lambda x: x + v1.placeholder_with_default(2.0, []), d.tensor(d.shape())
    ),
    "Print": lambda d: call(d.any_tensor(), [0], first_n=0),
    "EnsureShape": lambda d: call(
        d.tensor([d.size(), Size(d.mostly(3, 2))], d.dtype()), shape=[None, 3]
    ),
    "Assert NoOp ControlTrigger": _effect,
    "PartitionedCall StatefulPartitionedCall If StatelessIf Case StatelessCase Switch Merge": (
        _branches
    ),
    "While StatelessWhile Exit LoopCond NextIteration": _loop,
    "RefIdentity RefSwitch RefMerge RefNextIteration RefExit": _loop_over_a_reference,
    "OptionalFromValue OptionalNone": _optional,
}
