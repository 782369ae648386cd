"""Stacks of dense layers, which the passes make one node, and the best few of what they give.

Weights are -1, 0 or 1, so that sums are exact in any order and ties are true ties.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from sparsejit.conformance.suites.generated.draws import Call, Draw, Size, Table, scalar, through

# (tensor with a static last axis, choices) -> another
Step = Callable[[Any, Draw], Any]

_WIDTHS = (1, 3, 16, 21, 40, 70, 131)


def _weights(d: Draw, *shape: int) -> Any:
    values = d.fixed.values(shape)
    return tf.constant(np.sign(values) * (np.abs(values) > 1), tf.float32)


def _constant(x: Any, d: Draw) -> Any:
    return d.pick(0.5, -2.0, _weights(d, x.shape[-1]), _weights(d, 1, x.shape[-1]))


def _product(x: Any, d: Draw, columns: int = 0) -> Any:
    matrix = _weights(d, x.shape[-1], columns or d.pick(*_WIDTHS))
    return d.pick(
        lambda: tf.matmul(x, matrix),
        lambda: tf.matmul(x, tf.transpose(matrix), transpose_b=True),
        lambda: tf.tensordot(x, matrix, 1),  # as Keras does
        lambda: tf.einsum("...i,io->...o", x, matrix),
    )()


def _layer(x: Any, d: Draw) -> Any:
    x = _product(x, d)
    for step, own in d.steps(_CELLWISE, 0, 3):
        x = step(x, own)
    return x


def _attended(x: Any, d: Draw) -> Any:
    """The contracted axis is the dynamic one."""
    x = tf.sign(x)
    if x.shape.rank == 2:
        return tf.matmul(x[:, :1], tf.sign(tf.matmul(x[:, -1:], x, transpose_a=True)))
    return tf.einsum("bt,btd->bd", x[..., 0], x)


def _paired(x: Any, d: Draw) -> Any:
    """Each row's fields against each other."""
    fields = tf.sign(tf.stack([x, x - 1, -x], -2))
    pairs = d.pick(
        lambda: tf.matmul(fields, fields, transpose_b=True),
        lambda: tf.matmul(fields, tf.linalg.matrix_transpose(fields)),
    )()
    return tf.concat(tf.unstack(pairs, axis=-2), -1)


_CELLWISE: dict[str, Step] = {
    "add": lambda x, d: d.pick(tf.add, tf.subtract)(x, _constant(x, d)),
    "subtract from": lambda x, d: _constant(x, d) - x,
    "scale": lambda x, d: _constant(x, d) * x,
    "relu": lambda x, d: tf.nn.relu(x),
    "relu6": lambda x, d: tf.nn.relu6(x),
}
_STEPS: dict[str, Step] = {
    **dict.fromkeys(("layer", "another layer", "a third layer"), _layer),
    "skip": lambda x, d: _layer(tf.concat([_layer(x, d), x, x * 0.5], -1), d),
    "attend": _attended,
    "pairs": _paired,
}


def _program(d: Draw) -> Call:
    outer = [d.size(1), *[d.dim(1)] * d.flag()]
    rows = Size(d.mostly(outer[0], outer[0] + 1))
    columns = d.pick(90, 700)

    def function(x: Any, y: Any, k: Any) -> Any:
        x = _product(tf.concat([_product(x, d), y], -1), d)
        for step, own in d.steps(_STEPS, 0, 3):
            x = step(x, own)
        if d.op == "layers":
            return x
        scores = _product(tf.clip_by_value(x, -4, 4), d, columns) + d.pick(0.0, 1.0)
        return list(tf.math.top_k(scores, d.pick(1, 10, k)))

    x, y = d.tensor([*outer, d.pick(*_WIDTHS)]), d.tensor([rows, *outer[1:], d.pick(1, 5)])
    return through(function, x, y, scalar(d.mostly(d.integer(0, 40), -1, columns + 1)))


def _long_ranking(d: Draw) -> Call:
    """A few of each long row, which an accelerator ranks block by block."""
    most, dtype = d.pick(2, 5, 8), d.pick("float32", "float64", "int32", "int64")
    shortest = d.pick(1025, 1500, 2048)  # long enough, even with the spare room of a dynamic k
    shape = [d.size(), d.pick(shortest, Size(shortest + d.size()))]
    # A sum has few cells at its top, and some of them tie.
    parts = [d.tensor(shape, dtype) for _ in range(3)]

    def function(x: Any, y: Any, z: Any, k: Any) -> Any:
        # Below zero, so that padding which is taken for data would win.
        return list(tf.math.top_k(x + y + z - 100, d.pick(most, k)))

    return through(function, *parts, scalar(d.mostly(d.integer(0, most), -1)))


CASES: Table = {"layers ranking": _program, "long_ranking": _long_ranking}
