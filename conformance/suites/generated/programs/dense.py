"""Chains on a matrix whose sizes are dynamic or depend on the data, in branches and loops too.

The arithmetic is exact, so that masks and distinct values do not turn on rounding.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sparsejit.conformance.suites.generated.draws import Call, Draw, Size, Table, scalar, through
from sparsejit.conformance.suites.generated.graphs import dataflow_control, v1

# (matrix, an integer from the request, choices) -> matrix
Step = Callable[[Any, Any, Draw], Any]


def _rows(x: Any) -> Any:
    return tf.shape(x)[0]


def _totals(x: Any, axis: int = 1) -> Any:
    return tf.reduce_sum(x, axis)


def _buckets(x: Any, count: Any) -> Any:
    return tf.cast(tf.floor(_totals(x)), tf.int32) % count


def _sliced(x: Any, n: Any, d: Draw) -> Any:
    start, stop = (d.pick(None, None, 1, -1, 2, -3, n, -n, _rows(x) // 2) for _ in range(2))
    cut = slice(start, stop, d.pick(1, 1, 2, -1))
    return x[cut] if d.flag() else x[:, cut]


def _repeated(x: Any, n: Any, d: Draw) -> Any:
    return tf.repeat(x, _buckets(x, 3), axis=0)


def _partitioned(x: Any, n: Any, d: Draw) -> Any:
    parts = _buckets(x, 2)
    first, second = tf.dynamic_partition(x, parts, 2)
    if d.flag():
        return tf.concat([second, first], 0)
    return tf.dynamic_stitch(tf.dynamic_partition(tf.range(_rows(x)), parts, 2), [first, -second])


def _by_distinct(x: Any, n: Any, d: Draw) -> Any:
    distinct, places = tf.unique(_totals(x))
    return tf.math.unsorted_segment_sum(x, places, tf.size(distinct))


def _scattered(x: Any, n: Any, d: Draw) -> Any:
    places = tf.where(x > d.pick(0.0, 1.0))
    return tf.scatter_nd(places, tf.gather_nd(x, places), tf.shape(x, tf.int64))


def _regrouped(x: Any, n: Any, d: Draw) -> Any:
    rows, columns = tf.unstack(tf.shape(x))
    return tf.reshape(x, d.pick([columns, rows], [-1, 1], [1, -1], [rows * columns, 1]))


def _stacked(x: Any, n: Any, d: Draw) -> Any:
    cube = tf.stack([x, x + 1], d.number(0, 2))
    sizes = tf.shape(cube)
    return tf.reshape(
        cube, d.pick([sizes[0] * sizes[1], sizes[2]], [sizes[0], sizes[1] * sizes[2]])
    )


def _sometimes_one(x: Any, n: Any, d: Draw) -> Any:
    """The other operand has all the rows or columns, or in some requests just one."""
    size = tf.where(n > 1, 1, 1 << 20)
    other = x[:size] if d.flag() else x[:, :size]
    return d.pick(tf.add, tf.maximum, lambda a, b: tf.where(b > 0, a, b))(x, other)


_STEPS: dict[str, Step] = {
    "slice": _sliced,
    "mask rows": lambda x, n, d: tf.boolean_mask(x, _totals(x) > d.pick(-1.0, 0.0)),
    "mask columns": lambda x, n, d: tf.boolean_mask(x, _totals(x, 0) >= 0, axis=1),
    "mask cells": lambda x, n, d: tf.boolean_mask(x, x > -1)[:, None],
    "where": lambda x, n, d: tf.cast(tf.where(x > 0), x.dtype),
    "unique": lambda x, n, d: tf.unique(tf.reshape(x, [-1]))[0][None],
    "sum by distinct": _by_distinct,
    "concat": lambda x, n, d: tf.concat([x, x[:n] * 2, -x[1:]], 0),
    "concat columns": lambda x, n, d: tf.concat([x[:, n:], _totals(x)[:, None], x], 1),
    "reshape": _regrouped,
    "stack": _stacked,
    "transpose": lambda x, n, d: tf.transpose(x),
    "pad": lambda x, n, d: tf.pad(x, [[d.pick(0, 1, n), 1], [0, d.pick(0, 2, n)]], "constant", 1),
    "tile": lambda x, n, d: tf.tile(x, d.pick([2, 1], [1, 2], [n, 1], [1, n])),
    "repeat": _repeated,
    "reverse": lambda x, n, d: tf.reverse(x, d.axes(2, 1)),
    "roll": lambda x, n, d: tf.roll(x, n, d.axis(2)),
    "broadcast": _sometimes_one,
    "outer": lambda x, n, d: _totals(x)[:7, None] - _totals(x, 0)[None, :5],
    "cumsum": lambda x, n, d: tf.cumsum(x, d.axis(2), d.flag(), d.flag()),
    "maximum": lambda x, n, d: tf.maximum(tf.reduce_max(x, d.axis(2), keepdims=True), -9) - x,
    "sort": lambda x, n, d: tf.gather(x, tf.argsort(_totals(x), stable=True)),
    "top": lambda x, n, d: tf.math.top_k(x, tf.minimum(n, tf.shape(x)[1]))[0],
    "product": lambda x, n, d: tf.matmul(tf.sign(x), x[:4], transpose_b=True),
    "partition": _partitioned,
    "scatter": _scattered,
    "sequence mask": lambda x, n, d: tf.sequence_mask(_buckets(x, 4), dtype=x.dtype),
    "one hot": lambda x, n, d: tf.one_hot(_buckets(x, 3), n),
    "sizes": lambda x, n, d: x + tf.cast(tf.size(x) % 3 + tf.range(_rows(x))[:, None], x.dtype),
    "sparse": lambda x, n, d: tf.sparse.to_dense(tf.sparse.transpose(tf.sparse.from_dense(x))),
    "ragged": lambda x, n, d: tf.ragged.boolean_mask(x, x > 0).to_tensor(),
}


def _chain(x: Any, n: Any, d: Draw, steps: dict[str, Step], low: int, high: int) -> Any:
    for step, own in d.steps(steps, low, high):
        x = tf.ensure_shape(step(x, n, own), [None, None])
    return x


def _branch(x: Any, n: Any, d: Draw) -> Any:
    condition = d.pick(n > 1, _rows(x) > 2, tf.reduce_sum(x) > 0)
    first, second = d.fixed, d.fixed
    return v1.cond(
        condition,
        lambda: _chain(x, n, first, _STEPS, 1, 2),
        lambda: _chain(x, n, second, _STEPS, 0, 1),
    )


def _loop(x: Any, n: Any, d: Draw) -> Any:
    # TensorFlow may trace the body twice, and both must take the same steps.
    steps = list(d.steps(_STEPS, 1, 2))

    def body(i: Any, y: Any) -> Any:
        for step, own in steps:
            y = tf.ensure_shape(step(y, i, own), [None, None])
        return i + 1, tf.clip_by_value(y[:8, :8], -8, 8)

    shapes = [tf.TensorShape([]), tf.TensorShape([None, None])]
    return v1.while_loop(lambda i, _: i < n, body, [0, x], shapes)[1]


def _over_rows(x: Any, n: Any, d: Draw) -> Any:
    x = tf.pad(x, [[1, 0], [0, 0]])  # TensorFlow cannot stack no rows of an unknown width
    if d.flag():
        return tf.scan(lambda total, row: tf.maximum(total, row) - 1, x)
    return tf.map_fn(lambda row: row + tf.reduce_sum(tf.boolean_mask(row, row > 0)), x)


def _program(d: Draw) -> Call:
    def function(x: Any, n: Any) -> Any:
        if d.op == "dense":
            x = _chain(x, n, d, _STEPS, 2, 5)
        else:
            with dataflow_control(d.flag()):
                x = _chain(x, n, d, _STEPS, 0, 1)
                x = _chain(x, n, d, {"cond": _branch, "while": _loop, "map": _over_rows}, 1, 2)
        return x, _totals(x, d.axis(2))

    shape = [Size(d.size()), d.dim()]
    return through(function, d.tensor(shape), scalar(d.integer(0, 3)))


CASES: Table = {"dense control": _program}
