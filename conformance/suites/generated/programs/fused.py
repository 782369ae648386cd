"""Elementwise steps around a reduction or a product, which XLA fuses into one library kernel."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sparsejit.conformance.suites.generated.draws import Call, Draw, Table, through

# (matrix, another of its shape, choices) -> tensor. Each is exact, so that long sums are too.
Step = Callable[[Any, Any, Draw], Any]

_ELEMENTWISE: dict[str, Step] = {
    "relu": lambda x, y, d: tf.nn.relu(x),
    "relu6": lambda x, y, d: tf.nn.relu6(x),
    "clip": lambda x, y, d: tf.clip_by_value(x, -1.0, 1.5),
    "extreme": lambda x, y, d: d.pick(tf.maximum, tf.minimum)(x, d.pick(y, 0.5)),
    "sign": lambda x, y, d: d.pick(tf.abs, tf.negative)(x),
    "round": lambda x, y, d: d.pick(tf.floor, tf.math.ceil, tf.round)(x),
    "add": lambda x, y, d: d.pick(tf.add, tf.subtract)(x, d.pick(y, y[:1], y[:, :1])),
    "scale": lambda x, y, d: x * d.pick(tf.round(y), 0.5, 0.0),
    "select": lambda x, y, d: tf.where(y > 0, x, d.pick(y, 0.0)),
}
_CONTRACTIONS: dict[str, Step] = {
    "sum": lambda x, y, d: tf.reduce_sum(x, d.axes(2, 1)),
    "mean": lambda x, y, d: tf.reduce_mean(x, d.axis(2)),
    "max": lambda x, y, d: tf.reduce_max(x, d.axes(2, 1)),
    "min": lambda x, y, d: tf.reduce_min(x, d.axes(2, 1)),
    "product": lambda x, y, d: tf.matmul(x, y[:48], transpose_b=True),
    "rectified product": lambda x, y, d: tf.nn.relu(tf.matmul(x, y[:48], transpose_b=True) + 1),
}


def _program(d: Draw) -> Call:
    def function(x: Any, y: Any) -> Any:
        for step, own in d.steps(_ELEMENTWISE, 1, 3):
            x = step(x, y, own)
        return [tf.identity(step(x, y, own)) for step, own in d.steps(_CONTRACTIONS, 2, 3)] or x

    shape, dtype = [d.size(1), d.dim(1)], d.dtype("F")
    return through(function, d.tensor(shape, dtype), d.tensor(shape, dtype))


CASES: Table = {"fused": _program}
